"""Slow work beside the loop, so that it holds up no pass."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Work = TypeVar("Work", bound=Callable[[], Awaitable[Any]])


class JobRunning(Exception):
    """Ends a pass that needs a job's result. Its status is left alone until the job wakes it."""


@dataclass(frozen=True)
class BackgroundJob(Generic[Work]):
    depends_on: object
    work: Work
    task: asyncio.Task[Any]


class Jobs(Generic[Work]):
    """Holds one job under each name. Two jobs of one name never run at once."""

    def __init__(self) -> None:
        self._jobs: dict[Hashable, BackgroundJob[Work]] = {}
        # By name, with those that are being cancelled.
        self._running: dict[Hashable, list[asyncio.Task[Any]]] = {}

    def get(self, name: Hashable) -> BackgroundJob[Work] | None:
        return self._jobs.get(name)

    def ensure(
        self, name: Hashable, depends_on: object, work: Work, wake: Callable[[], None]
    ) -> BackgroundJob[Work]:
        """Returns the job, running or ended. It starts over with `work` if `depends_on` changed.

        `wake` is called when the job ends, even by being cancelled, so that a new one can start.
        """
        job = self._jobs.get(name)
        if job and job.depends_on == depends_on:
            return job
        self.cancel(name)
        earlier = self._tasks(name)

        async def run() -> Any:
            if earlier:
                await asyncio.wait(earlier)
            return await work()

        def ended(task: asyncio.Task[Any]) -> None:
            self._running[name].remove(task)
            if not self._running[name]:
                del self._running[name]
            if not task.cancelled():
                task.exception()  # asyncio would log a failure that no pass comes to read
            wake()

        job = self._jobs[name] = BackgroundJob(depends_on, work, asyncio.create_task(run()))
        self._running.setdefault(name, []).append(job.task)
        job.task.add_done_callback(ended)
        return job

    def cancel(self, name: Hashable = None) -> None:
        """Forgets one job, or all of them, and asks those that still run to end."""
        for each in list(self._jobs) if name is None else [name]:
            if job := self._jobs.pop(each, None):
                job.task.cancel()

    async def stop(self, name: Hashable = None) -> None:
        """Cancels one job, or all of them, and waits for the end."""
        self.cancel(name)
        if tasks := self._tasks(name):
            await asyncio.wait(tasks)

    def _tasks(self, name: Hashable) -> list[asyncio.Task[Any]]:
        names = self._running if name is None else [name]
        return [task for each in names for task in self._running.get(each, ())]
