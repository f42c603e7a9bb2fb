"""Rollouts to three real nodes, as a user makes them. The last two tests each use a node up."""

import itertools
import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from nodesmith.agent.ledger import JOURNAL
from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.store.sqlite.runner import has_runner
from tests.agent.hosts import lay_out
from tests.lab.agents import (
    EVERY_NODE,
    POOL,
    REPOSITORY,
    UNIT,
    agent_lab,
    bundle,
    install_unit,
    layer,
    ours,
)
from tests.lab.nodes import images
from tests.lab.nodes.node import pod
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.runtimes import add_docker
from tests.lab.pki import make_ca
from tests.pools.inplace.editions import KILLS, THEIRS, files, on_disk, promised

UNTRUSTED = "x509: certificate signed by unknown authority"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with agent_lab(tmp_path_factory.mktemp("nodes")) as made:
        yield made


def pull_errors(lab):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda node: node.pull_error(lab.registry.image), lab.nodes))


def all_refuse(lab):
    return all(UNTRUSTED in (error or "") for error in pull_errors(lab))


def runtimes(lab):
    return [node.main_pid("containerd") for node in lab.nodes]


def essence(output):
    """Leaves out times, hashes and the places where lines break."""
    return " ".join(re.sub(r"-[0-9a-f]{10}|[-\d]+T[:\d]+Z|│", "", output).split())


def test_a_registry_ca_cures_pulls_with_no_restart_rotates_with_overlap_and_goes(lab):
    old, new, before = lab.registry.ca, make_ca("Next Registry CA"), runtimes(lab)
    assert all_refuse(lab)

    lab.apply(
        bundle("corp", old), layer("trust", trust={"registries": {lab.registry.host: "corp"}})
    )
    assert pull_errors(lab) == [None] * 3
    assert [lab.health("Host", node.name).reason for node in lab.nodes] == ["Verified"] * 3

    lab.apply(bundle("corp", old, new), EVERY_NODE)
    lab.registry.reissue(new)
    assert pull_errors(lab) == [None] * 3
    lab.apply(bundle("corp", new), EVERY_NODE)
    assert pull_errors(lab) == [None] * 3
    lab.registry.reissue(old)
    assert all_refuse(lab), "the old CA is no longer trusted"
    lab.registry.reissue(new)

    lab.remove("trust")
    assert all_refuse(lab)
    assert runtimes(lab) == before


def test_a_system_ca_cures_pulls_by_restarting_the_runtime_and_so_does_its_removal(lab):
    before = runtimes(lab)
    trust = {"system": ["corp"], "verify": [f"https://{lab.registry.host}"]}

    lab.apply(bundle("corp", lab.registry.ca), layer("trust", trust=trust))
    assert pull_errors(lab) == [None] * 3
    assert all(now != then for now, then in zip(runtimes(lab), before, strict=True))

    lab.remove("trust")
    assert all_refuse(lab)


def test_a_disruptive_change_goes_node_by_node_and_waits_on_a_budget(lab):
    cluster = lab.cluster
    for name, node in (("web", "node-a"), ("db-0", "node-b")):
        manifest = pod(name, nodeName=node, automountServiceAccountToken=False)
        manifest["metadata"]["labels"] = {"app": name}
        cluster.apply(manifest)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db-0"}}}
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    cluster.apply({**head, "metadata": {"name": "keep-db"}, "spec": budget})
    cluster.wait_for(lambda: cluster.get(head["kind"], "keep-db")["status"]["currentHealthy"])

    def cordoned():
        return [
            n["metadata"]["name"] for n in cluster.list("Node") if n["spec"].get("unschedulable")
        ]

    def changed():
        return [node.name for node in lab.nodes if node.exists("/etc/tuning.conf")]

    def running():
        pods = cluster.list("Pod", "default")
        return [one["metadata"]["name"] for one in pods if one["status"]["phase"] == "Running"]

    def blocked():
        assert len(cordoned()) <= 1
        return lab.health().reason == "DrainBlocked"

    file = {"path": "/etc/tuning.conf", "content": "fast\n", "onChange": {"drain": True}}
    lab.apply(layer("tuning", files=[file]), flags=["--no-wait"])
    cluster.wait_for(blocked, "the budget to block")
    assert "pod default/db-0" in lab.health().message and "keep-db" in lab.health().message
    assert (changed(), cordoned()) == (["node-a"], ["node-b"])
    assert running() == ["db-0"]

    cluster.delete(head["kind"], "keep-db")
    lab.nodesmith("wait", f"nodepool/{POOL}")
    assert (changed(), cordoned()) == (["node-a", "node-b", "node-c"], [])
    assert running() == []
    assert cluster.get("Pod", "agent-node-c", INSTALL_NAMESPACE)["status"]["phase"] == "Running"
    lab.remove("tuning")


