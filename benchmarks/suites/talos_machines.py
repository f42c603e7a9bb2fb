"""Reading 200 Talos machines, beside `talosctl` once for each, and what an idle pool of them costs.

The machines are stand-ins, on the same cores. talosctl and the API server are real.
"""

import sys
import time
from functools import partial

from benchmarks.fleet.usage import PATIENCE, cpu_seconds, peak_mib
from benchmarks.harness import REPOSITORY, Bench, BenchmarkError, Contender
from nodesmith.api.conditions import State, health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.pools.taloshosts.waits import Waits
from tests.harness import resource
from tests.lab.cluster import Cluster
from tests.lab.operator import Operator
from tests.lab.parts import program
from tests.lab.talos import TalosCluster

MACHINES = 200
_IDLE_ROUNDS = 3


def run(bench: Bench) -> None:
    with TalosCluster() as talos:
        talos.validates = False
        config = talos.add("machine-0").active
        for number in range(1, MACHINES):
            talos.add(f"machine-{number}", config=f"# Machine {number}\n{config}")
        peer_cpu = _read(bench, talos)
        _idle(bench, talos, peer_cpu)


def _read(bench: Bench, talos: TalosCluster) -> float:
    """Gives the CPU time of talosctl. Ours includes the start of Python."""
    (bench.work / "talosconfig").write_text(talos.talosconfig())
    addresses = [machine.address for machine in talos.machines.values()]
    script = [sys.executable, REPOSITORY / "benchmarks/talosread.py", "talosconfig", *addresses]
    loop = f"""for address in {" ".join(addresses)}; do
        {program("talosctl")} --talosconfig talosconfig -e $address -n ${{address%:*}} \\
            get machineconfig v1alpha1 -o 'jsonpath={{.spec}}'
    done"""
    _, peer = bench.compare(
        f"read the running config of {MACHINES} machines",
        Contender("nodesmith's client", script, output=bytes.split),
        Contender("talosctl get, once for each", loop, output=bytes.split),
        times_faster=10,
    )
    return peer.cpu


def _idle(bench: Bench, talos: TalosCluster, peer_cpu: float) -> None:
    seconds = _IDLE_ROUNDS * Waits().when_ready
    print(f"\nThe operator with those machines in one pool, idle for {seconds:.0f} s", flush=True)
    with Cluster(bench.work / "cluster", crds=crds()) as cluster, Operator(cluster) as operator:
        _adopt(cluster, talos)
        _await_last_event(operator)
        began, changes, calls = time.time(), len(talos.changes), len(talos.calls)
        started = cpu_seconds(operator)
        time.sleep(seconds)
        spent, since = cpu_seconds(operator) - started, talos.calls[calls:]
        writes, changes = len(operator.writes(began)), len(talos.changes) - changes

        visits = [call.machine for call in since if call.method == "Version"]
        if len(set(visits)) < MACHINES:
            raise BenchmarkError(f"only {len(set(visits))} machines were read")
        each_round = spent / len(visits) * MACHINES
        print(
            f"  {len(since) / len(visits):.0f} calls to each machine take {each_round:.1f} s of CPU"
            f" for all, where one by talosctl takes {peer_cpu:.1f} s"
        )
        print(f"  {spent / seconds:.1%} of a core, and {peak_mib(operator):.0f} MiB at the peak")
        finding = f"{writes} writes to the API server, and {changes} to machines; target none"
        bench.check(finding, not writes and not changes)


def _adopt(cluster: Cluster, talos: TalosCluster) -> None:
    ours = partial(resource, namespace=INSTALL_NAMESPACE)
    secret = ours("Secret", "talos", stringData={"talosconfig": talos.talosconfig()})
    access = {"talosconfig": {"secret": {"name": "talos", "key": "talosconfig"}}}
    hosts = {"selector": {"matchLabels": {"pool": "metal"}}, "talos": access}
    cluster.apply(
        secret,
        *(
            ours("Host", name, {"address": machine.address}, labels={"pool": "metal"})
            for name, machine in talos.machines.items()
        ),
        ours("MachineConfig", "tuning", {"pools": ["metal"], "sysctls": {"vm.swappiness": "1"}}),
        ours("NodePool", "metal", {"hosts": hosts, "rollout": {"maxUnavailable": "100%"}}),
    )

    def settled() -> bool:
        kinds = ("NodePool", "Host")
        objects = [obj for kind in kinds for obj in cluster.list(kind, INSTALL_NAMESPACE)]
        return all(health(obj).state is State.READY for obj in objects)

    cluster.wait_for(settled, "the pool", PATIENCE, pause=3)


def _await_last_event(operator: Operator) -> None:
    """The rollout's Events are sent at a limited rate, for up to a minute after it."""
    for _ in range(20):
        began = time.time()
        time.sleep(3)
        if not operator.writes(began):
            return
