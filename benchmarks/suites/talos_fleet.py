"""The operator with 100 and with 1,000 Talos pools: memory, rest, restart and the time of an edit.

Each pool has one machine and a layer of its own, and all share one CA.
"""

import os
import statistics
import time
from pathlib import Path

from benchmarks.harness import Bench
from nodesmith.api.conditions import health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE
from tests.lab import clusterapi
from tests.lab.cluster import Cluster
from tests.lab.operator import Operator
from tests.pools.talos import samples

POOLS_EACH = 10
_EDITS = 20
_REST = 30.0
_PATIENCE = 1800


def run(bench: Bench) -> None:
    for pools in (100, 1000):
        measure(bench, pools)


def measure(bench: Bench, pools: int) -> None:
    print(f"\n{pools:,} Talos pools", flush=True)
    tenants = [f"tenant-{number:03}" for number in range(pools // POOLS_EACH)]
    with Cluster(bench.work / str(pools), crds=crds()) as cluster:
        clusterapi.install(cluster)
        with Operator(cluster) as operator:
            print(f"  {_peak_mib(operator):.0f} MiB with no pools")
            _fill(cluster, tenants)
            _await_rest(operator)
            print(f"  all Ready after {_cpu(operator):.1f} s of the operator's CPU")

            operator.kill()
            before = len(operator.writes())
            operator.start()
            _await_rest(operator)
            started, spent = _cpu(operator), time.monotonic()
            time.sleep(_REST)
            share = (_cpu(operator) - started) / (time.monotonic() - spent)
            writes = len(operator.writes()) - before
            bench.check(
                f"{writes} writes in a restart ({started:.1f} s CPU) and at rest; target none",
                not writes,
            )
            bench.check(f"{share:.1%} of a core at rest; target 2%", share < 0.02)

            _time_edits(bench, cluster, tenants, "an edit", 1)
            cluster.apply(samples.bundle(samples.ca_pem("Rotated"), INSTALL_NAMESPACE))
            _time_edits(bench, cluster, tenants, "an edit during a CA change", 2)
            _await_rest(operator)
            peak = _peak_mib(operator)
            bench.check(f"{peak:.0f} MiB at the peak; target 500", peak < 500)


def _own_layer(tenant: str, pool: str, edit: int = 0) -> dict:
    return samples.layer(pool, tenant, pools=[pool], searchDomains=[f"edit-{edit}.example"])


def _fill(cluster: Cluster, tenants: list[str]) -> None:
    shared = samples.layer("all", INSTALL_NAMESPACE, namespaces=["*"], trust={"system": ["corp"]})
    cluster.apply(samples.bundle(namespace=INSTALL_NAMESPACE), shared)
    stand_ins = [clusterapi.ClusterApi(cluster, cluster.create_namespace(one)) for one in tenants]
    for stand_in in stand_ins:
        tenant = stand_in.namespace
        stand_in.create_cluster("demo")
        cluster.apply(samples.join_secret(namespace=tenant))
        for pool in (f"md{number}" for number in range(POOLS_EACH)):
            cluster.apply(_own_layer(tenant, pool), samples.pool(pool, tenant, replicas=1))
    for stand_in in stand_ins:
        _await_pools(cluster, stand_in.namespace, "RollingOut")
        stand_in.populate()
    for tenant in tenants:
        _await_pools(cluster, tenant, "RolledOut")


def _await_pools(cluster: Cluster, tenant: str, reason: str) -> None:
    cluster.wait_for(
        lambda: {health(pool).reason for pool in cluster.list("NodePool", tenant)} == {reason},
        f"the pools of {tenant}",
        _PATIENCE,
    )


def _time_edits(bench: Bench, cluster: Cluster, tenants: list[str], what: str, edit: int) -> None:
    seconds = []
    for number in range(_EDITS):
        tenant, pool = tenants[-1 - number // POOLS_EACH], f"md{number % POOLS_EACH}"

        def delivered(tenant: str = tenant, pool: str = pool) -> bool:
            machine = cluster.get("MachineDeployment", f"demo-{pool}", tenant)["spec"]["template"]
            name = machine["spec"]["bootstrap"]["configRef"]["name"]
            return f"edit-{edit}." in str(cluster.get("TalosConfigTemplate", name, tenant))

        started = time.monotonic()
        cluster.apply(_own_layer(tenant, pool, edit))
        cluster.wait_for(delivered, "the edit", _PATIENCE)
        seconds.append(time.monotonic() - started)
    slow = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    finding = f"{what} reaches its MachineDeployment in {slow:.2f} s (95th percentile); target 2 s"
    bench.check(finding, slow < 2)


def _await_rest(operator: Operator) -> None:
    spent = -1.0
    while _cpu(operator) - spent > 0.05:
        spent = _cpu(operator)
        time.sleep(3)


def _cpu(operator: Operator) -> float:
    fields = Path(f"/proc/{operator.child.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_mib(operator: Operator) -> float:
    status = Path(f"/proc/{operator.child.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
