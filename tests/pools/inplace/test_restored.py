"""A host pool that comes back from a backup without its status, in virtual time."""

import asyncio
import random

import pytest

from nodesmith.api.conditions import health
from nodesmith.api.kinds import Key
from tests.harness import as_backed_up
from tests.simulation.clock import in_virtual_time
from tests.simulation.distrust import Distrust
from tests.simulation.hosts import ClusterHosts
from tests.simulation.world import STAYS_SOUND


class Site(Distrust, ClusterHosts):
    def declare_pools(self):
        pass

    def differences(self, obj, at_rest):
        return None

    def fail(self, promise, detail):
        if promise == STAYS_SOUND:  # the others take every deletion for nodesmith's own
            super().fail(promise, detail)

    async def steer(self, **rollout):
        self.apply(self.pool("workers", maxUnavailable=1, **rollout))
        await asyncio.sleep(30)
        return self.get("NodePool", "workers")["status"]

    async def withdraw_a_root_under_a_pin(self):
        """Returns the pinned revision, and the one that the hosts then run."""
        pin = (await self.steer(historyLimit=5))["revision"]
        self.toggle_distrust()
        return pin, (await self.steer(pin=pin))["revision"]

    async def restore(self, *lost):
        """The pool and its revisions come back, and the operator makes any lost Host anew."""
        kinds = "NodePool", "RenderedConfig", "Secret"
        saved = [as_backed_up(obj) for kind in kinds for obj in self.server.all(kind)]
        self.given = set()
        for process in self.processes:
            process.kill(0, 2 if process is self.processes[0] else 10)
        await asyncio.sleep(1)
        for obj in [obj for kind in (*kinds, *lost) for obj in self.server.all(kind)]:
            await self.server.delete(Key.of(obj))
        self.server.listeners["Host"].append(self._note_given)
        self.apply(*saved)
        await asyncio.sleep(120)
        return health(self.get("NodePool", "workers"))

    def _note_given(self, _, host):
        self.given |= {host.get("spec", {}).get("desiredRevision")} - {None}


@pytest.fixture
def play(tmp_path):
    async def scenario(script):
        site = Site(random.Random(0), tmp_path)
        async with site.running():
            site.delete("MachineConfig", "30-distrust")
            await script(site)
        assert site.broken is None

    def run(script):
        in_virtual_time(scenario(script))

    return run


@pytest.mark.parametrize("lost", [(), ("Host",)], ids=["pool", "hosts too"])
@pytest.mark.parametrize("late", ["TrustBundle", "MachineConfig"])
def test_a_pin_that_is_restored_before_its_layers_brings_no_withdrawn_root_back(play, lost, late):
    async def script(site):
        pin, withdrawn = await site.withdraw_a_root_under_a_pin()
        assert withdrawn != pin
        await site.restore(late, *lost)
        assert site.given <= {withdrawn}

    play(script)


def test_a_pin_without_history_or_layers_waits_while_its_hosts_cannot_tell_what_is_good(play):
    async def script(site):
        _, withdrawn = await site.withdraw_a_root_under_a_pin()
        site._set_ready("c", False)
        assert (await site.restore("TrustBundle")).reason == "InputMissing"
        assert site.given <= {withdrawn}

    play(script)


@pytest.mark.parametrize("lost", [(), ("Host",)], ids=["pool", "hosts too"])
def test_a_restored_pool_goes_back_to_what_its_hosts_ran(play, lost):
    async def script(site):
        good = (await site.steer(onFailure="RollBack"))["revision"]
        site._path("a", "/var/etc/blocked").mkdir()
        layer = site.base_layer("motd-1")
        layer["spec"]["files"].append(site.file("/var/etc/blocked", content=""))
        site.apply(layer)
        await asyncio.sleep(60)
        restored = await site.restore(*lost)
        assert restored.reason == "RolledBack" and f"Ready on {good}" in restored.message

    play(script)


@pytest.mark.parametrize(
    ("rollout", "reason"),
    [
        ({"windows": [{"start": "02:00", "duration": "1h"}]}, "WaitingForWindow"),
        ({"paused": True}, "Paused"),
    ],
)
def test_hosts_that_are_made_anew_keep_their_revision_while_a_change_waits(play, rollout, reason):
    async def script(site):
        good = (await site.steer())["revision"]
        await site.steer(**rollout)
        site.apply(site.base_layer("motd-1"))
        await asyncio.sleep(10)
        assert ((await site.restore("Host")).reason, site.given) == (reason, {good})

    play(script)


def test_a_pin_keeps_a_root_out_even_if_the_layers_give_the_pinned_revision_again(play):
    async def script(site):
        pin, withdrawn = await site.withdraw_a_root_under_a_pin()
        site.toggle_distrust()
        pinned = await site.steer(pin=pin)
        assert pinned["revision"] == withdrawn and "withdrawn" in pinned["cause"]["seen"]
        assert (await site.steer())["revision"] == pin

    play(script)


def test_the_secret_of_an_earlier_revision_still_goes_with_it(play):
    async def script(site):
        first = (await site.steer(historyLimit=1))["revision"]
        site.apply(site.base_layer("motd-1"))
        await site.steer(historyLimit=1)
        assert site.get("Secret", first)
        await site.restore()
        assert (site.get("RenderedConfig", first), site.get("Secret", first)) == (None, None)

    play(script)
