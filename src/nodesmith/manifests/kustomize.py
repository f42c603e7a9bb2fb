"""Builds the kustomizations that `-k` names."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from nodesmith.manifests.files import SourceFile, split_documents
from nodesmith.manifests.problems import Problem
from nodesmith.manifests.programs import ProgramFailed, output_of

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def kustomization_in(directory: Path) -> Path | None:
    return next((directory / name for name in _NAMES if (directory / name).is_file()), None)


def build_all(directories: Iterable[str], problems: list[Problem]) -> Iterator[SourceFile]:
    """Gives each built object as a file of its own, since sops encrypted each by itself."""
    for name in {Path(name).resolve(): name for name in directories}.values():
        try:
            path, built = _build(Path(name))
        except (ValueError, ProgramFailed) as error:
            problems.append(Problem(name, None, str(error)))
        else:
            yield from (SourceFile(name, path, text, built=True) for text in split_documents(built))


def _build(directory: Path) -> tuple[Path, bytes]:
    if not directory.is_dir():
        raise ValueError("is not a directory; give -k the one that holds kustomization.yaml")
    if not (path := kustomization_in(directory)):
        raise ValueError("holds no kustomization.yaml; add one, or read its files with -f")
    if shutil.which("kustomize"):
        command = "kustomize", "build"
    elif shutil.which("kubectl"):
        command = "kubectl", "kustomize"
    else:
        raise ValueError("cannot be built, as the PATH has neither kustomize nor kubectl")
    # An absolute path is never taken for a flag or for a repository's address.
    return path, output_of(*command, directory.resolve())
