"""The file lock that gives a local store one runner of controllers at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodesmith.store.sqlite.database import explained

_LOCK = "runner.lock"
_CHECKED = "checked"


@contextmanager
def runner_lock(state: Path) -> Iterator[bool]:
    """Takes the lock if it is free, and says whether it was. The kernel frees it on any exit."""
    with explained(state):
        descriptor = os.open(state / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield _try_lock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


def has_runner(state: Path) -> bool:
    try:
        with (state / _LOCK).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def note_checked(state: Path) -> None:
    """Records that controllers have just looked at everything."""
    with explained(state):
        (state / _CHECKED).touch(mode=0o600)


def last_checked(state: Path) -> float | None:
    try:
        return (state / _CHECKED).stat().st_mtime
    except FileNotFoundError:
        return None


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
