import socket

import pytest

from nodesmith.agent.health import checks
from nodesmith.agent.health.node import ExpectedPod, LocalNode
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.setup import KubeletSetup
from nodesmith.api.controlplane import ControlPlane
from nodesmith.api.reasons import Fault
from nodesmith.config.controlplane.pods import control_plane_pods


@pytest.fixture
def etcd():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.fixture
def node(tmp_path, etcd):
    external = {"endpoints": [f"https://127.0.0.1:{etcd.getsockname()[1]}"]}
    plane = ControlPlane.model_validate({"kubernetesVersion": "v1.34.3", "etcd": external})
    pods = {pod["metadata"]["name"]: ExpectedPod(pod) for pod in control_plane_pods(plane, "n")}
    return LocalNode(Root(tmp_path), "n", KubeletSetup(), pods)


def test_an_etcd_on_loopback_needs_a_pod_only_if_nothing_else_runs_it(node, etcd):
    with pytest.raises(Fault, match="etcd is neither"):
        checks._require_components(node)
    etcd.listen()
    checks._require_components(node)
