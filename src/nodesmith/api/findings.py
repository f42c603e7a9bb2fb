"""A root cause, with the chain of objects that leads to it."""

from dataclasses import dataclass, replace
from typing import Self

from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Reason


@dataclass(frozen=True)
class Link:
    """One object on the way to a cause, and what it shows in a few words."""

    key: Key
    seen: str


@dataclass(frozen=True)
class Finding:
    """Like causes are grouped by reason, cause and fix, so keep one machine's name out of those."""

    reason: Reason
    cause: str
    fix: str = ""  # empty where the cause already ends with it
    chain: tuple[Link, ...] = ()  # outermost first
    waiting: bool = False  # work in progress, not a fault

    def under(self, key: Key, seen: str) -> Self:
        return replace(self, chain=(Link(key, seen), *self.chain))
