"""Credentials as the agent's DaemonSet would have them."""

from nodesmith.api.agents import AGENT_SERVICE_ACCOUNT
from nodesmith.api.kinds import INSTALL_NAMESPACE
from tests.lab.cluster import Cluster


def pod_login(cluster: Cluster, node: str, server: str | None = None):
    """A kubeconfig with a token that is bound to a pod on that node. The pod itself never runs."""
    spec = {
        "nodeName": node,
        "serviceAccountName": AGENT_SERVICE_ACCOUNT,
        "automountServiceAccountToken": False,
        "hostNetwork": True,
        "containers": [{"name": "agent", "image": "absent", "imagePullPolicy": "Never"}],
    }
    name = f"agent-{node}"
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": AGENT_SERVICE_ACCOUNT}
    daemons = cluster.get("DaemonSet", AGENT_SERVICE_ACCOUNT, INSTALL_NAMESPACE)
    owners = [owner | {"uid": daemons["metadata"]["uid"], "controller": True}]
    metadata = {"name": name, "namespace": INSTALL_NAMESPACE, "ownerReferences": owners}
    pod = cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    bound = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    token = cluster.token(INSTALL_NAMESPACE, AGENT_SERVICE_ACCOUNT, boundObjectRef=bound)
    return cluster.kubeconfig_with({"token": token}, server=server)
