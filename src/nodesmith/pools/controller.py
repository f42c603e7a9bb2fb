"""The NodePool controller: render, read the members, schedule, advance, report."""

from dataclasses import replace
from functools import partial
from typing import Any

from nodesmith.api.base import Status
from nodesmith.api.deletion import Deleted
from nodesmith.api.kinds import (
    CONFIG_MAP,
    MACHINE_CONFIG,
    RENDERED_CONFIG,
    SECRET,
    TRUST_BUNDLE,
    Json,
    Key,
)
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.revision import prune_revisions
from nodesmith.formats.duration import format_time, to_seconds
from nodesmith.pools.driver import DRIVERS, Driver, Drivers, R
from nodesmith.pools.holds import HOLD_INPUTS
from nodesmith.pools.policy.requests import golden_claim, with_stage
from nodesmith.pools.revision_choice import RevisionChoice, choose_revision, last_good
from nodesmith.pools.rollout.history import history_limit
from nodesmith.pools.rollout.schedule import Goal, Step, late_joiners
from nodesmith.pools.rollout_pass import RolloutPass
from nodesmith.runtime.controller import FinalizingController, Pass
from nodesmith.runtime.outcome import Outcome, waiting

_COMMON_STATUS_FIELDS = set(Status.model_fields)


class NodePoolController(FinalizingController[NodePool]):
    subject = NodePool
    workers = 8

    def __init__(self, install_namespace: str | None = None) -> None:
        """Without an install namespace, it is for a local store."""
        self.drivers = Drivers(cluster=install_namespace is not None)
        self.settle = 1.0 if self.drivers.cluster else 0.0
        self.inputs = [MACHINE_CONFIG, TRUST_BUNDLE, CONFIG_MAP, *HOLD_INPUTS]
        self.outputs = [RENDERED_CONFIG, SECRET]
        for entry in DRIVERS.values():
            inputs, outputs = entry.watches(install_namespace)
            self.inputs = [*self.inputs, *inputs]
            self.outputs = [*self.outputs, *outputs]
        self._last_driver: dict[Key, Driver[Any]] = {}

    async def reconcile(self, subject: NodePool, run: Pass) -> Outcome | None:
        driver = self._driver(subject)
        deletes = self.drivers.cluster and subject.spec.deletion_policy == "Delete"
        await run.set_finalizer(subject, present=deletes)
        return await _roll_out(driver, subject, run)

    async def on_invalid(self, subject: Json, run: Pass) -> None:
        rollout = (subject.get("spec") or {}).get("rollout") or {}
        if self.drivers.cluster and rollout.get("paused"):
            for driver in self.drivers.all():
                await driver.pause(run, Key.of(subject))

    async def finalize(self, subject: Deleted, run: Pass) -> Outcome | None:
        deletes = self.drivers.cluster and subject.spec.deletes
        # An invalid spec may no longer tell which driver made the machines.
        for driver in self.drivers.all() if deletes else ():
            if not await driver.delete_machines(run, subject.key):
                return waiting(Reason.DELETING, "waiting for the machines to be deleted")
        await run.set_finalizer(subject, present=False)
        return None

    async def forget(self, key: Key, run: Pass) -> None:
        if driver := self._last_driver.get(key):
            await _prune(driver, key, run)
            self._last_driver.pop(key).forget(key)

    async def close(self) -> None:
        for driver in self.drivers.loaded.values():
            await driver.close()

    def _driver(self, pool: NodePool) -> Driver[Any]:
        driver = self.drivers.of(pool)
        if (last := self._last_driver.get(pool.key, driver)) is not driver:
            last.forget(pool.key)
        self._last_driver[pool.key] = driver
        return driver


async def _roll_out(driver: Driver[Any], stored: NodePool, run: Pass) -> Outcome | None:
    pool = await _with_first_history(driver, stored, run)
    if pool.spec.rollout.paused:
        await driver.pause(run, pool.key)
    golden = await golden_claim(run, pool)
    choice = await _render(driver, pool, run)

    rollout = RolloutPass(driver, run, pool, choice)
    state = await rollout.read_members()
    step = await rollout.schedule(state)
    if await rollout.advance(step):
        state = await rollout.read_members()
    outcome = rollout.report(state)

    kept = rollout.kept_revisions()
    await driver.prune(run, choice.rendered, kept)
    await _prune(driver, pool.key, run, *(entry.config for entry in kept))
    if outcome is None:
        return None
    outcome = _without_needless_history(stored, outcome)
    return await with_stage(run, stored, outcome, rollout.hold, state.fresh_from, golden)


async def _render(driver: Driver[R], pool: NodePool, run: Pass) -> RevisionChoice[R]:
    """Renders the layers and chooses the revision to roll out, or raises why there is none."""
    latest: R | Fault
    try:
        latest = await driver.render(run, pool)
    except Fault as fault:
        latest = fault
    try:
        return await choose_revision(partial(driver.recall, run, pool), pool, latest)
    except Fault:
        await _serve_late_joiners(driver, pool, run, None if isinstance(latest, Fault) else latest)
        raise


async def _with_first_history(driver: Driver[Any], pool: NodePool, run: Pass) -> NodePool:
    """Takes what the machines run as the last good revision, where there is no history.

    Release 0.1.0 kept none, and a backup may leave it out.
    """
    if pool.status.history or not (entry := await driver.running_revision(run, pool)):
        return pool
    entry = entry.model_copy(update={"result": "Good", "good_at": format_time(run.now)})
    first = {"history": [entry], "last_good_revision": entry.revision}
    return pool.model_copy(update={"status": pool.status.model_copy(update=first)})


def _without_needless_history(pool: NodePool, outcome: Outcome) -> Outcome:
    """Stores a first history only along with some other news, so that an upgrade writes nothing."""
    if pool.status.history or history_limit(pool.spec.rollout) or not outcome.status:
        return outcome
    bare = outcome.status.model_copy(update={"history": [], "last_good_revision": None})
    same = bare.model_dump(exclude=_COMMON_STATUS_FIELDS) == pool.status.model_dump(
        exclude=_COMMON_STATUS_FIELDS
    )
    return replace(outcome, status=bare) if same else outcome


async def _serve_late_joiners(
    driver: Driver[R], pool: NodePool, run: Pass, latest: R | None
) -> None:
    """Gives new members the last good revision, in a pool that can do nothing else."""
    if not driver.member_joins:
        return
    good, _ = await last_good(partial(driver.recall, run, pool), pool, latest)
    if good is None:
        return
    state, revision = await driver.members(run, pool, good, good), good.entry.config
    deadline = to_seconds(pool.spec.rollout.progress_deadline)
    goal = Goal(revision, state.budget, deadline, good=revision)
    if join := late_joiners(state.members, goal, run.now):
        await run.withdraw_ready(pool, waiting(Reason.ROLLING_OUT, f"starting on {revision}"))
        await driver.advance(run, pool, good, Step(join=join))


async def _prune(driver: Driver[Any], pool: Key, run: Pass, *wanted: str) -> None:
    """Deletes the pool's revisions that are neither wanted nor in use."""
    if (in_use := await driver.revisions_in_use(run, pool, wanted)) is not None:
        await prune_revisions(run, pool.namespace, pool.name, {*wanted, *in_use})
