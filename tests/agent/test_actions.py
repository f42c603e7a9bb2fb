import errno
import json

import pytest

from nodesmith.agent.applier import AFTER_RESTARTS, Applier
from nodesmith.agent.root import Root
from nodesmith.api.reasons import Fault
from nodesmith.config.linux.system_trust import DEBIAN, RHEL
from tests.agent.hosts import config, file, lay_out
from tests.agent.simulated import SimulatedHost
from tests.lab.pki import make_ca

CA = make_ca("Corp Root")
TRUSTING = config(trust={"system": CA.pem})


class PowerCut(BaseException):
    pass


@pytest.fixture
def host(root):
    return SimulatedHost(root, "app.service", "web.service", "containerd.service")


def app(content, **on_change):
    on_change = on_change or {"restart": ["app"]}
    return config(files=[file("/etc/app.conf", content, onChange=on_change)])


def crashes_on_bad_config(host):
    host.crashes = lambda unit: (host.root / "etc/app.conf").read_text() == "bad"


def test_only_what_a_change_needs_is_run_and_only_once(host):
    files = [
        file("/a", onChange={"reload": ["app", "web"]}),
        file("/b", onChange={"restart": ["app"]}),
        file("/c", onChange={"restart": ["app"]}),
    ]
    host.applier.apply(config(files=files), "one")
    assert host.take() == ["reload web.service", "restart app.service"]
    host.applier.apply(config(files=[*files, file("/d")]), "two")
    assert host.take() == []
    host.applier.apply(config(files=files[1:]), "three")
    assert host.take() == ["reload app.service", "reload web.service"]


def test_a_unit_that_dies_after_its_restart_is_rolled_back_and_retried_slowly(host):
    crashes_on_bad_config(host)
    host.applier.apply(app("good"), "one")
    host.take()
    for delay in AFTER_RESTARTS:
        for waited in (0, delay - 1):  # the second by an agent that has been restarted
            host.now += waited
            with pytest.raises(
                Fault, match=r"app.service exited.*was rolled back; read `journalctl"
            ):
                Applier(host.applier.root, host.applier.machine, lambda: host.now).apply(
                    app("bad"), "two"
                )
        assert host.take() == ["restart app.service"] * 2
        assert host.active["app.service"] == "active"
        host.now += 1
    host.applier.apply(app("fixed"), "three")
    assert host.take() == ["restart app.service"]


def test_a_failed_change_keeps_its_parts_while_it_waits_for_its_retry(host):
    host.crashes = lambda unit: True  # the rollback's restart fails too
    faults = []
    for _ in range(2):
        with pytest.raises(Fault) as raised:
            host.applier.apply(app("bad"), "one")
        faults.append((raised.value.seen, raised.value.fix))
    seen = "app.service exited after it started"
    expected = (
        f"{seen}, so the files were rolled back (but then {seen})",
        "read `journalctl -u app.service` on the host, and correct the layer",
    )
    assert faults == [expected, expected]


def test_a_rollback_restarts_nothing_that_the_change_never_reached(host):
    bad = app("new").model_copy(update={"sysctls": {"vm.swappiness": "1", "vm.typo": "1"}})
    with pytest.raises(Fault, match=r"sysctls\[vm.typo\]: this kernel has no such setting"):
        host.applier.apply(bad, "one")
    assert host.take() == []
    assert (host.root / "proc/sys/vm/swappiness").read_text() == "60\n"
    assert not (host.root / "etc/app.conf").exists()


def test_a_change_that_keeps_killing_the_agent_is_undone_and_then_put_off(host):
    def die_on_the_new_config(command):
        if (host.root / "etc/app.conf").read_text() == "new":
            raise PowerCut

    host.applier.apply(app("old"), "one")
    host.before = die_on_the_new_config
    for _ in range(3):
        with pytest.raises(PowerCut):
            host.applier.apply(app("new"), "two")
    with pytest.raises(Fault, match="the agent keeps stopping"):
        host.applier.apply(app("new"), "two")
    assert (host.root / "etc/app.conf").read_text() == "old"
    assert host.take() == ["restart app.service"] * 7


def test_a_sysctl_is_set_repaired_and_given_back(host):
    live, wanted = host.root / "proc/sys/vm/swappiness", config(sysctls={"vm.swappiness": "1"})
    host.applier.apply(wanted, "one")
    assert live.read_text() == "1\n"
    live.write_text("5\n")
    assert host.applier.apply(wanted, "one").repaired == ["sysctl vm.swappiness"]
    assert live.read_text() == "1\n"
    host.applier.uninstall()
    assert live.read_text() == "60\n"


