"""Who vouches for the statuses in a store, and how long ago they last did."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from nodesmith.api.agents import heartbeat_name
from nodesmith.api.hints import hint
from nodesmith.api.kinds import HOST, LEASE, OPERATOR, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_age, format_time
from nodesmith.runtime.leases import Renewal, silent_operator
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Forbidden, Selection, Store
from nodesmith.store.sqlite.runner import NOTE_SECONDS, has_runner, last_checked, last_holder
from nodesmith.store.sqlite.store import SqliteStore

if TYPE_CHECKING:
    from nodesmith.explain.archive import Gathered
    from nodesmith.store.kube.store import KubeStore

_LONGEST_HAND_OVER = 15.0  # seconds that a command waits for a standby to take the Lease
_FROZEN_AFTER = 6 * NOTE_SECONDS


@dataclass(frozen=True)
class Freshness:
    now: float  # by the store's clock; for an archive, when it was gathered
    renewing: bool | None = True  # None: we may not read the operator's Lease
    last_renewed: float | None = None  # set only while nothing is renewing
    author: str = ""  # who renewed last, if that is known
    # Set if an operator or agent should be running. A local store may do without one.
    stopped: Fault | None = None
    frozen: bool = False  # that agent still holds the store's lock, so nothing can take over
    silent_agents: Mapping[Key, float] = field(default_factory=dict)  # each Host's last heartbeat

    @classmethod
    async def of(cls, store: Store, install_namespace: str, *, patient: bool = True) -> Self:
        """While a standby may yet take over, it waits to see if `patient`, and else assumes so."""
        if isinstance(store, SqliteStore):
            return cls._on_machine(store.directory)
        from nodesmith.explain.archive import ArchiveStore

        if isinstance(store, ArchiveStore):
            return cls._as_gathered(store.gathered)
        client = cast("KubeStore", store).client
        # An operator that a restore has stopped still renews its Lease. Only a list tells of that.
        if not client.history.is_trusted(LEASE):
            with suppress(Forbidden):
                await store.list(Selection(LEASE, install_namespace, name=OPERATOR))
        client.history.require_current()
        clock = client.now
        give_up = time.monotonic() + _LONGEST_HAND_OVER
        while True:
            try:
                renewal = await _operator_renewal(store, install_namespace)
            except Forbidden:
                return cls(clock(), None)
            now = clock()
            handing_over = renewal and now < renewal.handed_over_by
            if (renewal and renewal.is_held(now)) or (handing_over and not patient):
                return cls(now)
            if not handing_over or time.monotonic() > give_up:
                break
            await asyncio.sleep(0.5)
        fault = silent_operator(install_namespace, renewal, now)
        moment, holder = (renewal.moment, renewal.holder) if renewal else (None, "")
        return cls(now, False, moment, holder, fault)

    @classmethod
    def _on_machine(cls, state: Path) -> Self:
        now = time.time()
        running = has_runner(state)
        moment, agent = last_checked(state)
        if running:
            silence = now - moment if moment else 0
            if not agent or silence < _FROZEN_AFTER or last_holder(state) != agent:
                return cls(now)
            seen = f"the agent is frozen: {agent} last reported {format_age(silence)} ago"
            fix = hint(
                "restart it; if systemd runs it, use {}", "systemctl", "restart", "nodesmith-agent"
            )
            return cls(
                now, False, moment, agent, Fault(Reason.AGENT_SILENT, seen, fix), frozen=True
            )
        if not (moment and agent):
            return cls(now, False, moment)
        seen = f"no agent is running: {agent} last reported {format_age(now - moment)} ago"
        fix = hint(
            "start it again; if systemd runs it, use {}", "systemctl", "start", "nodesmith-agent"
        )
        return cls(now, False, moment, agent, Fault(Reason.AGENT_SILENT, seen, fix))

    @classmethod
    def _as_gathered(cls, gathered: "Gathered") -> Self:
        evidence, stopped = gathered.evidence, None
        if cause := evidence.get("cause"):
            stopped = Fault(Reason.read(cause["reason"]), cause["seen"], cause["fix"])
        renewing = evidence.get("renewing", gathered.last_renewed is None)
        author = evidence.get("by", "")
        return cls(gathered.moment, renewing, gathered.last_renewed, author, stopped)

    async def with_agents(self, store: Store, faults: Iterable[Fault]) -> Self:
        """Adds the last heartbeat of each agent that the faults call silent."""
        silent = (fault for fault in faults if fault.reason is Reason.AGENT_SILENT)
        subjects = {key for one in silent for key in (one.subject, *(k for k, _ in one.chain))}
        leases = await heartbeats(store, filter(None, subjects))
        moments = {host: Renewal.of(lease).moment for host, lease in leases.items()}
        return replace(self, silent_agents=moments)

    @property
    def lapsed(self) -> bool:
        """Whether a process that should vouch for what is shown has stopped."""
        return bool(self.stopped or self.silent_agents)

    @property
    def is_dormant(self) -> bool:
        """Whether it is a local store that has no agent, and that no command is working on."""
        return self.renewing is False and not self.stopped

    @property
    def caveat(self) -> str | None:
        """What limits the evidence, without being a fault."""
        if self.renewing is None:
            return "cannot tell whether the operator runs, as you may not read its Lease"
        if self.last_renewed is None or self.stopped:
            return None
        return f"evidence is {format_age(self.now - self.last_renewed)} old; nothing is renewing it"

    def to_json(self) -> Json:
        stopped = self.stopped
        details = {
            "by": self.author,
            "cause": stopped
            and {"reason": str(stopped.reason), "seen": stopped.seen, "fix": stopped.fix},
            "silentAgents": [
                host.to_json() | {"evidenceFrom": format_time(moment)}
                for host, moment in self.silent_agents.items()
            ],
        }
        return {
            "evidenceFrom": None if self.last_renewed is None else format_time(self.last_renewed),
            "evidence": {"renewing": self.renewing} | {k: v for k, v in details.items() if v},
        }


async def heartbeats(store: Store, keys: Iterable[Key]) -> dict[Key, Json]:
    """Reads the Lease of each Host among the keys, if it has one that we may read."""
    names = {
        key: Key(LEASE, key.namespace, heartbeat_name(key.name))
        for key in sorted(keys)
        if key.kind == HOST
    }
    leases = await read_all(store, names.values())
    return {host: lease for host, name in names.items() if (lease := leases.get(name))}


async def _operator_renewal(store: Store, namespace: str) -> Renewal | None:
    lease = await store.get(Key(LEASE, namespace, OPERATOR))
    if lease:
        return Renewal.of(lease)
    with suppress(Forbidden):  # it may be installed in a namespace that we were not told of
        elsewhere = map(Renewal.of, await store.list(Selection(LEASE, name=OPERATOR)))
        return max(elsewhere, key=lambda renewal: renewal.moment, default=None)
    return None
