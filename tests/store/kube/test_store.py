"""What the Kubernetes store does beyond the contract."""

import asyncio
import json
import time
from contextlib import aclosing

import aiohttp
import pytest

from nodesmith.api.kinds import CONFIG_MAP, HOST, SECRET, Key, Kind
from nodesmith.store.kube import client, watch
from nodesmith.store.kube.errors import refusal
from nodesmith.store.protocol import (
    Changed,
    Forbidden,
    Listed,
    NotFound,
    NotServed,
    Rejected,
    Removed,
    Selection,
)
from tests.harness import DEADLINE, open_store, resource
from tests.store.kube.relay import relay_to


@pytest.fixture
async def store(cluster):
    async with open_store(cluster.kubeconfig) as store:
        yield store


async def told(events):
    event = await asyncio.wait_for(anext(events), DEADLINE)
    objects = event.objects if isinstance(event, Listed) else [event.obj]
    return type(event), [obj["metadata"]["name"] for obj in objects]


async def test_unchanged_objects_cost_one_list_and_no_write(cluster, namespace):
    hosts = [resource("Host", f"h{n}", {"root": "/a"}, namespace=namespace) for n in range(30)]
    async with open_store(cluster.kubeconfig_for_user(namespace, "system:masters")) as store:
        first = await store.apply_all(hosts, manager="user")
        cluster.wait_for(lambda: len(cluster.writes(namespace)) == 60)  # each is rehearsed
        began = time.time()
        assert await store.apply_all(hosts, manager="user") == first
    since = cluster.wait_for(lambda: cluster.requests(namespace, began))
    assert [event["verb"] for event in since] == ["list"]


def layer(namespace, labels=None, **spec):
    return resource(
        "MachineConfig", "a", {"pools": ["a"], **spec}, namespace=namespace, labels=labels
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"sysctls": {"a.b": "1", "c.d": "2"}}, {"sysctls": {"a.b": "1"}}),
        ({"sysctls": {"a.b": "1"}}, {"sysctls": {}}),
        ({"trust": {"registries": {"a": "b"}}}, {"trust": {}}),
        ({"labels": {"a": "b"}}, {}),
        ({"pools": ["a", "b"]}, {"pools": ["b", "a"]}),
        ({"kubelet": {"config": {"a": 1}}}, {"kubelet": {"config": {"a": True}}}),
        (
            {"kubelet": {"config": {"a": {"b": 1, "c": 2}}}},
            {"kubelet": {"config": {"a": {"b": 1}}}},
        ),
        ({}, {"files": [{"path": "/a", "content": "\U0001f600 \x7f \x85 \u2028 \ufeff \0"}]}),
    ],
)
async def test_every_change_is_sent_and_no_repeat(store, namespace, before, after):
    await store.apply(layer(namespace, **before), manager="user")
    live = await store.apply(layer(namespace, **after), manager="user")
    wanted = layer(namespace, **after)["spec"]
    assert json.dumps(live["spec"], sort_keys=True) == json.dumps(wanted, sort_keys=True)
    assert "labels" not in live["metadata"]
    assert await store.apply(layer(namespace, **after), manager="user") == live


async def test_a_field_that_someone_else_changed_is_taken_back(store, cluster, namespace):
    await store.apply(layer(namespace), manager="user")
    cluster.patch("MachineConfig", "a", namespace, {"spec": {"pools": ["other"]}})
    assert (await store.apply(layer(namespace), manager="user"))["spec"]["pools"] == ["a"]


async def test_one_refused_object_keeps_the_whole_batch_out(store, namespace):
    good = resource("ConfigMap", "good", namespace=namespace)
    with pytest.raises(Rejected, match="field not declared in schema"):
        await store.apply_all([good, layer(namespace, unheardOf=1)], manager="user")
    assert await store.get(Key.of(good)) is None


@pytest.mark.parametrize("name", ["", "..", "../secrets/a", "a%2Fb"])
async def test_a_name_cannot_lead_to_another_path(store, name):
    with pytest.raises(Rejected, match="is not a name"):
        await store.delete(Key(CONFIG_MAP, "default", name))


async def test_a_missing_namespace_and_a_missing_permission_name_their_fix(store, cluster):
    with pytest.raises(NotFound, match='"absent" not found; create that namespace first'):
        await store.apply(layer("absent"), manager="user")
    async with open_store(cluster.kubeconfig_for_user("nobody")) as stranger:
        with pytest.raises(
            Forbidden, match=r"cannot patch .*; ask for an RBAC role that grants it"
        ):
            await stranger.apply(layer("default"), manager="user")


def test_a_refusal_does_not_echo_a_whole_config():
    value = f'v1.Spec{{Data:"{"key: c2VjcmV0 " * 30}"}}'
    said = f'Template "a" is invalid: spec: Invalid value: {value}: is immutable'
    message = str(refusal(422, {"message": said}, "PATCH"))
    assert message == 'Template "a" is invalid: spec: Invalid value: is immutable'


