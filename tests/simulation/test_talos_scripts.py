"""Chosen moments in the life of Talos machines, in virtual time and under the scene's promises."""

import asyncio

import pytest

from nodesmith.api.conditions import cause_of, health
from nodesmith.pools.taloshosts.controller import TalosHostController
from nodesmith.pools.taloshosts.kubernetes import MachineCluster
from nodesmith.pools.taloshosts.record import TURN_LABEL
from nodesmith.pools.taloshosts.visit import RecordKeeper
from nodesmith.store.protocol import Forbidden
from nodesmith.talosapi.machine import TalosMachine
from tests.simulation.sequences import play
from tests.simulation.talos_hosts import WAITS, TalosHosts
from tests.simulation.world import CONVERGES, NAMESPACE

FILES = [{"path": "/var/motd", "content": "a"}]
THREE = "cp-1 cp-2 cp-3"


def scripted(script, layout="cp-1 w-1", version="v1.13.6", budget=1):
    """Plays a script on machines that are Ready, and then lets all converge."""

    class Scripted(TalosHosts):
        layouts, versions, budgets = (layout,), (version,), (budget,)

        async def play(self):
            await self.until(lambda: self.claims_ready(self.get("NodePool", "metal")))
            await script(self)
            await self._converge()

        async def until(self, holds, seconds=300):
            await self._until(CONVERGES, lambda: not holds() and self.says(), seconds)

        async def shows(self, words, seconds=300):
            await self.until(lambda: words in self.says(), seconds)

        def says(self):
            objects = (*self.server.all("NodePool"), *self.server.all("Host"))
            return " ".join(f"{health(one).reason}: {health(one).message}" for one in objects)

    return play(0, Scripted)


ACTIONS = {
    TalosMachine: ("apply", "pull", "upgrade", "install", "reboot", "forfeit_leadership"),
    MachineCluster: ("drain", "uncordon", "set_proxy_image"),
    RecordKeeper: ("save",),
}


class Killer:
    """Kills the runner at each step that no earlier run has reached."""

    def __init__(self, monkeypatch, world):
        self.steps, self._world = set(), world
        for owner, names in ACTIONS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._guarded(name, getattr(owner, name)))

    def _guarded(self, name, method):
        async def guarded(target, *arguments, **options):
            # How far the machines have got tells one use of a call from the next.
            state = tuple((one.version, one.active) for one in self._world.talos.machines.values())
            reboot = options.get("reboot")
            step = name, state, tuple(options), reboot and reboot.phase
            await self._reach("before", step)
            result = await method(target, *arguments, **options)
            await self._reach("after", step)
            return result

        return guarded

    async def _reach(self, *step):
        if step not in self.steps:
            self.steps.add(step)
            self._world.processes[0].kill(0, 0)
            await asyncio.Future()


@pytest.mark.parametrize(("old", "new"), [("v1.12.6", "v1.13.6"), ("v1.13.6", "v1.14.0")])
def test_a_kill_at_any_step_loses_nothing_and_repeats_no_install_or_reboot(monkeypatch, old, new):
    async def script(world):
        for name in ("cp-2", "cp-3"):
            world.label(name, "none")
        world.killer, machine = Killer(monkeypatch, world), world.talos["cp-1"]
        world.layer("boot", certSANs=["cp.example"], files=FILES)
        world.upgrade(version=new, kubernetesVersion="v1.33.9")
        await world.until(lambda: world.claims_ready(world.get("NodePool", "metal")), 900)
        monkeypatch.undo()

        killed_at = {step[0] for _, step in world.killer.steps}
        unused = {"install"} if old.startswith("v1.12") else {"upgrade"}
        assert killed_at == {name for names in ACTIONS.values() for name in names} - unused
        assert len(world.killer.steps) > 40 and len(world.talos.reboots) == 2
        assert sum("Upgrade" in step for step in world.talos.steps("cp-1")) == 1
        assert "v1.33.4" not in machine.active and f":{new}" in machine.active

    scripted(script, THREE, old)


def test_an_install_whose_start_has_left_the_log_is_not_repeated():
    async def script(world):
        def kill_and_lose_the_log(call):
            if call.method == "LifecycleService/Upgrade":
                world.processes[0].kill(0, 0)
                world.talos["cp-1"].log.clear()

        world.talos.after = kill_and_lose_the_log
        world.upgrade(version="v1.13.9")

    assert scripted(script, "cp-1").talos.steps("cp-1").count("LifecycleService/Upgrade") == 1


