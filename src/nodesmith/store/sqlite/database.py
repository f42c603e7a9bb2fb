"""Opens the database file, at the current schema."""

import errno
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodesmith.api.hints import hint
from nodesmith.store.protocol import Rejected, StoreFull, Unavailable

FILE_NAME = "nodesmith.db"
_BUSY_SECONDS = 30
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", errno.ENOSPC, errno.EDQUOT)

# Step N takes the schema from version N to N + 1. A released step is never edited.
_MIGRATIONS = (
    (
        """CREATE TABLE objects (
            kind TEXT NOT NULL,         -- KIND.GROUP
            namespace TEXT NOT NULL,
            name TEXT NOT NULL,
            revision INTEGER NOT NULL,  -- metadata.resourceVersion
            body TEXT NOT NULL,         -- the object, as JSON
            applied TEXT NOT NULL,      -- what each manager last applied, as JSON
            PRIMARY KEY (kind, namespace, name)
        )""",
        "CREATE INDEX changes ON objects (kind, revision)",
        "CREATE TABLE counter (revision INTEGER NOT NULL)",
        "INSERT INTO counter VALUES (0)",
    ),
)
SCHEMA_VERSION = len(_MIGRATIONS)


@contextmanager
def explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "errno", None)
        if code in _NO_ROOM:
            sentence = "free some ({} lists unused golden images), or choose another --state"
            raise StoreFull(
                f"cannot use the state directory {directory}: there is not enough free space",
                hint(sentence, "nodesmith", "prune", "-A", "--dry-run"),
            ) from error
        damaged = code in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        fix = (
            f"restore {FILE_NAME} from a backup, or move it away and apply your manifests again"
            if damaged
            else "check that it is a writable directory with free space, or choose another --state"
        )
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(f"cannot use the state directory {directory}: {cause}", fix) from error


def connect(directory: Path, *, create: bool, frozen: bool = False) -> sqlite3.Connection:
    """Without `create`, a store that does not exist reads as empty and stays absent.

    A `frozen` connection needs no room, but only reads the file as it is now, without its log.
    """
    path = directory / FILE_NAME
    with explained(directory):
        if create:
            _make_private(directory)
            if not path.exists():
                path.touch(mode=0o600)
        location = _location(path, create=create, frozen=frozen)
        database = sqlite3.connect(
            location, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            _migrate(database, directory)
        except BaseException:
            database.close()
            raise
    return database


@contextmanager
def transaction(database: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    database.execute(f"BEGIN {mode}")
    try:
        yield
        database.execute("COMMIT")
    finally:
        if database.in_transaction:
            database.execute("ROLLBACK")


def has_log(directory: Path) -> bool:
    """Whether there may be writes that the file itself does not hold yet."""
    try:
        return (directory / f"{FILE_NAME}-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def _location(path: Path, *, create: bool, frozen: bool) -> str:
    if not path.exists():
        return ":memory:"
    # SQLite makes its log even to read. Where it cannot and there is none, the file is complete.
    frozen |= not (create or os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists())
    return path.absolute().as_uri() + ("?immutable=1" if frozen else "")


def _make_private(directory: Path) -> None:
    if not directory.is_dir():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / ".gitignore").write_text("*\n")  # it often lies beside manifests in Git
    mode = stat.S_IMODE(directory.stat().st_mode)
    if not mode & 0o077:
        return
    names = [entry.name for entry in directory.iterdir() if entry.name != "lost+found"]
    if names and FILE_NAME not in names:
        raise Rejected(
            f"{directory} holds other files and is open to other users, but the store holds "
            "Secrets and needs mode 0700",
            "give --state a directory of its own",
        )
    directory.chmod(mode & 0o700)


def readable_version(database: sqlite3.Connection, directory: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise Rejected(
            f"the store in {directory} has format {version}, and this nodesmith reads up to "
            f"{SCHEMA_VERSION}",
            "upgrade nodesmith",
        )
    return version


def _migrate(database: sqlite3.Connection, directory: Path) -> None:
    database.execute("PRAGMA secure_delete = ON")
    database.execute("PRAGMA temp_store = MEMORY")  # or a savepoint may put Secrets in /tmp
    if readable_version(database, directory) == SCHEMA_VERSION:
        return
    _use_write_ahead_log(database)
    with transaction(database):
        done = readable_version(database, directory)  # another process may have won
        for step in _MIGRATIONS[done:]:
            for statement in step:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    # This one statement does not wait for a lock, whatever the timeout.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
