"""status on terminals and pipes, with a large fleet and with hostile text."""

import asyncio
import json
import os
import re
import socket
import subprocess

import pytest

from nodesmith.api.kinds import Key
from nodesmith.store.sqlite.store import SqliteStore
from tests.explain.commands import data, run, terminal, write
from tests.harness import NODESMITH, resource
from tests.images.manifests import disk

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[bold red]x[/bold red][/oops]\r\n✓ all is well"
_CURSOR = re.compile(r"\x1b\[[?\d]*[A-Za-z]|\r")


def pool(name):
    return resource("NodePool", name, {"hosts": {"selector": {"matchLabels": {"pool": name}}}})


def report(state, *reports):
    """Stores each (object, condition that is true, reason, message, other status fields)."""

    async def write():
        with SqliteStore(state) as store:
            objects = await store.apply_all([one[0] for one in reports], manager="test")
            for obj, (_, true, reason, message, fields) in zip(objects, reports, strict=True):
                seen = {"observedGeneration": 1}
                said = {"reason": reason, "message": message, **seen}
                states = {"Ready": "False", true: "True"}
                conditions = [{"type": t, "status": s, **said} for t, s in states.items()]
                status = {"conditions": conditions, **seen, **fields}
                await store.write_status(Key.of(obj), status, uid=obj["metadata"]["uid"])

    asyncio.run(write())


def counts(ready):
    return {"wanted": 10, "updated": ready, "ready": ready}


def rolling(name, ready):
    return pool(name), "Reconciling", "RollingOut", f"{ready} of 10 hosts are Ready", counts(ready)


def done(name):
    return pool(name), "Ready", "RolledOut", "10 of 10 hosts are Ready", counts(10)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    state = tmp_path_factory.mktemp("fleet") / "state"
    missing = "trustbundle/corp does not exist; " + "create it, or correct the name " * 3
    report(
        state,
        *(done(f"pool-{n:03}") for n in range(900)),
        *(rolling(f"pool-{n}", 4) for n in range(900, 999)),
        (pool("pool-999"), "Stalled", "InputMissing", missing, counts(0)),
    )
    return state


def test_a_thousand_pools_fit_one_screen_with_the_problems_first(fleet):
    with terminal("status", "--watch", "--state", fleet) as screen:
        screen.read_until("and 897 more nodepools")
        lines = _CURSOR.sub("", screen.raw).splitlines()
        screen.type("\x03")
        assert screen.finish() == 130
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert lines[0].startswith("1 stalled, 99 in progress, 900 ready")
    assert lines[2].startswith("✗ nodepool/pool-999  InputMissing")
    assert "… nodepool/pool-900  RollingOut  4/10 updated, 4 ready  ━━━━╌╌╌╌╌╌ 40%" in lines
    assert screen.raw.rfind("\x1b[?25h") > screen.raw.rfind("\x1b[?25l")  # the cursor is back


def test_full_and_json_leave_no_pool_out(fleet):
    assert run("status", "--full", "--state", fleet, expect=1).out.count("nodepool/") == 1000
    items = data("status", "--state", fleet, expect=1)["items"]
    assert len(items) == 1000 and items[0]["name"] == "pool-999"


