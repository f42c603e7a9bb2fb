"""A catalog and its disks: as files that are really imported, and as DataVolumes."""

import asyncio
import math
import os
from pathlib import Path

from nodesmith.api.conditions import condition
from nodesmith.api.kinds import Key
from nodesmith.formats.quantity import to_bytes
from nodesmith.images import controllers as images
from tests.images.manifests import catalog, disk
from tests.lab.cdi import Cdi
from tests.lab.cdi_volumes import NO_HOST
from tests.simulation.server import LabApi
from tests.simulation.world import DATA_IS_KEPT, NAMESPACE, USED_IS_KEPT, World, step

IMAGES, DISKS = ("x", "y"), ("db", "log")
_SIZES = ("1Mi", "2Mi", "3Mi")
_DATA_AT = 1 << 19
_POD_START = 1.5
_FILESYSTEM_OVERHEAD = 1.06


class Images(World):
    """A scene adds `source`, `content`, `volume`, `write_data` and `has_data`."""

    def begin(self):
        super().begin()
        self.data = {}  # the disks that hold a workload's data
        self.doomed = set()  # those whose data the user has asked to delete
        self.server.listeners["Disk"].append(self._on_disk)
        self.server.listeners["GoldenImage"].append(self._on_golden)
        self.edit(self._catalog({"x": 0}, onChange=self.chance.choice(["Replace", "Refuse"])))
        self.start("the runner", lambda store: self.runtime(store, self.controllers()).run())

    def controllers(self):
        return images.controllers(self.backend())

    def heal(self):
        super().heal()
        live = self.get("ImageCatalog", "base")
        versions = {name: self._versions().get(name, 0) for name in IMAGES}
        wanted = self._catalog(versions, onChange="Replace")
        if not live or live["spec"] != wanted["spec"]:
            self.edit(wanted)
        for obj in self.server.all("Disk"):
            name, made = obj["metadata"]["name"], self.volume(obj["metadata"]["name"])
            if made and "deletionTimestamp" not in obj["metadata"]:
                self.apply(_disk(name, made["image"], _SIZES[-1], "Orphan"))

    @step(4)
    def edit_catalog(self):
        versions = self._versions()
        versions[self.chance.choice("xxy")] = self.chance.choice([0, 1, 1, 2, None])
        settings = {
            "onChange": self.chance.choice(["Replace", "Replace", "Refuse"]),
            "deletionPolicy": self.chance.choice(["Orphan", "Delete"]),
        }
        versions = {name: number for name, number in versions.items() if number is not None}
        self.edit(self._catalog(versions or {"y": 0}, **settings))
        return f"list {versions or {'y': 0}} with {settings}"

    @step(1)
    def delete_catalog(self):
        return self.delete("ImageCatalog", "base")

    @step(4)
    def edit_disk(self):
        fields = (
            self.chance.choice(["db", *DISKS]),
            self.chance.choice(["base.x", "base.x", "base.y", None]),
            self.chance.choice(_SIZES),
            self.chance.choice(["Orphan", "Delete"]),
        )
        self.edit(_disk(*fields))
        return f"declare the disk {fields}"

    @step(1.5)
    def delete_disk(self):
        return self.delete("Disk", self.chance.choice(["db", *DISKS]))

    def check(self):
        super().check()
        for name in list(self.data):
            if not self.has_data(name):
                del self.data[name]
                if name not in self.doomed:
                    self.fail(DATA_IS_KEPT, f"what was written to {name} is gone")
                self.doomed.discard(name)

    def differences(self, obj, at_rest):
        name, spec = obj["metadata"]["name"], obj["spec"]
        if obj["kind"] == "GoldenImage" and (at_rest or name not in self.unseen):
            return self._lack(obj, spec)
        if obj["kind"] == "Disk":
            made = self.volume(name)
            wanted = {"image": spec.get("image"), "size": to_bytes(spec["storage"])}
            return made != wanted and f"its volume is {made}, not {wanted}"
        for entry in spec["images"] if obj["kind"] == "ImageCatalog" else ():
            if found := self._lack(self.get("GoldenImage", f"base.{entry['name']}"), entry):
                return found
        return super().differences(obj, at_rest)

    def _lack(self, golden, declared):
        found, wanted = golden and self.content(golden), declared.get("url") or declared["file"]
        return found != wanted and f"the volume holds {found}, not {wanted}"

    def _versions(self):
        live = self.get("ImageCatalog", "base")
        entries = live["spec"]["images"] if live else ()
        return {one["name"]: int((one.get("url") or one["file"])[-5]) for one in entries}

    def _catalog(self, versions, **settings):
        entries = [{"name": name, **self.source(name, n)} for name, n in sorted(versions.items())]
        return catalog(*entries, namespace=NAMESPACE, storage="1Mi", **settings)

    def _on_golden(self, old, new):
        pruned = not new and "deletionTimestamp" not in old["metadata"]
        listed = pruned and old["metadata"]["name"].removeprefix("base.") in self._versions()
        live = self.get("ImageCatalog", "base")
        if listed and self.pruning_since < math.inf and "deletionTimestamp" not in live["metadata"]:
            self.fail(USED_IS_KEPT, f"{Key.of(old)} was pruned, and its catalog lists it")

    def _on_disk(self, old, new):
        name = (new or old)["metadata"]["name"]
        if new and "deletionTimestamp" in new["metadata"]:
            if new["spec"]["deletionPolicy"] == "Delete":
                self.doomed.add(name)
        elif new and self.claims_ready(new) and self.volume(name):
            self.check()
            if name not in self.data:
                self.data[name] = self.write_data(name)
            self.doomed.discard(name)


