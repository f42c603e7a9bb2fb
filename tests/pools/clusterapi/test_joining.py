"""A pool that is accepted boots, joins and pulls; one that could not is refused by its field."""

import json

import pytest
import yaml

from nodesmith.api.reasons import Fault, Reason
from nodesmith.pools.clusterapi.surroundings import check_surroundings
from nodesmith.store.reader import Overlay
from tests.harness import resource
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import ca_pem, documents, layer, pool, render
from tests.pools.clusterapi.test_render import BUILTIN, CAPACITY, catalog, vm_of

SMALL = {"cpu": 2, "memory": "4Gi"}
UEFI = {"bootloader": {"efi": {"secureBoot": False}}}
REGISTRY = "registry.corp.example"
PROXY = {"https": "http://proxy.corp.example:3128", "noProxy": [".lab.example"]}
GENERATE = {"generate": {}}


def factory(**image):
    return {"factory": {"imageFactoryURL": samples.FACTORY, "version": "v1.12.6", **image}}


def schematic(**customization):
    return {"schematic": {"customization": customization}}


def guest_of(rendered):
    return vm_of(rendered)["template"]["spec"]


def patch(**machine):
    return layer(talosPatches=[json.dumps({"machine": machine})])


def foreign(api_version, kind, name, **fields):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def cluster(**spec):
    return foreign("cluster.x-k8s.io/v1beta1", "Cluster", "demo", spec=spec)


def as_talos_loads(rendered, tmp_path):
    """The config that a machine gets. The real talosctl applies the patches of a generated one."""
    text = rendered.config.text
    if not rendered.config.whole:
        (tmp_path / "base.yaml").write_text(samples.worker_config())
        patches = [word for part in rendered.config.texts for word in ("--patch", part)]
        text = samples.talosctl("machineconfig", "patch", tmp_path / "base.yaml", *patches)
    samples.assert_valid(text)
    return documents(text)


@pytest.mark.parametrize(
    ("image", "fields"),
    [
        (schematic(bootloader="grub"), {}),
        (schematic(bootloader="sd-boot"), {"firmware": UEFI}),
        ({"arch": "arm64"}, {"architecture": "arm64"}),
        (
            schematic(diskImage={"sectorSize": 4096}),
            {"firmware": UEFI, "blockSize": {"custom": {"logical": 4096, "physical": 4096}}},
        ),
    ],
)
async def test_the_vm_matches_its_image_whether_imported_or_cloned(image, fields):
    imported = await render(pool(osImage=factory(**image)))
    cloned = await render(pool(osImage=BUILTIN), catalog(talos={"version": "v1.12.6", **image}))
    for guest in map(guest_of, (imported, cloned)):
        found = guest | guest["domain"] | guest["domain"]["devices"]["disks"][0]
        assert {
            k: found[k] for k in ("firmware", "architecture", "blockSize") if k in found
        } == fields


async def test_a_golden_keeps_its_firmware_once_its_schematic_has_left_the_catalog():
    listed = catalog(talos={"version": "v1.12.6", **schematic(bootloader="sd-boot")})
    before = await render(pool(osImage=BUILTIN), listed)
    noted = json.loads(before.deployment["metadata"]["annotations"]["nodesmith.dev/golden"])
    status = {
        "volumeName": "base.talos",
        "talos": noted["talos"],
        "conditions": [{"type": type_, "status": "True"} for type_ in ("Ready", "Available")],
    }
    spec = {"talos": noted["talos"], "url": samples.FACTORY}
    retired = resource("GoldenImage", "base.talos", spec, status=status)
    after = await render(pool(osImage=BUILTIN), retired, before.deployment)
    assert guest_of(after)["domain"]["firmware"] == UEFI


