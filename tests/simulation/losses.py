"""Scenes in which something is lost, spoilt or moved. Each adds its faults to another scene."""

import json
import os
from contextlib import suppress
from pathlib import Path

from nodesmith.api.conditions import health
from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.images.cdi.objects import MADE_FOR, ORIGIN
from tests.lab.cdi import data_volume
from tests.pools.clusterapi.samples import join_secret, pool
from tests.simulation.hosts import LocalHosts
from tests.simulation.images import ClusterImages, LocalImages
from tests.simulation.server import at_once
from tests.simulation.world import DATA_IS_KEPT, NAMESPACE, step

PRUNE_GOES_ON = "one odd object stops no prune"
MOVE_IS_NO_CHANGE = "a moved project is no change"

_CUT_TO = 600 << 10  # past what the workload has written


class ChangedDriver(LocalHosts):
    def begin(self):
        super().begin()
        self._host_pool = self.get("NodePool", "workers")["spec"]
        self.apply(join_secret(namespace=NAMESPACE))

    def heal(self):
        if "talos" in (self.get("NodePool", "workers") or {"spec": {}})["spec"]:
            self.apply({**self._talos_pool(), "spec": self._host_pool})
        super().heal()

    @step(4)
    def make_it_a_talos_pool(self):
        self.unseen.update(self.names)
        self.edit(self._talos_pool())
        return "turn the pool into one of Talos machines"

    def differences(self, obj, at_rest):
        return "talos" not in obj.get("spec", ()) and super().differences(obj, at_rest)

    def _talos_pool(self):
        return pool("workers", NAMESPACE, spec={"rollout": {"maxUnavailable": 1}})


class LostRecords(LocalImages):
    """Nobody deletes a volume here, so one that has lost its record must stay as it is."""

    prune = delete_catalog = delete_disk = damage_golden = None

    def begin(self):
        self._backups, self._left = {}, {}
        super().begin()

    def heal(self):
        while self._backups:
            path, (record, size) = self._backups.popitem()
            os.truncate(path, max(size, path.stat().st_size))
            if not path.with_suffix(".json").exists():
                path.with_suffix(".json").write_text(record)
        self._left.clear()
        super().heal()

    @step(5)
    def lose_record(self):
        records = sorted(self.directory.glob("*/*/*/*.json"))
        record = self.chance.choice(records) if records else None
        if not record or not (path := record.with_suffix(".raw")).exists():
            return None
        self._backups.setdefault(path, (record.read_text(), path.stat().st_size))
        record.unlink()
        self.unseen.add(path.parent.name)
        if path.name == "disk.raw":
            os.truncate(path, _CUT_TO)
        self._left[path] = _contents(path)
        return f"lose the record of {path.parent.name}/{path.name}, and the end of a disk"

    def write_data(self, name):
        """A Ready from just before the loss lets the workload write to what is left."""
        super().write_data(name)
        if (path := Path(self._disk_path(name))) in self._left:
            self._left[path] = _contents(path)

    def check(self):
        super().check()
        for path, left in self._left.items():
            if _contents(path) != left:
                self.fail(DATA_IS_KEPT, f"{path.parent.name}/{path.name} was dropped or padded")

    def differences(self, obj, at_rest):
        cut = obj["kind"] == "Disk" and obj["metadata"]["name"] in self.unseen and not at_rest
        return not cut and super().differences(obj, at_rest)


class InvalidSpecs(ClusterImages):
    @step(5)
    def spoil_and_delete(self):
        found = [*self.server.all("ImageCatalog"), *self.server.all("Disk")]
        if not found:
            return None
        key = Key.of(self.chance.choice(found))
        at_once(self.server.patch(key, {"spec": {"stallTimeout": "never"}}, manager="other"))
        return f"spoil its spec, and {self.delete(key.kind.name, key.name)}"


class OddVolume(ClusterImages):
    def begin(self):
        super().begin()
        odd = data_volume("odd", NAMESPACE, {"blank": {}})
        notes = {MADE_FOR: "goldenimage/gone.x", ORIGIN: json.dumps({"version": 2})}
        self.apply({**odd, "metadata": {**odd["metadata"], "annotations": notes}})

    @step(5)
    async def prune(self):
        try:
            return await super().prune()
        except Fault as fault:
            self.fail(PRUNE_GOES_ON, fault.seen)
            return "prune, which gives up"

    def leftovers(self):
        return not self.get("DataVolume", "odd") and "what prune could not read is gone"


class MovedSources(LocalImages):
    """The directory of the images is renamed once, and the catalog is applied from there."""

    spoil_source = None

    def begin(self):
        self._home = self.directory / "project"
        self._home.mkdir()
        super().begin()

    @step(5)
    def move(self):
        live = self.get("ImageCatalog", "base")
        if not live or self._home.name == "renamed":
            return None
        self._home = self._home.rename(self.directory / "renamed")
        self._history.clear()
        settings = {name: live["spec"].get(name) for name in ("onChange", "deletionPolicy")}
        self.edit(self._catalog(self._versions(), **{k: v for k, v in settings.items() if v}))
        return "rename the project's directory"

    def source(self, image, version):
        return {"file": f"{self._home}/{image}{version}.raw"}

    def check(self):
        super().check()
        for golden in self.server.all("GoldenImage"):
            refused = health(golden).reason == Reason.IMMUTABLE_FIELD
            moved = golden["spec"]["file"].startswith(str(self._home))
            # The refusal of another image is right, even while a lost volume is refilled with that.
            same = health(golden).message.count(f"/{Path(golden['spec']['file']).name}") == 2
            if refused and moved and same:
                self.fail(MOVE_IS_NO_CHANGE, health(golden).message)

    def _lack(self, golden, declared):
        found, wanted = (
            Path((golden and self.content(golden)) or "").name,
            Path(declared["file"]).name,
        )
        return found != wanted and f"the volume holds {found or 'nothing'}, not {wanted}"


class ChangedBytes(LocalImages):
    rotten = frozenset()

    def rested(self):
        """Only a clone shows this damage, and the file may then go just before its Ready does."""
        super().rested()
        self.unseen |= self.rotten

    @step(4)
    def change_bytes_unnoticed(self):
        paths = sorted(self.directory.glob("goldens/*/*/*.raw"))
        if not paths:
            return None
        path = self.chance.choice(paths)
        before = path.stat()
        self.unseen.add(path.parent.name)
        self.rotten |= {path.parent.name}
        path.chmod(0o644)
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), b"rot", 2048)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return f"change bytes of {path.name}, and keep its time"


LOSSES = (ChangedDriver, LostRecords, InvalidSpecs, OddVolume, MovedSources, ChangedBytes)


def _contents(path):
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None
