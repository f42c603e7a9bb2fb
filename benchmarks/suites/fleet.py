"""One operator with 10,000 Talos pools, 200 goldens and 5,000 Hosts, and with a part of that.

The API server is real. CDI, Cluster API and the agents are stand-ins, on the same cores.
NODESMITH_FLEET=10,1000 runs only the fleets with those numbers of pools.
"""

import json
import os
import re
import time
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.fleet import hosts, talos
from benchmarks.fleet.server import new_cluster
from benchmarks.fleet.usage import await_rest, cpu_seconds, peak_mib
from benchmarks.harness import Bench, BenchmarkError
from nodesmith.api.crds import crds
from tests.lab import clusterapi
from tests.lab.cdi import install_cdi
from tests.lab.cluster import Cluster
from tests.lab.operator import Operator

_SIZES = "10,100,1000,10000"
_POOLS_AT_ONCE = 1000
_REST = 60.0  # three looks at the heartbeats
_WRITTEN_KINDS = [
    *(crd["spec"]["names"]["kind"] for crd in crds()),
    *("Role", "RoleBinding", "Secret", "ConfigMap", "MachineDeployment", "TalosConfigTemplate"),
]


@dataclass(frozen=True)
class Cost:
    """The operator's."""

    filling: float  # seconds of CPU, as are the next two
    restart: float
    report: float
    mib: float


def run(bench: Bench) -> None:
    wanted = os.environ.get("NODESMITH_FLEET", _SIZES)
    if not re.fullmatch(r"[1-9][0-9]*0(,[1-9][0-9]*0)*", wanted):
        raise BenchmarkError(f"NODESMITH_FLEET takes numbers of pools in tens, such as {_SIZES}")
    costs = {pools: measure(bench, pools) for pools in sorted(set(map(int, wanted.split(","))))}
    for fewer, pools in pairwise(costs):
        if pools < 1000:  # start-up is most of the cost, and there are fewer Hosts
            continue
        print(f"\nFrom {fewer:,} pools to {pools:,}, it takes")
        whole, part, most = costs[pools], costs[fewer], pools / fewer
        for what, ratio in {
            "CPU to fill": whole.filling / part.filling,
            "CPU to restart": whole.restart / part.restart,
            "memory": whole.mib / part.mib,
        }.items():
            bench.check(f"{ratio:.1f} times the {what}; target {most:g}", ratio <= most)
        if 10 in costs:
            ratio = whole.report / costs[10].report
            finding = f"a report costs {ratio:.2f} times as much among 5,000 Hosts as among 50"
            bench.check(f"{finding}; target 1.2 times", ratio <= 1.2)


def measure(bench: Bench, pools: int) -> Cost:
    goldens, size = min(pools // 5, 200), min(pools * 5, 5000)
    print(f"\n{pools:,} Talos pools, {goldens} goldens, {size:,} Hosts", flush=True)
    with new_cluster(bench.work / str(pools)) as cluster:
        install_cdi(cluster)
        clusterapi.install(cluster)
        hosts.add_nodes(cluster, size)
        with Operator(cluster) as operator, hosts.heartbeats(cluster, size):
            talos.import_goldens(cluster, goldens)
            for first in range(0, pools, _POOLS_AT_ONCE):
                _add_pools(operator, range(pools)[first : first + _POOLS_AT_ONCE], goldens)
            hosts.roll_out(cluster, size)
            await_rest(operator)
            filling, first_peak = cpu_seconds(operator), peak_mib(operator)
            print(f"  all Ready after {filling:.1f} s of CPU, in {first_peak:.0f} MiB", flush=True)

            restart, rest = _restart_and_rest(bench, operator)
            report = hosts.report_cost(cluster, operator, size, rest)
            print(f"  {report * 1000:.1f} ms of CPU for one host's report", flush=True)
            _edit(bench, operator, pools)

            mib, most = max(first_peak, peak_mib(operator)), 500 if pools <= 1000 else 1536
            bench.check(f"{mib:.0f} MiB at the peak; target {most:,}", mib < most)
            kib, kind = _largest_object(cluster)
            bench.check(f"the largest object is a {kind} of {kib} KiB; etcd takes 1,536", kib < 150)
            return Cost(filling, restart, report, mib)


def _add_pools(operator: Operator, numbers: range, goldens: int) -> None:
    before = cpu_seconds(operator)
    talos.add_pools(operator.cluster, numbers, goldens)
    each = 1000 * (cpu_seconds(operator) - before) / len(numbers)
    which = f"pools {numbers.start + 1:,} to {numbers.stop:,}"
    print(f"  {each:.0f} ms of CPU for each of {which}; {peak_mib(operator):.0f} MiB", flush=True)


def _restart_and_rest(bench: Bench, operator: Operator) -> tuple[float, float]:
    """The CPU time of a restart, and the share of a core at rest."""
    operator.kill()
    restarted = time.time()
    operator.start()
    await_rest(operator)
    restart = cpu_seconds(operator)
    time.sleep(_REST)
    share = (cpu_seconds(operator) - restart) / _REST
    writes = len(operator.writes(restarted))
    finding = f"{writes} writes in a restart ({restart:.1f} s of CPU) and at rest"
    bench.check(f"{finding}; target none", not writes)
    bench.check(f"{share:.1%} of a core at rest; target 2%", share < 0.02)
    return restart, share


def _edit(bench: Bench, operator: Operator, pools: int) -> None:
    def check(what: str, label: str) -> None:
        slow = talos.slow_edit(operator.cluster, pools, label)
        finding = f"{what} reaches its MachineDeployment in {slow:.2f} s (95th percentile)"
        bench.check(f"{finding}; target 2 s", slow < 2)

    check("an edit", "quiet")
    talos.rotate_shared_ca(operator.cluster)
    check("an edit during a change of the shared CA", "busy")
    left = operator.metric("nodesmith_queue_depth")
    print(f"  {left:.0f} objects were still in the queue after the last edit")
    await_rest(operator)


def _largest_object(cluster: Cluster) -> tuple[int, str]:
    return max(
        (len(json.dumps(obj)) // 1024, kind)
        for kind in _WRITTEN_KINDS
        for obj in cluster.list(kind)
    )
