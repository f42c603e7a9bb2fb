"""The Store protocol on SQLite. Each write is one transaction, so processes can share the file."""

import asyncio
import builtins
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from nodesmith.api.kinds import GROUP, Json, Key, Kind
from nodesmith.store.applied import has_path
from nodesmith.store.protocol import (
    Event,
    Listed,
    Live,
    NotServed,
    Selection,
    Unavailable,
)
from nodesmith.store.sqlite.file import DatabaseFile
from nodesmith.store.sqlite.known_rows import KnownRows
from nodesmith.store.sqlite.objects import ObjectRows, Tally

_POLL_SECONDS = 0.1  # for other processes' writes; our own wake watchers at once
# A wake counts all rows, so the larger the store, the longer the pause before the next.
_PAUSE_STEP_ROWS, _PAUSE_STEP_SECONDS = 50, 0.005
_QUIET_POLLS = 10  # without a write, before the log is emptied

T = TypeVar("T")


class SqliteStore:
    _rows = ObjectRows

    def __init__(self, directory: Path, *, create: bool = True) -> None:
        self.directory = directory
        self._file = DatabaseFile(directory, self._wake_watchers, create=create)
        self._written = asyncio.Event()
        self._waking: asyncio.TimerHandle | None = None
        self._next_wake = 0.0
        self._size = 0  # rows of the watched kinds, as last counted
        self._poller: asyncio.Task[None] | None = None
        self._watched: set[Kind] = set()
        self._tallies: dict[Kind, Tally] = {}  # as read since the last write

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._poller:
            self._poller.cancel()
        self._file.close()

    @property
    def description(self) -> str:
        return f"the local store in {self.directory}"

    async def served_version(self, kind: Kind) -> str | None:
        return kind.versions[0] if kind.group in ("", GROUP) else None

    async def get(self, key: Key) -> Json | None:
        return await self._run(lambda rows: rows.read(key)[0])

    async def list(self, selection: Selection) -> builtins.list[Json]:
        objects = await self._run(lambda rows: rows.since(selection.kind, 0))
        return [obj for obj in objects if selection.matches(obj)]

    async def was_applied(self, live: Json, path: Sequence[str]) -> bool:
        applied = await self._run(lambda rows: rows.read(Key.of(live))[1])
        return any(has_path(fields, path) for fields in applied.values())

    async def has_any(self, kinds: Sequence[Kind]) -> bool:
        return await self._run(lambda rows: any(map(rows.has_any, kinds)))

    async def changes(self) -> AsyncGenerator[None]:
        """Yields at once, and then whenever any process has written since the last time."""
        self._poller = self._poller or asyncio.create_task(self._poll())
        while True:
            written = self._written
            yield
            await written.wait()

    async def watch(self, selection: Selection) -> AsyncGenerator[Event]:
        known: KnownRows | None = None
        self._watched.add(selection.kind)
        async for _ in self.changes():
            if known and known.tally == await self._tally(selection.kind):
                continue
            events = await self._read_patiently(known.catch_up) if known else None
            if events is None:
                known = KnownRows(selection)
                await self._read_patiently(known.catch_up)
                events = [Listed(known.selected(), await self.served_version(selection.kind))]
            for event in events:
                yield event

    async def apply(self, obj: Json, *, manager: str, is_new: bool = False) -> Json:
        return (await self.apply_all([obj], manager=manager))[0]

    async def apply_all(
        self, objects: Sequence[Json], *, manager: str, live: Live | None = None
    ) -> builtins.list[Json]:
        for kind in {Kind.of(obj) for obj in objects}:
            if not await self.served_version(kind):
                raise NotServed(f"{kind.name} exists only on a cluster", "add --cluster")
        return await self._run(lambda rows: [rows.apply(obj, manager) for obj in objects], "FULL")

    async def patch(self, key: Key, patch: Json, *, manager: str) -> Json:
        return await self._run(lambda rows: rows.patch(key, patch), "FULL")

    async def write_status(self, key: Key, status: Json, *, uid: str) -> Json:
        # Status is observed again after a power cut, so progress need not wait for the disk.
        return await self._run(lambda rows: rows.write_status(key, status, uid), "NORMAL")

    async def delete(self, key: Key, *, uid: str | None = None) -> Json | None:
        return await self._run(lambda rows: rows.delete(key, uid), "FULL")

    async def _run(self, work: Callable[[ObjectRows], T], synchronous: str | None = None) -> T:
        """Runs one transaction. A write gives the `synchronous` level that it needs."""
        if synchronous is None:
            return await self._file.read(lambda database: work(self._rows(database)))
        return await self._file.write(lambda database: work(self._rows(database)), synchronous)

    def _wake_watchers(self) -> None:
        """Wakes them at once, but in a burst of writes to a large store only once for many."""
        if self._waking or not self._poller:  # without a poller, nobody watches
            return
        loop = asyncio.get_running_loop()
        if loop.time() < self._next_wake:
            self._waking = loop.call_at(self._next_wake, self._wake_now)
        else:
            self._wake_now()

    def _wake_now(self) -> None:
        pause = min(self._size // _PAUSE_STEP_ROWS * _PAUSE_STEP_SECONDS, _POLL_SECONDS / 2)
        self._waking, self._next_wake = None, asyncio.get_running_loop().time() + pause
        self._written.set()
        self._written = asyncio.Event()
        self._tallies = {}

    async def _tally(self, kind: Kind) -> Tally | None:
        """Tallies a kind. A write wakes every watch, so one query answers for all of them."""
        tallies = self._tallies
        if kind not in tallies:
            with suppress(Unavailable):
                tallies |= await self._run(lambda rows: rows.tallies(tuple(self._watched)))
                self._size = sum(count for count, _ in tallies.values())
        return tallies.get(kind)

    async def _poll(self) -> None:
        seen, quiet = None, 0
        while True:
            quiet += 1
            with suppress(Unavailable):
                if (version := self._file.version()) != seen:
                    seen, quiet = version, 0
                    self._wake_watchers()
            if quiet % _QUIET_POLLS == _QUIET_POLLS - 1:
                await self._file.empty_log()
            await asyncio.sleep(_POLL_SECONDS)

    async def _read_patiently(self, work: Callable[[ObjectRows], T]) -> T:
        while True:
            with suppress(Unavailable):
                return await self._run(work)
            await asyncio.sleep(1)
