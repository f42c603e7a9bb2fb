"""The one YAML reader: JSON values, with kubectl's meaning of scalars.

It works on libyaml's events. PyYAML's own composer would hide duplicate keys, and expand aliases
before any limit could be checked.
"""

import base64
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NoReturn

import yaml
from yaml import events

from nodesmith.formats.field_paths import FieldPath
from nodesmith.formats.nesting import MAX_DEPTH
from nodesmith.formats.text import TextError, decode_text
from nodesmith.formats.yaml_scalars import resolve
from nodesmith.formats.yaml_syntax import explain
from nodesmith.formats.yaml_writer import dump, dump_all

__all__ = ["Document", "YamlError", "dump", "dump_all", "load_all", "read_documents"]

MAX_SIZE = 64 * 2**20
MAX_DOCUMENTS = 200_000
MAX_DOCUMENT_VALUES = 1_000_000
MAX_VALUES = 3_000_000
MAX_ALIASED_VALUES = 500_000
LARGE_DOCUMENT_VALUES = 300_000

Resolver = Callable[[str], Any]
OnLarge = Callable[[dict[str, str], int], None]

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = frozenset({"!", _TAG + "str", _TAG + "timestamp"})
_RESOLVED_TAGS = frozenset(_TAG + name for name in ("int", "float", "bool", "null"))
# JSON writes a character past U+FFFF as two escapes, and libyaml takes only one.
_SURROGATE_PAIR = re.compile(r"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


class YamlError(ValueError):
    """Where and why a text cannot be read. It never quotes a value, which may be a secret."""

    def __init__(self, source: str, line: int, seen: str, fix: str = "") -> None:
        self.source, self.line = source, line
        self.seen, self.fix = f"{source}:{line}: {seen}", fix
        self.problem = f"{seen}; {fix}" if fix else seen  # for a caller that gives the place itself
        super().__init__(f"{source}:{line}: {self.problem}")


class YamlSyntaxError(YamlError):
    """The text breaks YAML's grammar here, so a later document may still be read."""


@dataclass(frozen=True)
class Span:
    """Where an entry is written, as offsets into the decoded text."""

    key_start: int
    value_start: int
    value_end: int  # of a scalar; for a mapping or list, the end of its opening token


@dataclass(frozen=True)
class Document:
    """One document's value, and how each part of it was written."""

    value: Any
    source: str
    line: int
    # The events of each entry's key and value, by the identity of the mapping or list.
    _entries: dict[int, dict[str | int, tuple[Any, Any]]]

    def line_at(self, path: FieldPath) -> int:
        """The line of the field, or of its nearest parent that was written."""
        entries = self._along(path)
        return _line_of(entries[-1][0]) if entries else self.line

    def text_at(self, path: FieldPath) -> str | None:
        """A scalar as typed, such as `1.30` or `0644`. None for anything else."""
        entries = self._along(path)
        return getattr(entries[-1][1], "value", None) if 0 < len(path) == len(entries) else None

    def span_at(self, path: FieldPath) -> Span | None:
        entries = self._along(path)
        if not 0 < len(path) == len(entries):
            return None
        key, value = entries[-1]
        return Span(key.start_mark.index, value.start_mark.index, value.end_mark.index)

    def _along(self, path: FieldPath) -> list[tuple[Any, Any]]:
        found, value = [], self.value
        for step in path:
            entry = self._entries.get(id(value), {}).get(step)
            if entry is None:
                break
            found.append(entry)
            value = value.get(step) if isinstance(value, dict) else value[step]
        return found


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _head(stream: list[Any]) -> dict[str, str]:
    """The fields that open a mapping, up to the first that is not a scalar."""
    inside = stream[1:] if type(stream[0]) is events.MappingStartEvent else []
    texts = [event.value for event in takewhile(lambda e: type(e) is events.ScalarEvent, inside)]
    return dict(zip(texts[::2], texts[1::2], strict=False))


def _raise(error: YamlError) -> NoReturn:
    raise error from None


def read_documents(
    text: str | bytes,
    source: str,
    *,
    plain: Resolver = resolve,
    on_duplicate: Callable[[YamlError], None] = _raise,
    on_large: OnLarge = lambda _head, _line: None,
) -> Iterator[Document]:
    """Each document that is not empty. Keys are always strings.

    `plain` gives the value of an unquoted scalar. `on_duplicate` lets a caller collect duplicate
    keys and read on; any other fault raises `YamlError`. `on_large` gets the leading scalar fields
    and the line of a document that turns out large, and may refuse it before the rest is parsed.
    """
    if len(text) > MAX_SIZE:
        raise YamlError(source, 1, f"larger than the limit of {MAX_SIZE >> 20} MiB", "split it")
    try:
        data = text if isinstance(text, bytes) else text.encode(errors="surrogatepass")
        data = _join_surrogates(decode_text(data)).encode()
        yield from _Builder(data, source, plain, on_duplicate, on_large).documents()
    except TextError as error:
        _raise(YamlError(source, error.line, error.problem, error.fix))
    except yaml.MarkedYAMLError as error:
        _raise(YamlSyntaxError(source, *explain(error, data.decode())))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        _raise(YamlError(source, line, f"not YAML: {error.reason}"))
    except UnicodeDecodeError:
        _raise(YamlError(source, 1, "not YAML: a tag holds an escape that is not UTF-8"))


def load_all(text: str | bytes, source: str, *, plain: Resolver = resolve) -> list[Any]:
    return [document.value for document in read_documents(text, source, plain=plain)]


def _join_surrogates(text: str) -> str:
    def joined(match: re.Match[str]) -> str:
        return match[0] if len(match[0]) == 2 else str(json.loads(f'"{match[0]}"'))

    return _SURROGATE_PAIR.sub(joined, text) if re.match(r'[\s\[]*\{\s*"', text) else text


class _Builder:
    """Builds values from events. An alias replays its anchor's events, so no value is shared."""

    def __init__(
        self,
        data: bytes,
        source: str,
        plain: Resolver,
        on_duplicate: Callable[[YamlError], None],
        on_large: OnLarge,
    ) -> None:
        self._parse: Callable[[], Any] = yaml.CSafeLoader(data).get_event
        self._source = source
        self._plain = plain
        self._on_duplicate = on_duplicate
        self._on_large = on_large
        self._documents = self._values = self._aliased = 0
        self._entries: dict[int, dict[str | int, tuple[Any, Any]]] = {}

    def documents(self) -> Iterator[Document]:
        while (event := self._parse()) is not None:
            if type(event) is events.DocumentStartEvent:
                self._entries = {}
                stream = iter(self._counted(self._expanded_events()))
                first = next(stream)
                value = self._value(first, stream, 0)
                if value is not None:
                    yield Document(value, self._source, _line_of(first), self._entries)

    def _counted(self, stream: list[Any]) -> list[Any]:
        self._documents += 1
        self._values += len(stream)
        if self._documents > MAX_DOCUMENTS or self._values > MAX_VALUES:
            limits = f"{MAX_DOCUMENTS:,} documents or {MAX_VALUES:,} values"
            self._fail(stream[0], f"the file is past the limit of {limits}", "split it")
        return stream

    def _expanded_events(self) -> list[Any]:
        stream: list[Any] = []
        anchors: dict[str, slice] = {}
        unclosed: list[int] = []
        limit = min(LARGE_DOCUMENT_VALUES, MAX_DOCUMENT_VALUES)
        while (kind := type(event := self._parse())) is not events.DocumentEndEvent:
            if kind is events.AliasEvent:
                stream += self._replay(event, anchors, stream)
                continue
            start = len(stream)
            stream.append(event)
            if kind is events.MappingStartEvent or kind is events.SequenceStartEvent:
                unclosed.append(start)
                self._check_depth(event, len(unclosed))
                continue
            if kind is not events.ScalarEvent:
                start = unclosed.pop()
            if anchor := stream[start].anchor:
                anchors[anchor] = slice(start, len(stream))
            if start > limit:
                if limit == MAX_DOCUMENT_VALUES:
                    self._fail(event, f"one document holds over {limit:,} values", "split it")
                self._on_large(_head(stream), _line_of(stream[0]))
                limit = MAX_DOCUMENT_VALUES
        return stream

    def _replay(self, alias: Any, anchors: dict[str, slice], stream: list[Any]) -> list[Any]:
        if alias.anchor not in anchors:
            self._fail(
                alias, "an alias with no anchor above it", "quote a value that starts with *"
            )
        replayed = stream[anchors[alias.anchor]]
        # Long strings count for more, since each copy is written out in the end.
        self._aliased += sum(1 + len(getattr(event, "value", "")) // 128 for event in replayed)
        if self._aliased > MAX_ALIASED_VALUES:
            self._fail(alias, f"aliases expand to over {MAX_ALIASED_VALUES:,} values")
        return replayed

    def _value(self, event: Any, stream: Iterator[Any], depth: int) -> Any:
        if type(event) is events.ScalarEvent:
            if event.tag is not None:
                return self._tagged(event)
            return event.value if event.style else self._plain(event.value)
        self._check_depth(event, depth + 1)
        if event.tag not in (None, _TAG + "map", _TAG + "seq"):
            self._fail(event, "tags such as !include are not supported")
        if type(event) is events.MappingStartEvent:
            return self._mapping(stream, depth + 1)
        items: list[Any] = []
        entries = self._entries[id(items)] = {}
        while type(item := next(stream)) is not events.SequenceEndEvent:
            entries[len(items)] = item, item
            items.append(self._value(item, stream, depth + 1))
        return items

    def _mapping(self, stream: Iterator[Any], depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        entries = self._entries[id(mapping)] = {}
        merges = []
        while type(key := next(stream)) is not events.MappingEndEvent:
            if type(key) is not events.ScalarEvent:
                self._fail(
                    key, "a key must be text", "if this is a {{ template }}, render it first"
                )
            name, event = key.value, next(stream)
            value = self._value(event, stream, depth)
            if name == "<<" and not key.style:
                merges += [(key, base) for base in (value if isinstance(value, list) else [value])]
            elif name in mapping:
                first = _line_of(entries[name][0])
                problem = f"duplicate key {name!r}, first set on line {first}"
                self._on_duplicate(YamlError(self._source, _line_of(key), problem, "keep one"))
            else:
                mapping[name], entries[name] = value, (key, event)
        for key, base in merges:
            if not isinstance(base, dict):
                self._fail(key, "'<<' must be followed by a mapping or a list of mappings")
            for name in base:
                if name not in mapping:
                    mapping[name], entries[name] = base[name], self._entries[id(base)][name]
        return mapping

    def _tagged(self, event: Any) -> Any:
        if event.tag in _TEXT_TAGS:
            return event.value
        if event.tag in _RESOLVED_TAGS:
            return resolve(event.value)
        if event.tag != _TAG + "binary":
            self._fail(event, "unsupported tag", "quote a value that starts with !")
        try:
            return base64.b64decode(event.value).decode()
        except ValueError:
            self._fail(event, "a !!binary value must be the base64 of UTF-8 text")

    def _check_depth(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._fail(event, f"nested deeper than the limit of {MAX_DEPTH} levels")

    def _fail(self, event: Any, problem: str, fix: str = "") -> NoReturn:
        _raise(YamlError(self._source, _line_of(event), problem, fix))
