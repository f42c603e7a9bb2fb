"""What a pool, its hosts and its layers wait for, where their own status cannot tell."""

from contextlib import suppress

from nodesmith.api.base import Foreign
from nodesmith.api.conditions import State, cause_of, full_name, health, inputs
from nodesmith.api.kinds import MACHINE_CONFIG, NODE_POOL, Json, Key
from nodesmith.api.machineconfig import LayerReach
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import AWAITED_POOL
from nodesmith.config.layers import reaching_from
from nodesmith.config.layerstatus import pools_reached
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.pools.policy.answer import waits_for_repair
from nodesmith.store.protocol import Forbidden


async def held_by_a_stall(reader: LimitedReader, objects: list[Json]) -> set[Key]:
    """Finds the pools behind a stalled stage, and the layers that wait for nothing else."""
    held = {Key.of(obj) for obj in objects if waits_for_repair(obj)}
    for layer in objects if held else ():
        if Key.of(layer).kind == MACHINE_CONFIG and health(layer).reason == Reason.ROLLING_OUT:
            with suppress(Forbidden):
                pools = await pools_reached(reader, LayerReach.parse(layer))
                awaited = [pool for pool in pools if health(pool).state is State.WAITING]
                if awaited and all(map(waits_for_repair, awaited)):
                    held.add(Key.of(layer))
    return held


async def awaiting_in_vain(reader: LimitedReader, host: Json) -> Fault | None:
    """A host waits for its first revision, unless its pool is stalled and has none to give."""
    awaited = (host["metadata"].get("annotations") or {}).get(AWAITED_POOL, "")
    key = Key(NODE_POOL, host["metadata"]["namespace"], awaited.partition("/")[2])
    with suppress(Forbidden):
        pool = await reader.get_raw(key) if awaited else None
        if pool and health(pool).state is State.STALLED and (fault := cause_of(host)):
            serves = (
                "lastGoodRevision" in pool["status"] and health(pool).reason != Reason.POOL_CONFLICT
            )
            return None if serves else fault.but(waiting=False)
    return None


async def unread_layers(reader: LimitedReader, obj: Json) -> list[Key]:
    """Finds the layers that reach a pool, and that its status does not mention."""
    pool, seen = Foreign.parse(obj), inputs(obj)
    # A pool that stalled before it read any layer will not read a new one either.
    if not seen and health(obj).state is State.STALLED:
        return []
    layers = []
    for namespace in (reader.install_namespace, pool.namespace):
        with suppress(Forbidden):  # a tenant may not read the platform's layers
            layers += await reaching_from(reader, namespace, pool)
    return [layer.key for layer in layers if full_name(layer.key) not in seen]
