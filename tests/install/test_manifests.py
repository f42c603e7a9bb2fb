"""`nodesmith manifests`, and the chart beside it, through real Helm."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from nodesmith.api.crds import crds
from nodesmith.api.kinds import FINALIZER
from nodesmith.install.chart import chart_files
from nodesmith.processes.operator import declared_controllers
from tests.harness import NODESMITH, nodesmith, resource
from tests.lab.parts import program

CHART = Path(__file__).parents[2] / "deploy" / "chart"
UNUSUAL = {
    "image": 'a"b\nkind: Secret {{ .Release.Name }} 100%',
    "imagePullSecrets": [{"name": "no"}],
    "replicas": 0,
    "logLevel": "debug",
    "env": [{"name": "HTTPS_PROXY", "value": "http://proxy.example:3128"}],
    "resources": {"limits": None, "requests": {"cpu": 1}},
    "nodeSelector": {"zone": "1.30"},
    "tolerations": [{"operator": "Exists"}],
    "crds": {"enabled": False},
    "agent": {"enabled": True, "nodeSelector": {"pool": "metal"}, "tolerations": []},
    "monitoring": {"enabled": True},
}


def by_name(text):
    objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}


def helm(*arguments):
    return subprocess.run([program("helm"), *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chart")
    nodesmith("manifests", "--chart", directory)
    return directory


def test_the_committed_chart_is_current():
    files = (path for path in CHART.rglob("*") if path.is_file())
    committed = {str(path.relative_to(CHART)): path.read_text() for path in files}
    current = committed == chart_files(declared_controllers)
    assert current, "run: nodesmith manifests --chart deploy/chart"


@pytest.mark.parametrize(("values", "namespace"), [({}, "nodesmith-system"), (UNUSUAL, "123")])
def test_helm_renders_what_the_command_prints(chart, tmp_path, values, namespace):
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    options = ["--values", tmp_path / "values.yaml", "--namespace", namespace]
    printed = by_name(nodesmith("manifests", *options).stdout)
    rendered = helm("template", "any", chart, *options)
    assert rendered.returncode == 0, rendered.stderr
    del printed["Namespace", namespace]
    assert by_name(rendered.stdout) == printed
    assert (("DaemonSet", "nodesmith-agent") in printed) == bool(values)


def agent_placement(manifests):
    pod = by_name(manifests)["DaemonSet", "nodesmith-agent"]["spec"]["template"]["spec"]
    return pod["nodeSelector"], pod["tolerations"]


def test_the_agent_keeps_to_linux_nodes_under_a_selector_of_the_users(chart):
    values = ["--set=agent.enabled=true,agent.nodeSelector.pool=a,agent.tolerations[0].key=gpu"]
    assert agent_placement(helm("template", "any", chart, *values).stdout) == (
        {"kubernetes.io/os": "linux", "pool": "a"},
        [{"key": "gpu"}],
    )


def test_an_upgrade_that_reuses_the_values_of_0_1_0_leaves_the_agent_on_every_node(chart, tmp_path):
    upgraded = shutil.copytree(chart, tmp_path / "chart")
    values = yaml.safe_load((chart / "values.yaml").read_text()) | {"agent": {"enabled": True}}
    (upgraded / "values.yaml").write_text(json.dumps(values))
    assert agent_placement(helm("template", "any", upgraded).stdout) == (
        {"kubernetes.io/os": "linux"},
        [{"operator": "Exists"}],
    )


@pytest.mark.parametrize("own", [[], [{"key": "node-role.kubernetes.io/control-plane"}]])
def test_the_operator_can_return_to_a_node_that_it_cordoned_whatever_else_it_tolerates(chart, own):
    rendered = helm("template", "any", chart, f"--set-json=tolerations={json.dumps(own)}").stdout
    pod = by_name(rendered)["Deployment", "nodesmith-operator"]["spec"]["template"]["spec"]
    cordoned = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    assert pod["tolerations"] == [cordoned, *own]


def test_the_chart_lints_and_both_refuse_a_misspelt_value(chart, tmp_path):
    assert helm("lint", "--strict", chart).returncode == 0
    (tmp_path / "values.yaml").write_text("replicas: 2\nimagePulPolicy: Never\n")
    options = ["--values", tmp_path / "values.yaml"]
    assert "imagePulPolicy" in helm("template", "any", chart, *options).stderr
    refusal = nodesmith("manifests", *options, expect=2).stderr
    assert "values.yaml:2: imagePulPolicy" in refusal
    assert "imagePullPolicy" in refusal


def test_an_uninstall_names_no_crd_and_no_namespace():
    kinds = {kind for kind, _ in by_name(nodesmith("manifests", "--for-uninstall").stdout)}
    assert "Deployment" in kinds
    assert not kinds & {"CustomResourceDefinition", "Namespace"}
    only = json.loads(nodesmith("manifests", "--crds", "-o", "json").stdout)["items"]
    assert {obj["kind"] for obj in only} == {"CustomResourceDefinition"}


def test_an_uninstall_stops_pods_then_takes_their_rights_and_then_the_policy_that_limits_them():
    order = [*by_name(nodesmith("manifests", "--agent", "--for-uninstall").stdout)]
    agent = [kind for kind, name in order if name == "nodesmith-agent"]
    assert agent[0] == "DaemonSet"
    assert agent[-2:] == ["ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"]


def test_the_shell_completes_values_as_a_file():
    typed = {"COMP_WORDS": "nodesmith manifests --values ", "COMP_CWORD": "3"}
    env = os.environ | typed | {"_NODESMITH_COMPLETE": "bash_complete"}
    assert subprocess.run(NODESMITH, env=env, capture_output=True).stdout == b"file,\n"


def test_values_may_come_from_a_directory_as_in_0_1_0(tmp_path):
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    printed = by_name(nodesmith("manifests", "--values", tmp_path).stdout)
    assert printed["Deployment", "nodesmith-operator"]["spec"]["replicas"] == 3


def test_a_namespace_for_a_chart_is_said_to_be_for_helm(tmp_path):
    assert nodesmith("manifests", "--chart", tmp_path).stderr == ""
    assert "Helm --namespace ops" in nodesmith("manifests", "--chart", tmp_path, "-n", "ops").stderr


@pytest.mark.parametrize("image", ["", "https://registry.test/nodesmith:1"])
def test_an_image_that_no_node_could_pull_is_refused(image):
    assert "REGISTRY/NAME:TAG" in nodesmith("manifests", "--image", image, expect=2).stderr


def test_a_chart_is_not_written_over_other_files(tmp_path):
    (tmp_path / "Chart.yaml").write_text("name: mine")
    assert "holds other files" in nodesmith("manifests", "--chart", tmp_path, expect=2).stderr
    assert (tmp_path / "Chart.yaml").read_text() == "name: mine"


def test_kubectl_installs_and_uninstalls_the_manifests(make_cluster):
    cluster = make_cluster()  # other tests leave an installation in the shared one
    applied = cluster.kubectl(
        "apply", "--server-side", "-f-", input=nodesmith("manifests", "--agent").stdout
    )
    assert applied.stderr == ""
    removable = nodesmith("manifests", "--agent", "--for-uninstall").stdout
    cluster.kubectl("delete", "-f-", "--wait=false", input=removable)
    assert cluster.list("DaemonSet") == cluster.list("Deployment") == []
    assert cluster.get("Namespace", "nodesmith-system")["status"]["phase"] == "Active"
    assert cluster.list("NodePool") == []  # still served


def test_an_installation_that_kustomize_moves_works_and_guards_its_agents(make_cluster, tmp_path):
    (tmp_path / "all.yaml").write_text(nodesmith("manifests", "--agent", "--monitoring").stdout)
    (tmp_path / "kustomization.yaml").write_text("{namespace: moved, resources: [all.yaml]}")
    cluster = make_cluster(crds=[])
    moved = by_name(cluster.kubectl("kustomize", tmp_path).stdout)
    served = [obj for obj in moved.values() if "monitoring" not in obj["apiVersion"]]
    cluster.kubectl("apply", "--server-side", "-f-", input=yaml.safe_dump_all(served))
    lease = resource("Lease", "agent.another", {}, namespace="moved")
    body = json.dumps(lease | {"apiVersion": "coordination.k8s.io/v1"})
    agent = "system:serviceaccount:moved:nodesmith-agent"
    attempt = "create", "-f-", "--dry-run=server", f"--as={agent}"
    cluster.wait_for(
        lambda: "name no node" in cluster.kubectl(*attempt, input=body, check=False).stderr,
        "the policy to refuse an agent",
    )
    assert "nodesmith-system" not in json.dumps([*moved.values()])


def test_the_fix_for_one_missing_crd_leaves_the_installation_alone(make_cluster):
    cluster = make_cluster(crds=[crd for crd in crds() if "rollout" not in crd["metadata"]["name"]])
    policy = resource("RolloutPolicy", "p", {"stages": [{"name": "all", "pools": ["*"]}]})
    flags = "-f-", "--kubeconfig", cluster.kubeconfig
    refusal = nodesmith("apply", *flags, input=json.dumps(policy), expect=1).stderr
    assert "`nodesmith manifests --crds | kubectl apply " in refusal


def test_why_names_the_finalizer_that_holds_a_crd_after_an_uninstall(make_cluster):
    cluster = make_cluster()
    disk = resource("Disk", "db", {"image": "a.b", "storage": "1Gi", "deletionPolicy": "Delete"})
    disk["metadata"]["finalizers"] = [FINALIZER]
    cluster.apply(disk)
    cluster.kubectl("delete", "-f-", "--wait=false", input=nodesmith("manifests", "--crds").stdout)
    cluster.wait_for(lambda: cluster.get("Disk", "db")["metadata"]["deletionTimestamp"])
    said = nodesmith("why", "--kubeconfig", cluster.kubeconfig, expect=1).stdout
    assert "being deleted" in said and FINALIZER in said
