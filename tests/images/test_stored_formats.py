"""What is already on users' disks and clusters. A change here replaces or orphans their volumes."""

import json

import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.cdi import DataVolume
from nodesmith.api.disk import Disk
from nodesmith.api.images import TransferStatus
from nodesmith.api.kinds import GOLDEN_IMAGE, Key
from nodesmith.api.reasons import Fault
from nodesmith.images.access import Access
from nodesmith.images.cdi.objects import import_volume
from nodesmith.images.cdi.observing import volume_of
from nodesmith.images.cdi.rendering import render_catalog, render_disk
from nodesmith.images.drift import differences, replacement_name
from nodesmith.images.entries import goldens_of
from nodesmith.images.files.records import fingerprint
from nodesmith.images.tracking import follow
from nodesmith.images.volumes import Transfer
from nodesmith.store.reader import Overlay
from tests.images.manifests import catalog, disk, image

URL = "https://images.invalid/a.raw.xz"


def golden_of(**fields):
    entry = image("a", URL, **{"storage": "6Gi", **fields})
    return goldens_of(ImageCatalog.parse(catalog(entry)))[0]


def test_a_replacements_name_follows_only_what_it_is_made_from():
    same = golden_of(storage="6144Mi", stallTimeout="1h", sharedWith=["*"], onChange="Replace")
    assert replacement_name(golden_of()) == replacement_name(same) == "base.a-c97c1b24ce"
    assert replacement_name(golden_of(storage="7Gi")) != replacement_name(same)


def test_a_data_volumes_record_is_read_back_and_a_newer_one_is_refused():
    golden = golden_of(trustBundle="corp")
    written = import_volume(golden, "base.a", Access())
    notes = written["metadata"]["annotations"]
    assert notes["nodesmith.dev/made-for"] == "goldenimage/base.a"
    assert notes["nodesmith.dev/origin"] == '{"storage":"6Gi","trustBundle":"corp","version":1}'
    assert differences(golden, volume_of(DataVolume.parse(written), None, golden.key)) == ()

    notes["nodesmith.dev/origin"] = json.dumps({"version": 2})
    with pytest.raises(Fault, match="upgrade nodesmith"):
        volume_of(DataVolume.parse(written), None, golden.key)


def test_a_fingerprint_follows_the_data_and_not_the_holes(tmp_path):
    dense, sparse, moved = (tmp_path / name for name in ("dense", "sparse", "moved"))
    dense.write_bytes(bytes(300_000) + b"data")
    for path, offset in [(sparse, 300_000), (moved, 300_000 + 65536)]:
        with path.open("wb") as file:
            file.seek(offset)
            file.write(b"data")
            file.truncate(1 << 30)
    assert fingerprint(dense) == fingerprint(sparse) == 2192030673
    assert fingerprint(moved) != fingerprint(dense)


async def test_a_catalog_and_a_disk_render_with_no_cluster():
    base = catalog(image("a", URL), storage="6Gi", storageClass="fast", sharedWith=["tenant-*"])
    reader = Overlay([base])
    rendered = await render_catalog(reader, ImageCatalog.parse(base))
    assert [obj["kind"] for obj in rendered] == ["DataVolume", "DataSource"]
    [clone] = await render_disk(reader, Disk.parse(disk("db", "tenant-a", image="default/base.a")))
    assert clone["spec"] == {
        "source": {"pvc": {"namespace": "default", "name": "base.a"}},
        "storage": {"resources": {"requests": {"storage": "6Gi"}}, "storageClassName": "fast"},
    }
    with pytest.raises(Fault, match="cannot hold"):
        await render_disk(reader, Disk.parse(disk(image="base.a", storage="1Gi")))


def test_a_failure_stored_without_its_parts_is_still_reported():
    failure = {"reason": "NotFound", "message": "it answers 404; correct the URL"}
    stored = {"id": "a", "lastProgressTime": "2026-01-01T00:00:00Z", "failures": 1}
    before = TransferStatus.model_validate({**stored, "failure": failure})
    fault = follow(
        Key(GOLDEN_IMAGE, "default", "os"), before, Transfer("a", "", failures=1), "10m", 0
    ).fault
    assert {"reason": fault.reason, "message": fault.message} == failure
