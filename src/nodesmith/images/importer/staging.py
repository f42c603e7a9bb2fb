"""Scratch space beside a destination, which even `kill -9` cannot leave behind for long.

A run holds the lock on a file in its scratch directory, and the kernel drops it however the run
ends. So a scratch directory whose lock can be taken is a leftover. Directories themselves are
locked only for a moment, which lets scratch directories nest.
"""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nodesmith import durable
from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault, Reason

_PREFIX = ".partial-"


class DiskExists(FileExistsError):
    """The destination is taken, by a file that may hold someone's data."""


@contextmanager
def scratch_in(directory: Path) -> Iterator[Path]:
    """A private directory that is gone afterwards. Failures to write in it become Faults."""
    with storage_faults(directory), ExitStack() as cleanup:
        directory.mkdir(parents=True, exist_ok=True)
        with locked(directory):
            _remove_unlocked(directory)
            scratch = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=directory))
            cleanup.enter_context(_claimed(scratch))
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


def publish(finished: Path, destination: Path, *, mode: int, replace: bool) -> None:
    with finished.open("rb") as file:
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    with locked(destination.parent):
        if not replace and os.path.lexists(destination):
            raise DiskExists(errno.EEXIST, os.strerror(errno.EEXIST), str(destination))
        durable.publish(finished, destination)


def remove_leftovers(directory: Path) -> None:
    """Removes what killed runs left in `directory`, and nothing that a live run is using."""
    with suppress(OSError), locked(directory):
        _remove_unlocked(directory)


@contextmanager
def storage_faults(directory: Path, fix: str = "") -> Iterator[None]:
    """`fix` is for a directory outside the state directory."""
    try:
        yield
    except DiskExists:
        raise
    except OSError as error:
        fault = _storage_fault(_lasting(directory), error)
        raise fault.but(fix=fix or fault.fix) from error


def _storage_fault(directory: Path, error: OSError) -> Fault:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        sentence = "free some ({} lists unused golden images), or use a larger filesystem"
        fix = hint(sentence, "nodesmith", "prune", "-A", "--dry-run")
        return Fault(Reason.NO_SPACE, f"there is not enough free space in {directory}", fix)
    fix = "make it writable, or use another state directory"
    if error.errno == errno.EFBIG:
        fix = "ask for less storage, or use a filesystem that allows larger files"
    seen = f"cannot write in {directory}: {error.strerror or error}"
    return Fault(Reason.STORAGE_FAILED, seen, fix)


def _lasting(directory: Path) -> Path:
    """The nearest path that will be there when a person reads of it."""
    places = (one for one in (directory, *directory.parents) if f"/{_PREFIX}" not in str(one))
    return next(filter(os.path.lexists, places), directory)


def _remove_unlocked(directory: Path) -> None:
    for scratch in directory.glob(f"{_PREFIX}*"):
        with suppress(OSError), _claimed(scratch):
            shutil.rmtree(scratch)


@contextmanager
def _claimed(scratch: Path) -> Iterator[None]:
    """Raises BlockingIOError while a live run has it."""
    with (scratch / ".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextmanager
def locked(directory: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
