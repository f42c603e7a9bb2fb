"""The applier against a real containerd, kubelet, registry and update-ca-certificates."""

import json
import sys

import pytest
import yaml

from nodesmith.api.kubernetes_types import KUBELET_CONFIG as KUBELET_TYPE
from nodesmith.api.kubernetes_types import mistakes
from tests.agent.hosts import file
from tests.agent.live import ON_NODE, apply, first_boot, uninstall
from tests.lab.nodes.node import CONTAINERD_CONFIG, KUBELET_CONFIG, Node
from tests.lab.nodes.registry import Registry
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.pki import make_ca


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("lab")) as sandbox:
        node = Node(sandbox, "node-a", reads_certs_d=False)
        node.start_kubelet()
        yield node, Registry(sandbox)


@pytest.fixture
def registry(lab):
    return lab[1]


@pytest.fixture
def node(lab):
    """Each test ends with an uninstall, which must leave the node's files as they were."""
    node = lab[0]
    listing = f"find /etc /usr/local {KUBELET_CONFIG} -type f -exec cksum {{}} + -o -print | sort"
    before = node.run("sh", "-c", listing).stdout.splitlines()
    yield node
    uninstall(node)
    assert node.run("sh", "-c", listing).stdout.splitlines() == before


def test_a_registry_ca_and_a_mirror_reach_pulls_and_leave_with_no_restart(node, registry):
    assert "x509" in node.pull_error(registry.image)
    trust = {"registries": {registry.host: registry.ca.pem}}
    result = apply(node, trust=trust)
    assert (result["levels"]["registry"], result["faults"]) == ("Verified", [])
    containerd = node.main_pid("containerd")
    assert node.pull_error(registry.image) is None
    apply(node, trust=trust, mirrors={"git.lab.test:1": [f"https://{registry.host}"]})
    assert node.pull_error("git.lab.test:1/busybox:1") is None
    apply(node)
    assert "x509" in node.pull_error(registry.image)
    assert node.main_pid("containerd") == containerd


def test_a_system_ca_reaches_pulls_and_leaves_by_way_of_a_restart(node, registry):
    verify = [f"https://{registry.host}"]
    result = apply(node, trust={"system": registry.ca.pem, "verify": verify})
    assert (result["levels"]["system"], result["faults"]) == ("Verified", [])
    assert node.pull_error(registry.image) is None
    (fault,) = apply(node, trust={"verify": verify})["faults"]
    assert fault.startswith("UnknownAuthority") and "the host was rolled back" in fault
    assert node.pull_error(registry.image) is None
    assert apply(node)["faults"] == []
    assert "x509" in node.pull_error(registry.image)


def test_kubelet_settings_load_and_ones_that_it_refuses_are_rolled_back(node):
    assert apply(node, kubelet={"config": {"maxPods": 77}})["levels"]["kubelet"] == "Loaded"
    (fault,) = apply(node, kubelet={"config": {"maxPods": -1}})["faults"]
    assert "kubelet.service exited" in fault and "the host was rolled back" in fault
    assert yaml.safe_load(node.read(KUBELET_CONFIG))["maxPods"] == 77
    kubelet = node.main_pid("kubelet")
    assert apply(node, kubelet={"config": {"maxPods": -1}})["faults"] == [fault]
    assert node.main_pid("kubelet") == kubelet != 0


def test_a_config_that_containerds_cri_plugin_rejects_is_rolled_back(node):
    broken = 'version = 2\n[plugins."io.containerd.grpc.v1.cri".containerd]\nsnapshotter = "none"\n'
    files = [file(CONTAINERD_CONFIG, broken, onChange={"restart": ["containerd"]})]
    (fault,) = apply(node, files=files)["faults"]
    assert "without its CRI plugin" in fault and "the host was rolled back" in fault


