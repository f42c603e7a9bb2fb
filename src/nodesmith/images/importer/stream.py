"""A cursor over chunks of bytes, for the parsers of compressed formats."""

from collections.abc import Iterable, Iterator


class CutShort(Exception):
    """The input ended in the middle of a structure."""


class Damaged(Exception):
    """The input breaks its format. The message says how."""


class BadPacking(Damaged):
    """The input was made in a way that cannot be taken, so another copy of it would not help."""

    def __init__(self, seen: str, fix: str) -> None:
        super().__init__(seen)
        self.fix = fix


class TrailingBytes(BadPacking):
    """Other data follows the end of a format that allows none."""

    def __init__(self, compression: str) -> None:
        super().__init__(
            f"trailing bytes follow the end of its {compression} data, "
            f"which {compression} refuses too",
            "publish the file without the extra bytes, and put any signature in a file of its own",
        )


class Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._buffer = b""
        self._position = 0

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end, without moving."""
        while len(self._buffer) - self._position < size:
            chunk = next(self._chunks, None)
            if chunk is None:
                break
            self._buffer = self._buffer[self._position :] + chunk
            self._position = 0
        return self._buffer[self._position : self._position + size]

    def at_end(self) -> bool:
        return not self.peek(1)

    def read_some(self, limit: int) -> bytes:
        """At least one byte and at most `limit`."""
        if self.at_end():
            raise CutShort
        piece = self._buffer[self._position : self._position + limit]
        self._position += len(piece)
        return piece

    def unread(self, size: int) -> None:
        """Steps back over the end of what `read_some` has just returned."""
        self._position -= size

    def pieces(self, size: int) -> Iterator[bytes]:
        """Exactly `size` bytes, in the pieces they arrived in."""
        while size:
            piece = self.read_some(size)
            size -= len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        return b"".join(self.pieces(size))

    def skip_rest(self) -> None:
        while not self.at_end():
            self.read_some(1 << 20)

    def skip_repeats(self, unit: bytes) -> int:
        """Skips the copies of `unit` that have arrived so far, and returns their number."""
        start = self._position
        while self._buffer.startswith(unit, self._position):
            self._position += len(unit)
        return (self._position - start) // len(unit)

    def skip_zeros(self) -> int:
        skipped = 0
        while not self.at_end():
            piece = self.read_some(4096)
            rest = len(piece.lstrip(b"\0"))
            skipped += len(piece) - rest
            if rest:
                self.unread(rest)
                break
        return skipped
