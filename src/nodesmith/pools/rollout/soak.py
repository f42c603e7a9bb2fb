"""Canaries: how many try a revision first, and when they have been healthy for long enough."""

import math
from dataclasses import replace

from nodesmith.api.history import Soak
from nodesmith.api.rollout import Rollout
from nodesmith.formats.duration import format_time, parse_time
from nodesmith.pools.rollout.members import MemberState
from nodesmith.pools.rollout.schedule import Goal
from nodesmith.pools.rollout.status import PoolState


def canary_count(settings: Rollout, members: int) -> int:
    """Counts those that go first. A percentage rounds up, and a soak alone takes one."""
    if isinstance(settings.canary, str):
        return math.ceil(members * int(settings.canary[:-1]) / 100)
    return settings.canary or (1 if settings.soak else 0)


def watch_canaries(
    state: PoolState, goal: Goal, seconds: float, last: Soak, now: float
) -> tuple[Goal, Soak | None]:
    """Moves the soak on. Returns the goal, with no limit once it is over, and what to store."""
    members, revision = state.members, goal.revision
    wanted = min(goal.canaries, members.count(unchanged=False))
    if not wanted:
        return replace(goal, canaries=0), None
    soak = Soak(revision=last.revision)
    if last.passed:
        return replace(goal, canaries=0), last
    given = members.count(on=revision, unchanged=False)
    healthy = members.count(MemberState.AVAILABLE, on=revision, unchanged=False)
    if state.scaling and last.since:
        return goal, last
    if healthy < given and (last.since or last.relapsed_at):
        at = last.relapsed_at or format_time(now)
        return replace(goal, relapsed=parse_time(at)), soak.model_copy(update={"relapsed_at": at})
    if healthy < max(given, wanted):
        return goal, soak

    since = parse_time(last.since) if last.since else now
    if seconds and now >= since + seconds:
        # A canary may have relapsed and recovered between two passes, or while none ran.
        recoveries = (m.healthy_since for m in members.find(on=revision, unchanged=False))
        since = max([since, *(moment for moment in recoveries if moment <= now)])
    if not seconds or now >= max(since + seconds, state.fresh_from):
        return replace(goal, canaries=0), soak.model_copy(update={"passed": True})
    since = math.ceil(since)  # it is stored in whole seconds, and must not end early
    ends = max(since + seconds, state.fresh_from if state.fresh_from < math.inf else 0)
    return replace(goal, soak_ends=ends), soak.model_copy(update={"since": format_time(since)})
