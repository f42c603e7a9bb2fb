"""Writes a commit's files into a new directory. The repository's own are left alone."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nodesmith.formats.quantity import format_size
from nodesmith.manifests.problems import ManifestError, Problem
from nodesmith.manifests.programs import ProgramFailed, output_of

MAX_FILES = 500_000
MAX_SIZE = 4 * 2**30

_FILE_SIZE = re.compile(rb"\0\d+ blob \w+ +(\d+)\t")
_SUBMODULE = re.compile(rb"\0\d+ commit (\w+) +-\t([^\0]+)")


@dataclass(frozen=True)
class _Commit:
    """One of the repository itself, or of a submodule."""

    path: Path  # from the top of the work tree
    name: str
    sizes: list[int] | None  # of its files; None if the commit has not been fetched


def check_out(top: Path, ref: str, tree: Path) -> list[Problem]:
    """Takes all files, as a manifest may name any. Returns the submodules that it had to omit."""

    def refusal(message: str) -> ManifestError:
        return ManifestError([Problem(f"--from {ref}", None, message)])

    if not (name := _look_up(top, ref)):
        raise refusal("is not in this repository; correct it, or fetch it if this clone is shallow")
    if not _look_up(top, f"{name}^{{commit}}"):
        raise refusal("must name one commit, branch or tag, with no path")
    try:
        commits = list(_with_submodules(top, Path(), name))
        sizes = [size for commit in commits for size in commit.sizes or ()]
        if len(sizes) > MAX_FILES or sum(sizes) > MAX_SIZE:
            raise refusal(
                f"is past the limit of {MAX_FILES:,} files or {format_size(MAX_SIZE)}; keep large "
                "files in Git LFS, or leave out --from to compare with a store"
            )
        for commit in commits:
            if commit.sizes:
                _write(top, commit, tree)
    except ProgramFailed as failure:
        raise refusal(f"cannot be checked out, as {failure}") from None
    _keep_links_inside(top, tree)
    return [
        Problem(
            str(commit.path), None, f"lacks the commit {commit.name[:12]}; fetch this submodule"
        )
        for commit in commits
        if commit.sizes is None
    ]


def _look_up(directory: Path, ref: str) -> str | None:
    command = "git", "-C", str(directory), "rev-parse", "--verify", "--quiet", "--end-of-options"
    try:
        return output_of(*command, ref).decode().strip()
    except ProgramFailed:
        return None


def _fetch_missing(directory: Path, name: str) -> None:
    """A partial clone fetches what a diff needs at once, but what a listing needs file by file."""
    git = "git", "-C", str(directory), "-c", "core.bigFileThreshold=0"
    if output_of(*git, "rev-list", "--objects", "--missing=print", "--quiet", "--no-walk", name):
        empty = output_of(*git, "hash-object", "-t", "tree", os.devnull).decode().strip()
        output_of(*git, "diff-tree", "-r", "--shortstat", empty, name)


def _with_submodules(top: Path, path: Path, name: str) -> Iterator[_Commit]:
    _fetch_missing(top / path, name)
    listing = b"\0" + output_of("git", "-C", top / path, "ls-tree", "-r", "-z", "--long", name)
    yield _Commit(path, name, list(map(int, _FILE_SIZE.findall(listing))))
    for found in _SUBMODULE.finditer(listing):
        recorded, place = found[1].decode(), path / os.fsdecode(found[2])
        if ".." in place.parts or not (top / place / ".git").exists():
            continue  # the work tree has none of its files either
        if _look_up(top / place, f"{recorded}^{{commit}}"):
            yield from _with_submodules(top, place, recorded)
        else:
            yield _Commit(place, recorded, None)


def _write(top: Path, commit: _Commit, tree: Path) -> None:
    # With an index of its own. An archive would leave out what is marked export-ignore.
    env = {**os.environ, "GIT_INDEX_FILE": str(tree.with_name("index")), "GIT_LFS_SKIP_SMUDGE": "1"}
    settings = "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"
    git = "git", "-C", str(top / commit.path), *settings
    output_of(*git, "read-tree", "--no-recurse-submodules", commit.name, env=env)
    output_of(*git, "checkout-index", "--all", f"--prefix={tree / commit.path}/", env=env)


def _keep_links_inside(top: Path, tree: Path) -> None:
    """An absolute link into the repository would lead to today's file, and so hide its edits."""
    for link in list(filter(Path.is_symlink, tree.rglob("*"))):
        if (target := link.readlink()).is_relative_to(top):
            link.unlink()
            link.symlink_to(tree / target.relative_to(top))
