"""The upgrade steps of docs/compatibility.md, under the previous release's operator and agents.

The API server and the three nodes are real. CDI and Cluster API are stand-ins.
"""

import json
from contextlib import contextmanager

import pytest
import yaml

from nodesmith.api.conditions import health
from nodesmith.api.kinds import INSTALL_NAMESPACE
from tests.agent.staticpods.lab import containers
from tests.compatibility.previous import previous_lab, run, upgrade_operator
from tests.lab import clusterapi
from tests.lab.agents import EVERY_NODE, POOL, bundle, layer, ours
from tests.lab.cdi import Cdi
from tests.lab.nodes.node import pod
from tests.lab.operator import SOURCE
from tests.pools.clusterapi import samples

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

NODES = ("node-a", "node-b", "node-c")
UNITS = ("containerd", "kubelet", "app")
APP = "[Service]\nExecStart=/bin/sleep infinity\n\n[Install]\nWantedBy=multi-user.target\n"
OURS = ("TrustBundle", "ImageCatalog", "GoldenImage", "Disk", "MachineConfig", "NodePool", "Host")
MADE = (
    *("RenderedConfig", "ConfigMap", "Secret", "DataVolume", "DataSource", "PersistentVolumeClaim"),
    *("MachineDeployment", "MachineSet", "Machine", "MachineHealthCheck"),
    *("TalosConfigTemplate", "KubevirtMachineTemplate"),
)


@pytest.fixture
def lab(previous, tmp_path):
    with previous_lab(previous, tmp_path, NODES) as made:
        yield made


def host_layer(lab, app):
    """A change of `app` drains each node and restarts a unit."""
    on_change = {"restart": ["app.service"], "drain": True}
    return layer(
        "hosts",
        trust={"system": ["corp"], "registries": {lab.registry.host: "corp"}},
        mirrors={"docker.io": [f"https://{lab.registry.host}"]},
        sysctls={"net.ipv4.tcp_keepalive_time": "600"},
        kubelet={"config": {"maxPods": 120}},
        nodeLabels={"tier": "general"},
        staticPods=[pod("web")],
        units=[{"name": "app.service", "content": APP}],
        files=[{"path": "/etc/app.conf", "content": app, "onChange": on_change}],
    )


def site(lab, edition, *images):
    entries = [{"name": "talos", "talos": {"version": "v1.12.6"}}, *images]
    catalog = {"imageFactoryURL": samples.FACTORY, "trustBundle": "corp", "storage": "64Mi"}
    talos = {"trust": {"system": ["corp"]}, "nodeLabels": {"edition": edition}}
    return [
        bundle("corp", lab.registry.ca),
        ours("ImageCatalog", "base", catalog | {"images": entries}),
        ours("Disk", "db", {"image": "base.talos", "storage": "128Mi"}),
        samples.join_secret(None, INSTALL_NAMESPACE),
        samples.layer("talos", INSTALL_NAMESPACE, pools=["md0"], **talos),
        samples.pool("md0", INSTALL_NAMESPACE, osImage={"builtin": {"image": "base.talos"}}),
        host_layer(lab, edition),
        EVERY_NODE,
    ]


@contextmanager
def drain_blocked(lab):
    """While this lasts, a rollout gets no further than the drain of node-b."""
    cluster, manifest = (
        lab.cluster,
        pod("db", nodeName="node-b", automountServiceAccountToken=False),
    )
    manifest["metadata"]["labels"] = {"app": "db"}
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}}
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    cluster.apply(manifest, head | {"spec": spec})
    cluster.wait_for(lambda: cluster.get(head["kind"], "db")["status"]["currentHealthy"])
    yield lambda: cluster.wait_for(lambda: lab.health().reason == "DrainBlocked", "the drain")
    cluster.delete(head["kind"], "db")


def editions(lab):
    return [node.read("/etc/app.conf") for node in lab.nodes]


def on_nodes(lab):
    """What would differ if a file were written again, or a program or a pod were restarted."""
    seen = {}
    for node in lab.nodes:
        trees = ("/etc", "/usr/local", "/var/lib/kubelet/config.yaml")
        files = node.run("find", *trees, "-type", "f,l", "-printf", "%p %i %C@\n").stdout
        found = dict(line.split(" ", 1) for line in files.splitlines())
        found |= {unit: node.main_pid(unit) for unit in UNITS}
        found["web"] = containers(node)[f"web-{node.name}"]
        # The agent's own files are the administrator's to replace.
        seen |= {(node.name, k): v for k, v in found.items() if "nodesmith-agent" not in k}
    return seen


