"""Checks a kubelet's config or a pod against the keys and types that Kubernetes reads."""

import re
from collections.abc import Callable, Collection, Iterator
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

from nodesmith.formats import duration, quantity, yaml
from nodesmith.formats.field_paths import field_path
from nodesmith.formats.redact import MASK
from nodesmith.formats.terminal import printable

KUBELET_CONFIG, POD = "KubeletConfiguration", "Pod"
_Location = tuple[int | str, ...]


def _is_integer(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _spelt(pattern: str, value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(pattern, value))


_SCALARS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "any": (lambda _: True, ""),
    "text": (lambda value: isinstance(value, str), "text; put it in quotes"),
    "boolean": (lambda value: isinstance(value, bool), "true or false, without quotes"),
    "integer": (_is_integer, "a whole number, without quotes"),
    "number": (_is_number, "a number, without quotes"),
    "textOrInteger": (lambda v: isinstance(v, str) or _is_integer(v), "text or a whole number"),
    "duration": (lambda value: _spelt(duration.GO_PATTERN, value), "a duration, such as 90s"),
    "quantity": (lambda v: _is_number(v) or _spelt(quantity.PATTERN, v), "an amount, such as 1Gi"),
}


@cache
def known_types() -> dict[str, Any]:
    table = files("nodesmith.api").joinpath("kubernetes_types.yaml")
    (types,) = yaml.load_all(table.read_text(), table.name)
    return dict(types)


def mistakes(value: Any, kind: Any, at: _Location, allowed: Collection[str]) -> Iterator[str]:
    """Says what Kubernetes would refuse or ignore. It quotes no value, as one may be secret."""
    kind = known_types().get(kind, kind) if isinstance(kind, str) else kind
    if value is None:
        return
    if isinstance(kind, str):
        fits, wanted = _SCALARS[kind]
        if not fits(value):
            yield f"{_named(at)} must be {wanted}"
    elif not isinstance(value, type(kind)):
        yield f"{_named(at)} must be a {'list' if isinstance(kind, list) else 'mapping'}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from mistakes(item, kind[0], (*at, index), allowed)
    else:
        for key, item in value.items():
            if inner := kind.get(key, kind.get("*")):
                yield from mistakes(item, inner, (*at, key), allowed)
            elif key not in allowed:
                yield _unknown((*at, key), kind)


def _unknown(at: _Location, known: Collection[str]) -> str:
    close = get_close_matches(str(at[-1]), known, 1)
    fix = f"write {close[0]}" if close else "remove it"
    return (
        f"{_named(at)} is not a key that Kubernetes 1.36 knows; {fix}, or list it under "
        "allowUnknownKeys if a newer version has it"
    )


def _named(at: _Location) -> str:
    # With no space after its colon, a value becomes part of the key.
    return printable(field_path(tuple(_without_value(part) for part in at)))


def _without_value(part: int | str) -> int | str:
    return re.sub(r"(?s)([:=]).+", rf"\1{MASK}", part) if isinstance(part, str) else part
