import asyncio
import logging
import shutil
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import click

from nodesmith.api.conditions import State
from nodesmith.api.hints import hint, install_hint, joined
from nodesmith.api.kinds import NODE_POOL
from nodesmith.cli.causes import lapse_lines
from nodesmith.cli.main import NOT_READY
from nodesmith.cli.options import output_option, target_options
from nodesmith.cli.output import (
    is_fancy,
    note,
    packed,
    paint,
    paragraphs,
    show,
    show_data,
    unseen_notes,
    warn,
    warn_unseen,
    wrapped,
)
from nodesmith.cli.read_only import open_read_only
from nodesmith.cli.screen import live_region
from nodesmith.cli.target import Target
from nodesmith.cli.tree import summary, tree_lines
from nodesmith.explain.freshness import Freshness
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.outdated import find_outdated
from nodesmith.explain.overview import Overview, count_states, tree_faults
from nodesmith.formats.redact import redact
from nodesmith.store.protocol import NotServed, Unavailable

_FRAME_SECONDS = 0.2
_CHECK_SECONDS = 2.0  # between looks at whether the store and its controllers are still there


@click.command("status")
@click.option("-w", "--watch", is_flag=True, help="Keep the tree up to date until Ctrl-C.")
@click.option(
    "--full", is_flag=True, help="List every object, instead of counting similar ones on one line."
)
@output_option
@target_options(all_namespaces=True, archive=True)
async def command(watch: bool, full: bool, output: str | None, target: Target) -> int:
    """Show the state of every object as a tree, with problems first.

    Without -n, it shows every namespace that you may read. The exit code is 0 if everything is
    Ready. It is 1 if something is not, or if the operator or agent that keeps the status current
    has stopped.

    \b
    Example:
      nodesmith status --watch --cluster
    """

    async with open_read_only(target) as reader:
        if not await reader.served_version(NODE_POOL):
            advice = "{} works without it, and so does plan"
            raise NotServed(
                f"nodesmith is not installed in {reader.store.description}",
                joined(
                    install_hint(target.install_namespace),
                    hint(advice, "nodesmith", "why", *target.namespace_flag),
                ),
            )
        freshness = await Freshness.of(reader.store, reader.install_namespace)
        overview = await Overview.of(reader, target.given_namespace)
        overview.overrule(await find_outdated(reader))
        freshness = await freshness.with_agents(reader.store, tree_faults(overview.tree))
        view = _View(reader, overview, freshness, full, output)
        if watch:
            await view.watch()
        view.print()
        if count_states(view.overview.tree)[State.STALLED] and sys.stdout.isatty() and not output:
            why = hint("{} groups these by root cause.", "nodesmith", "why", *target.namespace_flag)
            note(paint(why, dim=True))
        return 0 if view.ready else NOT_READY


async def _frames() -> AsyncIterator[None]:
    """Yields once for each frame, and less often if frames are slow to draw."""
    while True:
        started = time.monotonic()
        yield
        await asyncio.sleep(max(_FRAME_SECONDS, 10 * (time.monotonic() - started)))


@dataclass
class _View:
    reader: LimitedReader
    overview: Overview
    freshness: Freshness
    full: bool
    output: str | None
    outage: str | None = None

    @property
    def ready(self) -> bool:
        tree = self.overview.tree
        believed = not self.freshness.lapsed and bool(tree or not self.reader.unseen)
        return believed and set(count_states(tree)) <= {State.READY}

    def print(self) -> None:
        tree, unseen = self.overview.tree, self.reader.unseen
        if self.output:
            items = [root.to_json() for root in tree]
            data = {"ready": self.ready, "items": items, "unseen": unseen}
            show_data(data | self.freshness.to_json(), self.output)
        else:
            lines = tree_lines(tree, everything=self.full)
            show(paragraphs(lines, self._totals(), lapse_lines(self.freshness)))
            warn_unseen(unseen)

    async def watch(self) -> None:
        """Keeps the tree up to date until Ctrl-C."""
        logging.disable(logging.WARNING)  # each watch would tell of the same outage
        show_changes = self._redraw if is_fancy(sys.stdout) and not self.output else self._reprint
        await asyncio.gather(self.overview.follow(), self._check_freshness(), show_changes())

    async def _redraw(self) -> None:
        with live_region(sys.stdout, keep=True) as draw:
            async for _ in _frames():
                draw(self._frame())

    async def _check_freshness(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                store, namespace = self.reader.store, self.reader.install_namespace
                freshness = await Freshness.of(store, namespace)
                self.overview.overrule(await find_outdated(LimitedReader(store, namespace)))
                self.freshness = await freshness.with_agents(store, tree_faults(self.overview.tree))
                self.outage = None
            except Unavailable as error:
                self.outage = redact(f"this may be out of date: {error}")

    def _frame(self) -> list[str]:
        """Draws one screen. The totals come first, as the end may not fit."""
        hidden = unseen_notes(self.reader.unseen)
        notes = [
            line for text in filter(None, (self.outage, *hidden)) for line in wrapped(text, "")
        ]
        head = [*self._totals(), *lapse_lines(self.freshness)]
        head += [*(paint(line, "yellow") for line in notes), ""]
        lines = tree_lines(self.overview.tree, everything=self.full)
        if len(head) + len(lines) > shutil.get_terminal_size().lines - 2:
            # A long message must not push the next problem off the screen.
            lines = tree_lines(self.overview.tree, everything=self.full, brief=True)
        return [*head, *lines]

    async def _reprint(self) -> None:
        """Prints the whole tree again whenever it has changed."""
        printed: object = None
        warned = False
        async for _ in _frames():
            if self.outage and not warned:
                warn(self.outage)
            warned = self.outage is not None
            vouched = self.freshness.renewing, list(self.freshness.silent_agents)
            if (now := (self.overview.tree, vouched)) != printed:
                if printed is not None:
                    show("---" if self.output == "yaml" else "")
                printed = now
                self.print()

    def _totals(self) -> list[str]:
        totals, caveat = summary(self.overview.tree), self.freshness.caveat
        return packed([totals, *([paint(f"({caveat})", dim=True)] if caveat else [])], "", "")
