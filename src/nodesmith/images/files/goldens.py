"""Goldens as read-only files: goldens/NAMESPACE/GOLDEN/VOLUME.raw, each with a record beside it.

The record is written last, so a file without one is no golden, whenever the process was killed.
"""

import fcntl
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from nodesmith.api.golden import GoldenImage, Origin
from nodesmith.api.kinds import GOLDEN_IMAGE, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import to_seconds
from nodesmith.images.access import Access
from nodesmith.images.backend import Deleter, GoldenVolumes
from nodesmith.images.files import records
from nodesmith.images.files.moves import has_moved_to
from nodesmith.images.files.records import Record, read_record, write_record
from nodesmith.images.files.transfers import FileVolumes
from nodesmith.images.importer.job import Job
from nodesmith.images.importer.source import Source
from nodesmith.images.importer.staging import (
    locked,
    publish,
    remove_leftovers,
    scratch_in,
    storage_faults,
)
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Conflict
from nodesmith.store.reader import Reader
from nodesmith.threads import in_thread

_NO_LAYOUT = (
    "it has no partition table or file system that nodesmith knows, so its clones may not boot; "
    "check that the source is the disk image itself"
)


def golden_path(state: Path, namespace: str, golden: str, volume: str) -> Path:
    return state / "goldens" / namespace / golden / f"{volume}.raw"


class FileGoldens(FileVolumes, GoldenVolumes):
    def __init__(self, state: Path) -> None:
        super().__init__(state)
        self._wakers: dict[Key, Callable[[], None]] = {}

    def look_again(self, golden: Key) -> None:
        """Has the golden's files looked at now. Any thread may call this."""
        if wake := self._wakers.get(golden):
            wake()

    async def release(self, owner: Key | None = None) -> None:
        if owner:
            self._wakers.pop(owner, None)
        await super().release(owner)

    async def observe(self, reader: Reader, golden: GoldenImage) -> list[Volume]:
        importing = self._unfinished(golden.key)
        intact = await in_thread(self._intact_volumes, golden.key)
        found = [await self._after_move(reader, volume, golden.spec.file) for volume in intact]
        if importing and all(volume.name != importing.name for volume in found):
            found.append(importing)
        return found

    async def owners(self, reader: Reader, namespace: str | None) -> set[Key]:
        directories = self._state.glob(f"goldens/{namespace or '*'}/*/")
        return {Key(GOLDEN_IMAGE, found.parent.name, found.name) for found in directories}

    async def owned(self, reader: Reader, golden: Key) -> list[Volume]:
        """Lists damaged files too, and what killed imports left, since those take room."""
        directory = self._directory(golden)
        if not records.stat(directory):
            return []
        paths = sorted(directory.glob("*.raw")) or [directory / f"{golden.name}.raw"]
        return [_volume(golden, path, read_record(path)) for path in paths]

    def check(self, golden: GoldenImage) -> None:
        Access().source(golden)

    async def fill(self, run: Pass, golden: GoldenImage, name: str, access: Access) -> Volume:
        path = golden_path(self._state, golden.namespace, golden.name, name)
        source, origin = access.source(golden), golden.origin
        volume = Volume(golden.key, golden.namespace, name, origin, filled=False, path=str(path))
        wanted = name, origin, source, golden.spec.stall_timeout
        work = partial(_import, golden, source, path, read_record(path) is not None)
        return self._start(volume, wanted, work, run.waker())

    async def confirm(self, run: Pass, golden: Key, volume: Volume) -> None:
        if not await in_thread(_is_safe_from_prune, Path(volume.location)):
            raise Conflict(f"the volume of {golden} may be being pruned")

    @asynccontextmanager
    async def pruning(self, namespace: str) -> AsyncIterator[None]:
        directory = self._state / "goldens" / namespace
        with ExitStack() as held:
            with storage_faults(directory):
                directory.mkdir(parents=True, exist_ok=True)
                await in_thread(held.enter_context, locked(directory))
            yield

    async def publish(
        self, run: Pass, golden: GoldenImage, serving: Volume | None, clonable: Sequence[Volume]
    ) -> None:
        self._wakers[golden.key] = run.waker()
        if serving and golden.spec.file:
            await in_thread(_record_origin, Path(serving.location), serving.origin)

    async def remove(self, deleter: Deleter, volume: Volume) -> None:
        assert volume.owner is not None
        await self.release(volume.owner)
        path = golden_path(self._state, volume.namespace, volume.owner.name, volume.name)
        # An unfinished import has no file. One without a record was there before it.
        if volume.transfer is None or read_record(path) or not records.stat(path):
            await in_thread(_remove, path)

    async def _after_move(self, reader: Reader, volume: Volume, file: str | None) -> Volume:
        """Gives the volume's origin the file's new path, if only the path is new."""
        if not file or volume.origin.file in (None, file):
            return volume
        compare = partial(has_moved_to, self._state, volume, Path(file))
        if not await reader.job(f"move of {volume.name}", (volume, file), compare):
            return volume
        return replace(volume, origin=volume.origin.model_copy(update={"file": file}))

    def _directory(self, owner: Key) -> Path:
        return self._state / "goldens" / owner.namespace / owner.name

    def _intact_volumes(self, owner: Key) -> list[Volume]:
        paths = self._directory(owner).glob("*.raw")
        intact = [(record, path) for path in paths if (record := intact_record(path))]
        intact.sort(key=lambda pair: pair[0].modified_ns, reverse=True)
        return [_volume(owner, path, record) for record, path in intact]


