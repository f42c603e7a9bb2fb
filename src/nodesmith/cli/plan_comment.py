"""Writes a plan as a pull request's comment. Users' text goes only into code spans and blocks."""

import re
from collections.abc import Iterable, Iterator, Sequence

import click

from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Reason
from nodesmith.cli.plans import plan_lines, summary
from nodesmith.cli.reading import skipped_line
from nodesmith.config.disruption import Disruption
from nodesmith.explain.plan.result import Plan, PoolPlan, Remark
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import count, one_line, printable

MARKER = "<!-- nodesmith plan -->"  # lets a workflow find its comment, and update it
# GitHub takes 65,536 characters. Bytes are never fewer, and a workflow may add a line.
MAX_BYTES = 60_000
_MOST_ITEMS = 10
_LONGEST_SPAN = 400
_HEADINGS = {
    Disruption.REBOOT: "Reboots",
    Disruption.DRAIN: "Drains",
    Disruption.RESTART: "Restarts services",
}


def plan_comment(plan: Plan, warnings: Sequence[str]) -> str:
    """`warnings` are those about the files themselves."""
    others = [one for one in plan.warnings if one.fault.reason is not Reason.NOT_PREDICTABLE]
    unseen = [f"not allowed to see {what}" for what in plan.unseen]
    moving = [pool for pool in plan.pools if not pool.held]
    sections = {
        "Would break": _remarks(plan.blocks),
        "Replaces machines": [
            f"{count(pool.replaced, 'machine')} of {_name(pool.key)}"
            for pool in moving
            if pool.replaced
        ],
        **{title: list(_hosts(plan, moving, level)) for level, title in _HEADINGS.items()},
        "Deletes": list(_deletions(plan)),
        "May have more effects, which the files do not show": _remarks(plan.uncertain),
        "Warnings": [*_remarks(others), *map(_span, [*warnings, *unseen])],
    }
    head = [MARKER, "### nodesmith plan", "", summary(plan), ""]
    if plan.changes and not (plan.disruptive or plan.blocks):
        head += ["Nothing is rebooted, drained or replaced.", ""]
    room = MAX_BYTES // (2 * len(sections))
    for title, items in sections.items():
        head += _section(title, items, room)
    if plan.base:
        assumed = (
            "The plan assumes that it is fully rolled out, and that autoscaled pools are at "
            "their largest."
        )
        head += [f"Compared with {_span(plan.base)}. {assumed}", ""]
    if plan.skipped:
        head += [_span(skipped_line(plan.skipped)), ""]
    lines = click.unstyle("\n".join(plan_lines(plan))).split("\n")
    return _with_block(head, "The whole plan", map(_sign_first, lines), "diff")


def refusal_comment(problems: Sequence[str]) -> str:
    said = f"The files were refused, with {count(len(problems), 'problem')}."
    return _with_block([MARKER, "### nodesmith plan", "", said, ""], "", problems, "text")


def _remarks(remarks: Sequence[Remark]) -> list[str]:
    return [f"{_name(one.key)} {one.fault.reason}: {_span(one.fault.message)}" for one in remarks]


def _hosts(plan: Plan, pools: Sequence[PoolPlan], level: Disruption) -> Iterator[str]:
    for pool in pools:
        if names := pool.going_through(level):
            which = count(len(names), "host") if pool.hosts_listed else _span(", ".join(names))
            why = pool.hosts[names[0]].causes[0]
            yield f"{which} of {_name(pool.key)}: {_span(str(why))}"
    for key, impact in plan.other_hosts.items():
        if impact.disruption is level:
            yield f"{_name(key)}: {_span(str(impact.causes[0]))}"


def _deletions(plan: Plan) -> Iterator[str]:
    for pool in plan.pools:
        if pool.replicas and (fewer := pool.replicas[0] - pool.replicas[1]) > 0:
            yield f"{count(fewer, 'machine')} of {_name(pool.key)}"
    yield from (f"{_name(v.key)}, with its volume" for v in plan.volumes if v.action == "delete")
    yield from (_name(change.key) for change in plan.objects if change.action == "delete")


def _section(title: str, items: list[str], room: int) -> list[str]:
    shown = list(_fitting((f"- {item}" for item in items[:_MOST_ITEMS]), room))
    more = [f"- and {len(items) - len(shown)} more"] if len(shown) < len(items) else []
    return [f"**{title}**", "", *shown, *more, ""] if items else []


def _with_block(head: list[str], title: str, lines: Iterable[str], language: str) -> str:
    """Ends a comment with as many lines as fit, folded away if they have a title."""
    every = [line[:2000] for line in map(printable, lines)]
    shown = list(_fitting(every, MAX_BYTES - len("\n".join(head).encode()) - 5000))
    fence = _fence("\n".join(shown), 3)
    block = [fence + language, *shown, fence]
    if len(shown) < len(every):
        left = count(len(every) - len(shown), "line")
        block += ["", f"{left} did not fit. Run the same command without `-o markdown` for all."]
    if title:
        block = [f"<details><summary>{title}</summary>", "", *block, "", "</details>"]
    return "\n".join([*head, *block]) + "\n"


def _fitting(lines: Iterable[str], room: int) -> Iterator[str]:
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            return
        yield line


def _sign_first(line: str) -> str:
    """Moves a line's sign to the first column, where a diff is coloured by it."""
    return re.sub(r"^( +)([-+])", r"\2\1", line)


def _name(key: Key) -> str:
    return _span(f"{key} -n {key.namespace}")


def _span(text: str) -> str:
    text = one_line(redact(text))
    text = text if len(text) <= _LONGEST_SPAN else f"{text[:_LONGEST_SPAN]}..."
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _fence(text: str, least: int) -> str:
    """Gives a run of backticks that is longer than any in the text, so that nothing ends it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
