"""How old the evidence in a store is, when nothing is renewing it."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from nodesmith.api.kinds import LEASE, OPERATOR_LEASE, Key
from nodesmith.explain.archive import ArchiveStore
from nodesmith.formats.duration import format_age, format_time, parse_time
from nodesmith.store.protocol import Forbidden, Store
from nodesmith.store.sqlite.runner import has_runner, last_checked
from nodesmith.store.sqlite.store import SqliteStore

_LEASE_GRACE = 120.0  # well past a change of leader, and past ordinary clock skew


@dataclass(frozen=True)
class Freshness:
    now: float  # for an archive, when it was gathered
    last_renewed: float | None = None  # None while controllers run, or where that cannot be told

    @classmethod
    async def of(cls, store: Store, install_namespace: str) -> Self:
        now = time.time()
        if isinstance(store, ArchiveStore):
            return cls(store.gathered.moment, store.gathered.last_renewed)
        if isinstance(store, SqliteStore):
            return cls(now, None if has_runner(store.directory) else last_checked(store.directory))
        with suppress(Forbidden):
            lease = await store.get(Key(LEASE, install_namespace, OPERATOR_LEASE))
            renewed = lease["spec"].get("renewTime") if lease else None
            if renewed and now - parse_time(renewed) > _LEASE_GRACE:
                return cls(now, parse_time(renewed))
        return cls(now)

    @property
    def caveat(self) -> str | None:
        if self.last_renewed is None:
            return None
        return f"evidence is {format_age(self.now - self.last_renewed)} old; nothing is renewing it"

    def to_json(self) -> dict[str, str | None]:
        return {
            "evidenceFrom": None if self.last_renewed is None else format_time(self.last_renewed)
        }
