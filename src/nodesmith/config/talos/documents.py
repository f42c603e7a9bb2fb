"""A Talos machine config as a value: its documents by identity, and their text.

A config is never changed in place, so one parsed base or patch can serve any number of pools. Edits
go through a Draft.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any, NamedTuple

from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import schema
from nodesmith.config.talos.schema import Shape
from nodesmith.formats import yaml
from nodesmith.formats.digest import canonical_json
from nodesmith.formats.field_paths import field_path
from nodesmith.formats.yaml_scalars import resolve

MAX_TEXT_SIZE = 2**20
DIRECTIVE = "$patch"
HEADER = ("apiVersion", "kind", "name")
# YAML reads such a line as text, where a mapping was meant.
_PASTED_KEY = re.compile(r"[-\w./]+:\xa0")
_PROSE = ("content", "contents")

Body = Mapping[str, Any]
_Location = tuple[str | int, ...]


class Identity(NamedTuple):
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip() or "the v1alpha1 document"

    @property
    def header(self) -> dict[str, Any]:
        if not self.kind:
            return {}
        named = {"name": self.name} if self.name else {}
        return {"apiVersion": "v1alpha1", "kind": self.kind, **named}


LEGACY = Identity("")
Config = Mapping[Identity, Body]


class Place(NamedTuple):
    """Where a value lives."""

    document: Identity
    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        path = ".".join(self.path)
        if self.document == LEGACY:
            return path
        return f"{path} of {self.document}" if path else str(self.document)

    def __truediv__(self, key: str) -> "Place":
        return Place(self.document, (*self.path, key))

    def read(self, config: Config) -> Any:
        value: Any = config.get(self.document)
        for key in self.path:
            if not isinstance(value, dict):
                return None
            value = value.get(key)
        return value


@lru_cache(maxsize=256)
def legacy(path: str) -> Place:
    return Place(LEGACY, tuple(path.split(".")))


def select(config: Config, place: Place) -> list[tuple[Place, Any]]:
    """Each value at a place, where `*` is every value of a map and `[]` every item of a list.

    Where the config has another shape than the path expects, the value is an empty list.
    """
    found: list[tuple[Place, Any]] = []
    _select(config.get(place.document), place, (), found)
    return found


def _select(value: Any, place: Place, at: tuple[str, ...], found: list[tuple[Place, Any]]) -> None:
    for step in place.path[len(at) :]:
        if value is None:
            return
        shape: Any = list if step == "[]" else dict
        if not isinstance(value, shape):
            found.append((Place(place.document, at), []))
            return
        if step in ("[]", "*"):
            for key, item in enumerate(value) if step == "[]" else value.items():
                _select(item, place, (*at, str(key)), found)
            return
        value, at = value.get(step), (*at, step)
    if value is not None and (value != "" or at[-1].isdigit()):
        found.append((Place(place.document, at), value))


def is_on(value: Any) -> bool:
    """Reads a boolean field, for which Talos also takes YAML's older words."""
    return str(value).lower() in ("true", "yes", "y", "on")


def parse_config(text: str, source: str) -> Config:
    config: dict[Identity, Body] = {}
    for identity, body in parse_documents(text, source, directives=False):
        if identity in config:
            raise ConfigError(f"{source}: {identity} appears twice", "keep one")
        config[identity] = body
    if not config:
        raise ConfigError(f"{source} is empty", "it must hold a Talos machine config")
    return config


def parse_documents(text: str, source: str, *, directives: bool) -> Iterator[tuple[Identity, Body]]:
    """Each document, with its scalars typed as Talos would type them."""
    if len(text) > MAX_TEXT_SIZE:
        raise ConfigError(f"{source} is over the limit of {MAX_TEXT_SIZE >> 20} MiB", "shorten it")
    try:
        for document in yaml.read_documents(text, source, plain=partial(resolve, yes_no=False)):
            yield _Decoder(document, directives).decode()
    except yaml.YamlError as error:
        raise ConfigError(error.seen, error.fix or "correct the YAML") from None