async def test_a_vm_on_cozystack_has_what_the_chart_gives_it_unless_a_patch_says_otherwise():
    inputs = samples.cozystack_inputs()
    vm = vm_of(await render(pool(join={"cozystack": {}}), *inputs))
    (system,) = vm["template"]["spec"]["domain"]["devices"]["disks"]
    assert system["blockSize"] == {"custom": {"logical": 512, "physical": 4096}}
    assert vm["template"]["metadata"]["labels"]["apps.cozystack.io/application.name"] == "demo"
    notes = vm["dataVolumeTemplates"][0]["metadata"]["annotations"]
    assert notes == {"cdi.kubevirt.io/storage.usePopulator": "false"}

    own = {"name": "system", "disk": {}, "blockSize": {"matchVolume": {}}}
    guest = {"spec": {"template": {"spec": {"domain": {"devices": {"disks": [own]}}}}}}
    patched = pool(join={"cozystack": {}}, machine=SMALL | {"patch": guest})
    assert guest_of(await render(patched, *inputs))["domain"]["devices"]["disks"] == [own]


@pytest.mark.parametrize(
    ("disk", "image", "needed"),
    [
        ("5Gi", {}, "6251Mi"),
        ("6Gi", {}, "6251Mi"),
        ("6253Mi", {}, None),
        ("4Gi", {"arch": "arm64"}, "4250Mi"),
        ("5Gi", schematic(bootloader="grub"), None),
    ],
)
async def test_a_disk_must_hold_talos_s_partitions(disk, image, needed):
    small = pool(osImage=factory(**image), machine=SMALL | {"disk": disk})
    if needed:
        with pytest.raises(Fault, match=f"spec.talos.machine.disk is {disk}, .* over {needed}"):
            await render(small)
    else:
        assert await render(small)


async def test_only_a_patch_that_provisions_ephemeral_lets_a_small_disk_through():
    def volume(text):
        header = "apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL"
        return layer(talosPatches=[f"{{{header}, {text}}}"])

    small = pool(talos_version="v1.14.0", machine=SMALL | {"disk": "5Gi"})
    assert await render(small, volume("provisioning: {minSize: 512MiB}"))
    with pytest.raises(Fault, match="Talos needs over"):
        await render(small, volume("mount: {secure: true}"))


@pytest.mark.parametrize(
    ("version", "gates", "mode", "storage", "outcome"),
    [
        ("v1.8.1", [], "Filesystem", "6Gi", "refused"),
        ("v1.6.0", [], None, "10Gi", "warned"),
        ("v1.8.1", [], "Filesystem", "20Gi", None),
        ("v1.8.1", [], "Block", "6Gi", None),
        ("v1.8.1", ["ExpandDisks"], "Filesystem", "6Gi", None),
        ("v1.8.2", [], "Filesystem", "6Gi", None),
    ],
)
async def test_a_clone_that_kubevirt_will_not_grow_is_judged_by_its_golden(
    version, gates, mode, storage, outcome
):
    images = catalog(talos={"version": "v1.12.6"}, storage=storage)
    spec = {"configuration": {"developerConfiguration": {"featureGates": gates}}}
    status = {"observedKubeVirtVersion": version}
    claim = {"storageClassName": "replicated", "volumeMode": mode}
    reader = Overlay(
        [
            foreign("kubevirt.io/v1", "KubeVirt", "kubevirt", spec=spec, status=status),
            foreign("v1", "PersistentVolumeClaim", "base.talos", spec=claim),
        ]
    )
    checking = check_surroundings(reader, await render(pool(osImage=BUILTIN), images))
    if outcome == "refused":
        with pytest.raises(Fault, match=r"golden image's 6Gi.*6251Mi.*ExpandDisks"):
            await checking
    else:
        assert [f.reason for f in await checking] == [Reason.VOLUME_TOO_SMALL] * bool(outcome)


@pytest.mark.parametrize("version", ["v1.11.6", "v1.13.6"])
async def test_the_control_plane_and_the_subnets_are_not_reached_through_a_proxy(version):
    cozy = pool(join={"cozystack": {}}, talos_version=version)
    rendered = await render(cozy, layer(proxy=PROXY), *samples.cozystack_inputs())
    found = documents(rendered.config.text)
    variables = found[""]["machine"].get("env") or found["EnvironmentConfig"]["variables"]
    assert variables["no_proxy"].split(",") == [
        ".lab.example",
        "demo.default.svc",
        "demo.default.svc.cluster.local",
        "10.96.7.7",
        "10.243.0.0/16",
        "10.95.0.0/16",
    ]


