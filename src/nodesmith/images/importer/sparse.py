"""Writing a file so that its zeros stay holes, and its filesystem never quite fills."""

import errno
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

_PAGE = 4096
_ZERO_PAGE = bytes(_PAGE)
ZERO_RUN = bytes(256 << 10)  # small enough to stay in the processor's cache
_CLAIM = 1 << 20
_CHECKPOINT = 8 << 20
_MAX_HEADROOM = 64 << 20


def is_zero(data: bytes) -> bool:
    # startswith is memcmp; comparing memoryviews is 80 times slower.
    if len(data) <= len(ZERO_RUN):
        return data is ZERO_RUN or ZERO_RUN.startswith(data)
    starts = range(0, len(data) - len(ZERO_RUN), len(ZERO_RUN))
    return data.endswith(ZERO_RUN) and all(data.startswith(ZERO_RUN, at) for at in starts)


def require_space(fd: int, size: int) -> None:
    """Raises ENOSPC early, so that the store still has room to record the failure."""
    usage = os.fstatvfs(fd)
    headroom = min(_MAX_HEADROOM, usage.f_blocks * usage.f_frsize // 20)
    if usage.f_blocks and usage.f_bavail * usage.f_frsize < size + headroom:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class SparseWriter:
    """Writes into a new file at any offset, from any thread."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = threading.Lock()
        self._claimed = 0
        self._unsynced = 0
        self._syncer = ThreadPoolExecutor(1, thread_name_prefix="sync")
        self._sync: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._syncer.shutdown()
        if not failure:
            self._finish_sync()

    def write(self, offset: int, data: bytes) -> None:
        if is_zero(data):
            return
        self._claim(len(data))
        view = memoryview(data)
        for start, end in _data_runs(data, -offset % _PAGE):
            while start < end:
                start += os.pwrite(self._fd, view[start:end], offset + start)
        self._checkpoint(len(data))

    def _claim(self, size: int) -> None:
        with self._lock:
            self._claimed -= size
            if self._claimed < 0:
                require_space(self._fd, size + _CLAIM)
                self._claimed = _CLAIM

    def _checkpoint(self, size: int) -> None:
        """Lets the disk work while we do, which leaves little for the final fsync."""
        with self._lock:
            self._unsynced += size
            if self._unsynced >= _CHECKPOINT and (self._sync is None or self._sync.done()):
                self._finish_sync()
                self._sync, self._unsynced = self._syncer.submit(os.fsync, self._fd), 0

    def _finish_sync(self) -> None:
        """Linux reports a lost write to one fsync only, so none may go unheard."""
        if self._sync:
            self._sync.result()


def _data_runs(data: bytes, first_page: int) -> Iterator[tuple[int, int]]:
    """What is left of `data` without its whole pages of zeros."""
    start = first_page if _ZERO_PAGE.startswith(data[:first_page]) else 0
    for page in range(first_page, len(data), _PAGE):
        if data.startswith(_ZERO_PAGE, page):
            if start < page:
                yield start, page
            start = page + _PAGE
    if start < len(data) and not _ZERO_PAGE.startswith(memoryview(data)[start:]):
        yield start, len(data)
