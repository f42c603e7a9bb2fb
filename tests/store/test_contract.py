"""What every store must do."""

import asyncio
import uuid
from contextlib import aclosing

import pytest

from nodesmith.api.crds import crds
from nodesmith.api.kinds import CONFIG_MAP, HOST, Key, Kind
from nodesmith.store.protocol import Changed, Conflict, Listed, NotFound, Removed, Selection
from nodesmith.store.sqlite.store import SqliteStore
from tests.harness import DEADLINE, eventually, open_store, resource
from tests.lab.cluster import Cluster

ABSENT = Kind("absent.example", "Nothing", "nothings", ("v1",))


@pytest.fixture(scope="module")
def collecting_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with Cluster(directory, crds=crds(), controllers=["garbagecollector"]) as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "kube"])
async def place(request, tmp_path):
    if request.param == "sqlite":
        with SqliteStore(tmp_path / "state") as store:
            yield store, "default"
    else:
        cluster = request.getfixturevalue("collecting_cluster")
        async with open_store(cluster.kubeconfig) as store:
            yield store, cluster.create_namespace(f"test-{uuid.uuid4()}")


@pytest.fixture
def store(place):
    return place[0]


@pytest.fixture
def ns(place):
    return place[1]


@pytest.fixture
def host(ns):
    return lambda name="a", labels=None, **spec: resource(
        "Host", name, spec or {"root": "/a"}, namespace=ns, labels=labels
    )


def names(objects):
    return [obj["metadata"]["name"] for obj in objects]


async def next_event(events):
    return await asyncio.wait_for(anext(events), DEADLINE)


async def test_an_applied_object_reads_back_with_its_identity(store, host):
    written = await store.apply(host(), manager="user")
    assert written["spec"]["root"] == "/a"
    assert written["metadata"]["generation"] == 1
    assert written["metadata"]["uid"]
    assert await store.get(Key.of(written)) == written


async def test_what_does_not_exist_reads_as_nothing(store, ns):
    assert await store.get(Key(HOST, ns, "nobody")) is None
    assert await store.get(Key(ABSENT, ns, "a")) is None
    assert list(await store.list(Selection(ABSENT))) == []
    assert await store.served_version(ABSENT) is None
    assert await store.served_version(HOST) == "v1alpha1"
    assert await store.delete(Key(HOST, ns, "nobody")) is None
    with pytest.raises(NotFound):
        await store.patch(Key(HOST, ns, "nobody"), {"spec": {}}, manager="user")


async def test_a_write_that_changes_nothing_keeps_the_version(store, host):
    first = await store.apply(host(), manager="user")
    again = await store.apply(host(), manager="user")
    assert again["metadata"]["resourceVersion"] == first["metadata"]["resourceVersion"]


async def test_only_a_spec_change_raises_the_generation(store, host):
    first = await store.apply(host(), manager="user")
    labelled = await store.apply(host(labels={"a": "b"}), manager="user")
    status = {"observedGeneration": 1}
    reported = await store.write_status(Key.of(first), status, uid=first["metadata"]["uid"])
    edited = await store.apply(host(root="/b"), manager="user")
    steps = [first, labelled, reported, edited]
    assert [obj["metadata"]["generation"] for obj in steps] == [1, 1, 1, 2]
    versions = [int(obj["metadata"]["resourceVersion"]) for obj in steps]
    assert versions == sorted(set(versions))
    assert edited["status"] == status


async def test_apply_removes_its_own_dropped_fields_and_keeps_other_managers(store, host):
    key = Key.of(await store.apply(host(labels={"old": "x"}), manager="user"))
    await store.patch(key, {"spec": {"desiredRevision": "r1"}}, manager="rollout")
    await store.apply(host(labels={"theirs": "y"}, root="/a"), manager="other")
    live = await store.apply(host(labels={"new": "z"}, root="/b"), manager="user")
    assert (live["spec"]["root"], live["spec"]["desiredRevision"]) == ("/b", "r1")
    assert live["metadata"]["labels"] == {"theirs": "y", "new": "z"}


