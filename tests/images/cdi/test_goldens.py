import base64
import json

import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.conditions import condition, health
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.images.cdi.rendering import render_catalog
from nodesmith.images.controllers import cluster_backend
from nodesmith.images.pruning import find_unused, remove_unused
from tests.harness import nodesmith
from tests.images.cdi.namespaces import URL, Namespaces
from tests.images.manifests import available, bundle, catalog, disk, image, message, secret, sha256
from tests.lab import upstream
from tests.lab.cdi import Cdi, data_volume, install_cdi
from tests.lab.cdi_volumes import CONNECT, NO_HOST, UNTRUSTED
from tests.lab.diskregistry import LOGIN, DiskRegistry
from tests.lab.imageserver import ImageServer
from tests.lab.operator import Operator
from tests.lab.pki import make_ca

CONTENT = b"a disk, as far as the stand-in cares"
TEMPLATE = {
    "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
    "kind": "KubevirtMachineTemplate",
}


def http_of(volume):
    return volume["spec"]["source"]["http"]


def lone_claim(env, name, **annotations):
    metadata = {"name": name, "namespace": env.home, "annotations": annotations}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "70Mi"}}}
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
    env.apply({**head, "spec": spec})
    env.cluster.patch_status("PersistentVolumeClaim", name, env.home, {"phase": "Bound"})


def test_a_private_ca_is_named_without_flapping_and_adding_it_recreates_the_import(env):
    with ImageServer() as server:
        entry = image("a", server.add("/a", CONTENT) + "?token=s3cret")
        env.catalog(entry)
        failed = env.until("GoldenImage", "base.a", "UnknownAuthority", "Stalled")
        assert "trustBundle" in message(failed) and "s3cret" not in json.dumps(failed["status"])
        first = env.get("DataVolume", "base.a")
        assert http_of(first) == {"url": entry["url"]}
        assert not env.get("ConfigMap", "base.a-ca") and not env.get("DataSource", "base.a")

        def retried():
            now = env.get("GoldenImage", "base.a")
            assert condition(now, "Stalled") == condition(failed, "Stalled")
            return now["status"]["transfer"]["failures"] >= 3

        env.wait_for(retried)
        env.apply(bundle(server.ca))
        done = env.imported(entry, trustBundle="corp")
        assert len(server.requests) == 1  # the stand-in's; the operator fetches nothing

    volume = env.get("DataVolume", "base.a")
    assert volume["metadata"]["uid"] != first["metadata"]["uid"]
    assert "cdi.kubevirt.io/storage.bind.immediate.requested" in volume["metadata"]["annotations"]
    assert not {"ownerReferences", "finalizers"} & volume["metadata"].keys()
    ca = env.get("ConfigMap", http_of(volume)["certConfigMap"])
    assert ca["data"] == {"tls.crt": server.ca.pem}
    assert done["status"]["claimName"] == "base.a" and "unverified" in message(done)
    assert env.get("DataSource", "base.a")["spec"]["source"]["pvc"]["name"] == "base.a"


def test_rotating_the_bundle_changes_its_config_map_and_nothing_else(env):
    with ImageServer() as server:
        env.apply(bundle(make_ca("Wrong")))
        env.catalog(image("a", server.add("/a", CONTENT)), trustBundle="corp")
        env.until("GoldenImage", "base.a", "UnknownAuthority")
        env.apply(bundle(server.ca))
        env.until("ImageCatalog", "base", "Imported")
    assert env.cdi.started == ["base.a"]

    written, rotated = env.mark(), make_ca("Next")
    env.apply(bundle(rotated))
    env.wait_for(lambda: env.get("ConfigMap", "base.a-ca")["data"]["tls.crt"] == rotated.pem)
    statuses = {"goldenimages", "imagecatalogs", "trustbundles", "events"}
    assert {write for write in written() if write[1] not in statuses} <= {
        ("patch", "configmaps", "base.a-ca")
    }


