"""Decides which of a policy's pools may take the change that each asks for.

A pool is let through on what earlier pools have recorded as soaked, and never on their silence. So
a pool that has yet to notice an edit holds later stages back, however Ready it looks.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from nodesmith.api.conditions import Health, State, input_hash
from nodesmith.api.kinds import MACHINE_CONFIG, Key
from nodesmith.api.machineconfig import LayerReach
from nodesmith.api.rolloutpolicy import PoolStage, Stage, StageRequest

ABSENT = input_hash(None)

Inputs = Mapping[str, str]  # the hash of each input, by its full name


@dataclass(frozen=True)
class StagedPool:
    """All that a policy knows about one pool."""

    key: Key
    labels: dict[str, str]
    health: Health
    uses: frozenset[str]  # the inputs that it has read, or is sure to
    record: PoolStage | None  # None until it has noticed a policy
    has_turn: bool  # it counts towards maxConcurrent

    @property
    def request(self) -> StageRequest | None:
        return self.record.request if self.record else None

    @property
    def soak_until(self) -> str | None:
        """When its soak ends, if it is Ready and waits for nothing else."""
        return self.record.soak_until if self.record and self.health.state is State.READY else None


class LayerVersion(NamedTuple):
    reach: LayerReach
    hash: str


class WaitFor(Enum):
    REPAIR = auto()  # a pool of an earlier stage is stalled, or stalled pools have every turn
    ROLLOUT = auto()  # an earlier stage has yet to roll the input out
    SOAK = auto()
    TURN = auto()  # its own stage is at maxConcurrent
    REQUEST = auto()  # the pool asks for a layer that has changed again since


@dataclass(frozen=True)
class StageWait:
    what: WaitFor
    stage: Stage  # the one that is waited for
    input: str
    pool: StagedPool | None = None  # the one that will take longest


def changed_inputs(before: Inputs, now: Inputs) -> dict[str, str]:
    """The new hash of each input that differs. Only a layer's edit takes another input away."""
    dropped = {name: ABSENT for name in before if is_layer(name)}
    return {
        name: new for name, new in {**dropped, **now}.items() if before.get(name, ABSENT) != new
    }


def stage_waits(
    stages: Sequence[tuple[Stage, Sequence[StagedPool]]],
    layers: Mapping[str, LayerVersion],
    install_namespace: str,
) -> dict[Key, StageWait | None]:
    """Answers each pool that has a request. None lets it through.

    `layers` has all those in the install namespace, and in each namespace that a request names.
    """
    evidence = _Evidence(layers, install_namespace)

    @cache
    def wait_at(place: int, name: str, wanted: str) -> StageWait | None:
        return evidence.wait_for(*stages[place], name, wanted)

    answers: dict[Key, StageWait | None] = {}
    for place, (stage, pools) in enumerate(stages):
        asking = [(pool, pool.request) for pool in pools if pool.request]
        asking.sort(key=lambda pair: (pair[1].since, pair[0].key))
        versions = {change for _, asked in asking for change in asked.changed.items()}
        turns: Counter[str] = Counter()
        # One that has a turn keeps it, but a later edit may put several on one input.
        crowded = {}
        stuck: dict[str, list[StagedPool]] = defaultdict(list)
        for pool, asked in asking if stage.max_concurrent else ():
            if pool.has_turn:
                due = sorted(
                    {
                        *asked.changed,
                        *evidence.still_due(pool, versions),
                        *evidence.uncovered(pool, versions),
                    }
                )
                crowded[pool.key] = _no_room(stage, turns, due)
                turns.update(due)
                for one in due if pool.health.state is State.STALLED else ():
                    stuck[one].append(pool)
        for pool, asked in asking:
            changes = sorted(asked.changed.items())
            stale = (name for name, wanted in changes if evidence.is_stale(pool, name, wanted))
            if name := next(stale, None):
                answers[pool.key] = StageWait(WaitFor.REQUEST, stage, name)
                continue
            earlier = (wait_at(before, *change) for before in range(place) for change in changes)
            wait = min(filter(None, earlier), key=lambda one: one.what.value, default=None)
            if wait is None and not pool.has_turn:
                brought = [*sorted(asked.changed), *evidence.uncovered(pool, versions)]
                wait = _take_turn(stage, pool, turns, brought)
                if wait and len(stuck[wait.input]) >= (stage.max_concurrent or math.inf):
                    wait = replace(wait, what=WaitFor.REPAIR, pool=stuck[wait.input][0])
            answers[pool.key] = wait or crowded.get(pool.key)
    return answers