def test_kill_9_in_the_middle_of_a_restart_is_undone_by_the_next_run(node):
    script = 'cat /etc/app >>/run/seen; ! grep -q new /etc/app || kill -9 "$(cat /run/pid)"'
    unit = "[Service]\nType=oneshot\nExecStart=/bin/sh /etc/app.sh\n"

    def revision(content):
        app = file("/etc/app", content, onChange={"restart": ["app"]})
        return {
            "files": [
                app,
                file("/etc/app.sh", script),
                file("/etc/systemd/system/app.service", unit),
            ]
        }

    apply(node, **revision("old"))
    command = "sh", "-c", 'echo $$ >/run/pid; exec "$@"', "sh", sys.executable, ON_NODE, "/"
    assert node.run(*command, input=json.dumps(revision("new")), check=False).returncode != 0
    assert node.read("/etc/app") == "new"
    assert apply(node, **revision("old"))["faults"] == []
    assert node.read("/run/seen") == "old" + "new" + "old"


def test_an_agent_in_a_container_changes_the_host_through_its_mount(node):
    unit = "[Service]\nExecStart=/bin/sleep 1000\n[Install]\nWantedBy=multi-user.target\n"
    fields = {
        "units": [{"name": "idle", "content": unit}],
        "sysctls": {"net.ipv4.tcp_rmem": "4096  87380 0x600000"},
    }
    # With its own /etc and /run, the container can reach units only in the host's namespace.
    container = (
        "mkdir -p /var/tmp/host && mount --rbind / /var/tmp/host && mount --make-rprivate / && "
        'mount -t tmpfs none /etc/systemd && mount -t tmpfs none /run && exec "$@" /var/tmp/host'
    )
    command = "unshare", "--mount", "sh", "-c", container, "sh", sys.executable, ON_NODE
    assert json.loads(node.run(*command, input=json.dumps(fields)).stdout)["faults"] == []
    assert node.main_pid("idle") != 0
    assert node.read("/proc/sys/net/ipv4/tcp_rmem").split() == ["4096", "87380", "6291456"]


def test_reserved_ports_count_as_set_although_the_kernel_sorts_and_joins_them(node):
    fields = {"sysctls": {"net.ipv4.ip_local_reserved_ports": "9000,8081,8080"}}
    assert apply(node, **fields)["faults"] == apply(node, **fields)["faults"] == []
    assert node.read("/proc/sys/net/ipv4/ip_local_reserved_ports") == "8080-8081,9000\n"
    assert apply(node)["faults"] == []
    assert node.read("/proc/sys/net/ipv4/ip_local_reserved_ports") == "\n"


def test_a_sysctl_that_another_one_changes_is_not_taken_for_set(node):
    sysctls = {"net.ipv4.conf.all.forwarding": "1", "net.ipv4.ip_forward": "0"}
    (fault,) = apply(node, sysctls=sysctls)["faults"]
    assert fault.startswith("Overridden: sysctls[net.ipv4.")
    again = apply(node, sysctls=sysctls)
    assert (again["faults"], again["repaired"]) == ([fault], [])
    for name, value in sysctls.items():
        apply(node, sysctls=sysctls)
        assert apply(node, sysctls={name: value})["faults"] == []


def test_the_agent_takes_over_from_cloud_init_with_no_restart(node, registry):
    node.run("ln", "-s", "hostname", "/etc/linked")
    fields = {
        "trust": {"registries": {registry.host: registry.ca.pem}, "system": registry.ca.pem},
        "searchDomains": ["corp.test"],
        "files": [file("/etc/linked", "\u00e9\r\n"), file("/etc/it's $new/x", mode="0600")],
    }
    assert first_boot(node, **fields).returncode == 0
    assert node.pull_error(registry.image) is None
    assert "search corp.test" in node.read("/etc/resolv.conf")

    containerd = node.main_pid("containerd")
    result = apply(node, **fields)
    assert (result["levels"]["registry"], result["faults"]) == ("Verified", [])
    assert node.main_pid("containerd") == containerd
    apply(node)
    assert node.run("readlink", "/etc/linked").stdout == "hostname\n"
    node.run("rm", "/etc/linked")


