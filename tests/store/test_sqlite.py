import asyncio
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from nodesmith.api.kinds import DISK, HOST, Key
from nodesmith.store.protocol import Changed, NotServed, Rejected, Selection, StoreFull, Unavailable
from nodesmith.store.sqlite import file
from nodesmith.store.sqlite.database import FILE_NAME, SCHEMA_VERSION, connect
from nodesmith.store.sqlite.objects import ObjectRows
from nodesmith.store.sqlite.runner import has_runner, runner_lock
from nodesmith.store.sqlite.store import SqliteStore
from tests.harness import DEADLINE, eventually, resource

COUNT_TO_FIFTY = """
import asyncio, pathlib, sys
from nodesmith.api.kinds import CONFIG_MAP, Key
from nodesmith.store.protocol import Conflict
from nodesmith.store.sqlite.store import SqliteStore

async def main():
    key = Key(CONFIG_MAP, "default", "counter")
    head = {"apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "counter", "namespace": "default"}}
    with SqliteStore(pathlib.Path(sys.argv[1])) as store:
        await store.apply(head, manager="any")
        done = 0
        while done < 50:
            live = await store.get(key)
            version = {"resourceVersion": live["metadata"]["resourceVersion"]}
            data = {"n": str(int(live.get("data", {}).get("n", 0)) + 1)}
            try:
                await store.patch(key, {"metadata": version, "data": data}, manager="any")
                done += 1
            except Conflict:
                pass
asyncio.run(main())
"""


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


async def test_processes_that_create_and_write_one_store_lose_no_update(tmp_path):
    state = tmp_path / "state"
    writers = [subprocess.Popen([sys.executable, "-c", COUNT_TO_FIFTY, state]) for _ in range(3)]
    assert [writer.wait(DEADLINE) for writer in writers] == [0, 0, 0]
    with SqliteStore(state) as store:
        assert (await store.get(Key.of(resource("ConfigMap", "counter"))))["data"] == {"n": "150"}


async def test_a_watch_sees_what_another_connection_writes(local_store):
    async with aclosing(local_store.watch(Selection(HOST))) as events:
        await anext(events)
        with SqliteStore(local_store.directory) as other:
            await other.apply(resource("Host", "a", {}), manager="user")
        event = await asyncio.wait_for(anext(events), DEADLINE)
        assert event.obj["metadata"]["name"] == "a"


async def test_a_write_makes_no_watch_of_another_kind_read_its_objects(local_store, monkeypatch):
    read, since = [], ObjectRows.since

    def noting(rows, kind, revision):
        read.append(kind)
        return since(rows, kind, revision)

    monkeypatch.setattr(ObjectRows, "since", noting)
    monkeypatch.delattr(ObjectRows, "revisions")  # only a deletion makes a watch look at every row
    hosts, disks = (local_store.watch(Selection(kind)) for kind in (HOST, DISK))
    async with aclosing(hosts), aclosing(disks):
        await anext(hosts), await anext(disks)
        waiting = asyncio.ensure_future(anext(disks))
        for name in "abc":
            host = await local_store.apply(resource("Host", name, {}), manager="user")
            assert await asyncio.wait_for(anext(hosts), DEADLINE) == Changed(host)
        disk = await local_store.apply(resource("Disk", "d", {}), manager="user")
        assert await asyncio.wait_for(waiting, DEADLINE) == Changed(disk)
    assert read.count(DISK) == 2


async def test_the_directory_and_its_files_are_private(tmp_path):
    state = tmp_path / "state"
    state.mkdir(mode=0o755)
    with SqliteStore(state) as store:
        await store.apply(resource("Secret", "s", data={"a": "Yg=="}), manager="user")
        assert mode(state) == 0o700
        assert {mode(file) for file in state.iterdir()} == {0o600}


