import os
import shutil
import threading
from pathlib import Path

import pytest

from nodesmith.api.kinds import Key
from nodesmith.images.files.disks import FileDisks
from tests.harness import eventually
from tests.images.manifests import catalog, disk, golden, image, message
from tests.lab.disks import allocated, same_bytes

MIB = 1 << 20


async def made(world, *objects):
    await world.apply(*objects)
    return Path((await world.ready(objects[-1]))["status"]["path"])


def write_to(path):
    with path.open("r+b") as file:
        file.write(b"precious")


def is_written(path):
    with path.open("rb") as file:
        return file.read(8) == b"precious"


async def test_a_disk_waits_on_an_importing_golden_and_then_holds_its_bytes(
    world, server, contents
):
    raw, packed = contents[0]
    gate = threading.Event()
    await world.apply(catalog(image("a", server.add("/g", packed, gate=gate))))
    await world.apply(disk(image="base.a", storage="64Mi"))
    await world.waiting(disk(), "ImageImporting")
    gate.set()
    path = await made(world, disk(image="base.a", storage="64Mi"))
    assert path.read_bytes() == raw.read_bytes().ljust(64 * MIB, b"\0")
    assert allocated(path) < 8 * MIB
    assert {seen.reason for seen in world.history(disk())} <= {
        "ImageImporting",
        "Provisioning",
        "Provisioned",
    }


async def test_a_disk_is_refused_with_the_image_and_its_cause_and_heals_with_it(world, server):
    await world.apply(disk(image="base.a"))
    assert "base.a" in message(await world.stalled(disk(), "ImageMissing"))
    await world.apply(catalog(image("a", f"{server.url}/typo")))
    said = message(await world.stalled(disk(), "ImageFailing"))
    assert "base.a" in said and "NotFound" in said and "/typo" in said
    own = (await world.stalled(golden("a")))["status"]["cause"]
    assert own["subject"] == "GoldenImage/default/base.a" and "base.a" not in own["seen"]
    assert (await world.stalled(catalog()))["status"]["cause"] == own
    assert (await world.stalled(disk()))["status"]["cause"] == {**own, "reason": "ImageFailing"}
    await made(world, catalog(image("a", server.a)), disk(image="base.a"))


@pytest.mark.parametrize("typo", ["url", "trustBundle"])
async def test_a_disk_is_not_cloned_from_the_image_that_a_failing_edit_replaces(
    world, server, typo
):
    await world.apply(catalog(image("a", server.a), onChange="Replace"))
    await world.ready(catalog())
    wrong = {"url": f"{server.url}/typo", "trustBundle": "typo"}[typo]
    await world.apply(catalog(image("a", server.b) | {typo: wrong}, onChange="Replace"))
    assert (await world.stalled(golden("a")))["status"]["outdated"]
    await world.apply(disk(image="base.a"))
    assert "typo" in message(await world.stalled(disk(), "ImageFailing"))

    await made(world, catalog(image("a", server.b), onChange="Replace"), disk(image="base.a"))
    new, cloned = [(await world.ready(one))["status"] for one in (golden("a"), disk())]
    assert "outdated" not in new
    assert Path(cloned["path"]).read_bytes().startswith(Path(new["path"]).read_bytes())


async def test_another_namespace_clones_only_what_is_shared_with_it(world, server):
    theirs = disk(namespace="tenant-a", image="default/base.a")
    await world.apply(catalog(image("a", f"{server.url}/typo"), sharedWith=["team-*"]), theirs)
    await world.stalled(golden("a"))
    assert "typo" not in message(await world.stalled(theirs, "ImageNotShared"))
    await made(world, catalog(image("a", server.a), sharedWith=["tenant-*"]), theirs)


async def test_a_removed_entry_stays_usable_but_follows_the_catalogs_sharing(world, server):
    await world.apply(catalog(image("a", server.a), sharedWith=["tenant-*"]))
    await world.ready(catalog())
    await world.apply(catalog())
    assert "1 no longer listed" in message(await world.ready(catalog()))
    await made(world, disk(image="base.a"))
    await world.apply(theirs := disk(namespace="tenant-a", image="default/base.a"))
    await world.stalled(theirs, "ImageNotShared")


