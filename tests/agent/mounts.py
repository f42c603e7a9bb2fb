"""Scenarios that mount filesystems. test_faults.py runs each in a mount namespace of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nodesmith.agent.applier import Applier
from nodesmith.agent.root import Root
from nodesmith.api.reasons import Fault, Reason
from tests.agent.hosts import config, file, lay_out, picture

PAGE = 4096
OLD = config(files=[file("/etc/a", "o" * 9000), file("/gone/x"), file("/usr/b", "old")])
NEW = config(files=[file("/etc/a", "n" * 30000), file("/made/y"), file("/usr/b", "new")])


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


def attempt(applier):
    try:
        applier.apply(NEW, "new")
    except Fault as fault:
        return fault
    return None


def full_disk(root):
    """Frees one page at a time, so that the space runs out at each write in turn."""
    mount("-t", "tmpfs", "-o", "size=256k", "tmpfs", root)
    lay_out(root, {"/etc/a": "theirs", "/var/lib/nodesmith/filler": ""})
    theirs, applier = picture(root), Applier(Root(root))
    applier.apply(OLD, "old")
    old, filler = picture(root), root / "var/lib/nodesmith/filler"
    filler.write_bytes(b"x" * os.statvfs(root).f_bavail * PAGE)
    failures = 0
    while fault := attempt(applier):
        assert fault.reason is Reason.NO_SPACE and "free some space" in fault.message, fault
        assert picture(root) == old, fault
        os.truncate(filler, filler.stat().st_size - PAGE)
        failures += 1
    assert failures > 8
    assert (root / "usr/b").read_text() == "new"
    filler.unlink()
    applier.uninstall()
    assert picture(root) == theirs


def read_only(root):
    applier = Applier(Root(root))
    applier.apply(OLD, "old")
    old = picture(root)
    for directory in (root / "usr", root / "gone", root / "var", root):
        mount("--bind", "-o", "ro", directory, directory)
        fault = attempt(applier)
        assert re.search("Read-only file system.*; mount it read-write", fault.message), fault
        assert picture(root) == old
        subprocess.run(["umount", directory], check=True)
    assert attempt(applier) is None
    assert (root / "usr/b").read_text() == "new"


def unprivileged(root):
    mount("-t", "tmpfs", "tmpfs", root)
    lay_out(root, {"/theirs/x": "theirs"})
    applier = Applier(Root(root))
    applier.apply(OLD, "old")  # so that all is imported while the sources can still be read
    applier.uninstall()
    subprocess.run(["rm", "-r", root / "var"], check=True)
    os.chdir(root)
    os.setegid(65534)
    os.seteuid(65534)
    applier = Applier(Root(Path()))
    for bad in (file("/theirs/y"), file("/unreadable", mode="0200")):
        applier.apply(OLD, "old")
        old = picture(Path())
        with pytest.raises(Fault, match=bad["path"] + ".*the host was rolled back"):
            applier.apply(config(files=[file("/etc/a"), bad]), "bad")
        assert picture(Path()) == old


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
