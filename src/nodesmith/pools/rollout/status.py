"""Works out a pool's status from its members."""

import math
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from nodesmith.api.hints import joined, see_why
from nodesmith.api.nodepool import NodePoolStatus
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_age, format_time
from nodesmith.pools.rollout.members import IN_FLIGHT, Member, Members, MemberState, Progress
from nodesmith.pools.rollout.schedule import Goal, Hold, seconds_left
from nodesmith.runtime.outcome import Outcome, ready, stalled, waiting

# These only say that work goes on, so they are no reason for a missed deadline.
_UNDER_WAY = (Reason.ROLLING_OUT, Reason.PROVISIONING, Reason.IMPORTING, Reason.DELETING)
_NAMED = 3

_UPGRADE_THE_AGENT = "upgrade its agent if the revision has a field that release 0.1.0 lacks"


@dataclass(frozen=True)
class PoolState:
    """What a driver sees of one pool."""

    summary: str  # the progress in words, which opens the pool's message
    progress: Progress | None  # None where the pool is only rendered
    members: Members = field(default_factory=Members)
    budget: int = 1
    status: NodePoolStatus = field(default_factory=NodePoolStatus)  # the driver's own fields
    conflict: Fault | None = None  # another pool claims one of its machines
    unreachable: bool = False  # the machines cannot be asked, so Ready is Unknown
    keeps_status: bool = False  # the evidence is being read again, and the last status stands
    scaling: bool = False  # during a soak, machines come or go, and none has relapsed
    fresh_from: float = 0.0  # before this, the evidence may be from before a restart
    uncounted: Fault | None = None  # a machine belongs to the pool, and is not yet a member


def pool_outcome(
    state: PoolState, goal: Goal, now: float, override: Fault | None = None
) -> Outcome | None:
    """Turns the members into the pool's outcome, or None if the last status stands.

    `override` says why the goal is not what the layers ask for, and keeps Ready off.
    """
    if state.keeps_status:
        return None
    progress, status = state.progress, state.status.model_copy(update={"revision": goal.revision})
    if progress:
        counts = {"wanted": progress.wanted, "updated": progress.updated, "ready": progress.ready}
        status = status.model_copy(update=counts)
    if state.conflict:  # its text names the machine already
        return replace(Outcome.of(state.conflict.but(subject=None), status), cause=state.conflict)
    if progress is None or (progress.complete and not goal.canaries):
        if fault := override or state.uncounted:
            return Outcome.of(fault, status, context=state.summary)
        if progress is None:
            return ready(Reason.RENDERED, state.summary, status)
        reason = Reason.ROLLED_OUT if progress.wanted else Reason.NO_MACHINES
        return ready(reason, state.summary, status)
    outcome = _halt(state.members, goal, now)
    if outcome is None and (wait := _wait(state.members, goal)):
        outcome = Outcome.of(wait.fault)
        if wait.until < math.inf:
            status = status.model_copy(update={"waiting_until": format_time(wait.until)})
    outcome = outcome or _delay(state.members, goal)
    stop = outcome.cause
    if override and stop and not stop.waiting and stop.reason is not Reason.PAUSED:
        # The machine's own fix may be an edit that the pool would ignore.
        cause = stop.but(fix=joined(*filter(None, (stop.fix, override.seen, override.fix))))
        outcome = replace(outcome, message=f"{outcome.message}; {override.message}", cause=cause)
    going_back = ", as the pool is being rolled back" if override else ""
    message = f"{state.summary}{going_back}: {outcome.message}"
    return replace(outcome, message=message, status=status, unknown=state.unreachable)


def failure(members: Members, goal: Goal, now: float) -> Fault | None:
    """Finds the fault that shows the goal's revision to be bad, if there is one."""
    failed = members.find(MemberState.FAILED, on=goal.revision, unchanged=False)
    late = _past_deadline(members, goal, now)
    faults = chain(map(_fault, failed), [late.but(seen=_after(goal) + late.seen)] if late else [])
    return next((one for one in faults if not one.strikes_any_revision), None)


def _past_deadline(members: Members, goal: Goal, now: float) -> Fault | None:
    if not (late := _overdue(members, goal, now)):
        return None
    fault = _fault(late)
    return fault.but(
        reason=Reason.DEADLINE_EXCEEDED if fault.reason in _UNDER_WAY else fault.reason,
        fix=fault.fix or "if it only needs longer, raise the deadline",
        waiting=False,
    )


