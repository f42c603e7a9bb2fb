"""Taking a machine in, letting it go, and what others do to it meanwhile."""

import json
from dataclasses import replace

import pytest

from nodesmith.api.conditions import State, condition, health
from nodesmith.api.kinds import SECRET
from nodesmith.api.reasons import Reason
from nodesmith.api.rollout import CORDONED
from nodesmith.config.talos.masking import secrets_of_text
from nodesmith.pools.taloshosts.record import MachineRecord, record_key
from nodesmith.store.protocol import Selection
from nodesmith.talosapi import methods
from tests.harness import eventually

SWAPPINESS = {"sysctls": {"vm.swappiness": "10"}}


def with_sysctl(name, value):
    return lambda text: text.replace(
        "machine:\n", f"machine:\n    sysfs: {{{name}: '{value}'}}\n", 1
    )


async def test_adoption_saves_the_base_and_changes_nothing_and_idling_writes_nothing(site):
    machines = site.talos.add("cp", "controlplane"), site.talos.add("w", version="v1.12.6")
    await site.adopt()
    for machine in machines:
        record = MachineRecord.of(await site.store.get(record_key("default", machine.name)))
        assert record.base == machine.active
    status = (await site.store.get(site.key("cp")))["status"]["talos"]
    assert (status["role"], status["apiServerVersion"]) == ("controlplane", "v1.33.4")

    await site.world.idle()
    site.world.writes.clear()
    await site.visits("cp")
    assert site.world.writes == [] and site.talos.changes == []


async def test_removing_the_layers_returns_the_base_and_releasing_leaves_the_machine(site):
    machine = site.talos.add("w")
    base = machine.active
    await site.adopt()
    await site.roll_out(site.layer(**SWAPPINESS))
    assert machine.read("/proc/sys/vm/swappiness").strip() == "10"
    await site.roll_out(site.layer())
    assert machine.active == machine.saved == base

    await site.roll_out(site.layer(**SWAPPINESS))
    site.talos.calls.clear()
    await site.apply(site.host("w", site="elsewhere"))
    await site.world.ready(site.key("w"), Reason.UNASSIGNED)
    await site.store.delete(site.key("w"))
    await eventually(lambda: site.world.runtime.idle)
    assert site.talos.changes == [] and "swappiness" in machine.active
    assert await site.store.get(record_key("default", "w")) is None


@pytest.mark.parametrize("ours", [True, False])
async def test_adoption_ends_the_cordon_of_a_deleted_host_and_no_other(site, ours):
    site.talos.add("cp", "controlplane")
    site.talos.add("w")
    marks = {"annotations": {CORDONED: "true"} if ours else {}}
    cordon = {"metadata": marks, "spec": {"unschedulable": True}}
    site.talos.kubernetes.patch("Node", "w", None, cordon)
    site.talos.sync()
    await site.adopt()
    assert site.cordoned() == ([] if ours else ["w"]) and site.talos.changes == []


async def test_a_hand_edit_is_named_and_holds_the_rollout_until_it_is_kept(site):
    machine = site.talos.add("w")
    await site.adopt()
    machine.edit(with_sysctl("kernel.mm.ksm.run", "hunter2"))
    fault = await site.stalls("w", Reason.DRIFTED)
    assert "machine.sysfs.kernel.mm.ksm.run" in fault.seen and "hunter2" not in fault.message
    assert "nodesmith resolve host/w" in fault.fix

    (block, *_) = (await site.plan(site.layer(**SWAPPINESS))).blocks
    assert block.fault.reason is Reason.DRIFTED
    await site.roll_out(site.layer(**SWAPPINESS), reason="Drifted", says="host/w")
    await site.visits("w")
    assert site.talos.changes == []

    await site.decide("w", "keep")
    await site.reaches("RolledOut")
    await site.roll_out(site.layer())
    assert "hunter2" in machine.active and "swappiness" not in machine.active


async def test_a_decision_covers_only_the_edit_that_it_was_made_for(site):
    machine = site.talos.add("w")
    base = machine.active
    await site.adopt()
    machine.edit(with_sysctl("a.b", "1"))
    await site.stalls("w", Reason.DRIFTED)
    await site.decide("w", "overwrite")
    await site.world.ready(site.key("w"))
    assert machine.active == base

    machine.edit(with_sysctl("a.b", "1"))
    await site.stalls("w", Reason.DRIFTED)
    await site.visits("w")
    assert machine.active != base


