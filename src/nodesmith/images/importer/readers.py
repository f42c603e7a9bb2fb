"""The bytes of a source, in order: from a file, or from a download that survives cuts."""

import http.client
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_size
from nodesmith.images.importer.request import Client
from nodesmith.images.importer.source import Remote, ServerBusy

MAX_RESUMES = 100

_READ_SIZE = 256 << 10
_RESUME_DELAYS = (0.0, 0.5, 2.0)
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,19})-([0-9]{1,19})/([0-9]{1,19})")


class Interrupted(Fault):
    """A download was cut and cannot be resumed. Only a new start will do."""


class SourceReader(ABC):
    total: int | None = None

    @abstractmethod
    def chunks(self) -> Iterator[bytes]: ...

    def abort(self) -> None:  # noqa: B027
        """Unblocks `chunks`, from another thread."""


def reader_for(source: Remote | Path, *, has_checksum: bool) -> SourceReader:
    return _File(source) if isinstance(source, Path) else _Download(source, has_checksum)


class _File(SourceReader):
    def __init__(self, path: Path) -> None:
        self._path = path

    def chunks(self) -> Iterator[bytes]:
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):
                seen = f"{self._path} is not a regular file"
                raise Fault(Reason.NOT_A_DISK_IMAGE, seen, "point at the disk image itself")
            with self._path.open("rb", buffering=0) as file:
                self.total = os.fstat(file.fileno()).st_size
                while chunk := file.read(_READ_SIZE):
                    yield chunk
        except OSError as error:
            absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            raise Fault(
                Reason.NOT_FOUND if absent else Reason.IMPORT_FAILED,
                f"{self._path} cannot be read: {error.strerror}",
                "check the image's file",
            ) from error


class _Download(SourceReader):
    def __init__(self, remote: Remote, has_checksum: bool) -> None:
        self._remote = remote
        self._client = Client(remote, has_checksum=has_checksum)
        self._offset = 0

    def chunks(self) -> Iterator[bytes]:
        try:
            response = self._client.get({})
            self.total, version = response.length, _version(response)
            for _ in range(MAX_RESUMES):
                start = self._offset
                try:
                    yield from self._body(response)
                    return
                except (OSError, http.client.HTTPException) as error:
                    if version is None or self._offset == start:
                        raise self._interrupted() from error
                response = self._resume(version)
            raise self._interrupted()
        finally:
            self._client.close()

    def abort(self) -> None:
        self._client.abort()

    def _body(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        while chunk := response.read1(_READ_SIZE):
            self._offset += len(chunk)
            yield chunk
        if self.total is not None and self._offset != self.total:
            raise http.client.IncompleteRead(b"")

    def _resume(self, version: str) -> http.client.HTTPResponse:
        # From the first address again, because a signed redirect may have expired.
        headers = {"Range": f"bytes={self._offset}-", "If-Range": version}
        busy: ServerBusy | None = None
        for delay in _RESUME_DELAYS:
            if self._client.aborted.wait(max(delay, busy.seconds if busy else 0)):
                break
            try:
                response, busy = self._client.get(headers), None
            except Fault as fault:
                if not fault.waiting:
                    raise
                busy = fault if isinstance(fault, ServerBusy) else None
                continue
            if total := self._continued_to(response, version):
                self.total = total  # without it, the next cut could pass for the end
                return response
            break
        raise busy or self._interrupted()  # after which a new start would come at once

    def _continued_to(self, response: http.client.HTTPResponse, version: str) -> int | None:
        """The file's size, if the reply holds all the rest of it."""
        # Some servers honour Range and ignore If-Range, so the reply must name the version too.
        if response.status != 206 or _version(response) != version:
            return None
        span = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
        if span is None:
            return None
        first, last, total = map(int, span.groups())
        is_rest = first == self._offset and last + 1 == total
        return total if is_rest and self.total in (None, total) else None

    def _interrupted(self) -> Interrupted:
        of_total = f" of {format_size(self.total)}" if self.total else ""
        return Interrupted(
            Reason.CONNECTION_FAILED,
            f"the download of {self._remote} was cut after {format_size(self._offset)}{of_total}",
            "check the server, and any proxy on the way, for a limit on time or size",
            waiting=True,
        )


def _version(response: http.client.HTTPResponse) -> str | None:
    """What proves later that the file has not changed: a strong validator, in HTTP's terms."""
    headers = response.headers
    if etag := headers.get("ETag"):
        return etag if etag.isprintable() and not etag.startswith("W/") else None
    modified = headers.get("Last-Modified")
    # A file written in the second of the reply may change again under the same date.
    return modified if modified and modified.isprintable() and modified != headers["Date"] else None