def test_a_sysctl_that_a_restarted_unit_sets_is_put_back_in_the_same_change(host):
    host.before = lambda command: lay_out(host.root, {"/proc/sys/vm/swappiness": "5\n"})
    for content in ("with the sysctl", "later"):
        wanted = app(content).model_copy(update={"sysctls": {"vm.swappiness": "1"}})
        host.applier.apply(wanted, content)
        assert (host.root / "proc/sys/vm/swappiness").read_text() == "1\n"


def test_a_sysctl_keeps_its_value_and_its_original_under_another_spelling(host):
    live = host.root / "proc/sys/vm/swappiness"
    for name in ("vm/swappiness", "vm.swappiness"):
        host.applier.apply(config(sysctls={name: "1"}), name)
        assert live.read_text() == "1\n"
    host.applier.uninstall()
    assert live.read_text() == "60\n"


@pytest.mark.parametrize("leave", [Applier.uninstall, lambda it: it.apply(config(), "two")])
def test_a_sysctl_can_leave_although_the_kernel_refuses_its_earlier_value(
    host, leave, monkeypatch, caplog
):
    def refuse(root, path, content):
        raise OSError(errno.EINVAL, "Invalid argument")

    lay_out(host.root, {"/proc/sys/vm/dirty_bytes": "0\n"})
    host.applier.apply(config(sysctls={"vm.dirty_bytes": "8192"}), "one")
    monkeypatch.setattr(Root, "overwrite", refuse)
    with pytest.raises(Fault, match="the kernel refused '1'"):
        host.applier.apply(config(sysctls={"vm.dirty_bytes": "1"}), "wrong")
    leave(host.applier)
    assert not (host.root / "etc/sysctl.d").exists()
    assert "vm.dirty_bytes keeps its value until the next boot" in caplog.text


def test_a_unit_is_started_restarted_revived_and_stopped_before_its_file_goes(host):
    def unit(content):
        return config(units=[{"name": "b.timer", "content": content}])

    host.applier.apply(unit("one"), "one")
    assert host.take() == ["daemon-reload", "enable b.timer", "start b.timer"]
    host.applier.apply(unit("two"), "two")
    assert host.take() == ["daemon-reload", "restart b.timer"]
    host.active["b.timer"] = "failed"
    assert host.applier.apply(unit("two"), "two").repaired == ["unit b.timer"]
    assert host.take() == ["start b.timer"]
    host.applier.apply(config(), "three")
    assert host.take() == ["disable b.timer", "stop b.timer", "daemon-reload"]


def test_a_unit_of_the_hosts_own_gets_its_earlier_state_back(host):
    host.enabled.discard("web.service")
    host.applier.apply(config(units=[{"name": "app", "enabled": False}, {"name": "web"}]), "one")
    assert (host.active["app.service"], "web.service" in host.enabled) == ("inactive", True)
    host.applier.apply(config(), "two")
    assert set(host.active.values()) == {"active"}
    assert host.enabled == {"app.service", "containerd.service"}


@pytest.mark.parametrize("unit", [{"enabled": False}, {"mask": True}])
def test_a_unit_can_leave_the_config_after_its_package_has_left_the_host(host, unit):
    host.applier.apply(config(units=[{"name": "web", **unit}]), "one")
    host.installed.remove("web.service")
    host.take()
    host.applier.apply(config(), "two")
    assert "enable web.service" not in host.take()


def test_uninstalling_starts_no_unit_that_was_stopped_since(host):
    host.applier.apply(app("ours", restart=["app", "web"]), "one")
    host.active["app.service"], host.crashes = "inactive", "app.service".__eq__
    host.take()
    assert host.applier.uninstall() == ["/etc/app.conf"]
    assert host.take() == ["restart web.service"]


def test_a_file_can_leave_together_with_the_unit_that_it_restarts(host):
    files = [
        file("/etc/job", onChange={"restart": ["job"]}),
        file("/etc/systemd/system/job.service"),
    ]
    host.applier.apply(config(files=files), "one")
    assert host.take() == ["daemon-reload", "restart job.service"]
    host.applier.apply(config(), "two")
    assert host.take() == ["daemon-reload"]


def test_a_template_is_written_and_only_its_instance_is_started(host):
    host.installed.add("job@a.service")
    host.applier.apply(config(units=[{"name": "job@", "content": "x"}, {"name": "job@a"}]), "one")
    assert host.take() == ["daemon-reload", "enable job@a.service", "start job@a.service"]


