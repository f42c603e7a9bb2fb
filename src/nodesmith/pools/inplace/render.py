"""Renders a host pool from its layers, or recalls a revision that it has kept."""

from collections import defaultdict

from nodesmith.api.history import KeptRevision
from nodesmith.api.kinds import RENDERED_CONFIG, Json, Key
from nodesmith.api.machineconfig import HostReach
from nodesmith.api.nodepool import NodePool
from nodesmith.config.distrust import with_distrust
from nodesmith.config.fields import System
from nodesmith.config.layers import PoolLayers, read_layers
from nodesmith.pools.inplace.host_revisions import NO_LAYERS, HostRevisions
from nodesmith.pools.inplace.membership import pool_selectors, refuse_selected_labels
from nodesmith.pools.inplace.pool_hosts import PoolHosts
from nodesmith.pools.rollout.history import newer_than, not_kept
from nodesmith.pools.stored_revisions import stored_revision, withdraws_trust
from nodesmith.store.reader import Reader


def system_of(pool: NodePool) -> System:
    return System.TALOS if pool.spec.talos_hosts else System.LINUX


async def render_hosts(reader: Reader, pool: NodePool) -> HostRevisions:
    """Renders what a host with no layer of its own gets. `cover` adds the others."""
    layers = await read_layers(reader, pool, system_of(pool))
    if layers.talos:
        from nodesmith.pools.taloshosts.revision import talos_revision  # most pools need no Talos

        next_step = await talos_revision(reader, pool, layers.talos)
        # A roll-back puts the API servers behind again, which must not pass for an edit.
        failed = pool.spec.rollout.on_failure == "RollBack" and pool.status.rolled_back
        if failed and (whole := await _render(reader, pool, layers)).name == failed.revision:
            return whole
        layers.talos = next_step
    return await _render(reader, pool, layers)


async def _render(reader: Reader, pool: NodePool, layers: PoolLayers) -> HostRevisions:
    merged = await layers.merge(reader)
    refuse_selected_labels(merged, layers, await pool_selectors(reader, pool.namespace))
    content = await layers.per_host_content(reader)
    rendered = HostRevisions.build(pool, merged.config, layers.reaches, content)
    rendered.layers = layers
    return rendered


async def recall_hosts(
    reader: Reader,
    pool: NodePool,
    entry: KeptRevision,
    latest: HostRevisions | None,
    hosts: PoolHosts,
) -> HostRevisions:
    """Reads a kept revision. Whatever a later one distrusts on a host is withdrawn from it too."""
    if entry.talos:  # it is from before the pool had hosts
        raise not_kept(pool, entry.revision)
    kept = (await stored_revision(reader, pool, entry.config)).derive(HostRevisions.stored)
    newer = [latest] if latest else []
    for later in newer_than(pool.status.history, entry):
        if found := await reader.entry(Key(RENDERED_CONFIG, pool.namespace, later.config)):
            newer.append(found.derive(HostRevisions.stored))
    made_from = kept, newer, hosts.version
    if hosts.recalled.get(kept.name, (None,))[0] != made_from:
        derived = await _withdrawn(reader, pool, kept, newer, hosts)
        if derived is not kept:
            between = (each for each in newer if not latest or each.name != latest.name)
            derived.kept = kept
            derived.earlier = frozenset(part for one in between for part in one.revisions.values())
        hosts.recalled[kept.name] = made_from, derived
    recalled = hosts.recalled[kept.name][1]
    await hosts.cover(reader, pool, recalled)
    return recalled


async def _withdrawn(
    reader: Reader,
    pool: NodePool,
    kept: HostRevisions,
    newer: list[HostRevisions],
    hosts: PoolHosts,
) -> HostRevisions:
    sets = [kept, *newer]
    base = tuple(each.revisions[NO_LAYERS] for each in sets)
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list, {base: []})
    for name, host in hosts.objects.items() if any(each.reaches for each in sets) else ():
        groups[tuple(each.of(host) for each in sets)].append(name)
    withdrawn: dict[tuple[str, ...], str] = {}
    for names in groups:
        old, *news = [
            await each.masked(reader, pool, n) for each, n in zip(sets, names, strict=True)
        ]
        withdrawn[names] = "".join(new.trust.distrust for new in news if withdraws_trust(old, new))
    if not any(withdrawn.values()):
        return kept

    configs = {
        names: with_distrust(await kept.config(reader, pool, names[0]), roots)
        for names, roots in withdrawn.items()
    }
    # Each host that differs is named, as its config now follows from the layers of two revisions.
    own = {
        host: configs[names]
        for names, members in groups.items()
        for host in members
        if configs[names] != configs[base]
    }
    content: Json = {host: config.canonical() for host, config in own.items()}
    reaches = {host: HostReach(hosts=[host]) for host in own}
    derived = HostRevisions.build(pool, configs[base], reaches, content)
    for name, config in own.items():
        derived.add(pool, name, config)
    derived.list_parts(pool)
    return derived
