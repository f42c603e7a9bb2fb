"""Disks as raw files: disks/NAMESPACE/DISK/disk.raw, a name that a file gets once it is whole."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nodesmith.api.disk import Disk
from nodesmith.api.golden import Origin
from nodesmith.api.hints import see_why
from nodesmith.api.kinds import GOLDEN_IMAGE, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import to_bytes
from nodesmith.images.backend import Deleter, DiskVolumes
from nodesmith.images.drift import disk_origin
from nodesmith.images.files import records
from nodesmith.images.files.goldens import check_contents, golden_path, intact_record
from nodesmith.images.files.records import Record, read_record, write_record
from nodesmith.images.files.transfers import FileVolumes
from nodesmith.images.importer.disks import blank_disk, clone_disk, grow_disk
from nodesmith.images.importer.job import Job
from nodesmith.images.importer.staging import publish, scratch_in, storage_faults
from nodesmith.images.use import CloneSource
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import Pass
from nodesmith.store.reader import Reader
from nodesmith.threads import in_thread


class FileDisks(FileVolumes, DiskVolumes):
    def __init__(self, state: Path, report_golden: Callable[[Key], None]) -> None:
        """`report_golden` is told, on any thread, of a golden that a clone found damaged."""
        super().__init__(state)
        self._report_golden = report_golden

    async def observe(self, reader: Reader, disk: Key) -> Volume | None:
        cloning, path = self._unfinished(disk), self._path(disk.namespace, disk.name)
        seen = records.stat(path)
        if seen is None:
            return cloning
        record = read_record(path)
        volume = Volume(disk, disk.namespace, disk.name, Origin(), filled=True, path=str(path))
        if record is None:
            return replace(volume, size=seen.st_size, record_lost=True)
        return replace(volume, size=seen.st_size, origin=record.origin, recorded_size=record.size)

    async def fill(self, run: Pass, disk: Disk, source: CloneSource | None) -> Volume:
        volume, path = self._empty(disk), self._path(disk.namespace, disk.name)
        golden = None
        if source:
            golden = golden_path(self._state, source.namespace, source.name, source.claim)
        imported = golden and records.stat(golden)
        wanted = volume, golden, imported and imported.st_mtime_ns
        work = partial(self._make, path, golden, volume)
        return self._start(volume, wanted, work, run.waker())

    async def grow(self, run: Pass, volume: Volume, size: int) -> None:
        path = self._path(volume.namespace, volume.name)
        await in_thread(grow_disk, path, size)
        await self.record(replace(volume, recorded_size=size))

    async def record(self, volume: Volume) -> None:
        record = Record(origin=volume.origin, size=volume.recorded_size)
        await in_thread(write_record, self._path(volume.namespace, volume.name), record)

    async def remove(self, deleter: Deleter, volume: Volume) -> None:
        await self.release(volume.owner)
        directory = self._path(volume.namespace, volume.name).parent
        with storage_faults(directory), suppress(FileNotFoundError):
            await in_thread(shutil.rmtree, directory)

    def _path(self, namespace: str, name: str) -> Path:
        return self._state / "disks" / namespace / name / "disk.raw"

    def _empty(self, disk: Disk) -> Volume:
        return Volume(
            disk.key,
            disk.namespace,
            disk.name,
            disk_origin(disk),
            filled=False,
            size=to_bytes(disk.spec.storage) if disk.spec.storage else None,
            path=str(self._path(disk.namespace, disk.name)),
        )

    def _make(self, path: Path, golden: Path | None, volume: Volume, job: Job) -> None:
        with scratch_in(path.parent) as scratch:
            made = scratch / path.name
            if golden is None:
                blank_disk(made, volume.size or 0)
            elif not _clone(golden, made, volume.size, job):
                self._report_golden(key := Key(GOLDEN_IMAGE, *golden.parent.parts[-2:]))
                message = f"{golden} is lost or damaged; waiting for it to be imported again"
                raise Fault(Reason.IMAGE_IMPORTING, message, see_why(key), waiting=True)
            if not path.exists():
                made_as = Record(origin=volume.origin, size=made.stat().st_size)
                write_record(path, made_as)
                publish(made, path, mode=0o644, replace=False)


def _clone(golden: Path, destination: Path, size: int | None, job: Job) -> bool:
    """Returns False if the golden is not what was imported."""
    record = intact_record(golden)
    if record is None:
        return False
    clone_disk(golden, destination, size, job)
    if records.fingerprint(destination) == record.fingerprint:
        return True
    if not check_contents(golden, record):
        return False
    seen = f"the clone does not read back as {golden}, which is sound"
    raise Fault(Reason.CORRUPT_IMAGE, seen, "check the filesystem and its device")
