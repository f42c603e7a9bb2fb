"""Resolves what a manifest names on the user's disk, which no controller could find later.

Objects that failed validation come here too, so that one run reports a missing file as well.
"""

import base64
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nodesmith.api.kinds import (
    HOST,
    IMAGE_CATALOG,
    MACHINE_CONFIG,
    NODE_POOL,
    TRUST_BUNDLE,
    Json,
    Kind,
)
from nodesmith.api.reasons import Fault
from nodesmith.formats.field_paths import FieldPath
from nodesmith.formats.files import read_limited
from nodesmith.formats.text import TextError, decode_text
from nodesmith.manifests.files import CIPHERTEXT
from nodesmith.manifests.problems import ObjectLocation, Problem

if TYPE_CHECKING:
    from nodesmith.trust.certificates import Bundle

MAX_CONTENT_SIZE = 2**20
_PRIVATE_KEY = re.compile(rb"^\s{0,80}-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY", re.MULTILINE)
_STAYS_ENCRYPTED = (
    "is encrypted by sops, and machines get it that way; for its plain text, put that in a "
    "Secret, and encrypt that Secret's manifest"
)


@dataclass(frozen=True)
class _FileReference:
    """A mapping with a field to resolve, and the directory of its manifest."""

    holder: Json
    field: str
    parent: Any  # the list or mapping that has the holder
    directory: Path

    @property
    def text(self) -> str:
        return str(self.holder[self.field])

    def path(self) -> str:
        if not self.text or not self.text.isprintable():
            raise ValueError("is not a path; write one relative to this manifest")
        # Path cannot collapse `..`, and raises on an unknown user.
        joined = os.path.join(self.directory, os.path.expanduser(self.text))  # noqa: PTH111, PTH118
        # POSIX keeps two leading slashes, which would hide that a root is `/`.
        return os.path.normpath(joined).replace("//", "/")

    def read(self, limit: int) -> bytes:
        path = Path(self.path())
        try:
            if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (never raises)
                raise ValueError("is not a regular file")
            return read_limited(path, limit)
        except ValueError as error:
            raise ValueError(f"{path} {error}") from None

    def replace(self, field: str, value: str) -> None:
        del self.holder[self.field]
        self.holder[field] = value


def _inline_certificates(reference: _FileReference) -> tuple[str, ...]:
    from nodesmith.trust.certificates import MAX_SOURCE_SIZE  # cryptography is slow to load

    if reference.field == "file":
        bundle = _parse(reference.read(MAX_SOURCE_SIZE), reference.text)
    else:
        bundle = _parse(reference.text.encode(), "the text")
    reference.replace("inline", bundle.pem)
    return bundle.warnings


@lru_cache(maxsize=16)
def _parse(data: bytes, source: str) -> "Bundle":
    from nodesmith.trust.certificates import parse_bundle

    return parse_bundle(data, source)


def _inline_content(reference: _FileReference) -> tuple[str, ...]:
    """Inlines a file byte for byte: line ends and byte order marks may matter to its reader."""
    data = reference.read(MAX_CONTENT_SIZE)
    _refuse_private_key(reference, data)
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        reference.replace("content", data.decode())
    else:
        reference.replace("contentBase64", base64.b64encode(data).decode())
    return (_STAYS_ENCRYPTED,) if CIPHERTEXT.encode() in data else ()


def _inline_patch(reference: _FileReference) -> tuple[str, ...]:
    from nodesmith.config.talos.merge import parse_patch  # most runs need no Talos

    try:
        text = decode_text(reference.read(MAX_CONTENT_SIZE))
    except TextError as error:
        raise ValueError(f"{reference.text}, {error}") from None
    _refuse_private_key(reference, text.encode())
    parse_patch(text, reference.text)
    reference.parent[reference.parent.index(reference.holder)] = text
    return ()


def _refuse_private_key(reference: _FileReference, data: bytes) -> None:
    if _PRIVATE_KEY.search(data):
        raise ValueError(
            f"{reference.text} holds a private key, which every reader of this layer would see;"
            " put it in a Secret and use secret: {name, key}"
        )


def _make_absolute(reference: _FileReference) -> tuple[str, ...]:
    reference.holder[reference.field] = reference.path()
    return ()


_Resolver = Callable[[_FileReference], tuple[str, ...]]  # returns warnings
EACH = "*"
# `inline` comes first, so that what `file` has just become is not parsed again.
_REFERENCES: dict[Kind, list[tuple[tuple[str, ...], str, _Resolver]]] = {
    TRUST_BUNDLE: [
        (("spec", "sources", EACH), "inline", _inline_certificates),
        (("spec", "sources", EACH), "file", _inline_certificates),
    ],
    MACHINE_CONFIG: [
        (("spec", "files", EACH), "file", _inline_content),
        (("spec", "talosPatches", EACH), "file", _inline_patch),
    ],
    IMAGE_CATALOG: [(("spec", "images", EACH), "file", _make_absolute)],
    NODE_POOL: [(("spec", "hosts", "talos", "talosconfig"), "file", _make_absolute)],
    HOST: [(("spec",), "root", _make_absolute)],
}


def resolve_references(
    kind: Kind, obj: Json, origin: ObjectLocation, directory: Path, problems: list[Problem]
) -> list[Problem]:
    """Changes `obj` in place, and returns warnings."""
    warnings = []
    for pattern, field, resolve in _REFERENCES.get(kind, ()):
        for path, holder in mappings_at(obj, pattern):
            if isinstance(holder.get(field), str):
                parent: Any = obj
                for step in path[:-1]:
                    parent = parent[step]
                try:
                    texts = resolve(_FileReference(holder, field, parent, directory))
                    warnings += [origin.problem((*path, field), text) for text in texts]
                except (ValueError, Fault) as error:
                    problem = origin.problem((*path, field), str(error))
                    if not any(problem.has_place_of(other) for other in problems):
                        problems.append(problem)
    return warnings


def mappings_at(
    value: Any, pattern: tuple[str, ...], path: FieldPath = ()
) -> Iterator[tuple[FieldPath, Json]]:
    if not pattern:
        if isinstance(value, dict):
            yield path, value
    elif pattern[0] == EACH:
        for index, item in enumerate(value if isinstance(value, list) else ()):
            yield from mappings_at(item, pattern[1:], (*path, index))
    elif isinstance(value, dict):
        yield from mappings_at(value.get(pattern[0]), pattern[1:], (*path, pattern[0]))
