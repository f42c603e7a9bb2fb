"""Where decoders put their bytes, and the one place that bounds how many there may be."""

from collections.abc import Callable

from nodesmith.images.importer.job import Job

HEAD_SIZE = 64 << 10


class TooLarge(Exception):
    """The content grew past the limit."""


class Output:
    """Content in order through `append`, or out of order through `reserve` and `write`.

    `inspect` is shown the first HEAD_SIZE bytes, which must be appended. It raises to refuse the
    content, or returns the size that the content may reach.
    """

    def __init__(
        self, write: Callable[[int, bytes], None], inspect: Callable[[bytes], int], job: Job
    ) -> None:
        self.size = 0
        self._write = write
        self._inspect = inspect
        self._job = job
        self._head = b""
        self._limit: int | None = None

    @property
    def inspected(self) -> bool:
        return self._limit is not None

    def append(self, data: bytes) -> None:
        if self._limit is None:
            self._head += data[: HEAD_SIZE - len(self._head)]
            if len(self._head) == HEAD_SIZE:
                self._limit = self._inspect(self._head)
        self._write(self.reserve(len(data)), data)

    def reserve(self, size: int) -> int:
        """The offset of the next `size` bytes. They are zeros unless written."""
        self._job.check_cancelled()
        offset = self.size
        self.size += size
        if self._limit is not None and self.size > self._limit:
            raise TooLarge
        return offset

    def write(self, offset: int, data: bytes) -> None:
        """Fills reserved space. Any thread may call this."""
        self._job.check_cancelled()
        self._write(offset, data)

    def finish(self) -> None:
        if self._limit is None:
            self._limit = self._inspect(self._head)
            self.reserve(0)
