import socket

import pytest

from nodesmith.agent.health import checks
from nodesmith.agent.health.node import ExpectedPod, LocalNode
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.setup import KubeletSetup
from nodesmith.api.controlplane import ControlPlane
from nodesmith.api.reasons import Fault
from nodesmith.config.controlplane.pods import control_plane_pods
from tests.agent.hosts import lay_out
from tests.lab.imageserver import ImageServer
from tests.lab.pki import make_ca

CA = make_ca()
CLIENT = CA.leaf()
PKI = {
    "etcd/ca.crt": CA.pem,
    "apiserver-etcd-client.crt": CLIENT.pem,
    "apiserver-etcd-client.key": CLIENT.key_pem,
}


@pytest.fixture
def etcd():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.fixture
def node(tmp_path, etcd):
    return node_with_etcd_at(tmp_path, etcd.getsockname()[1])


def node_with_etcd_at(tmp_path, port):
    external = {"endpoints": [f"https://127.0.0.1:{port}"]}
    plane = ControlPlane.model_validate({"kubernetesVersion": "v1.34.3", "etcd": external})
    pods = {pod["metadata"]["name"]: ExpectedPod(pod) for pod in control_plane_pods(plane, "n")}
    return LocalNode(Root(tmp_path), "n", KubeletSetup(), pods)


def test_an_etcd_on_loopback_needs_a_pod_only_if_nothing_else_runs_it(node, etcd):
    with pytest.raises(Fault, match="etcd is neither"):
        checks._require_components(node)
    etcd.listen()
    checks._require_components(node)


@pytest.mark.parametrize(
    ("name", "text"),
    [*((name, None) for name in PKI), ("apiserver-etcd-client.key", CA.key_pem)],
    ids=[*PKI, "another key"],
)
async def test_a_bad_file_of_this_host_is_named_and_etcd_is_not_blamed(tmp_path, node, name, text):
    files = PKI | {name: text}
    lay_out(tmp_path, {f"/etc/kubernetes/pki/{at}": held for at, held in files.items() if held})
    with pytest.raises(Fault, match=name) as fault:
        await checks.etcd(node)
    assert "member" not in fault.value.message


@pytest.mark.parametrize(
    ("served", "reason", "fix"),
    [
        (make_ca("Other Root").leaf(), "UnknownAuthority", "to /etc/kubernetes/pki/etcd/ca.crt"),
        (CA.leaf("etcd.example"), "NameMismatch", "use a name that it lists"),
    ],
)
async def test_a_refused_certificate_of_etcd_is_explained(tmp_path, served, reason, fix):
    lay_out(tmp_path, {f"/etc/kubernetes/pki/{at}": held for at, held in PKI.items()})
    with ImageServer(served.server_context()) as server, pytest.raises(Fault) as fault:
        await checks.etcd(node_with_etcd_at(tmp_path, server.port))
    assert fault.value.reason == reason and fix in fault.value.fix
