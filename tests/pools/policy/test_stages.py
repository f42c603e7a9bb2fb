"""Stages and windows, through the real controllers."""

import asyncio
from base64 import b64encode
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import pytest

from nodesmith.api.conditions import full_name, inputs
from nodesmith.api.kinds import INSTALL_NAMESPACE, Key
from nodesmith.api.reasons import Reason
from nodesmith.api.rolloutpolicy import STAGE_ANSWER
from nodesmith.formats.duration import format_time, parse_time
from nodesmith.pools.controller import NodePoolController
from nodesmith.pools.policy.answer import waits_for_repair
from nodesmith.runtime.outcome import stalled
from nodesmith.runtime.status import next_status
from tests.harness import resource
from tests.pools.clusterapi.samples import ca_pem
from tests.pools.inplace.fleet import Fleet
from tests.pools.policy.estate import HOUR, layer, policy, pool, simulated, stage
from tests.simulation.connection import Weather

STAGED = policy(stage("staging", soak="1h"), stage("prod"))
POOLS = pool("a", "staging"), pool("b", "prod")
RESTARTS = {"onChange": {"restart": ["app"]}}


@pytest.fixture
def seed():
    return 0


def window(opens, duration="1h"):
    return {"start": format_time(opens)[11:16], "duration": duration}


def hours_on(estate, hours):
    return estate.now // HOUR * HOUR + hours * HOUR


@simulated
async def test_a_shared_change_soaks_in_one_stage_before_the_next_takes_it(estate):
    await estate.found(STAGED, *POOLS)
    assert estate.policy_says()[:2] == ("Ready", "RolledOut")

    await estate.apply(layer("two"))

    until = estate.get("b")["status"]["waitingUntil"]
    assert estate.changed == {"a"}
    assert estate.says("b")[:2] == ("Reconciling", "WaitingForStage")
    assert f"rolloutpolicy/fleet soaks machineconfig/base until {until}" in estate.says("b").message
    assert estate.policy_says()[:2] == ("Reconciling", "Soaking")
    assert estate.get("fleet", "RolloutPolicy")["status"]["stages"] == [
        {"name": "staging", "pools": 1, "ready": 1, "waiting": 0, "soakUntil": until},
        {"name": "prod", "pools": 1, "ready": 0, "waiting": 1},
    ]
    work = len(estate.world.writes), len(estate.world.reports)
    await asyncio.sleep(parse_time(until) - estate.now - 1)
    assert (len(estate.world.writes), len(estate.world.reports)) == work

    await asyncio.sleep(60)
    assert 0 < estate.began("b") - estate.ended("a") - HOUR < 10
    assert estate.says("b").state == estate.policy_says().state == "Ready"
    assert STAGE_ANSWER not in estate.get("b")["metadata"].get("annotations", {})


@simulated
async def test_a_change_that_no_earlier_pool_shares_is_not_held(estate):
    await estate.found(STAGED, *POOLS)
    estate.failing.add("a")
    await estate.apply(layer("bad", "own", "a"))

    await estate.apply(layer("mine", "own", "b"), layer("yours", "extra", pools=["b"]))

    assert estate.says("a").state == "Stalled"
    assert estate.says("b").state == "Ready" and "b" in estate.changed
    assert estate.policy_says().state == "Ready"


@simulated
async def test_a_failure_holds_every_later_stage_until_it_is_reverted(estate):
    stages = stage("staging"), stage("empty"), stage("prod")
    await estate.found(policy(*stages), *POOLS)
    estate.failing.add("a")

    await estate.apply(layer("bad"), wait=HOUR)

    assert estate.changed == {"a"}
    assert "a pool in stage staging of rolloutpolicy/fleet is stalled" in estate.says("b").message
    assert estate.policy_says()[:2] == ("Stalled", "PoolStalled")
    status = estate.get("fleet", "RolloutPolicy")["status"]
    assert (status["stage"], status["cause"]["subject"]) == ("staging", "Host/a/a-0")
    open_to_all, empty = status["warnings"]
    assert "any tenant can put a pool into stage staging" in open_to_all
    assert "stage empty has no pool with machines" in empty

    await estate.apply(layer("one"))
    assert estate.changed == {"a"} and estate.policy_says().state == "Ready"


