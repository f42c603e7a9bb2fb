"""Tells where a CA is taken away from an endpoint that still depends on it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.kinds import IMAGE_CATALOG, NODE_POOL, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig, RenderedConfig
from nodesmith.api.rollout import ALLOW_REVISION
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.result import Plan, Remark
from nodesmith.formats.terminal import some
from nodesmith.images.entries import goldens_of
from nodesmith.images.sources import dialled
from nodesmith.pools.answers import Preview
from nodesmith.pools.driver import Drivers, pool_layers
from nodesmith.pools.lost_trust import KEEP_THE_CA, TrustLoss, config_losses, loss_at, would_break
from nodesmith.pools.stored_revisions import withdraws_trust
from nodesmith.store.bulk import for_each
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader
from nodesmith.threads import in_thread
from nodesmith.trust.bundles import resolve_bundle

# Each loss, with the revision that the rollout would hold for it, if it would hold one.
Losses = list[tuple[TrustLoss, str | None]]


async def warn_of_lost_trust(
    comparison: Comparison, previews: Mapping[Key, Preview], plan: Plan, *, offline: bool
) -> None:
    """Adds a block where a pool would be held with WouldBreak, and otherwise a warning."""
    users: dict[TrustLoss, dict[Key, str | None]] = defaultdict(dict)
    revisions = {pool.key: pool.after for pool in plan.pools}
    # A change that is stored already may still be held, so unchanged files are looked at too.
    if any(pool.before for pool in plan.pools) or any(
        change.action != "create" or change.key.kind != NODE_POOL for change in comparison.changes
    ):
        for kind in (IMAGE_CATALOG, NODE_POOL):
            for entry in await comparison.within_reach(kind):
                key = Key.of(entry.obj)
                with suppress(Fault, Forbidden):  # those are told as blocks, or as unseen
                    found = (
                        _of_pool(comparison, key, revisions.get(key), previews.get(key))
                        if kind == NODE_POOL
                        else _of_catalog(comparison, key)
                    )
                    for loss, held in await found:
                        users[loss][key] = held

    async def judge(loss: TrustLoss) -> None:
        breaks = None if offline else await in_thread(loss.breaks)
        held = {key: revision for key, revision in users[loss].items() if revision and breaks}
        plan.blocks += [Remark(key, would_break(loss, key, held[key])) for key in held]
        if breaks is not False and (warned := [key for key in users[loss] if key not in held]):
            unsure = (
                f"{loss.endpoint} may depend on {loss.lost}, which this change removes, and was "
                "not checked"
            )
            also = f" (also {some(list(map(str, warned[1:])))})" if warned[1:] else ""
            seen = f"{loss}{also}" if breaks else f"{unsure} from here{also}"
            plan.warnings.append(
                Remark(warned[0], Fault(Reason.UNKNOWN_AUTHORITY, seen, KEEP_THE_CA))
            )

    await for_each(list(users), judge)


async def _pem(reader: Reader, namespace: str, bundle: str | None) -> str:
    return (await resolve_bundle(reader, namespace, bundle)).pem if bundle else ""


async def _of_catalog(comparison: Comparison, key: Key) -> Losses:
    old, new = [
        await side.get(ImageCatalog, *key[1:]) for side in (comparison.before, comparison.after)
    ]
    earlier = {golden.name: golden.spec.trust_bundle for golden in goldens_of(old)} if old else {}
    return [
        (loss, None)
        for golden in (goldens_of(new) if new else ())
        for url in dialled(golden.spec).values()
        for loss in loss_at(
            url,
            await _pem(comparison.before, key.namespace, earlier.get(golden.name)),
            await _pem(comparison.after, key.namespace, golden.spec.trust_bundle),
        )
    ]


async def _of_pool(
    comparison: Comparison, key: Key, revision: str | None, preview: Preview | None
) -> Losses:
    old, new = [
        await side.get(NodePool, *key[1:]) for side in (comparison.before, comparison.after)
    ]
    if not (old and new):
        return []
    before = await _running_config(comparison.before, old)
    after = (await pool_layers(comparison.after, new)).config
    # A host with layers of its own may lose a CA that the others never had.
    moves = [(before, after), *(preview.approach.configs if preview else ())]
    passes = (
        new.spec.rollout.pin
        or (preview and preview.approach.returning)
        or not old.status.wanted
        or _has_begun(old, revision)
        or new.metadata.annotations.get(ALLOW_REVISION) == revision
        or any(withdraws_trust(*move) for move in moves)
    )
    held = None if passes else revision
    losses: Losses = [(loss, held) for move in moves for loss in _losses(*move)]
    was, will = (Drivers().of(pool).image_download(pool) for pool in (old, new))
    if was and will:
        pems = (
            await _pem(comparison.before, key.namespace, was.trust_bundle),
            await _pem(comparison.after, key.namespace, will.trust_bundle),
        )
        losses = [*((loss, None) for loss in loss_at(will.url, *pems)), *losses]
    return losses


def _losses(before: NodeConfig, after: NodeConfig) -> list[TrustLoss]:
    """Counts each distrusted root as lost, since the machines' image may have given it to them."""
    if withdraws_trust(before, after):
        system = before.trust.system + after.trust.distrust
        trust = before.trust.model_copy(update={"system": system})
        before = before.model_copy(update={"trust": trust})
    return config_losses(before, after)


def _has_begun(pool: NodePool, revision: str | None) -> bool:
    """Whether a machine has the revision already, after which a rollout is no longer held."""
    status = pool.status
    held = status.cause and status.cause.reason == Reason.WOULD_BREAK
    return status.revision == revision and bool(status.updated) and not held


async def _running_config(reader: Reader, pool: NodePool) -> NodeConfig:
    """What the machines have, which is behind the layers while a change is held."""
    good = pool.status.kept(pool.status.last_good_revision)
    if good and not pool.status.updated:
        with suppress(Forbidden):
            if rendered := await reader.get(RenderedConfig, pool.namespace, good.config):
                return rendered.spec.config
    return (await pool_layers(reader, pool)).config
