"""Hosts whose state or files were removed, or restored from a copy, behind the agent's back."""

import json
import shutil

import pytest

from nodesmith.agent.ledger import LEDGER
from nodesmith.api.agents import HOST_STATE
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.system_trust import FAMILIES, RHEL, SUSE
from tests.agent.hosts import config, file, lay_out, picture
from tests.agent.simulated import SimulatedHost
from tests.lab.pki import make_ca

CA = make_ca("Corp Root")
TRUSTING, DISTRUSTING = config(trust={"system": CA.pem}), config(trust={"distrust": CA.pem})
# A live agent learns these from the running kubelet.
KUBELET_FLAGS = {
    LEDGER: json.dumps({"version": 1, "commandLines": {"kubelet": ["--config-dir=/etc/k.d"]}})
}


def lose_state(root):
    shutil.rmtree(root / HOST_STATE[1:])


def as_before_any_correction(root):
    ledger = json.loads((root / LEDGER[1:]).read_text())
    lay_out(root, {LEDGER: json.dumps(ledger | {"corrections": []})})


def host_of(root, family):
    """Its tool reads only anchors, and obeys the list of blocked roots where p11-kit would."""
    host = SimulatedHost(root, "containerd.service", release=f"ID={family.name}")

    def bundle(_):
        anchors = (root / family.anchors[1:]).glob(f"*{family.suffix}")
        blocks = (root / family.blocked[0][1:]).glob("*") if family in (RHEL, SUSE) else ()
        return "".join({p.read_text() for p in anchors} - {p.read_text() for p in blocks})

    host.bundles = bundle
    return host


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("trusts", [True, False])
def test_a_ca_can_change_sides_after_the_state_was_lost(root, family, trusts):
    host = host_of(root, family)
    earlier, later = (DISTRUSTING, TRUSTING) if trusts else (TRUSTING, DISTRUSTING)
    host.applier.apply(earlier, "one")
    lose_state(root)
    host.applier.apply(earlier, "one")

    assert host.applier.apply(later, "two").plan.warnings == []

    assert (CA.pem in (root / family.bundle[1:]).read_text()) == trusts
    host.take()
    assert host.applier.apply(later, "two").repaired == [] and host.take() == []


def test_an_upgrade_leaves_a_file_that_contradicts_the_config(root, applier):
    lay_out(root, {"/etc/os-release": "ID=rhel"})
    applier.apply(DISTRUSTING, "one")
    as_before_any_correction(root)
    lay_out(root, {RHEL.anchor(CA.sha256): CA.pem})
    before = picture(root)
    assert applier.apply(DISTRUSTING, "one").plan.warnings
    assert picture(root) == before


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_ca_whose_file_has_gone_already_still_leaves_the_bundle(root, family):
    host = host_of(root, family)
    host.applier.apply(TRUSTING, "one")
    (root / family.anchor(CA.sha256)[1:]).unlink()
    host.take()

    host.applier.apply(config(), "two")

    assert CA.pem not in (root / family.bundle[1:]).read_text()
    assert host.take()[-1] == "restart containerd.service"


def test_a_proxy_whose_file_has_gone_already_still_leaves_the_runtime_with_no_reboot(root):
    host = SimulatedHost(root, "containerd.service")
    rebooting = file("/etc/systemd/x.conf", onChange={"reboot": True})
    host.applier.apply(config(proxy={"https": "http://proxy.test"}, files=[rebooting]), "one")
    host.boot("second")
    shutil.rmtree(root / "etc/systemd")
    host.take()

    assert not host.applier.apply(config(), "two").reboot_pending
    assert host.take() == ["daemon-reload", "restart containerd.service"]
    host.applier.apply(config(), "two")
    assert host.take() == []


built_on_the_hosts_files = pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({}, {"kubelet": {"config": {"evictionHard": {"memory.available": "1Gi"}}}}),
        ({"/etc/os-release": "ID=flatcar"}, {"kernelArguments": ["a=1"]}),
        ({"/etc/os-release": "ID=flatcar", "/oem/grub.cfg": "x\n"}, {"kernelArguments": ["a=1"]}),
    ],
    ids=["eviction defaults", "flatcar", "flatcar with its own lines"],
)


@built_on_the_hosts_files
def test_an_upgrade_changes_no_file_of_a_host_that_had_lost_its_state(root, applier, files, fields):
    lay_out(root, files | KUBELET_FLAGS)
    applier.apply(config(**fields), "one")
    lose_state(root)
    had = sorted(set(Correction) - {Correction.KUBELET_OWN_DROP_IN, Correction.ARGUMENTS_ONCE})
    earlier = json.loads(KUBELET_FLAGS[LEDGER]) | {"revision": "one", "corrections": had}
    lay_out(root, {LEDGER: json.dumps(earlier)})
    right = picture(root)
    applier.apply(config(**fields), "one")  # this renders as the earlier release did
    wrong = picture(root)

    [warning] = applier.apply(config(**fields), "one").plan.warnings

    assert warning.reason == "CorrectionPending" and picture(root) == wrong != right


@built_on_the_hosts_files
def test_losing_the_state_changes_no_file(root, applier, files, fields):
    lay_out(root, files | KUBELET_FLAGS)
    applier.apply(config(**fields), "one")
    before = picture(root)
    lose_state(root)
    lay_out(root, KUBELET_FLAGS)
    assert applier.apply(config(**fields), "one").plan.warnings == []
    assert picture(root) == before


@pytest.mark.parametrize("runtime", ["containerd", "crio", "dockerd", "k3s"])
@pytest.mark.parametrize(
    "fields",
    [
        {"trust": {"registries": {"registry.test": CA.pem}}},
        {"proxy": {"https": "http://proxy.test"}},
        {"sysctls": {"vm.swappiness": "1"}},
        {"kernelModules": [{"name": "nvme_core", "parameters": ["multipath=N"]}]},
        {"kernelArguments": ["a=1"]},
        {"timeServers": ["ntp.test"]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_file_of_ours_that_stays_is_named_until_it_is_deleted(root, applier, runtime, fields):
    lay_out(root, {f"/usr/bin/{runtime}": "", f"/etc/systemd/system/{runtime}.service": ""})
    applier.apply(config(**fields), "one")
    assert applier.apply(config(), "two").plan.warnings == []
    ours = [
        path for path in applier.apply(config(**fields), "one").plan.files if "nodesmith" in path
    ]
    lose_state(root)
    assert applier.apply(config(**fields), "one").plan.warnings == []

    [warning] = applier.apply(config(), "two").plan.warnings

    for path in ours:
        assert path in warning.seen
        (root / path[1:]).unlink()
    assert applier.apply(config(), "two").plan.warnings == []


def test_a_withdrawn_ca_is_not_named_where_its_directory_is_behind_a_link(root, applier):
    lay_out(root, {"/var/usrlocal/README": "", "/usr/README": ""})
    (root / "usr/local").symlink_to("../var/usrlocal")
    applier.apply(TRUSTING, "one")
    lose_state(root)
    assert applier.apply(DISTRUSTING, "two").plan.warnings == []


def test_the_advice_for_an_unrecorded_ca_has_the_whole_command_and_the_restart(root, applier):
    lay_out(root, {"/etc/os-release": "ID=sles", SUSE.anchor(CA.sha256): CA.pem})
    [warning] = applier.apply(config(), "one").plan.warnings
    assert "update-ca-certificates --fresh and restart" in warning.fix
