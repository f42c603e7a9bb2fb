"""What is kept beside each raw file: what it was made from, and how to know it again."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isal.isal_zlib import crc32

from nodesmith.api.base import Observed
from nodesmith.api.golden import Origin
from nodesmith.api.reasons import Fault, Reason
from nodesmith.images.importer.disks import data_extents
from nodesmith.images.importer.staging import publish, scratch_in
from nodesmith.images.volumes import require_known_version

_ABSENT = (FileNotFoundError, NotADirectoryError)
_BLOCK = 64 << 10
_ZEROS = bytes(_BLOCK)


class Record(Observed):
    origin: Origin
    size: int = 0
    digests: list[str] = []
    fingerprint: int = 0
    modified_ns: int = 0
    no_layout: bool | None = None  # the import saw no partition table or file system


def record_path(raw: Path) -> Path:
    return raw.with_suffix(".json")


def read_record(raw: Path) -> Record | None:
    """The record of a raw file, unless it is missing or damaged. A newer one is a Fault."""
    path = record_path(raw)
    with _reading(path), suppress(*_ABSENT, ValueError, KeyError, TypeError):
        fields = json.loads(path.read_bytes())
        require_known_version(fields["origin"]["version"], path)
        return Record.model_validate(fields)
    return None


def write_record(raw: Path, record: Record) -> None:
    path = record_path(raw)
    with scratch_in(path.parent) as scratch:
        (scratch / path.name).write_text(json.dumps(record.to_json(), indent=2))
        publish(scratch / path.name, path, mode=0o644, replace=True)


def stat(path: Path) -> os.stat_result | None:
    with _reading(path), suppress(*_ABSENT):
        return path.stat()
    return None


def fingerprint(path: Path) -> int:
    """A CRC of all data and its place, the same however holes lie or the end is padded."""
    crc = offset = 0
    with _reading(path), path.open("rb", buffering=0) as file:
        for start, end in data_extents(file.fileno()):
            offset = max(offset, start - start % _BLOCK)
            while offset < end:
                block = os.pread(file.fileno(), _BLOCK, offset).ljust(_BLOCK, b"\0")
                if block != _ZEROS:
                    crc = crc32(block, crc32(offset.to_bytes(8), crc))
                offset += _BLOCK
    return crc


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "check its permissions and its filesystem"
        raise Fault(Reason.STORAGE_FAILED, f"cannot read {path}: {error.strerror}", fix) from error
