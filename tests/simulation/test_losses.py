"""No loss, damage or move breaks a promise, and each does once its remedy is taken out."""

import pytest

from nodesmith.api.deletion import Deleted
from nodesmith.api.kinds import Kind
from nodesmith.api.models import MODELS
from nodesmith.images import disk, drift, pruning
from nodesmith.images.files import disks, goldens
from nodesmith.pools.clusterapi import driver as talos_pools
from nodesmith.runtime import loop
from tests.simulation import losses, world
from tests.simulation.sequences import play
from tests.simulation.test_sequences import SEQUENCES, answering


def test_a_disk_that_outwaits_its_lost_golden_stalls_with_a_fix():
    assert play(500412, losses.LostRecords).tally["passes"]


@pytest.mark.timeout(300 + SEQUENCES)
@pytest.mark.parametrize("scene", losses.LOSSES)
def test_no_loss_breaks_a_promise(scene):
    for seed in range(SEQUENCES // 10):
        assert play(seed, scene).tally["passes"]


class DeletedIfValid(Deleted):
    @classmethod
    def parse(cls, obj):
        MODELS[Kind.of(obj)].parse(obj)
        return super().parse(obj)


def as_found(_, volume):
    return volume


def dropping_it_first(golden, source, path, damaged, job, real=goldens._import):
    real(golden, source, path, True, job)


BUGS = {
    "a Talos pool prunes what its former hosts run": (
        (losses.ChangedDriver, world.USED_IS_KEPT),
        [(talos_pools, "revisions_on_hosts", answering(set()))],
    ),
    "a golden without a record goes before its source is read": (
        (losses.LostRecords, world.DATA_IS_KEPT),
        [(goldens, "_import", dropping_it_first)],
    ),
    "a disk without a record is padded": (
        (losses.LostRecords, world.DATA_IS_KEPT),
        [(drift, "with_record", as_found), (disk, "with_record", as_found)],
    ),
    "a deletion needs a valid spec": (
        (losses.InvalidSpecs, world.CONVERGES),
        [(loop, "Deleted", DeletedIfValid)],
    ),
    "prune gives up at the first fault": (
        (losses.OddVolume, losses.PRUNE_GOES_ON),
        [(pruning, "Fault", ())],
    ),
    "a file is known by its path": (
        (losses.MovedSources, losses.MOVE_IS_NO_CHANGE),
        [(goldens, "has_moved_to", lambda *_: False)],
    ),
    "a clone keeps what it finds to itself": (
        (losses.ChangedBytes, world.CONVERGES),
        [(disks, "check_contents", lambda *_: True)],
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_breaks_its_promise(bug, monkeypatch):
    (scene, promise), planted = BUGS[bug]
    for part in planted:
        monkeypatch.setattr(*part)

    with pytest.raises(world.Broken) as caught:
        for seed in range(200):
            play(seed, scene)

    assert caught.value.promise == promise
    assert f"--scene {scene.__name__}" in caught.value.__notes__[0]
