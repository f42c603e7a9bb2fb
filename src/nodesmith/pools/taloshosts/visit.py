"""One visit to a machine: a new connection, what was read over it, and the machine's record."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from nodesmith.api.base import Foreign
from nodesmith.api.conditions import State, cause_of, health, input_key, inputs
from nodesmith.api.hints import see_why
from nodesmith.api.kinds import HOST, SECRET, Json, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.revision_names import pool_of
from nodesmith.api.sharing import recorded_as
from nodesmith.api.taloshosts import TalosconfigSource
from nodesmith.config.layers import reaching_from
from nodesmith.pools.inplace.member import member_of
from nodesmith.pools.inplace.membership import pool_selectors, pools_of
from nodesmith.pools.rollout.members import MemberState
from nodesmith.pools.taloshosts.kubernetes import MachineCluster, cluster_of
from nodesmith.pools.taloshosts.reading import MachineReading
from nodesmith.pools.taloshosts.record import (
    TURN_LABEL,
    MachineFailure,
    MachineProgress,
    MachineRecord,
    is_for,
    record_key,
)
from nodesmith.pools.taloshosts.waits import Waits
from nodesmith.runtime.controller import MANAGER
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Selection, Store
from nodesmith.store.reader import LiveReader
from nodesmith.talosapi.machine import TalosMachine
from nodesmith.talosapi.talosconfig import Talosconfig


@dataclass(frozen=True, repr=False)
class MachineGoal:
    """All that a visit depends on."""

    host: Key
    owner: Json
    pool: Key | None  # None: it has left its pool, and only a change under way is finished
    address: str
    node: str | None  # the Node that gave the address, if the Host has none
    talosconfig: Talosconfig
    revision: str | None
    settings: NodeConfig | None
    decision: str
    deadline: float  # seconds that it may take to come back from a reboot
    source: TalosconfigSource | None = None  # of the talosconfig
    repairs: bool = False  # the pool says `onDrift: Repair`
    shown: str | None = None  # the question in the Host's status


@dataclass(frozen=True)
class VisitContext:
    """What the controller lends to a visit."""

    store: Store
    install_namespace: str
    waits: Waits
    turns: asyncio.Lock
    clock: Callable[[], float]
    announce: Callable[[str], None]  # puts slow work into the Host's status


class RecordKeeper:
    """Reads and writes a record in the store itself, as a stale one could repeat a reboot."""

    def __init__(self, store: Store, goal: MachineGoal) -> None:
        self._store, self._goal = store, goal
        self._key = record_key(goal.host.namespace, goal.host.name)

    async def load(self) -> MachineRecord | None:
        obj = await self._store.get(self._key)
        if obj and not is_for(obj, self._goal.owner):
            await self._store.delete(self._key, uid=obj["metadata"]["uid"])
            return None
        return MachineRecord.of(obj) if obj else None

    async def save(self, record: MachineRecord, **progress: Any) -> MachineRecord:
        progress["talosconfig"] = self._goal.source
        record = replace(record, progress=record.progress.model_copy(update=progress))
        stored = await self._store.apply(
            record.secret(self._key, self._goal.owner), manager=MANAGER
        )
        return replace(record, version=stored["metadata"]["resourceVersion"])


@dataclass(repr=False)
class Visit:
    goal: MachineGoal
    context: VisitContext
    machine: TalosMachine
    reading: MachineReading
    record: MachineRecord
    keeper: RecordKeeper
    now: float  # from before the connection was made

    @property
    def progress(self) -> MachineProgress:
        return self.record.progress

    async def note(self, record: MachineRecord | None = None, **progress: Any) -> None:
        """Stores these changes to the record, if they are any."""
        same = all(getattr(self.progress, name) == value for name, value in progress.items())
        if record or not same:
            self.record = await self.keeper.save(record or self.record, **progress)

    async def fail(self, fault: Fault, **progress: Any) -> None:
        """Notes a failure that is not to be repeated, along with other changes."""
        failure = MachineFailure(
            revision=self.goal.revision or "",
            at=self.now,
            reason=fault.reason,
            seen=fault.seen,
            fix=fault.fix,
        )
        await self.note(failure=failure, **progress)

    @asynccontextmanager
    async def attempt(self, **undone: Any) -> AsyncIterator[None]:
        """Notes a refusal by Talos. After a lost connection, the next visit sees what happened."""
        try:
            yield
        except Fault as fault:
            if fault.reason is not Reason.CONNECTION_FAILED and not fault.waiting:
                await self.fail(fault, **undone)
            raise fault.but(waiting=True) from None

    def cluster(self) -> AbstractAsyncContextManager[MachineCluster]:
        own = self.machine if self.reading.is_control_plane else None
        return cluster_of(own, self.goal.talosconfig)

    async def require_still_wanted(self) -> None:
        """Waits while the pool has an edit to take in, as that may withdraw this revision."""
        store, goal = self.context.store, self.goal
        pool = goal.pool and await store.get(goal.pool)
        recorded = {
            key: seen for name, seen in inputs(pool or {}).items() if (key := input_key(name))
        }
        live = await read_all(store, recorded)
        is_behind = (
            pool is None
            or health(pool).reason == Reason.NOT_RECONCILED
            or any(recorded_as(recorded[key], obj) != recorded[key] for key, obj in live.items())
            # A pool that stalled before it read any layer will not read a new one either.
            or (
                (recorded or health(pool).state is not State.STALLED)
                and not await self._layers_of(Foreign.parse(pool)) <= recorded.keys()
            )
        )
        # The pool steers its Hosts before it reports, so the Host is read last.
        host = await store.get(goal.host)
        if is_behind or host is None or member_of(host).target != goal.revision:
            raise under_way("it waits for its pool to take in an edit")

    async def require_not_called_off(self) -> None:
        """Stops a disruption that has yet to happen, for the reasons that end a Linux drain.

        A Talos machine has its revision before its drain, so the rollout cannot withhold that.
        """
        store, goal = self.context.store, self.goal
        host, pool = await store.get(goal.host), goal.pool and await store.get(goal.pool)
        if not (host and pool) or (reported := member_of(host).reported) == goal.revision:
            return  # no rollout asks for this, but a decision on an edit may
        reader, own = LiveReader(store, self.context.install_namespace), NodePool.parse(pool)
        giver = pool_of(goal.revision or "")
        if pools_of(host, await pool_selectors(reader, own.namespace)) != [giver]:
            seen = f"its change to {goal.revision} is called off, as its pools have changed"
            raise Fault(Reason.DRAIN_BLOCKED, seen, see_why(own.key), waiting=True)
        if own.status.last_good_revision and pool_of(reported) != giver:
            return  # a new member gets a revision even from a pool that stands still
        if own.spec.rollout.paused:
            seen = "its change waits, as the rollout is paused"
            raise Fault(Reason.PAUSED, seen, "set spec.rollout.paused to false")
        key = cause.subject if (cause := cause_of(pool)) else None
        if key is None or key.kind != HOST or key == goal.host:
            return
        if (other := await store.get(key)) and member_of(other).state is MemberState.FAILED:
            seen = f"its change waits, as the rollout is halted at {key}"
            raise Fault(Reason.DRAIN_BLOCKED, seen, see_why(key), waiting=True)

    async def _layers_of(self, pool: Foreign) -> set[Key]:
        reader = LiveReader(self.context.store, self.context.install_namespace)
        namespaces = dict.fromkeys((reader.install_namespace, pool.namespace))
        return {one.key for name in namespaces for one in await reaching_from(reader, name, pool)}

    async def take_turn(self) -> None:
        """Lets one control plane of a cluster change at a time, whichever pools they are in."""
        if not self.reading.is_control_plane or self.progress.turn:
            return
        cluster, namespace = self.reading.cluster, self.goal.host.namespace
        async with self.context.turns:
            holders = Selection(SECRET, namespace, {TURN_LABEL: cluster}, metadata_only=True)
            for record in await self.context.store.list(holders):
                other = Key(HOST, namespace, record["metadata"]["ownerReferences"][0]["name"])
                seen = f"control planes change one at a time, and {other} has not finished"
                fix = "if that machine is gone for good, delete its Host"
                raise Fault(Reason.ETCD_UNSAFE, seen, fix, waiting=True)
            await self.note(turn=cluster)


def under_way(seen: str) -> Fault:
    return Fault(Reason.ROLLING_OUT, seen, waiting=True)