def test_a_node_is_drained_before_a_restart_of_docker_that_stops_its_containers(lab):
    node, cluster = lab.nodes[0], lab.cluster
    add_docker(node)
    node.run("docker", "import", "-", "idle", input=images.busybox().layer)
    node.run("docker", "run", "--detach", "--network=host", "idle", *images.IDLE)
    cluster.apply(pod("beside", nodeName=node.name, automountServiceAccountToken=False))
    docker = node.main_pid("docker")

    lab.apply(bundle("corp", lab.registry.ca), layer("trust", trust={"system": ["corp"]}))
    assert cluster.get("Pod", "beside") is None and node.main_pid("docker") != docker
    cluster.wait_for(lambda: not cluster.get("Node", node.name)["spec"].get("unschedulable"))

    node.run("systemctl", "disable", "--now", "docker")
    node.run("rm", "/usr/local/sbin/dockerd", "/etc/systemd/system/docker.service")
    lab.remove("trust")


def test_a_layer_that_cannot_apply_stops_at_the_first_node_and_deleting_it_recovers(lab):
    good = lab.get("NodePool", POOL)["status"]["revision"]
    bad = layer(
        "bad",
        sysctls={"net.ipv4.no_such_setting": "1"},
        files=[{"path": "/etc/motd", "content": "half\n"}],
    )

    said = lab.apply(bad, EVERY_NODE, expect=1).stdout
    assert "ApplyFailed" in said and "host/node-a" in said and "no_such_setting" in said
    assert not any(node.exists("/etc/motd") for node in lab.nodes)
    for name in ("node-b", "node-c"):
        assert lab.get("Host", name)["spec"]["desiredRevision"] == good

    lab.remove("bad")
    assert lab.get("NodePool", POOL)["status"]["revision"] == good


def test_the_manuals_canary_fails_alone_and_is_rolled_back_and_its_correction_soaks(lab):
    page = (REPOSITORY / "docs/rollouts.md").read_text()
    manifests = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    pool, typo = yaml.safe_load_all(manifests)

    def kubelets():
        return [node.main_pid("kubelet") for node in lab.nodes]

    def most_pods():
        return [node["status"]["capacity"]["pods"] for node in lab.cluster.list("Node")]

    good, before = lab.get("NodePool", POOL)["status"]["revision"], kubelets()
    planned = lab.nodesmith("plan", "-f", "-", input=manifests).stdout
    applied = lab.apply(pool, typo, expect=1).stdout
    history = lab.nodesmith("rollout", "history", f"nodepool/{POOL}").stdout
    assert kubelets()[0] != before[0] and kubelets()[1:] == before[1:]
    assert not any(node.exists("/etc/default/kubelet") for node in lab.nodes)
    assert {lab.get("Host", node.name)["status"]["revision"] for node in lab.nodes} == {good}

    corrected = yaml.safe_load_all(manifests.replace("--max-pod=", "--max-pods="))
    lab.apply(*corrected, flags=["--no-wait"])
    lab.cluster.wait_for(lambda: lab.health().reason == "Soaking")
    soaking = lab.nodesmith("status", expect=None).stdout
    lab.cluster.wait_for(lambda: most_pods() == ["200", "110", "110"])
    assert kubelets()[1:] == before[1:]
    (shown,) = re.findall(r"```console\n\$ .*?\n(.*?)```", page, re.DOTALL)
    assert essence(shown) in essence(applied)
    assert "restart on node-a, node-b, node-c, 1 at a time" in planned
    assert "first on node-a, which must stay healthy for 10m" in planned
    assert [line.split()[1] for line in history.splitlines()] == ["RESULT", "Good", "Failed"]
    assert "Soaking 1/3 updated, 1 ready" in essence(soaking)
    assert "node-a must stay healthy until" in essence(soaking)

    lab.remove(typo["metadata"]["name"])
    lab.apply(EVERY_NODE)


def is_rolled_out(lab, edition):
    """Also checks each Host that says that it is Ready against its node."""
    pool, found = lab.get("NodePool", POOL), []
    for node in lab.nodes:
        host, revisions = lab.get("Host", node.name), lab.cluster.list("RenderedConfig")
        found.append(on_disk(node.path("/")))
        if lab.get("Host", node.name) == host:  # or it was given more work meanwhile
            assert promised(host, revisions) in (None, found[-1]), node.name
    done = promised(pool, revisions) == {str(edition)}
    assert not done or found == [{str(edition)}] * len(found)
    return done


