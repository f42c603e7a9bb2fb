import pytest

from nodesmith.api.cdi import Claim, DataVolume
from nodesmith.images.cdi.diagnosis import diagnose
from nodesmith.images.cdi.observing import volume_of
from tests.images.cdi.namespaces import URL
from tests.images.manifests import disk, image, message
from tests.lab.cdi import data_volume
from tests.lab.cdi_volumes import CONNECT, NO_HOST, UNTRUSTED


def test_a_tenant_clones_only_a_shared_golden_and_grows_it_through_its_claim(env):
    def until(reason):
        return env.until("Disk", "db", reason, namespace=env.tenant)

    def apply(storage):
        env.apply(disk("db", env.tenant, image=f"{env.home}/base.a", storage=storage))

    env.storage_class("growing", "one.test")
    env.imported(image("a", URL), storageClass="growing")
    apply("32Mi")
    until("ImageNotShared")
    env.catalog(image("a", URL), storageClass="growing", sharedWith=["tenant-*"])
    assert "64Mi" in message(until("VolumeTooSmall"))
    assert env.cluster.list("DataVolume", env.tenant) == []

    apply("100Mi")
    assert until("Provisioned")["status"]["claimName"] == "db"
    spec = env.get("DataVolume", "db", env.tenant)["spec"]
    assert spec["source"] == {"pvc": {"namespace": env.home, "name": "base.a"}}
    assert spec["storage"]["storageClassName"] == "growing"

    for size, claimed in [("101Mi", "108Mi"), ("1Gi", "1086Mi")]:  # a filesystem takes 6%
        apply(size)
        assert until("Provisioned")["status"]["size"] == size
        claim = env.get("PersistentVolumeClaim", "db", env.tenant)
        assert claim["status"]["capacity"]["storage"] == claimed
    apply("100Mi")
    until("ImmutableField")
    assert env.get("DataVolume", "db", env.tenant)["spec"] == spec


def test_a_block_claim_grows_to_exactly_the_size(env):
    env.storage_class("raw", "one.test")
    env.cdi.volume_mode = "Block"
    for size in ("64Mi", "1Gi"):
        env.apply(disk(storage=size, storageClass="raw"))
        assert env.until("Disk", "db", "Provisioned")["status"]["size"] == size
    assert env.get("PersistentVolumeClaim", "db")["status"]["capacity"]["storage"] == "1Gi"


def test_modes_go_to_the_claim_and_cannot_change_but_may_be_spelt_out_later(env):
    modes = {"accessModes": ["ReadWriteMany"], "volumeMode": "Block"}
    env.apply(disk(storage="64Mi", **modes), disk("plain", storage="64Mi"))
    env.until("Disk", "db", "Provisioned")
    assert modes.items() <= env.get("PersistentVolumeClaim", "db")["spec"].items()

    env.until("Disk", "plain", "Provisioned")
    env.apply(disk("plain", storage="64Mi", accessModes=["ReadWriteMany"]))
    said = message(env.until("Disk", "plain", "ImmutableField"))
    assert "accessModes changed from ReadWriteOnce to ReadWriteMany" in said
    env.apply(disk("plain", storage="64Mi", accessModes=["ReadWriteOnce"], volumeMode="Filesystem"))
    env.until("Disk", "plain", "Provisioned")


def test_a_class_that_cannot_grow_is_named(env):
    env.storage_class("fixed", "one.test", grows=False)
    env.apply(disk(storage="64Mi", storageClass="fixed"))
    env.until("Disk", "db", "Provisioned")
    env.apply(disk(storage="1Gi", storageClass="fixed"))
    assert "allowVolumeExpansion" in message(env.until("Disk", "db", "StorageFailed"))
    env.apply(disk(storage="64Mi", storageClass="fixed"))
    env.until("Disk", "db", "Provisioned")


def test_a_golden_that_keeps_restarting_refuses_new_disks_and_leaves_old_ones(env):
    env.imported(image("a", URL))
    env.apply(disk("old", image="base.a"))
    env.until("Disk", "old", "Provisioned")
    env.cdi.fail("base.a", NO_HOST)
    env.cluster.delete("PersistentVolumeClaim", "base.a", env.home, force=True)
    env.until("GoldenImage", "base.a", "HostNotFound")
    env.apply(disk("new", image="base.a"))
    assert "no such host" in message(env.until("Disk", "new", "ImageFailing", "Stalled"))
    assert not env.get("DataVolume", "new")
    env.until("Disk", "old", "Provisioned")


def test_another_class_of_the_same_driver_is_flagged_until_its_owner_vouches_for_it(env):
    for name, driver in [("slow", "one.test"), ("fast", "one.test"), ("remote", "two.test")]:
        env.storage_class(name, driver)
    env.imported(image("a", URL), storageClass="slow")
    env.apply(*(disk(name, image="base.a", storageClass=name) for name in ("fast", "remote")))
    env.until("Disk", "remote", "Provisioned")
    assert "can hang" in message(env.until("Disk", "fast", "StorageClassMismatch"))
    env.storage_class("fast", "one.test", **{"nodesmith.dev/clones-across-classes": "true"})
    env.until("Disk", "fast", "Provisioned")


