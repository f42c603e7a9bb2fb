"""why, over what the real CDI and Cluster API were recorded doing, as `gather` would keep it."""

import json

import pytest

from nodesmith.api.kinds import Key, Kind
from nodesmith.explain.archive import Gathered, pack
from nodesmith.explain.scrubbing import Scrubber
from nodesmith.formats.duration import parse_time
from tests.explain.commands import data
from tests.images import recordings
from tests.lab import upstream


def causes(tmp_path, objects, kind):
    """An hour after the last of the objects was made."""
    scrubber = Scrubber(objects)
    gathered = Gathered(
        "a recording",
        max(parse_time(obj["metadata"]["creationTimestamp"]) for obj in objects) + 3600,
        served={Kind.of(obj): Kind.of(obj).versions[0] for obj in objects},
        objects={Key.of(obj): scrubber.scrub(obj) for obj in objects},
    )
    archive = tmp_path / "recording.tar.gz"
    archive.write_bytes(pack(gathered))
    key = next(key for key in gathered.objects if key.kind.name == kind)
    answer = data("why", key, "-n", key.namespace, "--archive", archive, expect=None)
    return {cause["reason"] for cause in answer["causes"] if not cause["waiting"]}


@pytest.mark.parametrize("storage", ["plain", "csi"])
def test_a_crash_loop_is_named_at_every_step_after_the_first_exit(tmp_path, storage):
    found = [
        causes(tmp_path, objects, "DataVolume")
        for objects in recordings.steps(f"crashloop-{storage}").values()
        if objects[0].get("status", {}).get("restartCount")
        and objects[0]["status"]["phase"] != "Succeeded"
    ]
    assert len(found) > 2 and all(found), found
    assert {"UnknownAuthority"} in found and {"ImportFailed"} not in found


@pytest.mark.parametrize("storage", ["plain", "csi"])
@pytest.mark.parametrize(
    ("story", "reasons"), [("checksum", {"ChecksumMismatch"}), ("nocm", {"InputMissing"})]
)
def test_an_import_that_cannot_go_on_is_named(tmp_path, storage, story, reasons):
    *_, objects = recordings.steps(f"{story}-{storage}").values()
    assert causes(tmp_path, objects, "DataVolume") == reasons


@pytest.mark.parametrize("version", ["v1.10", "v1.13"])
@pytest.mark.parametrize(
    ("snapshot", "reasons"),
    [
        ("rollout/06", set()),
        ("delcur/01", {"TemplateMissing"}),
        ("missing/01", {"TemplateMissing", "MachinesOutdated"}),
        ("inplace/01", {"MachinesOutdated"}),
        ("inplace/03", {"MachinesOutdated"}),
        ("stuck/01", {"NodeNotReady", "MachinesOutdated"}),
        ("preflight/01", {"VersionSkew"}),
    ],
)
def test_a_deployment_that_looks_well_gives_up_its_fault(tmp_path, version, snapshot, reasons):
    (path,) = upstream.require(f"traces/clusterapi/{version}").glob(f"{snapshot}-*.json")
    objects = json.loads(path.read_text())["items"]
    # The recordings leave out the Cluster.
    assert causes(tmp_path, objects, "MachineDeployment") - {"InputMissing"} == reasons
