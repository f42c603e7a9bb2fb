"""How old the evidence in a store is, when nothing is renewing it."""

import time
from contextlib import suppress

from nodesmith.api.kinds import LEASE, OPERATOR_LEASE, Key
from nodesmith.explain.archive import ArchiveStore
from nodesmith.formats.duration import parse_time
from nodesmith.store.protocol import Forbidden, Store
from nodesmith.store.sqlite.runner import has_runner, last_checked
from nodesmith.store.sqlite.store import SqliteStore

_LEASE_GRACE = 120.0  # well past a change of leader, and past ordinary clock skew


async def evidence_time(store: Store, install_namespace: str) -> float | None:
    """When controllers last looked. None while they run, or where that cannot be told."""
    if isinstance(store, ArchiveStore):
        return store.gathered.moment
    if isinstance(store, SqliteStore):
        return None if has_runner(store.directory) else last_checked(store.directory)
    with suppress(Forbidden):
        lease = await store.get(Key(LEASE, install_namespace, OPERATOR_LEASE))
        if lease and (renewed := lease["spec"].get("renewTime")):
            moment = parse_time(renewed)
            return moment if time.time() - moment > _LEASE_GRACE else None
    return None