def test_a_reboot_is_confirmed_by_the_boot_id(node):
    files = [file("/etc/modprobe.d/x.conf", onChange={"reboot": True})]
    assert apply(node, files=files)["rebootPending"]
    assert node.exists("/var/run/reboot-required")
    node.reboot()
    assert not apply(node, files=files)["rebootPending"]


def test_the_kubelet_itself_confirms_each_kind_of_value_and_keeps_its_other_thresholds(node):
    own = yaml.safe_load(node.read(KUBELET_CONFIG))
    original = node.read(KUBELET_CONFIG)
    del own["evictionHard"], own["readOnlyPort"]
    own["authentication"]["anonymous"]["enabled"] = True
    node.write(KUBELET_CONFIG, yaml.safe_dump(own))
    settings = {
        "evictionHard": {"nodefs.available": "1%"},
        "imageMinimumGCAge": "1h30m",
        "imageMaximumGCAge": "0s",
        "serializeImagePulls": False,
        "seccompDefault": False,
        "clusterDNS": ["192.0.2.53"],
        "kubeReserved": {"memory": "64Mi"},
        "memoryThrottlingFactor": 0.8,
        "authorization": {"webhook": {"cacheAuthorizedTTL": "90s"}},
        "shutdownGracePeriodByPodPriority": [],
        "featureGates": {"KubeletCrashLoopBackOffMax": True},
        "logging": {"verbosity": 1},
    }
    try:
        result = apply(node, kubelet={"config": settings})
        assert (result["levels"]["kubelet"], result["faults"]) == ("Loaded", [])
        said = node.run("curl", "-sk", "https://127.0.0.1:10250/configz").stdout
        running = json.loads(said)["kubeletconfig"]
        assert running["evictionHard"]["nodefs.available"] == "1%"
        assert running["evictionHard"]["memory.available"] == "100Mi"
        assert not list(mistakes(running, KUBELET_TYPE, (), ()))

        result = apply(node, kubelet={"config": {"ofTheNextVersion": True}})
        assert result["levels"]["kubelet"] == "Delivered"
        assert "does not run with kubelet.config.ofTheNextVersion" in result["faults"][0]
    finally:
        apply(node)
        node.write(KUBELET_CONFIG, original)
        node.run("systemctl", "restart", "kubelet")


def test_a_proxy_wins_over_the_drop_in_of_dockers_manual_and_names_an_environment_file(node):
    theirs = "/etc/systemd/system/containerd.service.d/http-proxy.conf"
    node.write(theirs, '[Service]\nEnvironment="HTTPS_PROXY=http://127.0.0.1:1"\n')
    proxy = {"https": "http://127.0.0.1:2"}
    try:
        result = apply(node, proxy=proxy)
        assert (result["levels"]["proxy"], result["faults"]) == ("Loaded", [])
        environment = node.read(f"/proc/{node.main_pid('containerd')}/environ").split("\0")
        assert "HTTPS_PROXY=http://127.0.0.1:2" in environment

        node.write("/etc/default/kubelet", "# site\nHTTPS_PROXY=http://127.0.0.1:1\n")
        node.run("systemctl", "restart", "kubelet")
        result = apply(node, proxy=proxy)
        assert result["faults"][0].startswith("Overridden: /etc/default/kubelet:2 overrides proxy")
        assert "kubelet runs with a value of HTTPS_PROXY" in result["faults"][1]
    finally:
        node.run("rm", "-f", theirs, "/etc/default/kubelet")
        apply(node)
        node.run("rmdir", theirs.rpartition("/")[0], "/etc/default")


def test_a_change_that_breaks_a_handshake_is_rolled_back(node, registry):
    apply(node, trust={"registries": {registry.host: registry.ca.pem}})
    (fault,) = apply(node, trust={"registries": {registry.host: make_ca("Wrong").pem}})["faults"]
    assert fault.startswith("UnknownAuthority") and "the host was rolled back" in fault
    assert node.pull_error(registry.image) is None
