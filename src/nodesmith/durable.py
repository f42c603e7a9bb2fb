"""Writes that are whole or absent after a crash."""

import os
import tempfile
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


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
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
