"""All scenes, and which of them each seed plays in a long run."""

import random

from tests.simulation.distrust import Distrust
from tests.simulation.hosts import ClusterHosts, LocalHosts
from tests.simulation.images import ClusterImages, LocalImages
from tests.simulation.losses import (
    ChangedBytes,
    ChangedDriver,
    InvalidSpecs,
    LostRecords,
    MovedSources,
    OddVolume,
)
from tests.simulation.steered import SteeredClusterHosts, SteeredLocalHosts, SteeredTalos
from tests.simulation.talos import TalosPool
from tests.simulation.talos_hosts import TalosHosts

# Of a thousand sequences. Each scene then gets about as much CPU time, and TalosHosts twice that.
WEIGHTS = {
    LocalImages: 115,
    ClusterImages: 115,
    ChangedBytes: 110,
    InvalidSpecs: 115,
    LostRecords: 115,
    MovedSources: 110,
    OddVolume: 110,
    TalosPool: 40,
    LocalHosts: 25,
    ClusterHosts: 25,
    ChangedDriver: 25,
    Distrust: 20,
    TalosHosts: 35,
    SteeredLocalHosts: 10,
    SteeredClusterHosts: 10,
    SteeredTalos: 20,
}


def scene_in_mix(seed):
    (scene,) = random.Random(f"mix {seed}").choices([*WEIGHTS], [*WEIGHTS.values()])
    return scene
