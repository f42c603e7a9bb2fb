"""Decodes zstd frames, without decoding the long runs of zeros that make most of a fresh disk.

Once the decoder's whole window holds zeros, one more block of them would leave it as it is. So
libzstd is not shown that block, and the frame's size and checksum are checked here instead.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from xxhash import xxh64

from nodesmith.images.importer.sparse import ZERO_RUN, is_zero
from nodesmith.images.importer.stream import BadPacking, Damaged, Stream

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SINGLE_SEGMENT, _HAS_CHECKSUM, _SIZE_BITS, _DICTIONARY_BITS = 0x20, 0x04, 0xC0, 0x03
_REPEATED_BYTE = 1  # a type of block
_BLOCK_SIZE = 128 << 10
_BLOCK_OF_ZEROS = (_BLOCK_SIZE << 3 | _REPEATED_BYTE << 1).to_bytes(3, "little") + b"\0"


@dataclass(frozen=True)
class _Frame:
    header: bytes  # for libzstd: it promises no checksum, and no size that skipping could break
    window: int
    size: int | None
    has_checksum: bool


def decode_frame(stream: Stream, largest_window: int) -> Iterator[bytes]:
    """Yields the content of one frame, which is not a skippable one."""
    frame, checksum, size = _read_header(stream), xxh64(), 0
    if frame.window > largest_window:
        seen = f"it needs a window of more than {largest_window >> 20} MiB"
        raise BadPacking(seen, "compress it again with --long=30, or without --long")
    options = {zstd.DecompressionParameter.window_log_max.value: largest_window.bit_length() - 1}
    try:
        for piece in _decode_blocks(stream, frame, zstd.ZstdDecompressor(options=options)):
            if frame.has_checksum:
                checksum.update(piece)
            size += len(piece)
            yield piece
    except zstd.ZstdError as error:
        raise Damaged(str(error).rpartition(": ")[2].lower()) from error
    if frame.size not in (None, size):
        raise Damaged("a frame has another size than its header says")
    if frame.has_checksum and _number(stream.read(4)) != checksum.intdigest() & 0xFFFFFFFF:
        raise Damaged("a frame does not match its checksum")


def skip_frame(stream: Stream) -> None:
    for _ in stream.pieces(_number(stream.read(8)[4:])):
        pass


def _read_header(stream: Stream) -> _Frame:
    magic, flags = stream.read(4), stream.read(1)[0]
    is_single = bool(flags & _SINGLE_SEGMENT)
    descriptor = b"" if is_single else stream.read(1)
    dictionary = stream.read((0, 1, 2, 4)[flags & _DICTIONARY_BITS])
    stated = stream.read((int(is_single), 2, 4, 8)[flags >> 6])
    size = _number(stated) + (256 if len(stated) == 2 else 0)
    shown = flags & ~_HAS_CHECKSUM
    if is_single:  # its window is all of its content, so nothing will be skipped
        window, rest = size, dictionary + stated
    else:
        exponent, eighths = divmod(descriptor[0], 8)
        window, rest = (8 + eighths) << (7 + exponent), descriptor + dictionary
        shown &= ~_SIZE_BITS
    header = magic + bytes([shown]) + rest
    return _Frame(header, window, size if stated else None, bool(flags & _HAS_CHECKSUM))


def _decode_blocks(
    stream: Stream, frame: _Frame, decoder: zstd.ZstdDecompressor
) -> Iterator[bytes]:
    decoder.decompress(frame.header)
    zeros = 0
    while not decoder.eof:
        # In a smaller window, a block of this size is an error for libzstd to report.
        if zeros >= frame.window >= _BLOCK_SIZE:
            skipped = stream.skip_repeats(_BLOCK_OF_ZEROS) * _BLOCK_SIZE
            for left in range(skipped, 0, -len(ZERO_RUN)):
                # A whole slice is ZERO_RUN itself, so the writer need not scan it.
                yield ZERO_RUN[:left]
        header = stream.read(3)
        fields = _number(header)
        stored = 1 if fields >> 1 & 3 == _REPEATED_BYTE else fields >> 3
        piece = decoder.decompress(header + stream.read(stored))
        zeros = zeros + len(piece) if is_zero(piece) else 0
        yield piece


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")
