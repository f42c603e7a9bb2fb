"""Reads the archive that `gather` wrote, within limits."""

import bz2
import gzip
import json
import lzma
import tarfile
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

from nodesmith.api.conditions import named_key, read_cause
from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.explain.archive import FORMAT, INDEX, Gathered
from nodesmith.formats.duration import parse_time
from nodesmith.formats.quantity import format_size
from nodesmith.images.importer.stream import Stream
from nodesmith.images.importer.tar import STEP, TAR_ERRORS, tar_members
from nodesmith.store.protocol import BadTarget

MAX_UNPACKED = 512 * 2**20
MAX_FILES = 10_000
MAX_VALUES = 20_000_000
# These check the sums at the end of the file, which tarfile's own decoders do not.
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7": lzma.open,
    b"BZ": bz2.open,
}
_DAMAGE = (
    *(*TAR_ERRORS, EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(LookupError, TypeError, AttributeError),
)


def _json_files(path: Path) -> dict[str, Json]:
    def past(limit: str) -> BadTarget:
        seen = f"{path} unpacks to more than {limit}"
        return BadTarget(seen, "gather one namespace at a time with -n")

    documents, size, values = {}, 0, 0
    with path.open("rb") as packed, _OPENERS.get(packed.peek(2)[:2], nullcontext)(packed) as file:
        tar = Stream(iter(lambda: file.read(STEP), b""))
        for number, (member, content) in enumerate(tar_members(tar, needs_end=True), 1):
            if number > MAX_FILES:
                raise past(f"{MAX_FILES:,} files")
            if (size := size + member.size + tarfile.BLOCKSIZE) > MAX_UNPACKED:
                raise past(format_size(MAX_UNPACKED))
            if member.isfile() and member.name.endswith(".json"):
                data = b"".join(content)
                if (values := values + sum(map(data.count, b",[{"))) > MAX_VALUES:
                    raise past(f"{MAX_VALUES:,} values")
                documents[member.name] = json.loads(data)
        tar.peek(STEP)  # past the padding, to the sum
    return documents


def _kind(label: str) -> Kind:
    name, _, group = label.partition(".")
    return Kind("" if group == "core" else group, name)


def unpack(path: Path) -> Gathered:
    """Reads an archive, without its logs and summary."""
    try:
        documents = _json_files(path)
        index = documents.pop(INDEX)
        if index["format"] > FORMAT:
            raise BadTarget(f"{path} is from a newer nodesmith", "upgrade this one to read it")
        return Gathered(
            index["target"],
            parse_time(index["gatheredAt"]),
            index["namespace"],
            index["contextNamespace"],
            index["evidenceFrom"] and parse_time(index["evidenceFrom"]),
            index["versions"],
            {_kind(label): version for label, version in index["served"].items()},
            {Key.of(obj): obj for listing in documents.values() for obj in listing["items"]},
            {(_kind(label), scope or None) for label, scope in index["notAllowed"]},
            dict(index.get("evidence", {})),
            {
                (_kind(label), scope or None): str(seen)
                for label, scope, seen in index.get("failed", ())
            },
            {
                named_key(name): read_cause(cause, named_key(name), waiting=cause["waiting"])
                for name, cause in index.get("outdated", {}).items()
            },
        )
    except _DAMAGE:
        raise BadTarget(
            f"{path} is not a whole archive from nodesmith's gather command", "copy it again"
        ) from None