def kill_an_agent(lab, edition, dice):
    node = dice.choice(lab.nodes[:-1])
    agent, journal = node.main_process(UNIT), node.path(JOURNAL)
    lab.cluster.apply(layer("killed", files=files(edition)))
    wait_until(lambda: str(edition) in on_disk(node.path("/")), "the change", interval=0.002)
    time.sleep(0.03 * dice.random() ** 2)
    os.kill(agent, signal.SIGKILL)
    wait_until(lambda: not node.main_pid(UNIT), "the agent to die")
    in_progress = journal.exists()
    is_rolled_out(lab, edition)
    node.run("systemctl", "start", UNIT)
    return in_progress


def kill_the_operator(lab, edition, dice):
    node = dice.choice(lab.nodes[:-1])
    lab.cluster.apply(layer("killed", files=files(edition)))
    wait_until(lambda: str(edition) in on_disk(node.path("/")), "the change", interval=0.01)
    time.sleep(0.3 * dice.random())
    lab.operator.kill()
    in_progress = not is_rolled_out(lab, edition)
    lab.operator.start()
    return in_progress


@pytest.mark.timeout(300 + 60 * KILLS)
@pytest.mark.parametrize("kill", [kill_an_agent, kill_the_operator])
def test_kill_9_in_a_rollout_loses_nothing_and_leaves_no_false_ready(lab, kill):
    for node in lab.nodes:
        lay_out(node.path("/"), THEIRS)
    lab.apply(layer("killed", files=files(0)), EVERY_NODE)
    dice, editions, kills, before = random.Random(0), itertools.count(1), 0, runtimes(lab)
    while kills < KILLS:
        edition = next(editions)
        kills += kill(lab, edition, dice)  # one that came too late is checked, but not counted
        wait_until(lambda edition=edition: is_rolled_out(lab, edition), "the rollout", interval=0.2)
    lab.remove("killed")
    assert [on_disk(node.path("/")) for node in lab.nodes] == [{"theirs"}] * 3
    assert runtimes(lab) == before


def test_a_node_boots_and_repairs_itself_with_the_api_server_down_and_can_be_restored(lab):
    node = lab.nodes[0]
    node.write("/etc/issue", "original\n")
    lab.apply(layer("banner", files=[{"path": "/etc/issue", "content": "ours\n"}]))
    uninstall = ["nodesmith", "agent", "--uninstall"]
    assert "an agent is running" in node.run(*uninstall, check=False).stderr

    lab.cluster.kill_apiserver()
    node.write("/etc/issue", "by hand\n")
    node.reboot()
    wait_until(lambda: node.read("/etc/issue") == "ours\n", "the repair")
    hosts = node.run("nodesmith", "get", "host", "-o", "json", "--state", "/var/lib/nodesmith")
    assert [host["metadata"]["name"] for host in json.loads(hosts.stdout)["items"]] == ["node-a"]

    lab.cluster.start_apiserver()
    lab.cluster.wait_for(lambda: lab.get("Host", "node-a")["status"]["repaired"] == ["/etc/issue"])

    node.run("systemctl", "disable", "--now", UNIT)
    assert "restored /etc/issue" in node.run(*uninstall).stdout
    assert node.read("/etc/issue") == "original\n"
    assert "nothing to restore" in node.run(*uninstall).stdout


def test_an_agent_on_its_own_owns_the_machine_only_from_its_own_store(lab):
    node = lab.nodes[1]
    node.run("systemctl", "stop", UNIT)
    node.run("nodesmith", "agent", "--uninstall")
    host = ours("Host", "self", {"root": "/"})
    motd = layer("motd", files=[{"path": "/etc/motd", "content": "alone\n"}])
    manifests = yaml.safe_dump_all([host, motd, EVERY_NODE])

    def apply(state):
        return node.run(
            "nodesmith", "apply", "-f", "-", "--state", state, input=manifests, check=False
        )

    def run_agent(state):
        install_unit(node, f"--state {state}")
        wait_until(lambda: has_runner(node.path(state)), "the agent")

    assert "OwnedElsewhere" in apply("/var/lib/nodesmith").stdout, "no agent is running"
    run_agent("/var/lib/other")
    assert "OwnedElsewhere" in apply("/var/lib/other").stdout
    assert not node.exists("/etc/motd")

    node.run("systemctl", "stop", UNIT)
    run_agent("/var/lib/nodesmith")
    wait_until(lambda: apply("/var/lib/nodesmith").returncode == 0, "the pool")
    assert node.read("/etc/motd") == "alone\n"
