"""What an unquoted YAML scalar means to Go programs, which is not what it means to PyYAML."""

import math
import re

Scalar = str | int | float | bool | None


def _spellings(meanings: dict[str, Scalar]) -> dict[str, Scalar]:
    return {
        s: value for word, value in meanings.items() for s in (word, word.title(), word.upper())
    }


_WORDS = _spellings({"": None, "~": None, "null": None, "true": True, "false": False})
_YES_NO = _spellings({"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False})
_NUMBER_STARTS = frozenset("0123456789+-.")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_INTEGER = re.compile(
    r"[-+]?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64})"
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
# Strings to us, but not to every reader: dates, base 60, infinities and the special keys.
_DISPUTED = re.compile(
    r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt \t].*)?"
    r"|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?"
    r"|[-+]?0[xXoObB][-+0-9a-fA-F_]+"
    r"|[-+]?[0-9_.]*[0-9_][0-9_.]*[eE][-+]?[0-9]+|[-+]?[0-9_]+(\.[0-9_]*)?"
    r"|[-+]?\.(inf|Inf|INF|nan|NaN|NAN)|<<|="
)


def resolve(text: str, *, yes_no: bool = True) -> Scalar:
    """Read as kubectl does: `0644` is octal, `1e3` a number, and dates and `12:30` are text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in _NUMBER_STARTS:
        number = _number(text.replace("_", ""))
        return text if number is None else number
    return _YES_NO.get(text, text) if yes_no else text


def needs_quotes(text: str) -> bool:
    """Whether kubectl, Talos or PyYAML might take this string for something else."""
    return resolve(text) is not text or (len(text) < 128 and bool(_DISPUTED.fullmatch(text)))


def _number(text: str) -> int | float | None:
    if _OCTAL.fullmatch(text):
        return int(text, 8)
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return None
