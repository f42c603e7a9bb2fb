"""Plays the sequence that a seed stands for."""

import os
import random
import tempfile
from pathlib import Path
from unittest.mock import patch

from tests.simulation.clock import virtual_time
from tests.simulation.hosts import ClusterHosts, LocalHosts
from tests.simulation.images import ClusterImages, LocalImages
from tests.simulation.talos import TalosPool

SCENES = (LocalHosts, ClusterHosts, LocalImages, ClusterImages, TalosPool)
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def play(seed, scene=None, *, verbose=False):
    """Returns the world as it ended. A broken promise is raised, with the seed and the steps."""
    chance, scene = random.Random(seed), scene or SCENES[seed % len(SCENES)]
    world = None

    async def run(directory):
        nonlocal world
        world = scene(chance, Path(directory), verbose=verbose)
        async with world.running():
            await world.play()

    with (
        tempfile.TemporaryDirectory(prefix="nodesmith-", dir=_IN_MEMORY) as directory,
        virtual_time(chance) as loop,
        patch.dict(os.environ, PATH=""),  # no talosctl: a process cannot keep virtual time
    ):
        try:
            loop.run_until_complete(run(directory))
        except Exception as error:
            replay = f"python -m tests.simulation --first {seed} --count 1 --verbose"
            replay += "" if scene is SCENES[seed % len(SCENES)] else f" --scene {scene.__name__}"
            error.add_note("\n".join([f"seed {seed}, {scene.__name__}: {replay}", *world.log]))
            raise
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
    return world
