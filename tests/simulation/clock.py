"""An event loop on which waiting costs nothing, and a seed decides the order of everything."""

import asyncio
import contextlib
import itertools
import random
import threading
from types import SimpleNamespace
from unittest.mock import patch

from nodesmith.agent.link import link
from nodesmith.images.files import transfers
from nodesmith.runtime import cache, loop
from nodesmith.store import table
from nodesmith.store.sqlite import objects
from tests.lab import cdi

_EPOCH = 1_800_000_000


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no sockets, so nothing that runs on it can reach a network."""

    def __init__(self, chance):
        super().__init__()
        self.chance, self._now = chance, 0.0
        self.disk_changes = 0  # Goes up whenever a file may have changed.
        self._selector = SimpleNamespace(select=self._skip)

    def time(self):
        return self._now

    def wall_time(self):
        return _EPOCH + self._now

    def run_in_executor(self, executor, function, *arguments):
        """As with a real thread, cancelling the caller does not undo the work."""
        done = self.create_future()

        def work():
            try:
                result, finish = function(*arguments), done.set_result
            except Exception as error:
                result, finish = error, done.set_exception
            self.disk_changes += 1
            self.call_later(self.chance.uniform(0, 0.05), lambda: done.done() or finish(result))

        if isinstance(getattr(function, "__self__", None), transfers._Fill):
            _Thread(self, work).start()
        else:
            work()
        return done

    def _skip(self, timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        self._now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class _Thread:
    """A real thread that runs only while the loop stands still for it."""

    def __init__(self, loop, target):
        self._loop, self._target = loop, target
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.simulated = self
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._pause = 0
        self.pauses_next = True

    def start(self):
        self._thread.start()
        self._resume_in(self._loop.chance.uniform(0, 0.5))

    def pause(self, seconds=None):
        self._pause = self._loop.chance.uniform(0, 1) if seconds is None else seconds
        self._paused.release()
        self._go.acquire()

    def _resume_in(self, seconds):
        self._loop.call_later(seconds, self._resume)

    def _resume(self):
        self._go.release()
        self._paused.acquire()
        if self._pause is not None:
            self._resume_in(self._pause)

    def _run(self):
        self._go.acquire()
        try:
            self._target()
        finally:
            self._pause = None
            self._paused.release()


class _Cancel(threading.Event):
    """Each try of a transfer stops at its first look at this, with its files half written."""

    def is_set(self):
        thread = getattr(threading.current_thread(), "simulated", None)
        if thread and thread.pauses_next and not super().is_set():
            thread.pauses_next = False
            thread.pause()
        return super().is_set()

    def wait(self, timeout):
        thread = threading.current_thread().simulated
        if not super().is_set():
            thread.pause(timeout)
        return super().is_set()


@contextlib.contextmanager
def virtual_time(chance):
    """Yields the loop, with the product's clocks and job threads bound to it."""
    virtual = VirtualLoop(chance)
    clock = SimpleNamespace(monotonic=virtual.time, time=virtual.wall_time)
    threads = SimpleNamespace(Event=_Cancel, Lock=threading.Lock)
    replacements = [
        *((module, "time", clock) for module in (loop, link, transfers, objects, cdi)),
        *((module, "random", chance) for module in (loop, link)),
        (transfers, "threading", threads),
        *_steady_order(),
    ]
    with contextlib.ExitStack() as stack, contextlib.closing(virtual):
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield virtual


def in_virtual_time(work):
    """Runs a coroutine to its end, the same way each time."""
    with virtual_time(random.Random(0)) as virtual:
        return virtual.run_until_complete(work)


def _steady_order():
    """Passes are woken in the order of sets, which would follow memory addresses."""
    numbers, put = itertools.count(), table.Table.put

    def number(subscriber):
        if "number" not in vars(subscriber):
            subscriber.number = next(numbers)
        return subscriber.number

    def put_in_order(self, name, obj):
        return sorted(put(self, name, obj), key=lambda one: (one[0].__name__, not one[1], one[2]))

    return [(cache.Subscriber, "__hash__", number), (table.Table, "put", put_in_order)]
