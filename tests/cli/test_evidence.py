"""Commands say who vouches for a status, and do not take a Ready that nobody stands behind."""

import errno
import os
import shlex
import signal
import subprocess
import tarfile
import time
from asyncio import to_thread
from contextlib import contextmanager

import pytest

from nodesmith.agent.controllers import local_controllers
from nodesmith.agent.link.link import ClusterLink
from nodesmith.agent.link.replica import Replica
from nodesmith.api.conditions import health
from nodesmith.api.kinds import FINALIZER, HOST, INSTALL_NAMESPACE, OPERATOR, Key
from nodesmith.cli import waiting
from nodesmith.runtime.runtime import in_background
from nodesmith.store.sqlite.runner import has_runner, runner_lock
from tests.explain.commands import by_reason, chains, data, run, write
from tests.explain.sites import Viewer, add_node
from tests.harness import DEADLINE, NODESMITH, eventually, nodesmith, open_store, resource, running
from tests.lab.children import Child
from tests.lab.cluster import free_port
from tests.lab.nodes.processes import wait_until
from tests.lab.operator import SHORT_LEASE, Operator, plant_lease
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples

CORP = resource("TrustBundle", "corp", {"sources": [{"inline": make_ca("Corp").pem}]})
QUESTIONS = (("status",), ("why",), ("wait", "trustbundle/corp"))


@pytest.fixture
def target(cluster):
    return f"--kubeconfig={cluster.kubeconfig}"


@pytest.fixture
def files(tmp_path):
    return write(tmp_path / "files", CORP)


def holder(cluster):
    return cluster.get("Lease", OPERATOR, INSTALL_NAMESPACE)["spec"]["holderIdentity"]


def test_a_stopped_operator_is_named_by_each_command_but_a_hand_over_is_not(
    cluster, target, files, tmp_path
):
    flags = [SHORT_LEASE]
    with Operator(cluster, flags=flags) as first:
        run("apply", "-f", files, target)
        standby = Operator(cluster, flags=flags)
        try:
            standby.start(leading=False)
            assert first.terminate() == 0
            assert data("status", target)["evidence"] == {"renewing": True}
            name = holder(cluster)
        finally:
            standby.kill(free_lease=False)

        cluster.wait_for(lambda: run("status", target, expect=None).code == 1)
        for question in (*QUESTIONS, ("apply", "-f", files)):
            said = run(*question, target, expect=1).out
            assert f"no operator is running: {name} last reported" in said, said
            flag = target.replace("=", " ")
            assert f"component=operator -n {INSTALL_NAMESPACE} {flag}`" in said
            answer = data(*question, target, expect=1)
            assert answer["evidenceFrom"] and answer["evidence"]["by"] == name
            assert answer["evidence"]["cause"]["reason"] == "OperatorSilent"
        run("gather", "-o", tmp_path / "case.tar.gz", target)
        for question in ("status", "why"):
            assert name in run(question, "--archive", tmp_path / "case.tar.gz", expect=1).out

        first.start()
        run("wait", target)
        assert first.terminate() == 0
        assert "the last one shut down" in run("status", target, expect=1).out


@pytest.fixture
def no_lease(cluster):
    yield
    for lease in cluster.list("Lease"):
        if lease["metadata"]["name"] == OPERATOR:
            cluster.delete("Lease", OPERATOR, lease["metadata"]["namespace"])


def test_neither_the_operators_clock_nor_the_readers_counts(cluster, target, no_lease, monkeypatch):
    now = time.time
    plant_lease(cluster, now() - 86400, 600)
    monkeypatch.setattr(time, "time", lambda: now() + 86400)
    run("status", target)
    monkeypatch.setattr(time, "time", lambda: now() - 86400)
    plant_lease(cluster, now() + 86400, 1)
    cluster.wait_for(lambda: run("status", target, expect=None).code == 1)


def test_an_operator_in_another_namespace_is_found(cluster, target, no_lease):
    assert "there is no lease/nodesmith-operator" in run("status", target, expect=1).out
    plant_lease(cluster, time.time(), 600, "elsewhere")
    run("status", target)


