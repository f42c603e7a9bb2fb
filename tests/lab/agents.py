"""Real nodes with real agents and the real operator, each under the RBAC that we ship."""

import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from nodesmith.api.agents import AGENT_GROUP, AGENT_SERVICE_ACCOUNT, AGENT_USER_PREFIX
from nodesmith.api.conditions import health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.install.agent import HOST_MOUNT, agent_objects
from nodesmith.install.settings import InstallSettings
from tests.harness import nodesmith, resource
from tests.lab.cluster import CONTROLLERS, Cluster
from tests.lab.nodes import images
from tests.lab.nodes.joined import SandboxCluster
from tests.lab.nodes.node import Node
from tests.lab.nodes.registry import Registry
from tests.lab.nodes.sandbox import Sandbox
from tests.lab.operator import SOURCE, Operator

REPOSITORY = Path(__file__).resolve().parents[2]
UNIT = "nodesmith-agent.service"
POOL = "workers"
SETTINGS = InstallSettings(image="lab.test/nodesmith:1", image_pull_policy="Never")
_PROGRAM = str(Path(sys.executable).with_name("nodesmith"))


def ours(kind, name, spec):
    return resource(kind, name, spec, namespace=INSTALL_NAMESPACE)


EVERY_NODE = ours("NodePool", POOL, {"hosts": {"selector": {}}})


def layer(name, **spec):
    return ours("MachineConfig", name, {"pools": [POOL], **spec})


def bundle(name, *authorities):
    return ours("TrustBundle", name, {"sources": [{"inline": ca.pem} for ca in authorities]})


def daemon_pod(cluster: Cluster, node: str) -> dict:
    """The pod that the installed DaemonSet stands for on a node. The lab has no scheduler."""
    daemons = cluster.get("DaemonSet", AGENT_SERVICE_ACCOUNT, INSTALL_NAMESPACE)
    template = daemons["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}
    owner |= {field: daemons["metadata"][field] for field in ("name", "uid")}
    metadata = {"name": f"agent-{node}", "namespace": INSTALL_NAMESPACE, "ownerReferences": [owner]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"labels": template["metadata"]["labels"]},
        "spec": template["spec"] | {"nodeName": node},
    }


def install_unit(node: Node, options: str = "", source: Path = SOURCE) -> None:
    """The shipped unit, with the lab's own path to the program."""
    unit = (REPOSITORY / "deploy/systemd" / UNIT).read_text()
    node.write(
        f"/etc/systemd/system/{UNIT}", unit.replace("/opt/nodesmith/bin/nodesmith", _PROGRAM)
    )
    environment = f'NODESMITH_AGENT_OPTIONS="{options}"\nTMPDIR={node.temporary_directory}\n'
    node.write("/etc/default/nodesmith-agent", f"{environment}PYTHONPATH={source}\n")
    node.run("systemctl", "enable", "--now", UNIT)


class AgentLab:
    """The last node's agent is the DaemonSet's pod; the others run from the systemd unit.

    Commands, and agents as they start, run the same source as the operator.
    """

    def __init__(self, sandbox: Sandbox, cluster: SandboxCluster, operator: Operator, names):
        self.sandbox, self.cluster, self.operator = sandbox, cluster, operator
        self.registry = Registry(sandbox)
        self.nodes = [Node(sandbox, name) for name in names]
        cluster.join(*self.nodes)
        if not cluster.get("DaemonSet", AGENT_SERVICE_ACCOUNT, INSTALL_NAMESPACE):
            cluster.apply(*agent_objects(SETTINGS))
        self._start_agents()
        for name in names:
            cluster.wait_for(lambda name=name: self.health("Host", name).state == "Ready", name)
        self.apply(EVERY_NODE)

    def nodesmith(self, *arguments, **options):
        target = ["--kubeconfig", self.cluster.kubeconfig]
        env = os.environ | {"PYTHONPATH": str(self.operator.source)}
        return nodesmith(*arguments, *target, "-n", INSTALL_NAMESPACE, env=env, **options)

    def replace_agents(self):
        """Stops each agent as systemd or the kubelet would, and starts a new one."""
        for node in self.nodes[:-1]:
            node.run("systemctl", "stop", UNIT)
        pod = "Pod", f"agent-{self.nodes[-1].name}", INSTALL_NAMESPACE
        self.cluster.delete(*pod)
        self.cluster.wait_for(lambda: not self.cluster.get(*pod), "the agent's pod to go")
        self._start_agents()

    def apply(self, *objects, flags=(), expect=0):
        manifests = yaml.safe_dump_all(objects)
        return self.nodesmith("apply", "-f", "-", "--yes", *flags, input=manifests, expect=expect)

    def remove(self, name):
        """Deletes a layer, and waits until every host has done without it."""
        self.nodesmith("delete", f"machineconfig/{name}")
        self.nodesmith("wait", f"nodepool/{POOL}")

    def get(self, kind, name):
        return self.cluster.get(kind, name, INSTALL_NAMESPACE)

    def health(self, kind="NodePool", name=POOL):
        return health(self.get(kind, name) or {})

    def _start_agents(self) -> None:
        for node in self.nodes[:-1]:
            login = self.cluster.kubeconfig_inside(AGENT_USER_PREFIX + node.name, AGENT_GROUP)
            install_unit(node, f"--kubeconfig {login}", self.operator.source)
        self._start_daemon_pod(self.nodes[-1])

    def _start_daemon_pod(self, node: Node) -> None:
        """Its image holds only links to the node's Python, so that none has to be built."""
        node.import_image(SETTINGS.image, images.build({}, [], _links_to_host()))
        pod = daemon_pod(self.cluster, node.name)
        container = pod["spec"]["containers"][0]
        container["command"] = [_PROGRAM]
        environment = {
            "PATH": "/usr/local/bin:/usr/local/sbin:/usr/bin",
            "TMPDIR": node.temporary_directory,
            "PYTHONPATH": f"{HOST_MOUNT}{self.operator.source}",
            # No kube-proxy leads the usual address to the API server.
            "KUBERNETES_SERVICE_HOST": self.sandbox.address,
            "KUBERNETES_SERVICE_PORT": str(self.cluster.port),
        }
        container["env"] += [{"name": name, "value": value} for name, value in environment.items()]
        self.cluster.apply(pod)


def _links_to_host() -> dict[str, str]:
    needed = {Path(path) for path in ("/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix)}
    outermost = [path for path in needed if needed.isdisjoint(path.parents)]
    return {str(path).lstrip("/"): f"{HOST_MOUNT}{path}" for path in outermost}


@contextmanager
def agent_lab(directory: Path, names=("node-a", "node-b", "node-c")):
    """One pool holds every node, and is Ready with no layers."""
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(directory))
        controllers = (*CONTROLLERS, "root-ca-cert-publisher")
        cluster = stack.enter_context(SandboxCluster(sandbox, crds=crds(), controllers=controllers))
        operator = stack.enter_context(Operator(cluster, agent=True))
        yield AgentLab(sandbox, cluster, operator, names)
