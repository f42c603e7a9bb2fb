"""plan tells who goes first and what waits, and an apply then does just that."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.explain.commands import data, run, terminal, write
from tests.explain.test_plan import SITE, apply, in_scratch_directory, plan  # noqa: F401
from tests.harness import resource
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import layer

POOL = "nodepool/workers"


def fleet(name="workers", hosts="abc", **rollout):
    spec = {"hosts": {"selector": {"matchLabels": {"role": name}}}, "rollout": rollout}
    members = (resource("Host", one, {"root": one}, labels={"role": name}) for one in hosts)
    return resource("NodePool", name, spec), *members


def motd(text, name="10-corp", *, restarts=False, **spec):
    file = {"path": "/etc/motd", "content": text}
    return layer(name, files=[file | {"onChange": {"restart": ["a.service"] * restarts}}], **spec)


def begin(*objects):
    """Applies what will have to wait, until the controllers have nothing more to do."""
    run("apply", "-f", write(SITE, *objects), "--no-wait")
    run("rollout", "resume", POOL)


def motds(hosts="abc"):
    return [Path(f"site/{host}/etc/motd").read_text() for host in hosts]


def orders(planned):
    return {pool["name"]: pool["order"] for pool in planned["pools"]}


def tomorrow():
    start = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(hours=12)
    return [{"start": f"{start:%H:%M}", "duration": "1h"}], f"{start:%Y-%m-%dT%H:%M:%SZ}"


def test_the_canaries_that_a_plan_names_get_the_change_and_soak():
    apply(*fleet(), motd("old"), motd("own", "20-a", hosts=["a"]))
    objects = *fleet(canary=1, soak="1h"), motd("new"), motd("own", "20-a", hosts=["a"])

    planned = plan(*objects)

    assert orders(planned)["workers"].items() >= {"canaries": ["b"], "soak": "1h"}.items()
    assert "first on b, which must stay healthy for 1h before any more follow" in planned["text"]
    begin(*objects)
    assert motds() == ["own", "new", "old"]
    back = plan(*fleet(canary=1, soak="1h"), motd("old"), objects[-1])
    assert orders(back)["workers"].items() >= {"canaries": [], "soak": None}.items()


def test_only_a_disruptive_change_is_said_to_wait_for_its_window():
    windows, opens = tomorrow()
    apply(*fleet(windows=windows), motd("old"))
    assert orders(plan(*fleet(windows=windows), motd("new")))["workers"]["windowOpens"] is None
    objects = *fleet(windows=windows), motd("new", restarts=True)

    planned = plan(*objects)

    assert orders(planned)["workers"]["windowOpens"] == opens
    assert f"waits for a maintenance window; the next opens at {opens}" in planned["text"]
    begin(*objects)
    assert (data("get", POOL)["status"]["waitingUntil"], motds()) == (opens, ["old"] * 3)


def test_windows_that_are_never_open_together_block_a_plan():
    weekend = [{"days": [day], "start": "02:00", "duration": "1h"} for day in ("Sat", "Sun")]
    stages = [{"name": "all", "pools": ["*"], "windows": weekend[:1]}]
    objects = *fleet(windows=weekend[1:]), resource("RolloutPolicy", "order", {"stages": stages})
    apply(*objects, motd("old"))

    assert "never open together" in plan(*objects, motd("new", restarts=True), expect=1)["text"]


def test_a_pool_waits_only_for_earlier_stages_that_share_the_change():
    stages = [
        {"name": "first", "pools": ["x-test"], "soak": "1h"},
        {"name": "second", "pools": ["edge"]},
        {"name": "last", "pools": ["*"], "maxConcurrent": 2},
    ]
    pools = *fleet(), *fleet("edge", "e"), *fleet("x-test", "t")
    apply(*pools, motd("old"))
    objects = *pools, resource("RolloutPolicy", "order", {"stages": stages})
    first, second = {"stage": "first", "soak": "1h"}, {"stage": "second", "soak": None}

    def waits(planned):
        return [(name, order["after"]) for name, order in orders(planned).items()]

    planned = plan(*objects, motd("new"))
    assert waits(planned) == [("x-test", []), ("edge", [first]), ("workers", [first, second])]
    assert "in stage last of rolloutpolicy/order, 2 pools at a time" in planned["text"]
    assert "waits until stage first has rolled it out and stayed Ready for 1h" in planned["text"]
    some = motd("some", "20-some", pools=["edge", "workers"])
    assert waits(plan(*objects, motd("old"), some)) == [("edge", []), ("workers", [second])]
    begin(*objects, motd("new"))
    assert motds("tea") == ["new", "old", "old"]


def test_a_plan_warns_of_an_earlier_stage_that_has_no_pool():
    stages = [{"name": "first", "pools": ["stagng"]}, {"name": "last", "pools": ["*"]}]
    apply(*fleet(), motd("old"))

    planned = plan(*fleet(), resource("RolloutPolicy", "order", {"stages": stages}), motd("new"))

    assert "stage first has no pool" in planned["warnings"][0]["message"]


@pytest.mark.parametrize("command", ["undo", "pause"])
def test_a_plan_knows_that_an_apply_leaves_a_rollout_commands_edit(command):
    for text in ("one", "two"):
        apply(*fleet(historyLimit=2), motd(text))
    run("rollout", command, POOL)
    before = motds()

    planned = plan(*fleet(historyLimit=2), motd("three"))

    assert [one["name"] for one in planned["objects"]] == ["10-corp"]
    assert "Plan: 1 object changed.\n" in planned["text"]
    assert ("Pinned" if command == "undo" else "paused") in planned["text"]
    run("apply", "-f", SITE, expect=1)
    assert motds() == before


def test_a_pin_in_the_files_is_planned_over_broken_layers_and_so_is_its_removal():
    for text in ("one", "two"):
        apply(*fleet(canary=1), motd(text))
    first = data("rollout", "history", POOL)["items"][1]["revision"]
    broken = layer("20-broken", trust={"system": ["absent"]})

    planned = plan(*fleet(canary=1, pin=first), motd("two"), broken, expect=1)

    (pool,) = planned["pools"]
    assert (pool["revision"]["after"], pool["order"]["canaries"]) == (first, [])
    assert [(one["after"], one["layer"]) for one in pool["diff"]] == [("one", None)]
    assert [one["reason"] for one in planned["warnings"]] == ["Pinned"]
    run("apply", "-f", SITE, expect=1)
    assert motds() == ["one"] * 3
    run("delete", "machineconfig/20-broken", expect=None)
    assert "file write on a, b, c" in plan(*fleet(canary=1), motd("two"))["text"]


def test_a_pinned_talos_pool_is_planned_on_its_kept_revision():
    def objects(swappiness, **rollout):
        pool = samples.pool(spec={"rollout": {"historyLimit": 2, **rollout}})
        return pool, samples.join_secret(), layer(sysctls={"vm.swappiness": swappiness})

    apply(*objects("1"))
    first = data("get", "nodepool/md0")["status"]["revision"]
    apply(*objects("2"))

    planned = plan(*objects("3", pin=first))

    assert [pool["revision"]["after"] for pool in planned["pools"]] == [first]
    assert [one["reason"] for one in planned["warnings"]] == ["Pinned"]


@pytest.mark.parametrize("wait", ["none", "paused", "stage"])
def test_a_host_that_moves_to_a_waiting_pool_is_shown_the_values_that_it_gets_at_once(wait):
    stages = [{"name": "first", "pools": ["edge"], "soak": "1h"}, {"name": "last", "pools": ["*"]}]
    policy = [resource("RolloutPolicy", "order", {"stages": stages})] * (wait == "stage")
    others = *fleet("edge", "e"), *fleet("spare", "s")[:1], motd("own", "20-own", pools=["spare"])
    apply(*fleet(hosts="a"), *others, fleet("spare", "s")[1], motd("old"))
    objects = *fleet(hosts="as", paused=wait == "paused"), *others, *policy, motd("new")

    (move,) = plan(*objects)["moves"]

    run("apply", "-f", SITE, "--no-wait")
    run("rollout", "resume", "nodepool/edge")
    given = "new" if wait == "none" else "old"
    assert [one["after"] for one in move["diff"]] == motds("s") == [given]


GOES_AHEAD = (
    "it will go ahead with the change to machineconfig/10-corp, "
    "which stage staging of rolloutpolicy/order holds back now"
)


def staged(*pools):
    stages = [{"name": "staging", "pools": list(pools)}, {"name": "rest", "pools": ["*"]}]
    return resource("RolloutPolicy", "order", {"stages": stages})


@pytest.fixture
def held_back():
    """Two stalled pools of the first stage keep a change from the workers."""

    def site(text, **rollout):
        first = *fleet("edge", "e", **rollout), *fleet("test", "t", **rollout)
        return *fleet(), *first, staged("edge", "test"), motd(text)

    apply(*site("old"))
    run("apply", "-f", write(SITE, *site("new", paused=True)), expect=1)


@pytest.mark.parametrize("last", ["nodepool/test", "rolloutpolicy/order"])
def test_delete_names_the_pools_that_will_then_go_ahead(held_back, last):
    assert "go ahead" not in run("delete", "nodepool/edge", "--yes").err
    with terminal("delete", last) as screen:
        screen.read_until("[y/N]")
        screen.type("n\n")
        assert screen.finish() == 1 and f"{POOL}: {GOES_AHEAD}" in screen.text
    assert motds() == ["old"] * 3

    assert f"{POOL}: {GOES_AHEAD}" in run("delete", last, "--yes").err

    run("wait", POOL)
    assert motds() == ["new"] * 3


def test_a_plan_and_a_pruning_apply_name_the_pools_that_will_then_go_ahead(held_back):
    def released(*objects):
        warnings = data("plan", "-f", write(SITE, *objects), "--prune", expect=None)["warnings"]
        return [one["name"] for one in warnings if GOES_AHEAD in one["message"]]

    policy, edge = staged("edge", "test"), fleet("edge", "e", paused=True)
    assert released(*fleet(), *edge, policy, motd("new")) == []
    assert released(*fleet(), motd("old")) == []
    assert released(*fleet(paused=True), policy, motd("new")) == []
    assert released(*fleet(), *edge, staged("other"), motd("new")) == ["workers"]
    assert released(*fleet(), policy, motd("new")) == ["workers"]
    with terminal("apply", "-f", SITE / "manifest.yaml", "--prune") as screen:
        screen.read_until("[y/N]")
        screen.type("n\n")
        assert screen.finish() == 1 and GOES_AHEAD in " ".join(screen.text.split())
    assert f"{POOL}: {GOES_AHEAD}" in run("apply", "-f", SITE / "manifest.yaml", "--prune").err
    assert motds() == ["new"] * 3
