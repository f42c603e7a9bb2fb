"""Keeps one kind's copies current, from watches and from the replies to our own requests.

Either may be late. Where versions cannot tell which is newer, the store is asked again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.runtime.copies import Change, Copies
from nodesmith.store.protocol import (
    Changed,
    Event,
    Listed,
    Rejected,
    Removed,
    Selection,
    Store,
    StoreError,
)
from nodesmith.store.table import Entry, Name, name_of, version_of

Reply = TypeVar("Reply", bound=Json | None)

_REREAD_SECONDS = 0.5


@dataclass(eq=False)
class _Request:
    name: Name
    overtaken: bool = False  # a watch has told something that may be newer than the reply


class KindCache:
    def __init__(
        self,
        store: Store,
        kind: Kind,
        watches: Sequence[Selection],
        changed: Callable[[Change], None],
        served: Callable[[Kind], None],
    ) -> None:
        trims = {watch.trim for watch in watches}
        trim = trims.pop() if len(trims) == 1 else None  # or some reader needs more
        self._copies = Copies(kind, trim, changed)
        self._store = store
        self._served = served
        listed = _distinct([w for w in watches if not w.on_demand])
        self._selections = [replace(selection, trim=trim) for selection in listed]
        self._on_demand = _distinct([w for w in watches if w.on_demand])
        self._unlisted = len(self._selections) + len(self._on_demand)
        self._demanded: set[Name] = set()  # known on demand, whether they exist or not
        self._requests: set[_Request] = set()  # under way, so about as many as there are workers
        self.kind = kind
        self.table = self._copies.table
        self.version: str | None = None
        self.synced = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for selection in self._selections:
                tasks.create_task(self._follow(selection, self._on_event))
            for selection in self._on_demand:
                names = Selection(self.kind, selection.namespace, metadata_only=True)
                tasks.create_task(self._follow(names, self._on_metadata))

    async def get(self, key: Key) -> Entry | None:
        name = key.namespace, key.name
        if self._on_demand and name not in self.table.entries and name not in self._demanded:
            obj = await self._read(name)
            self._demanded.add(name)
            if obj and name not in self.table.entries:
                self._copies.remember(obj)
        return self.table.entries.get(name)

    def release(self, key: Key) -> None:
        """Forgets an object that no pass reads any longer."""
        name = key.namespace, key.name
        if name in self._demanded:
            self._demanded.discard(name)
            if (held := self._copies.get(name)) and not self._selected(held):
                self._copies.forget(name)

    async def write(self, key: Key, request: Awaitable[Reply], cause: object) -> Reply:
        """Makes a write, and shows its result without waiting for the watch."""
        name = key.namespace, key.name
        before = self._copies.get(name)
        written, overtaken = await self._ask(name, request)
        if written is None or _is_gone(written):
            self._deleted(written or before, cause)
        elif self._wanted(written):
            if overtaken:
                await self.reread(key, cause)
            else:
                self._copies.advance(written, cause, ahead=True)
        return written

    async def reread(self, key: Key, cause: object = None) -> None:
        name = key.namespace, key.name
        before, entry = self._copies.get(name), self.table.entries.get(name)
        deleted = frozenset(self._copies.deleted_uids)
        with suppress(Rejected):  # the watch will have to do
            obj = await self._read(name)
            if obj and _is_back(obj, deleted):
                self._copies.confirm_removal(obj)
            untouched = self.table.entries.get(name) is entry
            if obj is None:
                self._deleted(before, cause)
            elif self._wanted(obj):
                take = self._copies.replace if untouched else self._copies.advance
                take(obj, cause, ahead=True)
            elif before and untouched:
                self._copies.drop(name, cause)

    async def _read(self, name: Name) -> Json | None:
        while True:
            obj, overtaken = await self._ask(name, self._store.get(Key(self.kind, *name)))
            if not overtaken:
                return obj

    async def _ask(self, name: Name, call: Awaitable[Reply]) -> tuple[Reply, bool]:
        self._requests.add(request := _Request(name))
        try:
            return await call, request.overtaken
        finally:
            self._requests.remove(request)

    def _overtake(self, name: Name | None) -> None:
        """Marks the requests for one name, or all of them."""
        for request in self._requests:
            request.overtaken |= name in (None, request.name)

    async def _follow(
        self, selection: Selection, handle: Callable[[Selection, Event], Iterable[Name]]
    ) -> None:
        """`handle` returns the names that an event leaves in doubt."""
        first = True
        async with aclosing(self._store.watch(selection)) as events:
            async for event in events:
                if isinstance(event, Listed):
                    self._overtake(None)
                    if event.version != self.version:
                        self.version = event.version
                        self._served(self.kind)
                doubted = handle(selection, event)
                del event  # a whole listing would stay in memory until the next event
                for name in doubted:
                    await self._reread_until_answered(Key(self.kind, *name))
                if first:
                    first = False
                    self._unlisted -= 1
                    if not self._unlisted:
                        self.synced.set()

    async def _reread_until_answered(self, key: Key) -> None:
        while True:
            with suppress(StoreError):
                return await self.reread(key)
            await asyncio.sleep(_REREAD_SECONDS)

    def _on_event(self, selection: Selection, event: Event) -> Iterable[Name]:
        match event:
            case Changed(obj):
                self._copies.advance(obj)
            case Removed(obj):
                self._overtake(name_of(obj))
                self._copies.confirm_removal(obj)
                if self._copies.holds(obj):
                    self._evict(name_of(obj))
            case Listed(objects):
                return self._on_listing(selection, {name_of(obj): obj for obj in objects})
        return ()

    def _on_listing(self, selection: Selection, listed: dict[Name, Json]) -> Iterable[Name]:
        """Takes in a listing. Returns the names where it lacks a write of ours, to reread."""
        self._copies.confirm_removals_but(listed.values())
        doubted = []
        for name in sorted(self.table.entries.keys() | listed.keys()):
            held, obj = self._copies.get(name), listed.get(name)
            if held and obj is None and not selection.matches(held):
                continue
            lacks_write = held and name in self._copies.ahead and _is_behind(obj, held)
            if lacks_write or (obj and _is_back(obj, self._copies.deleted_uids)):
                doubted.append(name)
            elif obj:
                self._copies.replace(obj)
            else:
                self._evict(name)
        return doubted

    def _on_metadata(self, _: Selection, event: Event) -> Iterable[Name]:
        """Metadata alone says that an object changed; whoever reads it then fetches it again."""
        seen: dict[Name, Json | None]
        if isinstance(event, Listed):
            listed = {name_of(obj): obj for obj in event.objects}
            seen = {name: listed.get(name) for name in sorted(self._demanded)}
        else:
            self._overtake(name_of(event.obj))
            seen = {name_of(event.obj): event.obj if isinstance(event, Changed) else None}
        for name, obj in seen.items():
            held = self._copies.get(name)
            if name not in self._demanded or (held and self._selected(held)):
                continue
            # A listing that is older than the copy may come from a restored database.
            went_back = isinstance(event, Listed) and held and _is_behind(obj, held)
            if went_back or (_is_behind(held, obj) if obj else held):
                self._evict(name)
        return ()

    def _deleted(self, obj: Json | None, cause: object) -> None:
        if obj and self._copies.holds(obj):
            if self._selected(obj):
                self._copies.note_deleted(obj)
            self._copies.drop(name_of(obj), cause)

    def _evict(self, name: Name) -> None:
        """Drops the copy. The object may still exist, so a pass that asks for it fetches it."""
        self._demanded.discard(name)
        self._copies.drop(name)

    def _wanted(self, obj: Json) -> bool:
        return self._selected(obj) or name_of(obj) in self._demanded

    def _selected(self, obj: Json) -> bool:
        return any(selection.matches(obj) for selection in self._selections)


def _is_behind(obj: Json | None, other: Json) -> bool:
    return obj is None or version_of(obj) < version_of(other)


def _is_back(obj: Json, deleted_uids: Container[str]) -> bool:
    """Whether an object that we deleted shows no sign of that, as after a restore."""
    return obj["metadata"]["uid"] in deleted_uids and "deletionTimestamp" not in obj["metadata"]


def _is_gone(written: Json) -> bool:
    """The reply to the write that removes the last finalizer still shows the object."""
    metadata = written["metadata"]
    held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
    return bool(metadata.get("deletionTimestamp")) and not held


def _distinct(selections: list[Selection]) -> list[Selection]:
    """Without repeats, and without narrow ones where one selects the whole kind."""
    if selections and (whole := Selection(selections[0].kind)) in selections:
        return [whole]
    return [each for place, each in enumerate(selections) if each not in selections[:place]]
