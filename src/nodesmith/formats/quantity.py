"""Kubernetes quantities, such as `20Gi` and `500m`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

PATTERN = r"^([0-9]{1,22}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][+-]?[0-9]{1,2})?$"

_LARGEST = 2**63 - 1
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", start=1)}
_FACTORS: dict[str, int | Fraction] = {"": 1, "m": Fraction(1, 1000), **_BINARY, **_DECIMAL}


@lru_cache(maxsize=1024)
def parse_quantity(text: str) -> Fraction:
    match = re.fullmatch(PATTERN, text)
    if not match:
        raise ValueError(f"{text!r} is not a quantity; write a number and a unit, such as 20Gi")
    suffix = match[3] or ""
    factor = _FACTORS[suffix] if suffix in _FACTORS else Fraction(10) ** int(suffix[1:])
    amount = Fraction(match[1]) * factor
    if amount > _LARGEST:
        raise ValueError(f"{text!r} is more than Kubernetes can count; check its unit")
    return amount


def to_bytes(text: str) -> int:
    return math.ceil(parse_quantity(text))


def format_quantity(amount: int | Fraction) -> str:
    """The one spelling of an amount, so that `1024Mi` and `1Gi` hash alike."""
    if amount != int(amount):
        return f"{math.ceil(amount * 1000)}m"
    for suffix, factor in reversed(_BINARY.items()):
        if amount and amount % factor == 0:
            return f"{amount // factor}{suffix}"
    return str(int(amount))


def format_size(size: int) -> str:
    """A rounded size for people to read."""
    for suffix, factor in reversed(_BINARY.items()):
        if size >= factor:
            return f"{size / factor:.1f}".removesuffix(".0") + f" {suffix}B"
    return f"{size} B"
