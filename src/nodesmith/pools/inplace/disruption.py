"""What a new config would disrupt on one host, given where that host stands."""

from contextlib import suppress
from typing import NamedTuple

from nodesmith.api.kinds import Json
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.config.disruption import Disruption
from nodesmith.config.impact import Impact, impact, with_host_facts
from nodesmith.config.revision import load_revision
from nodesmith.formats.digest import canonical_json
from nodesmith.pools.driver import Pending
from nodesmith.pools.inplace.host_revisions import HostRevisions
from nodesmith.pools.inplace.member import is_silent
from nodesmith.pools.rollout.members import Member, MemberState
from nodesmith.pools.stored_revisions import withdraws_trust
from nodesmith.store.reader import Reader


class _Move(NamedTuple):
    reported: str
    desired: str
    wanted: str
    facts: str  # what the host says that changes cause
    gets_good: bool  # while a change waits, it has or is given the last good revision
    failed: bool


class _Effect(NamedTuple):
    old: NodeConfig | None
    new: NodeConfig
    disruption: Disruption
    keeps_trust: bool  # the host is known to lose no root by it


class Moves:
    """The changes that hosts have yet to go through, with each worked out once."""

    def __init__(self) -> None:
        self._by_host: dict[str, _Move] = {}
        self._hosts: dict[_Move, dict[str, tuple[Member, Json]]] = {}
        self._known: dict[_Move, _Effect] = {}

    def put(self, host: Member, wanted: str, obj: Json, *, gets_good: bool) -> None:
        """`obj` is the Host, with the policy that the pool gives it as its spec."""
        facts = [(obj.get("status") or {}).get(name) for name in ("sideEffects", "drifted")]
        if talos := (obj.get("status") or {}).get("talos"):  # each has a config of its own
            facts = [host.name, talos]
        failed = host.state is MemberState.FAILED
        move = _Move(host.reported, host.desired, wanted, canonical_json(facts), gets_good, failed)
        self._by_host[host.name] = move
        self._hosts.setdefault(move, {})[host.name] = host, obj

    def discard(self, host: str) -> None:
        if move := self._by_host.pop(host, None):
            del self._hosts[move][host]
            if not self._hosts[move]:
                del self._hosts[move]

    async def pending(self, reader: Reader, pool: NodePool, goal: HostRevisions) -> Pending | None:
        for move in self._hosts.keys() - self._known.keys():
            (host, obj), wanted = next(iter(self._hosts[move].values())), move.wanted
            new = await goal.config(reader, pool, wanted)
            found = await host_impact(reader, pool.namespace, host, wanted, new)
            old = await _config(reader, pool.namespace, host.reported or host.desired)
            disruption = with_host_facts(found, old, new, obj).disruption
            keeps_trust = old is not None and not withdraws_trust(old, new)
            self._known[move] = _Effect(old, new, disruption, keeps_trust)
        if not (left := [self._known[move] for move in self._hosts]):
            return None
        disruptive = any(effect.disruption >= Disruption.RESTART for effect in left)
        answering = {
            move: self._known[move]
            for move, hosts in self._hosts.items()
            if not all(is_silent(obj) for _, obj in hosts.values())
        }
        withdrawn = _is_withdrawn(answering)
        return Pending([(one.old, one.new) for one in left if one.old], disruptive, withdrawn)


def _is_withdrawn(moves: dict[_Move, _Effect]) -> bool:
    """Whether no host needs the change itself to lose a root.

    A host that missed a withdrawal gets it with the last good revision, if others run it already.
    After a failure the change may be the cure, without which the withdrawal would not go on.
    """
    behind = {move: effect.new for move, effect in moves.items() if not effect.keeps_trust}
    if not behind or any(move.failed for move in moves):
        return bool(moves) and not behind
    running = {one.old.trust.distrust: one.old for one in moves.values() if one.old}.values()
    return all(
        move.gets_good and any(not withdraws_trust(old, new) for old in running)
        for move, new in behind.items()
    )


async def host_impact(
    reader: Reader, namespace: str, host: Member, revision: str, config: NodeConfig
) -> Impact:
    """Works out the disruption. A host between two revisions may have either, so the worse counts.

    A return to the one that it reports disrupts nothing: a revert must never wait on a drain.
    """
    if host.reported == revision:
        return Impact()
    if config.talos:
        from nodesmith.pools.taloshosts.forecast import recorded_impact  # most pools need no Talos

        if found := await recorded_impact(reader, namespace, host.name, config):
            return found
    starts = dict.fromkeys((host.reported, host.desired or host.reported))
    impacts = [impact(await _config(reader, namespace, start), config) for start in starts]
    return max(impacts, key=lambda found: found.disruption)


async def _config(reader: Reader, namespace: str, revision: str) -> NodeConfig | None:
    """Loads a revision. If it is lost, everything in the new one counts as a change."""
    if revision:
        with suppress(Fault):
            return await load_revision(reader, namespace, revision)
    return None
