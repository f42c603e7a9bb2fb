"""Chooses which members go next."""

import math
from dataclasses import dataclass
from itertools import islice

from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision_names import pool_of
from nodesmith.pools.rollout.members import IN_FLIGHT, Member, Members, MemberState

_BROKEN = (MemberState.FAILED, MemberState.UNREADY)
_NOT_YET_DISRUPTED = (Reason.DRAIN_BLOCKED, Reason.ETCD_UNSAFE, Reason.VERSION_SKEW)


@dataclass(frozen=True)
class Hold:
    """Keeps a change from starting on more members. Those under way finish."""

    fault: Fault  # it names a time, and never counts down, so that waiting costs no writes
    until: float = math.inf  # when to look again


@dataclass(frozen=True, slots=True)
class Goal:
    revision: str
    budget: int  # how many members may be changing, failed or unready at once
    deadline: float  # seconds that a member may go without progress
    paused: bool = False
    hold: Hold | None = None
    good: str = ""  # the last good revision
    returning: bool = False  # the revision is a kept one, that the pool goes back to
    canaries: int = 0  # until their soak has passed, only so many get the revision
    soak_ends: float = math.inf  # finite while all of them are healthy
    relapsed: float = math.inf  # since when one of them has not been


@dataclass(frozen=True, slots=True)
class Step:
    admit: tuple[str, ...] = ()  # members to send towards the goal's revision
    withdraw: tuple[str, ...] = ()  # members whose drain ends, since their revision must wait
    join: tuple[str, ...] = ()  # new members, and those that missed a withdrawal, for the last good


def next_step(members: Members, goal: Goal, now: float) -> Step:
    if goal.paused or members.count(MemberState.FAILED, on=goal.revision):
        ending = (m.name for m in members.undelivered() if not _is_joining(m, goal))
        return Step(withdraw=tuple(ending), join=late_joiners(members, goal, now))
    if seconds_left(members, goal, now) <= 0:
        return Step(join=late_joiners(members, goal, now))
    admit = _next_members(members, goal)
    goes_on = admit or members.count(MemberState.CHANGING, on=goal.revision)
    if goes_on and not goal.canaries and not goal.hold:  # a new member's turn will come
        return Step(admit)
    joiners = late_joiners(members, goal, now, len(admit))
    if not (admit or joiners) and (goal.hold or goal.soak_ends < math.inf):
        joiners = _missed_a_withdrawal(members, goal)
    return Step(admit, join=tuple(name for name in joiners if name not in admit))


def first_members(members: Members, revision: str, canaries: int) -> tuple[str, ...]:
    """Names the canaries: those that have the revision, and then those that would be chosen."""
    goal = Goal(revision, 2 * len(members), math.inf, canaries=canaries)
    changed = {member.name for member in members.find(off=revision, unchanged=False)}
    given = (member.name for member in members.find(on=revision, unchanged=False))
    return *given, *(name for name in _next_members(members, goal) if name in changed)


def _next_members(members: Members, goal: Goal) -> tuple[str, ...]:
    if goal.hold and not goal.returning:
        return ()

    # A member that is already changing is disrupted either way, so it turns to the new goal.
    changing = members.find(*IN_FLIGHT, off=goal.revision)

    # A broken member has spent its share of the budget, and this revision may be its cure. Still,
    # no more than the budget try an unproven revision at once. A silent member waits: after an
    # outage, all that had been given a revision would apply it at the same moment.
    candidates = members.find(*_BROKEN, off=goal.revision)
    slots = goal.budget - members.count(*IN_FLIGHT)
    broken = list(islice(candidates, max(slots, 0)))
    # One that waits for etcd lends its slot, but only to a control plane, as those take turns.
    lent = sum(map(_waits_for_etcd, members.find(MemberState.HELD))) + min(slots, 0)
    broken += islice((member for member in candidates if member.in_etcd), max(lent, 0))

    unavailable = len(members) - members.count(MemberState.AVAILABLE)
    spare = 0 if goal.hold else max(goal.budget - unavailable, 0)
    healthy = islice(members.find(MemberState.AVAILABLE, off=goal.revision), spare)

    chosen = sorted([*changing, *broken, *healthy], key=_waits_for_etcd)
    if goal.canaries:
        room = max(goal.canaries - members.count(on=goal.revision, unchanged=False), 0)
        chosen = [m for m in chosen if m.unchanged] + [m for m in chosen if not m.unchanged][:room]
    return tuple(member.name for member in chosen)


def _waits_for_etcd(member: Member) -> bool:
    """Such a control plane may wait for a broken one, so it must not keep that from its cure."""
    is_held = member.state is MemberState.HELD
    return is_held and member.fault is not None and member.fault.reason is Reason.ETCD_UNSAFE


def late_joiners(members: Members, goal: Goal, now: float, admitted: int = 0) -> tuple[str, ...]:
    """Chooses new members to get the last good revision, whatever else the pool waits for.

    No more than the budget change at once, as a wider selector may bring in busy machines. A
    change that moves keeps its share of that. One that is stuck holds no new member up.
    """
    if not goal.good:
        return ()
    busy = admitted + members.count(*IN_FLIGHT, on=goal.good)
    busy += members.count(*IN_FLIGHT, on=goal.revision, unchanged=True)
    held = members.find(MemberState.HELD, on=goal.good)
    busy -= sum(_is_stuck(member, goal, now) and _is_going_back(member) for member in held)
    if goal.revision != goal.good and seconds_left(members, goal, now) > 0:
        busy += members.count(*IN_FLIGHT, on=goal.revision, unchanged=False)
        held = members.find(MemberState.HELD, on=goal.revision, unchanged=False)
        busy -= sum(_is_stuck(member, goal, now) for member in held)
    waiting = members.find(MemberState.AVAILABLE, *_BROKEN, on="", joining=True)
    return tuple(member.name for member in islice(waiting, max(goal.budget - busy, 0)))


def _is_stuck(held: Member, goal: Goal, now: float) -> bool:
    """Until its deadline, a member that is down may only be rebooting."""
    is_blocked = held.fault is not None and held.fault.reason in _NOT_YET_DISRUPTED
    return is_blocked or now >= held.since + goal.deadline


def _is_going_back(member: Member) -> bool:
    """A new member that is stuck keeps its share, or every busy machine would be cordoned."""
    return pool_of(member.target) in map(pool_of, member.revisions - {member.target})


def _missed_a_withdrawal(members: Members, goal: Goal) -> tuple[str, ...]:
    """Chooses members to lose a root while an edit waits. The last good revision lacks it too."""
    slots = max(goal.budget - members.count(*IN_FLIGHT), 0)
    spare = max(goal.budget - len(members) + members.count(MemberState.AVAILABLE), 0)
    broken = islice(members.find(*_BROKEN, trusting=True), slots)
    healthy = islice(members.find(MemberState.AVAILABLE, trusting=True), spare)
    return tuple(member.name for member in (*broken, *healthy))


def _is_joining(member: Member, goal: Goal) -> bool:
    return member.joining and (member.unchanged or member.heading == goal.good)


def seconds_left(members: Members, goal: Goal, now: float) -> float:
    """Returns the time until the first member is overdue. It is infinite if none is changing."""
    oldest = next(members.find(*IN_FLIGHT, on=goal.revision), None)
    return min(oldest.since if oldest else math.inf, goal.relapsed) + goal.deadline - now
