"""The controller of Hosts that are Talos machines. It does for them what an agent does on Linux."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from nodesmith.api.conditions import State, cause_of, health
from nodesmith.api.host import HostStatus
from nodesmith.api.kinds import HOST, NODE_POOL, RENDERED_CONFIG, SECRET, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason, setup_faults
from nodesmith.api.rollout import Rollout
from nodesmith.config.revision import load_revision
from nodesmith.formats.duration import to_seconds
from nodesmith.pools.inplace.member import admission, course_of, in_rollout
from nodesmith.pools.inplace.membership import refuse_outside_install_namespace
from nodesmith.pools.inplace.nodes import NODES
from nodesmith.pools.taloshosts.access import (
    AddressedHost,
    address_of,
    refuse_linux_pool,
    repairs_drift,
    talos_pools_of,
    talosconfig_from,
    talosconfig_of,
)
from nodesmith.pools.taloshosts.record import MachineRecord, is_for, record_key
from nodesmith.pools.taloshosts.waits import Waits
from nodesmith.runtime.controller import Controller, Pass
from nodesmith.runtime.jobs import JobRunning
from nodesmith.runtime.outcome import Outcome, ready, waiting
from nodesmith.store.reader import LiveReader

if TYPE_CHECKING:
    from nodesmith.pools.taloshosts.converging import VisitResult
    from nodesmith.pools.taloshosts.visit import MachineGoal


class TalosHostController(Controller[AddressedHost]):
    subject = AddressedHost
    outputs = (SECRET, HOST)
    workers = 64  # a pass waits briefly for its visit, and dead machines must not use them all up

    def __init__(
        self, *, cluster: bool, waits: Waits | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self.inputs = [NODE_POOL, RENDERED_CONFIG, *([NODES] if cluster else [])]
        self._cluster, self._waits, self._clock = cluster, waits or Waits(), clock
        self._turns = asyncio.Lock()
        self._doing: dict[Key, str] = {}
        self._changing: set[Key] = set()

    @property
    def is_busy(self) -> bool:
        """A machine must not be left cordoned, or with a trial that nobody confirms."""
        return bool(self._changing)

    async def forget(self, key: Key, run: Pass) -> None:
        self._changing.discard(key)

    async def reconcile(self, subject: AddressedHost, run: Pass) -> Outcome | None:
        self._changing.discard(subject.key)
        pools = [] if subject.spec.root else await talos_pools_of(run, subject)
        if not (pools or subject.spec.address or subject.status.talos):
            return None  # it is a Linux host
        if self._cluster:
            refuse_outside_install_namespace(subject, run.install_namespace)
        goal = await (
            self._goal(subject, pools[0], run) if pools else self._last_goal(subject, run)
        )
        if goal is None:
            if subject.spec.address:
                with setup_faults():
                    await refuse_linux_pool(run, subject)
            return _released(subject)
        visited, result = await self._visit(subject, goal, run)
        if visited != goal:
            self._changing.add(subject.key)
            run.again_in(0)
            return None
        if result.changing:
            self._changing.add(subject.key)
        if pools and result.fault:
            from nodesmith.pools.taloshosts.patch_names import with_layer_named  # it loads Talos

            # The layers are no inputs of a Host, so they are read apart from the pass.
            reader = LiveReader(run.store, run.install_namespace)
            result.fault = await with_layer_named(
                result.fault, reader, pools[0], subject.to_json(), goal.settings
            )
        if result.fault is None:
            run.again_in(self._waits.when_ready)
        elif result.fault.waiting and not result.unknown:
            run.again_in(self._waits.when_changing)
        else:
            run.again_in(self._waits.when_stalled)
        if not (result.fault and result.fault.strikes_any_revision):
            await self._restart_deadline(subject.key, run)
        return _outcome(subject, result) if pools or result.fault else _released(subject)

    async def _restart_deadline(self, key: Key, run: Pass) -> None:
        """A change that was held up from outside goes on, and the wait is no fault of its own."""
        host = await run.get_raw(key)
        if host and in_rollout(host) and (last := cause_of(host)) and last.strikes_any_revision:
            await run.patch(key, admission(host, course_of(host)[1], run.now))

    async def _goal(self, host: AddressedHost, pool: NodePool, run: Pass) -> "MachineGoal":
        from nodesmith.pools.taloshosts.visit import MachineGoal  # only Talos machines need gRPC

        revision = host.spec.desired_revision
        settings = await load_revision(run, host.namespace, revision) if revision else None
        if settings and not settings.talos:  # its last pool took it for a Linux host
            revision, settings = None, None
        with setup_faults():
            address = await address_of(run, host, cluster=self._cluster)
            talosconfig = await talosconfig_of(run, pool, cluster=self._cluster)
        return MachineGoal(
            host.key,
            host.as_owner(),
            pool.key,
            address,
            None if host.spec.address else host.name,
            talosconfig,
            revision,
            settings,
            host.spec.decision,
            to_seconds(pool.spec.rollout.progress_deadline),
            pool.spec.talos_hosts.talosconfig if pool.spec.talos_hosts else None,
            repairs_drift(pool),
            host.status.talos.question if host.status.talos and repairs_drift(pool) else None,
        )

    async def _last_goal(self, host: AddressedHost, run: Pass) -> "MachineGoal | None":
        """For a machine that left its pool in mid-change, and must not stay cordoned."""
        from nodesmith.pools.taloshosts.visit import MachineGoal

        obj = await run.get_raw(record_key(host.namespace, host.name))
        progress = MachineRecord.of(obj).progress if obj and is_for(obj, host.as_owner()) else None
        source = progress.talosconfig if progress and progress.is_changing else None
        if source is None or (self._cluster and source.file):
            return None
        try:
            talosconfig = await talosconfig_from(run, host.namespace, source)
        except Fault as fault:
            seen = f"it left its pool in mid-change, and may be cordoned: {fault.seen}"
            fix = "restore the talosconfig, or uncordon its Node and delete the Host"
            raise fault.but(seen=seen, fix=fix) from None
        return MachineGoal(
            host.key,
            host.as_owner(),
            None,
            await address_of(run, host, cluster=self._cluster),
            None if host.spec.address else host.name,
            talosconfig,
            host.spec.desired_revision,
            None,
            "",
            to_seconds(Rollout().progress_deadline),
            source,
        )

    async def _visit(
        self, host: AddressedHost, goal: "MachineGoal", run: Pass
    ) -> "tuple[MachineGoal, VisitResult]":
        """Runs a visit to its end even if the goal changes, as an install must not be cut short."""
        from nodesmith.pools.taloshosts.converging import visit_machine
        from nodesmith.pools.taloshosts.visit import VisitContext

        wake = run.waker()

        def announce(doing: str) -> None:
            self._doing[host.key] = doing
            wake()

        async def visit() -> "tuple[MachineGoal, VisitResult]":
            context = VisitContext(
                run.store, run.install_namespace, self._waits, self._turns, self._clock, announce
            )
            try:
                return goal, await visit_machine(goal, context)
            finally:
                self._doing.pop(host.key, None)

        try:
            return await run.call("visit", host.metadata.uid, visit)
        except JobRunning:
            obj = await run.get_raw(host.key) if (doing := self._doing.get(host.key)) else None
            # A pull that failed stays the cause while it is tried again.
            if doing and obj and health(obj).state is not State.STALLED:
                await self._restart_deadline(host.key, run)
                await run.write_status(obj, waiting(Reason.ROLLING_OUT, doing))
            raise


def _released(host: AddressedHost) -> Outcome:
    message = "no pool selects this machine, so it is left as it is"
    return ready(Reason.UNASSIGNED, message, HostStatus(revision=host.status.revision))


def _outcome(host: AddressedHost, result: "VisitResult") -> Outcome:
    talos = result.talos or host.status.talos
    has_revision = result.evidence is not None
    status = HostStatus(
        revision=host.spec.desired_revision if has_revision else host.status.revision,
        evidence=result.evidence or [],
        drifted=result.drifted or [],
        talos=talos and talos.model_copy(update={"question": result.question}),
    )
    if result.fault:
        return replace(Outcome.of(result.fault, status), unknown=result.unknown)
    if not has_revision:
        seen = "it is adopted, and its pool has not given it a revision yet"
        return Outcome.of(Fault(Reason.UNASSIGNED, seen, waiting=True), status)
    loaded = any(claim.level != "Delivered" for claim in status.evidence)
    message = f"{status.revision} was read back from the machine, which Talos calls ready"
    return ready(Reason.LOADED if loaded else Reason.DELIVERED, message, status)