def test_a_tenant_who_may_not_read_the_lease_is_told_that_nobody_can_be_named(cluster, namespace):
    tenant = Viewer(cluster, "lease-tenant", only_in=namespace)
    answer = run("status", "-n", namespace, tenant.flag)
    assert "cannot tell whether the operator runs" in answer.out
    assert data("status", "-n", namespace, tenant.flag)["evidence"] == {"renewing": None}


def gathered(tmp_path, *flags):
    """How many faults `gather` counts, and its summary."""
    faults = data("gather", "-o", tmp_path / "case.tar.gz", *flags)["faults"]
    with tarfile.open(tmp_path / "case.tar.gz") as archive:
        return faults, archive.extractfile("nodesmith-gather/summary.txt").read().decode()


def test_an_archives_summary_tells_of_a_stopped_operator_and_of_what_was_hidden(
    cluster, target, files, no_lease, tmp_path
):
    run("apply", "-f", files, "--no-wait", target)
    faults, summary = gathered(tmp_path, target)
    assert faults == 1 and "OperatorSilent" in summary
    _, summary = gathered(tmp_path, f"--kubeconfig={cluster.kubeconfig_for_user('nobody')}")
    assert "found nothing that you may read" in summary and "not allowed to see" in summary


def test_gather_writes_no_empty_archive_for_a_mistyped_namespace(target, tmp_path):
    answer = run("gather", "-n", "mistyped", "-o", tmp_path / "case.tar.gz", target, expect=2)
    assert "has no namespace mistyped" in answer.err and not (tmp_path / "case.tar.gz").exists()


def test_a_wait_for_everything_says_what_it_may_not_see(cluster, target, namespace):
    cluster.apply(CORP | {"metadata": {"name": "corp", "namespace": namespace}})
    role = ("bundles", "-n", namespace)
    cluster.kubectl("create", "role", *role, "--verb=get,list", "--resource=trustbundles")
    cluster.kubectl("create", "rolebinding", *role, "--role=bundles", "--user=partial")
    partial = f"--kubeconfig={cluster.kubeconfig_for_user('partial')}"
    cluster.wait_for(lambda: not run("get", "trustbundles", *role[1:], partial, expect=None).code)
    answer = run("wait", "-n", namespace, "--timeout=0", partial, expect=1)
    assert "trustbundle/corp" in answer.out and "not allowed to see disks" in answer.err


def test_get_says_where_the_kinds_of_a_node_are(target):
    assert "a node's own store" in run("get", "staticpods", target, expect=1).err


def test_a_wait_outlasts_an_operator_that_has_yet_to_start(cluster, target, files):
    command = [*NODESMITH, "apply", "-f", files, target]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as applying:
        assert any("no operator is running" in line for line in applying.stderr)
        with Operator(cluster):
            assert applying.wait(DEADLINE) == 0


def test_apply_and_delete_give_up_on_an_operator_that_is_long_gone(
    cluster, target, files, no_lease, monkeypatch
):
    monkeypatch.setattr(waiting, "_LONGEST_RESTART", 1)
    plant_lease(cluster, time.time(), 1)
    applied = run("apply", "-f", files, target, expect=1)
    assert "op last reported" in applied.out and "not settled" not in applied.err
    cluster.patch("TrustBundle", "corp", "default", {"metadata": {"finalizers": ["a.test/b"]}})
    said = run("delete", "trustbundle/corp", target, expect=1).err
    assert "is still there\n  Cause: no operator is running" in said and "\n  Fix:   start" in said


def test_a_deletion_that_times_out_after_an_uninstall_names_the_operator(cluster, target, no_lease):
    corp = resource("TrustBundle", "corp", {"sources": [{"inline": "unread"}]})
    corp["metadata"]["finalizers"] = [FINALIZER]
    cluster.apply(corp)
    said = run("delete", "trustbundle/corp", "--timeout=1s", target, expect=1).err
    assert "is still there\n  Cause: no operator is running" in said and "\n  Fix:   start" in said