class LocalImages(Images):
    def begin(self):
        self._spoilt = {Path(self.source(i, n)["file"]) for i in IMAGES for n in range(3)}
        self._mend_sources()
        super().begin()

    def backend(self):
        return images.local_backend(self.directory)

    def heal(self):
        self._mend_sources()
        super().heal()

    @step(1)
    def spoil_source(self):
        path = Path(self.source(self.chance.choice("xxy"), self.chance.randrange(3))["file"])
        path.write_text("<html>Not found</html>" * 50)
        self._spoilt.add(path)
        return f"put a web page in the place of {path.name}"

    @step(1)
    def damage_golden(self):
        paths = sorted(self.directory.glob("goldens/*/*/*.raw"))
        if not paths:
            return None
        path = self.chance.choice(paths)
        self.unseen.add(path.parent.name)
        path.unlink()
        if cut := self.chance.random() < 0.5:
            path.write_bytes(bytes(512))
        return f"{'cut short' if cut else 'remove'} {path.name}"

    def source(self, image, version):
        return {"file": f"{self.directory}/{image}{version}.raw"}

    def content(self, golden):
        return _head(golden["status"].get("path", ""))

    def volume(self, name):
        path = self._disk_path(name)
        if (head := _head(path)) is None:
            return None
        return {"image": f"base.{head[-6]}" if head else None, "size": os.stat(path).st_size}  # noqa: PTH116

    def write_data(self, name):
        with Path(self._disk_path(name)).open("r+b") as file:
            os.pwrite(file.fileno(), b"data", _DATA_AT)

    def has_data(self, name):
        return _head(self._disk_path(name), _DATA_AT) == "data"

    def check(self):
        super().check()
        for name in self._offering_lost_files() - self.unseen:
            self.fail(USED_IS_KEPT, f"the file that {name} offers for cloning is gone")

    def _lies(self, *, at_rest):
        """A golden that is Stalled for another reason must notice the loss of its file too."""
        if at_rest and (lost := self._offering_lost_files()):
            return f"{min(lost)} offers a file that is gone"
        return super()._lies(at_rest=at_rest)

    def _offering_lost_files(self):
        return {
            golden["metadata"]["name"]
            for golden in self.server.all("GoldenImage")
            if condition(golden, "Available").get("status") == "True"
            and "deletionTimestamp" not in golden["metadata"]
            and self.content(golden) is None
        }

    def _disk_path(self, name):
        return f"{self.directory}/disks/{NAMESPACE}/{name}/disk.raw"

    def _mend_sources(self):
        """Each source holds its own path, so that a volume tells what it was made from."""
        while self._spoilt:
            path = self._spoilt.pop()
            path.write_bytes(bytes(path).ljust(4096, b"\0"))


