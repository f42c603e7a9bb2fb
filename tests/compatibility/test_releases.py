"""What each release stored opens in this one, and nothing is written, imported or rolled.

A failure here means that an upgrade would disturb a fleet. Mend the code, never the recording.
"""

import asyncio
import json
import os
import random

import pytest

from nodesmith import __version__
from nodesmith.api.conditions import State, health
from nodesmith.api.kinds import READY_KINDS, ROLLOUT_POLICY, Key
from nodesmith.images.cdi.objects import ORIGIN
from tests.compatibility.stored import (
    RELEASES,
    STATE,
    Operator,
    dump_database,
    dump_files,
    restore,
    run_script,
    stored_objects,
    without_wording,
)
from tests.harness import nodesmith
from tests.simulation.clock import virtual_time


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def restored(release, tmp_path):
    restore(release, tmp_path)
    return tmp_path


@pytest.fixture
def cluster_objects(release):
    return [json.loads(line) for line in (release / "cluster.jsonl").read_text().splitlines()]


def command(restored, *words, **options):
    return nodesmith(
        *words, "--state", STATE, cwd=restored, env={**os.environ, "PATH": ""}, **options
    )


def wait_for_all(restored, **options):
    keys = [key for key in map(Key.of, stored_objects(restored)) if key.kind in READY_KINDS]
    return command(restored, "wait", *keys, "--timeout", "2m", **options)


def operate(objects, directory):
    """The objects after the operator has had half a minute with them."""

    async def run():
        world = Operator(random.Random(0), directory)
        world.server.load(objects)
        async with world.running():
            await asyncio.sleep(30)
        assert world.broken is None and world.tally["passes"]
        return world.objects()

    with pytest.MonkeyPatch.context() as patch, virtual_time(random.Random(0)) as loop:
        patch.setenv("PATH", "")
        return loop.run_until_complete(run())


def assert_all_ready(objects):
    ours = [obj for obj in objects if Key.of(obj).kind in READY_KINDS]
    # Release 0.1.0 had no policies.
    assert {Key.of(obj).kind for obj in ours} | {ROLLOUT_POLICY} == set(READY_KINDS)
    assert [health(obj) for obj in ours if health(obj).state is not State.READY] == []


def stamps(restored):
    return {name: (restored / name).lstat().st_ctime_ns for name in dump_files(restored)}


def test_this_version_has_a_recording():
    assert (RELEASES / __version__).is_dir(), "run python -m tests.compatibility.record"


def test_a_state_directory_and_its_host_open_unchanged(restored):
    objects, files, times = stored_objects(restored), dump_files(restored), stamps(restored)

    wait_for_all(restored)

    assert_all_ready(stored_objects(restored))
    assert without_wording(stored_objects(restored)) == without_wording(objects)
    assert (dump_files(restored), stamps(restored)) == (files, times)


def test_a_cluster_is_taken_over_without_a_write(cluster_objects, tmp_path):
    after = operate(cluster_objects, tmp_path)

    assert_all_ready(after)
    assert without_wording(after) == without_wording(cluster_objects)


def test_revisions_and_templates_get_the_same_names_when_made_afresh(cluster_objects, tmp_path):
    hashed = ("RenderedConfig", "TalosConfigTemplate", "KubevirtMachineTemplate")
    pinned = {Key.of(obj) for obj in cluster_objects if obj["kind"] in hashed}
    names = {key.name for key in pinned}
    rest = [
        {**obj, "status": {}} if obj["kind"] == "NodePool" else obj
        for obj in cluster_objects
        if (obj["metadata"]["name"] not in names and not obj["kind"].startswith("Machine"))
        or obj["kind"] == "MachineConfig"
    ]

    made = {Key.of(obj) for obj in operate(rest, tmp_path) if obj["kind"] in hashed}

    assert made == pinned and {key.kind.name for key in pinned} == set(hashed)


@pytest.mark.parametrize("words", [["status"], ["prune"], ["delete", "disk/db"]], ids=" ".join)
def test_a_store_from_a_newer_release_is_refused_and_left_alone(restored, words):
    run_script(restored, "PRAGMA user_version = 999")
    before = dump_database(restored), dump_files(restored)

    said = command(restored, *words, expect=1).stderr

    assert "has format 999" in said and "upgrade nodesmith" in said
    assert (dump_database(restored), dump_files(restored)) == before


def test_records_and_ledgers_from_a_newer_release_are_refused_and_left_alone(restored):
    newer = [
        *restored.glob("state/*/*/*/*.json"),
        *restored.glob("node/var/lib/nodesmith/host/*.json"),
    ]
    for path in newer:
        record = json.loads(path.read_text())
        record.get("origin", record)["version"] = 999
        path.write_text(json.dumps(record))
    before = dump_files(restored)

    wait_for_all(restored, expect=1)

    assert_told_to_upgrade(stored_objects(restored), "GoldenImage", "Disk", "Host")
    assert dump_files(restored) == before


def test_volumes_from_a_newer_operator_are_refused_and_left_alone(cluster_objects, tmp_path):
    volumes = [obj for obj in cluster_objects if obj["kind"] == "DataVolume"]
    for notes in (volume["metadata"]["annotations"] for volume in volumes):
        notes[ORIGIN] = json.dumps({**json.loads(notes[ORIGIN]), "version": 999})

    after = operate(cluster_objects, tmp_path)

    assert_told_to_upgrade(after, "GoldenImage", "Disk")
    assert [obj for obj in after if obj["kind"] == "DataVolume"] == volumes


def assert_told_to_upgrade(objects, *kinds):
    assert set(kinds) <= {obj["kind"] for obj in objects}
    for state, _, message in (health(obj) for obj in objects if obj["kind"] in kinds):
        assert state is State.STALLED
        assert "format 999" in message and "upgrade nodesmith" in message
