"""Draws root causes, each under the chain that leads to it."""

from collections.abc import Iterator

from nodesmith.api.conditions import State
from nodesmith.api.findings import Link
from nodesmith.cli.output import mark, paint, state_colour, wrapped
from nodesmith.explain.why import Cause
from nodesmith.formats.redact import redact
from nodesmith.formats.terminal import one_line, some


def cause_lines(causes: list[Cause], namespace: str | None) -> list[str]:
    """Objects outside `namespace` are shown with theirs."""
    return [line for cause in causes for line in ("", *_lines(cause, namespace))][1:]


def _lines(cause: Cause, namespace: str | None) -> Iterator[str]:
    state = State.WAITING if cause.waiting else State.STALLED
    first, *others = cause.chains
    for depth, link in enumerate(first):
        lead = f"{'  ' * depth}└ " if depth else f"{mark(state)} "
        seen = paint(one_line(redact(link.seen)), state_colour(state))
        yield f"{lead}{paint(_name(link, namespace), bold=True)}  {seen}"
        namespace = link.key.namespace or namespace
    if others:
        names = dict.fromkeys(
            _name(_parting(chain, first), first[0].key.namespace) for chain in others
        )
        yield from wrapped(some(list(names), 4), " " * 9, f"  {paint('Also:', dim=True)}  ")
    label = "Now:  " if cause.waiting else "Cause:"
    yield from wrapped(redact(cause.cause), " " * 9, f"  {paint(label, bold=True)} ")
    if cause.fix:
        yield from wrapped(redact(cause.fix), " " * 9, f"  {paint('Fix:', 'green', bold=True)}   ")


def _parting(chain: tuple[Link, ...], shown: tuple[Link, ...]) -> Link:
    """The first object of a chain that is not in the one shown."""
    keys = {link.key for link in shown}
    return next((link for link in chain if link.key not in keys), chain[0])


def _name(link: Link, namespace: str | None) -> str:
    elsewhere = link.key.namespace not in ("", namespace)
    return f"{link.key} -n {link.key.namespace}" if elsewhere else str(link.key)
