import json
import re
from pathlib import Path

import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.formats.yaml import dump, dump_all
from nodesmith.images.entries import goldens_of
from nodesmith.manifests.cozystack.convert import convert
from nodesmith.manifests.cozystack.sources import releases_in_files
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.read import read_manifests
from tests.explain.commands import run
from tests.harness import nodesmith
from tests.lab import upstream
from tests.lab.pki import make_ca

SCHEMATIC = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
WORKER_URL = f"https://f.test/image/{SCHEMATIC}/v1.13.6/openstack-amd64.raw.xz"
WORKER_VOLUME = f"talos-worker-{SCHEMATIC}-v1.13.6"


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(text, name="md0", chart=None):
    """The manifests by kind and name, as our reader takes them, and what was left behind."""
    Path("values.yaml").write_text(text)
    releases = releases_in_files(["values.yaml"], "tenant-a", chart=chart, name=name)
    converted = convert(releases, pool_suffix="-next")
    Path("out.yaml").write_text(dump_all(converted.objects))
    objects = read_manifests(["out.yaml"], namespace=None).objects if converted.objects else []
    by_name = {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in objects}
    return by_name, {loss.field: loss for loss in converted.not_carried}


def volume(name, source, namespace="cozy-public", size="6Gi"):
    storage = {"resources": {"requests": {"storage": size}}, "storageClassName": "replicated"}
    return {
        "apiVersion": "cdi.kubevirt.io/v1beta1",
        "kind": "DataVolume",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"source": source, "storage": storage},
    }