async def test_status_is_replaced_whole_and_only_on_the_same_object(store, host):
    live = await store.apply(host(), manager="user")
    key, uid = Key.of(live), live["metadata"]["uid"]
    await store.write_status(key, {"observedGeneration": 1, "revision": "r"}, uid=uid)
    live = await store.write_status(key, {"observedGeneration": 1}, uid=uid)
    assert live["status"] == {"observedGeneration": 1}
    await store.delete(key)
    await store.apply(host(), manager="user")
    with pytest.raises(Conflict):
        await store.write_status(key, {"observedGeneration": 1}, uid=uid)
    with pytest.raises(Conflict):
        await store.delete(key, uid=uid)


async def test_a_stale_version_is_a_conflict(store, host):
    old = await store.apply(host(), manager="user")
    await store.apply(host(root="/b"), manager="user")
    stale = {"resourceVersion": old["metadata"]["resourceVersion"]}
    with pytest.raises(Conflict):
        await store.patch(Key.of(old), {"metadata": stale, "spec": {"root": "/c"}}, manager="user")
    wanted = host(root="/c")
    wanted["metadata"] |= stale
    with pytest.raises(Conflict):
        await store.apply(wanted, manager="user")


async def test_a_finalizer_holds_a_deleted_object(store, host):
    key = Key.of(await store.apply(host(), manager="user"))
    await store.patch(key, {"metadata": {"finalizers": ["example.com/hold"]}}, manager="owner")
    assert (await store.delete(key))["metadata"]["deletionTimestamp"]
    assert await store.get(key)
    await store.patch(key, {"metadata": {"finalizers": None}}, manager="owner")
    assert await store.get(key) is None


async def test_what_an_object_owns_goes_after_it(store, host, ns):
    owner = await store.apply(host(), manager="user")
    child = resource("ConfigMap", "child", namespace=ns)
    child["metadata"]["ownerReferences"] = [
        {key: owner[key] for key in ("apiVersion", "kind")}
        | {key: owner["metadata"][key] for key in ("name", "uid")}
    ]
    await store.apply(child, manager="user")
    await store.delete(Key.of(owner))

    async def collected():
        return await store.get(Key(CONFIG_MAP, ns, "child")) is None

    await eventually(collected)


async def test_lists_select_and_sort(store, host, ns):
    hosts = [host("c", {"in": "yes"}), host("b"), host("a", {"in": "yes"})]
    await store.apply_all(hosts, manager="user")
    assert names(await store.list(Selection(HOST, ns))) == ["a", "b", "c"]
    assert names(await store.list(Selection(HOST, ns, {"in": "yes"}))) == ["a", "c"]
    assert names(await store.list(Selection(HOST, ns, name="b"))) == ["b"]
    assert names(await store.list(Selection(HOST, "elsewhere"))) == []


async def test_a_watch_lists_and_then_follows_its_selection(store, host, ns):
    await store.apply_all([host("a", {"in": "yes"}), host("b")], manager="user")
    async with aclosing(store.watch(Selection(HOST, ns, {"in": "yes"}))) as events:
        listed = await next_event(events)
        assert isinstance(listed, Listed)
        assert (names(listed.objects), listed.version) == (["a"], "v1alpha1")
        for change, expected in [
            (store.apply(host("b", {"in": "yes"}), manager="user"), (Changed, "b")),
            (store.apply(host("a"), manager="user"), (Removed, "a")),
            (store.delete(Key(HOST, ns, "b")), (Removed, "b")),
        ]:
            await change
            event = await next_event(events)
            assert (type(event), event.obj["metadata"]["name"]) == expected


async def test_a_watch_of_an_absent_kind_says_so(store):
    async with aclosing(store.watch(Selection(ABSENT))) as events:
        assert await next_event(events) == Listed([], None)
