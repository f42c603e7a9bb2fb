"""The Store protocol on SQLite. Each write is one transaction, so processes can share the file."""

import asyncio
import builtins
import json
import time
import uuid
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from nodesmith.api.conditions import content
from nodesmith.api.kinds import GROUP, Json, Key, Kind
from nodesmith.formats.duration import format_time
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.store.protocol import (
    Changed,
    Conflict,
    Event,
    Listed,
    Live,
    NotFound,
    NotServed,
    Removed,
    Selection,
    Unavailable,
)
from nodesmith.store.sqlite.database import connect, explained, transaction
from nodesmith.store.sqlite.ownership import apply_over
from nodesmith.store.table import Name, name_of

_POLL_SECONDS = 0.1  # for other processes' writes; our own wake watchers at once
_ROW = "kind = ? AND namespace = ? AND name = ?"


class SqliteStore:
    def __init__(self, directory: Path, *, create: bool = True) -> None:
        self.directory = directory
        self._database = connect(directory, create=create)
        self._written = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        self._database.close()

    @property
    def description(self) -> str:
        return f"the local store in {self.directory}"

    async def served_version(self, kind: Kind) -> str | None:
        return kind.versions[0] if kind.group in ("", GROUP) else None

    async def get(self, key: Key) -> Json | None:
        with explained(self.directory):
            return self._read(key)[0]

    async def list(self, selection: Selection) -> builtins.list[Json]:
        with explained(self.directory):
            return [obj for obj in self._since(selection.kind, 0) if selection.matches(obj)]

    async def watch(self, selection: Selection) -> AsyncGenerator[Event]:
        self._poller = self._poller or asyncio.create_task(self._poll(self._data_version()))
        known: dict[Name, Json] = {}
        listed = False
        while True:
            written = self._written
            try:
                events = self._catch_up(selection, known)
            except Unavailable:
                await asyncio.sleep(1)
                continue
            if not listed:
                listed = True
                objects = [obj for obj in known.values() if selection.matches(obj)]
                events = [Listed(objects, await self.served_version(selection.kind))]
            for event in events:
                yield event
            await written.wait()

    async def apply(self, obj: Json, *, manager: str) -> Json:
        return (await self.apply_all([obj], manager=manager))[0]

    async def apply_all(
        self, objects: Sequence[Json], *, manager: str, live: Live | None = None
    ) -> builtins.list[Json]:
        for kind in {Kind.of(obj) for obj in objects}:
            if not await self.served_version(kind):
                raise NotServed(f"{kind.name} exists only on a cluster; add --cluster")
        with self._writing():
            return [self._apply(obj, manager) for obj in objects]

    async def patch(self, key: Key, patch: Json, *, manager: str) -> Json:
        with self._writing():
            live, applied = self._require(key)
            patched = merge_patch(live, _checked(key, live, patch))
            return self._save(key, live, patched, applied)

    async def write_status(self, key: Key, status: Json, *, uid: str) -> Json:
        # Status is observed again after a power cut, so progress need not wait for the disk.
        with self._writing(synchronous="NORMAL"):
            live, applied = self._require(key)
            _check_uid(key, live, uid)
            return self._save(key, live, {**live, "status": status}, applied)

    async def delete(self, key: Key, *, uid: str | None = None) -> Json | None:
        with self._writing():
            return self._delete(key, uid)

    @contextmanager
    def _writing(self, synchronous: str = "FULL") -> Iterator[None]:
        before = self._database.total_changes
        with explained(self.directory):
            self._database.execute(f"PRAGMA synchronous = {synchronous}")
            with transaction(self._database):
                yield
        if self._database.total_changes != before:
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        self._written.set()
        self._written = asyncio.Event()

    def _data_version(self) -> int:
        with explained(self.directory):
            return int(self._database.execute("PRAGMA data_version").fetchone()[0])

    async def _poll(self, seen: int) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(Unavailable):
                if (version := self._data_version()) != seen:
                    seen = version
                    self._wake_watchers()

    def _catch_up(self, selection: Selection, known: dict[Name, Json]) -> builtins.list[Event]:
        """Brings `known`, all objects of the kind, up to date, and returns what that changed."""
        newest = max((int(obj["metadata"]["resourceVersion"]) for obj in known.values()), default=0)
        with explained(self.directory), transaction(self._database, "DEFERRED"):
            changed = self._since(selection.kind, newest)
            query = "SELECT namespace, name FROM objects WHERE kind = ?"
            present = set(self._database.execute(query, (_column(selection.kind),)))
        gone = [known.pop(name) for name in known.keys() - present]
        events: builtins.list[Event] = [Removed(obj) for obj in gone if selection.matches(obj)]
        for obj in changed:
            old, known[name_of(obj)] = known.get(name_of(obj)), obj
            if selection.matches(obj):
                events.append(Changed(obj))
            elif old and selection.matches(old):
                events.append(Removed(old))
        return events

    def _since(self, kind: Kind, revision: int) -> builtins.list[Json]:
        query = "SELECT body FROM objects WHERE kind = ? AND revision > ?"
        rows = self._database.execute(query, (_column(kind), revision))
        return sorted((json.loads(body) for (body,) in rows), key=name_of)

    def _read(self, key: Key) -> tuple[Json | None, Json]:
        query = f"SELECT body, applied FROM objects WHERE {_ROW}"
        row = self._database.execute(query, _columns(key)).fetchone()
        return (json.loads(row[0]), json.loads(row[1])) if row else (None, {})

    def _require(self, key: Key) -> tuple[Json, Json]:
        live, applied = self._read(key)
        if live is None:
            raise NotFound(f"{key} does not exist in namespace {key.namespace}")
        return live, applied

    def _apply(self, obj: Json, manager: str) -> Json:
        key = Key.of(obj)
        live, applied = self._read(key)
        wanted = _checked(key, live, obj)
        others = [theirs for name, theirs in applied.items() if name != manager]
        merged = apply_over(live or {}, wanted, applied.get(manager, {}), others)
        return self._save(key, live, merged, {**applied, manager: wanted})

    def _save(self, key: Key, live: Json | None, obj: Json, applied: Json) -> Json:
        if obj != live:
            metadata = dict(obj["metadata"])
            if live is None:
                metadata |= {
                    "uid": str(uuid.uuid4()),
                    "creationTimestamp": format_time(time.time()),
                }
            if live is None or content(obj) != content(live):
                metadata["generation"] = metadata.get("generation", 0) + 1
            self._database.execute("UPDATE counter SET revision = revision + 1")
            (revision,) = self._database.execute("SELECT revision FROM counter").fetchone()
            obj = {**obj, "metadata": {**metadata, "resourceVersion": str(revision)}}
        self._database.execute(
            "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (kind, namespace, name) "
            "DO UPDATE SET revision = excluded.revision, body = excluded.body, "
            "applied = excluded.applied WHERE body != excluded.body OR applied != excluded.applied",
            (*_columns(key), obj["metadata"]["resourceVersion"], _text(obj), _text(applied)),
        )
        if "deletionTimestamp" in obj["metadata"] and not obj["metadata"].get("finalizers"):
            self._remove(key, obj["metadata"]["uid"])
        return obj

    def _delete(self, key: Key, uid: str | None) -> Json | None:
        live, applied = self._read(key)
        if live is None:
            return None
        _check_uid(key, live, uid)
        if "deletionTimestamp" not in live["metadata"]:
            generation = live["metadata"]["generation"] + 1
            marks = {"deletionTimestamp": format_time(time.time()), "generation": generation}
            live = self._save(key, live, merge_patch(live, {"metadata": marks}), applied)
        return live if live["metadata"].get("finalizers") else None

    def _remove(self, key: Key, uid: str) -> None:
        self._database.execute(f"DELETE FROM objects WHERE {_ROW}", _columns(key))
        query = "SELECT body FROM objects WHERE namespace = ? AND instr(body, ?)"
        for (body,) in self._database.execute(query, (key.namespace, uid)).fetchall():
            obj = json.loads(body)
            if {owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())} == {uid}:
                self._delete(Key.of(obj), None)


def _column(kind: Kind) -> str:
    return f"{kind.name}.{kind.group}"


def _columns(key: Key) -> tuple[str, str, str]:
    return _column(key.kind), key.namespace, key.name


def _text(value: Json) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _check_uid(key: Key, live: Json, uid: str | None) -> None:
    if uid not in (None, live["metadata"]["uid"]):
        raise Conflict(f"{key} was replaced by another object of that name")


def _checked(key: Key, live: Json | None, change: Json) -> Json:
    """The change without status and without its precondition, which must hold."""
    change = {field: value for field, value in change.items() if field != "status"}
    metadata = dict(change.get("metadata", {}))
    expected = metadata.pop("resourceVersion", None)
    if live and expected not in (None, live["metadata"]["resourceVersion"]):
        raise Conflict(f"{key} has changed since it was read")
    return {**change, "metadata": metadata}
