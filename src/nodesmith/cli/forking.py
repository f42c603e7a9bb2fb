"""Spreads a long computation over the machine's cores, which Python's threads cannot do."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from nodesmith.threads import usable_processors

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Sequence[Item]], Coroutine[Any, Any, Result]]

_inherited: Work[Any, Any]


async def in_parts(work: Work[Item, Result], items: Sequence[Item], smallest: int) -> list[Result]:
    """Gives the result for each part of the items, in order.

    Each further part runs in a fork of this process, so `work` may use no connection or thread.
    """
    count = min(usable_processors(), len(items) // smallest)
    if count < 2:
        return [await work(items)]
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    size = -(-len(items) // count)
    first, *others = (items[start : start + size] for start in range(0, len(items), size))
    with ProcessPoolExecutor(len(others), get_context("fork"), _inherit, (work,)) as forks:
        results = forks.map(_run, others)
        return [await work(first), *results]


def _inherit(work: Work[Any, Any]) -> None:
    global _inherited
    _inherited = work
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run(part: Sequence[Any]) -> Any:
    return asyncio.run(_inherited(part))
