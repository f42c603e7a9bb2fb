"""`apply` of 1,000 objects that a cluster already has, beside `kubectl apply --server-side`."""

import sys
import time

from benchmarks.harness import NODESMITH, Bench, Contender
from nodesmith.api.crds import crds
from nodesmith.api.kinds import API_VERSION
from nodesmith.formats.yaml import dump_all
from tests.harness import resource
from tests.lab.cluster import Cluster
from tests.lab.parts import program
from tests.lab.pki import issue

OBJECTS = 1000
# What any `apply` on this client must do to learn that nothing differs, without even decoding it.
_LIST_ONLY = """
import aiohttp, asyncio, os, ssl, sys
async def main():
    tls = ssl.create_default_context(cafile="ca.pem")
    tls.load_cert_chain("reader.pem")
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await (await session.get(sys.argv[1], ssl=tls)).read()
        os._exit(0)
asyncio.run(main())
"""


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
        stored, began = len(cluster.list("MachineConfig", "ours")), time.time()
        bench.compare(f"apply {stored:,} unchanged objects", ours, peer, times_faster=10)
        writes = len(cluster.writes("ours", began))
        bench.check(f"{writes} write requests; target none", writes == 0)
        (bench.work / "layers.yaml").write_text(dump_all([_layer(0)]))
        bench.measure("of which to start, connect and apply one", ours)
        bench.measure("the least that this client could take", _only_listing(bench, cluster))


def _only_listing(bench: Bench, cluster: Cluster) -> Contender:
    reader = issue("reader", issuer=cluster.ca, organization="system:masters")
    (bench.work / "ca.pem").write_text(cluster.ca.pem)
    (bench.work / "reader.pem").write_text(reader.pem + reader.key_pem)
    url = f"{cluster.url}/apis/{API_VERSION}/namespaces/ours/machineconfigs"
    return Contender("load aiohttp, and list them", [sys.executable, "-c", _LIST_ONLY, url])
