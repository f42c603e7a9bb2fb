import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from nodesmith.api.conditions import State
from nodesmith.api.kinds import Key
from nodesmith.images.files.transfers import TransferSlots
from tests.harness import eventually
from tests.images.manifests import (
    available,
    bundle,
    catalog,
    disk,
    golden,
    image,
    message,
    secret,
    sha256,
)
from tests.lab.disks import same_bytes
from tests.lab.imageserver import ImageServer
from tests.lab.pki import make_ca


def path_of(obj):
    return Path(obj["status"]["path"])


async def imported(world, *objects, name="a"):
    await world.apply(*objects)
    await world.ready(objects[-1])
    return await world.ready(golden(name))


async def test_a_missing_ca_is_named_and_adding_it_imports_the_same_bytes(world, contents):
    raw, packed = contents[0]
    with ImageServer() as server:
        entry = image("a", server.add("/a", packed), checksum=sha256(packed.read_bytes()))
        await world.apply(catalog(entry))
        said = message(await world.stalled(catalog(), "UnknownAuthority"))
        assert all(word in said for word in ("base.a", "Image Server Root CA", "trustBundle"))

        done = await imported(world, bundle(server.ca), catalog(entry, trustBundle="corp"))
    assert same_bytes(path_of(done), raw)
    assert done["status"]["verified"] and available(done)


async def test_a_corrected_bundle_retries_at_once_and_later_contents_are_no_drift(world, contents):
    with ImageServer() as server:
        base = catalog(image("a", server.add("/a", contents[0][1])), trustBundle="corp")
        await world.apply(base)
        await world.stalled(base, "InputMissing")
        await world.apply(bundle(make_ca("Other")))
        await world.stalled(base, "UnknownAuthority")
        await world.apply(bundle(server.ca))
        before = await world.until(golden("a"), State.READY, deadline=8)

        await world.apply(bundle(make_ca("Next")))

        async def seen():
            return (await world.ready(golden("a")))["status"]["inputs"] != before["status"][
                "inputs"
            ]

        await eventually(seen)
        assert len(server.requests) == 1


async def test_an_entry_can_opt_out_of_the_catalogs_ca(world, contents):
    with ImageServer() as server:
        url = server.add("/a", contents[0][1])
        entries = image("a", url), image("b", url, trustBundle="")
        await world.apply(bundle(server.ca), catalog(*entries, trustBundle="corp"))
        await world.ready(golden("a"))
        await world.stalled(golden("b"), "UnknownAuthority")


async def test_a_talos_entry_comes_from_the_factory_by_its_computed_id(world, server, contents):
    schematic = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
    server.add(f"/image/{schematic}/v1.13.6/openstack-amd64.raw.xz", contents[0][1])
    extensions = {"systemExtensions": {"officialExtensions": ["siderolabs/qemu-guest-agent"]}}
    entry = image("a", talos={"version": "1.13.6", "schematic": {"customization": extensions}})
    done = await imported(world, catalog(entry, imageFactoryURL=f"{server.url}/"))
    assert done["status"]["talos"]["schematicID"] == schematic
    assert "unverified" in message(done)


async def test_an_added_checksum_that_cannot_be_compared_says_how_to_check_the_image(world, server):
    await imported(world, catalog(image("a", server.a)))
    done = await imported(world, catalog(image("a", server.a, checksum=f"sha512:{'0' * 128}")))
    assert not done["status"]["verified"] and "give its sha256" in message(done)


async def test_a_file_is_imported(world, contents):
    raw, packed = contents[0]
    assert same_bytes(path_of(await imported(world, catalog(image("a", file=str(packed))))), raw)


async def test_a_login_is_read_only_from_the_catalogs_namespace(world, server, contents):
    url = server.add("/private", contents[0][1], login=("ann", "hunter2"))
    base = catalog(image("a", url, credentials={"secret": "login"}))
    await world.apply(secret("login", "other", username="ann", password="hunter2"), base)
    await world.stalled(base, "InputMissing")
    await world.apply(secret("login", username="ann", password="wrong"))
    await world.stalled(base, "Unauthorized")
    done = await imported(world, secret("login", username="ann", password="hunter2\n"), base)
    assert "hunter2" not in json.dumps(done) + path_of(done).with_suffix(".json").read_text()


