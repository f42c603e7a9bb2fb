"""Runs blocking calls beside the event loop, each on a thread of its own."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Item = TypeVar("Item")
Arguments = TypeVarTuple("Arguments")

# It reuses idle threads and has no limit, so calls that hang never hold up another.
_THREADS = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="nodesmith")


async def in_thread(
    work: Callable[[*Arguments], T], *arguments: *Arguments, cancel: threading.Event | None = None
) -> T:
    """Calls `work` on a thread, and returns its result.

    If the caller is cancelled, this sets `cancel` and waits for `work` to end. So whoever comes
    next never finds it still writing.
    """
    call = partial(copy_context().run, work, *arguments)
    result = asyncio.get_running_loop().run_in_executor(_THREADS, call)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        if cancel:
            cancel.set()
        with suppress(Exception):
            await result
        raise


def in_threads(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """Calls `work` for all items at once, and blocks until each has its result."""
    return list(_THREADS.map(work, items))


def usable_processors() -> int:
    """At most eight, since a container's CPU quota does not show in this number."""
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), 8)
    return min(os.cpu_count() or 1, 8)
