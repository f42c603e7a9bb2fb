"""Finds the disk in a layer of a KubeVirt containerDisk, while the layer streams past."""

import posixpath
import tarfile
from collections.abc import Iterator

from nodesmith.formats.terminal import one_line
from nodesmith.images.importer.compression import decompressed, detect_compression
from nodesmith.images.importer.content import NotADisk
from nodesmith.images.importer.stream import BadPacking, Damaged, Stream
from nodesmith.images.importer.tar import STEP, TAR_ERRORS, tar_members

MAX_OTHER_FILES = 16 << 30
MAX_MEMBERS = 200_000

_WHITEOUT = ".wh."
_REPACK = "publish it with one plain raw or qcow2 file in /disk"


class NoDiskInLayer(Exception):
    pass


def disk_in(layer: Stream) -> Iterator[bytes]:
    """Yields the one file in /disk. It reads the layer to its end, for the sake of its digest."""
    compression = detect_compression(layer.peek(6))
    if compression == "xz":
        raise NotADisk("an image with a layer in xz", "push it with layers in gzip or zstd")
    tar, name = Stream(decompressed(compression, layer)), None
    try:
        for member, content in _members(tar):
            directory, _, file = posixpath.normpath(f"/{member.name}").lstrip("/").partition("/")
            if directory not in ("disk", f"{_WHITEOUT}disk") or member.isdir():
                continue
            if (file or directory).startswith(_WHITEOUT):
                name = name or ""
            elif name or "/" in file or not member.isfile():
                also = f"/disk/{name} and " if name else "a link or directory, "
                raise NotADisk(one_line(f"a containerDisk with {also}/disk/{file}"), _REPACK)
            else:
                name = file
                yield from _uncompressed(content)
    except TAR_ERRORS as error:
        said = error if isinstance(error, tarfile.TarError) else "a header is damaged"
        raise Damaged(f"its layer is no whole tar archive: {said}") from error
    if name == "":  # the layers below still have the file, and must not be taken for the image
        raise NotADisk("a containerDisk whose disk is deleted by a later layer", _REPACK)
    if name is None:
        raise NoDiskInLayer


def _members(tar: Stream) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    skipped = 0

    def skip(pieces: Iterator[bytes]) -> None:
        nonlocal skipped
        for piece in pieces:
            if (skipped := skipped + len(piece)) > MAX_OTHER_FILES:
                seen = f"its layer has over {MAX_OTHER_FILES >> 30} GiB of other files"
                raise BadPacking(seen, _REPACK)

    for number, (member, content) in enumerate(tar_members(tar), 1):
        if number > MAX_MEMBERS:
            raise BadPacking(f"its layer has over {MAX_MEMBERS:,} files", _REPACK)
        yield member, content
        skip(content)
    skip(iter(lambda: b"" if tar.at_end() else tar.read_some(STEP), b""))


def _uncompressed(content: Iterator[bytes]) -> Iterator[bytes]:
    """CDI and KubeVirt would take a compressed file for a raw disk."""
    head = next(content, b"")
    if inner := detect_compression(head.ljust(6)):
        raise NotADisk(f"a containerDisk whose file is compressed with {inner}", _REPACK)
    yield head
    yield from content