def test_a_wait_that_timed_out_can_be_taken_up_by_pasting_its_hint(tmp_path, files):
    state = tmp_path / "my state"
    state.mkdir(0o700)
    with runner_lock(state):
        said = run("apply", "-f", files, "--state", state, "-n", "default", "--timeout=0", expect=1)
    assert "1 ready" in run(*shlex.split(said.err.split("`")[1])[1:]).out


async def test_an_agent_that_stops_withdraws_its_ready_and_makes_events(
    cluster, target, local_store, tmp_path
):
    key = Key(HOST, INSTALL_NAMESPACE, "node-a")

    def host():
        return cluster.get("Host", key.name, key.namespace)

    def events():
        uid, found = host()["metadata"]["uid"], cluster.list("Event", key.namespace)
        return [event["reason"] for event in found if event["involvedObject"].get("uid") == uid]

    with Operator(cluster) as operator:
        add_node(cluster, key.name)
        await eventually(lambda: bool(host()) and events() == ["AgentSilent"])
        async with (
            open_store(cluster.kubeconfig) as remote,
            running(local_store, local_controllers(local_store.directory)),
        ):
            link = ClusterLink(remote, key, Replica(local_store, key.name, str(tmp_path / "root")))
            link.start_reporting()
            async with in_background(link.run()):
                await eventually(lambda: events() == ["AgentSilent", "Unassigned"])
                await to_thread(nodesmith, "status", target)
                operator.kill()
                await to_thread(operator.start)
            await link.withdraw()
        assert health(host())[:2] == ("Reconciling", "AgentSilent")
        await eventually(lambda: events() == ["AgentSilent", "Unassigned", "AgentSilent"])
        for question in (("status",), ("why",), ("wait", "--timeout=1s")):
            said = await to_thread(nodesmith, *question, target, expect=1)
            assert "the agent of host/node-a last reported" in said.stdout


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_local_agent_that_stopped_is_named_until_a_command_has_checked(tmp_path, files, how):
    state = ("--state", tmp_path / "state")
    run("apply", "-f", files, *state)
    assert "nothing is renewing it" in run("status", *state).out
    agent = Child([*NODESMITH, "agent", *map(str, state)], tmp_path / "agent.log")
    try:
        wait_until(lambda: (state[1] / "checked").read_text(), "the agent")
        run("status", *state)
        agent.process.send_signal(how)
        agent.process.wait(DEADLINE)
    finally:
        agent.kill()
    assert not has_runner(state[1])
    for question in ("status", "why"):
        said = run(question, *state, expect=1).out
        assert f"(process {agent.process.pid}) last reported" in said
    assert "so this command does its work" in run("wait", *state).err
    run("status", *state)


def test_a_frozen_local_agent_is_named_but_a_command_in_its_place_is_not(tmp_path, files):
    state = tmp_path / "state"
    run("apply", "-f", files, "--state", state)
    agent = Child([*NODESMITH, "agent", "--state", str(state)], tmp_path / "agent.log")
    try:
        wait_until(lambda: (state / "checked").read_text(), "the agent")
        agent.process.send_signal(signal.SIGSTOP)
        os.waitpid(agent.process.pid, os.WUNTRACED)
        run("status", "--state", state)
        os.utime(state / "checked", (0, time.time() - 61))
        for question in QUESTIONS:
            said = run(*question, "--state", state, expect=1)
            assert "the agent is frozen" in said.out and "does its work" not in said.err
    finally:
        agent.process.kill()
        agent.kill()
    with runner_lock(state):
        run("status", "--state", state)


@contextmanager
def applying(files, state):
    command = [*NODESMITH, "apply", "-f", files, "--state", state]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            assert any("created" in line for line in it.stderr)
            yield it
        finally:
            it.kill()


