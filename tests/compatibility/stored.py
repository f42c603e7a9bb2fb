"""What a release stored, as text that git can hold, and back."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path

from nodesmith.api.kinds import Key
from nodesmith.processes.operator import cluster_controllers
from tests.simulation.world import NAMESPACE, World

RELEASES = Path(__file__).parent / "releases"
# Absolute, as stored paths are, and yet the same wherever a test runs.
HERE = Path("/proc/self/cwd")
STATE = HERE / "state"
_DATABASE = "state/nodesmith.db"
_NOT_STATE = ("nodesmith.db", "runner.lock", "checked")


class Operator(World):
    """The operator's controllers, over the simulation's store."""

    cluster = True

    def begin(self):
        self.start("the operator", lambda store: self.runtime(store, self._controllers()).run())

    def objects(self):
        found = (obj for kind in self.server.objects.values() for obj in kind.values())
        return sorted(found, key=Key.of)

    def _controllers(self):
        return cluster_controllers(None, NAMESPACE)


def dump_database(directory):
    with contextlib.closing(sqlite3.connect(directory / _DATABASE)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])


def run_script(directory, script):
    (directory / _DATABASE).parent.mkdir(mode=0o700, exist_ok=True)
    with contextlib.closing(sqlite3.connect(directory / _DATABASE)) as database:
        database.executescript(f"PRAGMA journal_mode = WAL; {script}")


def stored_objects(directory):
    with contextlib.closing(sqlite3.connect(directory / _DATABASE)) as database:
        rows = database.execute("SELECT body FROM objects")
        return sorted((json.loads(body) for (body,) in rows), key=Key.of)


def dump_files(directory):
    """Git keeps neither modes nor holes, so files go in one JSON document."""
    return {
        str(path.relative_to(directory)): _describe(path)
        for path in sorted(directory.rglob("*"))
        if (path.is_symlink() or path.is_file())
        and not path.name.startswith(_NOT_STATE)
        and directory / "host/proc" not in path.parents
    }


def _describe(path):
    if path.is_symlink():
        return {"target": str(path.readlink())}
    return {
        "mode": f"{path.stat().st_mode & 0o777:04o}",
        "size": path.stat().st_size,
        "text": path.read_text().rstrip("\0"),
    }


def restore(release, directory):
    run_script(directory, (release / "state.sql").read_text())
    for name, file in json.loads((release / "files.json").read_text()).items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "target" in file:
            path.symlink_to(file["target"])
            continue
        path.write_text(file["text"])
        os.truncate(path, file["size"])
        path.chmod(int(file["mode"], 8))


def without_wording(objects):
    """Drops messages and causes, which a later release may put better with a write to status."""
    objects = json.loads(json.dumps(objects))
    for obj in objects:
        obj.get("status", {}).pop("cause", None)
        for field in (
            "trusted",
            "sideEffects",
            "configPathBy",
        ):  # a Host gains them at its first check
            obj.get("status", {}).pop(field, None)
        for condition in obj.get("status", {}).get("conditions", ()):
            condition.pop("message", None)
            obj["metadata"].pop("resourceVersion", None)
    return {Key.of(obj): obj for obj in objects}


def recorded_objects(release):
    """Every object in any of a release's recordings."""
    for path in sorted(release.rglob("*.jsonl")):
        yield from map(json.loads, path.read_text().splitlines())
    for path in sorted(release.rglob("state.sql")):
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.executescript(path.read_text())
            yield from (
                json.loads(body) for (body,) in database.execute("SELECT body FROM objects")
            )