def test_a_login_reaches_cdi_under_its_keys_and_only_from_this_namespace(env):
    with ImageServer(tls=False) as server:
        url = server.add("/a", CONTENT, login=("ann", "pw"))
        env.catalog(image("a", url))
        env.until("GoldenImage", "base.a", "Unauthorized", "Stalled")
        env.apply(secret("login", env.tenant, username="ann", password="pw"))
        env.catalog(image("a", url, credentials={"secret": "login"}))
        env.until("GoldenImage", "base.a", "InputMissing")
        env.apply(secret("login", username="ann", password="pw"))
        env.until("GoldenImage", "base.a", "Imported")
    copy = env.get("Secret", http_of(env.get("DataVolume", "base.a"))["secretRef"])
    assert base64.b64decode(copy["data"]["secretKey"]) == b"pw"


def test_cdi_gets_a_registry_s_image_by_digest_and_a_moved_tag_changes_nothing(env, tmp_path):
    (artifact := tmp_path / "disk.raw").write_bytes(CONTENT)
    with DiskRegistry(tmp_path) as registry:
        digest = registry.push("a:1", {"disk/a.img": CONTENT})
        registry.push_artifact("b:1", artifact)
        host, login = registry.with_password(), {"credentials": {"secret": "login"}}
        entries = [image(name, registry=f"{host}/{name}:1", **login) for name in "ab"]
        env.apply(bundle(registry.ca), secret("login", username=LOGIN[0], password=LOGIN[1]))
        env.imported(*entries, trustBundle="corp")
        volume = env.get("DataVolume", "base.a")
        assert volume["spec"]["source"]["registry"]["url"] == f"docker://{host}/a@{digest}"
        assert http_of(env.get("DataVolume", "base.b"))["url"].endswith(sha256(CONTENT))

        registry.push("a:1", {"disk/a.img": b"another disk"})
        env.imported(*entries, image("c", URL), trustBundle="corp")
        env.until("GoldenImage", "base.c", "Imported")
        assert env.get("DataVolume", "base.a")["metadata"]["uid"] == volume["metadata"]["uid"]


def test_a_wrong_checksum_stalls_and_the_corrected_one_verifies(env):
    with ImageServer(tls=False) as server:
        url = server.add("/a", CONTENT)
        env.catalog(image("a", url, checksum=sha256(b"other")))
        env.until("GoldenImage", "base.a", "ChecksumMismatch", "Stalled")
        done = env.imported(image("a", url, checksum=sha256(CONTENT)))
    assert done["status"]["verified"] and done["status"]["digest"] == sha256(CONTENT)


def test_a_cdi_without_checksums_imports_and_clones_but_says_unverified(make_cluster):
    upstream.require("crds/cdi-v1.64.0")
    cluster = make_cluster()
    install_cdi(cluster, "v1.64.0")
    with Operator(cluster) as operator, Cdi(cluster, populator=True) as cdi:
        env = Namespaces(operator, cdi)
        done = env.imported(image("a", URL, checksum=sha256(CONTENT)))
        assert not done["status"]["verified"] and "only from v1.65" in message(done)
        env.apply(disk(image="base.a"))
        env.until("Disk", "db", "Provisioned")
        env.catalog(image("a", URL, checksum=sha256(b"other")))
        env.until("GoldenImage", "base.a", "ImmutableField")


def test_silence_and_repeated_network_errors_stall_and_then_heal(env):
    env.cdi.hold("base.slow")
    env.cdi.fail("base.dns", NO_HOST)
    env.catalog(image("slow", URL, stallTimeout="1s"), image("dns", URL))
    assert env.until("GoldenImage", "base.slow", "NoProgress")["status"]["progress"] == 45
    failed = env.until("GoldenImage", "base.dns", "HostNotFound", "Stalled")
    assert failed["status"]["transfer"]["failures"] >= 3
    env.cdi.heal("base.slow")
    env.cdi.heal("base.dns")
    env.until("ImageCatalog", "base", "Imported")


