"""kill -9, a full disk and a read-only directory, each for real.

NODESMITH_KILLS sets how many kills there are.
"""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nodesmith.agent.applier import Applier
from nodesmith.agent.root import Root
from tests.agent.hosts import config, file, lay_out, picture
from tests.lab.parts import missing

_REPOSITORY = Path(__file__).parents[2]
KILLS = int(os.environ.get("NODESMITH_KILLS", "8"))
THEIRS = {"/etc/a": "theirs", "/etc/b": "theirs", "/etc/resolv.conf": "options ndots:2\n"}
OLD = config(files=[file("/etc/a", "old"), file("/gone/x"), file("/both", "old")])
NEW = config(
    files=[file("/etc/b", "new"), file("/made/deep/y"), file("/both", "new", mode="0600")],
    nameservers=["192.0.2.53"],
    mirrors={"docker.io": ["https://m.test"]},
)
_CHANGES_THE_DISK = ("mkdir", "rmdir", "rename", "unlink", "fsync", "fchmod", "fdopen")


def apply_in_a_child(root, wanted, kill_at):
    """Returns how many calls that change the disk it made, or None if it was killed before one."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            calls = itertools.count()

            def counted(call):
                def wrapper(*arguments, **options):
                    if next(calls) == kill_at:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return call(*arguments, **options)

                return wrapper

            for name in _CHANGES_THE_DISK:
                setattr(os, name, counted(getattr(os, name)))
            Applier(Root(root)).apply(wanted, "new")
            os.write(writer, str(next(calls)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    killed = os.WIFSIGNALED(os.waitpid(pid, 0)[1])
    with os.fdopen(reader) as pipe:
        return None if killed else int(pipe.read())


@pytest.mark.timeout(300 + 5 * KILLS)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kill_9_at_any_point_leaves_the_old_host_or_the_new_one(root, applier, tmp_path):
    lay_out(root, THEIRS)
    theirs = picture(root)
    applier.apply(OLD, "old")
    old = picture(root)
    template = shutil.copytree(root, tmp_path / "template")
    points = apply_in_a_child(root, NEW, None)
    new = picture(root)

    dice, endings = random.Random(9), set()
    for kill in range(KILLS):
        shutil.rmtree(root)
        shutil.copytree(template, root)
        assert apply_in_a_child(root, NEW, kill * (points - 1) // max(KILLS - 1, 1)) is None
        for path, seen in picture(root).items():  # what programs would find meanwhile
            assert "/.nodesmith-" in path or seen in (old.get(path), new.get(path)), path
        if kill % 2:  # and again, while it recovers
            apply_in_a_child(root, NEW, dice.randrange(20))
        with applier.ledger() as ledger:
            assert picture(root) == {"old": old, "new": new}[ledger.revision]
            endings.add(ledger.revision)
        applier.apply(NEW, "new")
        assert picture(root) == new
        applier.uninstall()
        assert picture(root) == theirs
    assert endings == {"old", "new"} or KILLS < 2


def test_two_appliers_at_once_take_turns(root, applier):
    lay_out(root, THEIRS)
    theirs = picture(root)

    def apply(number):
        Applier(Root(root)).apply((OLD, NEW)[number % 2], str(number))

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(apply, range(6)))
    applier.uninstall()
    assert picture(root) == theirs


def in_its_own_mount_namespace(scenario, root):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        missing("mounting a filesystem needs root")
    command = ["unshare", "--mount", sys.executable, "-m", "tests.agent.mounts", scenario, root]
    done = subprocess.run(command, capture_output=True, text=True, cwd=_REPOSITORY)
    assert done.returncode == 0, done.stderr


def test_on_a_disk_with_too_little_room_nothing_changes_and_the_next_run_recovers(root):
    in_its_own_mount_namespace("full_disk", root)


def test_with_a_read_only_directory_nothing_changes_and_the_next_run_recovers(root):
    in_its_own_mount_namespace("read_only", root)


def test_a_user_who_may_not_write_or_read_back_a_file_changes_nothing(root):
    in_its_own_mount_namespace("unprivileged", root)
