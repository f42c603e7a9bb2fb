"""An API server on the sandbox's network, and nodes that join it."""

from pathlib import Path

from tests.lab.cluster import Cluster
from tests.lab.nodes.node import CLUSTER_CA, KUBECONFIG, Node
from tests.lab.nodes.sandbox import Sandbox


class SandboxCluster(Cluster):
    """Answers at `url` to the test and in the sandbox, and at `inside_url` to nodes."""

    def __init__(self, sandbox: Sandbox, **options):
        super().__init__(sandbox.directory / "cluster", address=sandbox.address, **options)
        self._prefix = ["nsenter", f"--target={sandbox.init_pid}", "--net"]
        self.inside_url = f"https://{sandbox.address}:{self.port}"
        sandbox.forward("127.0.0.1", self.port, local_port=self.port)

    def kubeconfig_inside(self, user: str, group: str | None = None) -> Path:
        """A kubeconfig that works on any node, which sees it at the same path."""
        return self.kubeconfig_for_user(user, group, server=self.inside_url)

    def join(self, *nodes: Node, config: dict | None = None) -> None:
        """Starts each node's kubelet, and waits until all are Ready."""
        for node in nodes:
            kubeconfig = self.kubeconfig_inside(f"system:node:{node.name}", "system:nodes")
            node.write(CLUSTER_CA, self.ca.pem)
            node.write(KUBECONFIG, kubeconfig.read_text(), "0600")
            node.start_kubelet(joined=True, config=config)
        for node in nodes:
            self.wait_for(lambda node=node: self._is_ready(node), f"{node.name} to be Ready")

    def _is_ready(self, node: Node) -> bool:
        conditions = self.request("GET", f"/api/v1/nodes/{node.name}")["status"]["conditions"]
        return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
