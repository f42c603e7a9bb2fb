"""Install, use and uninstall with real Helm.

The real controller manager makes the pod, under restricted Pod Security. No kubelet runs it: the
test starts its arguments as a process under its ServiceAccount, and reports its readiness probe.
"""

import json
import os
import shlex

import pytest

from nodesmith.api.crds import crds
from nodesmith.api.kinds import GROUP
from tests.harness import NODESMITH, nodesmith, resource
from tests.images.manifests import catalog, image
from tests.lab.cdi import install_cdi
from tests.lab.children import Child
from tests.lab.operator import Operator
from tests.lab.parts import program
from tests.lab.pki import make_ca

HOME = "platform"


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(crds=[], controllers=["deployment", "replicaset", "garbagecollector"])


@pytest.fixture
def helm(cluster, tmp_path):
    started = []

    def start(*arguments, namespace=HOME):
        places = {f"HELM_{name}_HOME": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}
        target = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}"]
        log = tmp_path / f"helm-{len(started)}.log"
        started.append(Child([program("helm"), *arguments, *target], log, os.environ | places))
        return started[-1]

    yield start
    for child in started:
        child.kill()


def succeeds(child):
    assert child.process.wait(120) == 0, child.output()


def chart_of(directory, obj):
    (directory / "templates").mkdir(parents=True)
    (directory / "Chart.yaml").write_text("{apiVersion: v2, name: mine, version: 1.0.0}")
    (directory / "templates" / "object.yaml").write_text(json.dumps(obj, indent=1))
    return directory


def run_pod(cluster, pod, operator):
    container, name = pod["spec"]["containers"][0], pod["metadata"]["name"]
    kubeconfig = cluster.kubeconfig_for_service_account(HOME, pod["spec"]["serviceAccountName"])
    [own] = container["env"]
    assert own["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace"
    arguments = [word.replace(f"$({own['name']})", HOME) for word in container["args"]]
    command = [*NODESMITH, *arguments, f"--listen=127.0.0.1:{operator.port}"]
    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    operator.child = Child(command, cluster.directory / "pod.log", environment)
    for probe in ("livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        cluster.wait_for(lambda path=path: operator.get(path)[0] == 200, probe)
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.patch_status("Pod", name, HOME, status)


def test_helm_waits_for_the_operators_word_and_uninstalls_no_data(cluster, helm, tmp_path):
    cluster.create_namespace(HOME, {"pod-security.kubernetes.io/enforce": "restricted"})
    install_cdi(cluster)
    nodesmith("manifests", "--chart", tmp_path / "chart")
    installing = helm("install", "nodesmith", tmp_path / "chart", "--wait")
    [pod] = cluster.wait_for(lambda: cluster.list("Pod", HOME), "the pod")
    unpulled = {"name": "operator", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    cluster.patch_status("Pod", pod["metadata"]["name"], HOME, {"containerStatuses": [unpulled]})
    flags = "--kubeconfig", cluster.kubeconfig, "--install-namespace", HOME
    fix = nodesmith("status", *flags, expect=1).stdout.split("`")[1]
    assert "ImagePullBackOff" in cluster.kubectl(*shlex.split(fix)[1:]).stdout

    def install_bundle(name, source, timeout="2m"):
        chart = chart_of(tmp_path / name, resource("TrustBundle", name, {"sources": [source]}))
        return helm("install", name, chart, "--wait", f"--timeout={timeout}", namespace="default")

    sound = {"inline": make_ca().pem}
    unattended = install_bundle("unattended", sound, timeout="2s")
    assert unattended.process.wait(120) == 1
    assert "not ready" in unattended.output()
    assert installing.process.poll() is None

    operator = Operator(cluster, HOME)
    try:
        run_pod(cluster, pod, operator)
        succeeds(installing)
        succeeds(install_bundle("sound", sound))
        broken = install_bundle("broken", {"secret": {"name": "nowhere"}}, timeout="10m")
        assert broken.process.wait(120) == 1
        assert "nowhere" in broken.output()
        entry = image("a", "https://images.test/a.raw")
        cluster.apply(catalog(entry, namespace=HOME, storage="64Mi", deletionPolicy="Delete"))
        volumes = cluster.wait_for(lambda: cluster.list("DataVolume", HOME))
        assert not operator.refusals()
    finally:
        operator.kill()

    succeeds(helm("uninstall", "nodesmith"))
    assert cluster.get("Deployment", "nodesmith-operator", HOME) is None
    assert cluster.get("ClusterRole", "nodesmith-operator") is None
    kept = [
        crd for crd in cluster.list("CustomResourceDefinition") if crd["spec"]["group"] == GROUP
    ]
    assert [crd["metadata"].get("deletionTimestamp") for crd in kept] == [None] * len(crds())
    assert "deletionTimestamp" not in cluster.get("ImageCatalog", "base", HOME)["metadata"]
    assert cluster.list("DataVolume", HOME) == volumes


def test_helm_takes_over_from_the_manifests_and_from_an_uninstalled_release(
    cluster, helm, tmp_path
):
    printed = nodesmith("manifests", "-n", HOME, "--image", "lab.test/nodesmith:1").stdout
    cluster.kubectl("apply", "--server-side", "-f-", input=printed)
    nodesmith("manifests", "--chart", tmp_path / "chart")
    install = "install", "nodesmith", tmp_path / "chart", "--take-ownership", "--force-conflicts"
    succeeds(helm(*install))
    succeeds(helm("uninstall", "nodesmith"))
    succeeds(helm(*install, "--create-namespace", namespace="moved"))
    assert [obj["metadata"]["namespace"] for obj in cluster.list("Deployment")] == ["moved"]
