"""The xz container: streams of blocks, each stream closed by an index and a footer.

Nothing here decompresses. An index and a footer have only one valid spelling for a given list of
blocks, so they are checked by building that spelling and comparing.
"""

import hashlib
import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from nodesmith.images.importer.stream import Damaged, Stream, TrailingBytes

MAGIC = b"\xfd7zXZ\0"
_CHECK_SIZES = {0x00: 0, 0x01: 4, 0x04: 8, 0x0A: 32}  # none, CRC32, CRC64, SHA-256
_LZMA2 = 0x21
_MAX_NUMBER_BYTES = 9


@dataclass
class Block:
    stream_header: bytes
    header: bytes
    compressed_size: int | None
    size: int | None
    dictionary_size: int
    copies: int = 1  # more if its reader skips equal blocks that follow it

    def body(self, stream: Stream) -> Iterator[bytes]:
        """Reads all that follows the header. Afterwards both sizes are known."""
        if self.compressed_size is None or self.size is None:
            yield from self._measure(stream)
        else:
            yield from stream.pieces(self.compressed_size)
        assert self.compressed_size is not None
        yield stream.read(-self.compressed_size % 4 + self._check_size)

    def index_record(self) -> bytes:
        assert self.compressed_size is not None and self.size is not None
        unpadded_size = len(self.header) + self.compressed_size + self._check_size
        return _number(unpadded_size) + _number(self.size)

    def closing(self) -> bytes:
        """The index and footer that make this block a whole stream, for liblzma to verify."""
        start = b"\0\1" + self.index_record()
        return start + _stream_end(self.stream_header, len(start), zlib.crc32(start))

    @property
    def _check_size(self) -> int:
        return _CHECK_SIZES[self.stream_header[7]]

    def _measure(self, stream: Stream) -> Iterator[bytes]:
        """Finds the end of a block that does not state it, from its LZMA2 chunk headers."""
        compressed_size = size = 0
        while (control := stream.read(1)[0]) != 0:
            if control >= 0x80:
                fields = stream.read(5 if control >= 0xC0 else 4)
                size += ((control & 0x1F) << 16) + int.from_bytes(fields[:2]) + 1
                stored = int.from_bytes(fields[2:4]) + 1
            elif control <= 2:
                fields = stream.read(2)
                stored = int.from_bytes(fields) + 1
                size += stored
            else:
                raise Damaged("a block holds a chunk of an unknown type")
            compressed_size += 1 + len(fields) + stored
            yield bytes([control]) + fields + stream.read(stored)
        yield b"\0"
        self.compressed_size, self.size = compressed_size + 1, size


def read_blocks(stream: Stream) -> Iterator[Block]:
    """Every block of every stream. The caller reads each block's body before the next block."""
    while True:
        stream_header = _read_stream_header(stream)
        index = _Index()
        while (length := stream.read(1)) != b"\0":
            header = length + stream.read(length[0] * 4 + 3)
            block = _parse_block_header(stream_header, header)
            yield block
            index.add(block)
        index.verify(stream, stream_header)
        if stream.skip_zeros() % 4:
            raise Damaged("the padding after a stream is not a multiple of four bytes")
        if stream.at_end():
            return


class _Index:
    """What a stream's index must say, kept as a digest so that memory does not grow with it."""

    def __init__(self) -> None:
        self._count = 0
        self._length = 0
        self._digest = hashlib.sha256()

    def add(self, block: Block) -> None:
        records = block.index_record() * block.copies
        self._count += block.copies
        self._length += len(records)
        self._digest.update(records)

    def verify(self, stream: Stream, stream_header: bytes) -> None:
        count = _number(self._count)
        if stream.read(len(count)) != count:
            raise Damaged("the index counts other blocks than the stream holds")
        crc, digest = zlib.crc32(b"\0" + count), hashlib.sha256()
        for piece in stream.pieces(self._length):
            crc = zlib.crc32(piece, crc)
            digest.update(piece)
        if digest.digest() != self._digest.digest():
            raise Damaged("the index lists other sizes than the blocks have")
        end = _stream_end(stream_header, 1 + len(count) + self._length, crc)
        if stream.read(len(end)) != end:
            raise Damaged("the index or the footer fails its check")


def _read_stream_header(stream: Stream) -> bytes:
    if not MAGIC.startswith(stream.peek(len(MAGIC))):
        raise TrailingBytes("xz")
    header = stream.read(12)
    if _crc32(header[6:8]) != header[8:]:
        raise Damaged("the stream header fails its check")
    if header[6] != 0 or header[7] not in _CHECK_SIZES:
        raise Damaged("the stream uses an unknown kind of integrity check")
    return header


def _parse_block_header(stream_header: bytes, header: bytes) -> Block:
    if _crc32(header[:-4]) != header[-4:]:
        raise Damaged("a block header fails its check")
    flags, fields = header[1], io.BytesIO(header[2:-4])
    compressed_size = _read_number(fields) if flags & 0x40 else None
    size = _read_number(fields) if flags & 0x80 else None
    for _ in range((flags & 0x03) + 1):
        last_filter = _read_number(fields)
        properties = fields.read(min(_read_number(fields), len(header)))
    if last_filter != _LZMA2 or len(properties) != 1 or properties[0] > 40:
        raise Damaged("a block is not compressed with LZMA2")
    dictionary_size = (2 | properties[0] & 1) << (properties[0] // 2 + 11)
    return Block(stream_header, header, compressed_size, size, dictionary_size)


def _stream_end(stream_header: bytes, index_length: int, index_crc: int) -> bytes:
    """What follows the last record of an index: padding, its CRC, and the stream's footer."""
    padding = bytes(-index_length % 4)
    fields = struct.pack("<I", (index_length + len(padding)) // 4) + stream_header[6:8]
    crc = struct.pack("<I", zlib.crc32(padding, index_crc))
    return padding + crc + _crc32(fields) + fields + b"YZ"


def _crc32(data: bytes) -> bytes:
    return struct.pack("<I", zlib.crc32(data))


def _number(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_number(fields: io.BytesIO) -> int:
    value = 0
    for position in range(_MAX_NUMBER_BYTES):
        if not (byte := fields.read(1)):
            break
        value |= (byte[0] & 0x7F) << (7 * position)
        if byte[0] < 0x80:
            return value
    raise Damaged("a block header is malformed")
