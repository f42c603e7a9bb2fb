"""What the renderer may know about a host."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.syntax import Document, Syntax, load

_PROGRAM_DIRECTORIES = ("/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/opt/bin")
# Of two files with one name, systemd reads the one in the later directory.
UNIT_DIRECTORIES = tuple(
    f"{prefix}/systemd/system" for prefix in ("/lib", "/usr/lib", "/usr/local/lib", "/etc")
)


class Tree(Protocol):
    """A read-only view of a host's files."""

    def content(self, path: str) -> bytes | None: ...

    def names(self, path: str) -> list[str] | None:
        """Sorted; None where there is no such directory."""

    def link_target(self, path: str) -> str | None: ...

    def exists(self, path: str) -> bool: ...

    def is_private(self, path: str) -> bool:
        """Whether a file's mode, or that of a directory above it, keeps other users out."""

    def canonical(self, path: str) -> str:
        """One spelling for one directory entry, whatever links lead to its directory."""


@dataclass(frozen=True)
class MemoryTree:
    """Files held in memory, over another tree or over nothing."""

    files: Mapping[str, bytes | None] = field(default_factory=dict, repr=False)  # None: absent
    below: Tree | None = None
    private: Collection[str] = ()  # of `files`

    def content(self, path: str) -> bytes | None:
        if path in self.files or self.below is None:
            return self.files.get(path)
        return self.below.content(path)

    def names(self, path: str) -> list[str] | None:
        prefix = path.rstrip("/") + "/"
        ours = self._directories.get(path.rstrip("/"), set())
        theirs = self.below.names(path) if self.below else None
        theirs = theirs and [name for name in theirs if prefix + name not in self.files]
        return sorted(ours.union(theirs or ())) if ours else theirs

    def link_target(self, path: str) -> str | None:
        return self.below.link_target(path) if self.below and path not in self.files else None

    def exists(self, path: str) -> bool:
        if path in self.files:
            return self.files[path] is not None
        return path.rstrip("/") in self._directories or bool(self.below and self.below.exists(path))

    @cached_property
    def _directories(self) -> dict[str, set[str]]:
        """The names in each directory that `files` implies."""
        found: dict[str, set[str]] = {}
        for path in (path for path, content in self.files.items() if content is not None):
            while "/" in path:
                path, _, name = path.rpartition("/")
                found.setdefault(path, set()).add(name)
        return found

    def is_private(self, path: str) -> bool:
        if path in self.files:
            return path in self.private
        return bool(self.below and self.below.is_private(path))

    def canonical(self, path: str) -> str:
        return self.below.canonical(path) if self.below else posixpath.normpath(path)


@dataclass(frozen=True)
class HostFacts:
    tree: Tree = field(default_factory=MemoryTree)  # as it would be without nodesmith
    live: bool = False  # False for a directory root
    # The command line that each daemon was last seen with, by program name.
    command_lines: Mapping[str, Sequence[str]] = field(default_factory=dict)
    containerd_version: tuple[int, ...] | None = None
    heeds_k3s: bool = True  # False while a host keeps the rendering of release 0.1.0
    _installed: dict[str, bool] = field(default_factory=dict, init=False, compare=False)
    _units: dict[str, bool] = field(default_factory=dict, init=False, compare=False)

    def has_program(self, name: str) -> bool:
        if name not in self._installed:
            paths = (posixpath.join(directory, name) for directory in _PROGRAM_DIRECTORIES)
            self._installed[name] = name in self.command_lines or any(map(self.tree.exists, paths))
        return self._installed[name]

    def has_unit(self, name: str) -> bool:
        if name not in self._units:
            paths = (f"{directory}/{name}" for directory in UNIT_DIRECTORIES)
            self._units[name] = any(map(self.tree.exists, paths))
        return self._units[name]

    def mode_for_copy(self, *sources: str) -> int:
        """The mode of a file that repeats parts of these, so that it is no more open than they."""
        return 0o600 if any(map(self.tree.is_private, sources)) else 0o644

    def flag(self, program: str, *spellings: str) -> str | None:
        """The last value given for a flag; "" for one that is given without a value."""
        return next(reversed(flag_values(self.command_lines.get(program, ()), *spellings)), None)

    def document(self, path: str, syntax: Syntax) -> Document:
        """A config file of the host's; empty if there is none."""
        try:
            return load(syntax, self.tree.content(path) or b"")
        except ValueError as error:
            raise ConfigError(
                f"{path} on the host cannot be read ({error}), so it was left alone", "correct it"
            ) from None


def flag_values(words: Sequence[str], *spellings: str) -> list[str]:
    values = []
    for word, following in pairwise([*words, ""]):
        name, equals, attached = word.partition("=")
        if name in spellings:
            values.append(attached if equals else "" if following.startswith("-") else following)
    return values


def table(document: Document, *keys: str) -> Document:
    """The table at `keys`, or an empty one."""
    for key in keys:
        below = document.get(key)
        document = below if isinstance(below, dict) else {}
    return document


def listed(document: Document, key: str) -> list[Any]:
    """The list at `key`, or an empty one."""
    return items if isinstance(items := document.get(key), list) else []