async def test_bad_images_never_become_goldens_nor_hold_up_a_good_one(
    world, server, contents, state
):
    packed = contents[0][1].read_bytes()
    bad = {
        "NotADiskImage": image("page", server.add("/page", b"<!DOCTYPE html><p>Log in</p>")),
        "CorruptImage": image("cut", server.add("/cut", packed[: len(packed) // 2])),
        "ChecksumMismatch": image("sum", server.a, checksum=sha256(b"other")),
        "NotFound": image("gone", f"{server.url}/gone?token=s3cret"),
        "VolumeTooSmall": image("big", server.a, storage="1Mi"),
    }
    await world.apply(catalog(*bad.values(), image("a", server.a)))
    for reason, entry in bad.items():
        failed = await world.stalled(golden(entry["name"]), reason)
        assert not available(failed) and "s3cret" not in json.dumps(failed["status"])
    done = await world.ready(golden("a"))
    assert list(state.rglob("*.raw")) == [path_of(done)]
    await world.stalled(catalog())


async def test_imports_that_hang_or_trickle_hold_up_no_other(world, server, contents):
    raw = contents[1][0]
    habits = [{"gate": threading.Event()}, {"hang_at": 1 << 20}, {"trickle": (512, 0.05)}] * 4
    stuck = [image(f"s{n}", server.add(f"/{n}", raw, **how)) for n, how in enumerate(habits)]
    await world.apply(catalog(*stuck))
    await eventually(lambda: len(server.requests) == len(stuck))
    await world.apply(catalog(*stuck, image("a", server.add("/raw", raw))))
    await world.until(golden("a"), State.READY, deadline=9)  # a wait for a slot lasts 10
    assert "waiting for base.s0" in message(await world.waiting(catalog(), "Importing"))


def test_only_so_many_transfers_move_at_once_and_a_silent_one_loses_its_slot():
    slots = TransferSlots(2, lapse=3600)
    assert [slots.take(holder) for holder in "abca"] == [True, True, False, True]
    slots.leave("a")
    assert slots.take("c")
    lapsing = TransferSlots(1, lapse=0)
    assert lapsing.take("a") and lapsing.take("b")


async def test_progress_shows_and_a_silent_server_stalls_the_import(world, server, contents):
    url = server.add("/slow", contents[0][0], trickle=(1 << 20, 0.12), hang_at=6 << 20)
    await world.apply(catalog(image("a", url), stallTimeout="1s"))
    await world.stalled(golden("a"), "NoProgress")
    statuses = [report.after["status"] for report in world.reports if report.key == golden("a")]
    assert any(0 < status.get("progress", 0) < 100 for status in statuses)


async def test_a_server_error_stalls_at_the_third_failure_in_a_row(world, server):
    await world.apply(catalog(image("a", server.add("/busy", status=503))))
    failed = await world.stalled(golden("a"), "ServerError")
    assert failed["status"]["transfer"]["failures"] == len(server.requests) == 3


async def test_a_fresh_process_retries_at_once_and_does_not_repeat_the_old_failure(
    start, server, contents
):
    base = catalog(image("a", f"{server.url}/late"))
    async with start() as world:
        await world.apply(base)
        await world.stalled(base, "NotFound")
    gate = threading.Event()
    server.add("/late", contents[0][1], gate=gate)
    async with start() as world:
        await world.waiting(base, "Importing")
        gate.set()
        await world.ready(base)
        assert State.STALLED not in [seen.state for seen in world.history(golden("a"))]


async def test_a_second_process_writes_nothing_and_downloads_nothing(start, server):
    async with start() as world:
        await imported(world, catalog(image("a", server.a)), disk(image="base.a"))
        await world.ready(catalog())
    async with start() as world:
        await world.idle()
        assert world.writes == []
    assert len(server.requests) == 1


@pytest.mark.parametrize("field", ["url", "checksum", "storage", "storageClass", "trustBundle"])
async def test_an_edit_to_an_imported_image_is_refused_and_it_stays_usable(
    world, server, contents, field
):
    raw, packed = contents[0]
    before = {"url": server.a, "checksum": sha256(packed.read_bytes()), "storage": "16Mi"}
    before |= {"storageClass": "slow", "trustBundle": "corp"}
    after = {"url": server.b, "checksum": sha256(b"other"), "storage": "32Mi"}
    after |= {"storageClass": "fast", "trustBundle": "next"}
    await imported(world, bundle(server.ca), catalog(image("a", **before)))

    await world.apply(catalog(image("a", **before | {field: after[field]})))
    said = message(await world.stalled(catalog(), "ImmutableField"))
    assert f"{field} changed from {before[field]} to {after[field]}" in said
    assert "onChange: Replace" in said
    await world.apply(disk(image="base.a"))
    assert same_bytes(path_of(await world.ready(disk())), raw)

    await imported(world, catalog(image("a", **before)))
    assert len(server.requests) == 1


async def test_adding_a_checksum_is_drift_only_if_it_contradicts_the_digest(
    world, server, contents
):
    async def with_checksum(checksum):
        return (await imported(world, catalog(image("a", server.a, checksum=checksum))))["status"]

    assert not (await imported(world, catalog(image("a", server.a))))["status"]["verified"]
    assert (await with_checksum(sha256(contents[0][1].read_bytes())))["verified"]
    assert not (await with_checksum("sha512:" + "0" * 128))["verified"]
    await world.apply(catalog(image("a", server.a, checksum=sha256(b"other"))))
    await world.stalled(catalog(), "ImmutableField")
    assert len(server.requests) == 1


async def test_replace_imports_beside_the_old_and_switches_when_ready(world, server, contents):
    (old, _), (new, packed) = contents
    first = await imported(world, catalog(image("a", server.a), onChange="Replace"))

    await world.apply(catalog(image("a", f"{server.url}/typo"), onChange="Replace"))
    failing = await world.stalled(golden("a"), "NotFound")
    assert available(failing) and path_of(failing) == path_of(first)

    gate = threading.Event()
    url = server.add("/new", packed, gate=gate)
    await world.apply(catalog(image("a", url), onChange="Replace"), disk(image="base.a"))
    meanwhile = await world.waiting(golden("a"), "Importing")
    assert available(meanwhile) and path_of(meanwhile) == path_of(first)
    await world.waiting(disk(), "ImageImporting")
    gate.set()
    assert same_bytes(path_of(await world.ready(golden("a"))), new)
    assert same_bytes(path_of(await world.ready(disk())), new)
    assert same_bytes(path_of(first), old)

    requests = len(server.requests)
    undone = await imported(world, catalog(image("a", server.a), onChange="Replace"))
    assert path_of(undone) == path_of(first) and len(server.requests) == requests


def overwrite(path):
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(b"scribble")


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        overwrite,
        lambda path: path.with_suffix(".json").unlink(),
        lambda path: path.with_suffix(".json").write_text("{"),
        lambda path: shutil.rmtree(path.parent),
    ],
)
async def test_a_lost_or_changed_golden_is_imported_again(start, server, contents, damage):
    async with start() as world:
        path = path_of(await imported(world, catalog(image("a", server.a))))
    damage(path)
    async with start() as world:
        await world.idle()
        await world.ready(golden("a"))
    assert same_bytes(path, contents[0][0]) and len(server.requests) == 2


async def test_a_file_lost_under_a_running_process_is_noticed(start, server, monkeypatch):
    monkeypatch.setattr("nodesmith.images.files.goldens.FileGoldens.look_again_in", 0.05)
    async with start() as world:
        path = path_of(await imported(world, catalog(image("a", server.a))))
        path.unlink()
        await eventually(path.exists)


async def test_a_golden_with_only_a_new_time_is_read_again_and_kept(start, server):
    async with start() as world:
        os.utime(path_of(await imported(world, catalog(image("a", server.a)))), (1, 1))
    async with start() as world:
        await world.idle()
        assert world.writes == []


async def test_a_record_from_a_newer_release_is_refused_and_left_alone(start, server):
    async with start() as world:
        record = path_of(await imported(world, catalog(image("a", server.a)))).with_suffix(".json")
    record.write_text(newer := record.read_text().replace('"version": 1', '"version": 2'))
    async with start() as world:
        assert "upgrade nodesmith" in message(await world.stalled(golden("a"), "InvalidConfig"))
    assert record.read_text() == newer


async def gone(world, key):
    async def absent():
        return await world.store.get(key) is None

    await eventually(absent)


async def test_an_orphaned_volume_is_taken_up_again_by_name(world, server):
    base = catalog(image("a", server.a))
    path = path_of(await imported(world, base))
    await world.store.delete(Key.of(base))
    await gone(world, golden("a"))
    assert path_of(await imported(world, base)) == path and len(server.requests) == 1


async def test_delete_takes_the_volumes_but_not_from_under_a_user(world, server):
    base = catalog(image("a", server.a), deletionPolicy="Delete")
    path = path_of(await imported(world, base))
    unfinished = disk(image="base.a", storage="1Mi")
    await world.apply(unfinished)
    await world.stalled(unfinished, "VolumeTooSmall")

    await world.store.delete(Key.of(base))
    assert "disk/db" in message(await world.stalled(base, "Deleting"))
    assert path.exists()
    await world.store.delete(Key.of(unfinished))
    await gone(world, Key.of(base))
    assert not path.parent.exists()


async def test_a_new_process_keeps_the_cause_while_it_tries_again_unless_the_url_changed(
    start, server, contents
):
    base = catalog(image("a", server.url + "/late"))
    async with start() as world:
        await world.apply(base)
        await world.stalled(golden("a"), "NotFound")
    gate = threading.Event()
    server.add("/late", contents[0][1], gate=gate)

    for _ in range(2):  # each is a command that waits for something else
        async with start() as world:
            await world.idle()
            said = message(await world.waiting(golden("a"), "NotFound"))
            assert said.count("trying again") == 1 and "404" in said

    async with start() as world:
        await world.apply(catalog(image("a", server.add("/other", contents[0][1], gate=gate))))
        await world.waiting(golden("a"), "Importing")
        gate.set()
        await world.ready(golden("a"))
