"""One kind's objects in memory, kept current by watches and by our own writes."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass

from nodesmith.api.conditions import content
from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.store.protocol import (
    Changed,
    Listed,
    Rejected,
    Removed,
    Selection,
    Store,
    StoreError,
    Unavailable,
)
from nodesmith.store.table import Bucket, Entry, Name, Table, name_of

_REREAD_SECONDS = 0.5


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
        self._ahead: set[Name] = set()  # newer here, by our own write, than the watch has shown
        self._requests: Counter[Name] = Counter()  # under way
        self._overtaken: set[Name] = set()  # of those, the ones whose reply may be out of date
        self._doubts: asyncio.Queue[Name] = asyncio.Queue()
        self.synced = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._resolve_doubts())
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
                self._ahead.discard(name)
                self.table.put(name, None)

    async def certain(self) -> None:
        """Waits until each of our writes is known to have happened or not."""
        await self._doubts.join()

    @contextmanager
    def request(self, key: Key) -> Iterator[None]:
        """Goes around a write and the noting of its result.

        The object is read again if no reply came, or if the watch may have overtaken the reply.
        """
        name = key.namespace, key.name
        self._requests[name] += 1
        try:
            yield
        except Unavailable:
            self._doubts.put_nowait(name)
            raise
        else:
            if name in self._overtaken and name in self.table.entries:
                self._doubts.put_nowait(name)
        finally:
            self._requests[name] -= 1
            if not self._requests[name]:
                del self._requests[name]
                self._overtaken.discard(name)

    def wrote(self, obj: Json, cause: object) -> None:
        metadata = obj["metadata"]
        if metadata.get("deletionTimestamp") and not (
            metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        ):
            self.deleted(obj, cause)
        elif self._selected(obj) or name_of(obj) in self._demanded:
            self._put(obj, cause, ahead=True)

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
                if isinstance(event, Listed):
                    self._overtaken.update(self._requests)
                elif isinstance(event, Removed) and name_of(event.obj) in self._requests:
                    self._overtaken.add(name_of(event.obj))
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
                self._on_listing(selection, {name_of(obj): obj for obj in objects})

    def _on_listing(self, selection: Selection, listed: dict[Name, Json]) -> None:
        """A listing that lacks one of our writes may be older than it, so the store is asked."""
        self._deleted &= {obj["metadata"]["uid"] for obj in listed.values()}
        entries = self.table.entries
        unconfirmed = {
            name
            for name in self._ahead
            if selection.matches(entries[name].obj)
            and (name not in listed or _version(listed[name]) < _version(entries[name].obj))
        }
        for name in sorted(unconfirmed):
            self._doubts.put_nowait(name)
        for name in sorted(entries.keys() - listed.keys() - unconfirmed):
            if selection.matches(entries[name].obj):
                self._demanded.discard(name)
                self._drop(name)
        for name, obj in listed.items():
            if name not in unconfirmed:
                self._put(obj, as_it_is=True)

    async def _resolve_doubts(self) -> None:
        while True:
            name = await self._doubts.get()
            try:
                await self._reread(name)
            except Rejected:  # the watch will have to do
                pass
            except StoreError:  # if it was unavailable, the name is in the queue again
                await asyncio.sleep(_REREAD_SECONDS)
            self._doubts.task_done()

    async def _reread(self, name: Name) -> None:
        key, before = Key(self.kind, *name), self.table.entries.get(name)
        with self.request(key):
            obj = await self._store.get(key)
            untouched = self.table.entries.get(name) is before
            if obj and (self._selected(obj) or name in self._demanded):
                self._put(obj, ahead=True, as_it_is=untouched)
            elif before and untouched and obj is None:
                self.deleted(before.obj, None)
            elif before and untouched:
                self._drop(name)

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

    def _put(
        self, obj: Json, cause: object = None, *, ahead: bool = False, as_it_is: bool = False
    ) -> None:
        """`as_it_is`, since the served version, or the whole database, may now be another."""
        name = name_of(obj)
        old = self.table.entries.get(name)
        if obj["metadata"]["uid"] in self._deleted:
            return
        newer_by = _version(obj) - _version(old.obj) if old else 1
        if not ahead and (newer_by >= 0 or as_it_is):
            self._ahead.discard(name)
        if newer_by <= 0 and not as_it_is:
            return
        if ahead and self._selected(obj):
            self._ahead.add(name)
        obj = self._slim(obj)
        buckets = self.table.put(name, obj)
        if old is None or _unversioned(old.obj) != _unversioned(obj):
            edited = old is None or _declared(old.obj) != _declared(obj)
            self._changed(Change(Key(self.kind, *name), buckets, edited, cause))

    def _drop(self, name: Name, cause: object = None) -> None:
        self._ahead.discard(name)
        self._changed(Change(Key(self.kind, *name), self.table.put(name, None), True, cause))


def _distinct(selections: list[Selection]) -> list[Selection]:
    """Without repeats, and without narrow ones where one selects the whole kind."""
    if selections and (whole := Selection(selections[0].kind)) in selections:
        return [whole]
    return [one for place, one in enumerate(selections) if one not in selections[:place]]