def deployment(cluster="demo"):
    name = f"kubernetes-{cluster}"
    template = {
        "clusterName": name,
        "version": "v1.35.2",
        "bootstrap": {},
        "infrastructureRef": {"kind": "KubevirtMachineTemplate", "name": "t"},
    }
    bounds = {"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "4"}
    return {
        "apiVersion": "cluster.x-k8s.io/v1beta1",
        "kind": "MachineDeployment",
        "metadata": {"name": f"{name}-md0", "namespace": "tenant-a", "annotations": bounds},
        "spec": {"clusterName": name, "selector": {}, "template": {"spec": template}},
    }


MACHINE = {
    "metadata": {"labels": {"node-role.kubernetes.io/ingress-nginx": ""}},
    "spec": {
        "instancetype": {"name": "u1.large"},
        "dataVolumeTemplates": [
            {"spec": volume("", {"http": {"url": WORKER_URL}}, size="30Gi")["spec"]}
        ],
        "template": {},
    },
}
TEMPLATE = {
    "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
    "kind": "KubevirtMachineTemplate",
    "metadata": {"name": "t", "namespace": "tenant-a"},
    "spec": {"template": {"spec": {"virtualMachineTemplate": MACHINE}}},
}


def goldens(catalog):
    specs = (golden.spec for golden in goldens_of(ImageCatalog.parse(catalog)))
    return [(s.data_volume_name, s.url, s.storage, s.storage_class, s.shared_with) for s in specs]


def test_default_images_keep_their_volumes_and_each_unused_value_is_listed_by_line():
    objects, losses = imported(
        "storageClas: a\nimages:\n- name: 22.10\n  url: https://i.test/a\n  os: {family: Linux}\n"
    )
    catalog = objects["ImageCatalog/vm-default-images"]
    assert catalog["metadata"]["namespace"] == "cozy-public"
    assert goldens(catalog) == [
        ("vm-default-images-22.10", "https://i.test/a", "5Gi", "replicated", ["*"])
    ]
    assert {field: loss.line for field, loss in losses.items()} == {
        "storageClas": 1,
        "images[0].os": 5,
    }
    assert "did you mean storageClass?" in losses["storageClas"].message


@pytest.mark.parametrize(
    "text",
    [
        "imageFactoryURL: https://f.test/",
        dump(volume(WORKER_VOLUME, {"http": {"url": WORKER_URL}})),
    ],
    ids=["values", "object"],
)
def test_a_worker_golden_is_the_one_that_a_builtin_pool_clones(text):
    objects, losses = imported(text + "\n---\ncluster: demo\nosImage: {builtin: {}}")
    catalog = objects["ImageCatalog/talos-worker"]
    assert goldens(catalog) == [(WORKER_VOLUME, WORKER_URL, "6Gi", "replicated", ["*"])]
    cloned = objects["NodePool/md0-next"]["spec"]["talos"]["osImage"]["builtin"]["image"]
    assert cloned == f"cozy-public/talos-worker.{catalog['spec']['images'][0]['name']}"
    assert losses == {}


def test_a_pools_values_become_a_pool_a_layer_and_a_bundle():
    ca = make_ca()
    values = {
        "cluster": "demo",
        "_cluster": {"cluster-domain": "corp.local"},
        "resources": {"cpu": 4, "memory": "8Gi"},
        "podCpuLimit": 4,
        "gpus": [{"name": "nvidia.com/AD102GL"}],
        "kubelet": {"kubeReservedCpu": "100m", "evictionHardMemory": ""},
        "maxUnhealthy": "1",
        "maxNodeProvisionTime": "40m",
        "images": {"kubectl": ""},
        "talos": {
            "imageFactoryURL": "https://f.test",
            "imageFactoryCA": ca.pem,
            "registryMirrors": {"ghcr.io": {"endpoints": ["https://m.test"], "skipFallback": True}},
        },
    }
    text = dump(values) + "version: 1.34\n"
    objects, losses = imported(text, name="kubernetes-nodes-demo-md0")
    assert set(losses) == {"maxNodeProvisionTime", "talos.registryMirrors.ghcr.io.skipFallback"}
    assert objects["TrustBundle/md0-next-factory"]["spec"] == {"sources": [{"inline": ca.pem}]}
    assert objects["MachineConfig/10-md0-next"]["spec"] == {
        "pools": ["md0-next"],
        "mirrors": {"ghcr.io": ["https://m.test"]},
        "nodeLabels": {"gpu": "on"},
    }
    talos = objects["NodePool/md0-next"]["spec"]["talos"]
    assert (talos["cluster"], talos["kubernetesVersion"]) == ("kubernetes-demo", "v1.34.9")
    assert talos["osImage"]["factory"]["trustBundle"] == "md0-next-factory"
    assert talos["join"] == {"cozystack": {"clusterDomain": "corp.local"}}
    assert talos["healthCheck"]["maxUnhealthy"] == 1
    machine = talos["machine"]
    assert (machine["cpu"], machine["kubelet"]) == (4, {"kubeReservedCpu": "100m"})
    domain = machine["patch"]["spec"]["template"]["spec"]["domain"]
    assert domain["resources"] == {"limits": {"cpu": "4"}}
    [system] = domain["devices"]["disks"]
    assert system["blockSize"] == {"custom": {"logical": 512, "physical": 4096}}


def test_a_release_gives_the_values_and_its_deployment_the_exact_version():
    release = {
        "kind": "HelmRelease",
        "metadata": {"name": "kubernetes-nodes-demo-md0", "namespace": "tenant-a"},
        "spec": {"values": {"cluster": "demo", "minReplicas": 2}},
    }
    objects, losses = imported(dump_all([release, deployment(), deployment("other")]))
    talos = objects["NodePool/demo-md0-next"]["spec"]["talos"]
    assert (talos["kubernetesVersion"], talos["autoscale"]) == ("v1.35.2", {"min": 2, "max": 10})
    assert "NodePool/other-md0-next" in objects
    assert {loss.source for loss in losses.values()} == {"machinedeployment/kubernetes-other-md0"}


@pytest.mark.parametrize(
    ("source", "image"),
    [("{}", None), ("{image: {name: ubuntu}}", "cozy-public/vm-default-images.ubuntu")],
)
def test_a_disk_keeps_its_volumes_name(source, image):
    objects, losses = imported(f"source: {source}\noptical: true", name="db")
    spec = objects["Disk/vm-disk-db"]["spec"]
    assert (spec.get("image"), spec["storage"], list(losses)) == (image, "5Gi", ["optical"])


@pytest.mark.parametrize("source", ["upload: {}", "disk: {name: a}", "http: {url: https://i.test}"])
def test_a_disk_with_other_content_never_becomes_a_blank_one(source):
    objects, losses = imported(f"source:\n  {source}")
    assert (objects, list(losses)) == ({}, [f"source.{source.partition(':')[0]}"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("storage: 5Gi", "give --chart"),
        ("nodeGroups: {}", "--cluster"),
        ("cluster: a\ndiskSize: big", r"values\.yaml:2: diskSize: 'big' is not a quantity"),
        ("cluster: a\nversion: v1.99", "write it in full"),
        ("cluster: a\nresources: {cpu: 2}", "set both cpu"),
        ("cluster: a\nminReplicas: 11", "invalid nodepool/md0-next: .*min is above max"),
        ("cluster: a\ntalos: {imageFactoryCA: x!}", "imageFactoryCA holds no certificate"),
        ("cluster: a\n---\ncluster: a", "a second time"),
    ],
)
def test_values_that_cannot_be_meant_are_refused(text, message):
    with pytest.raises(ManifestError, match=message):
        imported(text)


def test_live_objects_are_read_from_a_cluster_with_nothing_of_ours(make_cluster):
    versions = ("cdi-v1.64.0", "capi-v1.10.1", "capk-v0.1.10")
    cluster = make_cluster(crds=[])
    cluster.install_crds(*(upstream.require(f"crds/{version}") for version in versions))
    cluster.create_namespace("cozy-public")
    cluster.create_namespace("tenant-a")
    golden = {"name": "vm-default-images-debian-13", "namespace": "cozy-public"}
    cluster.apply(
        volume(golden["name"], {"http": {"url": "https://i.test/d"}}),
        volume("vm-disk-db", {"pvc": golden}, "tenant-a", "9Gi"),
        deployment(),
        TEMPLATE,
    )
    kubeconfig = cluster.kubeconfig_for_user("visitor", "system:masters")
    done = nodesmith("import", "cozystack", "--kubeconfig", kubeconfig, "-n", "tenant-a", "-ojson")
    Path("out.json").write_text(done.stdout)
    catalog, disk, pool = read_manifests(["out.json"], namespace=None).objects
    assert goldens(catalog) == [(golden["name"], "https://i.test/d", "6Gi", "replicated", ["*"])]
    assert disk["spec"]["image"] == "cozy-public/vm-default-images.debian-13"
    talos = pool["spec"]["talos"]
    assert talos["osImage"]["factory"]["imageFactoryURL"] == "https://f.test"
    assert talos["autoscale"] == {"min": 0, "max": 4}
    machine = {"instanceType": "u1.large", "disk": "30Gi", "roles": ["ingress-nginx"]}
    assert machine.items() <= talos["machine"].items()
    assert "kubelet" in [loss["field"] for loss in json.loads(done.stdout)["notCarried"]]

    conditions = [{"type": name, "status": "True"} for name in ("Ready", "Bound")]
    finished = {"phase": "Succeeded", "conditions": conditions}
    cluster.patch_status("DataVolume", golden["name"], "cozy-public", finished)
    flags = ["--kubeconfig", kubeconfig, "--offline", "-ojson"]
    plan = nodesmith("plan", "-f", "-", *flags, input=dump(catalog)).stdout
    assert re.findall(r'"action": "(adopt|import|replace|refuse)"', plan) == ["adopt"]
    assert cluster.writes("visitor") == []


@pytest.mark.parametrize(
    "text", ["USER-SUPPLIED VALUES:\nnull\n", "USER-SUPPLIED VALUES:\r\n{}\r\n", "null\n"]
)
def test_a_release_that_sets_no_value_gets_the_charts_defaults(text):
    chart = "kubernetes-worker-image"
    assert imported(text, chart=chart)[0] == imported("{}", chart=chart)[0] != {}


@pytest.mark.parametrize(("name", "listed"), [("mine", True), ("cozystack-values", False)])
def test_values_that_a_release_takes_from_elsewhere_are_listed(name, listed):
    spec = {"valuesFrom": [{"kind": "Secret", "name": name}]}
    release = {"kind": "HelmRelease", "metadata": {"name": "vm-disk-d"}, "spec": spec}
    assert ("valuesFrom" in imported(dump(release))[1]) == listed


@pytest.mark.parametrize("output", [(), ("-ojson",)])
@pytest.mark.parametrize(
    ("values", "url"),
    [
        ("images: [{name: a, url: 'URL'}]", "https://i.test/a?sig=hunter2"),
        ("{cluster: demo, talos: {imageFactoryURL: 'URL'}}", "https://me:hunter2@f.test"),
    ],
)
def test_a_secret_in_a_url_reaches_a_terminal_only_when_asked_for(values, url, output):
    Path("values.yaml").write_text(values.replace("URL'", f"{url}'"))
    command = "import", "cozystack", "-f", "values.yaml", "--name", "md0", *output

    masked = run(*command, on_terminal=True)
    assert "hunter2" not in masked.out + masked.err and "--show-secrets" in masked.err
    Path("out.yaml").write_text(masked.out)
    with pytest.raises(ManifestError, match=r"has masked values.*import it with --show-secrets"):
        read_manifests(["out.yaml"], namespace=None)

    whole = run(*command, "--show-secrets", on_terminal=True)
    assert run(*command).out == whole.out
    Path("out.yaml").write_text(whole.out)
    assert url in str(read_manifests(["out.yaml"], namespace=None).objects)
    assert "--show-secrets" not in whole.err


@pytest.mark.parametrize(
    "values",
    [
        "images: [{name: a, url: 'https://me:hunter2@i.test/a'}]",
        "imageFactoryURL: 'https://me:hunter2@f.test'",
        "source: {http: {url: 'https://i.test/a?sig=hunter2'}}",
        "{cluster: demo, talos: {installerRepository: 'me:hunter2@r.test/i'}}",
        "{cluster: demo, talos: {registryMirrors: {a.io: {endpoints: ['https://m?k=hunter2']}}}}",
    ],
)
def test_no_refusal_repeats_a_secret_in_a_url(values):
    Path("values.yaml").write_text(values)
    refused = run("import", "cozystack", "-f", "values.yaml", "--name", "md0", expect=None)
    assert refused.code and refused.err and "hunter2" not in refused.out + refused.err
