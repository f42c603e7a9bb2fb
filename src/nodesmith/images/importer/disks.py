"""Makes and grows disks, which are raw, sparse files."""

import errno
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_quantity, format_size
from nodesmith.images.importer.job import Job
from nodesmith.images.importer.sparse import SparseWriter, require_space
from nodesmith.images.importer.staging import storage_faults

_FICLONE = 0x40049409
_STEP = 256 << 10


def clone_disk(golden: Path, destination: Path, size: int | None, job: Job) -> int:
    """Returns the new disk's size. Raises FileExistsError rather than replace a disk."""
    try:
        source = golden.open("rb", buffering=0)
    except OSError as error:
        seen = f"{golden} cannot be read: {error.strerror}"
        raise Fault(Reason.IMAGE_MISSING, seen, "import the image again") from error
    with source:
        needed = os.fstat(source.fileno()).st_size
        if size is not None and size < needed:
            raise Fault(
                Reason.VOLUME_TOO_SMALL,
                f"the image holds a disk of {format_size(needed)}, more than the storage of "
                f"{format_size(size)}",
                f"set storage to {format_quantity(needed)} or more",
            )
        with destination.open("xb", buffering=0) as clone:
            if not _reflink(source.fileno(), clone.fileno()):
                _copy_data(source.fileno(), clone.fileno(), job)
            clone.truncate(size or needed)
    job.check_cancelled()
    return size or needed


def blank_disk(destination: Path, size: int) -> None:
    """Raises FileExistsError rather than replace a disk."""
    with destination.open("xb") as disk:
        disk.truncate(size)


def grow_disk(path: Path, size: int) -> None:
    with storage_faults(path.parent), path.open("r+b") as disk:
        current = os.fstat(disk.fileno()).st_size
        if size < current:
            raise Fault(
                Reason.IMMUTABLE_FIELD,
                f"a disk of {format_quantity(current)} cannot shrink to {format_quantity(size)}",
                "set storage back, or make a new disk",
            )
        if size > current:
            disk.truncate(size)
            os.fsync(disk.fileno())


def data_extents(fd: int) -> Iterator[tuple[int, int]]:
    """The start and end of each part of a file that is not a hole."""
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield start, end


def _reflink(source: int, clone: int) -> bool:
    if sys.platform != "linux":
        return False
    try:
        fcntl.ioctl(clone, _FICLONE, source)
    except OSError:
        return False
    return True


def _copy_data(source: int, clone: int, job: Job) -> None:
    total = sum(end - start for start, end in data_extents(source))
    require_space(clone, min(total, os.fstat(source).st_blocks * 512))
    done = 0
    with SparseWriter(clone) as writer:
        for start, end in data_extents(source):
            for offset in range(start, end, _STEP):
                job.check_cancelled()
                data = os.pread(source, min(_STEP, end - offset), offset)
                writer.write(offset, data)
                done += len(data)
                job.report(done, total)
