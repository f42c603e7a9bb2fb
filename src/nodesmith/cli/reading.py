"""Reads the manifests that a command was given, and tells of what it passed over."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import click

from nodesmith.api.kinds import USER_KINDS, Key, Kind
from nodesmith.cli.forking import Tell, in_fork
from nodesmith.cli.output import note, warn
from nodesmith.formats.terminal import count, printable, some
from nodesmith.manifests.selection import FileSelection
from nodesmith.store.protocol import LIST_FROM

if TYPE_CHECKING:
    from nodesmith.manifests.result import Manifests


def load_manifests(
    selection: FileSelection, namespace: str, *, prune: bool = False, may_be_empty: bool = False
) -> "Manifests":
    """Call it outside an event loop, which would put off a Ctrl-C until the input has ended."""
    from nodesmith.manifests.read import read_valid

    _check_paths(selection, prune)
    return _with_remarks(read_valid(selection, namespace, may_be_empty=may_be_empty))


class PendingManifests:
    """Manifests that may still be unread."""

    def __init__(self, read: Callable[[], "Manifests"], news: AsyncIterator[str] | None) -> None:
        self._read = read
        self._news = news

    async def wait(self) -> "Manifests":
        async for _ in self.large_groups():  # Ctrl-C takes effect only while a task waits
            pass
        return self._read()

    async def large_groups(self) -> AsyncIterator[tuple[Kind, str]]:
        """Yields each kind and namespace that is worth a list, and then raises any problem."""
        kinds = {kind.name: kind for kind in USER_KINDS}
        while self._news and (line := await anext(self._news, None)):
            kind, namespace = line.split()
            yield kinds[kind], namespace
        self._read()


@contextmanager
def start_loading(
    selection: FileSelection, namespace: str, *, prune: bool, fork: bool
) -> Iterator[PendingManifests]:
    """A fork reads on another core, while the command loads what it needs next."""
    if fork:
        _check_paths(selection, prune)
        with in_fork(partial(_read_and_tell, selection, namespace)) as child:
            yield PendingManifests(cache(lambda: _with_remarks(child.result())), child.news())
    else:
        manifests = load_manifests(selection, namespace, prune=prune)
        yield PendingManifests(lambda: manifests, None)


def _read_and_tell(selection: FileSelection, namespace: str, tell: Tell) -> "Manifests":
    from nodesmith.manifests.read import read_valid

    sizes: Counter[tuple[Kind, str]] = Counter()

    def tell_if_large(key: Key) -> None:
        sizes[key.kind, key.namespace] += 1
        if sizes[key.kind, key.namespace] == LIST_FROM:
            tell(f"{key.kind.name} {key.namespace}")

    return read_valid(selection, namespace, on_valid=tell_if_large)


def _check_paths(selection: FileSelection, prune: bool) -> None:
    if prune and "-" in selection.files:
        raise click.UsageError(
            "--prune compares with the last apply of the same path, so it cannot read standard "
            "input."
        )


def _with_remarks(manifests: "Manifests") -> "Manifests":
    for warning in manifests.warnings:
        warn(warning)
    if skipped := manifests.skipped:
        note(printable(skipped_line(skipped)))
    return manifests


def for_looking(selection: FileSelection) -> FileSelection:
    """Reads a repository as it is, for a command that stores nothing."""
    return replace(selection, skip_foreign=True, allow_encrypted=True)


def skipped_line(skipped: Mapping[str, int]) -> str:
    kinds = [f"{number} {kind}" for kind, number in Counter(skipped).most_common()]
    return (
        f"Skipped {count(sum(skipped.values()), 'document')} for other programs: {some(kinds, 5)}."
    )
