"""Bounds on how deep data may be nested, since most code that walks it recurses."""

import re
from typing import TypeVar

T = TypeVar("T")

MAX_DEPTH = 100

_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+(?:"|\\?\Z)|[][{}]', re.DOTALL)


def require_shallow(value: T) -> T:
    level: list[object] = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return value
    raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels; flatten it")


def cut_json(text: bytes, deepest: int) -> bytes:
    """The JSON text, with null for each list or object that lies deeper than that."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in b"[{":
            depth += 1
            if depth == deepest + 1:
                kept += [text[start : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == deepest + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]])
