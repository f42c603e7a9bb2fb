"""The real talosctl against the stand-in, which proves its encoding and shows its rules."""

import subprocess
import time
import tomllib

import pytest
import yaml

from tests.lab.parts import KUBERNETES_VERSION, program
from tests.lab.pki import make_ca
from tests.lab.talos import DEFAULT_SCHEMATIC, Disconnect, TalosCluster

CA = make_ca("Private CA").pem
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
SCHEMATIC = "ab" * 32
INSTALLER = f"factory.example/metal-installer/{SCHEMATIC}:v1.13.6"


@pytest.fixture
def talos():
    with TalosCluster() as talos:
        talos.stopping_seconds = talos.down_seconds = talos.booting_seconds = 0.05
        yield talos


@pytest.fixture
def talosctl(tmp_path):
    def run(machine, *arguments, through=None, config=None, fails=False, **credentials):
        path = tmp_path / "talosconfig"
        path.write_text(machine.cluster.talosconfig(**credentials))
        if config:
            (tmp_path / "config.yaml").write_text(config)
            arguments += (f"--file={tmp_path}/config.yaml",)
        # With --insecure, talosctl dials the node and not the endpoint.
        node = machine.address if "--insecure" in arguments else machine.host
        where = [f"--endpoints={(through or machine).address}", f"--nodes={node}"]
        command = [program("talosctl"), f"--talosconfig={path}", *where, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr if fails or config else done.stdout

    return run


@pytest.fixture
def get(talosctl):
    def specs(machine, kind):
        found = yaml.safe_load_all(talosctl(machine, "get", kind, "--output=yaml"))
        return {str(resource["metadata"]["id"]): resource["spec"] for resource in found}

    return specs


def until(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def with_machine(text, **fields):
    first, *others = yaml.safe_load_all(text)
    first["machine"] |= fields
    return yaml.safe_dump_all([first, *others])


def with_documents(text, **documents):
    added = [{"apiVersion": "v1alpha1", "kind": kind, **rest} for kind, rest in documents.items()]
    return f"{text}---\n{yaml.safe_dump_all(added)}"


@pytest.mark.parametrize("version", ["v1.11.6", "v1.14.0"])
def test_a_machine_gives_its_version_and_config(talos, talosctl, get, version):
    machine = talos.add("worker-1", version=version)
    assert version in talosctl(machine, "version").partition("Server:")[2]
    assert get(machine, "machineconfig") == {"v1alpha1": machine.active}


@pytest.mark.parametrize("version", ["v1.11.6", "v1.14.0"])
def test_evidence_follows_either_spelling(talos, talosctl, get, version):
    machine = talos.add("worker-1", version=version)
    mirror, sysctls = "https://mirror.example:5000", {"vm.swappiness": "1"}
    if version == "v1.11.6":
        config = with_machine(
            machine.active,
            network={"nameservers": ["192.0.2.53"]},
            time={"servers": ["time.example"]},
            sysctls=sysctls,
            registries={"mirrors": {"docker.io": {"endpoints": [mirror]}}},
        )
    else:
        config = with_documents(
            machine.active,
            ResolverConfig={"nameservers": [{"address": "192.0.2.53"}]},
            TimeSyncConfig={"ntp": {"servers": ["time.example"]}},
            SysctlConfig={"params": sysctls},
            RegistryMirrorConfig={"name": "docker.io", "endpoints": [{"url": mirror}]},
        )
    talosctl(machine, "apply-config", "--mode=no-reboot", config=config)

    assert get(machine, "resolvers")["resolvers"]["dnsServers"] == ["192.0.2.53"]
    assert get(machine, "timeservers")["timeservers"]["timeServers"] == ["time.example"]
    assert get(machine, "sysctls")["proc.sys.vm.swappiness"]["current"] == "1"
    assert list(get(machine, "registryconfigs")["registries"]["mirrors"]) == ["docker.io"]
    assert talosctl(machine, "read", "/proc/sys/vm/swappiness") == "1\n"
    hosts = talosctl(machine, "read", "/etc/cri/conf.d/hosts/docker.io/hosts.toml")
    assert list(tomllib.loads(hosts)["host"]) == [mirror]


def test_a_control_plane_shows_its_state(talos, talosctl, get):
    machine = talos.add("cp-1", "controlplane", failing={"kube-scheduler"})
    status = get(machine, "machinestatus")["machine"]
    assert (status["stage"], status["status"]["ready"]) == ("running", False)
    pods = get(machine, "staticpodstatus")
    assert pods["kube-system/kube-apiserver-cp-1"]["phase"] == "Running"
    assert get(machine, "extensions")["0"]["metadata"]["version"] == DEFAULT_SCHEMATIC
    assert get(machine, "nodestatus")["cp-1"]["nodeReady"]
    services = [line.split()[1:4] for line in talosctl(machine, "service").splitlines()]
    assert ["etcd", "Running", "OK"] in services
    assert "no such file" in talosctl(machine, "read", "/missing", fails=True)
    machine.say("the end")
    assert talosctl(machine, "logs", "machined", "--tail=1").endswith(" the end\n")
    assert "boot sequence" in talosctl(machine, "logs", "machined")


def test_a_trial_reverts_and_frees_the_machine_that_it_cut_off(talos, talosctl):
    machine = talos.add("worker-1", cut_off_when=lambda config: "192.0.2.1" in config)
    base, states = machine.active, []
    talos.clock_scale = 0.001
    talos.after = lambda call: states.append(machine.reachable)
    config = with_machine(base, network={"nameservers": ["192.0.2.1"]})
    talosctl(machine, "apply-config", "--mode=try", config=config)
    until(lambda: machine.reachable)
    assert (states, machine.active, machine.saved) == ([False], base, base)


def test_a_second_trial_reverts_to_the_first_and_any_other_mode_stops_the_timer(talos, talosctl):
    machine = talos.add("worker-1")
    base = machine.active
    first, second = (with_machine(base, nodeLabels={"trial": name}) for name in "ab")
    talosctl(machine, "apply-config", "--mode=try", config=first)
    talosctl(machine, "apply-config", "--mode=try", config=second)
    machine.expire_trial()
    assert machine.active == first

    talosctl(machine, "apply-config", "--mode=try", config=second)
    summary = talosctl(machine, "apply-config", "--mode=try", "--dry-run", config=base)
    assert talos.secrets["trustdinfo"]["token"] in summary
    assert machine.on_trial
    invalid = with_machine(base, misspelt=True)
    assert "misspelt" in talosctl(machine, "apply-config", config=invalid, fails=True)
    assert (machine.on_trial, machine.active, machine.saved) == (False, second, base)


def test_files_and_containerds_roots_wait_for_a_reboot(talos, talosctl, get):
    machine = talos.add("worker-1")
    trusting = with_documents(machine.active, TrustedRootsConfig={"name": "a", "certificates": CA})
    talosctl(machine, "apply-config", "--mode=auto", config=trusting)
    assert CA in talosctl(machine, "read", BUNDLE)
    assert CA not in machine.containerd_roots

    config = with_machine(trusting, files=[{"path": "/var/a", "content": "a", "op": "create"}])
    refusal = talosctl(machine, "apply-config", "--mode=no-reboot", config=config, fails=True)
    assert "can't be applied in immediate mode" in refusal
    talosctl(machine, "apply-config", "--mode=staged", config=config)
    assert get(machine, "machineconfig") == {"v1alpha1": trusting, "persistent": config}
    assert machine.read("/var/a") is None

    boot_id = machine.boot_id
    talosctl(machine, "reboot", "--wait=false")
    until(lambda: machine.boot_id != boot_id and machine.up)
    assert get(machine, "machineconfig") == {"v1alpha1": config}
    assert machine.read("/var/a") == "a"
    assert CA in machine.containerd_roots


def test_modes_and_kinds_depend_on_the_version(talos, talosctl):
    old, new = talos.add("old", version="v1.11.6"), talos.add("new", version="v1.14.0")
    config = with_documents(old.active, ResolverConfig={})
    assert "not registered" in talosctl(old, "apply-config", config=config, fails=True)
    talosctl(old, "apply-config", "--mode=reboot", config=old.active)
    until(lambda: old.boots == 2)

    config = with_machine(new.active, env={"https_proxy": "http://proxy.example"})
    refusal = talosctl(new, "apply-config", "--mode=reboot", config=config, fails=True)
    assert "REBOOT mode is not supported" in refusal
    talosctl(new, "apply-config", "--mode=no-reboot", config=config)
    assert (new.active, new.at_boot["env"]) == (config, {})


def test_only_control_planes_have_etcd_and_forward(talos, talosctl):
    first, second, _ = (talos.add(f"cp-{n}", "controlplane") for n in (1, 2, 3))
    worker = talos.add("worker-1")
    assert f"https://{second.host}:2380" in talosctl(first, "etcd", "members")
    second.etcd_lag = 1
    status = talosctl(second, "etcd", "status", through=first)
    assert {f"{second.member_id:x}", f"{first.member_id:x}", "999999"} <= set(status.split())
    talosctl(first, "etcd", "forfeit-leadership")
    assert talos.leader is second
    assert "only available on control plane" in talosctl(worker, "etcd", "status", fails=True)
    assert "no request forwarding" in talosctl(first, "version", through=worker, fails=True)


def test_credentials_are_checked(talos, talosctl):
    machine = talos.add("worker-1")
    assert "expired certificate" in talosctl(machine, "version", expired=True, fails=True)
    assert "unknown authority" in talosctl(machine, "version", foreign="both", fails=True)
    assert "not authorized" in talosctl(machine, "get", "mc", role="os:reader", fails=True)
    machine.maintenance = True
    assert "unknown authority" in talosctl(machine, "version", fails=True)
    assert "maintenance" in talosctl(machine, "get", "machinestatus", "--insecure", "-oyaml")


def test_an_upgrade_checks_the_image_and_etcd_and_may_revert(talos, talosctl):
    first, second, _ = (talos.add(f"cp-{n}", "controlplane", "v1.12.6") for n in (1, 2, 3))
    upgrade = (first, "upgrade", "--wait=false", f"--image={INSTALLER}")
    talos.missing_images = {SCHEMATIC}
    assert "not found" in talosctl(*upgrade, fails=True)
    talos.missing_images, second.failing = set(), {"etcd"}
    assert "is not healthy" in talosctl(*upgrade, fails=True)

    second.failing, first.reverts_upgrade = set(), True
    talosctl(*upgrade)
    until(lambda: first.boots == 2 and first.up)
    assert first.version == "v1.12.6"
    first.reverts_upgrade = False
    talosctl(*upgrade)
    until(lambda: first.boots == 3 and first.up)
    assert (first.version, first.schematic) == ("v1.13.6", SCHEMATIC)
    assert talos.most_control_planes_down == 1


def test_a_hook_can_lose_the_reply_to_a_call_that_was_carried_out(talos, talosctl):
    def disconnect(call):
        raise Disconnect

    machine = talos.add("worker-1")
    config, talos.after = with_machine(machine.active, nodeLabels={"a": "b"}), disconnect
    talosctl(machine, "apply-config", "--mode=no-reboot", config=config, fails=True)
    assert (talos.steps("worker-1"), machine.saved) == (["ApplyConfiguration NO_REBOOT"], config)


def test_machines_have_nodes_and_a_reboot_without_a_drain_is_recorded(cluster, talosctl):
    def node():
        return cluster.get("Node", "cp-1")["status"]["nodeInfo"]

    with TalosCluster(cluster) as talos:
        machine = talos.add("cp-1", "controlplane", "v1.12.6")
        kubeconfig = yaml.safe_load(talosctl(machine, "kubeconfig", "-"))
        assert kubeconfig["clusters"][0]["cluster"]["server"] == cluster.url
        assert node()["kubeletVersion"] == f"v{KUBERNETES_VERSION}"
        assert len(cluster.list("Pod", "kube-system", "k8s-app=kube-apiserver")) == 1
        assert cluster.get("DaemonSet", "kube-proxy", "kube-system")["status"]["numberReady"] == 1

        spec = {"nodeName": "cp-1", "containers": [{"name": "app", "image": "app"}]}
        for name in ("evicted", "left"):
            metadata = {"name": name}
            cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}}
        cluster.request("POST", "/api/v1/namespaces/default/pods/evicted/eviction", eviction)
        until(lambda: not cluster.get("Pod", "evicted"))

        talosctl(machine, "upgrade", "--wait=false", f"--image={INSTALLER}")
        until(lambda: node()["osImage"] == "Talos (v1.13.6)")
        assert node()["bootID"] == machine.boot_id
        until(lambda: not cluster.get("Node", "cp-1")["spec"].get("unschedulable"))
        [reboot] = talos.undrained_reboots
        assert (reboot.cordoned, reboot.pods) == (False, ["default/left"])
    assert cluster.list("Pod", "kube-system") == []