async def test_an_edit_to_what_a_layer_sets_is_kept_only_by_changing_the_layer(site):
    machine = site.talos.add("w")
    await site.adopt(site.pool(), site.layer(sysctls={"vm.swappiness": "4321"}))
    machine.edit(lambda text: text.replace("4321", "12"))
    await site.stalls("w", Reason.DRIFTED)
    await site.decide("w", "keep")
    await site.reaches("Drifted", says="cannot be kept, as the layers set that")
    site.talos.calls.clear()
    await site.roll_out(site.layer(sysctls={"vm.swappiness": "12"}))
    assert site.talos.changes == []


async def test_an_edit_that_is_made_while_images_are_pulled_is_not_overwritten(site):
    machine = site.talos.add("cp", "controlplane")
    await site.adopt()

    def edit_during_the_pull(call):
        if "Pull" in call.method and "sysfs" not in machine.active:
            machine.edit(with_sysctl("a.b", "1"))

    site.talos.after = edit_during_the_pull
    await site.roll_out(site.pool(kubernetesVersion="v1.33.9"), reason="Drifted")
    assert "sysfs" in machine.active and "v1.33.9" not in machine.active


async def test_a_config_that_someone_staged_is_not_lost_to_ours(site):
    machine = site.talos.add("w")
    await site.adopt()
    machine.edit(with_sysctl("a.b", "1"), staged=True)
    assert "machine.sysfs.a.b was staged" in (await site.stalls("w", Reason.DRIFTED)).seen
    await site.decide("w", "overwrite")
    await site.world.ready(site.key("w"))
    assert machine.saved == machine.active


async def test_an_upgrade_by_hand_is_named_where_the_pool_would_undo_it(site):
    machine = site.talos.add("w")
    await site.adopt(site.pool(version="v1.13.6"))
    machine.installed = "v1.13.9", machine.schematic
    machine.power_cycle()
    fault = await site.stalls("w", Reason.DRIFTED)
    assert "from v1.13.6" in fault.seen and "--overwrite" in fault.fix
    await site.roll_out(site.pool(version="v1.13.9"))

    machine.installed = "v1.14.0", machine.schematic
    machine.power_cycle()
    fault = await site.stalls("w", Reason.DRIFTED)
    assert "--overwrite" not in fault.fix and "talosctl rollback --nodes" in fault.fix
    await site.roll_out(site.pool(version="v1.14.0"))
    assert site.talos.changes == []


@pytest.mark.parametrize(
    ("knobs", "reason", "says"),
    [
        ({"maintenance": True}, Reason.MAINTENANCE_MODE, "maintenance"),
        ({"role": "controlplane", "stage": "booting"}, Reason.MACHINE_NOT_READY, "bootstraps no"),
        (
            {"patch": "apiVersion: v1alpha1\nkind: SideroLinkConfig\napiUrl: https://omni.example"},
            Reason.INVALID_CONFIG,
            "Omni",
        ),
    ],
    ids=["maintenance", "not bootstrapped", "omni"],
)
async def test_a_machine_that_cannot_be_managed_is_refused_by_name(site, knobs, reason, says):
    site.talos.add("m", wait=False, **knobs)
    await site.apply(*site.objects(), site.pool(), site.layer(**SWAPPINESS))
    assert says in (await site.stalls("m", reason)).seen
    assert site.talos.changes == []
    assert await site.store.get(record_key("default", "m")) is None


async def test_each_fault_of_a_talosconfig_is_the_cause_of_the_pool(site):
    site.talos.add("w")
    await site.adopt()
    for options, reason in (
        ({"expired": True}, "TalosconfigExpired"),
        ({"role": "os:reader"}, "RoleTooWeak"),
        ({"foreign": "ca"}, "UnknownAuthority"),
        ({}, "RolledOut"),
    ):
        await site.apply(site.talosconfig(**options))
        await site.reaches(reason)


