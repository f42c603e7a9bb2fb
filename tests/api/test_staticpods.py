import pytest
from pydantic import ValidationError

from nodesmith.api.base import describe
from nodesmith.api.machineconfig import MachineConfigSpec
from nodesmith.api.revision import NodeConfig
from tests.lab.kubeapi import ApiError


def pod(name="web", container=None, metadata=None, **spec):
    containers = [{"name": "main", "image": "busybox", **(container or {})}]
    return {
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"containers": containers, **spec},
    }


def layer(**fields):
    return MachineConfigSpec.model_validate({"pools": ["all"], **fields}, by_name=False)


def refusal(**fields):
    with pytest.raises(ValidationError) as error:
        layer(**fields)
    return describe(error.value)


def volume(**source):
    return pod(volumes=[{"name": "v", **source}])


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"metadata": {}, "spec": pod()["spec"]}, "metadata.name"),
        (pod("Web"), "metadata.name"),
        (pod() | {"kind": "Deployment"}, "kind"),
        (pod(metadata={"uid": "1"}), "metadata.uid"),
        (pod(metadata={"labels": {"a": 1}}), "metadata.labels.a"),
        (pod(metadata={"annotations": {"nodesmith.dev/hash": "x"}}), "nodesmith.dev/hash"),
        (pod(containers=[]), "spec.containers"),
        (pod(serviceAccountName="app"), "spec.serviceAccountName"),
        (pod(imagePullSecrets=[{"name": "s"}]), "spec.imagePullSecrets"),
        (volume(configMap={"name": "c"}), "spec.volumes[0].configMap"),
        (volume(secret={}), "spec.volumes[0].secret"),
        (volume(rbd={"secretRef": {"name": "s"}}), "spec.volumes[0].rbd.secretRef"),
        (volume(persistentVolumeClaim={}), "spec.volumes[0].persistentVolumeClaim"),
        (
            volume(projected={"sources": [{"serviceAccountToken": {}}]}),
            "sources[0].serviceAccountToken",
        ),
        (
            pod(container={"envFrom": [{"configMapRef": {}}]}),
            "containers[0].envFrom[0].configMapRef",
        ),
        (
            pod(container={"env": [{"name": "A", "valueFrom": {"secretKeyRef": {}}}]}),
            "env[0].valueFrom.secretKeyRef",
        ),
        (pod(container={"env": [{"name": "A", "value": 1}]}), "env[0].value"),
        (pod(container={"command": ["sleep", 5]}), "command[1]"),
        (pod(container={"resources": {"limits": {"memory": "1GB"}}}), "limits.memory"),
        (pod(container={"volumeMounts": [{"name": "v", "mountPath": "/v"}]}), "not in volumes"),
        (pod(initContainers=[{"name": "main", "image": "x"}]), "two containers"),
    ],
)
def test_a_pod_that_would_void_the_list_is_refused_by_field(bad, field):
    said = refusal(staticPods=[pod("good"), bad])
    assert said.startswith("staticPods[1]")
    assert field in said


def ports(host_port, **spec):
    return pod(container={"ports": [{"containerPort": 80, "hostPort": host_port}]}, **spec)


def mounts(*paths):
    mounted = [{"name": "v", "mountPath": path} for path in paths]
    return pod(container={"volumeMounts": mounted}, volumes=[{"name": "v", "emptyDir": {}}])


def cpu(request, limit):
    return pod(container={"resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}})


@pytest.mark.parametrize(
    ("good", "bad", "fix"),
    [
        (ports(8080), ports(8080, hostNetwork=True), "remove hostPort"),
        (ports(80, hostNetwork=True), ports(81, hostNetwork=True), "remove hostPort"),
        (ports(0, hostNetwork=True), ports(81, hostNetwork=True), "remove hostPort"),
        (mounts("/a", "/b"), mounts("/a", "/a"), "remove one"),
        (cpu("500m", 0.5), cpu("501m", 0.5), "raise the limit"),
        (cpu(1 / 3, 1), cpu(4 / 3, 1), "raise the limit"),
    ],
)
def test_fields_that_kubernetes_refuses_together_are_refused_in_a_layer(cluster, good, bad, fix):
    def dry_run(given):
        cluster.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", given)

    dry_run(good)
    assert layer(staticPods=[good])
    with pytest.raises(ApiError, match="Invalid value"):
        dry_run(bad)
    assert fix in refusal(staticPods=[bad])
    assert NodeConfig(static_pods=[bad]), "a stored revision with it still opens"


def test_a_pod_with_only_local_volumes_and_unknown_fields_is_kept_as_written():
    sources = [{"downwardAPI": {"items": []}}]
    volumes = [
        {"name": "a", "hostPath": {"path": "/a"}},
        {"name": "b", "projected": {"sources": sources}},
    ]
    given = pod(volumes=volumes, serviceAccountName="", futureField=1)
    assert layer(staticPods=[given], allowUnknownKeys=["futureField"]).static_pods == [given]


def test_a_duplicate_is_refused_even_when_one_leaves_the_namespace_out():
    twins = [pod(), pod(metadata={"namespace": "default"})]
    assert "items 0 and 1 have the same metadata.name" in refusal(staticPods=twins)
    assert layer(staticPods=[pod(), pod(metadata={"namespace": "other"})])


def test_a_pod_cannot_stand_in_for_a_rendered_component():
    etcd = pod("etcd", metadata={"namespace": "kube-system"})
    assert "controlPlane renders" in refusal(staticPods=[etcd], controlPlane={})
    assert layer(staticPods=[etcd], controlPlane={"etcd": {"endpoints": ["https://a:2379"]}})


def test_pods_over_the_size_limit_are_refused():
    assert "1 MiB" in refusal(staticPods=[pod(container={"args": ["x" * 2**20]})])


@pytest.mark.parametrize(
    ("plane", "field"),
    [
        ({"kubernetesVersion": "latest"}, "kubernetesVersion"),
        ({"pkiDirectory": "/etc/../root"}, "pkiDirectory"),
        ({"serviceSubnet": "10.96.0.1/12"}, "serviceSubnet"),
        ({"apiServer": {"extraArgs": {"--v": "2"}}}, "without the leading dashes"),
        ({"apiServer": {"extraArgs": {"v": "2\n--x"}}}, "extraArgs.v"),
        ({"scheduler": {"extraArgs": {"secure-port": "0"}}}, "secure-port"),
        ({"etcd": {"endpoints": ["http://a:2379"]}}, "endpoints[0]"),
        ({"etcd": {"endpoints": ["https://a:2379"], "image": "etcd"}}, "none is run here"),
        ({"etcd": {"extraArgs": {"listen-metrics-urls": []}}}, "listen-metrics-urls"),
    ],
)
def test_a_bad_control_plane_is_refused_by_field(plane, field):
    assert field in refusal(controlPlane=plane)
