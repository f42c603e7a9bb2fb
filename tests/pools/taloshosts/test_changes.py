"""A change reaches a machine in the way that `plan` said, and is Ready only once it has effect."""

from datetime import UTC, datetime, timedelta

import pytest

from nodesmith.api.conditions import State, health
from nodesmith.api.reasons import Reason
from nodesmith.config.disruption import Disruption
from tests.harness import eventually, resource
from tests.lab.pki import make_ca

LIVE, STAGED, TRY = (f"ApplyConfiguration {mode}" for mode in ("NO_REBOOT", "STAGED", "TRY"))
INTERFACE = "machine: {network: {interfaces: [{interface: eth0, addresses: [192.0.2.9/24]}]}}"
PROXY = {"proxy": {"https": "http://proxy.example:3128"}}
POD = {"metadata": {"name": "own"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
CHANGES = [
    ({"sysctls": {"vm.swappiness": "10"}}, Disruption.LIVE, [LIVE]),
    ({"mirrors": {"quay.io": ["https://m.example"]}}, Disruption.LIVE, [LIVE]),
    ({"nameservers": ["192.0.2.53"], "nodeLabels": {"a": "b"}}, Disruption.LIVE, [LIVE]),
    ({"talosPatches": [INTERFACE]}, Disruption.LIVE, [TRY, LIVE]),
    ({"kubelet": {"config": {"maxPods": 200}}, "staticPods": [POD]}, Disruption.RESTART, [LIVE]),
    ({"kubelet": {"config": {"maxPods": 9, "cpuManagerPolicy": "none"}}}, Disruption.DRAIN, [LIVE]),
    ({"files": [{"path": "/var/a", "content": "b"}]}, Disruption.REBOOT, [STAGED, "Reboot"]),
    ({**PROXY, "certSANs": ["w.example"]}, Disruption.REBOOT, [TRY, LIVE, STAGED, "Reboot"]),
]


def bundle(ca):
    return resource("TrustBundle", "corp", {"sources": [{"inline": ca.pem}]})


@pytest.mark.parametrize("version", ["v1.11.6", "v1.14.0"])
async def test_each_change_goes_as_it_was_planned(site, version):
    site.talos.add("cp", "controlplane", version)
    site.talos.add("w", version=version)
    await site.adopt(site.pool(role="worker"))
    for number, (settings, disruption, steps) in enumerate(CHANGES):
        layer = site.layer(f"{number}-layer", **settings)
        site.talos.calls.clear()
        site.start_pod("w")
        for offline in (True, False):
            plan = await site.plan(layer, offline=offline)
            assert plan.pools[0].hosts["w"].disruption is disruption and not plan.blocks, settings
        assert site.talos.changes == []
        await site.roll_out(layer)
        assert site.talos.steps("w") == steps, settings
        evicted = site.talos.kubernetes.get("Pod", "web") is None
        assert evicted == (disruption >= Disruption.DRAIN), settings
    assert site.talos.undrained_reboots == [] and site.cordoned() == []


async def test_a_system_ca_is_not_ready_until_containerd_has_it(site):
    site.talos.add("cp", "controlplane")
    machine, ca = site.talos.add("w", never_returns=True), make_ca()
    await site.adopt(site.pool(role="worker"))
    change = bundle(ca), site.layer(trust={"system": ["corp"]})
    (cause,) = (await site.plan(*change)).pools[0].hosts["w"].causes
    assert (
        str(cause)
        == "TrustedRootsConfig nodesmith: containerd reads system roots only as it starts"
    )
    await site.apply(*change)
    await site.world.waiting(site.key("w"), Reason.REBOOT_PENDING)
    await eventually(lambda: not machine.powered)
    assert site.cordoned() == ["w"]
    machine.power_on()
    await site.reaches("RolledOut")
    assert ca.pem in machine.containerd_roots and site.cordoned() == []


async def test_a_change_that_cuts_us_off_is_taken_back_and_not_tried_again(site):
    knobs = {"cut_off_when": lambda text: "192.0.2.9" in text}
    machine, other = site.talos.add("a", **knobs), site.talos.add("b", **knobs)
    base = machine.active
    await site.adopt()
    await site.apply(site.layer(talosPatches=[INTERFACE]))
    await site.world.waiting(site.key("a"), Reason.TRIAL_FAILED)
    machine.expire_trial()
    assert "Talos took that back" in (await site.stalls("a", Reason.TRIAL_FAILED)).seen
    await site.reaches("TrialFailed", says="halted at host/a")
    await site.visits("a")
    assert site.talos.steps("a") == [TRY] and site.talos.steps("b") == []
    assert machine.active == machine.saved == base

    machine.cut_off_when = other.cut_off_when = None
    await site.decide("a", "retry")
    await site.reaches("RolledOut")
    assert "192.0.2.9" in machine.saved and not machine.on_trial


async def test_a_setting_that_is_accepted_and_has_no_effect_is_not_ready(site):
    machine = site.talos.add("w")
    await site.adopt()
    machine.stuck = {"sysctls"}
    await site.apply(site.layer(sysctls={"vm.swappiness": "10"}))
    await site.world.until(site.key("w"), State.WAITING, Reason.NOT_IN_EFFECT)
    await site.reaches("RollingOut", says="vm.swappiness")
    machine.stuck = set()
    await site.reaches("RolledOut")


async def test_a_blocked_drain_is_named_and_a_revert_ends_it(site):
    site.talos.add("cp", "controlplane")
    site.talos.add("w")
    await site.adopt(site.pool(role="worker"))
    site.start_pod("w")
    with site.pod_protected():
        await site.roll_out(site.layer(**PROXY), reason="DrainBlocked", says="pod default/web")
        await site.roll_out(site.layer())
    assert site.talos.changes == [] and site.cordoned() == []


async def test_a_new_config_reaches_a_machine_that_is_not_ready(site):
    machine = site.talos.add("w", time_synced=False)
    await site.apply(*site.objects(), site.pool(), site.layer(timeServers=["ntp.example"]))
    await eventually(lambda: "ntp.example" in machine.saved)
    await site.reaches("RollingOut", says="time is not in sync")
    machine.time_synced = True
    await site.reaches("RolledOut")


async def test_a_reboot_waits_for_its_window_and_a_live_change_does_not(site):
    site.talos.add("w")
    later = datetime.now(UTC) + timedelta(hours=6)
    window = {"start": f"{later:%H:%M}", "duration": "1h", "timeZone": "UTC"}
    await site.adopt(site.pool(rollout={"windows": [window]}))
    await site.roll_out(site.layer(talosPatches=["machine: {sysctls: {vm.swappiness: '1'}}"]))
    await site.roll_out(site.layer("20-proxy", **PROXY), reason="WaitingForWindow")
    assert site.talos.steps("w") == [LIVE]


async def test_a_network_change_that_is_valid_only_with_a_reboot_is_not_blamed_on_its_layer(site):
    machine = site.talos.add("w")
    machine.edit(machine.active.partition("---\napiVersion: v1alpha1\nkind: HostnameConfig")[0])
    machine.edit(
        lambda text: text.replace("features:\n", "features:\n        stableHostname: true\n")
    )
    await site.adopt()
    patches = [
        "machine: {features: {stableHostname: {$patch: delete}}}",
        "{apiVersion: v1alpha1, kind: HostnameConfig, auto: stable}",
    ]
    await site.roll_out(site.layer(talosPatches=patches), reason="InvalidConfig", says="two steps")
    assert site.talos.changes == []


async def test_a_plan_shows_what_patches_set_but_no_secret_and_that_no_drain_is_possible(site):
    site.talos.add("w")
    await site.adopt()
    patch = "machine: {sysfs: {a.b: '9000'}, env: {TOKEN: hunter2}}"
    plan = await site.plan(site.layer(talosPatches=[patch]))
    assert {change.name: change.after for change in plan.pools[0].values} == {
        "patches.machine.sysfs[a.b]": "9000",
        "patches.machine.env.TOKEN": "REDACTED",
    }
    assert plan.blocks[0].fault.fix == "list the control planes as its endpoints"


@pytest.mark.parametrize("fault", ["no address", "talosconfig"])
async def test_a_machine_that_cannot_be_called_rolls_no_revision_back(site, fault):
    site.talos.add("w")
    await site.adopt(site.pool(rollout={"onFailure": "RollBack"}))
    if fault == "no address":
        await site.apply(site.host("w") | {"spec": {}})
    else:
        await site.apply(site.talosconfig() | {"data": {"talosconfig": "e30="}})
    await site.stalls("w", Reason.INVALID_CONFIG)
    await site.roll_out(site.layer(sysctls={"vm.swappiness": "10"}), reason="InvalidConfig")
    await site.apply(*site.objects())
    await site.reaches("RolledOut")


async def test_a_faulty_patch_is_named_by_its_layer(site):
    site.talos.add("w")
    good, bad = "machine: {sysfs: {a.b: '1'}}", "machine: {sysctls: {a.b: {$patch: delete}}}"
    elsewhere = site.layer("15-other", hosts=["other"], talosPatches=[good])
    await site.adopt(site.pool(), site.layer(talosPatches=[good]), elsewhere)
    layer = site.layer("20-bad", hosts=["w"], talosPatches=[good, bad])
    named = "machineconfig/20-bad, talosPatches[1]: cannot delete"
    for offline in (False, True):
        assert named in (await site.plan(layer, offline=offline)).blocks[0].fault.seen
    await site.roll_out(layer, reason="InvalidConfig", says=named)

    two = ["machine: {sysctls: {a: '1'}}", good, "machine: {certSANs: ['a b']}"]
    seen = (await site.plan(site.layer("20-bad", talosPatches=two))).blocks[0].fault.seen
    assert "(1) machineconfig/20-bad, talosPatches[2]: machine.certSANs" in seen
    assert "(2) machineconfig/20-bad, talosPatches[0]: 'a' in machine.sysctls" in seen

    site.talos.add("new")
    unknown = site.layer("20-bad", talosPatches=["{apiVersion: v1alpha1, kind: KubeletConfig}"])
    plan = await site.plan(site.host("new"), site.pool(version="v1.13.6"), unknown, offline=True)
    assert "machineconfig/20-bad, talosPatches[0]: KubeletConfig" in plan.warnings[0].fault.seen


async def test_a_pool_that_was_rolled_back_offers_only_the_retry_that_works(site):
    machine = site.talos.add("cp", "controlplane", install_exit_code=1)
    rollout = {"onFailure": "RollBack"}
    await site.adopt(site.pool(rollout=rollout))
    await site.apply(site.pool(rollout=rollout, version="v1.13.9"))
    said = (await site.reaches("RolledBack")).message
    assert "talosctl logs" in said and "onFailure: Halt" in said and "--retry" not in said
    machine.install_exit_code = 0
    await site.roll_out(site.pool(rollout={"onFailure": "Halt"}, version="v1.13.9"))


async def test_a_drain_that_could_not_begin_leaves_nothing_to_undo(site):
    site.talos.add("w")
    await site.adopt()
    await site.apply(site.layer(**PROXY))
    await site.reaches("DrainBlocked", says="no endpoint of the talosconfig")
    await site.roll_out(site.layer(sysctls={"vm.swappiness": "10"}))


async def test_a_reboot_hides_no_fault_that_it_cannot_explain(site):
    machine = site.talos.add("cp", "controlplane", never_returns=True)
    await site.adopt()
    await site.apply(site.layer(**PROXY))
    await eventually(lambda: not machine.powered)
    await site.apply(site.talosconfig(expired=True))
    assert "may still be cordoned" in (await site.stalls("cp", Reason.TALOSCONFIG_EXPIRED)).seen
    machine.maintenance = True
    machine.power_on()
    await site.apply(site.talosconfig())
    await site.stalls("cp", Reason.MAINTENANCE_MODE)
    machine.maintenance = False
    for options, reason in (
        ({"role": "os:reader"}, Reason.ROLE_TOO_WEAK),
        ({"foreign": "ca"}, Reason.UNKNOWN_AUTHORITY),
        ({"foreign": "client"}, Reason.UNAUTHORIZED),
    ):
        await site.apply(site.talosconfig(**options))
        await site.stalls("cp", reason)
    await site.apply(site.talosconfig())
    await site.reaches("RolledOut")
    assert site.cordoned() == []


async def test_a_plan_shows_that_etcd_can_never_spare_one_of_two_members(site):
    site.talos.add("a", "controlplane"), site.talos.add("b", "controlplane")
    await site.adopt()
    assert not (await site.plan(site.layer(sysctls={"vm.swappiness": "10"}))).blocks
    (block, *_) = (await site.plan(site.layer(**PROXY))).blocks
    await site.roll_out(site.layer(**PROXY), reason=block.fault.reason, says=block.fault.seen)


async def test_a_system_ca_that_was_given_by_hand_is_not_ready_before_a_reboot(site):
    site.talos.add("cp", "controlplane")
    first, second, ca = site.talos.add("a"), site.talos.add("b"), make_ca()
    await site.adopt(site.pool(role="worker"))
    site.start_pod("b")
    with site.pod_protected():
        await site.roll_out(
            bundle(ca), site.layer(trust={"system": ["corp"]}), reason="DrainBlocked"
        )
        second.edit(first.active)
        await site.visits("b")
        assert health(await site.store.get(site.key("b"))).state is not State.READY
        fault = await site.stalls("b", Reason.DRIFTED)
        assert "talosctl reboot" in fault.fix and "resolve" not in fault.fix
        for decision in ("keep", "overwrite"):
            await site.decide("b", decision)
            await site.visits("b")
            await site.stalls("b", Reason.DRIFTED)
        second.power_cycle()
        await site.reaches("RolledOut")
    assert ca.pem in second.containerd_roots and site.talos.steps("b") == []
