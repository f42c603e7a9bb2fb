"""A corrected rendering reaches a running pool only with a change that replaces its machines."""

import asyncio
import json
from contextlib import contextmanager

import pytest

from nodesmith.api.conditions import health
from nodesmith.api.reasons import Reason
from nodesmith.pools.clusterapi import driver, target
from nodesmith.pools.clusterapi.render import render_pool
from nodesmith.pools.controllers import local_controllers
from tests.harness import eventually, nodesmith, running
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.test_controller import clusters, generation, lab  # noqa: F401
from tests.pools.clusterapi.test_joining import PROXY, factory, schematic

UEFI_ONLY = factory(**schematic(bootloader="sd-boot"))


@contextmanager
def as_released():
    """Renders as release 0.1.0 did. test_render.py pins the names of that rendering."""

    async def released(*arguments, **options):
        rendered = await render_pool(*arguments, **options)
        return type(rendered)(**vars(rendered.uncorrected()) | {"pending": ()})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "render_pool", released)
        patch.setattr(target, "proxied_cluster", lambda _: ())
        yield


async def test_a_running_pool_waits_for_its_next_replacement_and_says_so(lab, tmp_path):  # noqa: F811
    pool, layer = lab.pool(osImage=UEFI_ONLY), lab.layer(proxy=PROXY)

    def warnings():
        return lab.get("NodePool", "md0")["status"].get("warnings", [])

    async def command(*words, objects):
        (tmp_path / "site.json").write_text("\n---\n".join(map(json.dumps, objects)))
        flags = "-f", tmp_path / "site.json", "--kubeconfig", lab.api.kubeconfig, "-o", "json"
        return json.loads((await asyncio.to_thread(nodesmith, *words, *flags)).stdout)

    with as_released():
        async with lab.running() as world:
            await world.apply(layer)
            await lab.roll_out(world, pool)
    released, machines = lab.references(), lab.names("Machine")

    async with lab.running() as world:
        await eventually(warnings)
        await world.ready(pool)
        assert ["no_proxy" in warnings()[0], "UEFI" in warnings()[1]] == [True, True]
        plan = await command("plan", objects=[pool])
        assert [one["message"] for one in plan["warnings"]] == warnings()
        assert not plan["disruptive"]
        rendered = await command("render", objects=[pool])
        assert {*released} < {obj["metadata"]["name"] for obj in rendered["items"]}

        await lab.roll_out(world, lab.pool(osImage=UEFI_ONLY, replicas=3))
        assert lab.references() == released and machines < lab.names("Machine")

        # An edit that is undone before it has finished leaves the old machines standing.
        edited = lab.layer(proxy=PROXY, sysctls={"vm.swappiness": "1"})
        await world.apply(edited)
        await eventually(lambda: not {*released} & {*lab.references()})
        await world.apply(layer)
        await eventually(lambda: lab.references() == released)

        await world.apply(edited)
        await eventually(lambda: lab.references() != released)
        await asyncio.to_thread(lab.capi.settle)
        await world.ready(pool)
        assert warnings() == []
        (vm, *_) = lab.api.list("KubevirtMachine", lab.ns)
        assert "efi" in json.dumps(vm["spec"])

        corrected = lab.references()
        await world.apply(layer)
        await eventually(lambda: lab.references() != corrected)
        assert lab.references()[1] == corrected[1] and warnings() == []


async def test_a_pool_in_a_local_store_keeps_its_revision_too(local_store):
    pool = samples.pool()
    with as_released():
        async with running(local_store, local_controllers()) as world:
            await world.apply(samples.join_secret(), samples.layer(proxy=PROXY), pool)
            before = (await world.ready(pool))["status"]
    async with running(local_store, local_controllers()) as world:
        await world.idle()
        after = (await world.ready(pool))["status"]
    assert after["revision"] == before["revision"]
    assert "no_proxy" in after["warnings"][0]


async def test_generating_a_config_needs_the_keys_of_a_talos_cluster(lab):  # noqa: F811
    pool = lab.pool(join={"generate": {}})
    lab.api.patch("Cluster", "demo", lab.ns, {"spec": {"controlPlaneRef": None}})
    async with lab.running() as world:
        await world.apply(pool)
        assert "secret/demo-talos" in health(await world.stalled(pool)).message
        lab.api.apply(samples.secret("demo-talos", {"bundle": "keys"}, lab.ns))
        await world.waiting(pool, Reason.ROLLING_OUT)
