"""Reads the same files as they are at a Git ref. Nothing is written to the repository."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nodesmith.formats.quantity import format_size
from nodesmith.manifests.kustomize import kustomization_in
from nodesmith.manifests.problems import ManifestError, Problem
from nodesmith.manifests.programs import ProgramFailed, output_of
from nodesmith.manifests.read import Manifests, read_selection
from nodesmith.manifests.selection import FileSelection

MAX_FILES = 500_000
MAX_TREE_SIZE = 4 * 2**30


def read_at(ref: str, selection: FileSelection, namespace: str) -> tuple[Manifests, list[Problem]]:
    """Returns the objects that were valid there, and what was wrong with the others."""
    top = _repository(selection.paths)
    with TemporaryDirectory(prefix="nodesmith-") as scratch:
        tree = Path(scratch).resolve() / "tree"
        _check_out(top, ref, tree)

        def there(paths: tuple[str, ...]) -> list[Path]:
            return [tree / Path(path).resolve().relative_to(top) for path in paths]

        earlier = replace(
            selection,
            files=tuple(str(path) for path in there(selection.files) if path.exists()),
            kustomizations=tuple(
                str(path) for path in there(selection.kustomizations) if kustomization_in(path)
            ),
        )
        manifests, problems = read_selection(earlier, namespace)
    # A relative path in a manifest must come to the same on both sides.
    was, now = (json.dumps(str(path))[1:-1] for path in (tree, top))
    objects = json.loads(json.dumps(manifests.objects).replace(was, now))
    return replace(manifests, objects=objects), [
        replace(
            problem,
            source=problem.source.removeprefix(str(tree)).lstrip("/") or ".",
            message=problem.message.replace(f"{tree}/", ""),
        )
        for problem in problems
    ]


def _repository(paths: tuple[str, ...]) -> Path:
    first = Path(paths[0]).resolve()
    try:
        found = _git(first if first.is_dir() else first.parent, "rev-parse", "--show-toplevel")
    except ProgramFailed as failure:
        raise _refusal(paths[0], f"--from needs a Git work tree, but {failure}") from None
    top = Path(found).resolve()
    for path in paths:
        if not Path(path).resolve().is_relative_to(top):
            raise _refusal(path, f"is outside {top}; --from compares one repository at a time")
    return top


def _check_out(top: Path, ref: str, tree: Path) -> None:
    try:
        name = _git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", ref)
    except ProgramFailed:
        advice = "is not in this repository; correct it, or fetch it if this clone is shallow"
        raise _refusal(f"--from {ref}", advice) from None
    _require_small(top, ref, name)
    # With an index of its own. An archive would leave out what is marked export-ignore.
    env = {**os.environ, "GIT_INDEX_FILE": str(tree.with_name("index")), "GIT_LFS_SKIP_SMUDGE": "1"}
    git = "git", "-C", str(top), "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"
    try:
        output_of(*git, "read-tree", name, env=env)
        output_of(*git, "checkout-index", "--all", f"--prefix={tree}/", env=env)
    except ProgramFailed as failure:
        raise _refusal(f"--from {ref}", f"must name one commit, but {failure}") from None


def _require_small(top: Path, ref: str, name: str) -> None:
    """All files are checked out, since a kustomization or a `file` may name any of them."""
    try:
        listing = output_of("git", "-C", top, "ls-tree", "-r", "--long", name)
    except ProgramFailed as failure:
        raise _refusal(f"--from {ref}", f"must name one commit to list, but {failure}") from None
    sizes = [int(size) for size in re.findall(rb"(?m)^\d+ blob \w+ +(\d+)\t", listing)]
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_TREE_SIZE:
        limits = f"{MAX_FILES:,} files or {format_size(MAX_TREE_SIZE)}"
        advice = "keep large files in Git LFS, or leave out --from to compare with a store"
        raise _refusal(f"--from {ref}", f"is past the limit of {limits}; {advice}")


def _git(directory: Path, *arguments: str) -> str:
    return os.fsdecode(output_of("git", "-C", directory, *arguments)).rstrip("\n")


def _refusal(source: str, message: str) -> ManifestError:
    return ManifestError([Problem(source, None, message)])
