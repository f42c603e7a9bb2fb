"""Typed reads. Decisions take a Reader, so controllers, `render` and `plan` share them."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from nodesmith.api.kinds import INSTALL_NAMESPACE, Json, Key, Kind
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.sharing import is_withheld
from nodesmith.store.census import Census, G
from nodesmith.store.protocol import Forbidden, Live, Selection, Store
from nodesmith.store.table import Bucket, Entry, Index, R, Table, by_label, everything, name_of

T = TypeVar("T")


class Reader(ABC):
    """What comes back is shared, so never change it. An invalid object raises a Fault."""

    install_namespace = INSTALL_NAMESPACE

    @abstractmethod
    async def served_version(self, kind: Kind) -> str | None: ...

    @abstractmethod
    async def entry(
        self, key: Key, *, as_input: bool = False, spec_only: bool = False
    ) -> Entry | None: ...

    @abstractmethod
    async def entries(
        self, kind: Kind, bucket: Bucket, *, spec_only: bool = False
    ) -> builtins.list[Entry]: ...

    async def job(self, name: str, depends_on: object, work: Callable[[], T]) -> T:
        """Does slow work. A command has nothing else to do meanwhile, so here it is just a call."""
        return work()

    async def census(
        self, kind: Kind, bucket: Bucket, basis: object, group_of: Callable[[Json], G | None]
    ) -> Census[G]:
        """Sorts a bucket's objects into groups. `basis` is all else that `group_of` goes by."""
        census, found = Census[G](basis), await self.entries(kind, bucket)
        census.update({Key(kind, *name_of(entry.obj)): entry for entry in found}, group_of)
        return census

    async def get(
        self, model: type[R], namespace: str, name: str, *, spec_only: bool = False
    ) -> R | None:
        """With `spec_only`, as in the other reads, a controller is not woken by its status."""
        entry = await self.entry(Key(model.KIND, namespace, name), spec_only=spec_only)
        return entry.parse(model) if entry else None

    async def input(self, model: type[R], namespace: str, name: str) -> R | None:
        """Reads an object whose content, not its status, goes into what is being made.

        A controller lists it in `status.inputs`, and is not woken by its status.
        """
        entry = await self.entry(Key(model.KIND, namespace, name), as_input=True)
        return entry.parse(model) if entry else None

    async def required(self, model: type[R], namespace: str, name: str) -> R:
        """Reads an input that must exist."""
        if found := await self.input(model, namespace, name):
            return found
        key = Key(model.KIND, namespace, name)
        where = f" in namespace {namespace}" if namespace else ""
        fix = f"create it{where}, or correct the name"
        raise Fault(Reason.INPUT_MISSING, f"{key} does not exist", fix)

    async def shared_entry(self, key: Key, user: str) -> Entry | None:
        """Reads an input for another namespace, `user`. One that is not shared with it is None."""
        entry = await self.entry(key, as_input=True)
        return None if is_withheld(entry.obj if entry else None, user) else entry

    async def list(
        self,
        model: type[R],
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        *,
        spec_only: bool = False,
    ) -> builtins.list[R]:
        """Give the most telling label first: a controller wakes for all objects that have it."""
        found = await self._labelled(model.KIND, namespace, labels or {}, spec_only)
        return [entry.parse(model) for entry in found]

    async def find(
        self,
        model: type[R],
        index: Index,
        value: str,
        namespace: str | None = None,
        *,
        spec_only: bool = False,
    ) -> builtins.list[R]:
        found = await self.entries(model.KIND, (index, namespace, value), spec_only=spec_only)
        return [entry.parse(model) for entry in found]

    async def get_raw(self, key: Key) -> Json | None:
        entry = await self.entry(key)
        return entry.obj if entry else None

    async def list_raw(
        self, kind: Kind, namespace: str | None = None, labels: Mapping[str, str] | None = None
    ) -> builtins.list[Json]:
        return [entry.obj for entry in await self._labelled(kind, namespace, labels or {}, False)]

    async def find_raw(
        self, kind: Kind, index: Index, value: str, namespace: str | None = None
    ) -> builtins.list[Json]:
        return [entry.obj for entry in await self.entries(kind, (index, namespace, value))]

    async def _labelled(
        self, kind: Kind, namespace: str | None, labels: Mapping[str, str], spec_only: bool
    ) -> builtins.list[Entry]:
        if not labels:
            return await self.entries(kind, (everything, namespace, ""), spec_only=spec_only)
        first = "=".join(next(iter(labels.items())))
        found = await self.entries(kind, (by_label, namespace, first), spec_only=spec_only)
        selection = Selection(kind, labels=labels)
        return [entry for entry in found if selection.matches(entry.obj)]


