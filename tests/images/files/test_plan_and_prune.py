import asyncio
from pathlib import Path

import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.disk import Disk
from nodesmith.api.kinds import Key
from nodesmith.images.controllers import local_backend
from nodesmith.images.files.goldens import FileGoldens
from nodesmith.images.planning import plan_catalog, plan_disk
from nodesmith.images.pruning import find_unused, remove_unused
from nodesmith.images.use import use_golden
from nodesmith.store.reader import LiveReader, Overlay
from tests.harness import resource
from tests.images.manifests import catalog, disk, golden, image


@pytest.fixture
def plan(local_store, state):
    async def actions(base, *disks):
        reader, backend = Overlay([base, *disks], LiveReader(local_store)), local_backend(state)
        merged = await reader.get(ImageCatalog, "default", "base")
        planned = await plan_catalog(reader, backend, merged)
        for obj in disks:
            merged = await reader.get(Disk, "default", obj["metadata"]["name"])
            planned.append(await plan_disk(reader, backend, merged))
        return {one.key.name: one.action for one in planned}

    return actions


@pytest.fixture
def prune(local_store, state):
    async def removed():
        backend = local_backend(state)
        unused = await find_unused(LiveReader(local_store), backend, None)
        for one in unused:
            await remove_unused(local_store, backend, one)
        return [str(one) for one in unused]

    return removed


async def settled(world, *objects):
    await world.apply(*objects)
    for obj in objects:
        await world.ready(obj)


async def test_a_plan_says_what_apply_then_does(world, server, plan, state):
    first = catalog(*(image(name, server.a) for name in "abc")), disk(image="base.a")
    assert await plan(*first) == {**{f"base.{name}": "import" for name in "abc"}, "db": "create"}
    assert not (state / "goldens").exists()
    await settled(world, *first)
    assert set((await plan(*first)).values()) == {"keep"}

    edited = catalog(image("a", server.b), image("b", server.b, onChange="Replace"))
    disks = disk(image="base.a", storage="1Gi"), disk("new", image="base.nope")
    assert await plan(edited, *disks) == {
        "base.a": "refuse",
        "base.b": "replace",
        "base.c": "retire",
        "db": "grow",
        "new": "refuse",
    }
    overlay = Overlay([edited], LiveReader(world.store))
    predicted = [await use_golden(overlay, f"base.{n}", "default", predict=True) for n in "ab"]
    await world.apply(edited)
    after = [await world.stalled(golden("a")), await world.ready(golden("b"))]
    assert [one.claim for one in predicted] == [one["status"]["volumeName"] for one in after]


@pytest.mark.parametrize("policy", ["Orphan", "Delete"])
async def test_prune_takes_an_unlisted_golden_though_no_controller_runs(
    start, server, prune, state, policy
):
    async with start() as world:
        both = catalog(image("a", server.a), image("b", server.b), deletionPolicy=policy)
        await settled(world, both, disk(image="base.b"))
        assert await prune() == []
        await settled(world, catalog(image("a", server.a), deletionPolicy=policy))
    assert await prune() == ["goldenimage/base.b (no catalog lists it)"]
    assert await world.store.get(golden("b")) is None
    assert {path.name for path in state.rglob("*.raw")} == {"base.a.raw", "disk.raw"}
    assert await prune() == []


async def test_a_stalled_golden_names_prune_only_while_its_entry_is_gone(world, server, prune):
    async def fix():
        await world.idle()
        return (await world.stalled(golden("a"), "ImmutableField"))["status"]["cause"]["fix"]

    await settled(world, catalog(image("a", server.a)))
    for entries in ([image("a", server.b)], [], [image("a", server.b)], []):
        await world.apply(catalog(*entries))
        await (world.stalled if entries else world.ready)(catalog())
        assert ("nodesmith prune -n default" in await fix()) is (not entries)
    assert await prune() == ["goldenimage/base.a (no catalog lists it)"]


@pytest.mark.parametrize(
    "user",
    [
        disk(image="base.a", storage="1Mi"),
        resource("NodePool", "md0", {"talos": {"osImage": {"builtin": {"image": "base.a"}}}}),
    ],
)
async def test_prune_spares_a_golden_that_an_unfinished_disk_or_a_pool_needs(
    world, server, prune, user
):
    await settled(world, catalog(image("a", server.a)))
    await world.apply(user)
    await settled(world, catalog())
    assert await prune() == []
    await world.store.delete(Key.of(catalog()))
    assert await prune() == []
    await world.store.delete(Key.of(user))
    assert len(await prune()) == 1


async def test_prune_takes_a_replaced_volume_only_once_its_successor_is_ready(world, server, prune):
    await settled(world, catalog(image("a", server.a), onChange="Replace"))
    old = Path((await world.ready(golden("a")))["status"]["path"])
    await world.apply(catalog(image("a", f"{server.url}/typo"), onChange="Replace"))
    await world.stalled(catalog())
    assert await prune() == []
    await settled(world, catalog(image("a", server.b), onChange="Replace"))
    assert len(await prune()) == 1
    assert not old.exists() and Path((await world.ready(golden("a")))["status"]["path"]).exists()


async def test_prune_spares_a_volume_that_is_imported_while_it_reads(world, server, state):
    class SlowReader(LiveReader):
        async def list_raw(self, kind, *scope):
            found = await super().list_raw(kind, *scope)
            await settled(world, catalog(image("a", server.b), onChange="Replace"))
            return found

    await settled(world, catalog(image("a", server.a), onChange="Replace"))
    reader = SlowReader(world.store)
    await reader.list(ImageCatalog)

    assert await find_unused(reader, local_backend(state), None) == []
    assert len(list(state.rglob("*.raw"))) == 2


def first_then_second(server):
    return [catalog(image("a", url), onChange="Replace") for url in (server.a, server.b)]


@pytest.mark.parametrize("gone", [False, True], ids=["replaced", "orphaned"])
async def test_prune_spares_a_volume_that_was_wanted_again_since_it_looked(
    world, server, state, gone
):
    first, second = first_then_second(server)
    await settled(world, first)
    path = Path((await world.ready(golden("a")))["status"]["path"])
    await settled(world, catalog() if gone else second)
    if gone:
        await world.store.delete(golden("a"))
    backend = local_backend(state)
    (unused,) = await find_unused(LiveReader(world.store), backend, None)
    await settled(world, first)

    assert not await remove_unused(world.store, backend, unused)
    assert path.exists() and (await world.ready(golden("a")))["status"]["path"] == str(path)


async def test_a_golden_does_not_go_back_to_a_volume_that_prune_is_removing(
    world, server, state, monkeypatch
):
    first, second = first_then_second(server)
    await settled(world, first)
    await settled(world, second)
    backend, confirm, asked = local_backend(state), FileGoldens.confirm, asyncio.Event()
    remove = backend.goldens.remove

    async def noted(*arguments):
        try:
            await confirm(*arguments)
        finally:
            asked.set()

    async def remove_after_an_edit(store, volume):
        await world.apply(first)
        await asked.wait()
        await remove(store, volume)

    monkeypatch.setattr(FileGoldens, "confirm", noted)
    monkeypatch.setattr(backend.goldens, "remove", remove_after_an_edit)
    (unused,) = await find_unused(LiveReader(world.store), backend, None)

    assert await remove_unused(world.store, backend, unused)
    await world.ready(first)
    assert Path((await world.ready(golden("a")))["status"]["path"]).exists()