@simulated
async def test_a_failure_after_the_soak_stops_a_stage_that_has_begun(estate):
    await estate.found(policy(stage("staging"), stage("prod")), *POOLS, hosts=6)
    await estate.apply(layer("two"), wait=0)
    while "b" not in estate.changed:
        await asyncio.sleep(1)

    await estate.apply(layer(None, "broken", "a", secret={"name": "absent", "key": "k"}))

    assert estate.says("b").reason == "WaitingForStage"
    assert estate.get("b")["status"]["updated"] == 1


@simulated
async def test_a_soak_that_ran_out_with_no_operator_ends_only_on_new_evidence(estate):
    await estate.found(STAGED, *POOLS)
    await estate.apply(layer("two"))
    await estate.stop()
    await asyncio.sleep(2 * HOUR)
    restarted = estate.now

    await estate.restart()
    await asyncio.sleep(60)

    assert estate.began("b") >= restarted + 2


@simulated
async def test_a_relapse_starts_the_soak_again(estate):
    await estate.found(STAGED, *POOLS)
    await estate.apply(layer("two"), wait=HOUR / 2)
    broken = layer(None, "broken", "a", secret={"name": "absent", "key": "k"})
    await estate.apply(broken)
    cured = estate.now

    await estate.delete(broken, wait=2 * HOUR)

    assert estate.began("b") > cured + HOUR


@pytest.mark.parametrize("edit", ["layer", "new layer", "deleted layer", "secret"])
def test_a_ready_pool_that_has_not_noticed_the_edit_releases_nothing(edit, tmp_path, monkeypatch):
    def secret(value):
        data = {"k": b64encode(value).decode()}
        return resource("Secret", "token", namespace=INSTALL_NAMESPACE, data=data)

    reconcile, noticing = NodePoolController.reconcile, asyncio.Event()

    async def lagging(self, subject, run):
        if subject.name == "a":
            await noticing.wait()
        return await reconcile(self, subject, run)

    async def scenario(estate):
        noticing.set()
        token = layer(None, "token", secret={"name": "token", "key": "k"})
        await estate.found(STAGED, *POOLS, token, secret(b"old"))
        noticing.clear()
        edits = {"layer": layer("two"), "new layer": layer("x", "new"), "secret": secret(b"new")}
        await (estate.apply(edits[edit]) if edit in edits else estate.delete(token))
        await asyncio.sleep(2 * HOUR)
        assert estate.says("a").state == "Ready" and not estate.changed

        noticing.set()
        await asyncio.sleep(2 * HOUR)
        assert estate.began("b") > estate.ended("a") + HOUR

    monkeypatch.setattr(NodePoolController, "reconcile", lagging)
    simulated(scenario)(tmp_path, 0)


@simulated
async def test_a_second_edit_does_not_ride_on_the_soak_of_the_first(estate):
    await estate.found(STAGED, *POOLS)
    await estate.apply(layer("two"), wait=HOUR - 60)

    await estate.apply(layer("three"), wait=2 * HOUR)

    assert estate.began("b") > estate.ended("a") + HOUR


@simulated
async def test_a_soak_under_a_layer_that_overrode_the_edit_proves_nothing(estate):
    await estate.found(STAGED, *POOLS)
    override = layer("override", "later", path="/etc/base")
    await estate.apply(pool("b", "prod", paused=True), layer("two"), override, wait=2 * HOUR)
    await estate.delete(override, wait=0)

    await estate.apply(pool("b", "prod"), wait=2 * HOUR)

    assert estate.began("b") > estate.ended("a") + HOUR


