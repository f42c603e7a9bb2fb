"""From a source to a verified raw disk: the whole import, and the two ways to look without one."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_quantity, format_size
from nodesmith.images.importer import qcow2, qemu
from nodesmith.images.importer.compression import Compression, decode, detect_compression
from nodesmith.images.importer.containerdisk import NoDiskInLayer, disk_in
from nodesmith.images.importer.content import Content, Format, NotADisk, check_tail, identify
from nodesmith.images.importer.job import Job
from nodesmith.images.importer.output import Output, TooLarge
from nodesmith.images.importer.readers import Interrupted, reader_for
from nodesmith.images.importer.registry import disk_layers, look_up
from nodesmith.images.importer.source import RegistryImage, Remote, Source
from nodesmith.images.importer.sparse import SparseWriter
from nodesmith.images.importer.staging import publish, scratch_in, storage_faults
from nodesmith.images.importer.stream import BadPacking, CutShort, Damaged, Stream
from nodesmith.images.importer.transfer import ReadAhead

DEFAULT_SIZE_LIMIT = 2 << 40
MAX_STARTS = 3

_MIB = 1 << 20


class NeedsConversion(Fault):
    """The image is in a format that CDI converts, and this importer does not."""


@dataclass(frozen=True)
class FetchedImage:
    format: Format
    compression: Compression | None
    download_size: int | None
    virtual_size: int | None  # after a peek, as the first bytes state it; a raw disk may be larger
    digests: dict[str, str]  # of all the bytes as downloaded, always with sha256; a peek has none


class _SeenEnough(Exception):
    pass


@dataclass(frozen=True)
class _Payload:
    """One file to read: the image itself, or a layer that may hold it."""

    source: Remote | Path
    checksum: str | None
    is_layer: bool = False


@dataclass
class ImageFetch:
    """One reading of a source: to import it, to pin its checksum, or to see its first bytes."""

    source: Source
    checksum: str | None = None
    size_limit: int | None = None
    stall_timeout: float = 600
    job: Job = field(default_factory=Job)
    _needs_qemu: bool = False
    _may_need_cdi: bool = False
    _content: Content | None = None
    _compression: Compression | None = None

    def import_to(self, destination: Path) -> FetchedImage:
        """Leaves a whole, synced, read-only raw disk at `destination`, or leaves it as it was."""
        self._needs_qemu = True
        with scratch_in(destination.parent) as scratch, self._content_faults():
            finished = scratch / "download"
            with finished.open("w+b", buffering=0) as file:
                imported = self._to_file(file)
            if imported.format == "qcow2":
                container, finished = finished, scratch / "disk"
                qemu.convert(container, finished, self.job)
                container.unlink()
                imported = replace(imported, virtual_size=finished.stat().st_size)
            self.job.check_cancelled()
            publish(finished, destination, mode=0o444, replace=True)
        return imported

    def checksums(self, algorithms: Iterable[str] = ()) -> list[str]:
        """Those to pin, sha256 first. It refuses a page or a cut file, which a pin vouches for."""
        wanted = dict.fromkeys(("sha256", *algorithms))
        self._may_need_cdi = not isinstance(self.source, Path)  # the catalog may be for a cluster
        fix = "set TMPDIR to a writable directory with room for the unpacked image"
        with (
            storage_faults(Path(tempfile.gettempdir()), fix),
            tempfile.TemporaryFile(buffering=0) as file,  # it has no name, so no kill can leave it
            self._content_faults(),
        ):
            digests = self._to_file(file, *wanted).digests
        return [f"{name}:{digests[name]}" for name in wanted]

    def peek(self) -> FetchedImage:
        """Raises the Fault that an import would meet in its first bytes. Writes nothing."""
        with self._content_faults():
            return self._from_payload(self._peek)

    def _peek(self, payload: _Payload) -> FetchedImage:
        def stop(head: bytes) -> NoReturn:
            self._inspect(head)
            raise _SeenEnough

        with self._transfer(payload) as transfer, suppress(_SeenEnough):
            self._decode(payload, transfer, lambda offset, data: None, stop)
        assert self._content is not None
        form, stated = self._content.format, self._content.stated_size
        return FetchedImage(form, self._compression, transfer.total, stated, {})

    def _to_file(self, file: BinaryIO, *algorithms: str) -> FetchedImage:
        """The decompressed content, with everything checked that can be without qemu-img."""
        attempt = partial(self._from_payload, partial(self._attempt, file, algorithms))
        for _ in range(MAX_STARTS - 1):
            with suppress(Interrupted):
                return attempt()
        return attempt()

    def _from_payload(self, read: Callable[[_Payload], FetchedImage]) -> FetchedImage:
        source = self.source
        if not isinstance(source, RegistryImage):
            return read(_Payload(source, self.checksum))
        manifest = look_up(source).manifest
        for digest in disk_layers(source, manifest):
            with suppress(NoDiskInLayer):
                return read(_Payload(source.remote("blobs", digest), digest, manifest.is_container))
        raise NotADisk(
            "a container image with no file in /disk",
            "name a KubeVirt containerDisk, or an OCI artifact that holds a disk",
        )

    @contextmanager
    def _content_faults(self) -> Iterator[None]:
        again = "publish the file again, or check the mirror that serves it"
        if isinstance(self.source, Path):
            again = "copy or make the file again"
        try:
            yield
        except NotADisk as error:
            kind = NeedsConversion if error.needs_conversion else Fault
            raise kind(Reason.NOT_A_DISK_IMAGE, f"{self.source} {error}", error.fix) from None
        except CutShort as error:
            message = f"{self.source} is cut short: {str(error) or 'it ends in mid-stream'}"
            raise Fault(Reason.CORRUPT_IMAGE, message, again) from None
        except BadPacking as error:
            raise Fault(Reason.CORRUPT_IMAGE, f"{self.source}: {error}", error.fix) from None
        except Damaged as error:
            message = f"{self.source} cannot be decoded: {error}"
            raise Fault(Reason.CORRUPT_IMAGE, message, again) from error
        except TooLarge:
            raise self._too_large() from None

    def _attempt(
        self, file: BinaryIO, algorithms: Iterable[str], payload: _Payload
    ) -> FetchedImage:
        file.truncate(0)  # zeros are not written, so an earlier start would show through
        with self._transfer(payload, *algorithms) as transfer:
            with SparseWriter(file.fileno()) as writer:
                size = self._decode(payload, transfer, writer.write, self._inspect)
            digests = transfer.digests()
            self._verify(payload, digests)
            file.truncate(size)
            assert self._content is not None
            stated = self._content.stated_size or 0
            if self._content.format == "qcow2":
                qcow2.check_complete(file.fileno(), self.job)
                return FetchedImage("qcow2", self._compression, transfer.size, stated, digests)
            if size < stated:
                raise CutShort(f"it holds {size} bytes of a disk that says it has {stated}")
            file.seek(size - 512)
            with self._sparing_what_cdi_converts():
                check_tail(file.read(512))
            return FetchedImage("raw", self._compression, transfer.size, size, digests)

    def _transfer(self, payload: _Payload, *wanted: str) -> ReadAhead:
        algorithms = {"sha256", *wanted}
        if payload.checksum:
            algorithms.add(payload.checksum.partition(":")[0].lower())
        reader = reader_for(payload.source, has_checksum=bool(payload.checksum))
        return ReadAhead(reader, str(self.source), sorted(algorithms), self.stall_timeout, self.job)

    def _decode(
        self,
        payload: _Payload,
        transfer: ReadAhead,
        write: Callable[[int, bytes], None],
        inspect: Callable[[bytes], int],
    ) -> int:
        stream, output = Stream(transfer.chunks()), Output(write, inspect, self.job)
        self._compression = detect_compression(stream.peek(6))
        if payload.is_layer:
            try:
                decode(None, Stream(disk_in(stream)), output)
            except NoDiskInLayer:  # a false layer must not pass the choice on to the one below
                self._verify(payload, transfer.digests())
                raise
        else:
            decode(self._compression, stream, output)
        output.finish()
        return output.size

    def _inspect(self, head: bytes) -> int:
        limit = self.size_limit or DEFAULT_SIZE_LIMIT
        self._content = Content("raw", None)  # of a format that only CDI reads, nothing is known
        with self._sparing_what_cdi_converts():
            self._content = identify(head)
            if (self._content.stated_size or 0) > limit:
                raise TooLarge
            if self._content.format == "raw":
                return limit
        if self._needs_qemu:
            qemu.find_qemu_img()
        return 2 * limit + 64 * _MIB  # room for its tables, and a snapshot

    @contextmanager
    def _sparing_what_cdi_converts(self) -> Iterator[None]:
        try:
            yield
        except NotADisk as error:
            if not (error.needs_conversion and self._may_need_cdi):
                raise

    def _verify(self, payload: _Payload, digests: dict[str, str]) -> None:
        if not payload.checksum:
            return
        algorithm, _, expected = payload.checksum.lower().partition(":")
        if digests[algorithm] == expected:
            return
        seen = (
            f"{self.source} has the checksum {algorithm}:{digests[algorithm]}, not "
            f"{algorithm}:{expected}"
        )
        fix = (
            "if the file is the right one, correct the image's checksum, which covers the bytes as "
            "downloaded, before decompression"
        )
        if isinstance(self.source, RegistryImage):
            seen, fix = f"a layer of {seen}", "check the registry's storage, and push it again"
        elif algorithm == "sha512":
            fix += "; b2sum's BLAKE2 looks like SHA-512, and cannot be used"
        raise Fault(Reason.CHECKSUM_MISMATCH, seen, fix)

    def _too_large(self) -> Fault:
        limit = self.size_limit or DEFAULT_SIZE_LIMIT
        allowed = (
            "its storage" if self.size_limit else "the limit for an image that does not set storage"
        )
        seen = f"{self.source} holds a disk larger than {allowed}, {format_size(limit)}"
        needed = (self._content.stated_size or 0) if self._content else 0
        fix = "raise the image's storage"
        if needed > limit:
            fix = f"set storage to {format_quantity(needed + -needed % _MIB)} or more"
        return Fault(Reason.VOLUME_TOO_SMALL, seen, fix)
