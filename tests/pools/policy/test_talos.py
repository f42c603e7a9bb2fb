"""Stages for Talos pools, beside the stand-ins for Cluster API and CDI."""

import asyncio
import random

import pytest

from nodesmith.api.conditions import health
from nodesmith.formats.duration import format_time
from tests.compatibility.stored import Operator
from tests.harness import resource
from tests.lab.cdi import Cdi
from tests.lab.clusterapi import ClusterApi
from tests.pools.clusterapi import samples
from tests.pools.policy.estate import policy
from tests.simulation.clock import in_virtual_time
from tests.simulation.server import LabApi
from tests.simulation.world import NAMESPACE


def catalog(schematic="a"):
    talos = {"version": "v1.12.6", "schematicID": schematic * 64}
    spec = {"imageFactoryURL": samples.FACTORY, "storage": "1Mi", "onChange": "Replace"}
    images = [{"name": "os", "talos": talos}]
    return resource("ImageCatalog", "base", spec | {"images": images}, namespace=NAMESPACE)


def layer(swappiness="10"):
    return samples.layer("10-all", NAMESPACE, sysctls={"vm.swappiness": swappiness})


@pytest.mark.parametrize("edit", [layer("20"), catalog("b")], ids=["layer", "golden"])
def test_machines_are_replaced_after_the_earlier_stage_and_in_the_window(
    edit, tmp_path, monkeypatch
):
    async def scenario():
        world = Operator(random.Random(0), tmp_path)
        api, clock = LabApi(world.server), world.loop.wall_time
        cdi, capi = Cdi(api), ClusterApi(api, NAMESPACE)
        capi.create_cluster("demo")

        async def after(seconds):
            for _ in range(seconds):
                cdi._step()
                capi.step()
                await asyncio.sleep(1)
            return [health(world.get("NodePool", name)).reason for name in ("md0", "md1")]

        def machines(name):
            names = (machine["metadata"]["name"] for machine in world.server.all("Machine"))
            return {each for each in names if name in each}

        window = {"start": format_time(clock() + 120)[11:16], "duration": "1h"}
        first = {"name": "first", "pools": ["md0"], "soak": "1m", "windows": [window]}
        image = {"builtin": {"image": "base.os"}}
        world.apply(
            policy(first, {"name": "rest", "poolSelector": {}}),
            *(catalog(), layer(), samples.join_secret(None, NAMESPACE)),
            *(samples.pool(name, NAMESPACE, replicas=1, osImage=image) for name in ("md0", "md1")),
        )
        async with world.running():
            assert await after(40) == ["RolledOut", "RolledOut"]
            early, late = machines("md0"), machines("md1")
            world.apply(edit)
            assert await after(60) == ["WaitingForWindow", "WaitingForStage"]
            assert machines("md0") == early
            assert await after(70) == ["RolledOut", "WaitingForStage"]
            assert machines("md0") != early and machines("md1") == late
            assert await after(80) == ["RolledOut", "RolledOut"]
            assert machines("md1") != late
        assert world.broken is None

    monkeypatch.setenv("PATH", "")
    in_virtual_time(scenario())