def test_an_unfinished_disk_takes_a_corrected_spec(env):
    env.cdi.hold("db")
    env.apply(disk(storage="64Mi", storageClass="typo"))
    env.wait_for(lambda: env.get("Disk", "db")["status"]["progress"] == 45)
    env.apply(disk(storage="32Mi", storageClass="right"))
    env.wait_for(lambda: env.cdi.started == ["db", "db"])
    env.cdi.heal("db")
    assert env.until("Disk", "db", "Provisioned")["status"]["storageClass"] == "right"


def test_an_unfinished_clone_starts_over_once_its_replaced_source_is_gone(env):
    def source():
        return env.get("DataVolume", "db")["spec"]["source"]["pvc"]["name"]

    env.imported(image("a", URL), onChange="Replace")
    env.cdi.hold("db")
    env.apply(disk(image="base.a"))
    env.wait_for(lambda: env.get("Disk", "db")["status"]["progress"] == 45)
    golden = env.imported(image("a", f"{URL}?new"), onChange="Replace")
    assert source() == "base.a" != golden["status"]["volumeName"]

    env.cluster.delete("DataVolume", "base.a", env.home)

    env.wait_for(lambda: source() == golden["status"]["volumeName"])
    env.cdi.heal("db")
    env.until("Disk", "db", "Provisioned")


def test_a_deleted_data_volume_is_reported_and_not_quietly_made_again(env):
    env.apply(disk(storage="64Mi"))
    env.until("Disk", "db", "Provisioned")
    env.cluster.delete("DataVolume", "db", env.home)
    env.gone("PersistentVolumeClaim", "db")
    env.until("Disk", "db", "VolumeLost")
    assert not env.get("DataVolume", "db")


def test_a_data_volume_that_says_succeeded_is_not_usable_without_its_claim():
    conditions = [{"type": type_, "status": "True"} for type_ in ("Ready", "Bound")]
    status = {"status": {"phase": "Succeeded", "conditions": conditions}}
    done = DataVolume.parse(data_volume("db", "a", {"blank": {}}) | status)
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "db"}}
    assert volume_of(done, Claim.parse(claim | {"spec": {}}), done.key).usable
    assert not volume_of(done, None, done.key).usable


@pytest.mark.parametrize(("phase", "filled"), [("Succeeded", True), ("CSIClone", False)])
def test_a_csi_clone_that_lost_its_status_is_known_by_its_claim_to_hold_data(phase, filled):
    restored = DataVolume.parse(data_volume("db", "a", {"pvc": {"namespace": "a", "name": "base"}}))
    metadata = {"name": "db", "annotations": {"cdi.kubevirt.io/clonePhase": phase}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {}}
    assert volume_of(restored, Claim.parse(claim), restored.key).filled == filled


def test_someone_elses_volume_is_neither_used_nor_deleted_until_it_is_handed_over(env):
    theirs = data_volume("db", env.home, {"blank": {}})
    env.apply(theirs, ours := disk(storage="64Mi", deletionPolicy="Delete"))
    assert "nodesmith.dev/made-for=disk/db" in message(env.until("Disk", "db", "OwnedElsewhere"))
    env.cluster.delete("Disk", "db", env.home)
    env.gone("Disk", "db")

    theirs["metadata"]["annotations"] = {"nodesmith.dev/made-for": "disk/db"}
    env.apply(theirs, ours)
    env.until("Disk", "db", "Provisioned")
    assert env.cdi.started == ["db"]
    env.cluster.delete("Disk", "db", env.home)
    env.gone("DataVolume", "db")


def test_a_bare_clone_is_traced_to_a_source_that_will_never_finish(env):
    def clone(name, source):
        return data_volume(name, env.tenant, {"pvc": {"namespace": env.home, "name": source}})

    def why(name):
        async def look(reader):
            return await diagnose(reader, await reader.get(DataVolume, env.tenant, name))

        return env.wait_for(lambda: not (found := env.read(look)).waiting and found)

    env.cdi.fail("golden", CONNECT + UNTRUSTED)
    golden = data_volume("golden", env.home, {"http": {"url": URL}})
    env.apply(golden, clone("vm", "golden"), clone("stray", "nothing"))
    found = why("vm")
    assert found.reason == "UnknownAuthority" and "certConfigMap" in found.seen + found.fix
    assert [link.key.name for link in found.chain][:2] == ["vm", "golden"]
    assert why("stray").reason == "ImageMissing"


def test_a_disk_whose_claim_is_being_deleted_says_how_to_keep_its_data(env):
    env.apply(disk(storage="64Mi"))
    env.until("Disk", "db", "Provisioned")
    hold = '{"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}}'
    env.cluster.kubectl("patch", "pvc/db", "-n", env.home, "--type=merge", "-p", hold)
    env.cluster.kubectl("delete", "pvc/db", "-n", env.home, "--wait=false")
    assert "copy it now" in message(env.until("Disk", "db", "VolumeLost"))