def intact_record(path: Path) -> Record | None:
    """The golden's record, if the file is still what was imported."""
    record, seen = read_record(path), records.stat(path)
    if record is None or seen is None or seen.st_size != record.size:
        return None
    untouched = seen.st_mtime_ns == record.modified_ns
    return record if untouched or _reread(path, seen.st_mtime_ns) == record.fingerprint else None


def check_contents(path: Path, record: Record) -> bool:
    """Reads the golden whatever its time says, and makes a change known to every process."""
    if records.fingerprint(path) == record.fingerprint:
        return True
    seen = path.stat()
    # A time that is not the recorded one is what makes `intact_record` read the file.
    os.utime(path, ns=(seen.st_atime_ns, max(seen.st_mtime_ns, record.modified_ns) + 2 * 10**9))
    return False


def _is_safe_from_prune(path: Path) -> bool:
    """Whether it is there and no prune is at work. A later prune spares an edited golden."""
    namespace = path.parents[1]
    with (
        storage_faults(namespace),
        suppress(BlockingIOError, FileNotFoundError),
        locked(namespace, fcntl.LOCK_SH | fcntl.LOCK_NB),
    ):
        return intact_record(path) is not None
    return False


def _record_origin(path: Path, origin: Origin) -> None:
    if (record := read_record(path)) and record.origin != origin:
        write_record(path, record.model_copy(update={"origin": origin}))


@lru_cache(maxsize=1024)
def _reread(path: Path, modified_ns: int) -> int:
    """Fingerprints a file once for each time it has, such as after a copy or a restore."""
    return records.fingerprint(path)


def _volume(owner: Key, path: Path, record: Record | None) -> Volume:
    known = record or Record(origin=Origin())
    return Volume(
        owner,
        owner.namespace,
        path.stem,
        known.origin,
        filled=record is not None,
        size=known.size,
        digests=tuple(known.digests),
        path=str(path),
        warnings=(_NO_LAYOUT,) if known.no_layout else (),
    )


def _import(golden: GoldenImage, source: Source, path: Path, damaged: bool, job: Job) -> None:
    """`damaged` says that the file had a record, and so is known to be of no use."""
    # Most runs import nothing, and should not pay for loading the decoders.
    from nodesmith.images.importer.content import SIGNATURES_END, has_disk_layout
    from nodesmith.images.importer.importing import ImageFetch

    spec = golden.spec
    fetch = ImageFetch(
        source, golden.checksum, spec.size_limit, to_seconds(spec.stall_timeout), job
    )
    with scratch_in(path.parent) as scratch:
        if damaged:
            path.unlink(missing_ok=True)
            records.record_path(path).unlink(missing_ok=True)
        elif read_record(path):  # it has been restored since the last try
            return
        made = scratch / path.name
        imported = fetch.import_to(made)
        fingerprint, written = records.fingerprint(made), made.stat()
        if written.st_size != imported.virtual_size:
            seen = f"{path} reads back at another size than was written"
            raise Fault(Reason.STORAGE_FAILED, seen, "check its filesystem")
        if not spec.checksum:
            _spare_only_copy(path, fingerprint, source)
        with made.open("rb") as file:
            head = file.read(SIGNATURES_END)
        algorithms = sorted(imported.digests, key=lambda name: name != "sha256")
        record = Record(
            origin=golden.origin,
            size=written.st_size,
            digests=[f"{name}:{imported.digests[name]}" for name in algorithms],
            fingerprint=fingerprint,
            modified_ns=written.st_mtime_ns,
            no_layout=not has_disk_layout(head) or None,
        )
        publish(made, path, mode=0o444, replace=True)
        write_record(path, record)


def _spare_only_copy(path: Path, fingerprint: int, source: Source) -> None:
    """Refuses to put other content over a file without a record. Either may be the right one."""
    if records.stat(path) and records.fingerprint(path) != fingerprint:
        raise Fault(
            Reason.VOLUME_LOST,
            f"the record of {path} is lost, and {source} does not hold what that file does",
            f"restore {records.record_path(path).name} beside it, or delete the file to take what "
            "the source holds now",
        )


def _remove(path: Path) -> None:
    with storage_faults(path.parent):
        records.record_path(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    remove_leftovers(path.parent)
    with suppress(OSError):  # it has other volumes
        path.parent.rmdir()
