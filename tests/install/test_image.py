"""The image that `scripts/build` makes runs the operator and the agent, on a real kubelet."""

import pytest
import yaml

from nodesmith.api.conditions import health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE, OPERATOR
from tests.harness import nodesmith
from tests.lab.agents import EVERY_NODE, bundle, daemon_pod, layer
from tests.lab.built import build
from tests.lab.cluster import CONTROLLERS
from tests.lab.nodes.joined import SandboxCluster
from tests.lab.nodes.node import Node
from tests.lab.nodes.registry import Registry
from tests.lab.nodes.sandbox import Sandbox

pytestmark = pytest.mark.timeout(1200)

IMAGE = "lab.test/nodesmith:built"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    build(dist, f"--image={IMAGE}")
    controllers = (*CONTROLLERS, "root-ca-cert-publisher")
    with (
        Sandbox(tmp_path_factory.mktemp("lab")) as sandbox,
        SandboxCluster(sandbox, crds=crds(), controllers=controllers) as cluster,
    ):
        node = Node(sandbox, "node-a")
        node.run("ctr", "-n", "k8s.io", "images", "import", dist / "nodesmith-image.tar")
        cluster.join(node)
        yield cluster, node, Registry(sandbox)


def start(cluster, pod):
    """The lab has no scheduler, pod network or kube-proxy."""
    place = {"HOST": cluster.address, "PORT": str(cluster.port)}
    pod["spec"] |= {"nodeName": "node-a", "hostNetwork": True}
    container = pod["spec"]["containers"][0]
    given = [{"name": f"KUBERNETES_SERVICE_{name}", "value": v} for name, v in place.items()]
    container["env"] = [*container.get("env", ()), *given]
    cluster.apply(pod)


def test_the_shipped_pods_bring_a_ca_to_pulls(lab):
    cluster, node, registry = lab
    cluster.create_namespace(INSTALL_NAMESPACE)
    cluster.apply(*yaml.safe_load_all(nodesmith("manifests", "--agent", "--image", IMAGE).stdout))
    spec = cluster.get("Deployment", OPERATOR, INSTALL_NAMESPACE)["spec"]["template"]["spec"]
    metadata = {"name": "operator", "namespace": INSTALL_NAMESPACE}
    start(cluster, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    start(cluster, daemon_pod(cluster, node.name))

    def is_ready():
        return health(cluster.get("Host", node.name, INSTALL_NAMESPACE) or {}).state == "Ready"

    cluster.wait_for(is_ready, "the agent")
    assert "x509" in node.pull_error(registry.image)
    trust = layer("trust", trust={"registries": {registry.host: "corp"}})
    objects = [EVERY_NODE, bundle("corp", registry.ca), trust]
    target = ["--kubeconfig", cluster.kubeconfig, "-n", INSTALL_NAMESPACE]
    nodesmith("apply", "-f", "-", "--yes", *target, input=yaml.safe_dump_all(objects))
    assert node.pull_error(registry.image) is None

    newer = layer("newer", kubelet={"config": {"next": True}}, allowUnknownKeys=["next"])
    nodesmith("apply", "-f", "-", "--yes", *target, input=yaml.safe_dump(newer), expect=1)
    said = nodesmith("why", "machineconfig/newer", *target, expect=None)
    assert "/configz" in said.stdout, "the agent's own login opens the kubelet"


def test_talosctl_is_in_the_image(lab):
    run = ["ctr", "-n", "k8s.io", "run", "--rm", IMAGE, "talosctl"]
    assert "Client:" in lab[1].run(*run, "talosctl", "version", "--client").stdout
