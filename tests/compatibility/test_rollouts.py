"""An upgrade in the middle of a rollout, with some objects Stalled, disturbs nothing either."""

import asyncio
import json
import random

import pytest

from nodesmith.api.conditions import State, cause_of, full_name, health
from nodesmith.api.kinds import HOST, READY_KINDS, Key
from tests.compatibility.joined import NODES, joined, simulated_host
from tests.compatibility.stored import (
    RELEASES,
    Operator,
    dump_files,
    restore,
    stored_objects,
    without_wording,
)
from tests.simulation.clock import virtual_time
from tests.simulation.world import NAMESPACE

FAILED = Key(HOST, NAMESPACE, "node-a")


class Upgrade:
    """A recording, and what today's operator and agents have made of it after half a minute."""

    def __init__(self, recording, directory):
        self.directory = directory
        self.before = [*map(json.loads, (recording / "cluster.jsonl").read_text().splitlines())]
        self.hosts = {node: simulated_host(directory / node) for node in NODES}
        for node in NODES:
            restore(recording / node, directory / node)
        self.stores, self.files = self.read(stored_objects), self.read(dump_files)
        with pytest.MonkeyPatch.context() as patch, virtual_time(random.Random(0)) as loop:
            patch.setenv("PATH", "")
            self.after = loop.run_until_complete(self._run())

    def read(self, reader):
        return {node: reader(self.directory / node) for node in NODES}

    async def _run(self):
        world = Operator(random.Random(0), self.directory)
        world.server.load(self.before)
        await asyncio.sleep(61)  # to where the recording ends
        async with joined(world, self.hosts):
            await asyncio.sleep(30)
        assert world.broken is None
        return world.objects()


@pytest.fixture(scope="module", params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def upgrade(request, tmp_path_factory):
    return Upgrade(request.param / "rollout", tmp_path_factory.mktemp("upgrade"))


def without_leases(objects):
    return [obj for obj in objects if obj["kind"] != "Lease"]


def test_stalled_and_rolling_objects_keep_their_state(upgrade):
    before, after = without_leases(upgrade.before), without_leases(upgrade.after)
    assert {health(obj).state for obj in before if obj["kind"] == "NodePool"} == {
        State.STALLED,
        State.WAITING,
    }
    assert without_wording(after) == without_wording(before)


def test_each_object_that_is_not_ready_gains_a_cause(upgrade):
    ours = [obj for obj in upgrade.after if Key.of(obj).kind in READY_KINDS]
    unready = [obj for obj in ours if health(obj).state is not State.READY]
    assert unready and all(obj["status"]["cause"]["seen"] for obj in unready)


def test_the_cause_of_a_failed_host_names_the_clusters_host_and_keeps_its_message(upgrade):
    before, after = ({Key.of(obj): obj for obj in side} for side in (upgrade.before, upgrade.after))
    assert after[FAILED]["status"]["cause"]["subject"] == full_name(FAILED)
    # Release 0.1.0 stored only the message.
    seen = before[FAILED]["status"].get("cause", {}).get("seen", health(before[FAILED]).message)
    assert cause_of(after[FAILED]).seen == seen


def test_an_agents_store_and_ledger_open_unchanged_and_a_failed_change_is_not_retried(upgrade):
    for node, objects in upgrade.read(stored_objects).items():
        assert {"Host", "Nodename", "StaticPod"} <= {obj["kind"] for obj in objects}
        assert without_wording(objects) == without_wording(upgrade.stores[node])
    assert upgrade.read(dump_files) == upgrade.files
    assert [host.ran for host in upgrade.hosts.values()] == [[], []]


@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def test_a_ledger_with_a_failed_attempt_still_gives_back_the_originals(release, tmp_path):
    host = simulated_host(tmp_path)
    restore(release / "rollout" / FAILED.name, tmp_path)

    assert "/etc/app.conf" in host.applier.uninstall()
    assert (host.root / "etc/app.conf").read_text() == "the original"