def _after(goal: Goal) -> str:
    return f"after {format_age(goal.deadline)} (spec.rollout.progressDeadline), "


def _overdue(members: Members, goal: Goal, now: float) -> Member | None:
    if seconds_left(members, goal, now) > 0:
        return None
    return next(members.find(*IN_FLIGHT, on=goal.revision), None) or _sick_canary(members, goal)


def _sick_canary(members: Members, goal: Goal) -> Member | None:
    sick = members.find(MemberState.SILENT, MemberState.UNREADY, on=goal.revision, unchanged=False)
    return next(sick, None)


def _halt(members: Members, goal: Goal, now: float) -> Outcome | None:
    """Finds what stops the rollout until a person acts."""
    unfinished = members.count(off=goal.revision)
    halted = "the rollout is halted at " if unfinished else ""
    if failed := next(members.find(MemberState.FAILED, on=goal.revision), None):
        alike = members.count(MemberState.FAILED, on=goal.revision)
        return _blame(_fault(failed).but(waiting=False), halted, alike)
    if goal.paused and unfinished:
        return stalled(Reason.PAUSED, "the rollout is paused", "set spec.rollout.paused to false")
    late = _past_deadline(members, goal, now)
    return _blame(late, _after(goal) + halted) if late else None


def _wait(members: Members, goal: Goal) -> Hold | None:
    """Finds the soak or the hold that the rollout waits for, once nothing is changing."""
    if members.count(*IN_FLIGHT, on=goal.revision):
        return None
    if goal.soak_ends == math.inf:
        return goal.hold
    canaries = members.find(on=goal.revision, unchanged=False)
    names = ", ".join(member.name for member in islice(canaries, _NAMED))
    more = members.count(on=goal.revision, unchanged=False) - _NAMED
    who = f"{names} and {more} more" if more > 0 else names
    seen = f"{who} must stay healthy until {format_time(goal.soak_ends)} (spec.rollout.soak)"
    return Hold(Fault(Reason.SOAKING, seen, waiting=True), goal.soak_ends)


def _delay(members: Members, goal: Goal) -> Outcome:
    """Finds the member that the rollout is waiting for."""
    if held := next(members.find(MemberState.HELD), None):
        return _blame(_fault(held).but(waiting=True), "", members.count(MemberState.HELD))
    if changing := next(members.find(MemberState.CHANGING, on=goal.revision), None):
        fault, alike = _fault(changing), members.count(MemberState.CHANGING)
        outcome = _blame(fault.but(reason=Reason.ROLLING_OUT, waiting=True), "changing ", alike)
        # The pool waits for its deadline, but a lasting fault is its cause from the start.
        return outcome if fault.waiting else replace(outcome, cause=fault)
    if goal.canaries and (sick := _sick_canary(members, goal)):
        return _blame(_fault(sick), "the soak time starts once a canary is healthy, ")
    for state in (MemberState.SILENT, MemberState.FAILED, MemberState.UNREADY):
        if member := next(members.find(state), None):
            behind = members.count(MemberState.AVAILABLE, off=goal.revision)
            spent = f"spec.rollout.maxUnavailable ({goal.budget}) is used up by " if behind else ""
            opening = spent or ("no healthy host can be a canary: " if goal.canaries else "")
            return _blame(_fault(member), opening, members.count(state))
    return waiting(Reason.ROLLING_OUT, "choosing the next hosts")


def _fault(member: Member) -> Fault:
    assert member.fault, "a driver says why a member is not available"
    return member.fault


def _blame(fault: Fault, opening: str, alike: int = 1) -> Outcome:
    """Reports one member's fault, and how many more members are in its state."""
    where = " > ".join(str(link.key) for link in fault.chain) or fault.subject
    more = f" (and {alike - 1} more)" if alike > 1 else ""
    message = f"{opening}{where}{more}: {fault.but(subject=None).message}"
    if not (fault.fix or fault.waiting) and (key := fault.subject):  # an agent of 0.1.0 gives none
        unreadable = fault.reason is Reason.INVALID_CONFIG
        fault = fault.but(fix=_UPGRADE_THE_AGENT if unreadable else see_why(key))
    return replace(Outcome.of(fault), message=message)