async def test_a_no_proxy_that_covers_the_cluster_or_comes_from_a_patch_stays():
    covering = layer(proxy=PROXY | {"noProxy": [".svc", ".cluster.local", "10.0.0.0/8"]})
    cozy = await render(pool(join={"cozystack": {}}), covering, *samples.cozystack_inputs())
    assert cozy.config.corrections == ()
    own = layer(proxy=PROXY, talosPatches=["machine: {env: {no_proxy: localhost}}"])
    assert (await render(pool(), own)).config.corrections == ()


async def test_a_generated_config_s_no_proxy_is_held_against_its_cluster():
    rendered = await render(pool(join=GENERATE), layer(proxy=PROXY))
    network = {"pods": {"cidrBlocks": ["10.244.0.0/16"]}}
    live = cluster(controlPlaneEndpoint={"host": "api.lab.example"}, clusterNetwork=network)
    (warning,) = await check_surroundings(Overlay([live]), rendered)
    assert warning.fix == "add 10.244.0.0/16 to proxy.noProxy"


@pytest.mark.parametrize("join", [None, GENERATE])
async def test_a_node_registers_with_its_taints_since_it_may_not_add_them(join, tmp_path):
    taints = patch(
        nodeTaints={"gpu": "true:NoSchedule", "spot": "NoExecute", "own": "NoSchedule"},
        kubelet={"extraConfig": {"registerWithTaints": [{"key": "own", "effect": "NoSchedule"}]}},
    )
    rendered = await render(pool(**({"join": join} if join else {})), taints)
    kubelet = as_talos_loads(rendered, tmp_path)[""]["machine"]["kubelet"]
    assert kubelet["extraConfig"]["registerWithTaints"] == [
        {"key": "own", "effect": "NoSchedule"},
        {"key": "gpu", "value": "true", "effect": "NoSchedule"},
        {"key": "spot", "effect": "NoExecute"},
    ]


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"kubelet": {"registerWithFQDN": True}}, "machine.kubelet.registerWithFQDN"),
        ({"kubelet": {"extraArgs": {"register-node": "false"}}}, "register-node"),
        ({"kubelet": {"extraConfig": {"registerNode": False}}}, "registerNode"),
        ({"kubelet": {"extraArgs": {"node-labels": "a=b,node-role.kubernetes.io/gpu="}}}, "roles"),
        ({"nodeLabels": {"node-role.kubernetes.io/gpu": ""}}, "roles"),
        ({"registries": {"mirrors": {"quay.io": "https://a.example"}}}, "is not valid"),
    ],
)
async def test_a_config_whose_node_would_never_be_linked_is_refused(machine, words):
    with pytest.raises(Fault, match=words):
        await render(pool(), patch(**machine))


async def test_search_domains_alone_are_refused_only_where_talos_then_has_no_resolver():
    domains = {"searchDomains": ["corp.example"]}
    with pytest.raises(Fault, match=r"set nameservers too, or use Talos v1\.13\.1"):
        await render(pool(talos_version="v1.13.0"), layer(**domains))
    assert await render(pool(talos_version="v1.13.1"), layer(**domains))
    assert await render(pool(talos_version="v1.13.0"), layer(**domains, nameservers=["192.0.2.1"]))


@pytest.mark.parametrize("join", [None, GENERATE])
@pytest.mark.parametrize(
    ("trusted", "mirror"),
    [(f"{REGISTRY}:443", REGISTRY), (REGISTRY, f"{REGISTRY}:443"), (REGISTRY, REGISTRY.upper())],
)
async def test_a_mirror_finds_its_ca_however_either_is_spelled(trusted, mirror, join, tmp_path):
    settings = layer(trust={"registries": {trusted: "corp"}}, mirrors={"*": [f"https://{mirror}"]})
    rendered = await render(pool(**({"join": join} if join else {})), settings)
    assert as_talos_loads(rendered, tmp_path)[f"RegistryTLSConfig/{mirror}"]["ca"] == ca_pem()


