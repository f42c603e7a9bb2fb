"""Provokes hints away from every default, and pastes their commands into a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nodesmith.api.conditions import condition
from nodesmith.api.hints import CURRENT_CONTEXT, hints_for
from nodesmith.api.kinds import component_labels, label_selector
from nodesmith.api.reasons import Reason
from nodesmith.pools.inplace.member import member_of
from nodesmith.runtime.outcome import ready
from nodesmith.runtime.status import next_status
from tests.explain.commands import data, run, terminal, write
from tests.explain.sites import add_node
from tests.harness import DEADLINE, resource
from tests.lab.operator import Operator
from tests.lab.parts import program

NAMESPACE = "team-a"
POOL = "nodepool/workers"


def ours(kind, name, spec=None, **fields):
    return resource(kind, name, spec, namespace=NAMESPACE, **fields)


def site(**file):
    pool = ours("NodePool", "workers", {"hosts": {"selector": {}}, "rollout": {"historyLimit": 3}})
    layer = {"pools": ["workers"], "files": [{"path": "/etc/motd", **file}]}
    return pool, ours("MachineConfig", "motd", layer)


def command(text, opening):
    (found,) = set(re.findall(rf"`({opening}\b[^`]*)`", text))
    return found


@pytest.fixture
def paste(tmp_path, monkeypatch):
    """A shell in an empty directory, with no store or cluster unless it is given one."""
    monkeypatch.chdir(tmp_path)
    home = tmp_path / "shell"
    home.mkdir()
    path = [Path(sys.executable).parent, Path(program("kubectl")).parent, os.defpath]
    environment = {"PATH": os.pathsep.join(map(str, path)), "HOME": str(home)}

    def paste(line, expect=0, **more):
        assert re.search("--(state|kubeconfig) ", line) or "KUBECONFIG" in more, line
        options = {"cwd": home, "env": environment | more, "timeout": 3 * DEADLINE}
        done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, **options)
        assert done.returncode == expect, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    return paste


def check_a_stalled_layer(paste, target, **as_stored):
    files = write(Path("site"), *site(secret={"name": "absent", "key": "motd"}))
    answers = [run("apply", "-f", files, *target, expect=1), run("status", *target, expect=1)]
    (printed,) = {command(answer.out, "nodesmith why") for answer in answers}
    layer = data("get", "machineconfig/motd", "-n", NAMESPACE, *target)
    stored = command(condition(layer, "Ready")["message"], "nodesmith why")
    for said in (paste(printed, expect=1), paste(stored, expect=1, **as_stored)):
        assert said.startswith("✗ machineconfig/motd") and "absent" in said


def check_a_pinned_pool(paste, target, **as_stored):
    here = "-n", NAMESPACE, *target
    for text in ("one", "two"):
        files = write(Path("site"), *site(content=text))
        run("apply", "-f", files, *target)
    first = data("rollout", "history", POOL, *here)["items"][-1]["revision"]

    def pin():
        run("rollout", "undo", POOL, "--to", first, *here)
        run("wait", POOL, *here, expect=1)

    pin()
    questions = ("why", POOL), ("status",), ("wait", POOL), ("apply", "-f", files)
    answers = [run(*question, *here, expect=1).out for question in questions]
    answers.append(data("why", POOL, *here, expect=1)["causes"][0]["fix"])
    (printed,) = {command(answer, "nodesmith rollout") for answer in answers}
    assert POOL in paste(printed)
    assert "pin" not in data("get", POOL, *here)["spec"]["rollout"]

    pin()
    stored = data("get", POOL, *here)["status"]["cause"]["fix"]
    assert POOL in paste(command(stored, "nodesmith rollout"), **as_stored)
    assert "pin" not in data("get", POOL, *here)["spec"]["rollout"]


def check_a_masked_secret(paste, target):
    secret = ours("Secret", "login", stringData={"password": "correct horse"})
    run("apply", "-f", write(Path("secret"), secret), "--no-wait", *target)
    masked = write(Path("masked"), data("get", "secret/login", "-n", NAMESPACE, *target))
    refusal = run("apply", "-f", masked, *target, expect=2).err
    assert "Y29ycmVjdCBob3JzZQ==" in paste(command(refusal, "nodesmith get"))


def test_hints_address_a_store_in_another_directory(paste, tmp_path):
    target = "--state", tmp_path / "Bob's $tore"
    check_a_stalled_layer(paste, target)
    check_a_pinned_pool(paste, target)
    check_a_masked_secret(paste, target)

    disk = ours("Disk", "scratch", {"storage": "1Mi"})
    files = write(Path("disks"), disk)
    late = run("apply", "-f", files, "--timeout", "0", *target, expect=1).err
    assert "✓ disk/scratch" in paste(command(late, "nodesmith wait"))
    write(Path("disks"), disk, ours("Disk", "later", {"storage": "1Mi"}))
    run("apply", "-f", files, "--no-wait", *target)
    unseen = run("why", "disk/later", "-n", NAMESPACE, *target, expect=None).out
    assert "✓ disk/later" in paste(command(unseen, "nodesmith wait"))

    plan = run("plan", "-f", write(Path("disks"), disk), "--prune", *target, expect=None).out
    paste(command(plan, "nodesmith delete"))
    left = data("get", "disks", "-A", *target)["items"]
    assert [obj["metadata"]["name"] for obj in left] == ["scratch"]


def test_hints_follow_a_store_that_has_moved(paste, tmp_path):
    files = write(Path("site"), *site(secret={"name": "absent", "key": "motd"}))
    run("apply", "-f", files, "--state", "before", expect=1)
    moved = Path("before").rename(tmp_path / "after")
    said = run("status", "--state", moved, expect=1).out
    assert "machineconfig/motd" in paste(command(said, "nodesmith why"), expect=1)


def test_hints_address_the_readers_cluster_and_as_stored_the_current_one(paste, cluster, tmp_path):
    kubeconfig = tmp_path / "Bob's config"
    kubeconfig.write_text(cluster.kubeconfig.read_text().replace("current-context", "unused"))
    target = "--kubeconfig", kubeconfig, "--context", "lab", "--install-namespace", NAMESPACE
    current = {"KUBECONFIG": str(cluster.kubeconfig)}
    with Operator(cluster, NAMESPACE):
        check_a_stalled_layer(paste, target, **current)
        check_a_pinned_pool(paste, target, **current)
        check_a_masked_secret(paste, target)

    name = "nodesmith-operator"
    marks = label_selector(component_labels("operator"))
    cluster.kubectl("run", name, "--image=none.invalid/a", f"--labels={marks}", "-n", NAMESPACE)
    try:
        said = paste(command(run("status", *target, expect=1).out, "kubectl describe"))
    finally:
        cluster.kubectl("delete", "pod", name, "-n", NAMESPACE)
    assert re.match(rf"Name: +{name}\nNamespace: +{NAMESPACE}\n", said)


def test_a_narrow_terminal_gets_a_long_command_on_one_line(paste, tmp_path):
    state = tmp_path / ("long name " * 8).strip()
    files = write(Path("site"), *site(secret={"name": "absent", "key": "motd"}))
    run("apply", "-f", files, "--state", state, expect=1)
    with terminal("status", "-n", NAMESPACE, "--state", state) as screen:
        assert screen.finish() == 1
    commands = re.findall("`([^`]*)`", screen.text)
    assert len(commands) == 2  # the layer's, and the one under the totals
    for line in commands:
        assert "nodepool/workers" in paste(line, expect=1)


def test_the_hint_for_a_node_that_is_not_ready_describes_that_node(paste, cluster):
    for name in ("node-a", "node-b"):
        add_node(cluster, name)
    host = ours("Host", "node-b", {})
    host["metadata"]["generation"] = 1
    host["status"] = next_status(host, ready(Reason.DELIVERED, "read back"), {}, 0)
    with hints_for(CURRENT_CONTEXT):
        fix = member_of(host, node_ready=False).fault.fix
    said = paste(command(fix, "kubectl"), KUBECONFIG=str(cluster.kubeconfig))
    assert re.findall(r"(?m)^Name: +(.*)", said) == ["node-b"]