def test_a_new_unit_that_crashes_leaves_nothing_behind(host):
    host.crashes = lambda unit: True
    with pytest.raises(Fault, match=r"new.service exited.*the host was rolled back"):
        host.applier.apply(config(units=[{"name": "new", "content": "x"}]), "one")
    assert (host.active["new.service"], "new.service" in host.enabled) == ("inactive", False)
    assert not (host.root / "etc/systemd").exists()


def test_a_reboot_is_asked_for_until_the_boot_id_changes(host):
    wanted, sentinel = app("x", reboot=True), host.root / "run/reboot-required"
    for _ in range(2):
        assert host.applier.apply(wanted, "one").reboot_pending
        sentinel.unlink()
    host.boot("second")
    assert not host.applier.apply(wanted, "one").reboot_pending
    assert not sentinel.exists()


def test_a_repair_does_not_disrupt_a_node_that_nobody_drained(host):
    wanted = app("x", restart=["app"], drain=True)
    host.applier.apply(wanted, "one")
    host.take()
    (host.root / "etc/app.conf").write_text("by hand")
    assert host.applier.apply(wanted, "one").repaired == ["/etc/app.conf"]
    assert host.take() == []


def test_containerd_restarts_for_config_path_but_not_when_the_last_registry_goes(host):
    host.applier.apply(config(trust={"registries": {"a.test": CA.pem}}), "one")
    assert host.take() == ["restart containerd.service"]
    host.applier.apply(config(trust={"registries": {"b.test": CA.pem}}), "two")
    host.applier.apply(config(), "three")
    assert host.take() == []
    assert not (host.root / "etc/containerd").exists()


def test_on_rhel_with_crio_a_ca_is_extracted_and_the_runtime_restarted_both_ways(root):
    host = SimulatedHost(root, "crio.service", release='ID="rhel"')
    lay_out(root, {"/usr/bin/crio": "", "/usr/bin/dockerd": ""})  # Docker is not running
    for wanted, bundle in ((TRUSTING, CA.pem), (config(), "")):
        host.applier.apply(wanted, "revision")
        assert host.take() == ["update-ca-trust extract", "restart crio.service"]
        assert (root / RHEL.bundle[1:]).read_text() == bundle


def test_a_tool_that_passes_over_a_ca_fails_the_change(host):
    host.bundles = lambda pem: ""
    with pytest.raises(Fault, match=f"left the CA {CA.sha256[:12]} out of {DEBIAN.bundle}"):
        host.applier.apply(TRUSTING, "one")
    assert "restart containerd.service" not in host.take()


def test_a_removed_ca_may_stay_in_the_bundle_only_if_someone_else_supplies_it(host):
    host.applier.apply(TRUSTING, "one")
    host.bundles = lambda pem: CA.pem
    with pytest.raises(Fault, match="left the removed CA"):
        host.applier.apply(config(), "two")
    lay_out(host.root, {"/usr/share/ca-certificates/vendor/corp.crt": CA.pem})
    host.applier.apply(config(), "three")
    assert not (host.root / DEBIAN.anchor(CA.sha256)[1:]).exists()


def test_a_ca_taken_out_of_the_bundle_by_hand_is_drift(host):
    host.applier.apply(TRUSTING, "one")
    host.take()
    lay_out(host.root, {DEBIAN.bundle: ""})
    assert host.applier.apply(TRUSTING, "one").repaired == [DEBIAN.bundle]
    assert host.take() == ["update-ca-certificates", "restart containerd.service"]


@pytest.mark.parametrize(("manager", "static"), [("cpu", "static"), ("memory", "Static")])
def test_a_checkpoint_that_would_stop_the_kubelet_is_removed_before_its_restart(
    root, manager, static
):
    host = SimulatedHost(root, "kubelet.service")
    host.spawn("kubelet")
    state = f"/var/lib/kubelet/{manager}_manager_state"
    lay_out(root, {"/var/lib/kubelet/config.yaml": "healthzPort: 0"})

    def survives(checkpoint, **settings):
        lay_out(root, {state: json.dumps(checkpoint)})
        seen = []
        host.before = lambda command: seen.append((root / state[1:]).exists())
        host.applier.apply(config(kubelet={"config": settings}), str(settings))
        return seen[0]

    policy = {f"{manager}ManagerPolicy": static}
    pinned = {"policyName": static, "entries": {"pod": {"main": "1"}}}
    assert survives({"policyName": "None"}, maxPods=9)
    assert not survives({"policyName": "None"}, **policy)
    assert survives(pinned, **policy, maxPods=9)
    assert not survives({"policyName": static}, **policy, reservedSystemCPUs="0")
    assert survives({"newerFormat": {}}, **policy)
    assert not survives(pinned)