def layer(**settings):
    return resource("MachineConfig", "dns", {"pools": ["a"], **settings})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (layer(searchDomains=["a.example"]), layer(searchDomains=["b.example"])),
        (layer(), layer(searchDomains=["b.example"])),
        (
            resource("Host", "a", {"root": "a"}, labels={"role": "web"}),
            resource("Host", "a", {"root": "a"}, labels={"role": "db"}),
        ),
        (
            resource("Secret", "s", stringData={"password": "first-secret"}),
            resource("Secret", "s", stringData={"password": "second-secret"}),
        ),
    ],
    ids=["a value", "a new field", "a label", "a Secret"],
)
def test_an_apply_whose_spec_another_replaced_says_so(tmp_path, first, second):
    state = tmp_path / "state"
    state.mkdir(0o700)
    with runner_lock(state), applying(write(tmp_path, CORP, first), state) as earlier:
        later = write(tmp_path, CORP, second)
        run("apply", "-f", later, "--no-wait", "--state", state)
        said = earlier.stdout.read()
        assert earlier.wait(DEADLINE) == 1
    assert f"{Key.of(first)}  SpecReplaced" in said and "was replaced by another writer" in said
    assert "-secret" not in said


def test_a_talos_pool_on_the_local_store_names_the_store_and_the_flag(tmp_path):
    files = write(tmp_path, samples.join_secret(), samples.pool())
    said = run("apply", "-f", files, "--no-wait", "--state", tmp_path / "state").err
    assert f"the local store in {tmp_path / 'state'} makes no machines" in said
    assert "--cluster" in said


def test_json_has_the_cause_of_each_object_that_is_not_ready(tmp_path):
    broken = resource("TrustBundle", "broken", {"sources": [{"secret": {"name": "absent"}}]})
    state = ("--state", tmp_path / "state")
    applied = data("apply", "-f", write(tmp_path, CORP, broken), *state, expect=1)
    stored = data("get", "trustbundle/broken", *state)["status"]["cause"]
    for answer in (applied, data("status", *state, expect=1)):
        assert [item.get("cause") for item in answer["items"]] == [stored, None]


def test_get_says_that_there_is_no_store_and_keeps_its_exit_codes(tmp_path):
    state = ("--state", tmp_path / "absent")
    for words, code in ((["disks"], 0), (["disks", "-o", "json"], 0), (["disk/db"], 1)):
        said = run("get", *words, *state, expect=code).err
        assert f"there is no store in {state[1]}" in said and "No disks" not in said


def test_a_conversion_webhook_that_is_down_hides_only_its_own_kind(make_cluster, files, tmp_path):
    cluster, name = make_cluster(), "machinedeployments.cluster.x-k8s.io"
    target, schema = f"--kubeconfig={cluster.kubeconfig}", {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "cluster.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "MachineDeployment", "plural": "machinedeployments"},
        "versions": [
            {"name": version, "served": True, "storage": version == "v1alpha4", "schema": schema}
            for version in ("v1alpha4", "v1beta1")
        ],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.install_crds(head | {"metadata": {"name": name}, "spec": spec})
    old = {"apiVersion": "cluster.x-k8s.io/v1alpha4", "kind": "MachineDeployment"}
    cluster.apply(old | {"metadata": {"name": "workers"}})
    client = {"url": f"https://127.0.0.1:{free_port()}"}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    cluster.patch(head["kind"], name, None, {"spec": {"conversion": conversion}})
    cluster.wait_for(lambda: cluster.kubectl("get", name, check=False).returncode)
    run("apply", "-f", files, "--no-wait", target)

    live = by_reason(data("why", target, expect=1))
    assert set(live) == {"ServerError", "NotReconciled"}
    assert chains(live["ServerError"]) == [[f"CustomResourceDefinition/{name}"]]
    assert "conversion webhook" in gathered(tmp_path, target)[1]
    offline = by_reason(data("why", "--archive", tmp_path / "case.tar.gz", expect=1))
    assert offline["ServerError"] == live["ServerError"]


def test_an_archive_that_cannot_be_written_is_named_with_the_fix(tmp_path, monkeypatch):
    state, archive = ("--state", tmp_path / "state"), tmp_path / "case.tar.gz"
    run("apply", "-f", write(tmp_path, resource("ConfigMap", "a")), *state)

    def refuse(**place):  # Permissions would not stop root, who may run these tests.
        raise OSError(errno.EACCES, "Permission denied", f"{place['dir']}/{place['prefix']}x")

    monkeypatch.setattr("tempfile.mkstemp", refuse)
    said = " ".join(run("gather", "-o", archive, *state, expect=1).err.split())
    assert f"{archive}: Permission denied; make the directory {tmp_path} writable" in said