def test_an_edit_is_refused_or_imported_beside_and_no_spec_is_ever_patched(env):
    sharing = {"sharedWith": [env.tenant]}
    env.imported(image("a", URL), **sharing)
    written = env.mark()
    env.catalog(image("a", URL, storage="128Mi"), **sharing)
    assert available(env.until("GoldenImage", "base.a", "ImmutableField", "Stalled"))

    env.cdi.hold("base.a-")
    env.catalog(image("a", URL, storage="128Mi"), onChange="Replace", **sharing)
    meanwhile = env.until("GoldenImage", "base.a", "Importing")
    assert available(meanwhile) and meanwhile["status"]["claimName"] == "base.a"
    env.cdi.heal("base.a-")
    new = env.until("GoldenImage", "base.a", "Imported")["status"]["claimName"]
    assert env.cdi.started == ["base.a", new]
    assert env.get("DataSource", "base.a")["spec"]["source"]["pvc"]["name"] == new
    assert [name for _, kind, name in written() if kind == "datavolumes"] == [new]
    env.wait_for(lambda: env.may_clone(env.tenant, new))
    assert env.may_clone(env.tenant, "base.a")


def prune(env):
    async def removed(reader):
        unused = await find_unused(reader, cluster_backend(), env.home)
        for one in unused:
            await remove_unused(reader.store, cluster_backend(), one)
        return [volume.name for one in unused for volume in one.volumes]

    return env.read(removed)


