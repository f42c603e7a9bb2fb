import asyncio
import sys
import time
from contextlib import ExitStack

import click

from nodesmith.api.conditions import State
from nodesmith.api.kinds import NODE_POOL
from nodesmith.cli.main import NOT_READY
from nodesmith.cli.options import (
    all_namespaces_option,
    archive_option,
    namespace_option,
    output_option,
    target_options,
)
from nodesmith.cli.output import is_fancy, paint, show, show_data, warn, warn_unseen
from nodesmith.cli.screen import live_region
from nodesmith.cli.target import Target
from nodesmith.cli.tree import summary, tree_lines
from nodesmith.explain.freshness import evidence_time
from nodesmith.explain.onlooker import Onlooker
from nodesmith.explain.overview import Branch, overview, tally
from nodesmith.formats.duration import format_age, format_time
from nodesmith.store.protocol import NotServed, Store, Unavailable


@click.command("status")
@click.option("-w", "--watch", is_flag=True, help="Keep the tree up to date until Ctrl-C.")
@click.option("--full", is_flag=True, help="List every object, instead of counting like ones.")
@namespace_option
@all_namespaces_option
@output_option
@archive_option
@target_options
def command(
    watch: bool,
    full: bool,
    namespace: str | None,
    all_namespaces: bool,
    output: str | None,
    target: Target,
) -> int:
    """Show everything as a tree, problems first. Exits 1 unless all of it is Ready.

    Without -n it shows every namespace that you may read.

    \b
    Example:
      nodesmith status --watch --cluster
    """

    async def report() -> int:
        async with target.open() as store:
            if not await store.served_version(NODE_POOL):
                raise NotServed(
                    f"nodesmith is not installed in {store.description}; `nodesmith why` and "
                    "`nodesmith plan` work without it"
                )
            view = _View(store, target, None if all_namespaces else namespace, full)
            return await (view.watch(output) if watch else view.show(output))

    return asyncio.run(report())


class _View:
    def __init__(self, store: Store, target: Target, namespace: str | None, full: bool) -> None:
        self._store, self._target, self._namespace, self._full = store, target, namespace, full
        self._checked: float | None = None

    async def show(self, output: str | None) -> int:
        tree, unseen = await self._read()
        self._print(tree, unseen, output)
        return 0 if _ready(tree, unseen) else NOT_READY

    async def watch(self, output: str | None) -> int:
        shown = None
        with ExitStack() as stack:
            fancy = is_fancy(sys.stdout) and not output
            draw = stack.enter_context(live_region(sys.stdout)) if fancy else None
            while True:
                started = time.monotonic()
                try:
                    tree, unseen = await self._read()
                except Unavailable as error:
                    if draw:
                        draw([paint(str(error), "red")])
                    elif shown != str(error):
                        warn(shown := str(error))
                else:
                    if draw:
                        hidden = [paint(f"not allowed to see {what}", "yellow") for what in unseen]
                        draw(
                            [self._footer(tree), *hidden, *tree_lines(tree, everything=self._full)]
                        )
                    elif repr(tree) != shown:
                        shown = repr(tree)
                        self._print(tree, unseen, output)
                await asyncio.sleep(max(0.5, 4 * (time.monotonic() - started)))

    async def _read(self) -> tuple[list[Branch], list[str]]:
        reader = Onlooker(self._store)
        self._checked = await evidence_time(self._store, self._target.install_namespace)
        tree = await overview(reader, self._namespace)
        if not tree and reader.unseen and self._namespace is None:
            tree = await overview(reader, self._target.namespace(None))
        return tree, reader.unseen

    def _print(self, tree: list[Branch], unseen: list[str], output: str | None) -> None:
        if output:
            checked = self._checked
            data = {
                "ready": _ready(tree, unseen),
                "items": [root.to_json() for root in tree],
                "unseen": unseen,
                "evidenceFrom": None if checked is None else format_time(checked),
            }
            show_data(data, output)
        else:
            show("\n".join([*tree_lines(tree, everything=self._full), "", self._footer(tree)]))
            warn_unseen(unseen)

    def _footer(self, tree: list[Branch]) -> str:
        if (checked := self._checked) is None:
            return summary(tree)
        age = f"evidence is {format_age(time.time() - checked)} old; nothing is renewing it"
        return f"{summary(tree)}  {paint(f'({age})', dim=True)}"


def _ready(tree: list[Branch], unseen: list[str]) -> bool:
    return set(tally(tree)) <= {State.READY} and bool(tree or not unseen)
