"""Canaries, going back and per-host layers, with real agents on directories, in virtual time."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest

from nodesmith.agent import controllers as agent
from nodesmith.api.conditions import State, cause_of, health
from nodesmith.api.kinds import HOST, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.rollout import AWAITED_POOL
from nodesmith.config.layerstatus import LayerController
from nodesmith.explain.settling import Settling
from nodesmith.formats.duration import parse_time
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.pools import controllers as pools
from nodesmith.pools.answers import SettingsChange
from nodesmith.pools.driver import Drivers
from nodesmith.pools.inplace.preview import preview_pool
from nodesmith.pools.rollout_pass import RolloutPass
from nodesmith.runtime.outcome import ready, stalled
from nodesmith.runtime.status import next_status
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import LiveReader, Overlay
from tests.harness import eventually, resource, running
from tests.pools.clusterapi.samples import ca_pem
from tests.pools.inplace.fleet import WORKER, Fleet
from tests.simulation.clock import in_virtual_time
from tests.simulation.server import Server


class Site(Fleet):
    def __init__(self, directory):
        self.directory, self.namespace = directory, "default"
        self.store = Server(directory / "state", cluster=False)

    @property
    def now(self):
        return asyncio.get_running_loop().wall_time()

    @asynccontextmanager
    async def runner(self):
        agents = agent.local_controllers(self.directory)
        controllers = [*pools.local_controllers(), LayerController(), *agents]
        async with running(self.store, controllers, clock=lambda: self.now) as self.world:
            yield

    def machine(self, name, **labels):
        spec = {"root": str(self.directory / name)}
        return resource("Host", name, spec, labels=WORKER | labels)

    def own(self, name, text, **reach):
        return self.layer(name, files=[{"path": "/etc/motd", "content": text}], **reach)

    def motds(self):
        return {path.parts[-3]: path.read_text() for path in self.directory.glob("*/etc/motd")}

    def breaking(self, *hosts):
        """A layer that cannot be applied on these hosts."""
        for name in hosts:
            (self.directory / name / "etc/app.conf").mkdir(parents=True)
        return self.layer("20-bad", files=[{"path": "/etc/app.conf", "content": "x"}])

    async def begin(self, *objects, **rollout):
        hosts = map(self.machine, "abc")
        await self.world.apply(*hosts, self.motd("one"), *objects, self.pool(historyLimit=5))
        first = await self.rolled_out()
        await self.world.apply(self.pool(**{"historyLimit": 5} | rollout))
        await self.rolled_out()
        return first

    async def cause(self):
        return cause_of(await self.store.get(Key.of(self.pool())))


def on_a_site(test):
    @functools.wraps(test)
    def run(site):
        in_virtual_time(test(site))

    return run


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@on_a_site
async def test_the_rest_follow_a_canary_after_its_soak_which_costs_no_write(site):
    async with site.runner():
        first = await site.begin(canary=1, soak="2m", maxUnavailable=3)
        await site.world.apply(site.motd("two"))
        status = await site.until("Reconciling", "Soaking")
        ends = parse_time(status["waitingUntil"])
        assert f"a must stay healthy until {status['waitingUntil']}" in status["cause"]["seen"]
        assert ends - site.now == pytest.approx(120, abs=2)

        await asyncio.sleep(2)
        site.world.writes.clear(), site.world.reports.clear()
        await asyncio.sleep(ends - site.now - 1)
        assert site.motds() == {"a": "two", "b": "one", "c": "one"}
        assert site.world.writes == []
        assert "NodePoolController" not in {report.controller for report in site.world.reports}

        await asyncio.sleep(5)
        assert site.motds() == dict.fromkeys("abc", "two")
        status = await site.until("Ready", "RolledOut", past=first)
        assert status["lastGoodRevision"] == status["revision"]
        assert {"soak", "waitingUntil"}.isdisjoint(status)


@on_a_site
async def test_a_soak_goes_on_after_a_restart_and_starts_again_after_a_relapse(site):
    async with site.runner():
        await site.begin(soak="2m")
        await site.world.apply(site.motd("two"))
        until = (await site.until("Reconciling", "Soaking"))["waitingUntil"]
    await asyncio.sleep(30)
    async with site.runner():
        await asyncio.sleep(30)
        assert site.world.writes == []

        (site.directory / "a/etc/motd").write_text("by hand")
        await asyncio.sleep(parse_time(until) - site.now + 10)
        later = (await site.until("Reconciling", "Soaking"))["waitingUntil"]
        assert parse_time(later) >= parse_time(until) + 59
        assert site.motds() == {"a": "two", "b": "one", "c": "one"}


@on_a_site
async def test_a_failure_rolls_every_host_back_and_is_not_tried_again_until_an_edit(site):
    async with site.runner():
        first = await site.begin(onFailure="RollBack")
        await site.world.apply(site.breaking("b"), site.motd("two"))
        status = await site.until("Stalled", "RolledBack", says="3 of 3 hosts")
        assert site.motds() == dict.fromkeys("abc", "one")
        assert [one["result"] for one in status["history"]] == ["Good", "Failed"]
        cause = await site.cause()
        assert cause.subject.name == "b" and "/etc/app.conf" in cause.seen
        # `apply` returns at the first Stalled, so the way back must not look like one.
        seen = site.world.history(site.pool())
        assert {one.reason for one in seen if one.state is State.STALLED} == {"RolledBack"}
        await site.world.idle()
    async with site.runner():
        await asyncio.sleep(90)
        assert not [key for _, key in site.world.writes if key.kind != Key.of(site.motd("")).kind]
        await site.store.delete(Key.of(site.layer("20-bad")))
        assert "rolledBack" not in await site.until("Ready", "RolledOut", past=first)
        assert site.motds() == dict.fromkeys("abc", "two")


@on_a_site
async def test_a_first_rollout_has_nothing_to_go_back_to_and_halts(site):
    async with site.runner():
        pool = site.pool(onFailure="RollBack")
        await site.world.apply(site.machine("a"), site.breaking("a"), pool)
        await site.until("Stalled", "ApplyFailed", says="no good revision to go back to")


@on_a_site
async def test_a_pin_goes_out_without_a_soak_even_if_the_layers_are_broken(site):
    async with site.runner():
        first = await site.begin()
        await site.world.apply(site.motd("two"))
        await site.rolled_out(past=first)
        began, broken = site.now, site.layer("20-broken", trust={"system": ["absent"]})
        await site.world.apply(broken, site.pool(pin=first, soak="1h"))
        await site.until("Stalled", "Pinned", says="cannot be rendered (InputMissing)")
        assert site.motds() == dict.fromkeys("abc", "one") and site.now < began + 60

        await site.store.delete(Key.of(broken))
        await site.world.apply(site.motd("one"))
        assert await site.rolled_out() == first


@on_a_site
async def test_a_pin_that_names_no_kept_revision_lists_those_that_are(site):
    async with site.runner():
        first = await site.begin()
        await site.world.apply(site.motd("two"), site.pool(pin="rendered-workers-0"))
        await site.until("Stalled", "InputMissing", says=f"pin to one of {first}")
        assert site.motds() == dict.fromkeys("abc", "one")


@pytest.mark.parametrize("why", ["paused", "failed", "soaking", "broken"])
def test_a_late_joiner_gets_the_last_good_revision(site, why):
    async def test(site):
        async with site.runner():
            first = await site.begin(paused=why == "paused", soak="1h")
            extra = {
                "failed": lambda: [site.breaking("a")],
                "broken": lambda: [site.layer("20-broken", trust={"system": ["absent"]})],
            }
            await site.world.apply(site.motd("two"), *extra.get(why, list)())
            await asyncio.sleep(10)
            reason = (await site.cause()).reason
            await site.world.apply(site.machine("d"))
            await asyncio.sleep(10)
            host = await site.host("d")
            assert (health(host).state, host["status"]["revision"]) == (State.READY, first)
            assert site.motds()["d"] == "one" and (await site.cause()).reason == reason

    on_a_site(test)(site)


@on_a_site
async def test_a_host_is_never_ready_without_the_config_that_a_pool_owes_it(site):
    async with site.runner():
        host = site.machine("a")
        await site.world.apply(host, site.motd("one"), site.pool(paused=True))
        assert "why nodepool/workers" in cause_of(await site.world.waiting(host, "Unassigned")).fix
        await site.until("Stalled", "Paused")
        [seen] = await Settling(site.store, [Key.of(host)], "default", {}).look()
        assert seen.settled and seen.health.state is State.STALLED

        await site.store.delete(Key.of(site.pool()))
        await site.world.ready(host, "Unassigned")
        await site.world.apply(site.pool())
        await site.rolled_out()
        assert AWAITED_POOL not in (await site.host("a"))["metadata"].get("annotations", {})


@on_a_site
async def test_a_plan_without_secrets_admits_that_it_cannot_judge_a_per_host_edit(site):
    async def estimate(*edits):
        reader = Overlay(edits, LiveReader(site.store))
        pool = await reader.get(NodePool, "default", "workers")
        unchanged = SettingsChange(NodeConfig(), NodeConfig(), differs=False)
        return await Drivers().of(pool).estimate(reader, pool, pool, unchanged)

    async with site.runner():
        await site.begin(site.own("20-b", "mine", hosts=["b"]))
        assert (await estimate()).hosts == {}
        with pytest.raises(Forbidden):
            await estimate(site.own("20-b", "other", hosts=["b"]))


def bundles():
    spec = {"sources": [{"inline": ca_pem("Old Root")}]}
    return [resource("TrustBundle", "old", spec)]


def trusting(site):
    line = ca_pem("Old Root").splitlines()[2]
    files = (path for path in site.directory.glob("?/usr/local/share/**/*") if path.is_file())
    return {path.relative_to(site.directory).parts[0] for path in files if line in path.read_text()}


@on_a_site
async def test_a_withdrawal_does_not_soak_and_no_pin_brings_the_root_back(site):
    async with site.runner():
        trust = site.layer("20-trust", trust={"system": ["old"]})
        first = await site.begin(*bundles(), trust, soak="1h")
        assert trusting(site) == set("abc")
        await site.world.apply(
            site.layer("20-trust", trust={"distrust": ["old"]}), site.motd("two")
        )
        await asyncio.sleep(30)
        assert trusting(site) == set()

        await site.store.delete(Key.of(trust))  # only the history tells of the withdrawal now
        await site.world.apply(site.pool(pin=first))
        status = await site.until("Stalled", "Pinned", says="3 of 3")
        assert site.motds() == dict.fromkeys("abc", "one") and trusting(site) == set()
        await asyncio.sleep(90)
        assert (await site.until("Stalled", "Pinned"))["history"] == status["history"]


@on_a_site
async def test_a_roll_back_keeps_the_withdrawal_that_came_with_the_failure(site):
    async with site.runner():
        trust = site.layer("20-trust", trust={"system": ["old"]})
        await site.begin(*bundles(), trust, onFailure="RollBack")
        withdrawal = site.layer("20-trust", trust={"distrust": ["old"]})
        await site.world.apply(withdrawal, site.breaking("a"), site.motd("two"))
        await site.until("Stalled", "RolledBack", says="3 of 3")
        assert site.motds() == dict.fromkeys("abc", "one") and trusting(site) == set()


@on_a_site
async def test_a_withdrawal_for_one_host_reaches_it_in_a_pinned_pool_and_no_other(site):
    async with site.runner():
        first = await site.begin(*bundles(), site.layer("20-trust", trust={"system": ["old"]}))
        only_b = {"hosts": ["b"], "remove": {"system": ["old"]}, "trust": {"distrust": ["old"]}}
        await site.world.apply(site.pool(pin=first), site.layer("30-b", **only_b), site.motd("two"))
        await site.until("Stalled", "Pinned", says="3 of 3")
        assert site.motds() == dict.fromkeys("abc", "one") and trusting(site) == set("ac")


@on_a_site
async def test_hosts_with_equal_config_share_a_revision_and_an_edit_touches_only_its_own(site):
    async with site.runner():
        first = await site.begin()
        gpus = site.own("30-gpu", "gpu", hostSelector={"matchLabels": {"gpu": "yes"}})
        layers = site.own("05-early", "lost", hosts=["a"]), site.own("20-b", "gpu", hosts=["b*"])
        await site.world.apply(*layers, gpus, site.machine("c", gpu="yes"))
        second = await site.rolled_out(past=first)
        desired = await site.desired()
        assert site.motds() == {"a": "one", "b": "gpu", "c": "gpu"}
        assert desired["a"] == first != desired["b"] == desired["c"]

        edit = site.own("20-b", "mine", hosts=["b*"])
        reader = Overlay([edit], LiveReader(site.store))
        pool = await reader.get(NodePool, "default", "workers")
        preview = await preview_pool(reader, pool, cluster=False)
        await site.world.idle()
        site.world.writes.clear()
        await site.world.apply(edit)
        assert await site.rolled_out(past=second) == preview.revision
        assert {key.name for _, key in site.world.writes if key.kind == HOST} == {"b"}
        assert list(preview.machines.hosts) == ["b"]

        await site.world.apply(site.machine("a", gpu="yes"), site.machine("d", gpu="yes"))
        await eventually(lambda: site.motds() == dict.fromkeys("acd", "gpu") | {"b": "mine"})
        assert await site.rolled_out(says="4 of 4") == preview.revision


@on_a_site
async def test_a_kept_revision_gives_each_host_its_own_part_and_goes_with_them(site):
    async with site.runner():
        gpus = site.own("30-gpu", "gpu", hostSelector={"matchLabels": {"gpu": "yes"}})
        first = await site.begin(site.own("20-b", "mine", hosts=["b"]), gpus)
        for layer in ("20-b", "30-gpu"):
            await site.store.delete(Key.of(site.layer(layer)))
        await site.world.apply(site.motd("two"))
        await eventually(lambda: site.motds() == dict.fromkeys("abc", "two"))
        second = await site.rolled_out()
    async with site.runner():
        await site.world.apply(site.pool(pin=first), site.machine("d", gpu="yes"))
        await site.until("Stalled", "Pinned", says="4 of 4")
        assert site.motds() == {"a": "one", "b": "mine", "c": "one", "d": "gpu"}

        await site.world.apply(site.pool())
        await site.rolled_out()
        assert await site.revisions() == {second}


@on_a_site
async def test_a_revision_lists_a_hosts_part_only_once_that_is_stored_whole(site):
    """Or a pool that was stopped in between would send a new host to a part with no Secret."""
    stored_when_listed = {}

    def note_parts(_, revision):
        marks = revision["metadata"].get("annotations", {}) if revision else {}
        if listed := marks.get("nodesmith.dev/host-revisions"):
            for part in json.loads(listed)["revisions"].values():
                stored_when_listed.setdefault(
                    part, ("default", part) in site.store.objects["Secret"]
                )

    site.store.listeners["RenderedConfig"].append(note_parts)
    token = {"path": "/etc/token", "secret": {"name": "token", "key": "value"}}
    secret = resource("Secret", "token", data={"value": "eA=="})
    async with site.runner():
        own = site.own("20-d", "mine", hosts=["d"])
        await site.begin(secret, site.layer("15-token", files=[token]), own)
        await site.world.apply(site.machine("d"))
        await site.rolled_out(says="4 of 4")
    assert list(stored_when_listed.values()) == [True, True]


@on_a_site
async def test_a_window_that_opens_during_a_pass_is_not_slept_through(site):
    opens = site.now + 600  # the clock starts at 08:00 UTC

    async def slow_advance(self, step, real=RolloutPass.advance):
        await asyncio.sleep(opens + 1 - site.now)
        return await real(self, step)

    async with site.runner():
        await site.begin(windows=[{"start": "08:10", "duration": "1h"}])
        await site.world.apply(site.motd("two", onChange={"restart": ["app.service"]}))
        await site.until("Reconciling", "WaitingForWindow")
    with patch.object(RolloutPass, "advance", slow_advance):
        async with site.runner():
            await asyncio.sleep(opens + 60 - site.now)
    assert site.motds() == dict.fromkeys("abc", "two")


@on_a_site
async def test_a_layer_for_no_host_says_so(site):
    async with site.runner():
        typo = site.own("20-typo", "x", hosts=["z"])
        await site.begin(typo)
        [warning] = (await site.world.ready(typo, "NoMachines"))["status"]["warnings"]
        assert "matches no Host" in warning


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"hosts": ["a", "b"], "nodename": {"override": "x"}}, "give 2 hosts one name"),
        ({"hosts": ["a"], "nodeLabels": {"role": "x"}}, "move hosts between pools"),
        (
            {"hostSelector": {"matchLabels": {"gpu": "yes"}}, "nodeLabels": {"gpu": "no"}},
            "move hosts between layers",
        ),
        ({"hosts": ["a"], "hostSelector": {}}, "hosts and hostSelector exclude each other"),
    ],
)
def test_a_per_host_layer_that_cannot_work_is_refused(site, layer, words):
    async def test(site):
        async with site.runner():
            first = await site.begin()
            await site.world.apply(site.layer("20-own", **layer))
            await site.until("Stalled", "InvalidConfig", says=words)
            assert await site.desired() == dict.fromkeys("abc", first)

    on_a_site(test)(site)


async def first_rollout_with_no_history(site, hosts, reports):
    """Leaves a pool as a crash or release 0.1.0 would, and then gives it another revision."""
    key = Key.of(site.pool())
    async with running(site.store, pools.local_controllers(), clock=lambda: site.now) as site.world:
        await site.world.apply(*map(site.machine, hosts))
        for name in hosts:
            await site.report(name)
        await site.world.apply(site.motd("one"), site.pool())
        await asyncio.sleep(2)
        for name, outcome in reports.items():
            host = await site.host(name)
            status = next_status(host, outcome, {}, 0)
            status["revision"] = host["spec"]["desiredRevision"]
            await site.store.write_status(Key.of(host), status, uid=host["metadata"]["uid"])
            await asyncio.sleep(2)
    pool = await site.store.get(key)
    status = merge_patch(pool["status"], {"history": None, "lastGoodRevision": None})
    await site.store.write_status(key, status, uid=pool["metadata"]["uid"])
    for obj in (site.motd("two"), site.pool(paused=True)):
        await site.store.apply(obj, manager="test")
    async with running(site.store, pools.local_controllers(), clock=lambda: site.now) as site.world:
        await asyncio.sleep(2)
        await site.world.apply(site.pool(paused=True, onFailure="RollBack"))
        await asyncio.sleep(2)
    return status["revision"], (await site.store.get(key))["status"].get("lastGoodRevision")


WORKS = ready(Reason.DELIVERED, "read back")
FAILS = stalled(Reason.NOT_IN_EFFECT, "a setting is not in effect", "revert it")


@pytest.mark.parametrize(
    ("hosts", "reports", "proved"),
    [
        ("a", {}, False),
        ("a", {"a": FAILS}, False),
        ("ab", {"a": WORKS, "b": FAILS}, False),
        ("abc", {"a": WORKS}, False),
        ("ab", {"a": WORKS, "b": WORKS}, True),
    ],
)
def test_a_pool_with_no_history_takes_only_a_proved_revision_as_good(site, hosts, reports, proved):
    first, good = in_virtual_time(first_rollout_with_no_history(site, hosts, reports))
    assert good == (first if proved else None)


@on_a_site
async def test_a_pool_that_is_applied_anew_does_not_take_its_failed_revision_as_good(site):
    key = Key.of(site.pool())
    async with site.runner():
        await site.world.apply(*map(site.machine, "ab"), site.breaking("a"), site.pool())
        await site.until("Stalled", "ApplyFailed")
        await site.store.delete(key)
        await site.world.apply(site.motd("two"))
        await asyncio.sleep(2)
        await site.world.apply(site.pool(paused=True))
        await site.until("Stalled", "Paused")
        await asyncio.sleep(2)
        await site.world.apply(site.pool())
        await asyncio.sleep(30)
        assert "lastGoodRevision" not in (await site.store.get(key))["status"]
