from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.api.reasons import Fault, Reason
from nodesmith.pools.clusterapi.deployment import ApiVersions
from nodesmith.pools.controllers import local_controllers
from tests.harness import resource, running
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import (
    bundle,
    ca_pem,
    documents,
    join_secret,
    layer,
    pool,
    render,
)

SCHEMATIC = "ce" * 32
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"
BUILTIN = {"builtin": {"image": "base.talos"}}


def catalog(**entry):
    image = entry or {"talos": {"version": "v1.13.6", "schematicID": SCHEMATIC}}
    spec = {"imageFactoryURL": samples.FACTORY, "storage": "6Gi", "storageClass": "replicated"}
    return resource("ImageCatalog", "base", {**spec, "images": [{"name": "talos", **image}]})


def vm_of(rendered):
    return rendered.machine_template["spec"]["template"]["spec"]["virtualMachineTemplate"]["spec"]


async def renamed(before, after):
    old, new = (await render(*before)).blueprint, (await render(*after)).blueprint
    return old.config_template != new.config_template, old.machine_template != new.machine_template


def fixed_ca():
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))
    name = x509.Name.from_rfc4514_string("CN=Pinned")
    validity = datetime(2020, 1, 1), datetime(2120, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    return builder.sign(key, None).public_bytes(Encoding.PEM).decode()


@pytest.mark.parametrize(
    ("join", "version", "config_template"),
    [
        (
            {"secret": {"name": "demo-worker", "key": "worker.yaml"}},
            "v1.11.6",
            "demo-md0-ef4e85a774",
        ),
        ({"cozystack": {}}, "v1.13.6", "demo-md0-d6bf43e206"),
        ({"generate": {}}, "v1.14.0", "demo-md0-e88be99679"),
    ],
)
async def test_template_names_are_pinned_because_a_new_one_replaces_every_machine(
    join, version, config_template, monkeypatch
):
    monkeypatch.setattr(samples, "ca_pem", lambda name=None: fixed_ca())
    settings = layer(
        trust={"system": ["corp"], "registries": {"registry.corp.example": "corp"}},
        mirrors={"docker.io": ["https://registry.corp.example"]},
        searchDomains=["corp.example"],
        sysctls={"vm.swappiness": "1"},
        files=[{"path": "/var/motd", "content": "hello\n"}],
        talosPatches=["machine: {sysfs: {a.b: 1.10}}"],
    )
    machine = {"cpu": 2, "memory": "4Gi", "kubelet": {}, "roles": ["ingress"]}
    rendered = await render(
        pool(join=join, osImage=BUILTIN, machine=machine),
        catalog(talos={"version": version}),
        settings,
        *samples.cozystack_inputs(),
    )
    released = (rendered.uncorrected() if rendered.uncorrected else rendered).blueprint
    assert rendered.blueprint.config_template == released.config_template == config_template
    assert released.machine_template == "demo-md0-06c59b2181"
    if "cozystack" in join:
        assert rendered.blueprint.machine_template == "demo-md0-58c0326659"
    else:
        assert rendered.blueprint == released


async def test_a_config_change_renames_only_the_config_template():
    assert await renamed([pool()], [pool(), layer(searchDomains=["a.example"])]) == (True, False)


@pytest.mark.parametrize(
    "change",
    [
        {"memory": "8Gi"},
        {"gpus": [{"name": "nvidia.com/A2"}]},
        {"roles": ["ingress"]},
        {"patch": {"spec": {"template": {"spec": {"priorityClassName": "high"}}}}},
    ],
)
async def test_a_vm_change_renames_only_the_machine_template(change):
    changed = pool(machine={"cpu": 2, "memory": "4Gi", **change})
    assert await renamed([pool()], [changed]) == (False, True)


async def test_spelling_layer_names_counts_and_api_versions_rename_nothing():
    before = await render(pool(), layer("a", talosPatches=["machine: {sysfs: {a: '1', b: x}}"]))
    after = await render(
        pool(replicas=9, machine={"cpu": 2, "memory": "4096Mi"}, kubernetesVersion="1.34.3"),
        layer("b", talosPatches=["# why\nmachine:\n  sysfs: {b: x, a: 1}"]),
        versions=ApiVersions.for_core("v1beta2"),
    )
    assert (after.blueprint, after.revision.name) == (before.blueprint, before.revision.name)


async def test_stated_addresses_stand_in_for_the_services_of_a_cozystack_cluster():
    inputs = samples.cozystack_inputs()
    secrets = [obj for obj in inputs if obj["kind"] == "Secret"]
    live, stated = {}, {"apiServerAddress": "10.96.7.7", "nameserver": "10.96.0.10"}
    before, after = (pool(join={"cozystack": fields}) for fields in (live, stated))
    assert await renamed([before, *inputs], [after, *secrets]) == (False, False)
    with pytest.raises(Fault, match="--cluster, or state its address"):
        await render(before, *secrets)


async def test_rotating_a_factory_s_ca_changes_its_config_map_and_no_template():
    image = {"imageFactoryURL": samples.FACTORY, "version": "v1.12.6", "trustBundle": "corp"}
    before, after = [
        await render(pool(osImage={"factory": image}), bundle(ca_pem(name))) for name in "AB"
    ]
    assert before.blueprint == after.blueprint
    assert after.objects[0]["data"] == {"tls.crt": ca_pem("B")}
    source = vm_of(after)["dataVolumeTemplates"][0]["spec"]["source"]["http"]
    assert source["certConfigMap"] == after.objects[0]["metadata"]["name"]
    assert source["url"].endswith("/v1.12.6/openstack-amd64.raw.xz")


async def test_a_golden_gives_the_claim_the_class_and_the_installer():
    rendered = await render(pool(osImage=BUILTIN), catalog())
    disk = vm_of(rendered)["dataVolumeTemplates"][0]["spec"]
    assert disk["source"] == {"pvc": {"namespace": "default", "name": "base.talos"}}
    assert disk["storage"]["storageClassName"] == "replicated"
    assert documents(rendered.config.text)[""]["machine"]["install"]["image"] == (
        f"factory.corp.example/openstack-installer/{SCHEMATIC}:v1.13.6"
    )


async def test_a_golden_from_a_url_needs_its_version():
    by_url = catalog(url="https://images.corp.example/talos.raw.xz")
    with pytest.raises(Fault, match="add its Talos `version`"):
        await render(pool(osImage=BUILTIN), by_url)
    stated = {"builtin": {"image": "base.talos", "version": "v1.11.6"}}
    assert (await render(pool(osImage=stated), by_url)).config.minor == 11


async def test_reservations_are_sized_from_the_instance_type_and_taken_off_the_capacity():
    instance_type = {
        "apiVersion": "instancetype.kubevirt.io/v1beta1",
        "kind": "VirtualMachineClusterInstancetype",
        "metadata": {"name": "u1.large"},
        "spec": {"cpu": {"guest": 2}, "memory": {"guest": "8Gi"}},
    }
    machine = {"instanceType": "u1.large", "kubelet": {}, "gpus": [{"name": "nvidia.com/A2"}]}
    scaled = pool(replicas=None, autoscale={"min": 0, "max": 5}, machine=machine)
    rendered = await render(scaled, instance_type)
    kubelet = documents(rendered.config.text)[""]["machine"]["kubelet"]["extraConfig"]
    assert kubelet["kubeReserved"] == {"cpu": "100m", "memory": "409Mi"}
    annotations = rendered.deployment["metadata"]["annotations"]
    assert [annotations[f"{CAPACITY}/{name}"] for name in ("cpu", "memory", "gpu-count")] == [
        "1800m",
        "6800Mi",
        "1",
    ]
    assert "replicas" not in rendered.deployment["spec"]
    assert vm_of(rendered)["instancetype"]["name"] == "u1.large"


async def test_a_patch_adds_disks_and_never_replaces_the_system_disk():
    patch = {"spec": {"dataVolumeTemplates": [{"metadata": {"name": "scratch"}, "spec": {}}]}}
    rendered = await render(pool(machine={"cpu": 2, "memory": "4Gi", "patch": patch}))
    names = [disk["metadata"]["name"] for disk in vm_of(rendered)["dataVolumeTemplates"]]
    assert names == ["disk-system", "scratch"]
    patch["spec"]["dataVolumeTemplates"][0]["metadata"]["name"] = "disk-system"
    with pytest.raises(Fault, match="only adds disks"):
        await render(pool(machine={"cpu": 2, "memory": "4Gi", "patch": patch}))


@pytest.mark.parametrize(
    ("fields", "reason", "words"),
    [
        ({"join": {"secret": {"name": "nope", "key": "a"}}}, Reason.INPUT_MISSING, "secret/nope"),
        ({"join": {"cozystack": {}}}, Reason.INPUT_MISSING, "secret/demo-talos-secrets"),
        ({"osImage": BUILTIN}, Reason.IMAGE_MISSING, "base.talos"),
        ({"cluster": "c" * 60}, Reason.INVALID_CONFIG, "63 characters"),
        ({"name": "gpu.large"}, Reason.INVALID_CONFIG, "without dots"),
        ({"spec": {"rollout": {"maxSurge": 0}}}, Reason.INVALID_CONFIG, "both 0"),
        (
            {"machine": {"cpu": 1, "memory": "1Gi", "kubelet": {"kubeReservedMemory": "1Gi"}}},
            Reason.INVALID_CONFIG,
            "leave no memory",
        ),
        (
            {"machine": {"cpu": 1, "memory": "1Gi", "patch": {"metadata": {"namespace": "other"}}}},
            Reason.INVALID_CONFIG,
            "stays in its pool's namespace",
        ),
    ],
)
async def test_a_pool_that_cannot_be_rendered_says_why(fields, reason, words):
    with pytest.raises(Fault, match=words) as raised:
        await render(pool(**fields))
    assert raised.value.reason == reason


@pytest.mark.parametrize(
    ("guest", "words"),
    [
        (None, "system disk out of spec.template.spec.volumes"),
        ({"volumes": [{"name": "scratch"}]}, "begin it with {name: system, dataVolume"),
        ({"domain": {"devices": {"disks": ["scratch"]}}}, "begin it with {name: system, disk"),
        ({"networks": [{"name": "lan"}]}, "default is in only one of"),
        ({"hostname": "worker"}, "named after its Machine"),
    ],
)
async def test_a_patch_from_which_no_node_could_come_is_refused(guest, words):
    patch = {"spec": {"template": {"spec": guest}}}
    with pytest.raises(Fault, match=words):
        await render(pool(machine={"cpu": 2, "memory": "4Gi", "patch": patch}))


async def test_only_a_layer_in_the_install_namespace_reaches_a_tenant_s_pool():
    layers = [
        layer("10", namespace, namespaces=["tenant-*"], nodeLabels={namespace: "yes"})
        for namespace in (INSTALL_NAMESPACE, "tenant-b")
    ]
    rendered = await render(pool(namespace="tenant-a"), *layers)
    assert documents(rendered.config.text)[""]["machine"]["nodeLabels"] == {
        INSTALL_NAMESPACE: "yes"
    }


async def test_a_pool_cannot_read_another_namespace_s_join_secret_or_unshared_golden():
    theirs = samples.secret("theirs", {"a": samples.worker_config()}, "tenant-b")
    with pytest.raises(Fault, match="secret/theirs does not exist"):
        await render(pool(join={"secret": {"name": "theirs", "key": "a"}}), theirs)
    image = {"builtin": {"image": "default/base.talos"}}
    with pytest.raises(Fault, match="not shared"):
        await render(pool(namespace="tenant-a", osImage=image), catalog())


async def test_in_a_local_store_a_pool_is_ready_once_rendered(local_store, tmp_path):
    async with running(local_store, local_controllers()) as world:
        await world.apply(join_secret(), layer(searchDomains=["corp.example"]), pool())
        status = (await world.ready(pool(), Reason.RENDERED))["status"]
        offline = await render(pool(), layer(searchDomains=["corp.example"]))
        assert status["revision"] == offline.revision.name
        await world.apply(layer(talosPatches=["machine: {type: init}"]))
        assert (await world.stalled(pool()))["status"]["revision"] == status["revision"]