@simulated
async def test_two_pools_that_each_have_a_turn_take_a_shared_edit_one_at_a_time(estate):
    await estate.found(
        policy(stage("prod", maxConcurrent=1)), *POOLS[1:], pool("a", "prod"), hosts=6
    )
    await estate.apply(layer("x", "own", "a"), layer("x", "own", "b"), wait=8)
    assert estate.changed == {"a", "b"}
    estate.given.clear()

    await estate.apply(layer("two"), wait=20)

    assert len(estate.changed) == 1
    await asyncio.sleep(120)
    assert estate.policy_says().state == estate.says("a").state == estate.says("b").state == "Ready"


@simulated
async def test_a_policy_that_arrives_with_an_edit_orders_that_edit(estate):
    await estate.found(*POOLS)
    await estate.apply(STAGED, layer("two"))
    assert estate.changed == {"a"}

    await estate.delete(STAGED)
    assert estate.says("b").state == "Ready" and "stage" not in estate.get("b")["status"]


@pytest.mark.parametrize("hold", ["paused", "pin", "windows"])
def test_a_policy_that_arrives_while_an_edit_is_held_orders_that_edit(hold, tmp_path):
    async def test(estate):
        await estate.found(*POOLS)
        holds = {
            "paused": True,
            "pin": estate.get("b")["status"]["revision"],
            "windows": [window(hours_on(estate, 5))],
        }
        await estate.apply(pool("b", "prod", **{hold: holds[hold]}), layer("two", **RESTARTS))

        await estate.apply(STAGED)
        assert estate.policy_says().state != "Ready"
        await estate.apply(*POOLS)
        assert estate.changed == {"a"} and estate.says("b").reason == "WaitingForStage"

        await asyncio.sleep(HOUR)
        assert estate.says("b").state == estate.policy_says().state == "Ready"

    simulated(test)(tmp_path, 0)


@simulated
async def test_a_layer_that_leaves_only_a_later_pool_does_not_wait_for_ever(estate):
    await estate.found(STAGED, *POOLS)

    await estate.apply(layer("one", pools=["a"]))

    assert estate.changed == {"b"}
    assert full_name(Key.of(layer("one"))) not in inputs(estate.get("b"))


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_order_and_max_concurrent_hold_through_faults_and_restarts(estate):
    stages = stage("staging", soak="2m"), stage("prod", maxConcurrent=2)
    await estate.found(policy(*stages), pool("a", "staging"), *(pool(n, "prod") for n in "bcdef"))
    estate.weather = Weather(unavailable=0.05, conflict=0.05, lost_reply=0.05, lag=0.3, relist=0.05)

    await estate.apply(layer("two"), wait=0)
    for _ in range(12):
        await asyncio.sleep(estate.chance.uniform(0, 40))
        await estate.restart()
    estate.weather = Weather()
    await asyncio.sleep(600)

    assert estate.changed == set("abcdef") and estate.policy_says().state == "Ready"
    assert min(map(estate.began, "bcdef")) > estate.ended("a") + 120
    for three in combinations("bcdef", 3):
        assert max(map(estate.began, three)) >= min(map(estate.ended, three))


@simulated
async def test_a_paused_or_invalid_pool_takes_no_turn(estate):
    pools = [pool(name, "prod") for name in "abc"]
    await estate.found(policy(stage("prod", maxConcurrent=1)), *pools)
    broken = layer(None, "broken", "b", secret={"name": "absent", "key": "k"})

    await estate.apply(layer("two"), wait=2)
    await estate.apply(pool("a", "prod", paused=True), broken)

    assert estate.says("c").state == "Ready" and "c" in estate.changed


@pytest.mark.parametrize("home", [INSTALL_NAMESPACE, "tenant"])
def test_a_failed_pool_keeps_its_turn_unless_it_is_a_tenants(home, tmp_path):
    async def scenario(estate):
        pools = [pool(name, "prod", home) for name in "abc"]
        await estate.found(policy(stage("prod", maxConcurrent=1)), *pools)
        estate.failing.update("abc")

        await estate.apply(layer("bad"), wait=600)

        assert len(estate.changed) == (3 if home == "tenant" else 1)
        assert all(waits_for_repair(estate.get(name)) for name in set("abc") - estate.changed)
        assert estate.policy_says()[:2] == ("Stalled", "PoolStalled")

    simulated(scenario)(tmp_path, 0)


