"""A root for one job that only reads, and that asks about the same paths again and again."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from nodesmith.agent.root import Located, Root
from nodesmith.config.linux.plan import Entry

T = TypeVar("T")

_DEEPEST = 32  # `locate` calls itself for each directory above


class RootSnapshot(Root):
    """Asks the disk each question once, and nothing about what would lie in a missing directory."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._places: dict[str, Located] = {}
        self._answers: dict[tuple[object, str], Any] = {}

    def locate(self, path: str) -> Located:
        if path not in self._places:
            self._places[path] = self._in_missing_directory(path) or self._follow(path)
        return self._places[path]

    def read(self, path: str) -> Entry | None:
        return None if self._in_missing_directory(path) else self._once(Root.read, path)

    def stat(self, path: str) -> os.stat_result | None:
        return None if self._in_missing_directory(path) else self._once(Root.stat, path)

    def names(self, path: str) -> list[str] | None:
        return self._once(Root.names, path) if self.locate(path).is_directory else None

    def canonical(self, path: str) -> str:
        place = self._in_missing_directory(path)
        return place.path if place else super().canonical(path)

    def forget(self) -> None:
        self._places, self._answers = {}, {}

    def _follow(self, path: str) -> Located:
        return super().locate(path)

    def _ask(self, question: Callable[[Root, str], T], path: str) -> T:
        return question(self, path)

    def _once(self, question: Callable[[Root, str], T], path: str) -> T:
        if (question, path) not in self._answers:
            self._answers[question, path] = self._ask(question, path)
        answer: T = self._answers[question, path]
        return answer

    def _in_missing_directory(self, path: str) -> Located | None:
        directory, _, name = path.rpartition("/")
        if directory and name not in ("", ".", "..") and path.count("/") <= _DEEPEST:
            with suppress(OSError):  # following the whole path fails too, and names it
                if not (above := self.locate(directory)).is_directory:
                    return Located(f"{above.path}/{name}", is_directory=False)
        return None
