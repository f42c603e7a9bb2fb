"""Talos machines that are changed in place keep every promise, and a planted bug does not."""

import pytest

from nodesmith.pools.inplace.pool_hosts import PoolHosts
from nodesmith.pools.taloshosts import changing, converging, following
from nodesmith.pools.taloshosts.controller import TalosHostController
from nodesmith.pools.taloshosts.kubernetes import MachineCluster
from nodesmith.pools.taloshosts.visit import Visit
from tests.simulation import talos_checks as checks
from tests.simulation import world
from tests.simulation.sequences import play
from tests.simulation.talos_hosts import TalosHosts
from tests.simulation.test_sequences import SEQUENCES, answering


@pytest.mark.timeout(300 + SEQUENCES)
def test_no_sequence_on_talos_machines_breaks_a_promise():
    for seed in range(SEQUENCES // 5):
        assert play(seed, TalosHosts).tally["passes"]


def test_a_control_plane_that_rejoins_does_not_block_the_one_whose_turn_it_waits_for():
    assert play(17006286, TalosHosts).tally["passes"]


class ThreePlanes(TalosHosts):
    layouts, budgets = ("cp-1 cp-2 cp-3",), (3,)


class OnePlane(TalosHosts):
    layouts, versions = ("cp-1",), ("v1.13.6",)


# Each has a seed that shows it, so that few sequences are played.
BUGS = {
    "nothing is sent, and no evidence is read": (
        (TalosHosts, 1, world.READY_IS_TRUE),
        [
            (changing, "change_config", answering(None)),
            (converging.evidence, "gather", answering(([], []))),
        ],
    ),
    "etcd is not asked": (
        (ThreePlanes, 28, checks.QUORUM_IS_KEPT),
        [(changing, "require_spare", answering(None))],
    ),
    "control planes take no turns": (
        (ThreePlanes, 4, checks.QUORUM_IS_KEPT),
        [(Visit, "take_turn", answering(None))],
    ),
    "the budget is ignored": (
        (TalosHosts, 1, world.BUDGET_HOLDS),
        [(PoolHosts, "budget", answering(3))],
    ),
    "no edit is looked for": (
        (TalosHosts, 0, checks.EDITS_ARE_KEPT),
        [(converging, "find_hand_edit", lambda *_: None)],
    ),
    "an install whose answer is lost is taken for done": (
        (OnePlane, 5, checks.REBOOTS_ARE_NEEDED),
        [(following, "install_never_began", answering(False))],
    ),
    "a drain is not waited for": (
        (TalosHosts, 1, checks.DRAIN_COMES_FIRST),
        [(MachineCluster, "drain", answering(None))],
    ),
    "all programs are upgraded at once": (
        (ThreePlanes, 0, checks.SKEW_IS_KEPT),
        [(converging, "next_programs", lambda behind, _: behind)],
    ),
    "a released machine is let go at once": (
        (OnePlane, 19, world.READY_IS_TRUE),
        [(TalosHostController, "_last_goal", answering(None))],
    ),
    "a cordon is never lifted": (
        (OnePlane, 0, world.CONVERGES),
        [(MachineCluster, "uncordon", answering(None))],
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_on_talos_machines_breaks_its_promise(bug, monkeypatch):
    (scene, first, promise), planted = BUGS[bug]
    for part in planted:
        monkeypatch.setattr(*part)

    def broken_by(seed):
        try:
            play(seed, scene)
        except world.Broken as error:
            return error.promise

    assert promise in map(broken_by, range(first, first + 200))
