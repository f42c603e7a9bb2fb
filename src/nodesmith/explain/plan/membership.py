"""Which hosts leave or change their pool, and which layers would reach no machine."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from nodesmith.api.kinds import HOST, MACHINE_CONFIG, NODE_POOL, Key
from nodesmith.api.machineconfig import LayerReach
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.impact import Impact
from nodesmith.config.layerstatus import absent_pools, no_machines, pools_reached
from nodesmith.config.revision import load_revision
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.result import HostMove, Plan, Remark, ValueChange
from nodesmith.explain.plan.values import ConfigValues
from nodesmith.formats.terminal import count, some
from nodesmith.pools.answers import Assignment, Preview
from nodesmith.pools.driver import Drivers
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader


async def plan_moves(
    comparison: Comparison,
    previews: Mapping[Key, Preview],
    joiners: Mapping[Key, tuple[Assignment, Impact]],
    plan: Plan,
) -> None:
    planned = {pool.key: pool for pool in plan.pools}
    changed = (change.key for change in comparison.changes)
    leaving: dict[Key, list[str]] = defaultdict(list)
    for namespace in sorted({key.namespace for key in changed if key.kind in (HOST, NODE_POOL)}):
        with suppress(Forbidden):
            before = await _pools_by_host(comparison.before, namespace)
            after = await _pools_by_host(comparison.after, namespace)
            # A host that two pools select blocks both, and keeps what it has.
            only_pool = {host: pools[0] for host, pools in before.items() if len(pools) == 1}
            for host, pool in only_pool.items():
                if host not in after:
                    leaving[pool].append(host.name)
                elif len(after[host]) == 1 and (other := after[host][0]) != pool:
                    given = (
                        previews[other].assignments.get(host.name) if other in previews else None
                    )
                    waits = other in planned and planned[other].keeps_waiting(host.name)
                    if host in joiners and (waits or host in plan.other_hosts):
                        given = joiners[host][0]  # the last good revision comes at once
                    values = await _changed_values(comparison.before, host, given)
                    plan.moves.append(HostMove(host, pool.name, other.name, values))
    for pool, hosts in leaving.items():
        seen = (
            f"{count(len(hosts), 'host')} would leave it ({some(sorted(hosts))}), and keep the "
            "config that they have: nothing is undone"
        )
        fix = "check the selector and labels; to undo it, move them to a pool without layers"
        plan.warnings.append(Remark(pool, Fault(Reason.UNASSIGNED, seen, fix)))
        plan.moves += [HostMove(Key(HOST, pool.namespace, name), pool.name) for name in hosts]


async def _pools_by_host(reader: Reader, namespace: str) -> dict[Key, list[Key]]:
    found, drivers = defaultdict(list), Drivers()
    for obj in await reader.list_raw(NODE_POOL, namespace):
        with suppress(Fault):  # an invalid pool selects nothing
            pool = NodePool.parse(obj)
            if (driver := drivers.of(pool)) is drivers.of_member(HOST):
                for host in await driver.member_keys(reader, pool):
                    found[host].append(pool.key)
    return dict(found)


async def _changed_values(
    reader: Reader, key: Key, given: Assignment | None
) -> tuple[ValueChange, ...]:
    """Compares the config that a host has with the one that its next pool gives it."""
    host = await reader.get_raw(key) or {}
    revision = host.get("spec", {}).get("desiredRevision")
    if revision and given:
        with suppress(Fault, Forbidden):
            old = ConfigValues.of_settings(await load_revision(reader, key.namespace, revision))
            return tuple(old.changes_to(ConfigValues.of_settings(given.config)))
    return ()


async def warn_of_idle_layers(
    comparison: Comparison, previews: Mapping[Key, Preview], plan: Plan
) -> None:
    if not any(preview.size == 0 or preview.unmatched for preview in previews.values()):
        return
    for key, obj in comparison.given.items():
        if key.kind == MACHINE_CONFIG:
            with suppress(Fault, Forbidden):
                pools = [*map(Key.of, await pools_reached(comparison.after, LayerReach.parse(obj)))]
                if pools and previews.keys() >= set(pools):
                    filled = [previews[pool] for pool in pools if previews[pool].size != 0]
                    if all(key.name in preview.unmatched for preview in filled):
                        idle = no_machines([pool.name for pool in pools], unmatched=bool(filled))
                        plan.warnings.append(Remark(key, idle))


async def warn_of_absent_pools(comparison: Comparison, plan: Plan) -> None:
    """Where a namespace shows no pool at all, its pools are taken to be in other files."""
    after, by_namespace = comparison.after, defaultdict(list)
    for key in (change.key for change in comparison.changes if change.key.kind == MACHINE_CONFIG):
        with suppress(Fault, Forbidden):
            layer = await after.get(LayerReach, key.namespace, key.name)
            if layer and (absent := await absent_pools(after, layer)):
                by_namespace[key.namespace].append(Remark(key, absent))
    for namespace, remarks in by_namespace.items():
        with suppress(Forbidden):
            plan.warnings += remarks if await after.list_raw(NODE_POOL, namespace) else ()
