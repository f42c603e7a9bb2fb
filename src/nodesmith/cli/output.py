"""Results go to standard output and progress to standard error. Foreign text stays text."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TextIO

import click

from nodesmith.api.conditions import State
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import one_line, printable

_INDENT = "    "
_MARKS = {State.READY: ("✓", "green"), State.WAITING: ("…", "yellow"), State.STALLED: ("✗", "red")}


def is_fancy(stream: TextIO) -> bool:
    """Whether to use colour and to redraw."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding), stream, color=is_fancy(stream))


def show(text: str = "") -> None:
    """Prints a result. Pass foreign text through `paint` or `printable` first."""
    _write(text, sys.stdout)


def show_wrapped(text: str, indent: str = "  ", first: str = "") -> None:
    """Prints one record, which a terminal gets folded to its width."""
    show("\n".join(wrapped(text, indent, first)))


def note(text: str) -> None:
    """Prints progress. Pass foreign text through `paint` or `printable` first."""
    _write(text, sys.stderr)


def warn(text: str) -> None:
    _remark(paint("warning:", "yellow"), text)


def complain(text: str) -> None:
    _remark(paint("error:", "red"), text)


def _remark(label: str, text: str) -> None:
    text = printable(redact(text))
    if sys.stderr.isatty() and "\n" not in text:  # several lines have a layout of their own
        text = "\n  ".join(_folded(text, len(click.unstyle(label)) + 1))
    note(f"{label} {text}")


def unseen_notes(unseen: Sequence[str]) -> list[str]:
    return [f"not allowed to see {what}" for what in unseen]


def warn_unseen(unseen: Sequence[str]) -> None:
    if unseen:
        warn(f"not allowed to see {'; '.join(unseen)}; the answer may be incomplete")


def paint(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    return click.style(printable(text), fg=colour, bold=bold or None, dim=dim or None)


def mark(state: State) -> str:
    return paint(*_MARKS[state])


def state_colour(state: State) -> str:
    return _MARKS[state][1]


def width() -> int:
    return shutil.get_terminal_size((80, 24)).columns


def wrapped(text: str, indent: str, first: str | None = None) -> list[str]:
    """Folds text to the terminal's width. Piped, it stays one line, for grep."""
    first = indent if first is None else first
    if not sys.stdout.isatty():
        return [first + one_line(text)]
    lines = _folded(one_line(text), len(click.unstyle(indent)))
    return [(indent if place else first) + line for place, line in enumerate(lines)]


def _folded(text: str, margin: int) -> list[str]:
    """Wraps printable text, and keeps a `command` on one line, however long, to be pasted."""
    room = max(min(width(), 120) - margin, 20)
    glued = re.sub(r"`[^`]*`", lambda m: m[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(glued, room, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def packed(parts: Sequence[str], first: str, indent: str, gap: str = "  ") -> list[str]:
    """Puts painted parts side by side, and starts a new line where the terminal ends."""
    room = width() if sys.stdout.isatty() else sys.maxsize
    lines = [first + parts[0]]
    for part in parts[1:]:
        if len(click.unstyle(longer := f"{lines[-1]}{gap}{part}")) <= room:
            lines[-1] = longer
        else:
            lines.append(indent + part)
    return lines


def paragraphs(*blocks: Sequence[str]) -> str:
    """Joins blocks of lines, with a blank line between those that have any."""
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def bar(percent: float, length: int = 20) -> str:
    filled = round(length * min(max(percent, 0), 100) / 100)
    return (
        paint("━" * filled, "cyan") + paint("╌" * (length - filled), dim=True) + f" {percent:.0f}%"
    )


def show_data(data: object, output: str) -> None:
    if output == "json":
        show(json.dumps(data, indent=2))
    else:
        from nodesmith.formats.yaml import dump

        show_document(dump(data))


def show_document(text: str) -> None:
    """Prints YAML byte for byte, in UTF-8 whatever the locale. Its writer escapes controls."""
    click.echo(text.encode(), nl=False)


def show_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints columns. On a terminal too narrow for them, each row becomes labelled values."""
    cells = [[one_line(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for gap in ("   ", "  "):
        lines = [gap.join(map(str.ljust, row, widths)).rstrip() for row in cells]
        if not sys.stdout.isatty() or max(map(len, lines)) <= width():
            break
    else:
        lines = [line for row in cells[1:] for line in _labelled(heading, row)]
    show("\n".join(lines))


def _labelled(heading: Sequence[str], row: Sequence[str]) -> list[str]:
    """Folds a row between its values. Only one that is longer than a line is itself folded."""
    parts = []
    for name, cell in zip(heading, row, strict=True):
        if cell:
            first, *rest = _folded(f"{name} {cell}", len(_INDENT))
            parts += [paint(name, dim=True) + first.removeprefix(name), *rest]
    return packed(parts, "", _INDENT)
