"""What people do while a change waits, in the simulation's virtual time."""

import pytest

from nodesmith.api.conditions import health
from tests.simulation.test_talos_scripts import FILES, THREE, roll_back_on_failure, scripted


def state(world, kind="NodePool", name="metal"):
    return health(world.get(kind, name))


async def rolled_out(world):
    await world.until(lambda: world.claims_ready(world.get("NodePool", "metal")))


@pytest.mark.parametrize("wait", ["DrainBlocked", "EtcdUnsafe"])
def test_a_long_wait_does_not_count_against_the_revision_once_it_ends(wait):
    async def script(world):
        await roll_back_on_failure(world)
        world.talos.protected = {"cp-1"}
        world.talos["cp-3"].etcd_lag = 100_000 * (wait == "EtcdUnsafe")
        world.layer("boot", files=FILES)
        await world.shows("progressDeadline")
        assert state(world).reason == wait
        world.talos.protected, world.talos["cp-3"].etcd_lag = set(), 0
        await world.until(lambda: state(world).reason in ("RolledOut", "RolledBack"))
        assert state(world).reason == "RolledOut"

    assert len(scripted(script, THREE).talos.reboots) == 3
