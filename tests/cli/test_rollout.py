"""`rollout history`, `undo`, `pause` and `resume`, on one machine and on a cluster."""

import asyncio
from pathlib import Path

import pytest

from nodesmith.api.kinds import NODE_POOL, Key
from tests.explain.commands import data, run, write
from tests.harness import open_store, resource
from tests.pools.clusterapi.samples import layer

POOL = "nodepool/workers"


def pool(namespace="default", **rollout):
    spec = {"hosts": {"selector": {}}, "rollout": {"historyLimit": 3, **rollout}}
    return resource("NodePool", "workers", spec, namespace=namespace)


def apply(text, expect=0, **rollout):
    motd = layer(files=[{"path": "/etc/motd", "content": text}])
    objects = pool(**rollout), resource("Host", "a", {"root": "a"}), motd
    run("apply", "-f", write(Path("site"), *objects), expect=expect)


def motd():
    return Path("site/a/etc/motd").read_text()


def history():
    return data("rollout", "history", POOL)["items"]


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_undo_outlasts_an_apply_of_the_same_files_until_resume():
    for text in ("one", "two", "three"):
        apply(text)
    three, two, one = (item["revision"] for item in history())

    undone = run("rollout", "undo", POOL)
    assert (undone.out, motd()) == (f"{POOL} pinned to {two}\n", "two")
    assert "Pinned" in undone.err
    apply("three", expect=1)
    assert motd() == "two"

    run("rollout", "undo", POOL, "--to", one)
    assert motd() == "one"
    assert [item["revision"] for item in history() if item["pinned"]] == [one]
    assert one in run("rollout", "history", "pool", "workers").out.splitlines()[1]

    run("rollout", "resume", POOL)
    assert (motd(), history()[0]["revision"]) == ("three", three)
    assert "neither paused nor pinned" in run("rollout", "resume", POOL).out


@pytest.mark.parametrize("kept_off_by", ["a missing bundle", "no controller"])
def test_undo_of_an_edit_that_reached_no_machine_leaves_them_as_they_are(kept_off_by):
    apply("one")
    apply("two")
    files = [{"path": "/etc/motd", "content": "three"}]
    if kept_off_by == "no controller":
        run("apply", "--no-wait", "-f", write(Path("edit"), layer(files=files)))
    else:
        broken = layer(files=files, trust={"system": ["absent"]})
        run("apply", "-f", write(Path("edit"), broken), expect=1)

    run("rollout", "undo", POOL)
    assert motd() == "two"
    run("rollout", "undo", POOL)
    assert motd() == "one"


def test_a_pause_outlasts_an_apply_unless_the_files_set_that_field():
    apply("one")
    run("rollout", "pause", POOL)
    apply("two", expect=1)
    assert motd() == "one"

    apply("two", paused=False)
    assert motd() == "two"

    run("rollout", "pause", POOL)
    run("rollout", "undo", POOL)
    assert motd() == "one"


def test_what_cannot_be_done_is_refused_and_changes_nothing():
    apply("one")
    before = data("get", POOL)
    assert "keeps no earlier revision" in run("rollout", "undo", POOL, expect=1).err
    assert history()[0]["revision"] in run("rollout", "undo", POOL, "--to", "x", expect=1).err
    assert "does not exist" in run("rollout", "pause", "nodepool/absent", expect=1).err
    run("rollout", "pause", "host/a", expect=2)
    run("rollout", "pause", POOL, "nodepool/other", expect=2)
    assert data("get", POOL) == before


@pytest.mark.parametrize("manager", ["nodesmith", "kustomize-controller"])
async def test_on_a_cluster_a_forced_apply_takes_back_only_what_it_sets(
    cluster, namespace, manager
):
    def rollout(*words):
        flags = "-n", namespace, "--kubeconfig", cluster.kubeconfig
        return asyncio.to_thread(run, "rollout", *words, POOL, *flags)

    key, old, new = Key(NODE_POOL, namespace, "workers"), "rendered-workers-1", "rendered-workers-2"
    kept = [
        {"revision": new},
        {"revision": old, "result": "Good", "goodAt": "2026-01-01T00:00:00Z"},
    ]
    async with open_store(cluster.kubeconfig) as store:

        async def reapplied(**rollout):
            live = await store.apply(pool(namespace, **rollout), manager=manager)
            return live["spec"]["rollout"]

        await reapplied()
        cluster.patch_status("NodePool", "workers", namespace, {"history": kept})
        await rollout("undo")
        await rollout("pause")
        assert await reapplied() == {"historyLimit": 3, "pin": old, "paused": True}
        managers = {one["manager"] for one in (await store.get(key))["metadata"]["managedFields"]}
        assert "nodesmith-rollout" in managers
        assert not await store.was_applied(await store.get(key), ("spec", "rollout", "pin"))
        assert await reapplied(paused=False) == {"historyLimit": 3, "pin": old, "paused": False}

        await reapplied(pin=old)
        assert await store.was_applied(await store.get(key), ("spec", "rollout", "pin"))
        await rollout("resume")
        assert (await store.get(key))["spec"]["rollout"] == {"historyLimit": 3}
        assert (await reapplied(pin=old))["pin"] == old
