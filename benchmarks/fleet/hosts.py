"""One pool of Hosts. Their Nodes have no kubelets; this process plays the agents."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.fleet.server import Creator, each
from benchmarks.fleet.usage import PATIENCE, cpu_seconds
from nodesmith.agent.link.link import heartbeat
from nodesmith.api.conditions import health
from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.api.reasons import Reason
from nodesmith.pools.inplace.member import HostHead
from nodesmith.runtime.outcome import Outcome, ready, waiting
from nodesmith.runtime.status import next_status
from tests.lab.agents import POOL, bundle, layer, ours
from tests.lab.cluster import Cluster
from tests.lab.operator import Operator
from tests.lab.pki import make_ca

_REPORTS = 100
_HEARTBEAT = 40.0  # half as often as agents do, which the operator cannot tell
_HEALTHY = ready(Reason.VERIFIED, "it was read back from the host")


def add_nodes(cluster: Cluster, size: int) -> None:
    each(lambda number: _add_node(cluster, number), range(size))


def _add_node(cluster: Cluster, number: int) -> None:
    images = [
        {"names": [f"registry.test/app-{image}@sha256:{image:064x}"], "sizeBytes": 10**8}
        for image in range(50)
    ]
    labels = {f"example.com/label-{label}": "value" for label in range(10)}
    node = {
        "metadata": {"name": f"node-{number:04}", "labels": labels},
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "images": images},
    }
    cluster.request("POST", "/api/v1/nodes", node)


def _hosts(cluster: Cluster) -> list[dict]:
    return cluster.list("Host", INSTALL_NAMESPACE)


@contextmanager
def heartbeats(cluster: Cluster, size: int) -> Iterator[None]:
    stop, leases = threading.Event(), {}

    def renew(host: HostHead) -> None:
        lease = heartbeat(host, time.time())
        if last := leases.get(host.name):  # an update costs the server less than an apply
            path = cluster.path("Lease", lease["metadata"]["name"], INSTALL_NAMESPACE)
            leases[host.name] = cluster.request("PUT", path, last | {"spec": lease["spec"]})
        else:
            leases[host.name] = Creator(cluster).apply(lease)

    def beat() -> None:
        known: list[HostHead] = []
        while not stop.is_set():
            started = time.time()
            if len(known) < size:
                known = list(map(HostHead.parse, _hosts(cluster)))
            each(renew, known)
            stop.wait(started + _HEARTBEAT - time.time())

    with ThreadPoolExecutor(1) as thread:
        beating = thread.submit(beat)
        try:
            yield
        finally:
            stop.set()
    beating.result()


def _report(cluster: Cluster, host: dict, outcome: Outcome) -> None:
    status = next_status(host, outcome, {}, time.time())
    status["revision"] = host.get("spec", {}).get("desiredRevision")
    cluster.patch_status("Host", host["metadata"]["name"], INSTALL_NAMESPACE, status)


def _ready_hosts(cluster: Cluster) -> int:
    return cluster.get("NodePool", POOL, INSTALL_NAMESPACE)["status"]["ready"]


def roll_out(cluster: Cluster, size: int) -> None:
    pool = ours("NodePool", POOL, {"hosts": {"selector": {}}, "rollout": {"maxUnavailable": "20%"}})
    trust = layer("trust", trust={"registries": {"registry.test": "registry"}})
    cluster.apply(bundle("registry", make_ca("Corp Root")), trust, pool)

    def done() -> bool:
        time.sleep(size / 1000)  # listing them all is dear
        behind = [host for host in _hosts(cluster) if health(host).state != "Ready"]
        each(lambda host: _report(cluster, host, _HEALTHY), behind)
        return _ready_hosts(cluster) == size

    cluster.wait_for(done, "the rollout", PATIENCE)


def report_cost(cluster: Cluster, operator: Operator, size: int, rest: float) -> float:
    """The operator's CPU time, less `rest`. Each report is awaited, so no two share a pass."""
    host = cluster.get("Host", "node-0000", INSTALL_NAMESPACE)
    turns = (waiting(Reason.DRIFTED, "it is being repaired"), size - 1), (_HEALTHY, size)
    started, spent = time.monotonic(), cpu_seconds(operator)
    for outcome, expected in turns * (_REPORTS // 2):
        _report(cluster, host, outcome)
        cluster.wait_for(lambda expected=expected: _ready_hosts(cluster) == expected, "the pool")
    return (cpu_seconds(operator) - spent - rest * (time.monotonic() - started)) / _REPORTS
