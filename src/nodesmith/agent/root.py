"""A directory tree that no path or symlink leads out of.

Paths are walked one name at a time, each opened relative to the last and never through a symlink.
We follow links ourselves, as a chroot would, so swapping one in mid-walk gains nothing.
"""

import errno
import fcntl
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nodesmith.config.linux.plan import OWN_ID, Entry, PlannedFile, PlannedLink

MAX_FILE_SIZE = 16 << 20
MAX_LINKS = 40

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PLAIN_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_ABSENT = (FileNotFoundError, NotADirectoryError)
_LABEL = "security.selinux"


class Located(NamedTuple):
    """Where a path leads."""

    path: str
    is_directory: bool


class Root:
    """Every path is absolute, as the host would spell it. Errors are OSError with that path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def read(self, path: str) -> Entry | None:
        """What is at `path` itself; a link there is not followed."""
        try:
            with self._parent(path) as (parent, name):
                found = os.stat(name, dir_fd=parent, follow_symlinks=False)
                if stat.S_ISLNK(found.st_mode):
                    return PlannedLink(os.readlink(name, dir_fd=parent))
                _require_regular(found)
                return _read_file(parent, name)
        except _ABSENT:
            return None

    def content(self, path: str) -> bytes | None:
        """The bytes that a program on the host would read at `path`."""
        entry = self.read(self.resolve(path))
        return entry.content if isinstance(entry, PlannedFile) else None

    def stat(self, path: str) -> os.stat_result | None:
        try:
            with self._parent(self.resolve(path)) as (parent, name):
                return os.stat(name, dir_fd=parent, follow_symlinks=False)
        except _ABSENT:
            return None

    def names(self, path: str) -> list[str] | None:
        """The names in a directory, or None if there is no such directory."""
        try:
            with self._walk(path) as (directory, _, missing):
                return None if missing else sorted(os.listdir(directory))  # noqa: PTH208
        except _ABSENT:
            return None

    def canonical(self, path: str) -> str:
        """One spelling for one directory entry: /lib/x and /usr/lib/x may be the same."""
        directory, name = posixpath.split(path)
        return posixpath.join(self.resolve(directory), name)

    def resolve(self, path: str) -> str:
        """Follow links to the end, which need not exist."""
        return self.locate(path).path

    def locate(self, path: str) -> Located:
        try:
            with self._walk(path) as (_, reached, missing):
                return Located("/" + "/".join([*reached, *missing]), not missing)
        except FileNotFoundError:  # a root that its first revision will create reads as empty
            return Located(posixpath.normpath(path), is_directory=False)

    def outside(self, path: str) -> Path:
        """A file as this process must spell it, for code that opens files itself."""
        return self.directory / self.resolve(path).lstrip("/")

    def make_directory(self, path: str, mode: int = 0o755, *, sync: bool = True) -> None:
        with suppress(FileExistsError), self._parent(path) as (parent, name):
            os.mkdir(name, mode, dir_fd=parent)
            with _closing(os.open(name, _DIRECTORY, dir_fd=parent)) as made:
                os.fchmod(made, mode)  # whatever the umask
            if sync:
                os.fsync(parent)

    def remove_directory(self, path: str) -> None:
        """Remove it if it is empty."""
        with suppress(OSError), self._parent(path) as (parent, name):
            os.rmdir(name, dir_fd=parent)
            os.fsync(parent)

    def stage(self, path: str, entry: Entry) -> None:
        """Write `entry` durably beside `path`, under a name that no consumer reads."""
        with self._parent(path) as (parent, name):
            with suppress(FileNotFoundError):
                os.unlink(_staged(name), dir_fd=parent)
            if isinstance(entry, PlannedLink):
                os.symlink(entry.target, _staged(name), dir_fd=parent)
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(_staged(name), flags, 0o600, dir_fd=parent), "wb") as file:
                file.write(entry.content)
                file.flush()
                if _owner(os.fstat(file.fileno())) != entry.owner:
                    os.fchown(file.fileno(), *(entry.owner or _own_ids()))
                os.fchmod(file.fileno(), entry.mode)
                _copy_label(parent, name, file.fileno())
                os.fsync(file.fileno())

    def publish(self, path: str, *, sync: bool = True) -> None:
        with self._parent(path) as (parent, name):
            os.rename(_staged(name), name, src_dir_fd=parent, dst_dir_fd=parent)
            if sync:
                os.fsync(parent)

    def sync_entries(self, paths: Iterable[str]) -> None:
        """Make durable what was made or published without `sync`, once for each directory."""
        for path in {posixpath.dirname(path): path for path in paths}.values():
            with self._parent(path) as (parent, _):
                os.fsync(parent)

    def unstage(self, path: str) -> None:
        directory, name = posixpath.split(path)
        self.remove(posixpath.join(directory, _staged(name)))

    def write(self, path: str, entry: Entry) -> None:
        try:
            self.stage(path, entry)
            self.publish(path)
        except OSError:
            with suppress(OSError):
                self.unstage(path)
            raise

    def remove(self, path: str) -> None:
        with suppress(*_ABSENT), self._parent(path) as (parent, name):
            os.stat(name, dir_fd=parent, follow_symlinks=False)  # absent, even if read-only
            os.unlink(name, dir_fd=parent)
            os.fsync(parent)

    def overwrite(self, path: str, content: bytes) -> None:
        """Write in place, as the kernel's files under /proc need."""
        flags = os.O_WRONLY | os.O_TRUNC | _PLAIN_FILE
        with (
            self._parent(path) as (parent, name),
            _closing(os.open(name, flags, dir_fd=parent)) as file,
        ):
            os.write(file, content)

    @contextmanager
    def locked(self, path: str) -> Iterator[None]:
        with self._parent(path) as (parent, name):
            lock = os.open(name, os.O_RDONLY | os.O_CREAT | _PLAIN_FILE, 0o600, dir_fd=parent)
        with _closing(lock):
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        directory, name = posixpath.split(path)
        try:
            if name in ("", ".", ".."):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            with self._walk(directory) as (parent, _, missing):
                if missing:
                    raise FileNotFoundError(errno.ENOENT, f"{directory} is not a directory")
                yield parent, name
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None

    @contextmanager
    def _walk(self, path: str) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield the deepest directory reached, its names from the root, and the names left."""
        opened = [os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY)]
        reached: list[str] = []
        missing: list[str] = []
        pending, links = path.split("/"), 0

        def leave(levels: int) -> None:
            for _ in range(min(levels, len(reached))):
                reached.pop()
                os.close(opened.pop())

        try:
            while pending:
                name = pending.pop(0)
                if name in ("", "."):
                    continue
                if name == ".." and missing:
                    missing.pop()
                elif name == "..":
                    leave(1)
                elif missing or (step := _step(opened[-1], name, path)) is None:
                    missing.append(name)
                elif isinstance(step, int):
                    opened.append(step)
                    reached.append(name)
                elif (links := links + 1) > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                else:
                    leave(len(reached) if step.target.startswith("/") else 0)
                    pending = step.target.split("/") + pending
            yield opened[-1], reached, missing
        finally:
            for descriptor in opened:
                os.close(descriptor)


@lru_cache(maxsize=1024)
def parents(path: str) -> tuple[str, ...]:
    """The directories above `path`, nearest first, without the root."""
    return tuple(map(str, PurePosixPath(path).parents[:-1]))


def _step(parent: int, name: str, path: str) -> int | PlannedLink | None:
    try:
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno not in (errno.ENOTDIR, errno.ELOOP):
            raise OSError(error.errno, error.strerror, path) from None
    try:
        return PlannedLink(os.readlink(name, dir_fd=parent))
    except OSError:
        return None


def _read_file(parent: int, name: str) -> PlannedFile:
    with _closing(os.open(name, os.O_RDONLY | _PLAIN_FILE, dir_fd=parent)) as descriptor:
        found = os.fstat(descriptor)
        _require_regular(found)
        content = bytearray()
        while chunk := os.read(descriptor, 1 << 16):
            content += chunk
            if len(content) > MAX_FILE_SIZE:
                raise OSError(errno.EFBIG, f"it is larger than {MAX_FILE_SIZE >> 20} MiB")
    return PlannedFile(bytes(content), stat.S_IMODE(found.st_mode), _owner(found))


def _require_regular(found: os.stat_result) -> None:
    if stat.S_ISDIR(found.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "it is a device, pipe or socket")


def _copy_label(parent: int, name: str, destination: int) -> None:
    """Gives a new file the SELinux label of the one that it replaces, not its directory's."""
    with suppress(OSError, AttributeError):
        _require_regular(os.stat(name, dir_fd=parent, follow_symlinks=False))
        with _closing(os.open(name, os.O_RDONLY | _PLAIN_FILE, dir_fd=parent)) as source:
            os.setxattr(destination, _LABEL, os.getxattr(source, _LABEL))


def _staged(name: str) -> str:
    return f".nodesmith-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}~"


def _own_ids() -> tuple[int, int]:
    return os.geteuid(), os.getegid()


def as_read(owner: tuple[int, int]) -> tuple[int, int] | None:
    """An owner as `Root.read` gives it back."""
    user, group = (own if n == OWN_ID else n for n, own in zip(owner, _own_ids(), strict=True))
    return None if (user, group) == _own_ids() else (user, group)


def _owner(found: os.stat_result) -> tuple[int, int] | None:
    return as_read((found.st_uid, found.st_gid))


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