def test_a_shared_directory_is_refused_and_not_locked_up(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(Rejected, match="a directory of its own"):
        SqliteStore(tmp_path)
    assert mode(tmp_path) == 0o755


async def test_reading_creates_nothing(tmp_path):
    with SqliteStore(tmp_path / "state", create=False) as store:
        assert await store.list(Selection(HOST)) == []
    assert not (tmp_path / "state").exists()


async def test_a_batch_is_stored_whole_or_not_at_all(local_store):
    first = await local_store.apply(resource("Host", "a", {}), manager="user")
    stale = resource("Host", "a", {"root": "/x"})
    stale["metadata"]["resourceVersion"] = "999"
    with pytest.raises(Exception, match="has changed"):
        await local_store.apply_all([resource("Host", "b", {}), stale], manager="user")
    assert await local_store.list(Selection(HOST)) == [first]


async def test_writes_that_come_together_share_a_commit_and_fail_alone(local_store, monkeypatch):
    commits, commit = [], file._commit_together
    monkeypatch.setattr(file, "_commit_together", lambda *given: commits.append(commit(*given)))
    first = await local_store.apply(resource("Host", "a", {}), manager="user")
    stale = resource("Host", "a", {"root": "/x"})
    stale["metadata"]["resourceVersion"] = "999"
    b, c, d, e = (resource("Host", name, {}) for name in "bcde")
    writes = (local_store.apply_all(batch, manager="user") for batch in ([b], [c], [d, stale], [e]))
    [b], [c], refusal, [e] = await asyncio.gather(*writes, return_exceptions=True)

    assert "has changed" in str(refusal)
    assert await local_store.list(Selection(HOST)) == [first, b, c, e]
    assert len(commits) == 3


async def test_a_write_that_is_cancelled_before_its_turn_is_not_made(local_store):
    a, b, c = (local_store.apply(resource("Host", name, {}), manager="user") for name in "abc")
    a, b, c = map(asyncio.ensure_future, (a, b, c))
    await asyncio.sleep(0)
    b.cancel()
    assert [await a, await c] == await local_store.list(Selection(HOST))


async def test_another_projects_kind_is_refused(local_store):
    volume = resource("DataVolume", "a") | {"apiVersion": "cdi.kubevirt.io/v1beta1"}
    with pytest.raises(NotServed, match="--cluster"):
        await local_store.apply(volume, manager="user")


def test_a_store_from_a_newer_version_is_refused(tmp_path):
    SqliteStore(tmp_path / "state").close()
    with closing(sqlite3.connect(tmp_path / "state" / FILE_NAME)) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    with pytest.raises(Rejected, match="upgrade nodesmith"):
        SqliteStore(tmp_path / "state")


async def test_a_store_that_a_newer_version_takes_over_gets_no_more_writes(local_store):
    await local_store.apply(resource("Host", "a", {}), manager="user")
    with closing(sqlite3.connect(local_store.directory / FILE_NAME)) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    with pytest.raises(Rejected, match="upgrade nodesmith"):
        await local_store.apply(resource("Host", "b", {}), manager="user")


def test_a_damaged_file_is_explained_and_kept(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match="from a backup"):
        SqliteStore(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == b"not a database" * 100


def test_only_one_holds_the_runner_lock(tmp_path):
    with runner_lock(tmp_path) as first, runner_lock(tmp_path) as second:
        assert (first, second, has_runner(tmp_path)) == (True, False, True)
    assert not has_runner(tmp_path)


async def test_a_write_that_waits_for_a_lock_holds_up_neither_the_loop_nor_reads(local_store):
    host = resource("Host", "a", {})
    async with aclosing(local_store.watch(Selection(HOST))) as events:
        await anext(events)
        with closing(sqlite3.connect(local_store.directory / FILE_NAME)) as other:
            other.execute("BEGIN IMMEDIATE")
            write = asyncio.create_task(local_store.apply(host, manager="user"))
            await asyncio.sleep(0.05)
            assert await local_store.get(Key.of(host)) is None
            assert not write.done()
        stored = await write
        assert (await asyncio.wait_for(anext(events), DEADLINE)).obj == stored


async def test_a_write_waits_for_the_disk_beside_the_loop(local_store, monkeypatch):
    entered, release, save = threading.Event(), threading.Event(), ObjectRows._save

    def slow_save(*arguments):
        entered.set()
        assert release.wait(DEADLINE)
        return save(*arguments)

    host = await local_store.apply(resource("Host", "a", {}), manager="user")
    monkeypatch.setattr(ObjectRows, "_save", slow_save)
    uid = host["metadata"]["uid"]
    write = asyncio.create_task(local_store.write_status(Key.of(host), {"a": 1}, uid=uid))
    await eventually(entered.is_set)
    assert await local_store.get(Key.of(host)) == host
    release.set()
    assert (await write)["status"] == {"a": 1}


def restore_with_sqlite(copy, live):
    with closing(sqlite3.connect(copy)) as source, closing(sqlite3.connect(live)) as target:
        source.backup(target)


def with_program(name):
    """In a process of its own, since closing the file here would drop SQLite's locks on it."""
    return lambda *paths: subprocess.run([name, *paths], check=True)


@pytest.mark.parametrize(
    "restore",
    [restore_with_sqlite, with_program("cp"), with_program("mv")],
    ids=["sql", "cp", "mv"],
)
async def test_a_watch_lists_again_when_an_older_copy_replaces_the_database(
    local_store, tmp_path, restore
):
    live, copy = local_store.directory / FILE_NAME, tmp_path / "copy.db"

    async def put(name, root):
        obj = await local_store.apply(resource("Host", name, {"root": root}), manager="user")
        assert await asyncio.wait_for(anext(events), DEADLINE) == Changed(obj)
        await eventually(lambda: Path(f"{live}-wal").stat().st_size == 0)
        return obj

    async with aclosing(local_store.watch(Selection(HOST))) as events:
        await anext(events)
        old = await put("a", "/old")
        with_program("cp")(live, copy)
        await put("a", "/new")
        await put("b", "/lost")
        restore(copy, live)
        assert (await asyncio.wait_for(anext(events), DEADLINE)).objects == [old]
        later = await put("c", "/later")
    with SqliteStore(local_store.directory) as other:
        assert await other.list(Selection(HOST)) == [old, later]


async def test_a_write_to_a_database_that_was_removed_is_refused(local_store):
    (local_store.directory / FILE_NAME).unlink()
    with pytest.raises(Unavailable, match="has been removed"):
        await local_store.apply(resource("Host", "a", {}), manager="user")


async def test_a_store_opened_on_a_full_filesystem_sees_the_writes_that_come_later(
    tmp_path, monkeypatch
):
    first, second = (resource("Disk", name, {"storage": "1Mi"}) for name in "ab")
    with SqliteStore(tmp_path) as store:
        await store.apply(first, manager="any")

    def only_frozen(directory, *, create, frozen=False):
        if not frozen:
            raise StoreFull("no room")
        return connect(directory, create=create, frozen=True)

    with monkeypatch.context() as full:
        full.setattr(file, "connect", only_frozen)
        reader = SqliteStore(tmp_path, create=False)
        assert await reader.get(Key.of(first))
    with reader, SqliteStore(tmp_path) as other:
        await other.apply(second, manager="any")
        assert await reader.get(Key.of(second))
