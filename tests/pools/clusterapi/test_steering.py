"""Pins, pauses and roll-backs of a Talos pool, in virtual time."""

import asyncio
import random
from copy import deepcopy

import pytest

from nodesmith.api.conditions import health
from nodesmith.api.kinds import Key
from tests.compatibility.stored import Operator
from tests.lab.clusterapi import ClusterApi
from tests.pools.clusterapi import samples
from tests.simulation.clock import in_virtual_time
from tests.simulation.server import LabApi
from tests.simulation.world import NAMESPACE

AUTOSCALED = {"replicas": None, "autoscale": {"min": 1, "max": 5}}
ROLLS_BACK = {"onFailure": "RollBack", "progressDeadline": "60s"}


class Workers:
    def __init__(self, world):
        self.world, self.capi = world, ClusterApi(LabApi(world.server), NAMESPACE)
        self.capi.create_cluster("demo")
        world.apply(samples.join_secret(None, NAMESPACE))

    async def set(self, memory, rollout=None, seconds=30, **talos):
        spec = {"rollout": {"historyLimit": 5} | (rollout or {})}
        talos = {"machine": {"cpu": 2, "memory": memory}} | talos
        self.world.apply(samples.pool("md0", NAMESPACE, spec=spec, **talos))
        return await self.after(seconds)

    async def after(self, seconds):
        for _ in range(seconds):
            self.capi.step()
            await asyncio.sleep(1)
        return health(self.world.get("NodePool", "md0"))

    def revisions(self):
        return [kept["revision"] for kept in self.world.get("NodePool", "md0")["status"]["history"]]

    def soak(self):
        return self.world.get("NodePool", "md0")["status"].get("soak")

    def machines(self):
        return {machine["metadata"]["name"] for machine in self.world.server.all("Machine")}

    def for_autoscaler(self):
        notes = self.world.get("MachineDeployment", "demo-md0")["metadata"]["annotations"]
        return {key.partition("/")[2]: text for key, text in notes.items() if "autoscaler" in key}


@pytest.fixture
def play(tmp_path, monkeypatch):
    async def scenario(script):
        world = Operator(random.Random(0), tmp_path)
        workers = Workers(world)
        async with world.running():
            await script(workers)
        assert world.broken is None

    def run(script):
        in_virtual_time(scenario(script))

    monkeypatch.setenv("PATH", "")
    return run


def test_an_autoscaler_is_told_of_the_vm_that_it_would_get_and_only_while_it_is_wanted(play):
    async def script(workers):
        await workers.set("4Gi", **AUTOSCALED)
        await workers.set("8Gi", {"paused": True}, **AUTOSCALED)
        assert workers.for_autoscaler()["memory"] == "4096Mi"
        await workers.set("8Gi", **AUTOSCALED)
        assert workers.for_autoscaler()["memory"] == "8192Mi"
        pin = {"pin": workers.revisions()[1]}
        await workers.set("8Gi", pin, **AUTOSCALED)
        assert workers.for_autoscaler()["memory"] == "4096Mi"
        assert (await workers.set("8Gi", pin, replicas=3)).reason == "Pinned"
        assert workers.for_autoscaler() == {}

    play(script)


@pytest.mark.parametrize("kept_by", ["pin", "paused"])
def test_an_autoscaler_that_is_added_later_is_told_only_of_the_vm_that_the_pool_is_kept_on(
    play, kept_by
):
    async def script(workers):
        await workers.set("4Gi")
        rollout = {kept_by: workers.revisions()[0] if kept_by == "pin" else True}
        machine = {"cpu": 2, "memory": "8Gi", "gpus": [{"name": "nvidia.com/AD102GL"}]}
        await workers.set("8Gi", rollout, machine=machine, **AUTOSCALED)
        told = workers.for_autoscaler()
        assert (told.get("memory"), told.get("gpu-count")) == ("4096Mi", None)

    play(script)