class _Decoder:
    def __init__(self, document: yaml.Document, directives: bool) -> None:
        self._document = document
        self._directives = directives
        self._is_legacy, self._kind = False, ""

    def decode(self) -> tuple[Identity, Body]:
        value = self._document.value
        if isinstance(value, list):
            raise self._error(
                (),
                "a JSON patch (a list of op and path) cannot be used: Talos refuses one once a "
                "config has several documents",
                "write it as a strategic merge patch",
            )
        if not isinstance(value, dict):
            raise self._error((), "expected a mapping", "write one, such as `machine: {...}`")
        if "sops" in value:  # without that block, its ciphertext would pass for values
            raise self._error(
                (),
                "is encrypted by sops",
                "put its plain text in a Secret, and encrypt that Secret's manifest",
            )
        self._is_legacy = value.keys().isdisjoint(HEADER)
        if self._is_legacy:
            if value.keys().isdisjoint(("machine", "cluster", "debug", "persist")):
                raise self._error((), "sets nothing", "expected `machine`, `cluster` or a `kind`")
            return LEGACY, self._mapping(value, Shape.FIELDS, (), "")
        if not value.get("kind") or not isinstance(value["kind"], str):
            raise self._error((), "this document needs a `kind`", "add one")
        if value.get("apiVersion") != "v1alpha1":
            raise self._error(("apiVersion",), "must be v1alpha1", "set it to v1alpha1")
        name = "" if value.get("name") is None else self._text(value["name"], ("name",))
        identity, self._kind = Identity(value["kind"], name), value["kind"]
        return identity, {**self._mapping(value, Shape.FIELDS, (), ""), **identity.header}

    def _value(self, value: Any, shape: Shape, at: _Location, path: str) -> Any:
        if isinstance(value, dict):
            return self._mapping(value, shape, at, path)
        if isinstance(value, str) and _PASTED_KEY.match(value) and at[-1] not in _PROSE:
            raise self._error(
                at, "has a no-break space after a colon", "retype it as a plain space"
            )
        if shape not in (Shape.FIELDS, Shape.FREE) or self._is_section(path):
            raise self._error(at, "must be a mapping", "write it as `key: value` lines")
        if isinstance(value, list):
            return [
                self._item(item, shape, (*at, index), path)
                for index, item in enumerate(value)
                if item is not None or shape is Shape.FREE
            ]
        if shape is Shape.FREE or isinstance(value, str | bool):
            return value
        if schema.is_number(path):
            return int(value) if value == int(value) else value
        text = self._document.text_at(at)
        return value if isinstance(value, int) and text == str(value) else text

    def _item(self, item: Any, shape: Shape, at: _Location, path: str) -> Any:
        if not isinstance(item, dict) or DIRECTIVE not in item:
            return self._value(item, shape, at, path)
        self._check_directive(item, at)
        key = next((key for key in item if key != DIRECTIVE), None)
        if key is None or shape is Shape.FREE or not isinstance(item[key], str):
            raise self._error(
                at, "names no item to delete", "give one of its text fields, such as `path`"
            )
        return {key: item[key], DIRECTIVE: "delete"}

    def _mapping(self, value: Body, shape: Shape, at: _Location, path: str) -> Body:
        if DIRECTIVE in value:
            self._check_directive(value, at)
            return {DIRECTIVE: "delete"}
        if self._is_section(path):
            self._check_fields(value, at, path)
        result: dict[str, Any] = {}
        for key, item in value.items():
            here = (*at, key)
            if shape in (Shape.TEXT, Shape.ARGUMENTS):
                result[key] = self._text_entry(item, shape, here)
            elif item is not None:
                inner = schema.shape_of(key, shape, path, self._kind)
                result[key] = self._value(item, inner, here, f"{path}.{key}" if path else key)
            elif shape is Shape.FREE:
                result[key] = None
        return result

    def _text_entry(self, value: Any, shape: Shape, at: _Location) -> Any:
        if isinstance(value, dict) and DIRECTIVE in value:
            return self._mapping(value, shape, at, "")
        if isinstance(value, list) and shape is Shape.ARGUMENTS:
            return [self._text(item, (*at, index)) for index, item in enumerate(value)]
        return self._text(value, at)

    def _text(self, value: Any, at: _Location) -> str:
        if isinstance(value, dict | list):
            raise self._error(at, "must be text", "write one value, in quotes")
        if value is None or isinstance(value, str):
            return value or ""
        return self._document.text_at(at) or ""

    def _is_section(self, path: str) -> bool:
        return self._is_legacy and path in schema.KNOWN_FIELDS

    def _check_fields(self, value: Body, at: _Location, path: str) -> None:
        known = schema.KNOWN_FIELDS[path]
        for key in value:
            if key not in known:
                close = get_close_matches(key, known, 1)
                fix = f"did you mean {close[0]}?" if close else "remove it"
                raise self._error((*at, key), "Talos has no such field", fix)

    def _check_directive(self, value: Body, at: _Location) -> None:
        if not self._directives:
            raise self._error(at, "`$patch` belongs in a patch, not in a whole config", "remove it")
        if value[DIRECTIVE] != "delete":
            raise self._error(
                at, "Talos has only `$patch: delete`", "delete this, and set it in the next patch"
            )
        if not at and self._is_legacy:
            raise self._error(at, "the v1alpha1 document cannot be deleted", "delete fields of it")

    def _error(self, at: _Location, seen: str, fix: str) -> ConfigError:
        where = f"{self._document.source}:{self._document.line_at(at)}"
        return ConfigError(seen, fix).within(f"{where}: {field_path(at)}" if at else where)


def bodies(config: Config) -> list[Body]:
    """The documents as Talos writes them: the v1alpha1 one first."""
    return [config[identity] for identity in sorted(config, key=lambda name: name != LEGACY)]


def dump_documents(documents: Sequence[Body]) -> str:
    """The one text for these documents, whatever order their keys were written in."""
    return "---\n".join(_dump(canonical_json(body)) for body in documents)


@lru_cache(maxsize=128)
def _dump(canonical: str) -> str:
    """One document as YAML. It is cached, since pools have most documents in common."""
    body = json.loads(canonical)
    return yaml.dump({key: body[key] for key in ("version", *HEADER) if key in body} | body)
