"""One control-plane node from nothing, with kubeadm's PKI and the real programs."""

import json

import pytest

from tests.agent.staticpods.lab import Agent, containers
from tests.lab.nodes import kubeadm
from tests.lab.nodes.node import Node
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.sandbox import Sandbox

pytestmark = pytest.mark.timeout(1200)

PLANE = {
    "kubernetesVersion": kubeadm.VERSION,
    "imageRepository": kubeadm.REPOSITORY,
    "etcd": {"version": kubeadm.ETCD_TAG},
    # With one member, an election only adds a wait after each outage.
    "controllerManager": {"extraArgs": {"leader-elect": "false"}},
    "scheduler": {"extraArgs": {"leader-elect": "false"}},
}
# So that the kubelet refuses /pods as soon as the API server is down.
FORGETFUL = {"cacheAuthorizedTTL": "1s", "cacheUnauthorizedTTL": "1s"}
SCHEDULER = "kube-scheduler-cp"


def health(node, *options):
    done = node.run("nodesmith", "health", "-o", "json", *options, check=False, timeout=400)
    assert "Traceback" not in done.stderr, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return {check["name"]: check for check in report["checks"]}


def assert_healthy(node):
    checks = health(node, "--wait", "--timeout=5m")
    assert [check["status"] for check in checks.values()] == ["passed"] * 6, checks


def api_server_answers(node):
    return kubeadm.kubectl(node, "get", "--raw=/readyz", check=False).stdout == "ok"


def apply_brings_it_up_from_nothing(node, agent):
    agent.apply(controlPlane=PLANE)
    assert_healthy(node)
    assert kubeadm.kubectl(node, "get", "nodes", "-o", "name").stdout == "node/cp\n"


def a_new_agent_restarts_nothing_and_a_renewal_only_the_pod_that_mounts_it(node, agent):
    before = containers(node)
    assert len(before) == 4
    agent.restart()
    kubeadm.renew(node, "scheduler.conf")
    old = before[SCHEDULER]
    wait_until(lambda: containers(node).get(SCHEDULER, old) != old, "a new scheduler")
    assert_healthy(node)
    assert [name for name, now in containers(node).items() if now != before[name]] == [SCHEDULER]
    assert "static pod kube-system/kube-scheduler updated: " in agent.log()


def a_stopped_scheduler_fails_health_although_the_api_server_answers(node):
    signal = ["ctr", "-n", "k8s.io", "tasks", "kill", "--signal"]
    scheduler = containers(node)[SCHEDULER]
    node.run(*signal, "SIGSTOP", scheduler)
    checks = health(node)
    assert [check["status"] for check in checks.values()] == ["passed", "failed", *["skipped"] * 4]
    assert checks["pods"]["message"].startswith("kube-scheduler: ")
    assert api_server_answers(node)
    node.run(*signal, "SIGCONT", scheduler)


def a_bad_flag_is_rolled_back_and_stays_so_after_a_reboot(node, agent):
    broken = {"apiServer": {"extraArgs": {"no-such-flag": "1"}}, "readyDeadline": "8s"}
    said = agent.apply(controlPlane=PLANE | broken, expect=1)
    assert "rolled back" in said
    assert "unknown flag: --no-such-flag" in said
    assert "--no-such-flag" in health(node)["pods"]["message"]

    node.reboot()
    agent.start()
    wait_until(lambda: api_server_answers(node), "the last good API server", 240, 1)
    agent.apply(controlPlane=PLANE)


def health_also_works_on_kubeadms_own_control_plane(node, agent):
    agent.daemon.stop()
    agent.cli("agent", "--uninstall")
    node.run("rm", "-r", "/var/lib/nodesmith")
    assert "kube-apiserver is neither" in health(node)["pods"]["message"]
    # A kubelet that saw etcd's manifest before and after its edit may start neither.
    node.run("systemctl", "stop", "kubelet")
    kubeadm.write_manifests(node)
    node.reboot()
    assert_healthy(node)
    assert not node.exists("/var/lib/nodesmith")


@pytest.fixture
def agent(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        node = Node(sandbox, "cp")
        kubeadm.prepare(node)
        authorization = {"mode": "Webhook", "webhook": FORGETFUL}
        node.start_kubelet(joined=True, config={"authorization": authorization})
        yield Agent(node)


def test_a_control_plane_boots_is_renewed_and_is_checked(agent):
    node = agent.node
    apply_brings_it_up_from_nothing(node, agent)
    a_new_agent_restarts_nothing_and_a_renewal_only_the_pod_that_mounts_it(node, agent)
    a_stopped_scheduler_fails_health_although_the_api_server_answers(node)
    health_also_works_on_kubeadms_own_control_plane(node, agent)


@pytest.mark.long  # in CI, test_trial.py guards the rollback
def test_a_control_plane_recovers_from_a_bad_flag(agent):
    apply_brings_it_up_from_nothing(agent.node, agent)
    a_bad_flag_is_rolled_back_and_stays_so_after_a_reboot(agent.node, agent)
    assert_healthy(agent.node)
