"""A real `apply` is killed in the middle of a rollout to directory hosts."""

import contextlib
import itertools
import random
import subprocess

import pytest

from nodesmith.agent.applier import Applier
from nodesmith.agent.ledger import JOURNAL
from nodesmith.agent.root import Root
from tests.agent.hosts import lay_out, picture
from tests.compatibility.stored import stored_objects
from tests.explain.commands import run, write
from tests.harness import NODESMITH, resource
from tests.lab.nodes.processes import wait_until
from tests.pools.inplace.editions import KILLS, THEIRS, files, on_disk, promised

HOSTS = "abcd"


@pytest.mark.timeout(300 + 30 * KILLS)
def test_kill_9_in_a_rollout_loses_nothing_and_leaves_no_false_ready(tmp_path):
    roots, state = {name: tmp_path / name for name in HOSTS}, ("--state", tmp_path / "state")
    for root in roots.values():
        lay_out(root, THEIRS)
    theirs = picture(roots["a"])

    def site(edition):
        hosts = (resource("Host", name, {"root": name}) for name in HOSTS)
        layer = resource("MachineConfig", "files", {"pools": ["all"], "files": files(edition)})
        return write(
            tmp_path, *hosts, layer, resource("NodePool", "all", {"hosts": {"selector": {}}})
        )

    def stored(kind):
        return [obj for obj in stored_objects(tmp_path) if obj["kind"] == kind]

    def finish(edition):
        """With no files, so that the store alone has to know what was asked for."""
        run("wait", "nodepool/all", *state)
        assert [on_disk(root) for root in roots.values()] == [{str(edition)}] * len(HOSTS)

    run("apply", "-f", site(0), *state)
    dice, editions, kills = random.Random(0), itertools.count(1), 0
    while kills < KILLS:
        edition, root = next(editions), roots[dice.choice(HOSTS[:-1])]
        command = [*NODESMITH, "apply", "-f", site(edition), *state]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            first = root / "etc/killed/0"
            wait_until(lambda: first.read_text() == str(edition), "the rollout", interval=0.002)  # noqa: B023
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.15 * dice.random() ** 2)
            process.kill()

        found = {name: on_disk(root) for name, root in roots.items()}
        assert all(text.isdigit() for text in set().union(*found.values()))
        for host in stored("Host"):
            assert promised(host, stored("RenderedConfig")) in (
                None,
                found[host["metadata"]["name"]],
            )
        if any(texts != {str(edition)} for texts in found.values()):
            kills += 1  # one that came too late is checked, but not counted
            run("status", *state, expect=1)
        if dice.random() < 0.5 or kills == KILLS:  # otherwise the next victim does the recovery
            finish(edition)

    for root in roots.values():
        assert not (root / JOURNAL.lstrip("/")).exists()
        Applier(Root(root)).uninstall()
        assert picture(root) == theirs
