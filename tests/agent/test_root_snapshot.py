"""A snapshot spares the disk, and must still answer as the root itself does."""

import itertools
import os

import pytest

from nodesmith.agent import watched_root
from nodesmith.agent.root import Root
from nodesmith.agent.root_snapshot import RootSnapshot
from nodesmith.agent.watched_root import LastResult
from tests.agent.hosts import lay_out

LINKS = {"in": "dir", "top": "/", "loop": "loop", "broken": "/gone/x", "back": "gone/../dir"}


def answer(root, question, path):
    try:
        return getattr(root, question)(path)
    except OSError as error:
        return error.errno, error.filename


def test_every_answer_and_error_is_that_of_the_root(root):
    lay_out(root, {"/file": "one", "/dir/file": "two"})
    for name, target in LINKS.items():
        (root / name).symlink_to(target)
    names = ["dir", "file", "gone", "..", "", *LINKS]
    plain, snapshot = Root(root), RootSnapshot(root)
    for parts in itertools.product(names, repeat=3):
        path = "/" + "/".join(parts)
        for question in ("locate", "canonical", "read", "names", "content"):
            assert answer(snapshot, question, path) == answer(plain, question, path), path
        assert (answer(snapshot, "stat", path) or ())[:2] == (answer(plain, "stat", path) or ())[:2]


def test_nothing_is_asked_about_what_would_lie_in_a_missing_directory(root, monkeypatch):
    snapshot = RootSnapshot(root)
    assert snapshot.stat("/usr/bin/crio") is None
    monkeypatch.delattr(os, "open")
    assert snapshot.content("/usr/lib/systemd/system/k3s.service") is None


@pytest.mark.parametrize("by_link", [False, True])
def test_a_result_is_worked_out_again_once_a_missing_directory_appears(root, monkeypatch, by_link):
    monkeypatch.setattr(watched_root, "_CLOCK_TICK_NS", -(10**10))
    last, runs = LastResult(Root(root)), []

    def read(watched):
        runs.append(watched)
        return watched.content("/etc/docker/daemon.json")

    assert (last.get((), read), last.get((), read), len(runs)) == (None, None, 1)
    lay_out(root, {f"/{'real' if by_link else 'etc'}/docker/daemon.json": "{}"})
    if by_link:
        (root / "etc").symlink_to("real")
    assert last.get((), read) == b"{}"