@simulated
async def test_a_layer_for_one_host_of_a_later_pool_does_not_wait_for_ever(estate):
    await estate.found(policy(stage("staging"), stage("prod")), *POOLS)
    special = layer("special", "special")

    await estate.apply(special | {"spec": special["spec"] | {"hosts": ["b-1"]}})

    assert estate.changed == {"b"} and estate.policy_says().state == "Ready"


@simulated
async def test_a_held_pool_is_not_woken_by_the_progress_of_others(estate):
    async def passes_of_the_last(number):
        others = [pool(f"p{n:02}", "prod") for n in range(number)]
        await estate.found(policy(stage("prod", maxConcurrent=1)), *others, hosts=1)
        await estate.apply(layer(f"for {number}"), wait=3)
        last = Key.of(max(others, key=lambda one: estate.says(Key.of(one).name).reason))
        estate.world.reports.clear()
        await asyncio.sleep(HOUR)
        assert len(estate.changed) == number
        return sum(report.key == last for report in estate.world.reports)

    assert await passes_of_the_last(30) < 15


@simulated
async def test_a_tenants_policy_neither_holds_nor_releases_the_pools_of_others(estate):
    await estate.found(*POOLS)
    grasping = policy(stage("staging", soak="1h"), stage("prod"), name="mine", namespace="a")
    await estate.apply(grasping, layer("two"))
    assert estate.changed == {"a", "b"}
    assert estate.policy_says("mine")[:2] == ("Stalled", "InvalidConfig")

    lenient = policy(stage("prod"), name="aaa", namespace="b", namespaces=())
    await estate.apply(STAGED, lenient, wait=2 * HOUR)
    await estate.apply(layer("three"))
    assert estate.says("b").reason == "WaitingForStage"
    assert estate.policy_says("aaa")[:2] == ("Stalled", "PoolConflict")


@simulated
async def test_a_tenant_cannot_label_its_way_into_a_stage_that_names_its_namespaces(estate):
    rest = {"name": "prod", "poolSelector": {}}
    stages = stage("staging", namespaces=["a"]), rest
    await estate.found(policy(*stages), *POOLS, pool("intruder", "staging"))

    await estate.apply(pool("intruder", "staging", paused=True), layer("two"))

    assert estate.changed == {"a", "b"}


@simulated
async def test_an_invalid_policy_holds_changes_and_says_so(estate):
    await estate.found(STAGED, *POOLS)
    nowhere = {"start": "02:00", "duration": "1h", "timeZone": "Europe/Atlantis"}
    await estate.apply(policy(stage("staging"), stage("prod", windows=[nowhere])))
    assert estate.says("a").state == "Ready"

    await estate.apply(layer("two"))

    assert not estate.changed
    assert estate.get("a")["status"]["cause"]["subject"].startswith("RolloutPolicy/")
    assert "'Europe/Atlantis' is not a time zone" in estate.policy_says().message


@simulated
async def test_only_a_disruptive_change_waits_for_the_window(estate):
    opens = hours_on(estate, 5)
    await estate.found(pool("a", "prod", windows=[window(opens)]), layer("x", "app", **RESTARTS))
    await estate.apply(layer("two"))
    assert estate.says("a").state == "Ready" and estate.changed == {"a"}
    estate.given.clear()

    await estate.apply(layer("y", "app", **RESTARTS))

    assert estate.says("a")[:2] == ("Reconciling", "WaitingForWindow")
    assert estate.get("a")["status"]["waitingUntil"] == format_time(opens)
    assert format_time(opens) in estate.get("a")["status"]["cause"]["seen"]
    passes = len(estate.world.reports)
    await asyncio.sleep(opens - estate.now - 1)
    assert len(estate.world.reports) == passes
    await asyncio.sleep(60)
    assert opens <= estate.began("a") < opens + 2 and estate.says("a").state == "Ready"


