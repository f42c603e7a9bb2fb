"""One control-plane node from nothing, with kubeadm's PKI and the real programs."""

import json

import pytest

from tests.agent.staticpods.lab import Agent, containers
from tests.lab.nodes import kubeadm
from tests.lab.nodes.node import Node
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.sandbox import Sandbox

PLANE = {
    "kubernetesVersion": kubeadm.VERSION,
    "imageRepository": kubeadm.REPOSITORY,
    "etcd": {"version": kubeadm.ETCD_TAG},
    # With one member, an election only adds a wait after each restart.
    "controllerManager": {"extraArgs": {"leader-elect": "false"}},
    "scheduler": {"extraArgs": {"leader-elect": "false"}},
}
FORGETFUL = {
    "mode": "Webhook",
    "webhook": {"cacheAuthorizedTTL": "1s", "cacheUnauthorizedTTL": "1s"},
}


def health(node, *options):
    done = node.run("nodesmith", "health", "-o", "json", *options, check=False, timeout=400)
    assert "Traceback" not in done.stderr, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return {check["name"]: check for check in report["checks"]}


def assert_healthy(node):
    checks = health(node, "--wait", "--timeout=5m")
    assert [check["status"] for check in checks.values()] == ["passed"] * 6, checks


def signal(node, container, name):
    node.run("ctr", "-n", "k8s.io", "tasks", "kill", "-s", name, container)


@pytest.mark.timeout(1200)
def test_a_control_plane_boots_recovers_and_is_checked(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        node = Node(sandbox, "cp")
        kubeadm.prepare(node)
        node.start_kubelet(joined=True, config={"authorization": FORGETFUL})
        agent = Agent(node)

        agent.apply(controlPlane=PLANE)
        assert_healthy(node)
        assert "cp " in kubeadm.kubectl(node, "get", "nodes").stdout
        running = containers(node)
        assert len(running) == 4

        # A new agent restarts nothing, and a renewed certificate only the pod that mounts it.
        agent.restart()
        kubeadm.renew(node, "scheduler.conf")
        wait_until(
            lambda: (
                containers(node).get("kube-scheduler-cp", running["kube-scheduler-cp"])
                != running["kube-scheduler-cp"]
            ),
            "a new scheduler",
        )
        assert_healthy(node)
        assert [name for name, now in containers(node).items() if now != running[name]] == [
            "kube-scheduler-cp"
        ]
        assert "static pod kube-system/kube-scheduler updated: " in agent.log()

        scheduler = containers(node)["kube-scheduler-cp"]
        signal(node, scheduler, "SIGSTOP")
        checks = health(node)
        assert checks["pods"]["status"] == "failed"
        assert "kube-scheduler: " in checks["pods"]["message"]
        assert kubeadm.kubectl(node, "get", "--raw=/readyz").stdout == "ok"
        signal(node, scheduler, "SIGCONT")

        broken = {"apiServer": {"extraArgs": {"no-such-flag": "1"}}, "readyDeadline": "8s"}
        refused = agent.apply(controlPlane=PLANE | broken, expect=1)
        assert "rolled back" in refused
        assert "unknown flag: --no-such-flag" in refused
        wait_until(
            lambda: kubeadm.kubectl(node, "get", "--raw=/readyz", check=False).stdout == "ok",
            "the last good API server",
            240,
            1,
        )
        assert "--no-such-flag" in health(node)["pods"]["message"]

        # The store alone brings the last good pods back, as nothing else is up to ask.
        node.reboot()
        agent.start()
        wait_until(
            lambda: kubeadm.kubectl(node, "get", "--raw=/readyz", check=False).stdout == "ok",
            "the API server after a reboot",
            240,
            1,
        )
        agent.apply(controlPlane=PLANE)
        assert_healthy(node)
