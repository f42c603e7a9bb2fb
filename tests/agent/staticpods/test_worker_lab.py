"""Two workers of a cluster: one agent is a unit with a certificate, one a pod with a token."""

import json

import pytest

from nodesmith.agent.staticpods.server import PORT
from nodesmith.api.crds import crds
from tests.agent.staticpods.lab import containers
from tests.lab.agents import AgentLab, layer
from tests.lab.cluster import CONTROLLERS
from tests.lab.nodes.joined import SandboxCluster
from tests.lab.nodes.node import pod
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.operator import Operator

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    controllers = (*CONTROLLERS, "root-ca-cert-publisher", "csrsigning")
    with (
        Sandbox(tmp_path_factory.mktemp("workers")) as sandbox,
        SandboxCluster(sandbox, crds=crds(), controllers=controllers) as cluster,
        Operator(cluster, agent=True) as operator,
    ):
        lab = AgentLab(sandbox, cluster, operator, ["unit", "pod"])
        pool = lab.get("NodePool", "workers")
        lab.cluster.patch(
            "NodePool",
            "workers",
            pool["metadata"]["namespace"],
            {"spec": {"rollout": {"maxUnavailable": 2}}},
        )
        lab.apply(layer("pods", staticPods=[pod("web")]))
        yield lab


def reported(lab, host):
    return {
        report["name"]: report for report in lab.get("Host", host)["status"].get("staticPods", ())
    }


def test_workers_report_their_static_pods_and_no_others_upward(lab):
    bare = pod("bare", nodeName="unit", automountServiceAccountToken=False)
    lab.cluster.apply(bare | {"metadata": {"name": "bare", "namespace": "default"}})
    wait_until(lambda: "bare" in containers(lab.nodes[0]), "an ordinary pod with no owner")
    lab.nodes[0].write("/etc/kubernetes/manifests/theirs.json", json.dumps(pod("theirs")))
    wait_until(lambda: "default/theirs-unit" in reported(lab, "unit"), "another tool's pod")

    assert list(reported(lab, "unit")) == ["default/theirs-unit", "default/web-unit"]
    for host, source in (("unit", "http"), ("pod", "file")):
        web = reported(lab, host)[f"default/web-{host}"]
        assert (web["source"], web["phase"], web["ready"]) == (source, "Running", "True")


def test_a_user_who_is_not_root_can_neither_read_the_pods_nor_take_the_port(lab):
    node = lab.nodes[0]
    busybox = "/var/tmp/busybox"  # the lab's cache may be in root's home
    node.run("cp", "/usr/local/sbin/busybox", busybox)
    read = node.run(
        *AS_NOBODY, busybox, "wget", "-O-", f"http://127.0.0.1:{PORT}/pods", check=False
    )
    assert "401" in read.stderr
    for secret in ("/var/lib/kubelet/config.yaml", "/var/lib/nodesmith/static-pod-token"):
        assert "denied" in node.run(*AS_NOBODY, "cat", secret, check=False).stderr

    before = containers(node)["web-unit"]
    node.run("systemctl", "stop", "nodesmith-agent")
    taken = node.run(*AS_NOBODY, busybox, "httpd", "-f", "-p", f"127.0.0.1:{PORT}", check=False)
    node.run("systemctl", "start", "nodesmith-agent")
    assert "denied" in taken.stderr
    lab.apply(layer("pods", staticPods=[pod("web"), pod("second")]))
    assert containers(node)["web-unit"] == before, "neither the restart nor a new pod touches it"


def test_the_kubelet_may_switch_between_its_own_certificate_and_the_clusters(lab):
    agent = lab.nodes[0].main_pid("nodesmith-agent")
    issued = {"config": {"serverTLSBootstrap": True}}
    lab.apply(layer("pods", staticPods=[pod("web")], kubelet=issued), flags=["--no-wait"])
    for host in ("unit", "pod"):
        wait_until(lambda host=host: "not yet approved" in lab.health("Host", host).message, host)
        assert {report["phase"] for report in reported(lab, host).values()} == {"Unknown"}

    def requests():
        return lab.cluster.request("GET", REQUESTS)["items"]

    wait_until(lambda: len({one["spec"]["username"] for one in requests()}) == 2, "both requests")
    for request in requests():
        lab.cluster.kubectl("certificate", "approve", request["metadata"]["name"])
    lab.nodesmith("wait", "nodepool/workers")
    assert reported(lab, "unit")["default/web-unit"]["ready"] == "True"

    lab.apply(layer("pods", staticPods=[pod("web")]))
    assert lab.nodes[0].main_pid("nodesmith-agent") == agent


def test_a_manifest_of_the_same_name_is_reported(lab):
    node = lab.nodes[0]
    node.write("/etc/kubernetes/manifests/web.bak", json.dumps(pod("web")))
    wait_until(lambda: lab.health("Host", "unit").reason == "PodConflict", "the conflict")
    assert "/etc/kubernetes/manifests/web.bak" in lab.health("Host", "unit").message
    node.run("rm", "/etc/kubernetes/manifests/web.bak")
    wait_until(lambda: lab.health("Host", "unit").state == "Ready", "the host to heal")


def test_without_the_layer_nothing_is_left_running_or_listening(lab):
    lab.remove("pods")
    for node in lab.nodes:
        wait_until(lambda node=node: f"web-{node.name}" not in node.pods(), "the pod to go")
        wait_until(lambda node=node: not reported(lab, node.name), "the report to go")
    assert f":{PORT} " not in lab.nodes[0].run("busybox", "netstat", "-ltn").stdout
    assert lab.nodes[1].run("ls", "-A", "/etc/kubernetes/manifests").stdout == ""
