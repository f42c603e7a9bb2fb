"""Puts a plan together."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from nodesmith.agent.machine import LiveHost
from nodesmith.api.kinds import NODE_POOL, TRUST_BUNDLE, Json, Key
from nodesmith.api.reasons import Fault
from nodesmith.explain.backends import backend_of
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.declared import DeclaredStore
from nodesmith.explain.plan.distrust import warn_of_lost_trust
from nodesmith.explain.plan.frozen import frozen_edits
from nodesmith.explain.plan.hosts import HostPlanner
from nodesmith.explain.plan.membership import plan_moves, warn_of_absent_pools, warn_of_idle_layers
from nodesmith.explain.plan.order import OrderPlanner
from nodesmith.explain.plan.pools import PoolPlanner
from nodesmith.explain.plan.releases import released_pools
from nodesmith.explain.plan.result import Plan, Remark
from nodesmith.explain.plan.schematics import check_schematics
from nodesmith.explain.plan.unlisted_hosts import plan_unlisted_hosts
from nodesmith.explain.plan.volumes import plan_volumes
from nodesmith.formats.terminal import some
from nodesmith.images.declared import declared_backend
from nodesmith.pools.inplace.drain_forecast import forecast_drains
from nodesmith.store.kube.store import KubeStore
from nodesmith.store.protocol import Forbidden, Store
from nodesmith.trust.bundles import resolve_bundle


async def make_plan(
    store: Store,
    objects: Sequence[Json],
    deletions: Sequence[Key],
    *,
    install_namespace: str,
    offline: bool,
    machine: LiveHost | None = None,
    encrypted: Collection[Key] = (),
) -> Plan:
    """With `offline`, it talks to the store and to nothing else.

    `machine` is what the root `/` stands for, if the store is that of its agent. The values of
    `encrypted` objects are unknown.
    """
    reader = LimitedReader(store, install_namespace)
    comparison = await Comparison.of(reader, objects, deletions, encrypted)
    plan = Plan(objects=comparison.changes, installed=bool(await store.served_version(NODE_POOL)))
    await _check_bundles(comparison, plan)
    from_files = isinstance(store, DeclaredStore)
    if comparison.cluster or from_files:  # files may be meant for a local store, which allows it
        remarks = plan.warnings if from_files else plan.blocks
        remarks += [remark async for remark in frozen_edits(comparison)]
    backend = declared_backend(reader) if from_files else backend_of(store)
    await plan_volumes(comparison, backend, plan, offline=offline)
    pools = PoolPlanner(comparison, plan)
    await pools.run()
    if not offline:
        await check_schematics(comparison, plan)
    if from_files:  # there is no host to ask
        await plan_unlisted_hosts(comparison, plan, pools.previews)
    else:
        await HostPlanner(comparison, plan, pools.joiners, machine, offline=offline).run(
            pools.previews
        )
    plan.pools = [pool for pool in plan.pools if pool.changes]
    _warn_of_refusals(plan)
    await OrderPlanner(comparison, plan, time.time()).run(pools.previews)
    plan.warnings += await released_pools(comparison)
    await plan_moves(comparison, pools.previews, pools.joiners, plan)
    await warn_of_idle_layers(comparison, pools.previews, plan)
    await warn_of_absent_pools(comparison, plan)
    await warn_of_lost_trust(comparison, pools.previews, plan, offline=offline)
    if isinstance(store, KubeStore):
        await _predict_drains(store, plan, install_namespace)
    plan.warnings.sort(key=lambda remark: (remark.key, remark.fault.message))
    plan.unseen = list(dict.fromkeys([*reader.unseen, *plan.unseen]))
    return plan


async def _check_bundles(comparison: Comparison, plan: Plan) -> None:
    for key in comparison.given:
        if key.kind == TRUST_BUNDLE:
            try:
                with suppress(Forbidden):
                    await resolve_bundle(comparison.after, key.namespace, key.name)
            except Fault as fault:
                plan.blocks.append(Remark(key, fault))


def _warn_of_refusals(plan: Plan) -> None:
    for pool in plan.pools:
        likely = filter(None, (impact.likely_refusal for impact in pool.hosts.values()))
        distinct = {fault.message: fault for fault in likely}
        plan.warnings += (Remark(pool.key, fault) for fault in distinct.values())


async def _predict_drains(store: KubeStore, plan: Plan, install_namespace: str) -> None:
    drained = {pool.key: pool.drained for pool in plan.pools if pool.drained and not pool.held}
    drained |= {key: [key.name] for key, impact in plan.other_hosts.items() if impact.drain}
    for key, hosts in drained.items():
        forecast = await forecast_drains(store.client, hosts, install_namespace)
        plan.unseen += forecast.unseen
        if nodes := sorted(forecast.blocks):
            first = forecast.blocks[nodes[0]][0]
            seen = f"the drain of {some(nodes)} would wait: {first.seen}"
            plan.blocks.append(Remark(key, first.but(seen=seen)))
