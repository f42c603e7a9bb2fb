"""One process's way to the store, with all that can go wrong on it."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from nodesmith.store.protocol import Conflict, Unavailable

LONGEST_LAG = 3.0


@dataclass
class Weather:
    """The odds of each fault, for one request or one event of a watch."""

    unavailable: float = 0
    conflict: float = 0
    lost_reply: float = 0
    lag: float = 0
    relist: float = 0


class _Stream(asyncio.Queue):
    """Delivers in order, but perhaps late, or as a fresh listing that is itself late."""

    def __init__(self, connection, selection):
        super().__init__()
        self._connection, self._selection = connection, selection
        self._time = asyncio.get_running_loop().time

    def put_nowait(self, event):
        super().put_nowait((self._time(), event))

    async def get(self):
        (sent, event), link = await super().get(), self._connection
        if link.happens("relist"):
            while not self.empty():
                self.get_nowait()
            sent, event = self._time(), await link.server.listing(self._selection)
        elif not link.happens("lag"):
            return event
        await asyncio.sleep(sent + link.chance.uniform(0, LONGEST_LAG) - self._time())
        return event


class Connection:
    description = "the simulated store"

    def __init__(self, server, world):
        self.server, self.chance, self._world = server, world.chance, world
        self.after_write = lambda: None

    def happens(self, fault):
        odds = getattr(self._world.weather, fault)
        if happened := odds and self.chance.random() < odds:
            self._world.tally[fault] += 1
            if fault not in ("lag", "relist"):
                self._world.request_failed_at = asyncio.get_running_loop().time()
        return happened

    async def served_version(self, kind):
        return await self.server.served_version(kind)

    async def watch(self, selection):
        async with aclosing(self.server.watch(selection, _Stream(self, selection))) as events:
            async for event in events:
                yield event

    async def get(self, key):
        return await self.request(self.server.get, key)

    async def list(self, selection):
        return await self.request(self.server.list, selection)

    async def apply(self, obj, **options):
        return await self._write(self.server.apply, obj, **options)

    async def patch(self, key, patch, **options):
        return await self._write(self.server.patch, key, patch, **options)

    async def write_status(self, key, status, **options):
        return await self._write(self.server.write_status, key, status, **options)

    async def delete(self, key, **options):
        return await self._write(self.server.delete, key, **options)

    async def request(self, method, *arguments, **options):
        await asyncio.sleep(self.chance.uniform(0, 0.04))
        if self.happens("unavailable"):
            raise Unavailable("the store did not answer")
        result = await method(*arguments, **options)
        if self.happens("lag"):
            await asyncio.sleep(self.chance.uniform(0, 0.5))
        return result

    async def _write(self, method, *arguments, **options):
        async def write():
            if self.happens("conflict"):
                raise Conflict("the object has changed")
            result = await method(*arguments, **options)
            self.after_write()
            return result

        result = await self.request(write)
        await asyncio.sleep(0)  # where a process that was stopped by this write ends
        if self.happens("lost_reply"):
            raise Unavailable("the reply was lost")
        return result
