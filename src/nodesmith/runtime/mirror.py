"""One kind's objects in memory, kept current by watches and by our own writes."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from nodesmith.api.conditions import content
from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.store.protocol import Changed, Listed, Removed, Selection, Store
from nodesmith.store.table import Bucket, Entry, Name, Table, name_of


@dataclass(frozen=True)
class Watch:
    """What to keep in memory of one kind."""

    selection: Selection
    # Keep only the objects that a pass asks for by name. They cannot be listed.
    on_demand: bool = False
    # Cuts an object down to what is read, to save memory and needless passes. Keep its metadata.
    trim: Callable[[Json], Json] | None = None


@dataclass(frozen=True)
class Change:
    key: Key
    buckets: set[Bucket]
    edited: bool  # more than its status changed
    cause: object = None  # the pass that wrote it, if one of ours did


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


def _declared(obj: Json) -> tuple[object, ...]:
    metadata = obj["metadata"]
    fields = ("uid", "labels", "annotations", "deletionTimestamp")
    return (content(obj), *(metadata.get(name) for name in fields))


def _unversioned(obj: Json) -> Json:
    return {**obj, "metadata": {**obj["metadata"], "resourceVersion": ""}}


class Mirror:
    def __init__(
        self,
        store: Store,
        kind: Kind,
        watches: Sequence[Watch],
        changed: Callable[[Change], None],
        served: Callable[[Kind], None],
    ) -> None:
        self.kind = kind
        self.table = Table()
        self.version: str | None = None
        self._store = store
        self._changed = changed
        self._served = served
        self._selections = _distinct([w.selection for w in watches if not w.on_demand])
        self._trim = watches[0].trim if len({watch.trim for watch in watches}) == 1 else None
        self._lookouts = _distinct([w.selection for w in watches if w.on_demand])
        self._unlisted = len(self._selections) + len(self._lookouts)
        self._demanded: set[Name] = set()  # known on demand, whether they exist or not
        self._fetches: dict[Name, list[asyncio.Event]] = {}
        self._deleted: set[str] = set()  # uids that we deleted and the watch has yet to confirm
        self.synced = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for selection in self._selections:
                tasks.create_task(self._follow(selection, self._on_event))
            for selection in self._lookouts:
                names = Selection(self.kind, selection.namespace, metadata_only=True)
                tasks.create_task(self._follow(names, self._on_hint))

    async def get(self, key: Key) -> Entry | None:
        name = key.namespace, key.name
        if self._lookouts and name not in self.table.entries and name not in self._demanded:
            await self._fetch(key, name)
        return self.table.entries.get(name)

    def release(self, key: Key) -> None:
        """Forgets an object that no pass reads any longer."""
        name = key.namespace, key.name
        if name in self._demanded:
            self._demanded.discard(name)
            entry = self.table.entries.get(name)
            if entry and not self._selected(entry.obj):
                self.table.put(name, None)

    def wrote(self, obj: Json, cause: object) -> None:
        metadata = obj["metadata"]
        if metadata.get("deletionTimestamp") and not (
            metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        ):
            self.deleted(obj, cause)
        elif self._selected(obj) or name_of(obj) in self._demanded:
            self._put(obj, cause)

    def deleted(self, obj: Json, cause: object) -> None:
        entry = self.table.entries.get(name_of(obj))
        if entry and entry.obj["metadata"]["uid"] == obj["metadata"]["uid"]:
            if self._selected(entry.obj):
                self._deleted.add(obj["metadata"]["uid"])
            self._drop(name_of(obj), cause)

    async def _follow(
        self, selection: Selection, handle: Callable[[Selection, Listed | Changed | Removed], None]
    ) -> None:
        first = True
        async with aclosing(self._store.watch(selection)) as events:
            async for event in events:
                if isinstance(event, Listed) and event.version != self.version:
                    self.version = event.version
                    self._served(self.kind)
                handle(selection, event)
                del event  # a whole listing would stay in memory until the next event
                if first:
                    first = False
                    self._unlisted -= 1
                    if not self._unlisted:
                        self.synced.set()

    def _on_event(self, selection: Selection, event: Listed | Changed | Removed) -> None:
        match event:
            case Changed(obj):
                self._put(obj)
            case Removed(obj):
                entry = self.table.entries.get(name_of(obj))
                self._deleted.discard(obj["metadata"]["uid"])
                if entry and entry.obj["metadata"]["uid"] == obj["metadata"]["uid"]:
                    self._demanded.discard(name_of(obj))  # it may only have left the selection
                    self._drop(name_of(obj))
            case Listed(objects):
                self._deleted &= {obj["metadata"]["uid"] for obj in objects}
                for name in self.table.entries.keys() - {name_of(obj) for obj in objects}:
                    if selection.matches(self.table.entries[name].obj):
                        self._demanded.discard(name)
                        self._drop(name)
                for obj in objects:
                    self._put(obj, relisted=True)

    def _on_hint(self, _: Selection, event: Listed | Changed | Removed) -> None:
        """Metadata alone says that an object changed; whoever reads it then fetches it again."""
        seen: dict[Name, Json | None]
        if isinstance(event, Listed):
            listed = {name_of(obj): obj for obj in event.objects}
            seen = {name: listed.get(name) for name in (*self._demanded, *self._fetches)}
        else:
            seen = {name_of(event.obj): event.obj if isinstance(event, Changed) else None}
        for name, obj in seen.items():
            for overtaken in self._fetches.get(name, ()):
                overtaken.set()
            entry = self.table.entries.get(name)
            if name not in self._demanded or (entry and self._selected(entry.obj)):
                continue
            if _version(entry.obj) < _version(obj) if entry and obj else entry or obj:
                self._demanded.discard(name)
                self._drop(name)

    async def _fetch(self, key: Key, name: Name) -> None:
        overtaken = asyncio.Event()
        self._fetches.setdefault(name, []).append(overtaken)
        try:
            obj = await self._store.get(key)
            while overtaken.is_set():
                overtaken.clear()
                obj = await self._store.get(key)
        finally:
            self._fetches[name].remove(overtaken)
            if not self._fetches[name]:
                del self._fetches[name]
        self._demanded.add(name)
        if obj and name not in self.table.entries:
            self.table.put(name, self._slim(obj))

    def _selected(self, obj: Json) -> bool:
        return any(selection.matches(obj) for selection in self._selections)

    def _slim(self, obj: Json) -> Json:
        obj = self._trim(obj) if self._trim else obj
        metadata = {
            name: value for name, value in obj["metadata"].items() if name != "managedFields"
        }
        return {**obj, "metadata": metadata}

    def _put(self, obj: Json, cause: object = None, *, relisted: bool = False) -> None:
        name = name_of(obj)
        old = self.table.entries.get(name)
        if obj["metadata"]["uid"] in self._deleted:
            return
        # A listing is taken as it is: the served version, or the whole database, may be another.
        if old and not relisted and _version(old.obj) >= _version(obj):
            return
        obj = self._slim(obj)
        buckets = self.table.put(name, obj)
        if old is None or _unversioned(old.obj) != _unversioned(obj):
            edited = old is None or _declared(old.obj) != _declared(obj)
            self._changed(Change(Key(self.kind, *name), buckets, edited, cause))

    def _drop(self, name: Name, cause: object = None) -> None:
        self._changed(Change(Key(self.kind, *name), self.table.put(name, None), True, cause))


def _distinct(selections: list[Selection]) -> list[Selection]:
    """Without repeats, and without narrow ones where one selects the whole kind."""
    if selections and (whole := Selection(selections[0].kind)) in selections:
        return [whole]
    return [one for place, one in enumerate(selections) if one not in selections[:place]]
