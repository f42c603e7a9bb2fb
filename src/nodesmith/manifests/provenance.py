"""Remembers which path each object was applied from, for `apply --prune`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import cast

from nodesmith.api.kinds import (
    DIRECTORY_LABEL,
    DISK,
    PRUNE_LABELS,
    SOURCE_LABEL,
    USER_KINDS,
    Json,
    Key,
)
from nodesmith.formats.digest import short_digest
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.manifests.files import STDIN
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.selection import FileSelection
from nodesmith.store.protocol import Forbidden, Live, Selection, Store
from nodesmith.store.sqlite.locations import former_paths
from nodesmith.store.sqlite.store import SqliteStore


def _mark(path: Path, deep: bool) -> str:
    """Subdirectories have a mark of their own, so that a forgotten -R prunes nothing of theirs."""
    return short_digest(str(path / "**" if deep else path))


def _named(paths: Sequence[str]) -> list[Path]:
    return [Path(path) for path in paths if path != STDIN]


def _marks_so_far(store: Store, paths: Iterable[Path], *, recursive: bool = True) -> set[str]:
    """The marks of these paths, with those that they had before their project was moved."""
    present = [path.resolve() for path in paths]
    earlier = [
        old
        for path in present
        if isinstance(store, SqliteStore)
        for old in former_paths(store.directory, path)
    ]
    return {_mark(path, deep) for path in (*present, *earlier) for deep in {False, recursive}}


def _labels(obj: Json | None) -> dict[str, str]:
    return (obj or {}).get("metadata", {}).get("labels") or {}


def marked(store: Store, manifests: Manifests, live: Live) -> list[Json]:
    """The objects, each labelled with the `-f` path that it came through."""
    through = {file: Path(path) for file, path in manifests.through.items() if path != STDIN}
    resolve = cache(Path.resolve)
    marks = {
        file: _mark(resolve(path), path in Path(file).parents[1:]) for file, path in through.items()
    }

    @cache
    def directories(path: Path) -> set[str]:
        return _marks_so_far(store, resolve(path).parents)

    def labelled(obj: Json) -> Json:
        if (file := manifests.sources[key := Key.of(obj)]) not in through:
            return obj
        labels = {SOURCE_LABEL: marks[file]}
        for earlier in map(_labels(live.get(key)).get, PRUNE_LABELS):
            if earlier and earlier != marks[file] and earlier in directories(through[file]):
                labels[DIRECTORY_LABEL] = earlier
        return cast(Json, merge_patch(obj, {"metadata": {"labels": labels}}))

    return list(map(labelled, manifests.objects))


async def dropped(
    store: Store, manifests: Manifests, files: FileSelection, given_namespace: str | None
) -> tuple[list[Key], list[str]]:
    """What an earlier apply of these paths stored and they no longer hold, and what is unseen.

    The same files may serve other namespaces with another -n, so with one it looks no further than
    they now reach.
    """
    reached = {key.namespace for key in manifests.sources}
    reached |= {given_namespace} if given_namespace else set()
    marks = _marks_so_far(store, _named(files.paths), recursive=files.recursive)
    found: list[Json] = []
    unseen = set()
    for kind, label, mark in product(USER_KINDS, PRUNE_LABELS, marks):
        selection = Selection(kind, None, {label: mark}, metadata_only=True)
        try:
            found += await store.list(selection)
        except Forbidden:
            for namespace in sorted(reached):
                try:
                    found += await store.list(replace(selection, namespace=namespace))
                except Forbidden:
                    unseen.add(f"{kind.plural} in namespace {namespace}")
    ours = (obj for obj in found if not given_namespace or Key.of(obj).namespace in reached)
    left = {key: _labels(obj) for obj in ours if (key := Key.of(obj)) not in manifests.sources}
    if any(labels.get(SOURCE_LABEL) not in marks for labels in left.values()):
        # An object may have moved on to a file that is still there, and that was not read now.
        unread = _marks_so_far(store, _unread(manifests, files)) - marks
        left = {key: one for key, one in left.items() if one.get(SOURCE_LABEL) not in unread}
    return list(left), sorted(unseen)


def to_prune(left: Sequence[Key]) -> list[Key]:
    """Pools go first. A Disk never goes, as it holds data that no manifest can bring back."""
    return sorted(
        (key for key in left if key.kind != DISK), key=lambda key: -USER_KINDS.index(key.kind)
    )


def _unread(manifests: Manifests, files: FileSelection) -> set[Path]:
    """Finds the files and directories under these paths from which no object was read."""
    read = set(map(Path, manifests.sources.values()))
    if files.recursive:
        read |= {parent for file in read for parent in file.parents}
    return {inner for path in _named(files.paths) for inner in path.rglob("*")} - read
