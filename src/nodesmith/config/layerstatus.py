"""A layer is Ready once every pool that it reaches is Ready with it."""

from dataclasses import replace
from enum import Enum, auto
from functools import partial

from nodesmith.api.base import Foreign
from nodesmith.api.conditions import cause_of, full_name, health, input_hash, inputs
from nodesmith.api.hints import see_why
from nodesmith.api.kinds import MACHINE_CONFIG, NODE_POOL, Json, Key
from nodesmith.api.machineconfig import LayerReach, MachineConfig, MachineConfigStatus
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.layers import origin_name, plain_names
from nodesmith.formats.terminal import count, some
from nodesmith.runtime.controller import Controller, Pass
from nodesmith.runtime.outcome import Outcome, ready, stalled, waiting
from nodesmith.store.census import Census
from nodesmith.store.reader import Reader
from nodesmith.store.table import everything, name_of

_NAMED = 3


class _Standing(Enum):
    """How far a layer has got in one pool."""

    STUCK = auto()
    PAUSED = auto()
    UNDER_WAY = auto()
    EMPTY = auto()  # the pool has no machines
    UNMATCHED = auto()  # it has hosts, and the layer is for none of them
    ON_MACHINES = auto()


_BEHIND = _Standing.STUCK, _Standing.PAUSED, _Standing.UNDER_WAY


class LayerController(Controller[MachineConfig]):
    subject = MachineConfig
    inputs = (MACHINE_CONFIG, NODE_POOL)
    workers = 2
    rest_factor = 10.0

    async def reconcile(self, subject: MachineConfig, run: Pass) -> Outcome | None:
        if subject.spec.namespaces and subject.namespace != run.install_namespace:
            return stalled(
                Reason.INVALID_CONFIG,
                f"{subject.key} sets spec.namespaces, which counts only in namespace "
                f"{run.install_namespace}",
                "move the layer there, or remove the field",
            )
        entry = await run.entry(subject.key)
        if entry is None:
            return None
        reach, wanted = entry.parse(LayerReach), input_hash(entry.obj)
        standing = partial(_standing, reach, wanted, run.install_namespace)
        if named := _named_pools(reach):
            pools = Census[_Standing]()
            pools.update({key: await run.entry(key) for key in named}, standing)
        else:
            pools = await run.census(NODE_POOL, (everything, _scope(reach), ""), wanted, standing)
        return _outcome(subject, wanted, pools, await absent_pools(run, reach))


def no_machines(pools: list[str], *, unmatched: bool) -> Fault:
    """`unmatched` says that the pools have hosts, and the layer is for none of them."""
    if unmatched:
        seen, fix = "it matches no Host of its pools", "check spec.hosts or spec.hostSelector"
    else:
        seen, fix = f"there is no machine in pool {some(pools)}", "check its selector or replicas"
    return Fault(Reason.NO_MACHINES, seen, fix)


async def absent_pools(reader: Reader, layer: LayerReach) -> Fault | None:
    """Names the pools that a layer lists and that do not exist, which may be typing errors."""
    absent = [key.name for key in _named_pools(layer) if not await reader.entry(key)]
    seen = f"there is no pool {some(absent)} in namespace {layer.namespace}"
    return Fault(Reason.NO_POOLS, seen, "create it, or correct spec.pools") if absent else None


async def pools_reached(reader: Reader, layer: LayerReach) -> list[Json]:
    if named := _named_pools(layer):
        return [pool for key in named if (pool := await reader.get_raw(key))]
    pools = await reader.list_raw(NODE_POOL, _scope(layer))
    return [pool for pool in pools if _reaches(layer, pool, reader.install_namespace)]


def _named_pools(layer: LayerReach) -> list[Key]:
    """Its pools, if they can be read by name."""
    names = () if layer.spec.namespaces else plain_names(layer.spec.pools)
    return [Key(NODE_POOL, layer.namespace, name) for name in sorted(names)]


def _scope(layer: LayerReach) -> str | None:
    return None if layer.spec.namespaces else layer.namespace


def _reaches(layer: LayerReach, pool: Json, install_namespace: str) -> bool:
    return layer.reaches(*name_of(pool), pool["metadata"].get("labels") or {}, install_namespace)


def _standing(
    layer: LayerReach, wanted: str, install_namespace: str, pool: Json
) -> _Standing | None:
    if not _reaches(layer, pool, install_namespace):
        return None
    if fault := _fault_with(pool, full_name(layer.key), wanted):
        if not fault.waiting:
            return _Standing.STUCK
        return _Standing.PAUSED if fault.reason is Reason.PAUSED else _Standing.UNDER_WAY
    if health(pool).reason == Reason.NO_MACHINES:
        return _Standing.EMPTY
    unmatched = pool["status"].get("unmatchedLayers", ())
    is_unmatched = unmatched and origin_name(layer, Foreign.parse(pool)) in unmatched
    return _Standing.UNMATCHED if is_unmatched else _Standing.ON_MACHINES


def _fault_with(pool: Json, layer: str, wanted: str) -> Fault | None:
    """Why the pool is not Ready with this version of the layer; None if it is."""
    read, fault = inputs(pool).get(layer), cause_of(pool)
    # A pool may stall before it reads any layer.
    if read == wanted or (read is None and fault and not fault.waiting):
        return fault
    return Fault(Reason.ROLLING_OUT, "has not read the layer yet", waiting=True)


def _outcome(
    layer: MachineConfig, wanted: str, pools: Census[_Standing], absent: Fault | None
) -> Outcome:
    def names(*groups: _Standing) -> str:
        first = [origin_name(Key.of(pool), layer) for pool in pools.first(_NAMED, *groups)]
        return some(first, _NAMED, total=pools.count(*groups))

    behind = pools.count(*_BEHIND)
    warnings = [absent.message] if absent else []
    status = MachineConfigStatus(pools=len(pools), ready=len(pools) - behind, warnings=warnings)
    if not pools:
        field = "spec.pools" if layer.spec.pool_selector is None else "spec.poolSelector"
        return ready(Reason.NO_POOLS, f"reaches no pool; check {field} if it should", status)
    for pool in pools.first(1, _Standing.STUCK):
        seen, fix = f"has not reached pool {names(_Standing.STUCK)}", see_why(layer.key)
        fault = _fault_with(pool, full_name(layer.key), wanted)
        assert fault, "that is why it is stuck"
        cause = fault.about(Key.of(pool))
        cause = cause.but(fix=cause.fix or fix)  # a status that 0.1.0 wrote has none
        return replace(stalled(Reason.POOL_STALLED, seen, fix, status), cause=cause)
    if pools.count(_Standing.UNDER_WAY):
        return waiting(Reason.ROLLING_OUT, f"on its way to pool {names(*_BEHIND)}", status)
    if behind:
        return waiting(Reason.PAUSED, f"held back, as pool {names(*_BEHIND)} is paused", status)
    where = f"in {count(len(pools), 'pool')}"
    if pools.count(_Standing.ON_MACHINES):
        return ready(Reason.ROLLED_OUT, f"{where}: {names(*_Standing)}", status)
    all_names = [name_of(pool)[1] for pool in pools.first(len(pools), *_Standing)]
    idle = no_machines(all_names, unmatched=bool(pools.count(_Standing.UNMATCHED)))
    status = status.model_copy(update={"warnings": [*warnings, idle.message]})
    return ready(idle.reason, f"{where}, and on no machine", status)