async def test_a_dead_machine_is_unknown_and_delays_no_other(site, monkeypatch):
    monkeypatch.setattr(methods, "VERSION", replace(methods.VERSION, seconds=3600))
    dead = site.talos.add("dead", silent=True)
    site.talos.add("w")
    await site.apply(*site.objects(), site.pool(rollout={"maxUnavailable": 2}))
    await site.world.ready(site.key("w"))
    assert "status" not in await site.store.get(site.key("dead")), "its deadline is still running"
    dead.power_off()
    await site.stalls("dead", Reason.CONNECTION_FAILED)
    assert condition(await site.store.get(site.key("dead")), "Ready")["status"] == "Unknown"


async def test_two_hosts_cannot_share_a_machine_and_a_linux_pool_cannot_have_one(site):
    site.talos.add("w")
    twin = site.host("w")
    twin["metadata"]["name"] = "twin"
    await site.apply(*site.objects(), twin, site.pool())
    await site.stalls("twin", Reason.OWNED_ELSEWHERE)
    linux = site.pool()
    del linux["spec"]["hosts"]["talos"]
    await site.apply(linux)
    assert "spec.hosts.talos" in (await site.stalls("w", Reason.INVALID_CONFIG)).fix


def at_address_of(site, host, machine):
    return site.host(host) | {"spec": {"address": machine.address}}


async def test_a_config_never_goes_to_another_machine_at_the_address(site):
    site.talos.add("w")
    await site.adopt()
    other = site.talos.add("other", patch="machine: {sysctls: {vm.swappiness: '1'}}")
    moved = at_address_of(site, "w", other)
    (block, *_) = (await site.plan(moved)).blocks
    assert block.fault.reason is Reason.OWNED_ELSEWHERE

    await site.apply(moved, site.layer(**SWAPPINESS))
    fault = await site.stalls("w", Reason.OWNED_ELSEWHERE)
    assert "is other, and not the one that was adopted (w)" in fault.seen
    status = (await site.store.get(site.key("w")))["status"]["talos"]
    assert status["nodeName"] == "w" and "question" not in status

    await site.apply(site.host("w"))
    await site.reaches("RolledOut")
    assert site.talos.steps("other") == []


async def test_another_machine_at_the_address_does_not_pass_for_the_end_of_a_reboot(site):
    site.talos.add("cp", "controlplane")
    machine = site.talos.add("w", never_returns=True)
    await site.adopt(site.pool(role="worker"))
    other = site.talos.add("other")
    await site.apply(site.pool(role="worker", version="v1.13.9"))
    await eventually(lambda: not machine.powered)
    await site.apply(at_address_of(site, "w", other))
    await site.stalls("w", Reason.OWNED_ELSEWHERE)

    machine.power_on()
    await site.apply(site.host("w"))
    await site.reaches("RolledOut")
    assert site.talos.steps("other") == [] and site.cordoned() == []


async def test_a_reinstalled_machine_and_a_like_replacement_keep_the_host(site):
    machine = site.talos.add("w")
    base = machine.active
    await site.adopt(site.pool(), site.layer(**SWAPPINESS))
    machine.installs += 1
    machine.edit(base)
    await site.stalls("w", Reason.DRIFTED)
    await site.decide("w", "overwrite")
    await site.world.ready(site.key("w"))

    twin = site.talos.add("twin", config=machine.active)
    await site.apply(at_address_of(site, "w", twin))
    await site.visits("twin")
    await site.world.ready(site.key("w"))
    twin.edit(base)
    await site.stalls("w", Reason.DRIFTED)


async def test_the_clusters_keys_are_only_in_the_record(site):
    machine = site.talos.add("cp", "controlplane")
    await site.adopt()
    bad = site.layer(talosPatches=["cluster: {etcd: {advertisedSubnets: [nonsense]}}"])
    plan = await site.plan(bad)
    assert plan.blocks[0].fault.reason is Reason.INVALID_CONFIG
    await site.roll_out(bad, reason="InvalidConfig")
    assert health(await site.store.get(site.key("cp"))).state is State.STALLED
    statuses = [report.after for report in site.world.reports if report.after]
    shown = json.dumps([plan.to_json(), statuses])
    secrets = {value for value in secrets_of_text(machine.active) if len(value) > 20}
    assert len(secrets) > 5 and not [value for value in secrets if value in shown]
    assert site.talos.changes == [] and len(await site.store.list(Selection(SECRET))) == 3
