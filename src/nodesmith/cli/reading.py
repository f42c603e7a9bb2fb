"""Reads the manifests that a command was given, and tells of what it passed over."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module

import click

from nodesmith.cli.forking import in_fork
from nodesmith.cli.output import note, warn
from nodesmith.formats.terminal import count, printable, some
from nodesmith.manifests.read import read_valid
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.selection import FileSelection


def load_manifests(
    selection: FileSelection,
    namespace: str,
    *,
    prune: bool = False,
    may_be_empty: bool = False,
    meanwhile: Sequence[str] = (),
) -> Manifests:
    """`meanwhile` names modules that the command needs next. They load as a fork reads."""
    if prune and "-" in selection.files:
        raise click.UsageError(
            "--prune compares with the last apply of the same path, so it cannot read standard "
            "input."
        )
    read = partial(read_valid, selection, namespace, may_be_empty=may_be_empty)
    with in_fork(read) if meanwhile else nullcontext(read) as result:
        for module in meanwhile:
            import_module(module)
        manifests = result()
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
