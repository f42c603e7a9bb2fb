"""Tenants with ten Talos pools each, which clone shared goldens and trust one shared CA.

Each pool has one machine and a layer of its own.
"""

import statistics
import time

from benchmarks.fleet.server import Creator, each
from benchmarks.fleet.usage import PATIENCE
from nodesmith.api.conditions import health
from nodesmith.api.kinds import INSTALL_NAMESPACE
from tests.images.manifests import catalog, image
from tests.lab.cdi import Cdi
from tests.lab.cluster import Cluster
from tests.lab.clusterapi import ClusterApi
from tests.pools.clusterapi import samples

_POOLS_EACH = 10
_EDITS = 20
_IMAGES = "images"


def import_goldens(cluster: Cluster, count: int) -> None:
    images = [
        image(f"talos-{number}", talos={"version": "v1.12.6", "schematicID": f"{number:064x}"})
        for number in range(count)
    ]
    settings = {"imageFactoryURL": samples.FACTORY, "storage": "6Gi", "sharedWith": ["tenant-*"]}
    with Cdi(cluster):
        cluster.apply(catalog(*images, namespace=cluster.create_namespace(_IMAGES), **settings))
        _await_all(cluster, "ImageCatalog", _IMAGES, "Imported")


def add_pools(cluster: Cluster, numbers: range, goldens: int) -> None:
    shared = samples.layer("all", INSTALL_NAMESPACE, namespaces=["*"], trust={"system": ["corp"]})
    if not numbers.start:
        cluster.apply(samples.bundle(namespace=INSTALL_NAMESPACE), shared)
    creator = Creator(cluster)

    def add_tenant(first: int) -> ClusterApi:
        tenant, _ = _place(first)
        creator.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}})
        stand_in = ClusterApi(creator, tenant)
        stand_in.create_cluster("demo")
        creator.apply(samples.join_secret(join_config, tenant))
        for number in range(first, first + _POOLS_EACH):
            golden = {"builtin": {"image": f"{_IMAGES}/base.talos-{number % goldens}"}}
            pool = samples.pool(_place(number)[1], tenant, replicas=1, osImage=golden)
            creator.apply(_own_layer(number), pool)
        return stand_in

    def add_machines(stand_in: ClusterApi) -> None:
        _await_all(cluster, "NodePool", stand_in.namespace, "RollingOut")
        stand_in.populate()

    join_config = samples.worker_config()
    stand_ins = each(add_tenant, numbers[::_POOLS_EACH])
    each(add_machines, stand_ins)
    for stand_in in stand_ins:
        _await_all(cluster, "NodePool", stand_in.namespace, "RolledOut")


def rotate_shared_ca(cluster: Cluster) -> None:
    cluster.apply(samples.bundle(samples.ca_pem("Rotated"), INSTALL_NAMESPACE))


def slow_edit(cluster: Cluster, count: int, label: str) -> float:
    """The 95th percentile of the seconds from a layer's edit to its pool's MachineDeployment."""
    seconds = []
    for edit in range(_EDITS):
        number = (-1 - edit) % count  # a change to all pools gets to these last
        started = time.monotonic()
        _edit(cluster, number, f"{label}-{edit}.example")
        seconds.append(time.monotonic() - started)
    return statistics.quantiles(seconds, n=20, method="inclusive")[-1]


def _edit(cluster: Cluster, number: int, domain: str) -> None:
    tenant, pool = _place(number)

    def delivered() -> bool:
        machine = cluster.get("MachineDeployment", f"demo-{pool}", tenant)["spec"]["template"]
        name = machine["spec"]["bootstrap"]["configRef"]["name"]
        return domain in str(cluster.get("TalosConfigTemplate", name, tenant))

    cluster.apply(_own_layer(number, domain))
    cluster.wait_for(delivered, "the edit", PATIENCE)


def _place(number: int) -> tuple[str, str]:
    return f"tenant-{number // _POOLS_EACH:04}", f"md{number % _POOLS_EACH}"


def _own_layer(number: int, domain: str = "corp.example") -> dict:
    tenant, pool = _place(number)
    return samples.layer(pool, tenant, pools=[pool], searchDomains=[domain])


def _await_all(cluster: Cluster, kind: str, namespace: str, reason: str) -> None:
    cluster.wait_for(
        lambda: {health(obj).reason for obj in cluster.list(kind, namespace)} == {reason},
        f"each {kind} in {namespace} to be {reason}",
        PATIENCE,
        pause=0.5,
    )