@pytest.mark.parametrize("moment", ["drain", "reboot"])
@pytest.mark.parametrize("how", ["label", "delete the pool"])
def test_a_machine_that_is_released_in_mid_change_is_put_back_in_service(moment, how):
    async def script(world):
        world.talos.protected = {"cp-1"} if moment == "drain" else set()
        world.layer("boot", files=FILES)
        await world.until(world.checks.cordoned)
        await world.until(lambda: moment == "drain" or world.talos.reboots)
        world.label("cp-1", "none") if how == "label" else world.delete("NodePool", "metal")
        await world.until(lambda: "cp-1" not in world.checks.cordoned(), 30)
        await world.until(lambda: health(world.get("Host", "cp-1")).reason == "Unassigned", 10)
        assert world.talos["cp-1"].boots == 1 + (moment == "reboot")
        assert TURN_LABEL not in world.get("Secret", "talos-machine.cp-1")["metadata"]["labels"]

    scripted(script, "cp-1")


def test_a_released_machine_that_cannot_be_uncordoned_says_so():
    async def script(world):
        world.talos.protected, talosconfig = {"cp-1"}, world.get("Secret", "prod")
        world.layer("boot", files=FILES)
        await world.until(world.checks.cordoned)
        world.delete("NodePool", "metal"), world.delete("Secret", "prod")
        await world.shows("it left its pool in mid-change, and may be cordoned", 10)
        world.apply(talosconfig | {"metadata": {"name": "prod", "namespace": NAMESPACE}})

    scripted(script, "cp-1")


@pytest.mark.parametrize("version", ["v1.12.6", "v1.13.6"])
def test_a_registry_that_refuses_is_named_in_seconds_and_nothing_is_drained(version):
    async def script(world):
        world.talos.refused_images = {"factory.talos.dev"}
        world.upgrade(version=version[:-1] + "9")
        await world.shows("Head https://factory.talos.dev: dial tcp 192.0.2.7:443: connect", 6)
        assert "hunter2" not in world.says() and not world.checks.cordoned()

    assert len(scripted(script, "cp-1", version).talos.reboots) == 1


@pytest.mark.parametrize("by", ["a new layer", "an edit"])
def test_a_reboot_that_was_withdrawn_while_no_pool_ran_is_dropped(monkeypatch, by):
    async def script(world):
        world.talos.protected = {"cp-1"}
        world.layer("boot", files=FILES) if by == "a new layer" else world.upgrade(
            version="v1.13.9"
        )
        await world.shows("DrainBlocked")
        alone = TalosHostController(cluster=False, waits=WAITS, clock=world.loop.wall_time)
        with monkeypatch.context() as patched:
            patched.setattr(world, "controllers", lambda: [alone])
            world.processes[0].kill(0, 0)
            if by == "a new layer":
                world.layer("later", files=[], remove={"files": ["/var/motd"]})
            else:
                world.revert()
            world.talos.protected = set()
            await world.shows("waits for its pool to take in an edit", 30)
        world.processes[0].kill(0, 0)
        await world.until(lambda: world.claims_ready(world.get("NodePool", "metal")))
        assert world.talos.reboots == [] and not world.checks.cordoned()
        world.delete("MachineConfig", "boot")

    scripted(script, "cp-1")


def test_an_edited_static_pod_is_not_ready_on_the_status_of_its_last_version():
    def pods(command):
        containers = [{"name": "a", "image": "a:1", "command": [command]}]
        return [{"metadata": {"name": "own"}, "spec": {"containers": containers}}]

    async def script(world):
        world.layer("pods", staticPods=pods("old"))
        await world.until(lambda: world.claims_ready(world.get("NodePool", "metal")))
        world.talos["cp-1"].stuck = {"pods"}
        world.layer("pods", staticPods=pods("new"))
        await world.shows("the static pod default/own-cp-1 has not been replaced", 10)
        world.talos["cp-1"].stuck = set()

    scripted(script, "cp-1")


