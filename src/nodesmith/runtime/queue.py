"""A work queue of names: serial for each name, parallel across names, urgent ones first."""

import asyncio
from collections import OrderedDict, deque
from enum import IntEnum

from nodesmith.api.kinds import Key


class Lane(IntEnum):
    EDIT = 0  # someone changed a spec that few objects use, and is waiting
    OBSERVATION = 1
    BULK = 2  # start-up, retries, and changes that reach many objects


_LONGEST_HOLD = 10.0  # a stream of edits must not put a name off for ever
_FAIR_TURN = 8  # one in this many is taken from the slowest lane, so that it never starves


class WorkQueue:
    def __init__(self, bulk_beside_edits: int = 1) -> None:
        """While an edit waits or runs, only so many bulk names do, which keeps the server quick."""
        self._bulk_beside_edits = bulk_beside_edits
        self._loop = asyncio.get_running_loop()
        self._wanted: dict[Key, Lane] = {}
        # A plain dict finds its first key ever more slowly as the front is taken away.
        self._lanes: tuple[OrderedDict[Key, None], ...] = tuple(OrderedDict() for _ in Lane)
        self._active: dict[Key, Lane] = {}
        self._wanted_edits = 0
        self._routine: set[Key] = set()  # waiting or active, for a routine check and nothing else
        self._holds: dict[Key, tuple[float, asyncio.TimerHandle]] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._takers: deque[asyncio.Future[None]] = deque()
        self._taken = 0

    def __len__(self) -> int:
        """Names that are waiting or being worked on. Timers do not count."""
        return len(self._wanted) + len(self._active)

    @property
    def has_news(self) -> bool:
        """Whether more than routine checks are left. In a large fleet one is always under way."""
        return len(self) > len(self._routine)

    def add(self, key: Key, lane: Lane) -> None:
        self._routine.discard(key)
        if lane < self._wanted.get(key, len(Lane)):
            self._withdraw(key)
            self._wanted[key] = lane
            self._wanted_edits += lane is Lane.EDIT
            self._offer(key)

    def add_later(self, key: Key, seconds: float, *, routine: bool = False) -> None:
        """Sets the name's one timer, which the next pass clears."""
        self._clear_timer(key)
        self._timers[key] = self._loop.call_later(seconds, self._add_due, key, routine)

    def hold(self, key: Key, seconds: float) -> None:
        """Keeps the name from running for that long, however it is woken."""
        now = self._loop.time()
        since, until = now, now + seconds
        if held := self._holds.get(key):
            since, until = held[0], max(until, held[1].when())
            held[1].cancel()
        self._withdraw(key)
        until = min(until, since + _LONGEST_HOLD)
        self._holds[key] = since, self._loop.call_at(until, self._release, key)

    async def take(self) -> Key:
        while not (lanes := self._open_lanes()):
            self._takers.append(taker := self._loop.create_future())
            await taker
        self._taken += 1
        key, _ = lanes[0 if self._taken % _FAIR_TURN else -1].popitem(last=False)
        self._active[key] = self._wanted.pop(key)
        self._wanted_edits -= self._active[key] is Lane.EDIT
        self._clear_timer(key)
        self._wake_a_taker()
        return key

    def done(self, key: Key) -> None:
        del self._active[key]
        self._routine.discard(key)
        self._offer(key)

    def close(self) -> None:
        for timer in (*self._timers.values(), *(timer for _, timer in self._holds.values())):
            timer.cancel()

    def _add_due(self, key: Key, routine: bool) -> None:
        alone = key not in self._wanted and key not in self._active
        self.add(key, Lane.BULK)
        if routine and alone:
            self._routine.add(key)

    def _offer(self, key: Key) -> None:
        if key in self._wanted and key not in self._active and key not in self._holds:
            self._lanes[self._wanted[key]][key] = None
        self._wake_a_taker()

    def _open_lanes(self) -> list[OrderedDict[Key, None]]:
        active = list(self._active.values())
        has_edit = self._wanted_edits or Lane.EDIT in active
        yields = has_edit and active.count(Lane.BULK) >= self._bulk_beside_edits
        return [lane for lane in self._lanes[: Lane.BULK if yields else None] if lane]

    def _wake_a_taker(self) -> None:
        """Wakes one, which wakes the next if it leaves any work."""
        while self._takers and self._open_lanes():
            if not (taker := self._takers.popleft()).cancelled():
                taker.set_result(None)
                return

    def _withdraw(self, key: Key) -> None:
        if key in self._wanted:
            self._lanes[self._wanted[key]].pop(key, None)

    def _release(self, key: Key) -> None:
        del self._holds[key]
        self._offer(key)

    def _clear_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
