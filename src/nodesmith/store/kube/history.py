"""Notices that etcd was restored under an API server that kept running.

Such a server leaves its watches open, and silent. But the operator, each agent and each waiting
command asks for a Lease every few seconds, and a Lease's version never falls otherwise.

From Kubernetes 1.31 on, such a server also answers every list from its cache, which holds what the
restore undid and lacks all that was written since. No request gets past that, so its lists are
refused.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from nodesmith.api.kinds import LEASE, Json, Kind
from nodesmith.store.protocol import Unavailable

log = logging.getLogger(__name__)


class History:
    def __init__(self) -> None:
        self.restores = 0
        self._versions: dict[str, int] = {}  # of Leases, by path
        self._undone: dict[Kind, bool] = {}  # whether the last list that was judged was undone
        self._listeners: list[Callable[[], None]] = []

    async def checked(self, path: str, request: Awaitable[Json]) -> Json:
        """Returns the reply, after comparing it with what was known before the request."""
        known = self._versions.get(path, 0)
        reply = await request
        if reply.get("kind") == LEASE.name:
            version = int(reply["metadata"].get("resourceVersion") or known)
            if version < known:
                self._went_back(known, version)
            self._versions[path] = version
        return reply

    def is_trusted(self, kind: Kind) -> bool:
        return self._undone.get(kind) is False

    def judge(self, kind: Kind, *, is_undone: bool) -> None:
        """Notes whether a list was at odds with etcd, and refuses it if so."""
        self._undone[kind] = is_undone
        if is_undone:
            self.require_current()

    def require_current(self) -> None:
        if any(self._undone.values()):
            raise Unavailable(
                "etcd was restored, and the API server still lists what that undid",
                "restart every API server",
            )

    @contextmanager
    def on_restore(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def _went_back(self, known: int, version: int) -> None:
        log.warning(
            "the cluster's history went back from version %d to %d, so all is listed again; "
            "after a restore of etcd, restart every API server",
            known,
            version,
        )
        self.restores += 1
        self._versions.clear()
        self._undone.clear()
        for listener in self._listeners:
            listener()
