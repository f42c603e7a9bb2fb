"""The one YAML writer. Its bytes enter template hashes, so no library's version may sway them."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from nodesmith.formats.yaml_scalars import needs_quotes

# Controls, bidirectional overrides, and what some YAML versions take for a line end or a mark.
_UNPRINTABLE = (
    "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"
)
_TO_ESCAPE = re.compile(f"[{_UNPRINTABLE}]")
_PLAIN = re.compile(r"(?!\.\.\.|---|- |-$)[-/.$(+\w][ -~]*(?<![ :])", re.ASCII)
_MAX_SHORT_KEY = 1000
_LISTS = (list, tuple)
_CONTAINERS = (dict, *_LISTS, Mapping)
_AS_JSON = json.JSONEncoder(allow_nan=False).encode


def dump(value: Any) -> str:
    """Block-style YAML in the value's own key order, with no anchors and no folded lines."""
    lines: list[str] = []
    _write_items([value], "", "", lines, marker="")
    return "".join(lines)


def dump_all(values: Iterable[Any]) -> str:
    return "---\n".join(map(dump, values))


def _write_items(
    items: Iterable[Any], lead: str, indent: str, lines: list[str], marker: str = "- "
) -> None:
    """`lead` starts the first line, and `indent` each later one."""
    deeper = indent + " " * len(marker)
    for item in items:
        if type(item) is str or not (item and isinstance(item, _CONTAINERS)):
            lines.append(f"{lead}{marker}{_scalar(item, deeper or '  ')}\n")
        elif isinstance(item, _LISTS):
            _write_items(item, lead + marker, deeper, lines)
        else:
            _write_mapping(item, lead + marker, deeper, lines)
        lead = indent


def _write_mapping(mapping: Mapping[Any, Any], lead: str, indent: str, lines: list[str]) -> None:
    deeper = indent + "  "
    for key, item in mapping.items():
        name = _inline(key) if isinstance(key, str) else _scalar(key, "")
        if len(name) > _MAX_SHORT_KEY:
            name = f"? {name}\n{indent}"
        if type(item) is str and "\n" not in item:  # most values, so it saves a call
            lines.append(f"{lead}{name}: {_inline(item)}\n")
        elif not (item and isinstance(item, _CONTAINERS)):
            lines.append(f"{lead}{name}: {_scalar(item, deeper)}\n")
        else:
            lines.append(f"{lead}{name}:\n")
            if isinstance(item, _LISTS):
                _write_items(item, indent, indent, lines)
            else:
                _write_mapping(item, deeper, deeper, lines)
        lead = indent


def _scalar(value: Any, indent: str) -> str:
    if isinstance(value, str):
        if "\n" not in value or not _fits_a_block(value):
            return _inline(value)
        body = [indent + line if line else "" for line in value.removesuffix("\n").split("\n")]
        return ("|\n" if value.endswith("\n") else "|-\n") + "\n".join(body)
    if type(value) is int:
        return str(value)
    text = "{}" if isinstance(value, Mapping) else _AS_JSON(value)
    # YAML 1.1 wants a point in every float.
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text


def _fits_a_block(text: str) -> bool:
    """Trailing blanks would not survive an editor, and leading ones need an indicator."""
    at_the_ends = text.startswith((" ", "\t", "\n")) or text.endswith((" ", "\t", "\n\n"))
    return not (at_the_ends or " \n" in text or "\t\n" in text or _TO_ESCAPE.search(text))


@lru_cache(maxsize=4096)
def _inline(text: str) -> str:
    if _PLAIN.fullmatch(text) and ": " not in text and " #" not in text and not needs_quotes(text):
        return str(text)
    quoted = json.dumps(text, ensure_ascii=False)
    return _TO_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
