"""Goldens and Disks that come back from a backup, whose objects arrive in any order."""

import time
import uuid

import pytest

from nodesmith.formats.duration import parse_time
from tests.harness import as_backed_up
from tests.images.cdi.namespaces import URL, Namespaces
from tests.images.manifests import disk, image, message
from tests.lab.cdi import Cdi

OTHER = URL.replace("disk", "other")


def take_away(env, *kinds):
    """Deletes these objects of the test's namespace, and returns what a backup has of them."""
    found = [
        (kind, obj["metadata"]["name"])
        for kind in kinds
        for obj in env.cluster.list(kind, env.home)
    ]
    saved = [as_backed_up(env.get(*key)) for key in found]
    for key in found:
        env.cluster.delete(*key, env.home, force=True)
        env.gone(*key)
    return saved


@pytest.fixture
def without_cdi(operator):
    env = Namespaces(operator, None)
    yield env
    env.clear()


def test_volumes_that_are_restored_before_their_claims_are_kept_and_wait_for_them(without_cdi):
    env = without_cdi
    env.storage_class("growing", "one.test")
    with Cdi(env.cluster):
        settings = {"storageClass": "growing", "onChange": "Replace", "stallTimeout": "2s"}
        for url in (URL, OTHER):
            env.imported(image("a", url), **settings)
        for size in ("100Mi", "200Mi"):
            env.apply(disk("db", image="base.a", storage=size))
            env.until("Disk", "db", "Provisioned")
    users = take_away(env, "Disk", "ImageCatalog", "GoldenImage")
    volumes = take_away(env, "DataVolume")
    take_away(env, "PersistentVolumeClaim")

    for metadata in (volume["metadata"] for volume in volumes):
        metadata["annotations"]["cdi.kubevirt.io/storage.prePopulated"] = metadata["name"]
    env.apply(*volumes)
    written = env.mark()
    env.apply(*users)
    assert "restore the claim" in message(env.until("GoldenImage", "base.a", "NoProgress"))
    assert "restore the claim" in message(env.until("Disk", "db", "VolumeLost"))
    assert "datavolumes" not in str(written())


def test_a_golden_that_is_restored_during_a_refused_edit_serves_the_volume_that_it_did(env):
    made = env.imported(image("a", URL))["metadata"]["creationTimestamp"]
    env.wait_for(lambda: time.time() > parse_time(made) + 3)  # so that the next one is newer
    for url in (OTHER, URL):
        env.imported(image("a", url), onChange="Replace")
    env.catalog(image("a", f"{URL}?third"))
    assert env.until("GoldenImage", "base.a", "ImmutableField")["status"]["claimName"] == "base.a"
    source = as_backed_up(env.get("DataSource", "base.a"))
    (catalog,) = take_away(env, "ImageCatalog")
    env.gone("DataSource", "base.a")
    env.apply(source, catalog)
    assert env.until("GoldenImage", "base.a", "ImmutableField")["status"]["claimName"] == "base.a"


def test_a_golden_that_is_collected_for_its_stale_owner_leaves_its_volume(env):
    golden = env.imported(image("a", URL), deletionPolicy="Delete")
    catalog = as_backed_up(env.get("ImageCatalog", "base"))
    env.imported(image("a", URL), deletionPolicy="Orphan")
    env.cluster.delete("ImageCatalog", "base", env.home)
    env.gone("GoldenImage", "base.a")

    restored, (owner,) = as_backed_up(golden), golden["metadata"]["ownerReferences"]
    restored["metadata"]["ownerReferences"] = [owner | {"uid": str(uuid.uuid4())}]
    env.apply(restored)
    env.gone("GoldenImage", "base.a")
    env.apply(catalog)
    env.until("ImageCatalog", "base", "Imported")
    assert env.cdi.started == ["base.a"]


def test_a_disk_whose_claim_alone_is_restored_asks_for_its_data_volume(env):
    env.imported(image("a", URL))
    env.apply(disk("db", image="base.a"))
    env.until("Disk", "db", "Provisioned")
    claim = as_backed_up(env.get("PersistentVolumeClaim", "db"))
    (saved,) = take_away(env, "Disk")
    for kind in ("DataVolume", "PersistentVolumeClaim"):
        env.cluster.delete(kind, "db", env.home, force=True)
        env.gone(kind, "db")
    env.apply(claim, saved)
    assert "restore its DataVolume" in message(env.until("Disk", "db", "OwnedElsewhere"))
