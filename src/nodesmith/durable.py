"""Writes that are whole or absent after a crash."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(finished: Path, destination: Path) -> None:
    """Give a file that is already synced its final name."""
    finished.replace(destination)
    sync_directory(destination.parent)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes an error name `path` and the fix, and not a temporary file."""
    try:
        yield
    except OSError as error:
        seen = error.strerror
        if error.errno == errno.ENOENT:
            seen = f"{seen}; make the directory {path.parent} first"
        elif error.errno in (errno.EACCES, errno.EROFS):
            seen = f"{seen}; make the directory {path.parent} writable, or use another"
        raise OSError(error.errno, seen, str(path)) from None


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    with writing(path):
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:64]}.")
        partial = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                partial.chmod(mode)
                os.fsync(descriptor)
            publish(partial, path)
        finally:
            partial.unlink(missing_ok=True)
