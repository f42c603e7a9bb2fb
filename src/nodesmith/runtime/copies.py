"""The newest known copy of each object of one kind, whether a watch or a reply brought it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nodesmith.api.conditions import content
from nodesmith.api.kinds import READY_KINDS, Json, Key, Kind
from nodesmith.store.protocol import Trim
from nodesmith.store.table import Bucket, Entry, Name, PackingEntry, Table, name_of, version_of


@dataclass(frozen=True)
class Change:
    key: Key
    buckets: set[Bucket]
    edited: bool  # more than its status changed
    cause: object = None  # the pass that wrote it, if one of ours did
    annotations: frozenset[str] = frozenset()  # those that changed, if the edit was no more

    def is_edit_beyond(self, annotations: frozenset[str]) -> bool:
        return self.edited and not (self.annotations and self.annotations <= annotations)


class Copies:
    def __init__(self, kind: Kind, trim: Trim | None, changed: Callable[[Change], None]) -> None:
        # Metrics and policies go through all objects that have a Ready condition.
        self.table = Table(new_entry=Entry if kind in READY_KINDS else PackingEntry)
        self.ahead: set[Name] = set()  # known from a reply, which the watch has yet to confirm
        self._kind = kind
        self._trim = trim
        self._changed = changed
        self.deleted_uids: set[str] = set()  # known to be deleted, which the watch may still show

    def get(self, name: Name) -> Json | None:
        entry = self.table.entries.get(name)
        return entry.obj if entry else None

    def holds(self, obj: Json) -> bool:
        """Whether the copy under its name is of the same object, in whatever version."""
        held = self.get(name_of(obj))
        return held is not None and _uid(held) == _uid(obj)

    def advance(self, obj: Json, cause: object = None, *, ahead: bool = False) -> None:
        """Takes the object unless the copy is newer."""
        held = self.get(name_of(obj))
        if held is None or version_of(held) < version_of(obj):
            self.replace(obj, cause, ahead=ahead)
        elif not ahead and version_of(held) == version_of(obj):
            self.ahead.discard(name_of(obj))

    def replace(self, obj: Json, cause: object = None, *, ahead: bool = False) -> None:
        """Takes the object whatever its version, as the database may have been restored."""
        if _uid(obj) in self.deleted_uids:
            return
        name = name_of(obj)
        (self.ahead.add if ahead else self.ahead.discard)(name)
        old, new = self.get(name), self._trimmed(obj)
        buckets = self.table.put(name, new)
        if old is None or _unversioned(old) != _unversioned(new):
            edited = old is None or _declared(old) != _declared(new)
            annotations = _changed_annotations(old, new) if old and not edited else frozenset()
            key = Key(self._kind, *name)
            self._changed(Change(key, buckets, edited or bool(annotations), cause, annotations))

    def drop(self, name: Name, cause: object = None) -> None:
        self._changed(Change(Key(self._kind, *name), self.forget(name), True, cause))

    def remember(self, obj: Json) -> None:
        """Keeps a copy without announcing it, since only our interest has changed."""
        self.table.put(name_of(obj), self._trimmed(obj))

    def forget(self, name: Name) -> set[Bucket]:
        self.ahead.discard(name)
        return self.table.put(name, None)

    def note_deleted(self, obj: Json) -> None:
        self.deleted_uids.add(_uid(obj))

    def confirm_removal(self, obj: Json) -> None:
        self.deleted_uids.discard(_uid(obj))

    def confirm_removals_but(self, listed: Iterable[Json]) -> None:
        self.deleted_uids.intersection_update(map(_uid, listed))

    def _trimmed(self, obj: Json) -> Json:
        obj = self._trim(obj) if self._trim else obj
        metadata = {
            name: value for name, value in obj["metadata"].items() if name != "managedFields"
        }
        return {**obj, "metadata": metadata}


def _uid(obj: Json) -> str:
    uid: str = obj["metadata"]["uid"]
    return uid


def _declared(obj: Json) -> tuple[object, ...]:
    metadata = obj["metadata"]
    # An edit and its revert, seen as one, leave only the generation, which status must follow.
    fields = ("uid", "generation", "labels", "deletionTimestamp")
    return (content(obj), *(metadata.get(name) for name in fields))


def _changed_annotations(old: Json, new: Json) -> frozenset[str]:
    before, after = (obj["metadata"].get("annotations") or {} for obj in (old, new))
    return frozenset(name for name in before | after if before.get(name) != after.get(name))


def _unversioned(obj: Json) -> Json:
    return {**obj, "metadata": {**obj["metadata"], "resourceVersion": ""}}
