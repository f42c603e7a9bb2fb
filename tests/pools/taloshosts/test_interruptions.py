"""What people do while a change waits, in the simulation's virtual time."""

import pytest

from nodesmith.api.conditions import health
from nodesmith.api.kinds import Key
from nodesmith.pools.taloshosts.record import TURN_LABEL
from tests.simulation.server import at_once
from tests.simulation.test_talos_scripts import FILES, THREE, roll_back_on_failure, scripted


def state(world, kind="NodePool", name="metal"):
    return health(world.get(kind, name))


def decide(world, name, answer):
    host = world.get("Host", name)
    patch = {"spec": {"decision": f"{answer}:{host['status']['talos']['question']}"}}
    at_once(world.server.patch(Key.of(host), patch, manager="resolve"))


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


def pool_named(world, name, *, selects, paused=False):
    pool = world.pool(**world.declared()["talos"])
    pool["metadata"]["name"] = name
    pool["spec"]["hosts"]["selector"]["matchLabels"]["pool"] = selects
    pool["spec"]["rollout"] |= {"paused": paused, "onFailure": "RollBack"}
    return pool


def pausing(world):
    world.apply(pool_named(world, "metal", selects="metal", paused=True))
    return "Paused"


def moving_to_a_paused_pool(world):
    world.apply(pool_named(world, "other", selects="other", paused=True))
    world.label("cp-1", "other")
    return "its pools have changed"


def adding_a_rival_pool(world):
    world.apply(pool_named(world, "other", selects="metal"))
    return "its pools have changed"


def has_turn(world):
    return TURN_LABEL in world.get("Secret", "talos-machine.cp-1")["metadata"]["labels"]


@pytest.mark.parametrize("change", ["config", "upgrade"])
@pytest.mark.parametrize("stop", [pausing, moving_to_a_paused_pool, adding_a_rival_pool])
def test_a_drain_is_called_off_and_no_reboot_follows_until_the_pool_goes_on(stop, change):
    async def script(world):
        world.talos.protected = {"cp-1"}
        world.layer("boot", files=FILES) if change == "config" else world.upgrade(version="v1.13.9")
        await world.shows("DrainBlocked")
        world.unseen.add("cp-1")
        await world.shows(stop(world), 10)
        await world.until(lambda: not world.checks.cordoned(), 10)
        world.talos.protected = set()
        await world._pause(90)  # past the deadline
        assert world.talos.reboots == [] and not world.checks.cordoned() and not has_turn(world)

        world.delete("NodePool", "other"), world.label("cp-1", "metal")
        world.apply(pool_named(world, "metal", selects="metal"))
        await rolled_out(world)

    assert len(scripted(script, "cp-1").talos.reboots) == 1


def test_a_failure_elsewhere_calls_off_a_drain():
    async def script(world):
        world.label("cp-1", "none")
        world.talos.protected, world.talos["w-1"].reverts_upgrade = {"w-2"}, True
        world.upgrade(version="v1.13.9")
        await world.shows("its change waits, as the rollout is halted at host/w-1")
        world.talos.protected = set()
        await world._pause(30)
        assert world.talos["w-2"].boots == 1 and world.checks.cordoned() == []

    scripted(script, "cp-1 w-1 w-2", budget=2)


def test_a_paused_pool_restarts_no_kubelet_but_takes_in_a_new_machine_and_a_decision():
    async def script(world):
        world.label("cp-1", "none"), world.label("w-2", "none")
        world.layer("boot", files=FILES)
        await world.until(lambda: world.talos["w-1"].boots == 2)
        await rolled_out(world)
        pausing(world)
        world.delete("Host", "w-2"), world.label("w-2", "metal")
        await world.until(lambda: world.talos["w-2"].boots == 2)
        await rolled_out(world)

        world.unseen.add("w-1")
        world.talos["w-1"].edit(lambda text: text.replace("content: a", "content: b"))
        world.talos["w-1"].power_cycle()
        await world.shows("--overwrite")
        decide(world, "w-1", "overwrite")
        await world.until(lambda: world.talos["w-1"].boots == 4)
        await rolled_out(world)

        world.talos.refused_images = {"kubelet:v1.33.9"}
        world.upgrade(kubernetesVersion="v1.33.9")
        await world.shows("cannot pull")
        pausing(world)
        world.talos.refused_images = set()
        await world.shows("its change waits, as the rollout is paused")
        assert "v1.33.9" not in world.talos["w-1"].active

    scripted(script, "cp-1 w-1 w-2")


def editing_the_config(machine):
    machine.edit(lambda text: text.replace("machine:\n", "machine:\n  sysfs: {a.b: '1'}\n"))
    return "machine.sysfs.a.b"


def upgrading_talos(machine):
    machine.installed = "v1.13.8", machine.schematic
    machine.power_cycle()
    return "Talos"


@pytest.mark.parametrize("by_hand", [editing_the_config, upgrading_talos])
def test_an_edit_by_hand_ends_a_drain_and_is_still_asked_about(by_hand):
    async def script(world):
        world.talos.protected, questions = {"cp-1"}, []
        world.upgrade(version="v1.13.9")
        await world.shows("DrainBlocked")
        world.server.listeners["Host"].append(
            lambda _, host: questions.append(host["status"]["talos"].get("question"))
        )
        name = by_hand(world.talos["cp-1"])
        await world.shows("outside nodesmith")
        await world._pause(30)
        assert world.checks.cordoned() == [] and not has_turn(world)
        assert world.get("Host", "cp-1")["status"]["drifted"] == [name]
        # A local store shows only the last reading, so its question must be the one that counts.
        assert len(set(questions) - {None}) == 1

    scripted(script, "cp-1")


def test_overwriting_an_edit_never_lowers_the_minor_version_of_kubernetes():
    async def script(world):
        machine = world.talos["cp-1"]
        world.unseen.add("cp-1")
        machine.edit(lambda text: text.replace("v1.33.4", "v1.33.9"))
        await world.shows("--overwrite")
        machine.edit(lambda text: text.replace("v1.33.9", "v1.34.3"))
        await world._pause(15)
        says = world.says()
        decide(world, "cp-1", "overwrite")
        await world._pause(30)
        assert world.talos.changes == [] and "--overwrite" not in says and "--keep" in says
        decide(world, "cp-1", "keep")

    assert scripted(script, "cp-1").talos.changes == []