class LiveReader(Reader):
    """Reads a store, each object or listing once. Make a new one to see later changes."""

    def __init__(self, store: Store, install_namespace: str = INSTALL_NAMESPACE) -> None:
        self.store = store
        self.install_namespace = install_namespace
        self._listed: dict[tuple[Kind, str | None], Table] = {}
        self._fetched: dict[Key, Entry | None] = {}

    async def served_version(self, kind: Kind) -> str | None:
        return await self.store.served_version(kind)

    async def entry(
        self, key: Key, *, as_input: bool = False, spec_only: bool = False
    ) -> Entry | None:
        if table := self._covering(key.kind, key.namespace):
            return table.entries.get((key.namespace, key.name))
        if key not in self._fetched:
            obj = await self._get(key)
            self._fetched[key] = Entry(obj) if obj else None
        return self._fetched[key]

    async def entries(self, kind: Kind, bucket: Bucket, *, spec_only: bool = False) -> list[Entry]:
        if not kind.namespaced:
            bucket = (bucket[0], None, bucket[2])
        namespace = bucket[1]
        table = self._covering(kind, namespace)
        if table is None:
            objects = await self._list(Selection(kind, namespace))
            table = self._listed[kind, namespace] = Table(objects)
        return table.find(bucket)

    def _covering(self, kind: Kind, namespace: str | None) -> Table | None:
        return self._listed.get((kind, None)) or self._listed.get((kind, namespace))

    async def _get(self, key: Key) -> Json | None:
        return await self.store.get(key)

    async def _list(self, selection: Selection) -> Iterable[Json]:
        return await self.store.list(selection)


class Overlay(Reader):
    """Objects from files as if they had been applied, over a live reader or over nothing."""

    def __init__(
        self,
        objects: Iterable[Json],
        base: Reader | None = None,
        *,
        live: Live | None = None,
        without: Iterable[Key] = (),
        encrypted: Collection[Key] = (),
    ) -> None:
        """`live` is what the base holds under the objects' names, if that is already known."""
        self._encrypted = encrypted
        self._live = live
        self._base = base
        self._without = set(without)
        self._merged: dict[Key, Entry] = {}
        self._tables: dict[Kind, Table] = {}
        if base:
            self.install_namespace = base.install_namespace
        for obj in objects:
            self.lay(obj)

    def lay(self, obj: Json) -> None:
        self._tables.setdefault(Kind.of(obj), Table()).put(name_of(obj), obj)
        self._merged.pop(Key.of(obj), None)

    async def served_version(self, kind: Kind) -> str | None:
        if self._base:
            return await self._base.served_version(kind)
        own = self._tables.get(kind)
        return Kind.of(next(iter(own.entries.values())).obj).versions[0] if own else None

    async def entry(
        self, key: Key, *, as_input: bool = False, spec_only: bool = False
    ) -> Entry | None:
        if key in self._encrypted:
            raise Forbidden(
                f"{key} is encrypted, and sops cannot decrypt it here", "give sops the key"
            )
        own = self._own(key)
        if self._base is None or key in self._without:
            return own
        if own is None:
            return await self._base.entry(key)
        if key not in self._merged:
            live = await self._base.get_raw(key) if self._live is None else self._live.get(key)
            self._merged[key] = Entry(_over(own.obj, live)) if live else own
        return self._merged[key]

    async def entries(self, kind: Kind, bucket: Bucket, *, spec_only: bool = False) -> list[Entry]:
        own = self._tables[kind].find(bucket) if kind in self._tables else []
        if self._base is None:
            return own
        found = [
            entry
            for entry in await self._base.entries(kind, bucket)
            if (key := Key(kind, *name_of(entry.obj))) not in self._without and not self._own(key)
        ]
        found += [await self.entry(Key(kind, *name_of(entry.obj))) or entry for entry in own]
        return sorted(found, key=lambda entry: name_of(entry.obj))

    def _own(self, key: Key) -> Entry | None:
        table = self._tables.get(key.kind)
        return table.entries.get((key.namespace, key.name)) if table else None


def _over(obj: Json, live: Json) -> Json:
    metadata = {**live["metadata"], "labels": {}, **obj["metadata"]}
    if notes := live["metadata"].get("annotations"):
        metadata["annotations"] = notes | obj["metadata"].get("annotations", {})
    status = {"status": live["status"]} if "status" in live else {}
    return {**obj, "metadata": metadata, **status}
