"""Revisions that no pool wants and no host has, such as those of a deleted pool."""

from nodesmith.api.kinds import HOST, NODE_POOL, RENDERED_CONFIG, Key
from nodesmith.pools.hosts.standing import standing_of
from nodesmith.store.reader import Reader


async def unused_revisions(reader: Reader, namespace: str | None) -> list[Key]:
    # Revisions are listed first, so that one published meanwhile is not taken for unused.
    revisions = [Key.of(obj) for obj in await reader.list_raw(RENDERED_CONFIG, namespace)]
    used: set[tuple[str, str | None]] = set()
    for pool in await reader.list_raw(NODE_POOL, namespace):
        used.add((pool["metadata"]["namespace"], pool.get("status", {}).get("revision")))
    for host in await reader.list_raw(HOST, namespace):
        used |= {(host["metadata"]["namespace"], name) for name in standing_of(host).revisions}
    return [key for key in revisions if (key.namespace, key.name) not in used]
