"""Notices that RBAC keeps refusing what a process needs to keep any status true."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from nodesmith.store.protocol import Denied

_LASTING_SECONDS = 5.0  # a server that has just started refuses what its roles do grant
_FORGOTTEN_SECONDS = 60.0  # whatever is still needed is tried again sooner


class Denials:
    def __init__(self) -> None:
        self._spans: dict[str, tuple[float, float]] = {}  # the first and the latest refusal

    @contextmanager
    def noting(self, action: str) -> Iterator[None]:
        """Notes how the request in the block fares. `action` completes "it may not"."""
        try:
            yield
        except Denied:
            now = time.monotonic()
            self._spans[action] = self._recent().get(action, (now, now))[0], now
            raise
        self._spans.pop(action, None)

    @property
    def lasting(self) -> list[str]:
        spans = sorted(self._recent().items())
        return [action for action, (first, latest) in spans if latest - first >= _LASTING_SECONDS]

    def _recent(self) -> dict[str, tuple[float, float]]:
        since = time.monotonic() - _FORGOTTEN_SECONDS
        return {action: span for action, span in self._spans.items() if span[1] > since}
