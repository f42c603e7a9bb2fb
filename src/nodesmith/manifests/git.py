"""Reads the same files as they are at a Git ref."""

import json
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nodesmith.manifests.checkout import check_out
from nodesmith.manifests.files import holds_no_manifest
from nodesmith.manifests.kustomize import kustomization_in
from nodesmith.manifests.problems import ManifestError, Problem
from nodesmith.manifests.programs import ProgramFailed, output_of
from nodesmith.manifests.read import read_selection
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.selection import FileSelection


def read_at(ref: str, selection: FileSelection, namespace: str) -> tuple[Manifests, list[Problem]]:
    """Returns the objects that were valid there, and what was wrong with the others."""
    top = _repository(selection.paths)
    with TemporaryDirectory(prefix="nodesmith-") as scratch:
        tree = Path(scratch).resolve() / "tree"
        omitted = check_out(top, ref, tree)

        def there(paths: tuple[str, ...]) -> list[Path]:
            found = (old for path in paths for old in _places(path, top, tree, ref))
            return list(dict.fromkeys(found))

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
        for problem in (*omitted, *problems)
    ]


def _places(path: str, top: Path, tree: Path, ref: str) -> list[Path]:
    """Where a path leads in the ref's tree, through the links and the names that it had then."""
    whole, now = Path(path).absolute(), Path(path).resolve().relative_to(top)
    # The fewest of today's links are followed first.
    places = (
        tree / base.resolve().relative_to(top) / whole.relative_to(base)
        for base in (*reversed(whole.parents), whole)
        if base.resolve().is_relative_to(top) and ".." not in whole.relative_to(base).parts
    )
    for place in places:
        if place.exists() and Path(os.path.realpath(place)).is_relative_to(tree):
            return [place]
    if not whole.exists():
        raise _refusal(path, f"does not exist, now or at {ref}")
    return [tree / name for name in _former_names(now, top, ref)]


def _former_names(path: Path, top: Path, ref: str) -> list[Path]:
    """Finds the files that Git saw move to a path, or their whole directory if none stayed."""
    renames = "diff-index", "-M", "--diff-filter=R", "--name-status", "-z", "--end-of-options"
    try:
        fields = os.fsdecode(output_of("git", "-C", top, *renames, ref, "--")).split("\0")
    except ProgramFailed as failure:
        raise _refusal(str(path), f"cannot be looked up at {ref}, as {failure}") from None
    pairs = zip(map(Path, fields[1::3]), map(Path, fields[2::3]), strict=True)
    moved = {old: new for old, new in pairs if new.is_relative_to(path) and _is_yaml(new)}
    places = {old: _without_shared_end(old, new.relative_to(path)) for old, new in moved.items()}
    left = {
        place
        for place in set(places.values())
        if holds_no_manifest(str(top / place)) or (top / place).resolve() == top / path
    }
    return [place if place in left else old for old, place in places.items()]


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json")


def _without_shared_end(old: Path, new: Path) -> Path:
    while new.name and new.name == old.name:
        old, new = old.parent, new.parent
    return old


def _repository(paths: tuple[str, ...]) -> Path:
    first = Path(paths[0]).resolve()
    try:
        directory = next(filter(Path.is_dir, (first, *first.parents)))
        found = output_of("git", "-C", directory, "rev-parse", "--show-toplevel")
    except ProgramFailed as failure:
        raise _refusal(paths[0], f"--from needs a Git work tree, but {failure}") from None
    top = Path(os.fsdecode(found).rstrip("\n")).resolve()
    for path in paths:
        if not Path(path).resolve().is_relative_to(top):
            raise _refusal(path, f"is outside {top}; --from compares one repository at a time")
    return top


def _refusal(source: str, message: str) -> ManifestError:
    return ManifestError([Problem(source, None, message)])