def in_cluster(lab):
    """Each object that users or the operator made, with no status but our state and reason."""
    seen = {}
    for kind in (*OURS, *MADE, "Node"):
        for obj in lab.cluster.list(kind, None if kind == "Node" else INSTALL_NAMESPACE):
            metadata = obj["metadata"]
            content = [metadata["uid"], metadata.get("labels"), obj.get("spec"), obj.get("data")]
            seen[kind, metadata["name"]] = content + [health(obj)[:2]] * (kind in OURS)
    return seen


def differing(before, after):
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


@contextmanager
def undisturbed(lab):
    lab.operator.wait_for_renewals(2)
    before = on_nodes(lab), in_cluster(lab)
    yield
    lab.operator.wait_for_renewals(4)
    assert on_nodes(lab) == before[0]
    assert in_cluster(lab) == before[1]


def finish_host_rollout(lab, before, edition):
    """Only the two nodes that were still to come are changed, and only in what was edited."""
    lab.nodesmith("wait", f"nodepool/{POOL}")
    assert editions(lab) == [edition] * 3
    due = {(name, what) for name in NODES[1:] for what in ("/etc/app.conf", "app")}
    changed = differing(before, on_nodes(lab))
    if not new_agents(lab):  # 0.1.0 may write a static pod's file again, with its keys sorted
        changed = {(name, what) for name, what in changed if "/manifests/" not in what}
    assert changed == due
    assert not any(node["spec"].get("unschedulable") for node in lab.cluster.list("Node"))


def new_agents(lab):
    """Only this release's agents report what a host trusts."""
    return [name for name in NODES if "trusted" in lab.get("Host", name)["status"]]


def test_an_upgrade_in_the_middle_of_rollouts_disturbs_nothing_and_they_finish(lab):
    cluster, capi = lab.cluster, clusterapi.ClusterApi(lab.cluster, INSTALL_NAMESPACE)
    capi.create_cluster("demo")

    def machines():
        return {machine["metadata"]["name"] for machine in capi.machines("demo-md0")}

    with Cdi(cluster) as cdi:
        with capi.running():
            lab.apply(*site(lab, "one"))
        first = machines()

        cdi.hold("late.raw")
        files = site(lab, "two", {"name": "late", "url": "https://images.test/late.raw"})
        with drain_blocked(lab) as blocked:
            lab.apply(*files, flags=["--no-wait"])
            blocked()
            cluster.wait_for(lambda: capi.step() and len(first - machines()) == 1, "a replacement")
            cluster.wait_for(lambda: lab.health("GoldenImage", "base.late").reason == "Importing")
            assert editions(lab) == ["two", "one", "one"]
            [replacement], imports = machines() - first, list(cdi.started)

            with undisturbed(lab):
                target = "--kubeconfig", cluster.kubeconfig, "-n", INSTALL_NAMESPACE, "-o", "json"
                said = run(SOURCE, "plan", "-f", "-", *target, input=yaml.safe_dump_all(files))
                plan = json.loads(said.stdout)
                assert (plan["objects"], plan["blocks"]) == ([], [])
                upgrade_operator(lab)
            assert lab.health("NodePool", "md0").reason == "RollingOut"
            before = on_nodes(lab)

        finish_host_rollout(lab, before, "two")
        cdi.heal("late.raw")
        with capi.running():
            lab.apply(*files)
        assert cdi.started == imports
        assert replacement in machines() and len(machines() - first) == len(machines()) == 2

        # The old agents carry out a change that the new operator rendered, until they are replaced.
        with drain_blocked(lab) as blocked:
            lab.apply(host_layer(lab, "three"), flags=["--no-wait"])
            blocked()
            assert editions(lab) == ["three", "two", "two"] and new_agents(lab) == []
            with undisturbed(lab):
                lab.replace_agents()
                cluster.wait_for(lambda: len(new_agents(lab)) == 3, "the new agents")
            before = on_nodes(lab)
        finish_host_rollout(lab, before, "three")
        assert [node.pull_error(lab.registry.image) for node in lab.nodes] == [None] * 3