@pytest.mark.parametrize(
    ("policy", "edit", "says"),
    [
        ("Repair", "sysfs: {a.b: '1'}", "machine.sysfs.a.b changed, which is being undone"),
        ("Repair", "env: {A: b}", "onDrift repairs only what can be undone live"),
        ("Report", "sysfs: {a.b: '1'}", "--overwrite"),
        (None, "sysfs: {a.b: '1'}", "--overwrite"),
    ],
)
def test_only_a_stated_repair_undoes_an_edit_and_it_is_shown_first(policy, edit, says):
    async def script(world):
        pool, machine, shown = world.pool(), world.talos["cp-1"], []
        pool["spec"]["hosts"] |= {"onDrift": policy} if policy else {}
        world.apply(pool)
        world.unseen.add("cp-1")
        world.server.listeners["Host"].append(lambda _, host: shown.append(cause_of(host)))
        base = machine.active
        machine.edit(lambda text: text.replace("machine:\n", f"machine:\n  {edit}\n"))
        await world._pause(60)
        assert any(fault and says in fault.message for fault in shown)
        assert (machine.active == base) == ("being undone" in says)
        machine.edit(base)

    assert scripted(script, "cp-1").talos.reboots == []


@pytest.mark.parametrize(
    ("knob", "value", "says"),
    [
        ("reverts_upgrade", True, "it came back with Talos v1.13.6"),
        ("install_exit_code", 1, "exited with 1"),
        ("never_returns", True, "it is not back"),
    ],
)
def test_a_failed_upgrade_halts_the_pool_at_that_machine(knob, value, says):
    async def script(world):
        world.label("cp-1", "none")
        setattr(world.talos["w-1"], knob, value)
        world.checks.lost.add("w-1")
        world.upgrade(version="v1.13.9")
        await world.shows(says)
        await world.shows("halted at host/w-1")
        await world._pause(40)
        assert health(world.get("Host", "w-1")).reason == "UpgradeFailed"
        assert world.talos.steps("w-2") == [] and len(world.talos.reboots) <= 1
        assert bool(world.checks.cordoned()) == (knob == "never_returns")
        world.talos["w-1"].install_exit_code = 0

    scripted(script, "cp-1 w-1 w-2")


def test_no_control_plane_reboots_while_etcd_cannot_spare_it():
    async def script(world):
        third = world.talos["cp-3"]
        world.label("cp-3", "none")
        third.etcd_learner, third.etcd_lag = True, 100_000  # a voter never becomes a learner
        world.upgrade(version="v1.13.9")
        await world.shows("cp-3 is still a learner")
        third.etcd_learner = False
        await world.shows("cp-3 has not caught")
        third.etcd_errors, third.etcd_lag = ["NOSPACE"], 0
        await world.shows("cp-3 reports NOSPACE")
        third.power_off()
        third.etcd_errors = []
        await world.shows("cp-3 does not answer")
        assert world.talos.reboots == [] and world.checks.cordoned() == []
        third.power_on()

    scripted(script, THREE)


def test_a_control_plane_keeps_its_turn_until_its_api_server_is_seen():
    async def script(world):
        world.talos["cp-1"].lists_pods = False
        world.upgrade(version="v1.13.9")
        await world.shows("kube-apiserver")
        await world._pause(20)
        assert [reboot.machine for reboot in world.talos.reboots] == ["cp-1"]
        world.talos["cp-1"].lists_pods = True

    scripted(script, THREE)


def test_a_node_stays_cordoned_and_nothing_is_written_for_as_long_as_its_upgrade_drains():
    async def script(world):
        world.talos.protected = {"cp-1"}
        world.upgrade(version="v1.13.9")
        await world.shows("DrainBlocked")
        await world._pause(5)
        before = world.talos.api.get("Node", "cp-1"), world.tally["writes"]
        await world._pause(20)
        assert (world.talos.api.get("Node", "cp-1"), world.tally["writes"]) == before

    scripted(script, "cp-1")


def asking_for_a_downgrade(world):
    world.upgrade(version="v1.12.9")
    return "VersionSkew"


def losing_the_registry(world):
    world.talos.refused_images, world.talos.protected = {"factory.talos.dev"}, set()
    world.upgrade(version="v1.13.8")
    return "factory.talos.dev"


