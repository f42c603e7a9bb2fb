"""What a large fleet costs the runtime. Work is counted, and never timed."""

import gc
import weakref

from nodesmith.api.conditions import health
from nodesmith.api.host import Host
from nodesmith.api.kinds import HOST, TRUST_BUNDLE, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.trustbundle import TrustBundle
from nodesmith.config import layerstatus
from nodesmith.pools import render_cache
from nodesmith.runtime.copies import Change
from nodesmith.store import table
from nodesmith.store.reader import Overlay
from nodesmith.store.table import Entry, PackingEntry, by_label
from tests.harness import eventually, resource, running
from tests.runtime.test_runtime import BUNDLE, FINE, Scripted

POOL = {"hosts": {"selector": {}}}


async def test_a_pools_report_makes_its_layer_look_at_no_other_pool(local_store, monkeypatch):
    looked_at, standing = [], layerstatus._standing

    def noting(*given):
        looked_at.append(given[-1]["metadata"]["name"])
        return standing(*given)

    monkeypatch.setattr(layerstatus, "_standing", noting)
    layer = resource("MachineConfig", "all", {"pools": ["*"]})
    pools = [resource("NodePool", f"p{number:02}", POOL) for number in range(40)]
    pools = await local_store.apply_all(pools, manager="test")
    async with running(local_store, [layerstatus.LayerController()]) as world:
        await world.apply(layer)
        assert (
            "p00, p01, p02 and 37 more" in health(await world.waiting(layer, "RollingOut")).message
        )
        await world.idle()
        looked_at.clear()
        await local_store.write_status(Key.of(pools[7]), {"a": 1}, uid=pools[7]["metadata"]["uid"])
        await local_store.delete(Key.of(pools[1]))

        async def has_noticed():
            return "p00, p02, p03 and 36 more" in health(await world.waiting(layer)).message

        await eventually(has_noticed)
    assert looked_at == ["p07"]


async def test_a_census_follows_objects_out_of_its_bucket_and_starts_over_on_a_new_basis(
    local_store,
):
    def host(name, root, team="red"):
        return resource("Host", name, {"root": root}, labels={"team": team})

    alike = []

    async def find_alike(subject, run):
        if subject.name == "a":
            root, red = subject.spec.root, (by_label, None, "team=red")
            census = await run.census(HOST, red, root, lambda obj: obj["spec"]["root"] == root)
            alike[:] = [obj["metadata"]["name"] for obj in census.first(5, True)]
        return FINE

    async with running(local_store, [Scripted(find_alike)]) as world:
        for edits, expected in [
            ([host("a", "/x"), host("b", "/x"), host("c", "/y")], ["a", "b"]),
            ([host("b", "/x", "blue")], ["a"]),
            ([host("a", "/y")], ["a", "c"]),
        ]:
            await world.apply(*edits)
            await eventually(lambda expected=expected: alike == expected)


async def test_an_inputs_status_visits_none_of_those_that_read_its_spec(local_store, monkeypatch):
    async def read_bundle(host, run):
        await run.input(TrustBundle, "default", "corp")
        return FINE

    hosts = [resource("Host", name, {}) for name in "abc"]
    bundle, *_ = await local_store.apply_all([BUNDLE, *hosts], manager="test")
    async with running(local_store, [Scripted(read_bundle)]) as world:
        await world.idle()
        seen, visited = [], []
        world.runtime.cache.listeners[TRUST_BUNDLE].append(seen.append)
        monkeypatch.setattr(Change, "is_edit_beyond", lambda *given: visited.append(given))
        await local_store.write_status(Key.of(bundle), {"a": 1}, uid=bundle["metadata"]["uid"])
        await eventually(lambda: seen)
    assert not visited


def test_an_index_that_is_built_in_steps_shows_what_changed_meanwhile(monkeypatch):
    monkeypatch.setattr(table, "_INDEXED_AT_ONCE", 3)

    def host(name, team):
        return resource("Host", name, {}, labels={"team": team})

    hosts = table.Table(host(name, "red") for name in "abcdef")
    assert not hosts.build_index(by_label)
    for name, team in zip("abcdefg", ["blue", None, "red"] * 2 + ["red"], strict=True):
        hosts.put(("default", name), team and host(name, team))

    for team, names in {"red": "cfg", "blue": "ad"}.items():
        found = hosts.find((by_label, None, f"team={team}"))
        assert [entry.obj["metadata"]["name"] for entry in found] == list(names)


def test_only_the_latest_models_are_kept():
    entries = [Entry(resource("Host", "a", {})) for _ in range(table._MOST_AT_FULL_SIZE + 1)]
    models = [weakref.ref(entry.parse(Host)) for entry in entries]
    gc.collect()
    assert [model() is None for model in models].count(True) == 1
    assert entries[0].parse(Host).name == "a"


def test_an_object_that_was_not_read_lately_is_packed_and_comes_back_whole():
    obj = resource("ConfigMap", "a", data={"text": "\ud800 é", "rest": [1, 1.0, True, None, {}]})
    entry, last = PackingEntry(obj), obj
    for _ in range(2):
        for _ in range(table._MOST_AT_FULL_SIZE):
            PackingEntry({})
        assert entry.obj is not last and repr(entry.obj) == repr(obj)
        last = entry.obj


async def test_only_the_renderings_of_the_latest_active_pools_are_kept(monkeypatch):
    monkeypatch.setattr(render_cache, "_MOST_KEPT", 2)
    rendered = []

    async def render(reader, pool):
        rendered.append(pool.name)

    cache = render_cache.RenderCache(render)
    pools = {name: NodePool.parse(resource("NodePool", name, POOL)) for name in "abc"}
    for name in "abacab":
        await cache.render(Overlay([]), pools[name])
    assert rendered == list("abcb")
    assert all(pool.key in cache for pool in pools.values())
