"""Draws objects and their health as a tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nodesmith.api.conditions import State
from nodesmith.api.kinds import GOLDEN_IMAGE, HOST, NODE_POOL
from nodesmith.api.reasons import Reason
from nodesmith.cli.output import bar, mark, paint, state_colour, wrapped
from nodesmith.cli.screen import packed
from nodesmith.explain.likeness import gist, pasteable, without_subject
from nodesmith.explain.overview import Branch, tally
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import one_line

_MOST_ALIKE = 8  # siblings of one kind, state and reason; more are counted, not listed
_SHOWN_OF_MANY = 3


def tree_lines(tree: list[Branch], *, everything: bool = False, brief: bool = False) -> list[str]:
    """With `brief` a message takes one line, for the screen to cut."""
    branches = [one for root in tree for one in root.walk()]
    stalled = (one for one in branches if one.health.state is State.STALLED)
    told = {_own_words(one) for one in stalled if one.key.kind == GOLDEN_IMAGE}
    qualified = len({root.key.namespace for root in tree}) > 1
    return list(_Drawing(qualified, everything, brief, told).siblings(tree, None))


def summary(tree: list[Branch]) -> str:
    states = tally(tree)
    words = {State.STALLED: "stalled", State.WAITING: "in progress", State.READY: "ready"}
    parts = [
        paint(f"{states[s]} {word}", state_colour(s)) for s, word in words.items() if states[s]
    ]
    return ", ".join(parts) or "nothing here"


def headline(branch: Branch) -> str:
    return "  ".join(_headline_parts(branch, False))


def _headline_parts(branch: Branch, qualified: bool) -> Iterator[str]:
    state, reason, _ = branch.health
    yield f"{mark(state)} {paint(one_line(str(branch.key)), bold=state is not State.READY)}"
    if qualified:
        yield paint(one_line(f"-n {branch.key.namespace}"), dim=True)
    yield paint(one_line(reason), state_colour(state))
    if wanted := branch.counts.get("wanted"):
        updated, ready = (branch.counts.get(name, 0) for name in ("updated", "ready"))
        yield one_line(f"{updated}/{wanted} updated, {ready} ready")
        if state is State.WAITING and reason == Reason.ROLLING_OUT:
            yield bar(100 * ready / wanted, 10)
    if branch.percent is not None:
        yield bar(branch.percent)


@dataclass(frozen=True)
class _Drawing:
    qualified: bool
    everything: bool
    brief: bool
    said_by_goldens: set[str]

    def siblings(self, branches: list[Branch], indent: str | None) -> Iterator[str]:
        rows = _folded(branches, len(branches) if self.everything else _MOST_ALIKE)
        for row, following in zip(rows, [*rows[1:], None], strict=False):
            fork, stem = ("├─ ", "│  ") if following else ("└─ ", "   ")
            fork, stem = ("", "") if indent is None else (indent + fork, indent + stem)
            if isinstance(row, str):
                yield fork + row
                continue
            under = stem + ("│   " if row.children else "    ")
            parts = _headline_parts(row, self.qualified and indent is None)
            yield from packed(list(parts), fork, under)
            # A run of objects with one cause shares a message, under the last of them.
            shared = isinstance(following, Branch) and self._same_cause(row, following)
            warnings = [f"warning: {text}" for text in row.warnings]
            texts = warnings if shared else [self._message(row), *warnings]
            for text in map(redact, filter(None, texts)):
                yield from [under + one_line(text)] if self.brief else wrapped(text, under)
            yield from self.siblings(row.children, stem)

    def _message(self, branch: Branch) -> str:
        """Says a cause once, at the deepest object that has it."""
        state, reason, _ = branch.health
        if branch.percent is not None and reason in (Reason.IMPORTING, Reason.PROVISIONING):
            return ""
        if any(child.health[:2] == (state, reason) for child in branch.children):
            return ""
        message = _own_words(branch)
        for colon in re.finditer(": ", message) if branch.key.kind != GOLDEN_IMAGE else ():
            if message[colon.end() :] in self.said_by_goldens:
                own = message[: colon.start()]
                return own if own.endswith(")") else f"{own} is failing"
        return pasteable(message, message)

    def _same_cause(self, one: Branch, other: Branch) -> bool:
        if one.children or other.children or one.key.kind != other.key.kind:
            return False
        if one.health.state is State.READY and one.key.kind not in (HOST, NODE_POOL):
            return False  # each says where its own volume is
        first, second = (
            (b.health[:2], gist(b.health.reason, self._message(b), [b.key.name]))
            for b in (one, other)
        )
        return first == second


def _own_words(branch: Branch) -> str:
    return without_subject(branch.key, branch.health.message)


def _folded(branches: list[Branch], most: int) -> list[Branch | str]:
    groups: dict[object, list[Branch]] = {}
    for branch in branches:
        alike = branch.urgency, branch.key.kind, branch.health[:2], bool(branch.warnings)
        groups.setdefault(alike, []).append(branch)
    rows: list[Branch | str] = []
    for group in groups.values():
        shown = group if len(group) <= most else group[:_SHOWN_OF_MANY]
        rows += shown
        if hidden := len(group) - len(shown):
            state, reason, _ = group[0].health
            rest = paint(f"and {hidden} more {group[0].key.kind.plural}", dim=True)
            rows.append(f"{mark(state)} {rest}  {paint(one_line(reason), state_colour(state))}")
    return rows
