"""Reads a tar archive as it streams past, in bounded memory."""

import io
import tarfile
from collections.abc import Iterator
from typing import IO, cast

from nodesmith.images.importer.stream import Stream

STEP = 256 << 10
# tarfile lets the last three out for a broken sparse map, and for a long chain of extended headers.
TAR_ERRORS = (tarfile.TarError, ValueError, IndexError, RecursionError)

_MAX_HEADER = 1 << 20  # tarfile holds a whole one in memory
_END = bytes(tarfile.BLOCKSIZE)  # the second of two such blocks


class _TarFile(io.RawIOBase):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.allowance = _MAX_HEADER

    def read(self, size: int = -1) -> bytes:
        if self.allowance <= 0:
            raise tarfile.ReadError("a header is too long")
        piece = b"" if self._stream.at_end() else self._stream.read_some(size)
        self.allowance -= len(piece)
        return piece


def tar_members(
    tar: Stream, *, needs_end: bool = False
) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Yields each member with its content. What the caller leaves of that is passed over.

    tarfile takes a missing or damaged header for the end. `needs_end` demands the zeros that mark
    the real one, which some builders of images leave out.
    """
    file = _TarFile(tar)
    with tarfile.open(fileobj=cast(IO[bytes], file), mode="r|", bufsize=STEP) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
            archive.pax_headers = {}  # global ones would pile up, and runtimes ignore them
            file.allowance = member.size + _MAX_HEADER
            content = _content(archive, member)
            yield member, content
            for _ in content:
                pass
            file.allowance = _MAX_HEADER
        if needs_end and archive.fileobj.read(len(_END)) != _END:
            raise tarfile.ReadError("it has no end")


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    file = archive.extractfile(member) if member.isfile() else None
    while file and (piece := file.read(STEP)):
        yield piece