def test_a_revision_that_was_kept_without_its_size_warns_that_it_cannot_scale_from_zero(play):
    async def script(workers):
        await workers.set("4Gi")
        await workers.set("8Gi")
        pool = deepcopy(workers.world.get("NodePool", "md0"))
        pool["status"]["history"][1]["talos"]["annotations"] = {}
        await workers.world.server.write_status(
            Key.of(pool), pool["status"], uid=pool["metadata"]["uid"]
        )
        pin = {"pin": workers.revisions()[1]}
        await workers.set("8Gi", pin, replicas=None, autoscale={"min": 0, "max": 5})
        (warning,) = workers.world.get("NodePool", "md0")["status"]["warnings"]
        assert "cannot scale up from zero" in warning

    play(script)


@pytest.mark.parametrize("broken", ["layer", "pin"])
def test_a_pause_stops_cluster_api_though_the_pool_has_no_revision_to_give(play, broken):
    async def script(workers):
        await workers.set("4Gi", **AUTOSCALED)
        old, workers.capi.stage = workers.machines(), "created"
        await workers.set("8Gi", **AUTOSCALED)
        told, paused = workers.for_autoscaler(), {"paused": True}
        if broken == "layer":
            workers.world.apply(samples.layer(namespace=NAMESPACE, trust={"system": ["absent"]}))
        else:
            paused["pin"] = "rendered-md0-0000000000"
        assert (await workers.set("8Gi", paused, **AUTOSCALED)).reason == "InputMissing"
        workers.capi.stage = "joined"
        await workers.after(30)
        assert old < workers.machines() and workers.for_autoscaler() == told

        workers.world.delete("MachineConfig", "10-corp")
        assert (await workers.set("8Gi", **AUTOSCALED)).reason == "RolledOut"

    play(script)


def test_a_pause_is_blamed_only_while_it_holds_a_replacement_back(play):
    async def script(workers):
        await workers.set("4Gi")
        sick = min(workers.machines())
        workers.capi.set_node(sick, ready=False)
        seen = await workers.set("4Gi", {"paused": True})
        assert seen.reason != "Paused" and f"{sick}: its Node is not healthy" in seen.message

        workers.capi.stage = "created"
        await workers.set("8Gi")
        assert (await workers.set("8Gi", {"paused": True})).reason == "Paused"

    play(script)


def test_a_pool_that_keeps_scaling_finishes_its_soak_and_is_not_rolled_back(play):
    async def script(workers):
        rollout = {"onFailure": "RollBack", "progressDeadline": "20s"}
        await workers.set("4Gi", rollout)
        rollout["soak"] = "100s"
        assert (await workers.set("8Gi", rollout)).reason == "Soaking"
        soak = workers.soak()
        for replicas in range(3, 12):
            await workers.set("8Gi", rollout, seconds=4, replicas=replicas)
        assert workers.soak() == soak
        assert (await workers.set("8Gi", rollout, seconds=20, replicas=4)).reason == "Soaking"
        assert (await workers.after(40)).reason == "RolledOut"

    play(script)


def test_a_paused_cluster_is_no_relapse_of_a_pool_that_scales(play):
    async def script(workers):
        rollout = ROLLS_BACK | {"soak": "1h"}
        await workers.set("4Gi", rollout)
        soak = workers.soak()
        workers.capi.api.patch("Cluster", "demo", NAMESPACE, {"spec": {"paused": True}})
        assert (await workers.set("4Gi", rollout, seconds=3, replicas=3)).reason == "Paused"
        assert workers.soak() == soak

    play(script)


@pytest.mark.parametrize("which", [min, max], ids=["first", "added"])
def test_a_machine_that_relapses_while_its_pool_grows_restarts_the_soak(play, which):
    async def script(workers):
        rollout = {"soak": "1h"}
        await workers.set("4Gi", rollout)
        await workers.set("4Gi", rollout, replicas=3)
        sick, workers.capi.stage = which(workers.machines()), "created"
        await workers.set("4Gi", rollout, replicas=4)
        workers.capi.set_node(sick, ready=False)
        await workers.after(5)
        assert "since" not in workers.soak()

    play(script)