def template(name, namespace, holder, claim):
    source = {"pvc": {"namespace": holder, "name": claim}}
    machine = {"spec": {"dataVolumeTemplates": [{"spec": {"source": source}}]}}
    spec = {"template": {"spec": {"virtualMachineTemplate": machine}}}
    return {**TEMPLATE, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def test_a_template_keeps_a_golden_only_if_that_is_shared_with_its_namespace(env):
    env.cluster.install_crds(upstream.minimal_crd(*TEMPLATE.values()))
    env.imported(image("a", URL), image("b", URL, sharedWith=[env.tenant]), image("c", URL))
    env.apply(*(template(name, env.tenant, env.home, f"base.{name}") for name in "abc"))
    env.imported(image("c", URL + "2"), onChange="Replace")

    assert prune(env) == ["base.a", "base.c"]


@pytest.mark.parametrize(
    "oddity",
    [
        {"metadata": {"annotations": {"nodesmith.dev/origin": '{"version": 2}'}}},
        {"spec": {"pvc": {"resources": {"requests": {"storage": "+1Gi"}}}}},
    ],
    ids=["from a newer release", "with a size that cannot be read"],
)
def test_prune_reports_an_odd_data_volume_and_goes_on(env, oddity):
    env.imported(image("a", URL), image("b", URL))
    env.imported(image("b", URL))
    ours = {"metadata": {"annotations": {"nodesmith.dev/made-for": "goldenimage/gone.x"}}}
    odd = merge_patch(data_volume("odd", env.tenant, {"blank": {}}), oddity)
    env.cdi.hold("odd")
    env.apply(merge_patch(odd, ours), merge_patch(odd, {"metadata": {"name": "odd-of-others"}}))

    done = nodesmith("prune", "-A", "-ojson", "--kubeconfig", env.cluster.kubeconfig, expect=1)

    told = json.loads(done.stdout)
    assert [one["name"] for one in told["items"]] == ["base.a"]
    assert [one["name"] for one in told["skipped"]] == ["gone.x"]
    assert f"goldenimage/gone.x -n {env.tenant}: datavolume/odd" in done.stderr
    assert env.get("DataVolume", "odd", env.tenant) and not env.get("DataVolume", "base.a")


def test_prune_spares_a_volume_that_a_template_or_an_unfinished_clone_names(env):
    env.cluster.install_crds(upstream.minimal_crd(*TEMPLATE.values()))
    env.imported(image("a", URL), image("b", URL), image("c", URL), sharedWith=[env.tenant])
    env.apply(template("old", env.tenant, env.home, "base.a"))
    env.cdi.hold("copy")
    env.apply(data_volume("copy", env.home, {"pvc": {"namespace": env.home, "name": "base.b"}}))
    env.imported(image("a", URL + "2"), onChange="Replace", sharedWith=[env.tenant])
    assert prune(env) == ["base.c"]

    env.cluster.delete(TEMPLATE["kind"], "old", env.tenant)
    env.cluster.delete("DataVolume", "copy", env.home)
    assert prune(env) == ["base.a", "base.b"]
    assert len(env.cluster.list("DataVolume", env.home)) == 1


def test_prune_spares_a_golden_that_is_being_cloned_through_its_data_source(env):
    env.imported(image("a", URL), image("b", URL), image("c", URL), sharedWith=[env.tenant])
    env.cdi.hold("copy")
    for name, namespace in ("a", env.home), ("b", env.tenant):
        clone = data_volume("copy", namespace, {})
        pointer = {"kind": "DataSource", "namespace": env.home, "name": f"base.{name}"}
        env.apply(merge_patch(clone, {"spec": {"source": None, "sourceRef": pointer}}))
    env.imported(image("a", URL + "2"), onChange="Replace", sharedWith=[env.tenant])
    assert prune(env) == ["base.c"]

    for namespace in env.home, env.tenant:
        env.cluster.delete("DataVolume", "copy", namespace)
    assert prune(env) == ["base.a", "base.b"]


@pytest.mark.parametrize("populator", [False, True])
def test_a_deleted_claim_makes_the_golden_unavailable_until_it_is_refilled(env, populator):
    env.cdi.populator = populator
    env.imported(image("a", URL))
    env.cdi.hold("base.a")
    env.cluster.delete("PersistentVolumeClaim", "base.a", env.home, force=True)
    assert not available(env.until("GoldenImage", "base.a", "Importing"))
    env.cdi.heal("base.a")
    assert available(env.until("GoldenImage", "base.a", "Imported"))


def test_sharing_opens_only_this_goldens_claims_to_only_those_namespaces(env):
    late = f"{env.tenant}-late"
    env.imported(image("a", URL), image("b", URL, sharedWith=[]), sharedWith=["tenant-*"])
    env.cluster.create_namespace(late)
    env.wait_for(lambda: env.may_clone(late, "base.a"))
    assert env.may_clone(env.tenant, "base.a")
    assert not env.may_clone("default", "base.a")
    assert not any(env.may_clone(env.tenant, claim) for claim in ("base.b", "other"))

    env.imported(image("b", URL))
    env.wait_for(lambda: not env.may_clone(env.tenant, "base.a"))


def test_an_existing_volume_or_claim_serves_and_is_never_written(env):
    helm = {"labels": {"app.kubernetes.io/managed-by": "Helm"}}
    env.apply(data_volume("theirs", env.home, {"http": {"url": URL}}, "65536Ki", **helm))
    lone_claim(env, "lone")
    written = env.mark()
    entries = (
        image("a", URL, dataVolumeName="theirs", checksum=sha256(CONTENT), sharedWith=["*"]),
        image("b", dataVolumeName="lone"),
    )
    adopted = env.imported(*entries, deletionPolicy="Delete")
    assert health(adopted).reason == "Adopted" and "unverified" in message(adopted)
    assert env.get("GoldenImage", "base.b")["status"]["claimName"] == "lone"

    env.cluster.delete("ImageCatalog", "base", env.home)
    env.gone("ImageCatalog", "base")
    assert prune(env) == []
    assert not {kind for _, kind, _ in written()} & {"datavolumes", "persistentvolumeclaims"}


def test_data_volume_name_takes_over_no_one_elses_volume(env):
    env.cdi.fail("failing", CONNECT + UNTRUSTED)
    vm = {"apiVersion": "v1", "kind": "Namespace", "name": env.home, "controller": True}
    vm["uid"] = env.get("Namespace", env.home)["metadata"]["uid"]
    env.apply(
        disk(storage="64Mi"),
        data_volume("owned", env.home, {"http": {"url": URL}}, ownerReferences=[vm]),
        data_volume("other", env.home, {"http": {"url": URL + "2"}}),
        data_volume("failing", env.home, {"http": {"url": URL + "2"}}),
    )
    lone_claim(env, "private")
    env.until("Disk", "db", "Provisioned")
    written, names = env.mark(), ["db", "owned", "other", "failing", "private"]
    entries = [image(name, URL, dataVolumeName=name) for name in names]
    env.catalog(*entries, sharedWith=["*"], onChange="Replace", deletionPolicy="Delete")
    for name in names:
        assert not available(env.until("GoldenImage", f"base.{name}", "OwnedElsewhere"))
        assert not env.may_clone(env.tenant, name)

    lone_claim(env, "private", **{"nodesmith.dev/shareable": "true"})
    env.wait_for(lambda: env.may_clone(env.tenant, "private"))
    env.cluster.delete("ImageCatalog", "base", env.home)
    env.gone("ImageCatalog", "base")
    assert not {kind for _, kind, _ in written()} & {"datavolumes", "persistentvolumeclaims"}


def test_what_a_cluster_cannot_do_is_refused_before_anything_is_made(env):
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"theirs": "kept"}}
    env.apply({**theirs, "metadata": {"name": "base.c-ca", "namespace": env.home}})
    env.apply(bundle(make_ca("Corp")))
    entries = image("a", file="/etc/hostname"), image("b", URL), image("c", URL, trustBundle="corp")
    entries[2]["storage"] = "64Mi"
    env.apply(catalog(*entries))
    assert "only in a local store" in message(env.until("GoldenImage", "base.a", "InvalidConfig"))
    assert "storage" in message(env.until("GoldenImage", "base.b", "InvalidConfig"))
    env.until("GoldenImage", "base.c", "OwnedElsewhere")
    assert env.get("ConfigMap", "base.c-ca")["data"] == theirs["data"]
    assert env.cluster.list("DataVolume", env.home) == []