@pytest.mark.parametrize("hold", ["WaitingForWindow", "WaitingForStage", "Soaking"])
@pytest.mark.parametrize("per_host", [False, True])
def test_a_host_that_missed_a_withdrawal_makes_no_later_edit_urgent(hold, per_host, tmp_path):
    async def test(estate):
        own = {"WaitingForWindow": {"windows": [window(hours_on(estate, 5))]}}.get(hold, {})
        own |= {"soak": "30m"} if hold == "Soaking" else {}
        bundle = {"sources": [{"inline": ca_pem("Old Root")}]}
        for_one = layer("x", "own", "b", ["b"])
        for_one["spec"]["hosts"] = ["b-1"]
        await estate.found(
            resource("TrustBundle", "old", bundle, namespace="b"),
            *([for_one] if per_host else []),
            *([STAGED, POOLS[0]] if hold == "WaitingForStage" else []),
            pool("b", "prod", maxUnavailable=3, **own),
            hosts=4,
        )
        dead = estate.get("b-3", "Host")
        silence = replace(stalled(Reason.AGENT_SILENT, "no heartbeat", "start it"), unknown=True)
        status = dead["status"] | next_status(dead, silence, {}, estate.now)
        await estate.server.write_status(Key.of(dead), status, uid=dead["metadata"]["uid"])
        distrust = {"pools": ["b"], "trust": {"distrust": ["old"]}}
        await estate.apply(resource("MachineConfig", "trust", distrust, namespace="b"))
        assert len(estate.given) == 3 and estate.says("b").reason == "AgentSilent"
        estate.given.clear()

        await estate.apply(layer("two", **RESTARTS))

        assert estate.says("b").reason == hold
        assert [name for _, name in estate.given].count("b") == (hold == "Soaking")
        withdrawn = estate.get("b-2", "Host")["spec"]["desiredRevision"]
        estate.given.clear()

        await Fleet(SimpleNamespace(store=estate.server), "b").report("b-3")
        await asyncio.sleep(60)

        assert estate.says("b").reason == hold and len(estate.given) == 1
        assert estate.get("b-3", "Host")["status"]["revision"] == withdrawn

    simulated(test)(tmp_path, 0)


@simulated
async def test_a_restart_that_only_the_host_knows_of_waits_for_the_window(estate):
    await estate.found(pool("a", "prod", windows=[window(hours_on(estate, 5))]), hosts=1)
    host = estate.get("a-0", "Host")
    told = {**host["status"], "sideEffects": {"mirrors": ["restart containerd.service"]}}
    await estate.server.write_status(Key.of(host), told, uid=host["metadata"]["uid"])
    mirrored = layer("one")
    mirrored["spec"]["mirrors"] = {"docker.io": ["https://mirror.example"]}

    await estate.apply(mirrored)

    assert estate.says("a").reason == "WaitingForWindow" and not estate.changed


@simulated
async def test_a_host_that_has_begun_finishes_after_the_window_and_the_rest_wait(estate):
    opens = hours_on(estate, 5)
    await estate.found(pool("a", "prod", windows=[window(opens)]))
    await asyncio.sleep(opens + HOUR - 2 - estate.now)

    await estate.apply(layer("two", **RESTARTS))

    status = estate.get("a")["status"]
    assert (status["ready"], status["waitingUntil"]) == (1, format_time(opens + 24 * HOUR))


@simulated
async def test_a_pool_waits_until_its_own_window_and_its_stages_are_both_open(estate):
    opens = hours_on(estate, 5)
    stages = [stage("prod", windows=[window(opens, "2h")], maxConcurrent=1)]
    late, never = ([window(opens + hours * HOUR)] for hours in (1, 3))
    pools = pool("a", "prod", windows=late), pool("b", "prod"), pool("c", "prod", windows=never)
    await estate.found(policy(*stages), *pools)

    await estate.apply(layer("two", **RESTARTS), wait=6 * HOUR)

    assert opens <= estate.began("b") < opens + 5
    assert opens + HOUR <= estate.began("a") < opens + HOUR + 5
    assert estate.says("c")[:2] == ("Stalled", "InvalidConfig")
    assert "never open together" in estate.says("c").message