def _take_turn(
    stage: Stage, pool: StagedPool, turns: Counter[str], names: list[str]
) -> StageWait | None:
    """Counts by input, so that a tenant's own change takes no turn from anyone else's."""
    if stage.max_concurrent and pool.health.state is State.STALLED:
        return StageWait(WaitFor.TURN, stage, names[0])  # it could not use one, and would keep it
    if not (wait := _no_room(stage, turns, names)):
        turns.update(names)
    return wait


def _no_room(stage: Stage, turns: Counter[str], names: list[str]) -> StageWait | None:
    full = (name for name in names if turns[name] >= (stage.max_concurrent or math.inf))
    return next((StageWait(WaitFor.TURN, stage, name) for name in full), None)


@dataclass(frozen=True)
class _Evidence:
    layers: Mapping[str, LayerVersion]
    install_namespace: str

    def is_stale(self, pool: StagedPool, name: str, wanted: str) -> bool:
        return is_layer(name) and self._layer_for(pool, name) != wanted

    def still_due(self, pool: StagedPool, versions: set[tuple[str, str]]) -> Iterator[str]:
        """Those of the inputs that the pool may be about to ask for."""
        recorded = pool.record.inputs if pool.record else {}
        for name, wanted in versions:
            if is_layer(name):
                if self._layer_for(pool, name) != recorded.get(name, ABSENT):
                    yield name
            elif name in pool.uses and recorded.get(name) != wanted:
                yield name

    def uncovered(self, pool: StagedPool, versions: set[tuple[str, str]]) -> list[str]:
        """Those of the layers that the pool has on record, and may only now begin to run."""
        recorded = pool.record.inputs if pool.record else {}
        had = (name for name, wanted in versions if recorded.get(name) == wanted)
        return sorted(
            name for name in had if is_layer(name) and self._may_have_been_hidden(pool, name)
        )

    def wait_for(
        self, stage: Stage, pools: Sequence[StagedPool], name: str, wanted: str
    ) -> StageWait | None:
        """What a stage has yet to do with one version of one input."""
        unproved = []
        for pool in pools:
            recorded = pool.record.inputs.get(name, ABSENT) if pool.record else ABSENT
            if is_layer(name):
                due = self._layer_for(pool, name)
            else:
                due = wanted if name in pool.uses or recorded != ABSENT else ABSENT
            if due == recorded == ABSENT and (pool.record or name not in pool.uses):
                continue
            if pool.health.state is State.STALLED:
                return StageWait(WaitFor.REPAIR, stage, name, pool)
            soaked = pool.record and pool.record.soaked and recorded == due
            if not soaked or self._may_have_been_hidden(pool, name):
                unproved.append(pool)
        if rolling := next((pool for pool in unproved if not pool.soak_until), None):
            return StageWait(WaitFor.ROLLOUT, stage, name, rolling)
        last = max(unproved, key=lambda pool: pool.soak_until or "", default=None)
        return StageWait(WaitFor.SOAK, stage, name, last) if last else None

    def _may_have_been_hidden(self, pool: StagedPool, name: str) -> bool:
        """Whether the input soaked beside a shared layer that has changed or gone since.

        That layer may have overridden it, and then no machine has run what it says.
        """
        homes = self.install_namespace, name.split("/")[1]
        return any(
            is_layer(other) and other.split("/")[1] in homes and self._layer_for(pool, other) != was
            for other, was in (pool.record.inputs.items() if pool.record else ())
        )

    def _layer_for(self, pool: StagedPool, name: str) -> str:
        """The hash that the pool will record for a layer, once it has caught up."""
        layer, (_, namespace, pool_name) = self.layers.get(name), pool.key
        if layer and layer.reach.reaches(namespace, pool_name, pool.labels, self.install_namespace):
            return layer.hash
        return ABSENT


def is_layer(name: str) -> bool:
    return name.startswith(f"{MACHINE_CONFIG.name}/")