@pytest.mark.parametrize("refused", [asking_for_a_downgrade, losing_the_registry])
def test_a_control_plane_goes_back_in_service_when_its_next_revision_cannot_begin(refused):
    async def script(world):
        world.talos.protected = {"cp-1"}
        world.upgrade(version="v1.13.9")
        await world.shows("DrainBlocked")
        await world.shows(refused(world))
        await world._pause(70)
        assert not world.talos.api.get("Node", "cp-1")["spec"].get("unschedulable")
        secrets = world.server.all("Secret")
        assert not any(TURN_LABEL in one["metadata"].get("labels", {}) for one in secrets)
        world.talos.protected = set()
        world.revert()

    scripted(script, "cp-1")


def test_a_control_plane_that_waits_for_etcd_lets_the_sick_member_be_changed():
    async def script(world):
        other = world.pool()
        other["metadata"]["name"] = "other"
        other["spec"]["hosts"]["selector"]["matchLabels"]["pool"] = "other"
        world.unseen.update(world.talos.machines)
        world.apply(other), world.label("cp-3", "other")
        world.talos["cp-3"].etcd_lag = 100_000
        world.upgrade(version="v1.13.9")
        await world.shows("EtcdUnsafe")
        world.layer("cure", pools=["other"], timeServers=["ntp.example"])
        await world.until(lambda: "ntp.example" in world.talos["cp-3"].saved, 30)
        world.talos["cp-3"].etcd_lag = 0
        world.delete("NodePool", "other"), world.delete("MachineConfig", "cure")

    scripted(script, THREE)


@pytest.mark.parametrize("rollout", [{}, {"canary": 1}], ids=["plain", "canary"])
def test_a_control_plane_that_waits_for_etcd_lets_its_own_pools_sick_member_go_first(rollout):
    async def script(world):
        third = world.talos["cp-3"]
        world.unseen.update(world.talos.machines)
        third.etcd_lag = 100_000
        pool = world.pool()
        pool["spec"]["hosts"]["talos"]["version"] = "v1.13.9"
        pool["spec"]["rollout"] |= rollout
        world.apply(pool)
        await world.shows("EtcdUnsafe")
        third.time_synced = False
        await world.until(lambda: health(world.get("Host", "cp-3")).state != "Ready")
        world.layer("cure", timeServers=["ntp.example"])
        await world.until(lambda: "ntp.example" in third.saved, 30)
        third.etcd_lag, third.time_synced = 0, True
        world.delete("MachineConfig", "cure")

    scripted(script, THREE)


def test_one_of_two_etcd_members_is_never_rebooted():
    async def script(world):
        world.layer("boot", files=FILES)
        await world.shows("two members")
        await world._pause(30)
        world.delete("MachineConfig", "boot")

    assert scripted(script, "cp-1 cp-2").talos.reboots == []


def test_an_api_server_is_ready_only_once_it_has_restarted():
    async def script(world):
        world.talos["cp-1"].stuck = {"kube-apiserver"}
        world.layer("flags", talosPatches=["cluster: {apiServer: {extraArgs: {v: '4'}}}"])
        await world.shows("kube-apiserver has not turned ready since the change", 10)
        world.talos["cp-1"].stuck = set()

    scripted(script, "cp-1")


def test_a_trial_that_ended_while_nothing_could_be_noted_is_not_repeated():
    async def script(world):
        world.talos.after = lambda call: call.changes and world.processes[0].kill(0, 60)
        world.layer("trial", certSANs=["a.example"])
        await world.shows("Talos took that back")
        assert world.talos.steps("cp-1") == ["ApplyConfiguration TRY"]
        world.talos.after = None

    scripted(script, "cp-1")


def test_an_edit_on_top_of_an_unconfirmed_change_is_not_blamed_for_that_change():
    async def script(world):
        def kill(call):
            if call.method == "ApplyConfiguration" and "vm.swappiness" in machine.active:
                world.talos.after = None
                world.processes[0].kill(0, 10)

        machine, world.talos.after = world.talos["cp-1"], kill
        world.layer("live", sysctls={"vm.swappiness": "1"})
        await world.until(lambda: not world.processes[0].up)
        world.edit_by_hand()
        await world.shows("outside nodesmith")

        assert world.get("Host", "cp-1")["status"]["drifted"] == ["machine.sysfs.by.hand"]

    scripted(script, "cp-1")


