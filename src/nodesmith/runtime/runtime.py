"""Runs controllers over one store and one shared cache."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.runtime.cache import Cache
from nodesmith.runtime.controller import Controller, Pass
from nodesmith.runtime.loop import Loop, Observer
from nodesmith.store.protocol import Store


class Runtime:
    def __init__(
        self,
        store: Store,
        controllers: Sequence[Controller[Any]],
        *,
        install_namespace: str = INSTALL_NAMESPACE,
        clock: Callable[[], float] = time.time,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.cache = Cache(store, [source for each in controllers for source in each.sources])
        new_pass = partial(
            Pass, store, self.cache, install_namespace=install_namespace, clock=clock
        )
        self.loops = [Loop(each, self.cache, new_pass, observers) for each in controllers]

    @property
    def started(self) -> bool:
        return all(loop.started for loop in self.loops)

    @property
    def idle(self) -> bool:
        """Every object has had a pass, and none but a routine check is due or waits for a job."""
        return self.started and all(loop.idle for loop in self.loops)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cache.run())
            for loop in self.loops:
                tasks.create_task(loop.run())


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs `work` beside the block and stops it afterwards. Its failure ends the block."""
    try:
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(work)
            yield
            task.cancel()
    except BaseExceptionGroup as failures:
        first: BaseException = failures
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__
