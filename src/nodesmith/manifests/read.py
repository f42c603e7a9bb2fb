"""Reads users' files into validated objects, or reports every problem in them."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from nodesmith.api import kinds
from nodesmith.api.base import Resource
from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.formats.digest import short_digest
from nodesmith.formats.quantity import format_size
from nodesmith.formats.redact import KnownSecrets
from nodesmith.formats.yaml import Document, YamlError
from nodesmith.manifests import sops, variables
from nodesmith.manifests.deadlines import short_deadlines
from nodesmith.manifests.files import (
    SourceFile,
    objects_in,
    read_documents,
    read_files,
    stop_if_too_many,
)
from nodesmith.manifests.keyvalues import (
    blank_values,
    fold_string_data,
    masked_values,
)
from nodesmith.manifests.kinds import (
    DERIVED_KINDS,
    KIND_NAMED,
    OTHER_YAML,
    USE_ONE_OF,
    is_foreign,
    is_foreign_group,
    is_no_object,
    may_hold_ours,
    unknown_kind,
    user_model,
)
from nodesmith.manifests.kustomize import (
    build_all,
    missed_renames,
    respelled_modes,
    unused_kustomizations,
)
from nodesmith.manifests.problems import ManifestError, ObjectLocation, Problem
from nodesmith.manifests.programs import ProgramFailed
from nodesmith.manifests.references import resolve_references
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.selection import FileSelection
from nodesmith.manifests.validation import validate

MAX_OBJECTS = 100_000
MAX_OBJECT_SIZE = 3 * 2**19  # etcd's default limit
MAX_OBJECT_VALUES = 50_000
MAX_INLINED_SIZE = 256 * 2**20

OnValid = Callable[[Key], None]  # hears of each valid object as soon as it is read

_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
_KINDS_THAT_INLINE = (kinds.TRUST_BUNDLE, kinds.MACHINE_CONFIG)
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NO_SECRET = (
    "sops encrypted values outside a Secret, which are stored in the clear and shown once "
    "applied; move them to a Secret"
)
_OUR_VERSIONS = {kind.api_version() for kind in KIND_NAMED.values()}
_TOO_LARGE = (
    f"is past the limit of {format_size(MAX_OBJECT_SIZE)} or {MAX_OBJECT_VALUES:,} values; split it"
)
_NO_METADATA = "is encrypted, but the object has no sops: block; restore that"
_BLANK = 'has no value, and is stored empty; quote a value that starts with # or &, or write ""'


def read_manifests(
    paths: Iterable[str | Path], *, namespace: str | None, recursive: bool = False
) -> Manifests:
    """Reads and validates, or raises ManifestError. `namespace` is for objects with none."""
    return read_valid(FileSelection(tuple(map(str, paths)), recursive), namespace)


def read_valid(
    selection: FileSelection,
    namespace: str | None,
    *,
    may_be_empty: bool = False,
    on_valid: OnValid = lambda _: None,
) -> Manifests:
    manifests, problems = read_selection(selection, namespace, on_valid)
    if problems:
        raise ManifestError(problems)
    if not (manifests.sources or may_be_empty):
        whose = " that nodesmith manages" if manifests.skipped else ""
        said = "; ".join((f"holds no objects{whose}", *manifests.warnings[:1]))
        raise ManifestError([Problem(", ".join(selection.paths), None, said)])
    return manifests


def read_selection(
    selection: FileSelection, namespace: str | None, on_valid: OnValid = lambda _: None
) -> tuple[Manifests, list[Problem]]:
    """Returns the valid objects, and what is wrong with the others."""
    reading = _Reading(selection, namespace or kinds.DEFAULT_NAMESPACE, on_valid)
    manifests, problems = reading.manifests, reading.problems
    for file in chain(
        read_files(
            selection.files, problems, recursive=selection.recursive, warn=manifests.warnings.append
        ),
        build_all(selection.kustomizations, problems),
    ):
        earlier = len(problems)
        reading.add_file(file)
        problems[earlier:] = sorted(problems[earlier:], key=lambda problem: problem.line or 0)
    order = list(KIND_NAMED)
    manifests.objects.sort(key=lambda obj: order.index(obj["kind"]))
    manifests.warnings.extend(unused_kustomizations(selection.files))
    if selection.kustomizations:
        manifests.warnings.extend(missed_renames(manifests.sources, manifests.objects))
    return manifests, problems


class _Reading:
    def __init__(self, selection: FileSelection, namespace: str, on_valid: OnValid) -> None:
        self.manifests = Manifests()
        self.problems: list[Problem] = []
        self._selection, self._namespace, self._on_valid = selection, namespace, on_valid
        self._places: dict[Key, str] = {}
        self._inlined = 0

    def add_file(self, file: SourceFile) -> None:
        self.manifests.through[file.name] = file.through
        failure = None
        revealed: set[str] = set()
        try:
            file = sops.decrypted(file, revealed)
        except ProgramFailed as error:
            failure = error
        self.manifests.decrypted.update(revealed)
        secrets, stored = KnownSecrets(revealed), len(self.manifests.objects)
        if values := self._selection.variables:
            file = variables.fill_in(file, values)
        for number, document in enumerate(self._documents(file)):
            fields = set(document.value) if isinstance(document.value, dict) else set()
            if document.value == {} or fields == {"sops"}:
                continue  # sops makes these of an empty document, such as one after a last `---`
            top = ObjectLocation(document, has_lines=not file.built, secrets=secrets)
            for obj, origin in objects_in(document.value, top):
                if self._skips(obj, file):
                    continue
                if failure and isinstance(obj, dict) and ("sops" in obj or "sops" in fields):
                    self._add_encrypted(obj, origin, failure)
                elif (key := self._add(obj, origin, file)) and key.kind == kinds.IMAGE_CATALOG:
                    self.manifests.catalogs[key] = file, number, origin.prefix
                stop_if_too_many(self.problems)
        if revealed and len(self.manifests.objects) > stored:
            self.manifests.warnings.append(str(Problem(file.name, None, _NO_SECRET)))

    def _documents(self, file: SourceFile) -> Iterator[Document]:
        """A repository also holds files that are not plain YAML, such as Helm's templates."""
        is_others = self._selection.skip_foreign and not (file.named or may_hold_ours(file.data))
        unparsed: list[Problem] = []

        def refuse_if_ours(head: dict[str, str], line: int) -> None:
            # Only a List or another program's object may be this large.
            if head.get("kind") in KIND_NAMED and head.get("apiVersion") in _OUR_VERSIONS:
                raise YamlError(file.name, line, f"this {head['kind']} {_TOO_LARGE}")

        yield from read_documents(file, unparsed if is_others else self.problems, refuse_if_ours)
        if unparsed:
            self.manifests.skipped[OTHER_YAML] += 1

    def _skips(self, obj: Any, file: SourceFile) -> bool:
        if not self._selection.skip_foreign:
            return False
        if is_no_object(obj):
            if not file.named:
                self.manifests.skipped[OTHER_YAML] += 1
            return not file.named
        if foreign := is_foreign(obj) and not sops.is_ciphertext(obj["apiVersion"]):
            self.manifests.skipped[obj["kind"][:63]] += 1
        return foreign

    def _add_encrypted(self, obj: Json, origin: ObjectLocation, failure: ProgramFailed) -> None:
        kind, name, namespace = (
            origin.text_at(path) or ""
            for path in (("kind",), ("metadata", "name"), ("metadata", "namespace"))
        )
        key = None
        if kind in KIND_NAMED and name and not any(map(sops.is_ciphertext, (name, namespace))):
            key = Key(KIND_NAMED[kind], namespace or self._namespace, name[:253])
            origin = replace(origin, subject=str(key))
        if not isinstance(failure, sops.CannotDecrypt):
            self.problems.append(origin.problem((), f"cannot be decrypted; {failure}"))
        elif not self._selection.allow_encrypted:
            self.problems.append(origin.problem((), f"is encrypted, and {failure}"))
        elif key:
            self._place(key, origin)
            self.manifests.encrypted[key] = short_digest({**obj, "sops": None})
        else:
            seen = "is left out, as even its name is encrypted"
            self.manifests.warnings.append(str(origin.problem((), f"{seen}: {failure}")))

    def _add(self, obj: Any, origin: ObjectLocation, file: SourceFile) -> Key | None:
        earlier = len(self.problems)
        model = self._model_for(obj, origin)
        if model is None:
            return None
        kind = model.KIND
        name = (origin.text_at(("metadata", "name")) or "")[:253]
        origin = replace(origin, subject=f"{kind.name.lower()}/{name}" if name else kind.name)
        if isinstance(metadata := obj.get("metadata"), dict):
            _strip_what_a_server_added(kind, obj)
            if metadata.get("namespace") in (None, ""):
                metadata["namespace"] = self._namespace
        if not self._fits(obj, _size(obj), origin):
            return None
        if path := sops.left_encrypted(file, obj):
            self.problems.append(origin.problem(path, _NO_METADATA))
            return None
        self._check_spelling(kind, obj, origin, file)
        unfilled, given = variables.unfilled(obj, file), self._selection.variables
        obj = self._validated(model, obj, origin)
        warnings = resolve_references(kind, obj, origin, file.directory, self.problems)
        self.manifests.warnings.extend(map(str, warnings))
        valid = len(self.problems) == earlier
        if unfilled and not valid:
            self.problems.append(origin.problem((), variables.advice(unfilled, given)))
        elif unfilled and kind.group and (file.built or given):
            said = f"its placeholders are taken as text; {variables.advice(unfilled, given)}"
            self.manifests.warnings.append(str(origin.problem((), said)))
        if not name:
            return None
        if valid and file.built and kind == kinds.SECRET:
            try:
                sops.decrypt_generated(obj)
            except ProgramFailed as failure:
                self._add_encrypted(obj, origin, failure)
                return None
        key = Key(kind, str(obj["metadata"]["namespace"]), name)
        self._check_totals(key, obj, origin)
        self._place(key, origin)
        if len(self.problems) == earlier:
            self.manifests.objects.append(obj)
            self._on_valid(key)
        return key

    def _check_spelling(
        self, kind: Kind, obj: Json, origin: ObjectLocation, file: SourceFile
    ) -> None:
        """Finds values that would be valid, but are not what was typed."""
        if kind == kinds.SECRET:
            blank = (origin.problem(path, _BLANK) for path in blank_values(obj))
            self.manifests.warnings.extend(map(str, blank))
        elif kind == kinds.MACHINE_CONFIG and (file.built or file.decrypted):
            self.problems += respelled_modes(obj, origin, "kustomize" if file.built else "sops")

    def _validated(self, model: type[Resource], obj: Json, origin: ObjectLocation) -> Json:
        """Returns the object in its normal form, or as it is if it is invalid."""
        if (resource := validate(model, obj, origin, self.problems)) is None:
            return obj
        if kinds.MASKED_ANNOTATION in resource.metadata.annotations:
            self.problems.append(origin.problem((), masked_values(resource.key)))
        obj = resource.as_written()
        self.manifests.warnings.extend(map(str, short_deadlines(model.KIND, obj, origin)))
        if model.KIND == kinds.SECRET:
            fold_string_data(obj)
        elif model.KIND == kinds.MACHINE_CONFIG:
            self.problems += _patch_problems(obj["spec"].get("talosPatches", []), origin)
        return obj

    def _model_for(self, obj: Any, origin: ObjectLocation) -> type[Resource] | None:
        if not isinstance(obj, dict):
            self.problems.append(origin.problem((), "expected an object with apiVersion and kind"))
            return None
        name, version = obj.get("kind"), obj.get("apiVersion")
        if not isinstance(name, str):
            self.problems.append(origin.problem(("kind",), f"is required; {USE_ONE_OF}"))
        elif name == "List":  # a sound one has been taken apart by now
            self.problems.append(origin.problem(("items",), "must be a list of objects"))
        elif name in DERIVED_KINDS and version == kinds.API_VERSION:
            problem = origin.problem((), f"only nodesmith writes a {name}; leave it out")
            if _is_exported(obj):
                self.manifests.warnings.append(str(problem))
            else:
                self.problems.append(problem)
        elif name not in KIND_NAMED:
            self.problems.append(origin.problem(("kind",), unknown_kind(name, version)))
        elif version != (wanted := KIND_NAMED[name].api_version()):
            self.problems.append(origin.problem(("apiVersion",), f"must be {wanted} for a {name}"))
            # Another project's kind of the same name would only yield noise.
            return None if is_foreign_group(version) else user_model(name)
        else:
            return user_model(name)
        return None

    def _fits(self, obj: Json, size: int, origin: ObjectLocation) -> bool:
        if size > MAX_OBJECT_SIZE or (size > MAX_OBJECT_VALUES and _count(obj) > MAX_OBJECT_VALUES):
            self.problems.append(origin.problem((), _TOO_LARGE))
            return False
        return True

    def _check_totals(self, key: Key, obj: Json, origin: ObjectLocation) -> None:
        if key.kind in _KINDS_THAT_INLINE and self._fits(obj, size := _size(obj), origin):
            self._inlined += size
        if self._inlined > MAX_INLINED_SIZE or len(self._places) >= MAX_OBJECTS:
            limits = f"{MAX_OBJECTS:,} objects or {format_size(MAX_INLINED_SIZE)}"
            problem = origin.problem((), f"is past the limit of {limits}; apply the files in parts")
            raise ManifestError([*self.problems, problem])

    def _place(self, key: Key, origin: ObjectLocation) -> None:
        if key in self._places:
            message = f"is already defined at {self._places[key]}; remove or rename one"
            self.problems.append(origin.problem((), message))
        self._places.setdefault(key, str(origin))
        self.manifests.sources[key] = origin.document.source


