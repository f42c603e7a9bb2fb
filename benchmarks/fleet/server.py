"""The API server, set up to spend its share of the cores on the operator's requests."""

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE, OPERATOR
from tests.lab.cluster import Cluster

T = TypeVar("T")
R = TypeVar("R")

# Go collects garbage less often, and etcd has room for 150,000 objects and their history.
_SETTINGS = ["env", "GOGC=400", "GOMEMLIMIT=10GiB", f"ETCD_QUOTA_BACKEND_BYTES={8 << 30}"]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "users": [f"system:serviceaccount:{INSTALL_NAMESPACE}:{OPERATOR}"]}
    ],
}


def new_cluster(directory: Path) -> Cluster:
    """Its audit log holds every request of the operator's, and no other."""
    directory.mkdir()
    (policy := directory / "only-the-operator.json").write_text(json.dumps(_AUDIT_POLICY))
    flags = [f"--audit-policy-file={policy}"]
    return Cluster(directory, crds=crds(), extra_flags=flags, prefix=_SETTINGS)


def each(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(action, items))


class Creator:
    """A cluster on which `apply` only creates, which costs the server less."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def __getattr__(self, name: str) -> object:
        return getattr(self._cluster, name)

    def apply(self, *objects: dict) -> dict:
        for obj in objects:
            namespace = obj["metadata"].get("namespace")
            path = self._cluster.path(obj["kind"], None, namespace, obj["apiVersion"])
            stored = self._cluster.request("POST", path, obj)
        return stored
