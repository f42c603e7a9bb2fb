"""`apply` lists a cluster's objects while a fork still reads the files, and ends the same."""

import os
import subprocess

import pytest

from nodesmith.formats.yaml import dump, dump_all
from tests.explain.commands import run, write
from tests.harness import DEADLINE, NODESMITH, resource
from tests.lab.cluster import free_port


def layers(namespace, numbers=range(12), value="1"):
    spec = {"pools": ["a"], "sysctls": {"vm.a": value}}
    return [resource("MachineConfig", f"l-{n}", spec, namespace=namespace) for n in numbers]


def lists(cluster, user):
    """Leaves out the lists of one name, which ask only for a version."""
    asked = (event for event in cluster.requests(user) if event["verb"] == "list")
    return [event for event in asked if "fieldSelector" not in event["requestURI"]]


def test_a_group_is_listed_once_and_before_the_last_file_is_read(cluster, namespace, tmp_path):
    files = write(tmp_path, *layers(namespace))
    run("apply", "-f", files, "--no-wait", f"--kubeconfig={cluster.kubeconfig}")
    config = cluster.kubeconfig_for_user(namespace, "system:masters")
    os.mkfifo(late := tmp_path / "late")
    command = [*NODESMITH, "apply", "-f", files, "-f", late, "--no-wait", f"--kubeconfig={config}"]
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, **pipes) as process, late.open("w") as slow:
        cluster.wait_for(lambda: lists(cluster, namespace), "the list", timeout=DEADLINE)
        slow.write(dump_all(layers(namespace, [12])))
        slow.close()
        said = process.communicate(timeout=DEADLINE)[1]

    assert process.returncode == 0 and "12 unchanged, 1 created" in said
    assert len(lists(cluster, namespace)) == 1


def test_one_who_may_not_list_reads_each_object(cluster, namespace, tmp_path):
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "patch"]}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1"}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "writer"},
        "subjects": [{"kind": "User", "name": namespace}],
    }
    cluster.apply(
        resource("Role", "writer", namespace=namespace, rules=[rule]) | rbac,
        resource("RoleBinding", "writer", namespace=namespace, **binding) | rbac,
    )
    flags = "--no-wait", f"--kubeconfig={cluster.kubeconfig_for_user(namespace)}"
    command = "apply", "-f", write(tmp_path, *layers(namespace)), *flags

    cluster.wait_for(lambda: run(*command, expect=None).code == 0, "the role to count")

    assert "12 unchanged" in run(*command).err


PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "false"}


@pytest.mark.parametrize(
    ("user", "trouble"), [({"token": "a"}, "cannot reach"), ({"exec": PLUGIN}, "plugin false")]
)
def test_a_late_problem_in_the_files_comes_before_the_clusters(cluster, tmp_path, user, trouble):
    config = cluster.kubeconfig_with(user, server=f"https://127.0.0.1:{free_port()}")
    files = write(tmp_path, *layers("default", range(300)))
    command = "apply", "-f", files, "--no-wait", f"--kubeconfig={config}"
    assert trouble in run(*command, expect=None).err

    files.write_text(files.read_text() + "---\n" + dump(layers("default", [300], ["a"])[0]))

    assert "machineconfig/l-300: spec.sysctls" in run(*command, expect=2).err


def test_bad_files_run_no_credential_plugin(cluster, tmp_path):
    plugin = PLUGIN | {"command": "touch", "args": [str(tmp_path / "ran")]}
    config = cluster.kubeconfig_with({"exec": plugin})
    files = write(tmp_path, *layers("default", value=["a"]))

    run("apply", "-f", files, f"--kubeconfig={config}", expect=2)

    assert not (tmp_path / "ran").exists()


def test_the_cluster_is_named_before_its_lists_are_awaited(cluster, tmp_path):
    config = cluster.kubeconfig_with({"token": "a"}, server=f"https://127.0.0.1:{free_port()}")
    files = write(tmp_path, *layers("default"))
    said = run("apply", "-f", files, f"--kubeconfig={config}", expect=1).err
    assert said.startswith("Applying to cluster lab")