@pytest.mark.parametrize("during", ["its drain", "its install"])
def test_a_control_plane_takes_pods_again_while_it_waits_for_etcd(during):
    async def script(world):
        def fall_behind(call):
            if call.method == "LifecycleService/Upgrade":
                third.etcd_lag = 100_000

        third = world.talos["cp-3"]
        world.label("cp-3", "none")
        world.talos.protected = {"cp-1"}
        world.upgrade(version="v1.13.9")
        await world.shows("DrainBlocked")
        if during == "its drain":
            third.etcd_lag = 100_000
        else:
            world.talos.after, world.talos.protected = fall_behind, set()
        await world.shows("cp-3 has not caught up")
        # The pool now lets a broken machine go first, which may be drained in its turn.
        assert world.checks.cordoned() == [] and world.talos.reboots == []
        world.talos.after, third.etcd_lag = None, 0

    steps = scripted(script, THREE).talos.steps("cp-1")
    assert steps.count("LifecycleService/Upgrade") == steps.count("Reboot") == 1


def losing_etcd(world):
    world.talos["cp-3"].etcd_lag = 100_000
    return "cp-3 has not caught up"


def failing_the_install(world):
    world.talos.protected, world.talos["cp-1"].install_exit_code = set(), 1
    return "exited with 1"


@pytest.mark.parametrize("setback", [losing_etcd, asking_for_a_downgrade, failing_the_install])
def test_a_refused_uncordon_is_named_beside_the_setback_and_tried_again(monkeypatch, setback):
    async def refuse(*_):
        raise Forbidden("a webhook denied the request")

    async def script(world):
        world.label("cp-3", "none")
        world.talos.protected = {"cp-1"}
        world.upgrade(version="v1.13.9")
        await world.shows("DrainBlocked")
        monkeypatch.setattr(MachineCluster, "uncordon", refuse)
        await world.shows(words := setback(world))
        await world._pause(15)
        _, reason, message = health(world.get("Host", "cp-1"))
        assert world.checks.cordoned() == ["cp-1"] and words in f"{reason}: {message}"
        assert "its Node may still be cordoned" in message and "a webhook denied" in message

        monkeypatch.undo()
        await world.until(lambda: not world.checks.cordoned(), WAITS.when_stalled + 5)
        await world.until(lambda: "cordoned" not in world.says(), 5)
        assert words in world.says()
        world.talos.protected = set()
        world.talos["cp-1"].install_exit_code = world.talos["cp-3"].etcd_lag = 0
        world.revert()

    scripted(script, THREE)


async def roll_back_on_failure(world, **versions):
    pool = world.pool(**versions)
    pool["spec"]["rollout"]["onFailure"] = "RollBack"
    world.apply(pool)
    await world._pause(20)


def test_a_kubernetes_upgrade_that_was_rolled_back_does_not_start_again():
    async def script(world):
        await roll_back_on_failure(world, kubernetesVersion="v1.33.4")
        world.talos.refused_images = {"kubelet:v1.33.9"}
        await roll_back_on_failure(world, kubernetesVersion="v1.33.9")
        await world.shows("RolledBack")
        changes = len(world.talos.changes)
        await world._pause(100)
        assert "RolledBack" in world.says() and len(world.talos.changes) == changes
        assert "v1.33.9" not in world.talos["cp-1"].active

    scripted(script)


@pytest.mark.parametrize(("name", "program"), [("cp-1", "kube-apiserver"), ("w-1", "kubelet")])
def test_a_program_whose_upgrade_never_turns_ready_can_be_rolled_back(name, program):
    async def script(world):
        await roll_back_on_failure(world, kubernetesVersion="v1.33.4")
        world.talos[name].stuck = {program}
        await roll_back_on_failure(world, kubernetesVersion="v1.33.9")
        await world.shows("RolledBack")
        assert not any("v1.33.9" in one.active for one in world.talos.machines.values())
        world.talos[name].stuck = set()

    scripted(script)


def test_a_roll_back_that_cannot_finish_still_names_the_failure_and_the_way_out():
    async def script(world):
        await roll_back_on_failure(world, version="v1.13.6")
        world.talos["w-1"].install_exit_code = 1
        await roll_back_on_failure(world, version="v1.14.0")
        await world.until(lambda: health(world.get("NodePool", "metal")).reason == "VersionSkew")
        pool = world.get("NodePool", "metal")
        for text in (health(pool).message, cause_of(pool).fix):
            assert "exited with 1" in text and "onFailure: Halt tries this one again" in text
        world.talos["w-1"].install_exit_code = 0
        world.upgrade(version="v1.14.0")

    scripted(script)
