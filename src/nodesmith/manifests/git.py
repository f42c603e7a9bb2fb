"""Reads the same files as they are at a Git ref."""

import json
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nodesmith.manifests.checkout import check_out
from nodesmith.manifests.kustomize import kustomization_in
from nodesmith.manifests.problems import ManifestError, Problem
from nodesmith.manifests.programs import ProgramFailed, output_of
from nodesmith.manifests.read import Manifests, read_selection
from nodesmith.manifests.selection import FileSelection


def read_at(ref: str, selection: FileSelection, namespace: str) -> tuple[Manifests, list[Problem]]:
    """Returns the objects that were valid there, and what was wrong with the others."""
    top = _repository(selection.paths)
    with TemporaryDirectory(prefix="nodesmith-") as scratch:
        tree = Path(scratch).resolve() / "tree"
        omitted = check_out(top, ref, tree)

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
        for problem in (*omitted, *problems)
    ]


def _repository(paths: tuple[str, ...]) -> Path:
    first = Path(paths[0]).resolve()
    try:
        directory = first if first.is_dir() else first.parent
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
