"""Finds the statuses of a local store that no longer hold, although their specs are unchanged.

On a cluster the operator soon corrects such a status. A local store may have nothing running.
"""

from pathlib import Path

from nodesmith.api.conditions import State, health
from nodesmith.api.hints import hint
from nodesmith.api.kinds import (
    DISK,
    GOLDEN_IMAGE,
    HOST,
    MACHINE_CONFIG,
    NODE_POOL,
    READY_KINDS,
    Json,
    Key,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.overview import parent_of
from nodesmith.explain.unread import InputHashes, has_not_read
from nodesmith.store.sqlite.locations import has_relocated, left_root, left_volume
from nodesmith.store.sqlite.runner import has_runner
from nodesmith.store.sqlite.store import SqliteStore


async def find_outdated(reader: LimitedReader) -> dict[Key, Fault]:
    """Gives the fault to show in place of each such status."""
    store = reader.store
    if not isinstance(store, SqliteStore):
        from nodesmith.explain.archive import ArchiveStore

        return store.gathered.outdated if isinstance(store, ArchiveStore) else {}
    moved, running = has_relocated(store.directory), has_runner(store.directory)
    if running and not moved:
        return {}
    objects = {Key.of(obj): obj for kind in READY_KINDS for obj in await reader.visible(kind, None)}
    unread = {} if running else await _with_unread_inputs(reader, objects)
    return unread | (_left_behind(store.directory, objects) if moved else {})


async def _with_unread_inputs(reader: LimitedReader, objects: dict[Key, Json]) -> dict[Key, Fault]:
    seen = {key: obj for key, obj in objects.items() if health(obj).reason != Reason.NOT_RECONCILED}
    hashes = InputHashes(reader.store, reads_secrets=reader.reads_secrets)
    await hashes.learn(seen.values())
    has_new_layers = any(key.kind == MACHINE_CONFIG for key in objects.keys() - seen.keys())
    found = {}
    for key, obj in seen.items():
        unread = hashes.changed(obj)
        if has_new_layers and key.kind == NODE_POOL:
            from nodesmith.explain.pool_waits import unread_layers  # it loads all of config

            unread += await unread_layers(reader, obj)
        if unread:
            found[key] = has_not_read(unread[0]).but(fix=hint("run {}", "nodesmith", "wait", key))
    return found


def _left_behind(state: Path, objects: dict[Key, Json]) -> dict[Key, Fault]:
    """Finds the objects whose evidence is about the directory that the store has left."""
    found: dict[Key, Fault] = {}
    for key, obj in objects.items():
        if fault := _left_fault(state, key, obj):
            found[key] = fault
            found.setdefault(parent_of(key, obj) or key, fault.about(key))
    # Any other status has a cause of its own.
    ready = (key for key, obj in objects.items() if health(obj).state is State.READY)
    return {key: found[key] for key in ready if key in found}


def _left_fault(state: Path, key: Key, obj: Json) -> Fault | None:
    if key.kind == HOST and (root := (obj.get("spec") or {}).get("root")):
        return left_root(state, root)
    if key.kind in (GOLDEN_IMAGE, DISK) and (path := (obj.get("status") or {}).get("path")):
        return left_volume(state, Path(path))
    return None
