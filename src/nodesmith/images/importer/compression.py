"""Recognises a compression by its first bytes, and decodes it to the very end of the input."""

from collections.abc import Iterator
from typing import Literal

from nodesmith.images.importer import xzframing
from nodesmith.images.importer.output import Output
from nodesmith.images.importer.stream import Damaged, Stream, TrailingBytes
from nodesmith.images.importer.xz import MAX_DICTIONARY, decode_xz

Compression = Literal["xz", "zstd", "gzip"]

_GZIP_MAGIC = b"\x1f\x8b\x08"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_INPUT_STEP = 256 << 10
_OUTPUT_STEP = 256 << 10


def detect_compression(head: bytes) -> Compression | None:
    if head.startswith(xzframing.MAGIC):
        return "xz"
    if head.startswith(_GZIP_MAGIC):
        return "gzip"
    skippable_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5  # pzstd starts with one
    return "zstd" if head.startswith(_ZSTD_MAGIC) or skippable_frame else None


def decode(compression: Compression | None, stream: Stream, output: Output) -> None:
    """Raises CutShort or Damaged unless the whole of `stream` is sound."""
    if compression == "xz":
        decode_xz(stream, output)
        return
    for piece in decompressed(compression, stream):
        output.append(piece)


def decompressed(compression: Literal["zstd", "gzip"] | None, stream: Stream) -> Iterator[bytes]:
    """The content in order. xz is not here, since its blocks are decoded out of order."""
    match compression:
        case "zstd":
            yield from _from_zstd(stream)
        case "gzip":
            yield from _from_gzip(stream)
        case None:
            while not stream.at_end():
                yield stream.read_some(_INPUT_STEP)


def _from_zstd(stream: Stream) -> Iterator[bytes]:
    from nodesmith.images.importer.zstd import decode_frame, skip_frame

    while not stream.at_end():
        start = stream.peek(4)
        if _ZSTD_MAGIC.startswith(start):
            yield from decode_frame(stream, MAX_DICTIONARY)
        elif detect_compression(start) == "zstd":
            skip_frame(stream)
        else:
            raise TrailingBytes("zstd")


def _from_gzip(stream: Stream) -> Iterator[bytes]:
    from isal import igzip_lib

    try:
        while not stream.at_end():
            stream.peek(4096)  # ISA-L mis-parses a header that comes in parts
            decoder = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
            while not decoder.eof:
                piece = stream.read_some(_INPUT_STEP) if decoder.needs_input else b""
                yield decoder.decompress(piece, _OUTPUT_STEP)
            stream.unread(len(decoder.unused_data))
            stream.skip_zeros()
            if not _GZIP_MAGIC.startswith(stream.peek(2)):
                stream.skip_rest()  # as gzip does, for the signatures that some publishers append
    except igzip_lib.IsalError as error:  # type: ignore[misc]  # its stub has the wrong type
        raise Damaged(str(error).split(" ", 2)[-1].lower()) from error
