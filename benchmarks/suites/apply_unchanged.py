"""`apply` of 1,000 objects that a cluster already has, beside `kubectl apply --server-side`."""

from benchmarks.harness import NODESMITH, Bench, Contender
from nodesmith.api.crds import crds
from nodesmith.formats.yaml import dump_all
from tests.harness import resource
from tests.lab.cluster import Cluster
from tests.lab.parts import program

OBJECTS = 1000


def _layer(number: int) -> dict:
    spec = {
        "pools": [f"pool-{number}"],
        "nameservers": ["192.0.2.53"],
        "sysctls": {"vm.max_map_count": str(65530 + number)},
        "files": [{"path": "/etc/motd", "content": f"Pool {number}\n"}],
    }
    layer = resource("MachineConfig", f"layer-{number}", spec)
    del layer["metadata"]["namespace"]
    return layer


def run(bench: Bench) -> None:
    (bench.work / "layers.yaml").write_text(dump_all(map(_layer, range(OBJECTS))))
    with Cluster(bench.work / "cluster", crds=crds()) as cluster:

        def contender(name: str, user: str, *command: object) -> Contender:
            """Each has a namespace of its own, so that neither sees the other's fields."""
            kubeconfig = cluster.kubeconfig_for_user(user, "system:masters")
            target = ["--kubeconfig", kubeconfig, "-n", cluster.create_namespace(user)]
            return Contender(
                name,
                [*command, "-f", "layers.yaml", *target],
                output=lambda _: [obj["spec"] for obj in cluster.list("MachineConfig", user)],
            )

        ours = contender("nodesmith apply --no-wait", "ours", NODESMITH, "apply", "--no-wait")
        kubectl = [program("kubectl"), "--cache-dir=cache", "apply", "--server-side"]
        peer = contender("kubectl apply --server-side", "peer", *kubectl)
        for each in (ours, peer):
            bench.run(each)
        stored, earlier = len(cluster.list("MachineConfig", "ours")), len(cluster.writes("ours"))
        bench.compare(f"apply {stored:,} unchanged objects", ours, peer, times_faster=10)
        writes = len(cluster.writes("ours")) - earlier
        bench.check(f"{writes} write requests; target none", writes == 0)
        (bench.work / "layers.yaml").write_text(dump_all([_layer(0)]))
        bench.measure("of which to start, connect and apply one", ours)
