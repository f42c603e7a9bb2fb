"""Sets fields in a YAML or JSON file, and leaves its comments and layout as they are."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nodesmith.formats.text import decode_text, encode_like
from nodesmith.formats.yaml import Document, Span, YamlError, dump, load_all, read_documents


@dataclass(frozen=True)
class Edit:
    document: int  # counting only those that are not empty
    mapping: tuple[str | int, ...]  # inside the document, not the document itself
    field: str
    value: str  # one line
    after: tuple[str, ...] = ()  # the fields that a new one should follow, best first


def edited(data: bytes, source: str, edits: Sequence[Edit]) -> bytes:
    """Raises YamlError if the result would differ in anything but the edits, as aliases can."""
    text = decode_text(data)
    documents = list(read_documents(text, source))
    splices = {_splice(text, documents[edit.document], edit) for edit in edits}
    pieces, position = [], 0
    for start, end, replacement in sorted(splices):
        pieces += [text[position:start], replacement]
        position = end
    text = "".join(pieces) + text[position:]
    for edit in edits:
        _at(documents[edit.document].value, edit.mapping)[edit.field] = edit.value
    try:
        if load_all(text, source) == [document.value for document in documents]:
            return encode_like(text, data)
    except YamlError:
        pass
    raise _refusal(documents[edits[0].document], edits[0])


def _at(value: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        value = value[step]
    return value


def _refusal(document: Document, edit: Edit) -> YamlError:
    problem = f"setting {edit.field} would change other values, through an alias; set it by hand"
    return YamlError(document.source, document.line_at(edit.mapping), problem)


def _splice(text: str, document: Document, edit: Edit) -> tuple[int, int, str]:
    opening = document.span_at(edit.mapping)
    assert opening is not None
    scalars = _own_scalars(document, edit.mapping, opening)
    if not scalars:
        raise _refusal(document, edit)
    preferred = (scalars[name] for name in (edit.field, *edit.after) if name in scalars)
    span = next(preferred, next(iter(scalars.values())))
    flow, like_json = text[opening.value_end - 1] == "{", text[span.key_start] == '"'
    value = json.dumps(edit.value) if flow or like_json else dump(edit.value).rstrip("\n")
    # A block scalar's span takes in the blank lines after it.
    end = span.value_start + len(text[span.value_start : span.value_end].rstrip())
    if edit.field in scalars:
        return span.value_start, end, value if end > span.value_start else f" {value}"
    entry = f"{json.dumps(edit.field) if like_json else edit.field}: {value}"
    margin = text[text.rfind("\n", 0, span.key_start) + 1 : span.key_start]
    if flow:
        return end, end, f",\n{margin}{entry}" if margin.isspace() else f", {entry}"
    line_end = found if (found := text.find("\n", end)) >= 0 else len(text)
    return line_end, line_end, f"\n{' ' * len(margin)}{entry}"


def _own_scalars(
    document: Document, mapping: tuple[str | int, ...], opening: Span
) -> dict[str, Span]:
    """The fields that are written out here, rather than merged or aliased from further up."""
    return {
        name: span
        for name in _at(document.value, mapping)
        if document.text_at((*mapping, name)) is not None
        and (span := document.span_at((*mapping, name)))
        and opening.value_start <= span.key_start < span.value_start
    }