@pytest.mark.parametrize("obstacle", ["Cluster", "MachineDeployment", "drain", "pause"])
def test_a_rollout_that_was_held_up_from_outside_gets_a_new_deadline(play, obstacle):
    async def script(workers):
        await workers.set("4Gi", ROLLS_BACK)
        api, old = workers.capi.api, min(workers.machines())

        async def hold(holds):
            if name := {"Cluster": "demo", "MachineDeployment": "demo-md0"}.get(obstacle):
                api.patch(obstacle, name, NAMESPACE, {"spec": {"paused": holds}})
            elif obstacle == "drain":
                finalizers = ["cluster.x-k8s.io/drain"] if holds else None
                api.patch("Machine", old, NAMESPACE, {"metadata": {"finalizers": finalizers}})
            else:  # with a canary the spec is invalid
                paused = {"paused": True, "canary": 1} if holds else {}
                await workers.set("8Gi", ROLLS_BACK | paused, seconds=0)
            await asyncio.sleep(3)

        draining = workers.capi.condition("DrainingSucceeded", False)
        healthy = workers.capi.condition("NodeHealthy", True)
        api.patch_status("Machine", old, NAMESPACE, {"conditions": [healthy, draining]})
        await workers.set("8Gi", ROLLS_BACK, seconds=4)
        await hold(True)
        await (workers.after if obstacle == "drain" else asyncio.sleep)(200)
        reasons = {"drain": "DrainBlocked", "pause": "InvalidConfig"}
        assert (await workers.after(0)).reason == reasons.get(obstacle, "Paused")
        await hold(False)
        assert (await workers.after(30)).reason == "RolledOut"

    play(script)


def test_scaling_gives_no_more_time_to_a_machine_that_does_not_join(play):
    async def script(workers):
        await workers.set("4Gi", ROLLS_BACK)
        workers.capi.stage = "created"
        for replicas in (2, 3, 2):
            await workers.set("8Gi", ROLLS_BACK, seconds=25, replicas=replicas)
        assert "rolledBack" in workers.world.get("NodePool", "md0")["status"]

    play(script)


def test_a_corrected_vm_ends_a_roll_back_in_a_pool_that_keeps_no_history(play):
    async def script(workers):
        rollout = {"historyLimit": 0, "onFailure": "RollBack", "progressDeadline": "20s"}
        await workers.set("4Gi", rollout)
        workers.capi.stage = "created"
        seen = await workers.set("800Gi", rollout, talos_version="v1.13.6")
        assert seen.reason == "RolledBack"
        workers.capi.stage = "joined"
        assert (await workers.set("8Gi", rollout, talos_version="v1.13.6")).reason == "RolledOut"
        assert len(workers.revisions()) == 1

    play(script)


def test_a_pending_change_of_the_vm_is_not_named_as_the_revision_that_runs(play):
    async def script(workers):
        await workers.set("4Gi")
        held = await workers.set("8Gi", {"paused": True})
        await workers.set("8Gi")
        assert f"a change is pending ({workers.revisions()[0]})" in held.message

    play(script)


@pytest.mark.parametrize(("memory", "reason"), [("4Gi", "RolledOut"), ("8Gi", "InputMissing")])
def test_a_pinned_pool_that_is_restored_without_its_status_replaces_no_machine(
    play, memory, reason
):
    async def script(workers):
        await workers.set("4Gi")
        pin, machines = {"pin": workers.revisions()[0]}, workers.machines()
        await workers.set(memory, pin)
        await workers.world.server.delete(Key.of(workers.world.get("NodePool", "md0")))
        await asyncio.sleep(5)
        restored = await workers.set(memory, pin)
        assert (restored.reason, workers.machines()) == (reason, machines)
        assert (await workers.set(memory)).reason == "RolledOut"
        assert (workers.machines() == machines) == (memory == "4Gi")

    play(script)