def test_nodes_and_mirror_pods_follow_the_config_and_kube_proxy_does_not(cluster):
    def images():
        talos.sync()
        pods = cluster.list("Pod", "kube-system")
        return {p["metadata"]["name"]: p["spec"]["containers"][0]["image"] for p in pods}

    with TalosCluster(cluster, kubernetes_version="1.33.1") as talos:
        machine = talos.add("cp-1", "controlplane", stuck={"kube-scheduler"})
        base = machine.active
        newer = base.replace("v1.33.1", "v1.34.2")
        machine.edit(with_machine(newer, nodeLabels={"a": "b"}, nodeTaints={"c": "d:NoSchedule"}))
        behind = {name for name, image in images().items() if image.endswith("v1.33.1")}
        assert behind == {"kube-scheduler-cp-1", "kube-proxy-cp-1"}
        node = cluster.get("Node", "cp-1")
        assert node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.2"
        assert node["metadata"]["labels"]["a"] == "b"
        assert {"key": "c", "value": "d", "effect": "NoSchedule"} in node["spec"]["taints"]

        machine.edit(base)
        machine.power_off()
        talos.sync()
        node = cluster.get("Node", "cp-1")
        assert "a" not in node["metadata"]["labels"]
        assert [condition["status"] for condition in node["status"]["conditions"]] == ["Unknown"]
