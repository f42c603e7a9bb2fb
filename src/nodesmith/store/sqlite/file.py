"""Runs transactions on the database file without blocking the loop, and follows the file."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from nodesmith.store.protocol import StoreFull, Unavailable
from nodesmith.store.sqlite.database import (
    FILE_NAME,
    connect,
    explained,
    has_log,
    readable_version,
    transaction,
)
from nodesmith.threads import in_thread

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]


class _Stamp(NamedTuple):
    inode: int
    modified: int


class _Write(NamedTuple):
    work: Work[Any]
    synchronous: str
    result: Future[Any]


class DatabaseFile:
    """Reads run on the loop. Writes run on a thread, since any of them may wait for the disk.

    Writes that come meanwhile are committed together, and so wait for the disk only once.
    """

    def __init__(self, directory: Path, committed: Callable[[], None], *, create: bool) -> None:
        self._directory = directory
        self._path = directory / FILE_NAME
        self._committed = committed
        self._queued: list[_Write] = []
        # The connection that wrote last, and the file as it then was. It goes with the log.
        self._writer: tuple[sqlite3.Connection, _Stamp | None] | None = None
        self._writing = asyncio.Lock()  # or our own writes would poll for SQLite's lock
        self._frozen = False  # the reader was opened on a full filesystem, and sees no later write
        self.reader = self._open(create=create)
        self._stamp = self._stamp_now()  # None: there is no file, and the store is in memory

    def close(self) -> None:
        self._close_writer()
        self.reader.close()

    def version(self) -> object:
        """Gives a value that differs after any write, by whichever process or program."""
        with explained(self._directory):
            self._follow()
            return self._stamp, self.reader.execute("PRAGMA data_version").fetchone()

    async def read(self, work: Work[T]) -> T:
        with explained(self._directory):
            self._follow()
            try:
                return _transact(self.reader, work, None)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
            return await self._on_thread(lambda database: _transact(database, work, None))

    async def write(self, work: Work[T], synchronous: str) -> T:
        with explained(self._directory):
            if self._stamp is None:
                result = _transact(self.reader, work, synchronous)
                self._committed()
                return result
            self._queued.append(write := _Write(work, synchronous, Future()))
            try:
                async with self._writing:
                    if not write.result.done():
                        await self._commit_queued()
            finally:
                if write in self._queued:
                    self._queued.remove(write)
            answer: T = write.result.result()
            return answer

    async def empty_log(self) -> None:
        """Moves the write-ahead log into the file, unless another process is using it.

        The file alone is then the whole store, and no old log is laid over a copy that replaces it.
        """

        def checkpoint(database: sqlite3.Connection) -> None:
            database.execute("PRAGMA busy_timeout = 0")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        self._close_writer()
        with suppress(Unavailable), explained(self._directory):
            if has_log(self._directory):
                async with self._writing:
                    await self._on_thread(checkpoint)

    async def _commit_queued(self) -> None:
        self._follow()
        writes, self._queued = self._queued, []
        if self._writer and self._writer[1] != self._stamp:
            self._close_writer()
        kept, self._writer, stamp = self._writer, None, self._stamp

        def commit() -> sqlite3.Connection | None:
            try:
                database = kept[0] if kept else connect(self._directory, create=False)
                with ExitStack() as on_failure:
                    on_failure.callback(database.close)
                    readable_version(database, self._directory)  # a newer release may have come
                    _commit_together(database, writes)
                    on_failure.pop_all()
            except Exception as error:
                for write in writes:
                    write.result.set_exception(error)
                return None
            return database

        try:
            if database := await in_thread(commit):
                self._writer = database, stamp
        finally:
            self._committed()

    def _close_writer(self) -> None:
        if self._writer:
            self._writer[0].close()
            self._writer = None

    async def _on_thread(self, work: Work[T]) -> T:
        def run() -> T:
            with closing(connect(self._directory, create=False)) as database:
                return work(database)

        return await in_thread(run)

    def _follow(self) -> None:
        """Takes up a file that was replaced or overwritten, which SQLite would not notice."""
        if self._stamp is None:
            return
        stamp = self._stamp_now()
        if stamp == self._stamp and not (self._frozen and has_log(self._directory)):
            return
        if stamp is None:
            raise Unavailable(
                f"{self._path} has been removed or emptied",
                "restore it from a backup, or apply your manifests again",
            )
        if stamp.inode == self._stamp.inode and not self._frozen:
            self.reader.execute("PRAGMA shrink_memory")  # which drops the cached pages
        else:
            self.close()
            self.reader = self._open(create=False)
        self._stamp = stamp

    def _open(self, *, create: bool) -> sqlite3.Connection:
        try:
            database, self._frozen = connect(self._directory, create=create), False
        except StoreFull:  # `prune` has to read the store before it can make room
            if create or has_log(self._directory):
                raise
            database, self._frozen = connect(self._directory, create=False, frozen=True), True
        database.execute("PRAGMA busy_timeout = 0")  # `read` waits on a thread instead
        return database

    def _stamp_now(self) -> _Stamp | None:
        with suppress(FileNotFoundError):
            if (found := self._path.stat()).st_size:
                return _Stamp(found.st_ino, found.st_mtime_ns)
        return None


def _commit_together(database: sqlite3.Connection, writes: list[_Write]) -> None:
    """One write that is refused is undone alone. None has its result until all are committed."""

    def attempt(write: _Write) -> Callable[[], None]:
        database.execute("SAVEPOINT one")
        try:
            return partial(write.result.set_result, write.work(database))
        except sqlite3.Error:
            raise
        except Exception as refusal:
            database.execute("ROLLBACK TO one")
            return partial(write.result.set_exception, refusal)

    level = "FULL" if any(write.synchronous == "FULL" for write in writes) else "NORMAL"
    for answer in _transact(database, lambda _: list(map(attempt, writes)), level):
        answer()


def _transact(database: sqlite3.Connection, work: Work[T], synchronous: str | None) -> T:
    """Runs one transaction. A write gives the `synchronous` level that it needs."""
    if synchronous:
        database.execute(f"PRAGMA synchronous = {synchronous}")
    with transaction(database, "IMMEDIATE" if synchronous else "DEFERRED"):
        return work(database)
