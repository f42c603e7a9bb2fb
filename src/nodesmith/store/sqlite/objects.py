"""Reads and writes objects in SQL, by the API server's rules. The caller holds a transaction."""

import json
import sqlite3
import time
import uuid
from collections.abc import Iterable

from nodesmith.api.conditions import content
from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.formats.duration import format_time
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.store.protocol import Conflict, NotFound
from nodesmith.store.sqlite.ownership import apply_over
from nodesmith.store.table import Name, name_of

_ROW = "kind = ? AND namespace = ? AND name = ?"

# A kind's number of objects, and the sum of their versions. Any write to the kind changes it.
Tally = tuple[int, int]


class ObjectRows:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def since(self, kind: Kind, revision: int) -> list[Json]:
        query = "SELECT body FROM objects WHERE kind = ? AND revision > ?"
        rows = self._database.execute(query, (_column(kind), revision))
        return sorted((json.loads(body) for (body,) in rows), key=name_of)

    def read(self, key: Key) -> tuple[Json | None, Json]:
        query = f"SELECT body, applied FROM objects WHERE {_ROW}"
        row = self._database.execute(query, _columns(key)).fetchone()
        return (json.loads(row[0]), json.loads(row[1])) if row else (None, {})

    def revisions(self, kind: Kind) -> dict[Name, int]:
        query = "SELECT namespace, name, revision FROM objects WHERE kind = ?"
        rows = self._database.execute(query, (_column(kind),))
        return {(namespace, name): revision for namespace, name, revision in rows}

    def tallies(self, kinds: Iterable[Kind]) -> dict[Kind, Tally]:
        query = "SELECT kind, count(*), sum(revision) FROM objects GROUP BY kind"
        found = {column: (count, total) for column, count, total in self._database.execute(query)}
        return {kind: found.get(_column(kind), (0, 0)) for kind in kinds}

    def tally(self, kind: Kind) -> Tally:
        query = "SELECT count(*), sum(revision) FROM objects WHERE kind = ?"
        count, total = self._database.execute(query, (_column(kind),)).fetchone()
        return count, total or 0

    def has_any(self, kind: Kind) -> bool:
        query = "SELECT 1 FROM objects WHERE kind = ? LIMIT 1"
        return self._database.execute(query, (_column(kind),)).fetchone() is not None

    def patch(self, key: Key, patch: Json) -> Json:
        live, applied = self._require(key)
        return self._save(key, live, merge_patch(live, _checked(key, live, patch)), applied)

    def write_status(self, key: Key, status: Json, uid: str) -> Json:
        live, applied = self._require(key)
        _check_uid(key, live, uid)
        return self._save(key, live, {**live, "status": status}, applied)

    def _require(self, key: Key) -> tuple[Json, Json]:
        live, applied = self.read(key)
        if live is None:
            raise NotFound(f"{key} does not exist in namespace {key.namespace}")
        return live, applied

    def apply(self, obj: Json, manager: str) -> Json:
        key = Key.of(obj)
        live, applied = self.read(key)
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

    def delete(self, key: Key, uid: str | None) -> Json | None:
        live, applied = self.read(key)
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
                self.delete(Key.of(obj), None)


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