async def test_a_list_is_read_in_pages(store, namespace, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    maps = [resource("ConfigMap", name, namespace=namespace) for name in "abcde"]
    stored = await store.apply_all(maps, manager="user")
    assert await store.list(Selection(CONFIG_MAP, namespace)) == stored


async def test_watches_read_their_long_lists_one_after_the_other(store, namespace, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 1)
    names, read, received = list("abcde"), [], watch._received
    for kind in ("ConfigMap", "Secret"):
        objects = [resource(kind, name, namespace=namespace) for name in names]
        await store.apply_all(objects, manager="user")

    def noting(obj, endpoint, selection, for_watch):
        if obj["metadata"]["name"] != "a":  # a first page waits for no turn
            read.append(selection.kind)
        return received(obj, endpoint, selection, for_watch)

    monkeypatch.setattr(watch, "_received", noting)
    maps, secrets = (store.watch(Selection(kind, namespace)) for kind in (CONFIG_MAP, SECRET))
    async with aclosing(maps), aclosing(secrets):
        assert await asyncio.gather(told(maps), told(secrets)) == [(Listed, names)] * 2
    assert read == [read[0]] * 4 + [read[-1]] * 4


async def test_a_watch_carries_the_largest_object(store, cluster, namespace):
    async with aclosing(store.watch(Selection(CONFIG_MAP, namespace))) as events:
        await told(events)
        cluster.apply(resource("ConfigMap", "big", namespace=namespace, data={"a": "\n" * 10**6}))
        assert await told(events) == (Changed, ["big"])


async def test_a_watch_of_metadata_holds_no_secret_value(store, cluster, namespace):
    def secret(name):
        obj = resource("Secret", name, namespace=namespace, data={"a": "c2VjcmV0"})
        copy = {"kubectl.kubernetes.io/last-applied-configuration": str(obj)}
        return {**obj, "metadata": {**obj["metadata"], "annotations": copy}}

    cluster.apply(secret("listed"))
    async with aclosing(store.watch(Selection(SECRET, namespace, metadata_only=True))) as events:
        [listed] = (await anext(events)).objects
        cluster.apply(secret("watched"))
        watched = (await anext(events)).obj
    assert [Key.of(listed), Key.of(watched)] == [Key.of(secret(n)) for n in ("listed", "watched")]
    assert "c2VjcmV0" not in str([listed, watched])


async def test_a_list_is_trimmed_as_it_arrives(store, cluster, namespace):
    cluster.apply(resource("Secret", "a", namespace=namespace, data={"a": "c2VjcmV0"}))
    selection = Selection(SECRET, namespace, trim=lambda obj: {"metadata": obj["metadata"]})
    [listed] = await store.list(selection)
    assert listed.keys() == {"apiVersion", "kind", "metadata"}


async def test_a_list_trimmed_of_its_namespaces_is_not_taken_for_undone(store, cluster, namespace):
    cluster.apply(resource("Host", "a", {}, namespace=namespace))
    bare = Selection(HOST, trim=lambda obj: {"metadata": {"name": obj["metadata"]["name"]}})
    assert [obj["metadata"] for obj in await store.list(bare)] == [{"name": "a"}]


async def test_a_dropped_watch_resumes_with_what_it_missed(cluster, namespace):
    async with relay_to(cluster.port) as relay:
        server = f"https://127.0.0.1:{relay.port}"
        kubeconfig = cluster.kubeconfig_for_user("admin", "system:masters", server=server)
        async with (
            open_store(kubeconfig) as store,
            aclosing(store.watch(Selection(CONFIG_MAP, namespace))) as events,
        ):
            await told(events)
            cluster.apply(resource("ConfigMap", "a", namespace=namespace))
            assert await told(events) == (Changed, ["a"])
            relay.cut()
            cluster.delete("ConfigMap", "a", namespace)
            assert await told(events) == (Removed, ["a"])


async def test_a_silent_watch_is_renewed_with_no_warning_and_no_new_list(
    cluster, namespace, monkeypatch, caplog
):
    monkeypatch.setattr(client, "_WATCH_TIMEOUT", aiohttp.ClientTimeout(sock_read=1))
    kubeconfig = cluster.kubeconfig_for_user("patient", "system:masters")

    def watches():
        return {one["auditID"] for one in cluster.requests("patient") if one["verb"] == "watch"}

    async with (
        open_store(kubeconfig) as store,
        aclosing(store.watch(Selection(CONFIG_MAP, namespace))) as events,
    ):
        await told(events)
        change = asyncio.create_task(told(events))
        await asyncio.to_thread(
            cluster.wait_for,
            lambda: len(watches()) > 1,
        )
        cluster.apply(resource("ConfigMap", "a", namespace=namespace))
        assert await change == (Changed, ["a"])
    assert "cannot watch" not in caplog.text


async def test_a_watch_lists_again_when_a_restarted_server_has_forgotten_its_place(make_cluster):
    cluster = make_cluster()
    cluster.apply(resource("Host", "a", {}))
    async with (
        open_store(cluster.kubeconfig) as store,
        aclosing(store.watch(Selection(HOST))) as events,
    ):
        assert await told(events) == (Listed, ["a"])
        cluster.delete("Host", "a")
        cluster.apply(resource("Host", "b", {}))
        cluster.restart_apiserver()
        assert await told(events) == (Listed, ["b"])
        cluster.apply(resource("Host", "c", {}))
        assert await told(events) == (Changed, ["c"])


async def test_a_watch_follows_its_kind_as_that_comes_and_goes(store, cluster, monkeypatch):
    monkeypatch.setattr(watch, "ABSENT_KIND_POLL_SECONDS", 0.1)
    kind = Kind("late.example", "Guest", "guests", ("v2", "v1"))
    guest = {"apiVersion": "late.example/v1", "kind": "Guest", "metadata": {"name": "a"}}
    schema = {"openAPIV3Schema": {"type": "object"}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "guests.late.example"},
        "spec": {
            "group": kind.group,
            "scope": "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    async with aclosing(store.watch(Selection(kind))) as events:
        assert await anext(events) == Listed([], None)
        with pytest.raises(NotServed, match=r"does not serve Guest .* install its CRD"):
            await store.apply(guest, manager="user")
        cluster.install_crds(crd)
        assert await anext(events) == Listed([], "v1")
        cluster.delete("CustomResourceDefinition", "guests.late.example")
        assert await anext(events) == Listed([], None)
    assert await store.served_version(kind) is None
