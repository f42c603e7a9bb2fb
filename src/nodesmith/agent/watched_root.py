"""A root that can tell, without reading again, whether all that was read from it still holds."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from nodesmith.agent.root import Located, Root
from nodesmith.agent.root_snapshot import RootSnapshot

T = TypeVar("T")

_CLOCK_TICK_NS = 50_000_000

_Stamp = tuple[int, int, int] | None


class WatchedRoot(RootSnapshot):
    """Notes where each path led, and the state of each file and directory before it was read."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._began = time.time_ns()
        self._followed: dict[str, Located | None] = {}  # None where that failed
        self._stamps: dict[str, _Stamp] = {}

    def has_changed(self) -> bool:
        # A file that was written just before it was read may change again and keep its times.
        recent = self._began - _CLOCK_TICK_NS
        return any(
            self._stamp(path) != stamp or (stamp and stamp[0] > recent)
            for path, stamp in self._stamps.items()
        ) or any(self._leads_to(path) != place for path, place in self._followed.items())

    def _follow(self, path: str) -> Located:
        place = None
        try:
            place = super()._follow(path)
        finally:
            self._followed.setdefault(path, place)
        return place

    def _ask(self, question: Callable[[Root, str], T], path: str) -> T:
        entry = self.canonical(path) if question is Root.read else self.resolve(path)
        if entry not in self._stamps:
            self._stamps[entry] = self._stamp(entry)
        return question(self, path)

    def _stamp(self, path: str) -> _Stamp:
        try:
            found = os.lstat(f"{self.directory}{path}")
        except OSError:
            return None
        return found.st_ctime_ns, found.st_ino, found.st_size

    def _leads_to(self, path: str) -> Located | None:
        try:
            return super()._follow(path)
        except OSError:
            return None


class LastResult(Generic[T]):
    """Keeps what was worked out from a root's files, until they or the other inputs change."""

    def __init__(self, root: Root) -> None:
        self._directory = root.directory
        self._last: tuple[object, WatchedRoot, T] | None = None

    def get(self, inputs: object, work_out: Callable[[Root], T]) -> T:
        """`work_out` must read only through the root that it is given."""
        if self._last is None or self._last[0] != inputs or self._last[1].has_changed():
            root = WatchedRoot(self._directory)
            self._last = inputs, root, work_out(root)
            root.forget()  # whatever in the result still reads through it sees the disk afresh
        return self._last[2]
