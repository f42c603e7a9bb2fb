"""One pool's view of a namespace's Hosts, kept up to date one change at a time."""

import math
from collections import Counter
from dataclasses import replace
from typing import Self

from nodesmith.api.base import Selector
from nodesmith.api.kinds import HOST, Json, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import RenderedConfig
from nodesmith.api.revision_names import pool_of
from nodesmith.api.rollout import HostPool
from nodesmith.config.controlplane.pool import one_at_a_time
from nodesmith.formats.terminal import some
from nodesmith.pools.inplace.disruption import Moves
from nodesmith.pools.inplace.host_revisions import HostRevisions
from nodesmith.pools.inplace.member import course_of, has_arrived, member_of
from nodesmith.pools.inplace.membership import Selectors, pools_of
from nodesmith.pools.inplace.nodes import node_ready_since
from nodesmith.pools.rollout.members import Member, Members, MemberState
from nodesmith.store.reader import Reader

_MOST_WARNINGS = 10
_DEFAULT_POLICY = HostPool(selector=Selector()).host_policy


class PoolHosts:
    def __init__(self, pool: NodePool, selectors: Selectors) -> None:
        assert pool.spec.hosts, "not a host pool"
        self._pool = pool.key
        self._version = pool.metadata.uid, pool.metadata.generation
        self._selectors = selectors
        self._limit = pool.spec.rollout.max_unavailable or 1
        self.policy = pool.spec.hosts.host_policy
        self.members = Members()
        self.contested: dict[str, list[str]] = {}  # hosts that other pools select as well
        self.lacking_policy: set[str] = set()
        self.released: set[str] = set()  # revisions that lost their last host
        self.objects: dict[str, Json] = {}  # of the members
        self.version = object()  # another one whenever a member comes, goes or is labelled
        self.recalled: dict[str, tuple[object, HostRevisions]] = {}
        # Where the members are headed, and the last good revision.
        self.goal: HostRevisions | None = None
        self.good: HostRevisions | None = None
        self.moves = Moves()
        self._warnings: dict[str, list[str]] = {}  # by host
        self._unplaced: dict[str, Member] = {}  # changed since `place` last ran
        self._reported: dict[str, str] = {}
        self._unheard: set[str] = set()  # no revision is known, and a report is not overdue
        self._singly: dict[str, bool] = {}  # by revision
        self._control_planes: set[str] = set()  # of Talos
        self._running: Counter[str] = Counter()
        self._nodes: set[str] = set()  # those that the pool selects
        self._nodes_ready_since: dict[str, float] = {}
        # Over every host, since one that has left the pool keeps its revision.
        self._uses: Counter[str] = Counter()
        self._revisions: dict[str, set[str]] = {}

    @property
    def size(self) -> int:
        return len(self.objects) + len(self.contested)

    @property
    def revisions_in_use(self) -> set[str]:
        return set(self._uses)

    @property
    def awaits_a_first_report(self) -> bool:
        """Whether a Host that was made anew may yet turn out to run one of the revisions."""
        return bool(self._unheard or (self._nodes and not self.size))

    @property
    def warnings(self) -> list[str]:
        """Its hosts' warnings, each once, and no more than a status should hold."""
        hosts: dict[str, list[str]] = {}
        for name, warnings in sorted(self._warnings.items()):
            for warning in warnings:
                hosts.setdefault(warning, []).append(f"host/{name}")
        return [f"{some(names)}: {warning}" for warning, names in hosts.items()][:_MOST_WARNINGS]

    @property
    def conflict(self) -> Fault | None:
        if not self.contested:
            return None
        host, pools = min(self.contested.items())
        return Fault(
            Reason.POOL_CONFLICT,
            f"host/{host} is selected by pools {' and '.join(pools)}, so it keeps the revision "
            "that it has",
            "change its labels or a spec.hosts.selector until only one pool selects it",
            subject=Key(HOST, self._pool.namespace, host),
        )

    async def budget(self, reader: Reader) -> int:
        """Counts how many may change at once. A percentage rounds down, but never below one."""
        for name in self._running.keys() - self._singly.keys():
            held = await reader.get(RenderedConfig, self._pool.namespace, name)
            self._singly[name] = bool(held and one_at_a_time(held.spec.config))
        singly = self._control_planes or (self.goal and self.goal.singly)
        if singly or any(map(self._singly.get, self._running)):
            return 1
        limit = self._limit
        return max(self.size * int(limit[:-1]) // 100 if isinstance(limit, str) else limit, 1)

    def is_for(self, pool: NodePool, selectors: Selectors) -> bool:
        version = pool.metadata.uid, pool.metadata.generation
        return version == self._version and selectors == self._selectors

    async def fill(self, reader: Reader) -> Self:
        for host in await reader.list_raw(HOST, self._pool.namespace):
            self.update(host["metadata"]["name"], host)
        return self

    async def node_without_host(self, reader: Reader) -> Fault | None:
        """Finds a selected Node whose Host is yet to be made, as that may be refused for good."""
        for name in sorted(self._nodes.difference(self.objects)):
            if not await reader.entry(Key(HOST, self._pool.namespace, name)):
                fix = "if this lasts, the operator's log says why it cannot create one"
                return Fault(Reason.ROLLING_OUT, f"node/{name} has no Host yet", fix, waiting=True)
        return None

    def update_node(self, name: str, node: Json | None) -> None:
        self._nodes.discard(name)
        if node and self._pool.name in pools_of(node, self._selectors):
            self._nodes.add(name)
        if ready_since := node_ready_since(node):
            self._nodes_ready_since[name] = ready_since
        else:
            self._nodes_ready_since.pop(name, None)
        if host := self.objects.get(name):
            self.update(name, host)

    def update(self, name: str, host: Json | None) -> None:
        """Takes in a change. `members` shows it after the next `place`."""
        self.members.discard(name)
        self.moves.discard(name)
        self._unplaced.pop(name, None)
        self.contested.pop(name, None)
        self._warnings.pop(name, None)
        self.lacking_policy.discard(name)
        self._control_planes.discard(name)
        self._unheard.discard(name)
        _forget(self._running, {self._reported.pop(name, "")})
        before = self.objects.pop(name, None)
        member = self._member(host) if host else None
        self._hold(name, member.revisions if member else set())
        pools = pools_of(host, self._selectors) if host else []
        if host and member and pools == [self._pool.name]:
            self._unplaced[name], self.objects[name] = member, host
            if warnings := (host.get("status") or {}).get("warnings"):
                self._warnings[name] = warnings
            if member.in_etcd:
                self._control_planes.add(name)
            is_due = member.state is MemberState.SILENT and member.fault and member.fault.waiting
            if is_due and not member.revisions:
                self._unheard.add(name)
            if member.reported:
                self._reported[name] = member.reported
                self._running[member.reported] += 1
            if not self.policy.items() <= (_DEFAULT_POLICY | (host.get("spec") or {})).items():
                self.lacking_policy.add(name)
        elif self._pool.name in pools:
            self.contested[name] = pools
        if _labels(before) != _labels(self.objects.get(name)):
            self.version = object()

    async def cover(self, reader: Reader, pool: NodePool, revisions: HostRevisions) -> None:
        await revisions.cover(reader, pool, self.objects, self.version)

    def place(self, goal: HostRevisions, good: HostRevisions | None) -> None:
        """Tells the rollout where each host that changed stands. Both must cover the hosts."""
        if (goal, good) != (self.goal, self.good):
            self.goal, self.good, self.moves = goal, good, Moves()
            self._unplaced = {name: self._member(host) for name, host in self.objects.items()}
        for name, member in self._unplaced.items():
            wanted = goal.of(self.objects[name])
            # The goal comes last, so that it wins where both have the same part.
            parts = {each.of(self.objects[name]): each.name for each in (good, goal) if each}
            kept = good.before_withdrawal(self.objects[name]) if good else None
            same = good is not None and good.name != goal.name and len(parts) == 1
            placed = replace(
                member,
                target_of=parts.get(member.target, ""),
                reported_of=parts.get(member.reported, ""),
                unchanged=same and not (good and good.is_new_for(self.objects[name])),
                joining=self.is_joining(self.objects[name]),
                trusting=member.target == kept and kept not in parts,
            )
            self.members.put(placed)
            # A Host that was made anew names no revision, but its machine may run one.
            made_anew = not member.target and good and member.reported not in ("", wanted)
            if made_anew or (member.desired and member.target != wanted):
                gets_good = placed.joining or placed.trusting or member.target in parts
                obj = {**self.objects[name], "spec": self.policy}
                self.moves.put(member, wanted, obj, gets_good=gets_good)
        self._unplaced.clear()

    def prove(self, revision: str) -> bool:
        """Whether the hosts that still have the revision are Ready on it, and none lacks one."""
        hosts = self.objects.items()
        runs = {name: course_of(host)[0] or self._reported.get(name) for name, host in hosts}
        kept = [host for name, host in hosts if runs[name] == revision]
        healthy = (
            has_arrived(host, node_ready=self._ready_since(host) < math.inf) for host in kept
        )
        lacking = (runs[name] != revision and self.is_joining(host) for name, host in hosts)
        return bool(kept) and all(healthy) and not any(lacking)

    def is_joining(self, host: Json) -> bool:
        """Whether this pool has yet to give the host a revision."""
        desired = (host.get("spec") or {}).get("desiredRevision")
        return not desired or pool_of(desired) not in (self._pool.name, "")

    def _ready_since(self, host: Json) -> float:
        return self._nodes_ready_since.get(host["metadata"]["name"], 0.0)

    def _member(self, host: Json) -> Member:
        since = self._ready_since(host)
        member = member_of(host, node_ready=since < math.inf)
        return replace(member, healthy_since=max(member.healthy_since, since))

    def _hold(self, host: str, revisions: set[str]) -> None:
        before = self._revisions.pop(host, set())
        if revisions:
            self._revisions[host] = revisions
        self._uses.update(revisions)
        _forget(self._uses, before)
        self.released -= revisions
        self.released |= {name for name in before if name not in self._uses}


def _forget(counts: Counter[str], names: set[str]) -> None:
    """Counts each name down, without visiting the others as `-=` would."""
    for name in names:
        counts[name] -= 1
        if counts[name] <= 0:
            del counts[name]


def _labels(host: Json | None) -> Json | None:
    return (host["metadata"].get("labels") or {}) if host else None