class ClusterImages(Images):
    cluster = True

    def begin(self):
        self.api = LabApi(self.server)
        self.cdi = Cdi(self.api, populator=self.chance.random() < 0.5, back_off=2)
        self.server.listeners["DataVolume"].append(self._on_volume)
        self.tasks.append(asyncio.create_task(self._run_stand_ins()))
        super().begin()

    def backend(self):
        return images.cluster_backend()

    def heal(self):
        self.cdi.failures.clear()
        self.cdi.holds.clear()
        super().heal()

    @step(2)
    def hinder_transfer(self):
        word = self.chance.choice(["x0.raw", "x1.raw", "y0.raw", *DISKS])
        verb = self.chance.choice(["fail", "hold", "heal"])
        getattr(self.cdi, verb)(word, *[NO_HOST] * (verb == "fail"))
        return f"{verb} the transfer of {word}"

    def source(self, image, version):
        return {"url": f"https://images.invalid/{image}{version}.raw"}

    def content(self, golden):
        volume = self.get("DataVolume", golden["status"].get("claimName"))
        return _is_filled(volume) and volume["spec"]["source"]["http"]["url"]

    def volume(self, name):
        volume, claim = self.get("DataVolume", name), self.get("PersistentVolumeClaim", name)
        if not _is_filled(volume):
            return None
        cloned = volume["spec"]["source"].get("pvc")
        room = to_bytes(claim["status"]["capacity"]["storage"]) / _FILESYSTEM_OVERHEAD
        size = max(size for size in map(to_bytes, _SIZES) if size <= room)
        return {"image": cloned and cloned["name"][:6], "size": size}

    def write_data(self, name):
        return self.get("DataVolume", name)["metadata"]["uid"]

    def has_data(self, name):
        volume = self.get("DataVolume", name)
        return volume and volume["metadata"]["uid"] == self.data[name]

    def users_of(self, claim):
        """What would fail, were the claim to go."""
        return [
            clone
            for clone in self.server.all("DataVolume")
            if clone["spec"]["source"].get("pvc", {}).get("name") == claim and not _is_filled(clone)
        ]

    def move_stand_ins(self):
        self.cdi._step()

    async def _run_stand_ins(self):
        while True:
            await asyncio.sleep(self.chance.uniform(0.1, 0.6))
            try:
                self.move_stand_ins()
            except Exception as error:
                self.fail("the stand-ins work", repr(error))

    def _on_golden(self, old, new):
        super()._on_golden(old, new)
        if not old and self.pruning_since < math.inf:  # perhaps after prune's last look
            self.unseen.add(new["metadata"]["name"])

    def _on_volume(self, old, new):
        name = (new or old)["metadata"]["name"]
        if name in DISKS:
            if _is_filled(new) and not _is_filled(old):
                self.loop.call_later(_POD_START, self._start_pod, name, new["metadata"]["uid"])
            self.check()
        elif not new and _is_filled(old):
            for user in filter(self.was_in_sight, self.users_of(name)):
                self.fail(USED_IS_KEPT, f"{Key.of(old)} went, and {Key.of(user)} clones it")

    def _start_pod(self, name, uid):
        """It uses the claim whether or not the Disk says Ready yet."""
        volume = self.get("DataVolume", name)
        if volume and volume["metadata"]["uid"] == uid:
            self.data[name] = uid


def _is_filled(volume):
    return bool(volume) and volume.get("status", {}).get("phase") == "Succeeded"


def _disk(name, image, storage, policy):
    spec = {"storage": storage, "deletionPolicy": policy}
    return disk(name, NAMESPACE, **spec, **({"image": image} if image else {}))


def _head(path, offset=0):
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return os.pread(file.fileno(), 512, offset).rstrip(b"\0").decode()
    except FileNotFoundError:
        return None