def test_orphan_keeps_the_volume_for_the_next_catalog_and_delete_takes_it(env):
    env.imported(image("a", URL))
    env.cluster.delete("ImageCatalog", "base", env.home)
    env.gone("GoldenImage", "base.a")
    env.imported(image("a", URL), deletionPolicy="Delete")
    assert env.cdi.started == ["base.a"]
    env.cluster.delete("ImageCatalog", "base", env.home)
    env.gone("ImageCatalog", "base")
    assert not env.get("DataVolume", "base.a")


def test_render_prints_what_the_operator_made(env):
    env.apply(bundle(make_ca("Corp")))
    env.imported(image("a", URL), trustBundle="corp", sharedWith=[env.tenant])

    async def render(reader):
        return await render_catalog(reader, await reader.get(ImageCatalog, env.home, "base"))

    rendered = env.read(render)
    kinds = ["ConfigMap", "DataVolume", "DataSource", "Role", "RoleBinding"]
    assert [obj["kind"] for obj in rendered] == kinds
    for obj in rendered:
        live = env.get(obj["kind"], obj["metadata"]["name"])
        assert all(live[field] == obj[field] for field in obj.keys() - {"metadata"})


def test_twenty_stuck_imports_hold_up_no_other_and_cause_no_writes(env):
    env.cdi.hold("stuck")
    stuck = [image(f"stuck-{number}", URL) for number in range(20)]
    env.catalog(*stuck)

    def all_stuck():
        goldens = env.cluster.list("GoldenImage", env.home)
        return [one["status"].get("progress") for one in goldens].count(45) == 20

    env.wait_for(all_stuck)
    written = env.mark()
    env.catalog(*stuck, image("a", URL))
    env.until("GoldenImage", "base.a", "Imported")
    assert all_stuck()
    assert not [write for write in written() if "stuck" in write[2] and write[1] != "events"]


@pytest.mark.parametrize("change", ["url", "bundle"])
def test_a_correction_is_not_blamed_for_the_failure_before_it(env, change):
    env.cdi.back_off = 3600
    env.cdi.fail("/disk", CONNECT + UNTRUSTED)
    env.apply(bundle(make_ca("Wrong")))
    env.catalog(image("a", URL), trustBundle="corp")
    before = env.until("GoldenImage", "base.a", "UnknownAuthority")["status"]
    if change == "url":
        env.catalog(image("a", URL.replace("/disk", "/right")), trustBundle="corp")
    else:
        env.apply(bundle(make_ca("Right")))

    def first_verdict():
        now = env.get("GoldenImage", "base.a")
        fields = "observedGeneration", "inputs"
        return any(now["status"].get(field) != before[field] for field in fields) and health(now)

    assert env.wait_for(first_verdict).state != "Stalled"