@pytest.mark.parametrize(
    ("version", "mirror", "last"),
    [
        ("v1.12.6", "https://cache.example", {"url": f"https://{REGISTRY}"}),
        ("v1.11.6", "https://cache.example", f"https://{REGISTRY}"),
        ("v1.11.6", "https://cache.example/v2/corp", f"https://{REGISTRY}/v2"),
    ],
)
async def test_a_mirrored_registry_with_a_ca_is_its_own_last_endpoint(
    version, mirror, last, tmp_path
):
    settings = layer(trust={"registries": {REGISTRY: "corp"}}, mirrors={REGISTRY: [mirror]})
    found = as_talos_loads(await render(pool(talos_version=version), settings), tmp_path)
    entry = found.get(f"RegistryMirrorConfig/{REGISTRY}")
    entry = entry or found[""]["machine"]["registries"]["mirrors"][REGISTRY]
    assert entry["endpoints"][1:] == [last]


async def test_a_registry_that_must_not_be_fallen_back_to_gains_no_endpoint():
    head = {"apiVersion": "v1alpha1", "kind": "RegistryMirrorConfig", "name": REGISTRY}
    settings = layer(
        trust={"registries": {REGISTRY: "corp"}},
        mirrors={REGISTRY: ["https://cache.example"]},
        talosPatches=[yaml.safe_dump(head | {"skipFallback": True})],
    )
    assert (await render(pool(), settings)).config.corrections == ()


async def test_a_plain_mirror_on_a_host_with_a_ca_is_refused_with_a_fix_that_works():
    trust = {"registries": {REGISTRY: "corp"}}
    with pytest.raises(Fault, match=f"http://{REGISTRY}:80"):
        await render(pool(), layer(trust=trust, mirrors={"quay.io": [f"http://{REGISTRY}"]}))
    assert await render(pool(), layer(trust=trust, mirrors={"quay.io": [f"http://{REGISTRY}:80"]}))


async def test_an_autoscaler_is_told_the_labels_taints_and_disk_of_a_node_to_come():
    scaled = pool(replicas=None, autoscale={"min": 0, "max": 3}, machine=SMALL | {"roles": ["gpu"]})
    settings = patch(nodeLabels={"tier": "fast"}, nodeTaints={"gpu": "true:NoSchedule"})
    notes = (await render(scaled, settings)).deployment["metadata"]["annotations"]
    assert [notes[f"{CAPACITY}/{name}"] for name in ("labels", "taints", "ephemeral-disk")] == [
        "kubernetes.io/arch=amd64,node-role.kubernetes.io/gpu=,tier=fast",
        "gpu=true:NoSchedule",
        "16277Mi",
    ]


@pytest.mark.parametrize("in_document", [False, True])
async def test_a_worker_config_of_another_cluster_is_refused(in_document):
    def authority(name):
        return Overlay([samples.secret("demo-ca", {"tls.crt": ca_pem(name)})])

    config = [yaml.safe_load(samples.worker_config())]
    if in_document:
        del config[0]["cluster"]["ca"]
        header = {"apiVersion": "v1alpha1", "kind": "KubeAPIServerCAConfig"}
        config.append(header | {"acceptedCAs": [ca_pem("Cluster")]})
    join = samples.join_secret(yaml.safe_dump_all(config))
    rendered = await render(pool(talos_version="v1.14.0"), join)
    assert await check_surroundings(authority("Cluster"), rendered) == []
    with pytest.raises(Fault, match="secret/demo-worker trusts another CA than secret/demo-ca"):
        await check_surroundings(authority("Other"), rendered)


async def test_a_patch_s_kubelet_keys_are_checked_and_a_newer_one_has_a_way_through():
    def patched(text, **more):
        return layer(talosPatches=[f"machine: {{kubelet: {{extraConfig: {{{text}}}}}}}"], **more)

    await render(pool(), patched("maxPods: 200, failSwapOn: false, evictionHard: {a: 5%}"))
    with pytest.raises(Fault, match=r"extraConfig\W+maxPod is not a key.*write maxPods"):
        await render(pool(), patched("maxPod: 200"))
    with pytest.raises(Fault, match="maxPods must be"):
        await render(pool(), patched("maxPods: many"))
    newer = {"kubelet": {"config": {"newKey": 1}}, "allowUnknownKeys": ["newKey"]}
    await render(pool(), patched("maxPods: 200", **newer))
