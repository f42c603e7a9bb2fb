"""The steps of a NodePool's pass after rendering: read members, schedule, advance, report."""

import math
from dataclasses import replace
from typing import Generic

from nodesmith.api.base import Cause
from nodesmith.api.conditions import full_name
from nodesmith.api.hints import commands_in
from nodesmith.api.history import FailedRevision, KeptRevision, RolloutStatus, Soak
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import to_seconds
from nodesmith.formats.redact import redact
from nodesmith.pools.driver import Driver, Pending, R
from nodesmith.pools.holds import PendingChange, find_hold
from nodesmith.pools.revision_choice import RevisionChoice
from nodesmith.pools.rollout.history import Result, history_limit, record
from nodesmith.pools.rollout.members import MemberState
from nodesmith.pools.rollout.schedule import Goal, Hold, Step, next_step, seconds_left
from nodesmith.pools.rollout.soak import canary_count, watch_canaries
from nodesmith.pools.rollout.status import PoolState, failure, pool_outcome
from nodesmith.runtime.controller import Pass
from nodesmith.runtime.outcome import Outcome, waiting

_LONGEST_CAUSE = 1000


class RolloutPass(Generic[R]):
    """Joins a driver to the pure rollout rules. The controller calls each step in turn."""

    def __init__(
        self, driver: Driver[R], run: Pass, pool: NodePool, choice: RevisionChoice[R]
    ) -> None:
        self._driver, self._run, self._pool, self._choice = driver, run, pool, choice
        self._settings, self._name = pool.spec.rollout, choice.entry.revision
        status = pool.status
        rolls_back = self._settings.on_failure == "RollBack"
        still_failed = status.rolled_back and choice.latest in (status.rolled_back.revision, None)
        self.hold: Hold | None = None
        self._hold_ends = math.inf  # this may go by during the pass
        self._begins_history = False
        self._urgent = False
        # The rollout's own part of the status, as this pass will store it.
        self.status = RolloutStatus(
            last_good_revision=status.last_good_revision,
            history=status.history,
            soak=status.soak if status.soak and status.soak.revision == self._name else None,
            rolled_back=status.rolled_back if rolls_back and still_failed else None,
        )

    async def read_members(self) -> PoolState:
        choice = self._choice
        state = await self._driver.members(self._run, self._pool, choice.rendered, choice.good)
        self._run.read_clock()
        return state

    async def schedule(self, state: PoolState) -> Step:
        """Chooses who goes next, within any hold and soak."""
        pending = await self._pending(state)
        self._urgent = self._choice.is_urgent(pending)
        self.hold = await self._find_hold(state, pending)
        if self.hold and self.hold.until > self._run.now:
            self._hold_ends = self.hold.until
        step = next_step(state.members, self._goal(state), self._run.now)
        # A history is stored first, or what the canaries run would be taken for 0.1.0's good one.
        if step.admit and history_limit(self._settings) and not self._pool.status.history:
            self._begins_history = True
            return Step()
        # The soak's end is stored first, or after a crash the rest would count as canaries.
        return Step() if step.admit and self._soak_has_just_passed() else step

    async def advance(self, step: Step) -> bool:
        """Carries out the step. Returns whether to read the members again."""
        run, pool, choice = self._run, self._pool, self._choice
        if step.admit or step.join:
            starting = waiting(Reason.ROLLING_OUT, f"starting on {choice.entry.config}")
            await run.withdraw_ready(pool, starting)
        return await self._driver.advance(run, pool, choice.rendered, step)

    def report(self, state: PoolState) -> Outcome | None:
        """Records how the rollout stands, decides on a roll-back, and gives the pool's outcome."""
        goal, now = self._goal(state), self._run.now
        fault = failure(state.members, goal, now)
        self._update_history(state, goal, fault)
        rolling_back = self._roll_back(fault) if fault else None
        if rolling_back or self._soak_has_just_passed() or self._hold_ends <= now:
            self._run.again_in(0)
        self._wake_at_next_deadline(state, goal)

        fields = {name: getattr(self.status, name) for name in self.status.model_fields_set}
        state = replace(state, status=state.status.model_copy(update=fields))
        outcome = pool_outcome(state, goal, now, self._choice.override)
        if outcome is None:
            return None
        if self._begins_history:
            self._run.again_in(0)
        if rolling_back:
            return replace(rolling_back, status=outcome.status)
        if fault and self._settings.on_failure == "RollBack" and not self._choice.good:
            message = f"with no good revision to go back to, {outcome.message}"
            return replace(outcome, message=message)
        return outcome

    def kept_revisions(self) -> list[KeptRevision]:
        """Lists the revisions that pruning must leave."""
        choice, pin = self._choice, self._settings.pin
        kept = [choice.entry, *self.status.history]
        if choice.good and self.status.last_good_revision == self._pool.status.last_good_revision:
            kept.append(choice.good.entry)
        if pin:
            kept.append(KeptRevision(revision=pin))
        return kept

    def _wake_at_next_deadline(self, state: PoolState, goal: Goal) -> None:
        """Asks for a pass when a member becomes overdue, or when the soak or the hold ends."""
        now = self._run.now
        overdue_in = seconds_left(state.members, goal, now)
        held = (one.since + goal.deadline - now for one in state.members.find(MemberState.HELD))
        for seconds in (overdue_in, *held, goal.soak_ends - now, self._hold_ends - now):
            if 0 < seconds < math.inf:
                self._run.again_in(seconds)

    async def _pending(self, state: PoolState) -> Pending | None:
        choice = self._choice
        matters = choice.withdraws_trust or not self._settings.paused  # a soak runs in a pause too
        if matters and state.members.count(off=choice.entry.config):
            return await self._driver.pending(self._run, self._pool, choice.rendered)
        return None

    async def _find_hold(self, state: PoolState, pending: Pending | None) -> Hold | None:
        run, pool, choice = self._run, self._pool, self._choice
        revision = choice.entry.config
        if self._settings.paused or self._urgent or not pending:
            return None
        begun = state.members.count(on=revision, unchanged=False) > 0
        change = PendingChange(
            pool,
            revision,
            pending.configs,
            pending.disruptive,
            begun=begun,
            returning=choice.returning,
            inputs=dict(run.input_hashes),
        )
        return await find_hold(run, change, run.now)

    def _goal(self, state: PoolState) -> Goal:
        """Works out what the scheduler aims for, and brings the soak up to date."""
        settings, choice = self._settings, self._choice
        needs_canaries = not choice.returning and state.progress and state.progress.wanted
        goal = Goal(
            choice.entry.config,
            state.budget,
            to_seconds(settings.progress_deadline),
            settings.paused,
            self.hold,
            good=choice.good.entry.config if choice.good else "",
            returning=choice.returning,
            canaries=canary_count(settings, len(state.members)) if needs_canaries else 0,
        )
        seconds = 0 if self._urgent else to_seconds(settings.soak or "0s")
        last = self.status.soak or Soak(revision=self._name)
        goal, soak = watch_canaries(state, goal, seconds, last, self._run.now)
        self._set(soak=soak)
        return goal

    def _soak_has_just_passed(self) -> bool:
        """Whether the soak has passed, and the stored status does not say so yet."""
        soak = self.status.soak
        return bool(soak and soak.passed) and soak != self._pool.status.soak

    def _update_history(self, state: PoolState, goal: Goal, fault: Fault | None) -> None:
        progress, result = state.progress, self._result(state, goal, fault)
        if progress and not progress.wanted and not history_limit(self._settings):
            self._set(last_good_revision=None)  # no machine is left that could need it
        if result:
            self.status = record(
                self.status, self._choice.entry, result, self._settings, self._run.now
            )
        if result == "Good":
            self._set(soak=None)

    def _result(self, state: PoolState, goal: Goal, fault: Fault | None) -> Result | None:
        """Tells how the rollout stands, or None if it has not begun."""
        progress = state.progress
        if progress is None:
            return "Good"
        if state.uncounted and not progress.wanted:  # its machines may run a revision already
            return None
        if progress.complete and not goal.canaries:
            return "Good" if progress.wanted else "RollingOut"
        if fault and self._name != self.status.last_good_revision:
            return "Failed"
        begun = self._begins_history or state.members.count(on=goal.revision, unchanged=False)
        return "RollingOut" if begun else None

    def _roll_back(self, fault: Fault) -> Outcome | None:
        """Decides to go back. The next pass does so, once that is stored."""
        settings, choice, good = self._settings, self._choice, self._choice.good
        if settings.on_failure != "RollBack" or settings.paused or choice.returning or not good:
            return None
        if good.entry == choice.rendered.entry:  # it only withdraws trust
            return None
        # Going back ends the failure that a Host asks a decision on.
        moot = tuple(f"`{one}`" for one in commands_in(fault.fix) if "resolve" in one.words[:2])
        fix = "; ".join(part for part in fault.fix.split("; ") if not part.endswith(moot))
        cause = Cause(
            reason=fault.reason,
            seen=redact(fault.seen)[:_LONGEST_CAUSE],
            fix=redact(fix)[:_LONGEST_CAUSE],
            subject=full_name(fault.subject or self._pool.key),
        )
        self._set(rolled_back=FailedRevision(revision=self._name, cause=cause), soak=None)
        return waiting(Reason.ROLLING_OUT, f"{self._name} failed, so the pool is being rolled back")

    def _set(self, **fields: object) -> None:
        self.status = self.status.model_copy(update=fields)