def _size(obj: Json) -> int:
    return len(_COMPACT.encode(obj).encode())


def _count(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 1
    return 1 + sum(map(_count, value.values() if isinstance(value, dict) else value))


def _patch_problems(patches: list[str | Json], origin: ObjectLocation) -> Iterator[Problem]:
    for index, text in enumerate(patches):
        if not isinstance(text, str):
            continue
        from nodesmith.config.errors import ConfigError  # most runs need no Talos
        from nodesmith.config.talos.merge import parse_patch

        try:
            parse_patch(text, "the patch")
        except ConfigError as error:
            yield origin.problem(("spec", "talosPatches", index), str(error))


def _is_exported(obj: Json) -> bool:
    metadata = obj.get("metadata")
    return isinstance(metadata, dict) and ("uid" in metadata or "resourceVersion" in metadata)


def _strip_what_a_server_added(kind: Kind, obj: Json) -> None:
    metadata = obj["metadata"]
    if _is_exported(obj):
        metadata.pop("ownerReferences", None)
        metadata.pop("finalizers", None)
        if kind == kinds.HOST and isinstance(spec := obj.get("spec"), dict):
            obj["spec"] = {"root": spec.get("root")}  # the rest is the rollout's
    obj.pop("status", None)
    for name in _SERVER_METADATA:
        metadata.pop(name, None)
    if isinstance(annotations := metadata.get("annotations"), dict):
        annotations.pop(_LAST_APPLIED, None)
        if not annotations:
            del metadata["annotations"]
