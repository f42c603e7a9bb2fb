"""Draws objects and their health as a tree."""

from collections.abc import Iterator

from nodesmith.api.conditions import State
from nodesmith.cli.output import bar, mark, paint, state_colour, wrapped
from nodesmith.explain.overview import Branch, tally
from nodesmith.formats.redact import redact

_MOST_ALIKE = 8  # siblings of one kind, state and reason; more are counted, not listed


def tree_lines(tree: list[Branch], *, everything: bool = False) -> list[str]:
    qualified = len({root.key.namespace for root in tree}) > 1
    return list(_siblings(tree, None, qualified, everything))


def summary(tree: list[Branch]) -> str:
    states = tally(tree)
    words = {State.STALLED: "stalled", State.WAITING: "in progress", State.READY: "ready"}
    parts = [
        paint(f"{states[s]} {word}", state_colour(s)) for s, word in words.items() if states[s]
    ]
    return ", ".join(parts) or "nothing here"


def headline(branch: Branch, qualified: bool = False) -> str:
    state, reason, _ = branch.health
    parts = [f"{mark(state)} {paint(str(branch.key), bold=state is not State.READY)}"]
    if qualified:
        parts.append(paint(f"-n {branch.key.namespace}", dim=True))
    parts.append(paint(reason, state_colour(state)))
    if wanted := branch.counts.get("wanted"):
        updated, ready = (branch.counts.get(name, 0) for name in ("updated", "ready"))
        parts.append(f"{updated}/{wanted} updated, {ready} ready")
    if branch.percent is not None:
        parts.append(bar(branch.percent))
    return "  ".join(parts)


def _siblings(
    branches: list[Branch], indent: str | None, qualified: bool, everything: bool
) -> Iterator[str]:
    rows = _folded(branches, len(branches) if everything else _MOST_ALIKE)
    for place, row in enumerate(rows, start=1):
        fork, stem = ("└─ ", "   ") if place == len(rows) else ("├─ ", "│  ")
        fork, stem = ("", "") if indent is None else (indent + fork, indent + stem)
        if isinstance(row, str):
            yield fork + row
            continue
        yield fork + headline(row, qualified)
        for text in _details(row):
            yield from wrapped(redact(text), stem + ("│   " if row.children else "    "))
        yield from _siblings(row.children, stem, False, everything)


def _details(branch: Branch) -> list[str]:
    """Says a cause once, at the deepest object that has it."""
    state, reason, message = branch.health
    told_below = any(child.health[:2] == (state, reason) for child in branch.children)
    said = [] if told_below or branch.percent is not None else [message]
    return [*said, *(f"warning: {text}" for text in branch.warnings)]


def _folded(branches: list[Branch], most: int) -> list[Branch | str]:
    groups: dict[object, list[Branch]] = {}
    for branch in branches:
        alike = branch.urgency, branch.key.kind, branch.health[:2], bool(branch.warnings)
        groups.setdefault(alike, []).append(branch)
    rows: list[Branch | str] = []
    for group in groups.values():
        shown = group if len(group) <= most else group[:3]
        rows += shown
        if hidden := len(group) - len(shown):
            state, reason, _ = group[0].health
            rest = paint(f"and {hidden} more {group[0].key.kind.plural}", dim=True)
            rows.append(f"{mark(state)} {rest}  {paint(reason, state_colour(state))}")
    return rows