async def test_a_disk_grows_and_keeps_its_data_but_never_shrinks(world):
    path = await made(world, disk(storage="16Mi"))
    assert path.read_bytes() == bytes(16 * MIB)
    write_to(path)
    await made(world, disk(storage="1Gi"))
    await world.apply(disk(storage="16Mi"))
    assert "from 1Gi to 16Mi" in message(await world.stalled(disk(), "ImmutableField"))
    assert path.stat().st_size == 1024 * MIB and is_written(path)


async def test_a_changed_source_is_refused_even_after_the_disk_was_orphaned(world, server):
    base = catalog(image("a", server.a), image("b", server.b))
    path = await made(world, base, disk(image="base.a"))
    write_to(path)
    await world.store.delete(Key.of(disk()))
    await world.apply(disk(image="base.b", storage="1Gi"))
    said = message(await world.stalled(disk(), "ImmutableField"))
    assert "from default/base.a to default/base.b" in said
    assert await made(world, disk(image="default/base.a")) == path
    assert path.stat().st_size == 8 * MIB and is_written(path)


async def test_nothing_that_happens_to_its_golden_touches_a_disk(start, server, contents, state):
    async with start() as world:
        path = await made(world, catalog(image("a", server.a)), disk(image="base.a"))
        await world.apply(catalog(image("a", server.b), onChange="Replace"))
        await world.ready(catalog())
        await world.store.delete(Key.of(catalog()))
    shutil.rmtree(state / "goldens")
    async with start() as world:
        await world.idle()
        await world.ready(disk())
    assert same_bytes(path, contents[0][0])


async def test_a_lost_disk_is_reported_and_not_quietly_made_again(start):
    async with start() as world:
        path = await made(world, disk(storage="1Mi"))
    path.unlink()
    for _ in range(2):
        async with start() as world:
            await world.idle()
            await world.stalled(disk(), "VolumeLost")
    assert not path.exists()


@pytest.mark.parametrize("left", [0, 1 << 20])
async def test_a_disk_that_was_cut_short_is_reported_and_not_padded(start, left):
    async with start() as world:
        await made(world, disk(storage="1Mi"))
        path = await made(world, disk(storage="2Mi"))
    with path.open("r+b") as file:
        file.truncate(left)
    async with start() as world:
        await world.idle()
        await world.stalled(disk(), "VolumeLost")
    assert path.stat().st_size == left


async def test_delete_takes_the_file(world):
    path = await made(world, disk(storage="1Mi", deletionPolicy="Delete"))
    await world.store.delete(Key.of(disk()))
    await eventually(lambda: not path.parent.exists())


async def test_the_longest_names_work_and_stay_in_the_state_directory(world, server, state):
    name, entry = "c" * 63, "i" * 128
    base = catalog(image(entry, server.a, dataVolumeName="v" * 200), name=name, onChange="Replace")
    path = await made(world, base, disk("d" * 253, image=f"{name}.{entry}"))
    base["spec"]["images"][0]["url"] = server.b
    await world.apply(base)
    await world.ready(base)
    assert path.is_relative_to(state)


async def test_a_disk_that_is_cut_while_it_grows_is_not_taken_at_that_size(world, monkeypatch):
    grow = FileDisks.grow

    async def grow_and_lose(self, run, volume, size):
        await grow(self, run, volume, size)
        os.truncate(volume.path, MIB)
        Path(volume.path).with_suffix(".json").unlink()

    await made(world, disk(storage="2Mi"))
    monkeypatch.setattr(FileDisks, "grow", grow_and_lose)
    await world.apply(disk(storage="3Mi"))
    assert "cut from 2 MiB to 1 MiB" in message(await world.stalled(disk(), "VolumeLost"))