@simulated
async def test_a_withdrawal_keeps_to_the_canary_in_a_pool_with_layers_for_some_hosts(estate):
    for_one = layer("x", "own", "b", ["b"])
    for_one["spec"]["hosts"] = ["b-1"]
    old = resource("TrustBundle", "old", {"sources": [{"inline": ca_pem("Old")}]}, namespace="b")
    await estate.found(old, for_one, pool("b", "prod", canary=1, maxUnavailable=4), hosts=4)

    distrust = {"pools": ["b"], "trust": {"distrust": ["old"]}}
    await estate.apply(resource("MachineConfig", "trust", distrust, namespace="b"), wait=3)

    assert len(estate.given) == 1
    await asyncio.sleep(60)
    assert estate.says("b").reason == "RolledOut"


@pytest.mark.parametrize("meanwhile", ["edit", "joiner"])
def test_a_withdrawal_that_is_under_way_keeps_the_root_that_comes_with_it(meanwhile, tmp_path):
    def trust(**fields):
        return resource("MachineConfig", "trust", {"pools": ["b"], "trust": fields}, namespace="b")

    async def test(estate):
        old, new = (
            resource("TrustBundle", name, {"sources": [{"inline": ca_pem(name)}]}, namespace="b")
            for name in ("old", "new")
        )
        own = {"windows": [window(hours_on(estate, 9))]}
        await estate.found(old, new, trust(system=["old"]), pool("b", "prod", **own), hosts=4)
        both = trust(system=["new"], distrust=["old"]), layer("two", **RESTARTS)
        await estate.apply(*both, wait=2)
        await estate.apply(pool("b", "prod", paused=True, **own))
        assert len(estate.given) == 1

        joiner = resource("Host", "b-4", {}, namespace="b", labels={"pool": "b"})
        await estate.apply(joiner if meanwhile == "joiner" else layer("three", **RESTARTS))
        await estate.apply(pool("b", "prod", **own))

        running = {estate.get(f"b-{n}", "Host")["status"]["revision"] for n in range(4)}
        assert running == {estate.get("b")["status"]["revision"]}

    simulated(test)(tmp_path, 0)


@pytest.mark.parametrize("way_back", ["revert", "RollBack", "revert, and a held edit"])
def test_a_host_that_a_change_killed_keeps_no_new_host_from_its_config(way_back, tmp_path):
    async def test(estate):
        own = {"onFailure": "RollBack"} if way_back == "RollBack" else {}
        await estate.found(pool("a", "prod", windows=[window(hours_on(estate, 9))], **own))
        good = estate.get("a")["status"]["revision"]
        estate.dead.add("a-0")
        await estate.apply(layer("fatal"))
        dead = estate.get("a-0", "Host")
        silence = replace(stalled(Reason.AGENT_SILENT, "no heartbeat", "start it"), unknown=True)
        status = dead["status"] | next_status(dead, silence, {}, estate.now)
        await estate.server.write_status(Key.of(dead), status, uid=dead["metadata"]["uid"])
        await estate.apply(layer("fatal" if own else "one"), wait=900 if own else 60)
        assert estate.get("a")["status"]["revision"] == good
        if "held" in way_back:
            await estate.apply(layer("later", **RESTARTS))

        await estate.apply(resource("Host", "new", {}, namespace="a", labels={"pool": "a"}))

        assert not estate.get("new", "Host")["spec"].get("desiredRevision")  # a-0 may be rebooting
        await asyncio.sleep(900)
        assert estate.get("new", "Host")["spec"].get("desiredRevision") == good

    simulated(test)(tmp_path, 0)
