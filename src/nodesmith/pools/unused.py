"""Revisions that no pool wants any more: hosts keep theirs, and the rest can go.

A pool that exists removes its own. Only it knows which one it wants: its status lags behind.
"""

from collections.abc import AsyncIterator

from nodesmith.api.kinds import HOST, NODE_POOL, POOL_LABEL, RENDERED_CONFIG, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.pools.inplace.member import revisions_of
from nodesmith.store.protocol import Rejected, Selection, Store
from nodesmith.store.reader import Reader
from nodesmith.store.table import name_of


async def revisions_on_hosts(reader: Reader, pool: Key) -> set[str]:
    """Names the pool's revisions that some host has or needs, whichever pool it is in now."""
    revisions = await reader.list_raw(RENDERED_CONFIG, pool.namespace, {POOL_LABEL: pool.name})
    return {
        name
        for _, name in map(name_of, revisions)
        if await reader.find_raw(HOST, revisions_of, name, pool.namespace)
    }


async def prune_orphaned_revisions(
    store: Store,
    namespace: str | None,
    skipped: dict[Key, Fault] | None = None,
    *,
    dry_run: bool = False,
) -> AsyncIterator[Key]:
    """Deletes them, and yields each once it is gone. One that must stay goes into `skipped`."""
    for revision in await _orphans(store, namespace):
        key = Key.of(revision)
        # A new pool of the same name may have come to want it, or have published it anew.
        if not await store.get(Key(NODE_POOL, *_pool_of(revision))):
            try:
                if not dry_run:
                    await store.delete(key, uid=revision["metadata"]["uid"])
            except Rejected as refusal:
                if skipped is None:
                    raise
                skipped[key] = Fault(Reason.REJECTED, refusal.seen, refusal.fix)
            else:
                yield key


async def _orphans(store: Store, namespace: str | None) -> list[Json]:
    """Finds them. Hosts are read last, as one may be given a revision until its pool is gone."""
    revisions = await store.list(Selection(RENDERED_CONFIG, namespace))
    pools = set(map(name_of, await store.list(Selection(NODE_POOL, namespace, metadata_only=True))))
    held = {
        (host["metadata"]["namespace"], name)
        for host in await store.list(Selection(HOST, namespace))
        for name in revisions_of(host)
    }
    return [obj for obj in revisions if _pool_of(obj) not in pools and name_of(obj) not in held]


def _pool_of(revision: Json) -> tuple[str, str]:
    return revision["metadata"]["namespace"], revision["spec"]["pool"]