@pytest.mark.parametrize("environment", [{}, {"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_watch_follows_changes_in_colour_only_where_that_is_wanted(tmp_path, environment):
    report(tmp_path, rolling("a", 4))
    with terminal("status", "--watch", "--state", tmp_path, **environment) as screen:
        screen.read_until("4/10 updated")
        report(tmp_path, done("a"))
        screen.read_until("10/10 updated")
        screen.type("\x03")
        assert screen.finish() == 130
    assert ("\x1b" in screen.raw) == (not environment)


@pytest.mark.parametrize("flags", [[], ["-o", "json"]])
def test_a_piped_watch_prints_each_change_plainly_as_it_comes(tmp_path, flags):
    report(tmp_path, rolling("a", 4))
    command = ["timeout", "60", *NODESMITH, "status", "--watch", "--state", tmp_path, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def frame():
            text = ""
            while not re.search(r"^(}|1 in progress.*|1 ready.*)\n", text, re.M):
                text += (line := process.stdout.readline())
                assert line, text
            return text

        first = frame()
        report(tmp_path, done("a"))
        second = frame()
        process.terminate()
    assert "RollingOut" in first and "RolledOut" in second and "\x1b" not in first + second
    assert not flags or [json.loads(one)["ready"] for one in (first, second)] == [False, True]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    state = tmp_path_factory.mktemp("hostile") / "state"
    report(
        state,
        (disk(storage="1Gi"), "Stalled", "ServerError", HOSTILE, {}),
        (pool("a"), "Stalled", HOSTILE, "seen; fix", {"warnings": [HOSTILE]}),
    )
    return state


def assert_inert(raw):
    assert "[bold red]x[/bold red][/oops]" in raw
    assert not re.search("[\x07\x9b\u202e]|\x1b]|\x1b\\[2J", raw)
    assert not re.search("^✓", _CURSOR.sub("", raw), re.M)


@pytest.mark.parametrize("command", ["status", "why"])
@pytest.mark.parametrize("flags", [[], ["-o", "json"], ["-o", "yaml"]])
def test_foreign_text_reaches_a_pipe_as_text(hostile, command, flags):
    text = run(command, "--state", hostile, *flags, expect=1).out
    assert_inert(text)
    assert "\x1b" not in text and "\r" not in text


@pytest.mark.parametrize("command", [["why"], ["status", "--watch"]])
def test_foreign_text_cannot_drive_a_terminal_or_be_taken_for_markup(hostile, command):
    with terminal(*command, "--state", hostile) as screen:
        screen.read_until("fix")
        if "--watch" in command:
            screen.type("\x03")
        screen.finish()
    assert_inert(screen.raw)


def test_a_local_store_is_gathered_and_read_offline(hostile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archive = data("gather", "--state", hostile)["file"]
    for command in ("status", "why"):
        live = data(command, "--state", hostile, expect=1)
        assert data(command, "--archive", archive, expect=1) == live
    (tmp_path / archive).write_bytes((tmp_path / archive).read_bytes()[:200])
    assert "not a whole archive" in run("why", "--archive", archive, expect=2).err
    assert "is a directory" in run("gather", "-o", tmp_path, "--state", hostile, expect=2).err


def test_get_takes_an_archives_namespace_and_claims_nothing_of_what_it_left_out(tmp_path):
    state, archive = tmp_path / "state", tmp_path / "case.tar.gz"
    report(state, (resource("Disk", "db", {}, namespace="team"), "Ready", "Provisioned", "", {}))
    run("gather", "-n", "team", "-o", archive, "--state", state)
    for words in ("disks", "disk/db"):
        assert "Provisioned" in run("get", words, "--archive", archive).out
    other = run("get", "disks", "-n", "other", "--archive", archive, expect=2)
    assert "holds only namespace team" in other.err
    for words in ("secrets", "secret/login"):
        assert "holds no Secrets" in run("get", words, "--archive", archive, expect=1).err


@pytest.mark.parametrize("command", ["why", "get", "wait"])
def test_a_name_that_is_not_found_is_corrected(tmp_path, command):
    state = ("--state", tmp_path / "state")
    run("apply", "-f", write(tmp_path / "files", pool("workers")), "-n", "default", *state)
    for words, fix in (
        (["nodepool/workers", "-n", "other"], "add -n default"),
        (["nodepool/wrokers"], "did you mean nodepool/workers?"),
    ):
        answer = run(command, *words, *state, expect=1)
        assert fix in answer.out + answer.err


def test_an_import_that_no_command_runs_any_more_is_not_called_work_in_progress(tmp_path):
    state = ("--state", tmp_path / "state")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.raw"
        files = write(
            tmp_path / "files",
            resource("ImageCatalog", "base", {"images": [{"name": "a", "url": url}]}),
        )
        run("apply", "-f", files, "--timeout=2s", *state, expect=1)
    (cause,) = data("why", *state, expect=1)["causes"]
    assert "nothing is running" in cause["cause"]
    assert "`nodesmith wait goldenimage/base.a -n default --state" in cause["fix"]
    assert data("gather", "-o", tmp_path / "case.tar.gz", *state)["faults"] == 1


def test_gather_puts_its_archive_in_the_place_of_no_pipe_or_link(hostile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    (tmp_path / "link").symlink_to("case.tar.gz")
    for name in ("pipe", "link", "-"):
        assert "name a file" in run("gather", "-o", name, "--state", hostile, expect=2).err
