"""Keeps text from servers and clusters from driving the terminal."""

import re

# C0 and C1 controls except tab and newline, line separators, bidirectional overrides, surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_NAME = 600  # more than any valid name, but a server's reply may hold any text


def printable(text: str) -> str:
    """The text with each control character spelled out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(re.sub(r"[ \t\r\n]+", " ", text).strip())


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(names: list[str], most: int = 3, *, total: int = 0) -> str:
    """The first few names, so that a message does not grow with the fleet.

    `total` is how many there are, for a caller that has fetched only the first.
    """
    shown = ", ".join(
        name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."
        for name in names[:most]
    )
    more = (total or len(names)) - most
    return f"{shown} and {more} more" if more > 0 else shown
