"""Random edits, reverts, failures and restarts break no promise, and a planted bug does.

NODESMITH_SEQUENCES sets how many are played. `python -m tests.simulation` plays them too.
"""

import math
import os
import re
from dataclasses import replace

import pytest

from nodesmith.agent.applier import Applier
from nodesmith.images import drift, golden, pruning
from nodesmith.images.files import disks
from nodesmith.pools.clusterapi import delivery, readiness
from nodesmith.pools.clusterapi import members as talos_pools
from nodesmith.pools.inplace.pool_hosts import PoolHosts
from nodesmith.runtime.loop import Loop
from tests.simulation import world
from tests.simulation.hosts import ClusterHosts, LocalHosts
from tests.simulation.images import ClusterImages, LocalImages
from tests.simulation.sequences import SCENES, play
from tests.simulation.talos import TalosPool

SEQUENCES = int(os.environ.get("NODESMITH_SEQUENCES", "50"))


def seeds(scene, below):
    return range(SCENES.index(scene), below, len(SCENES))


@pytest.mark.timeout(300 + SEQUENCES)
@pytest.mark.parametrize("scene", SCENES)
def test_no_sequence_breaks_a_promise(scene):
    for seed in seeds(scene, SEQUENCES):
        assert play(seed).tally["passes"]


RARE = {
    "an edit and its revert arrive in one listing": 6970,
    "a clone finishes, and the cache has yet to show it": 7558,
    "a catalog goes before its golden does": 1384,
    "the cache lacks a new machine": 724,
}


@pytest.mark.parametrize("race", RARE)
def test_a_rare_race_breaks_no_promise(race):
    assert play(RARE[race]).tally["passes"]


@pytest.mark.parametrize("seed", range(len(SCENES)))
def test_a_seed_replays_the_same_steps_at_the_same_moments(seed):
    first, again = (play(seed) for _ in range(2))
    unnamed = [[re.sub(r"-[0-9a-f]{10}", "", line) for line in one.log] for one in (first, again)]
    assert unnamed[0] == unnamed[1] and first.tally == again.tally


def answering(value):
    async def answer(*_):
        return value

    return answer


def discarding_the_replaced(subject, volumes):
    decision = drift.decide_golden(subject, volumes)
    replaced = tuple(one for one in volumes if one.filled and one is not decision.serving)
    return replace(decision, discard=decision.discard + replaced)


def going_by_counts(fleet, blueprint, **options):
    found = readiness.assess(fleet, blueprint, **options)
    return replace(found, complete=sum(one.healthy for one in fleet.members) == found.wanted)


def growing_afresh(path, size):
    os.truncate(path, 4096)
    os.truncate(path, size)


BUGS = {
    "an agent writes nothing": (
        (LocalHosts, world.READY_IS_TRUE),
        (Applier, "_commit", lambda self, changes, ledger, *_: ledger),
    ),
    "old machines count as updated": (
        (TalosPool, world.READY_IS_TRUE),
        (talos_pools, "assess", going_by_counts),
    ),
    "the budget is ignored": (
        (ClusterHosts, world.BUDGET_HOLDS),
        (PoolHosts, "budget", answering(3)),
    ),
    "hosts do not hold their revisions": (
        (LocalHosts, world.USED_IS_KEPT),
        (PoolHosts, "revisions_in_use", set()),
    ),
    "MachineSets do not hold their templates": (
        (TalosPool, world.USED_IS_KEPT),
        (delivery, "by_template", lambda group: ()),
    ),
    "a replaced golden goes at once": (
        (TalosPool, world.USED_IS_KEPT),
        (golden, "decide_golden", discarding_the_replaced),
    ),
    "prune ignores catalogs": (
        (LocalImages, world.USED_IS_KEPT),
        (pruning, "is_listed", answering(False)),
    ),
    "growing a disk empties it": (
        (LocalImages, world.DATA_IS_KEPT),
        (disks, "grow_disk", growing_afresh),
    ),
    "a failed pass is not tried again": (
        (ClusterImages, world.CONVERGES),
        (Loop, "_back_off", lambda *_: math.inf),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_breaks_its_promise_and_the_seed_and_steps_are_told(bug, monkeypatch):
    (scene, promise), planted = BUGS[bug]
    monkeypatch.setattr(*planted)

    with pytest.raises(world.Broken) as caught:
        for seed in seeds(scene, 2000):
            play(seed)

    assert caught.value.promise == promise
    (told,) = caught.value.__notes__
    assert told.startswith(f"seed {seed}, {scene.__name__}") and "BROKEN" in told
