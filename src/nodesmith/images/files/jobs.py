"""Imports and clones in background threads: one for each volume, retried until it succeeds."""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace

from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.images.importer.job import Cancelled, Progress, ProgressCallback
from nodesmith.images.tracking import FAILURES_TO_STALL
from nodesmith.images.volumes import Transfer, Volume

log = logging.getLogger(__name__)

BUSY_AT_ONCE = 3
Work = Callable[[ProgressCallback, threading.Event], None]

_BYTES_A_TURN = 256 << 10
_REPORT_SECONDS = 0.25
_QUICK_RETRY, _SLOW_RETRY, _SLOWEST_RETRY = 0.25, 10.0, 900.0


class Seats:
    """Bounds how many transfers move bytes at once.

    A seat lapses unless data keeps coming, so one that hangs or trickles holds up no other.
    """

    def __init__(self, count: int, lapse: float = 0.5, longest_wait: float = 10) -> None:
        self._count, self._lapse, self._longest_wait = count, lapse, longest_wait
        self._held: dict[object, float] = {}
        self._lock = threading.Lock()

    def take(self, holder: object) -> bool:
        now = time.monotonic()
        with self._lock:
            self._held = {other: end for other, end in self._held.items() if end > now}
            if holder not in self._held and len(self._held) >= self._count:
                return False
            self._held[holder] = now + self._lapse
            return True

    def wait_for_one(self, holder: object, cancel: threading.Event) -> None:
        """Goes on without one now and then, or the server would drop the idle connection."""
        end = time.monotonic() + self._longest_wait
        while not self.take(holder) and time.monotonic() < end and not cancel.wait(0.05):
            pass

    def leave(self, holder: object) -> None:
        with self._lock:
            self._held.pop(holder, None)


class _Job:
    def __init__(
        self, volume: Volume, wanted: object, work: Work, seats: Seats, wake: Callable[[], None]
    ) -> None:
        self.wanted = wanted
        self.finished = False
        self.cancel = threading.Event()
        self._volume, self._work, self._seats, self._wake = volume, work, seats, wake
        self._transfer = Transfer(uuid.uuid4().hex, "Starting", running=True, in_process=True)
        self._last_turn = 0
        self._next_report = 0.0
        self.thread = threading.Thread(target=self._run, name=f"fill {volume.name}", daemon=True)

    @property
    def volume(self) -> Volume:
        return replace(self._volume, transfer=self._transfer)

    def _run(self) -> None:
        while (fault := self._try()) is not None:
            failures = self._transfer.failures + 1
            self._transfer = replace(
                self._transfer, running=False, percent=None, failures=failures, failure=fault
            )
            self._wake()
            quick = fault.waiting and failures < FAILURES_TO_STALL
            slow = min(_SLOW_RETRY * 2 ** min(failures - 1, 10), _SLOWEST_RETRY)
            if self.cancel.wait(_QUICK_RETRY * failures if quick else slow):
                break
        self.finished = True
        self._wake()

    def _try(self) -> Fault | None:
        self._last_turn = 0
        try:
            self._work(self._on_progress, self.cancel)
        except Cancelled:
            pass
        except Fault as fault:
            return Fault(fault.reason, fault.message, waiting=fault.waiting)  # without its frames
        except Exception as bug:
            log.exception("filling %s failed", self._volume.name)
            message = f"nodesmith failed with {type(bug).__name__}; please report it with the log"
            return Fault(Reason.INTERNAL_ERROR, message)
        finally:
            self._seats.leave(self)
        return None

    def _on_progress(self, progress: Progress) -> None:
        last = progress.done == progress.total
        self._transfer = replace(
            self._transfer,
            stage="Finishing" if last else "Copying",
            running=True,
            done=max(progress.done, self._transfer.done),
            percent=100 * progress.done / progress.total if progress.total else None,
        )
        if last or time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_SECONDS
            self._wake()
        if not last and abs(progress.done - self._last_turn) >= _BYTES_A_TURN:
            self._last_turn = progress.done
            self._seats.wait_for_one(self, self.cancel)


class Jobs:
    """Called only from the event loop, and never at once for one owner."""

    def __init__(self) -> None:
        self._jobs: dict[Key, _Job] = {}
        self._seats = Seats(BUSY_AT_ONCE)

    def unfinished(self, owner: Key) -> Volume | None:
        job = self._jobs.get(owner)
        return job.volume if job and not job.finished else None

    async def ensure(
        self, volume: Volume, wanted: object, work: Work, wake: Callable[[], None]
    ) -> Volume:
        """Starts over at once when `wanted`, which is whatever the work depends on, changes."""
        assert volume.owner is not None
        job = self._jobs.get(volume.owner)
        if job is None or job.wanted != wanted:
            await self.stop(volume.owner)
            job = self._jobs[volume.owner] = _Job(volume, wanted, work, self._seats, wake)
            job.thread.start()
        elif job.finished:  # perhaps only since the caller looked, so have it look again first
            del self._jobs[volume.owner]
            wake()
        return job.volume

    async def stop(self, owner: Key | None = None) -> None:
        owners = [key for key in self._jobs if owner in (None, key)]
        jobs = [self._jobs.pop(key) for key in owners]
        for job in jobs:
            job.cancel.set()
        for job in jobs:
            await asyncio.to_thread(job.thread.join)
