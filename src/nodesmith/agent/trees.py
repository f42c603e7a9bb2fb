"""A root as the renderer sees it: as it is, or as it would be without nodesmith."""

import errno
import os
import posixpath
import stat
from dataclasses import replace

from nodesmith.agent.ledger import Ledger, Records, Snapshot
from nodesmith.agent.root import MAX_LINKS, Root, parents
from nodesmith.config.linux.plan import Entry, PlannedFile, PlannedLink
from nodesmith.config.linux.syntax import Syntax, same, without_our_edits


class RootTree:
    """The files in a root, leaving out whatever `ledger` says that we did."""

    def __init__(self, root: Root, ledger: Ledger | None = None) -> None:
        self._root = root
        self._records = Records(root)
        self._ledger = ledger or Ledger()

    def original(self, path: str) -> Entry | None:
        """What a canonical path would hold. Others' edits to a shared file are part of that."""
        managed = self._ledger.files.get(path)
        if managed is None:
            return None if path in self._ledger.directories else self._root.read(path)
        original, found = self._records.entry(managed.original), self._root.read(path)
        # Someone has filled a path that we emptied, or deleted a file that we took a root from.
        if (found and not managed.written) or (not found and managed.syntax is Syntax.PEM):
            return found
        if not managed.syntax or not found or Snapshot.of(found) == managed.written:
            return original
        written = self._records.entry(managed.written)
        if not isinstance(written, PlannedFile):
            return original
        if isinstance(found, PlannedLink):
            # A link to nothing, or to our own file in a new place, brings nothing of theirs.
            target = self._root.content(path)
            is_theirs = target is not None and not same(managed.syntax, target, written.content)
            return found if is_theirs else original
        if not isinstance(original, PlannedLink):
            return _with_their_edits(managed.syntax, original, written, found)
        # Their edits are in the file that replaced the link, so the link cannot come back.
        others = {name: file for name, file in self._ledger.files.items() if name != path}
        tree = RootTree(self._root, self._ledger.model_copy(update={"files": others}))
        target = tree.content(posixpath.join(posixpath.dirname(path), original.target))
        copy = replace(written, content=target or b"")
        theirs = _with_their_edits(managed.syntax, copy, written, found)
        return original if theirs == copy else theirs

    def content(self, path: str) -> bytes | None:
        file = self._follow(path)[1]
        return file.content if file else None

    def is_private(self, path: str) -> bool:
        path, file = self._follow(path)
        above = filter(None, (self._root.stat(name) for name in parents(path) if name != "/"))
        return file is not None and (
            not file.mode & stat.S_IROTH or any(not d.st_mode & stat.S_IXOTH for d in above)
        )

    def _follow(self, path: str) -> tuple[str, PlannedFile | None]:
        for _ in range(MAX_LINKS):
            path = self._root.canonical(path)
            entry = self.original(path)
            if not isinstance(entry, PlannedLink):
                return path, entry
            path = posixpath.join(posixpath.dirname(path), entry.target)
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)

    def link_target(self, path: str) -> str | None:
        entry = self.original(self._root.canonical(path))
        return entry.target if isinstance(entry, PlannedLink) else None

    def names(self, path: str) -> list[str] | None:
        directory, names = self._root.resolve(path), self._root.names(path)
        # What we took away counts even if its directory has gone since, or it would be put back.
        prefix = posixpath.join(directory, "")
        taken = {
            name.removeprefix(prefix).partition("/")[0]
            for name, file in self._ledger.files.items()
            if file.original and not file.written and name.startswith(prefix)
        }
        if names is None and not taken:
            return None
        found = (name for name in names or () if not self._is_ours(prefix + name))
        theirs = sorted(taken.union(found))
        return theirs if theirs or directory not in self._ledger.directories else None

    def exists(self, path: str) -> bool:
        canonical = self._root.canonical(path)
        if canonical in self._ledger.files:
            return self.original(canonical) is not None
        return self._root.stat(path) is not None and not self._is_ours(canonical)

    def canonical(self, path: str) -> str:
        return self._root.canonical(path)

    def _is_ours(self, path: str) -> bool:
        if path in self._ledger.directories:
            return self.names(path) is None
        return path in self._ledger.files and self.original(path) is None


def _with_their_edits(
    syntax: Syntax, original: PlannedFile | None, written: PlannedFile, found: PlannedFile
) -> PlannedFile | None:
    if original and found.mode != written.mode:
        # Whoever adds a password closes the file too. Only a wider right to write is drift.
        original = replace(original, mode=found.mode & (original.mode | 0o644))
    base = original.content if original else b""
    content = without_our_edits(syntax, base, written.content, found.content)
    return original if content == base else replace(original or found, content=content)
