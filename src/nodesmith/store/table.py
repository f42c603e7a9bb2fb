"""Objects of one kind in memory, with indexes that are built when first used."""

import marshal
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar, cast

from nodesmith.api.kinds import Json
from nodesmith.store.multimap import Multimap

if TYPE_CHECKING:
    from nodesmith.api.base import Foreign

R = TypeVar("R", bound="Foreign")
T = TypeVar("T")

# A module-level function from an object to the values by which it can be found.
Index = Callable[[Json], Iterable[str]]
Name = tuple[str, str]  # namespace and name
Bucket = tuple[Index, str | None, str]  # index, namespace or None for all, value

_INDEXED_AT_ONCE = 200
# A fleet's entries would not fit in memory at their full size, so all but the latest shrink.
_MOST_AT_FULL_SIZE = 8192
_AT_FULL_SIZE: deque["weakref.ref[Entry]"] = deque()


def everything(_: Json) -> Iterable[str]:
    return ("",)


def by_label(obj: Json) -> Iterable[str]:
    return (f"{key}={value}" for key, value in (obj["metadata"].get("labels") or {}).items())


def by_input(obj: Json) -> Iterable[str]:
    """Finds an object by the `full_name` of each object that its status was worked from."""
    names: Iterable[str] = (obj.get("status") or {}).get("inputs") or ()
    return names


def name_of(obj: Json) -> Name:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def version_of(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


class Entry:
    """One version of an object, and what has been worked out from it."""

    __slots__ = ("__weakref__", "_derived", "_models", "obj")

    def __init__(self, obj: Json) -> None:
        self.obj = obj
        self._models: dict[type, object] | None = None
        self._derived: dict[object, object] | None = None

    def parse(self, model: type[R]) -> R:
        if (models := self._models) is None:
            models = self._models = {}
            self._note_growth()
        if model not in models:
            models[model] = model.parse(self.obj)
        return cast(R, models[model])

    def derive(self, function: Callable[["Entry"], T]) -> T:
        """The result of a pure, module-level function, which runs once for this version."""
        if self._derived is None:
            self._derived = {}
        if function not in self._derived:
            self._derived[function] = function(self)
        return cast(T, self._derived[function])

    def _note_growth(self) -> None:
        _AT_FULL_SIZE.append(weakref.ref(self))
        if len(_AT_FULL_SIZE) > _MOST_AT_FULL_SIZE and (oldest := _AT_FULL_SIZE.popleft()()):
            oldest._shrink()

    def _shrink(self) -> None:
        self._models = None


class PackingEntry(Entry):
    """An entry that also compresses its object when it shrinks, to a quarter of the memory."""

    __slots__ = ("_packed",)

    def __init__(self, obj: Json) -> None:
        super().__init__(obj)
        self._packed = b""
        self._note_growth()

    def __getattr__(self, name: str) -> Json:
        """Unpacks `obj`. Python calls this only while that is unset."""
        if name != "obj":
            raise AttributeError(name)
        obj = self.obj = cast(Json, marshal.loads(zlib.decompress(self._packed)))
        self._note_growth()
        return obj

    def _shrink(self) -> None:
        super()._shrink()
        self._packed = self._packed or zlib.compress(marshal.dumps(self.obj), level=1)
        with suppress(AttributeError):  # it has shrunk before
            del self.obj


class Table:
    def __init__(self, objects: Iterable[Json] = (), new_entry: type[Entry] = Entry) -> None:
        self.entries = {name_of(obj): new_entry(obj) for obj in objects}
        self._new_entry = new_entry
        # Each index has the names that it has yet to take in.
        self._indexes: dict[Index, list[Name]] = {}
        self._buckets = Multimap[Bucket, Name]()

    def find(self, bucket: Bucket) -> list[Entry]:
        while not self.build_index(bucket[0]):
            pass
        return [self.entries[name] for name in sorted(self._buckets[bucket])]

    def build_index(self, index: Index) -> bool:
        """Takes some more objects into the index, and returns whether it is complete."""
        if index not in self._indexes:
            self._indexes[index] = list(self.entries)
        left = self._indexes[index]
        for _ in range(min(len(left), _INDEXED_AT_ONCE)):
            if entry := self.entries.get(name := left.pop()):
                for bucket in _buckets(entry.obj, [index]):
                    self._buckets.add(bucket, name)
        return not left

    def find_one(self, bucket: Bucket, name: Name) -> Entry | None:
        """The object, if it is in a bucket that has been searched before."""
        return self.entries[name] if name in self._buckets[bucket] else None

    def put(self, name: Name, obj: Json | None) -> set[Bucket]:
        """Stores or removes an object, and returns each bucket that held it or now does."""
        old = self.entries.pop(name, None)
        before = _buckets(old.obj, self._indexes) if old else set()
        after = _buckets(obj, self._indexes) if obj else set()
        if obj:
            self.entries[name] = self._new_entry(obj)
        for bucket in before - after:
            self._buckets.discard(bucket, name)
        for bucket in after - before:
            self._buckets.add(bucket, name)
        return before | after


def _buckets(obj: Json, indexes: Iterable[Index]) -> set[Bucket]:
    scopes = (None, name_of(obj)[0])
    return {(index, scope, value) for index in indexes for value in index(obj) for scope in scopes}
