"""Draws a plan, and asks before a disruptive one is applied."""

import difflib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

from nodesmith.api.kinds import Json, Key
from nodesmith.cli.main import NOT_READY
from nodesmith.cli.output import note, paint, warn_unseen, wrapped
from nodesmith.cli.target import Target
from nodesmith.config.impact import Disruption, Impact
from nodesmith.explain.plan.planner import make_plan
from nodesmith.explain.plan.result import Plan, PoolPlan, Remark, ValueChange
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import count, one_line, some
from nodesmith.store.protocol import Store

_SIGNS = {"+": "green", "~": "yellow", "-": "red"}
_ACTIONS = {"create": "+", "import": "+", "adopt": "+", "delete": "-", "retire": "-"}
_MOST_DIFF_LINES = 40


async def confirm_disruption(
    store: Store, target: Target, objects: Sequence[Json], deletions: Sequence[Key]
) -> None:
    plan = await make_plan(
        store, objects, deletions, install_namespace=target.install_namespace, offline=True
    )
    if plan.disruptive:
        note("\n".join(["", *plan_lines(plan), ""]))
        warn_unseen(plan.unseen)
        if not click.confirm("Apply this?", err=True):
            note("Nothing was changed.")
            raise click.exceptions.Exit(NOT_READY)


def plan_lines(plan: Plan) -> list[str]:
    parts = plan.objects, plan.volumes, plan.pools, plan.blocks, plan.warnings
    qualified = len({one.key.namespace for part in parts for one in part}) > 1

    def name(key: Key) -> str:
        return f"{key} -n {key.namespace}" if qualified else str(key)

    sections = [
        _section(
            "Objects", [f"  {_sign(one.action)} {paint(name(one.key))}" for one in plan.objects]
        ),
        _section(
            "Images and disks",
            [
                line
                for one in plan.volumes
                for line in (
                    f"  {_sign(one.action)} {paint(name(one.key))}  {paint(one.action, bold=True)}",
                    *wrapped(redact(one.detail), "      "),
                )
            ],
        ),
        *(
            _section(some([name(pool.key) for pool in alike]), list(_pool_lines(alike)))
            for alike in _alike(plan.pools)
        ),
        _section(
            "Blocked", [line for one in plan.blocks for line in _remark(one, name(one.key), "red")]
        ),
        _section(
            "Warnings",
            [line for one in plan.warnings for line in _remark(one, name(one.key), "yellow")],
        ),
    ]
    return [*(line for section in sections for line in section), _summary(plan)]


def _section(title: str, lines: list[str]) -> list[str]:
    return [paint(title, bold=True), *lines, ""] if lines else []


def _sign(action: str) -> str:
    sign = _ACTIONS.get(action, "~")
    return paint(sign, _SIGNS[sign])


def _remark(remark: Remark, name: str, colour: str) -> list[str]:
    head = f"  {paint('!', colour)} {paint(name)}  {paint(remark.reason, colour)}"
    return [head, *wrapped(redact(remark.message.removeprefix(f"{remark.key}: ")), "      ")]


def _alike(pools: list[PoolPlan]) -> list[list[PoolPlan]]:
    """Pools with the same diff are shown as one."""
    groups: dict[object, list[PoolPlan]] = defaultdict(list)
    for pool in pools:
        groups[repr(pool.values), pool.held, tuple(pool.templates), pool.replicas].append(pool)
    return list(groups.values())


def _pool_lines(pools: list[PoolPlan]) -> Iterator[str]:
    first = pools[0]
    if len(pools) == 1:
        if first.after not in (None, first.before):
            yield paint(f"  {first.before or 'new'} → {first.after}", dim=True)
        for kind, (old, new) in first.templates.items():
            yield paint(f"  {kind} {old} → {new}", dim=True)
    for change in first.values:
        yield from _value_lines(change)
    if first.replicas:
        yield _effect("scales from {} to {} machines".format(*first.replicas))
    if replaced := sum(pool.replaced for pool in pools):
        yield _effect(f"{count(replaced, 'machine')} replaced", disruptive=True)
    hosts: dict[Impact, list[str]] = defaultdict(list)
    for host, impact in (item for pool in pools for item in pool.hosts.items()):
        hosts[impact].append(host)
    for impact, names in hosts.items():
        pace = f", {first.at_once} at a time" if len(pools) == 1 and len(names) > 1 else ""
        yield _effect(f"{impact.disruption!s} on {some(names)}{pace}", disruptive=impact.drain)
        if impact.disruption > Disruption.WRITE:
            yield from wrapped(str(impact.causes[0]), "      ")
    if first.held:
        yield _effect("paused: nothing happens until it is resumed")


def _effect(text: str, *, disruptive: bool = False) -> str:
    return f"  {paint('»', 'red' if disruptive else 'cyan')} {paint(text, bold=disruptive)}"


def _value_lines(change: ValueChange) -> Iterator[str]:
    old, new = change.before, change.after
    action = "create" if old is None else "delete" if new is None else "update"
    head = f"  {_sign(action)} {paint(one_line(change.name))}:"
    origin = paint(f"  ({change.layer})", dim=True) if change.layer else ""
    if old == new:
        yield f"{head} {paint('changed; the value is secret', dim=True)}{origin}"
    elif any(isinstance(value, str) and "\n" in value.strip() for value in (old, new)):
        yield head + origin
        old_lines, new_lines = (str(value or "").splitlines() for value in (old, new))
        lines = list(difflib.unified_diff(old_lines, new_lines, n=1, lineterm=""))[3:]
        for line in lines[:_MOST_DIFF_LINES]:
            yield "      " + paint("  ..." if line.startswith("@@") else line, _SIGNS.get(line[0]))
        if len(lines) > _MOST_DIFF_LINES:
            yield paint(f"      and {len(lines) - _MOST_DIFF_LINES} more lines", dim=True)
    else:
        values = " → ".join(_short(value) for value in (old, new) if value is not None)
        yield f"{head} {paint(values)}{origin}"


def _short(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    text = one_line(value) if isinstance(value, str) and value.strip() else json.dumps(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def _summary(plan: Plan) -> str:
    if not plan.changes:
        return "No changes."
    parts = [
        *([f"{count(len(plan.objects), 'object')} changed"] if plan.objects else []),
        *([f"{count(len(plan.volumes), 'volume')} changed"] if plan.volumes else []),
        *([f"{count(plan.replaced, 'machine')} replaced"] if plan.replaced else []),
        *([f"{count(plan.removed, 'machine')} removed"] if plan.removed else []),
        *(
            f"{level!s} on {count(plan.hosts(level), 'host')}"
            for level in Disruption
            if level and plan.hosts(level)
        ),
    ]
    return paint(f"Plan: {', '.join(parts) or 'a new revision'}.", bold=True)
