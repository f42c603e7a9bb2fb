"""The controllers of host pools, for each kind of process."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from nodesmith.pools.hosts.controller import ClusterHostPoolController, HostPoolController
from nodesmith.pools.hosts.handover import HandoverController
from nodesmith.pools.hosts.heartbeats import HeartbeatController
from nodesmith.pools.hosts.nodes import NodeHostController
from nodesmith.runtime.controller import Controller

if TYPE_CHECKING:
    from nodesmith.store.kube.client import KubeClient


def local_controllers(state: Path) -> list[Controller[Any]]:
    return [HostPoolController(), HandoverController()]


def cluster_controllers(client: "KubeClient", install_namespace: str) -> list[Controller[Any]]:
    # It loads the HTTP client, which a local `apply` has no need of.
    from nodesmith.pools.hosts.node_handover import NodeHandoverController

    return [
        ClusterHostPoolController(install_namespace),
        NodeHandoverController(client),
        NodeHostController(),
        HeartbeatController(),
    ]
