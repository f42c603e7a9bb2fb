"""Builds the kustomizations that `-k` names, and tells of what kustomize changed unasked."""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nodesmith.api.kinds import CONFIG_MAP, SECRET, Json, Key
from nodesmith.formats.files import read_limited
from nodesmith.formats.terminal import some
from nodesmith.formats.yaml import MAX_SIZE, load_all
from nodesmith.manifests.files import SourceFile, split_documents
from nodesmith.manifests.problems import ObjectLocation, Problem
from nodesmith.manifests.programs import ProgramFailed, output_of
from nodesmith.manifests.references import EACH, mappings_at
from nodesmith.manifests.uses import users_by_input

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_ONLY_LISTING = {"apiVersion", "kind", "metadata", "resources"}
_GENERATED_NAME = re.compile(r"(.+)-[2456789bcdfghkmt]{10}")
# Errors in which kustomize repeats what may be a secret, each with what to say in its place.
_QUOTING = {
    re.compile(r"literal sources \[.*", re.DOTALL): "a generator's literal is not KEY=VALUE",
    re.compile(r"unknown anchor '.*", re.DOTALL): "a value starts with *, so quote it",
}


def kustomization_in(directory: Path) -> Path | None:
    return next((directory / name for name in _NAMES if (directory / name).is_file()), None)


def unused_kustomizations(paths: Iterable[str]) -> Iterator[str]:
    """Warns where `-f` reads a directory whose kustomization does more than list its files."""
    for name in paths:
        with suppress(OSError, ValueError):  # such a file is for kustomize to judge
            path = kustomization_in(Path(name))
            match path and load_all(read_limited(path, MAX_SIZE), name):
                case [dict(fields)] if unused := sorted(map(str, fields.keys() - _ONLY_LISTING)):
                    yield f"{path}: -f does not apply its {some(unused)}; for that, use -k"


def build_all(directories: Iterable[str], problems: list[Problem]) -> Iterator[SourceFile]:
    """Gives each built object as a file of its own, since sops encrypted each by itself."""
    for name in {Path(name).resolve(): name for name in directories}.values():
        try:
            path, built = _build(Path(name))
        except (ValueError, ProgramFailed) as error:
            problems.append(Problem(name, None, _without_values(str(error))))
        else:
            for text in split_documents(built):
                yield SourceFile(name, path, text, through=name, built=True)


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


def _without_values(said: str) -> str:
    for pattern, instead in _QUOTING.items():
        said = pattern.sub(instead, said)
    return said


def respelled_modes(layer: Json, origin: ObjectLocation, program: str) -> Iterator[Problem]:
    """Takes out each mode that may have been octal, since kustomize and sops print 0500 as 320."""
    for path, file in mappings_at(layer, ("spec", "files", EACH)):
        if type(mode := file.get("mode")) is int and not 0o777 < mode < 1000:
            del file["mode"]
            seen = f"comes from {program} as the number {mode}, which may have been 0{mode:o}"
            yield origin.problem((*path, "mode"), f'{seen}; quote it, as in "0644"')


def missed_renames(keys: Collection[Key], objects: Sequence[Json]) -> Iterator[str]:
    """kustomize puts a generated name only into the fields of kinds that it knows."""
    users = users_by_input(objects)
    for key in keys:
        if key.kind in (SECRET, CONFIG_MAP) and (named := _GENERATED_NAME.fullmatch(key.name)):
            plain = Key(key.kind, key.namespace, named[1])
            if plain not in keys and plain in users:
                yield (
                    f"kustomize renamed {plain} to {key.name}, but not in {some(users[plain])}; "
                    "set generatorOptions.disableNameSuffixHash: true"
                )
