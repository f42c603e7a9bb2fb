"""Runs one controller: takes names from its queue, makes a pass, and writes the status."""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodesmith.api.conditions import State
from nodesmith.api.deletion import Deleted
from nodesmith.api.kinds import Json, Key
from nodesmith.api.reasons import Fault, Reason, internal_error
from nodesmith.formats.redact import redact
from nodesmith.runtime.cache import Cache, Subscriber, as_watch
from nodesmith.runtime.controller import Controller, FinalizingController, Pass
from nodesmith.runtime.copies import Change
from nodesmith.runtime.jobs import JobRunning
from nodesmith.runtime.outcome import Outcome, stalled
from nodesmith.runtime.queue import Lane, WorkQueue
from nodesmith.store.protocol import Conflict, NotFound, NotServed, Rejected, StoreError
from nodesmith.store.table import Entry

log = logging.getLogger(__name__)

STALLED_RETRY = 60.0
_FIRST_BACKOFF = 0.05
_ROUTINE_FROM = 5.0  # seconds; a Ready object that asks for a pass any sooner has more to do


@dataclass(frozen=True)
class Report:
    """What one pass did, for events and metrics."""

    controller: str
    key: Key
    before: Json | None  # None: the subject is gone
    after: Json | None  # the same object as `before` unless status was written
    seconds: float
    error: Exception | None


Observer = Callable[[Report], None]


class Loop:
    def __init__(
        self,
        controller: Controller[Any],
        cache: Cache,
        new_pass: Callable[..., Pass],
        observers: Sequence[Observer],
    ) -> None:
        self.controller = controller
        self.queue = WorkQueue(max(controller.workers // 4, 1))
        self.started = False
        self._cache = cache
        self._observers = observers
        self._readable = frozenset(as_watch(source).kind for source in controller.sources)
        writable = frozenset(as_watch(source).kind for source in controller.outputs)
        self._new_pass = partial(new_pass, readable=self._readable, writable=writable)
        self._mirror = cache.mirrors[controller.subject.KIND]
        self._subscribers: dict[Key, Subscriber] = {}
        self._failures: Counter[Key] = Counter()

    @property
    def idle(self) -> bool:
        if self.queue.has_news or self.controller.is_busy:
            return False
        return not any(subscriber.awaits_job for subscriber in self._subscribers.values())

    async def run(self) -> None:
        for kind in self._readable:
            await self._cache.mirrors[kind].synced.wait()
        self._cache.listeners[self._mirror.kind].append(self._on_change)
        for name in self._mirror.table.entries:
            self._wake(Key(self._mirror.kind, *name), Lane.BULK, edited=True)
        self.started = True
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self.controller.workers):
                    tasks.create_task(self._work())
        finally:
            self.queue.close()
            for subscriber in self._subscribers.values():
                await subscriber.jobs.stop()
            await self.controller.close()

    def _on_change(self, change: Change) -> None:
        if change.is_edit_beyond(self.controller.unread_annotations):
            own = change.cause is not None and change.cause is self._subscribers.get(change.key)
            self._wake(change.key, Lane.EDIT, edited=not own)

    def _wake(self, key: Key, lane: Lane, edited: bool) -> None:
        if edited and self.controller.settle:
            self.queue.hold(key, self.controller.settle)
        self.queue.add(key, lane)

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            try:
                await self._run_pass(key)
            finally:
                self.queue.done(key)
            await asyncio.sleep(0)  # a pass over the cache alone never yields to the watches

    async def _run_pass(self, key: Key) -> None:
        if key not in self._subscribers:
            self._subscribers[key] = Subscriber(
                partial(self._wake, key), self.controller.unread_annotations
            )
        subscriber = self._subscribers[key]
        try:
            await self._cache.catch_up(subscriber)
        except StoreError as failure:
            self.queue.add_later(key, self._back_off(key, failure))
            return
        subscriber.awaits_job = False
        with suppress(JobRunning):
            await self._pass(key, subscriber)

    async def _pass(self, key: Key, subscriber: Subscriber) -> None:
        entry = self._mirror.table.entries.get((key.namespace, key.name))
        before = after = entry.obj if entry else None
        run, started = self._new_pass(subscriber), time.monotonic()
        if entry is None:
            await subscriber.jobs.stop()
        outcome, error = await self._decide(key, entry, run)
        subscriber.jobs.cancel()
        if before and outcome:
            try:
                after = await run.write_status(before, outcome)
            except NotFound:
                pass
            except StoreError as failure:
                error = failure
        seconds = time.monotonic() - started

        if outcome and outcome.state is State.STALLED:
            run.again_in(STALLED_RETRY)
        if error:
            run.again_in(self._back_off(key, error))
        else:
            self._failures.pop(key, None)
        if run.delays:
            is_ready = outcome is not None and outcome.state is State.READY and not error
            routine = is_ready and min(run.delays) >= _ROUTINE_FROM
            self.queue.add_later(key, min(run.delays), routine=routine)
        if entry is None and error is None:
            self._cache.keep_only(self._subscribers.pop(key), ())
        elif error is None:
            self._cache.keep_only(subscriber, run.topics)
        if rest := max(run.rest, seconds * self.controller.rest_factor):
            self.queue.hold(key, rest)
        for observer in self._observers:
            observer(Report(self.controller.name, key, before, after, seconds, error))

    async def _decide(
        self, key: Key, entry: Entry | None, run: Pass
    ) -> tuple[Outcome | None, Exception | None]:
        outcome: Outcome | None = None
        error: Exception | None = None
        try:
            if entry is None:
                await self.controller.forget(key, run)
            elif "deletionTimestamp" in entry.obj["metadata"] and isinstance(
                self.controller, FinalizingController
            ):
                outcome = await self.controller.finalize(entry.parse(Deleted), run)
            else:
                outcome = await self._reconcile(entry, run)
        except JobRunning:
            raise
        except Fault as fault:
            outcome = Outcome.of(fault)
        except Rejected as refusal:
            reason = Reason.NOT_INSTALLED if isinstance(refusal, NotServed) else Reason.REJECTED
            fix = refusal.fix or "correct the spec, or the cluster's policy that refuses it"
            outcome, error = stalled(reason, refusal.seen, fix), refusal
        except StoreError as failure:
            error = failure
        except Exception as bug:
            log.exception("%s failed on %s", self.controller.name, key)
            outcome, error = Outcome.of(internal_error(bug)), bug
        return outcome if self.controller.writes_status else None, error

    async def _reconcile(self, entry: Entry, run: Pass) -> Outcome | None:
        try:
            subject = entry.parse(self.controller.subject)
        except Fault:
            await self.controller.on_invalid(entry.obj, run)
            raise
        return await self.controller.reconcile(subject, run)

    def _back_off(self, key: Key, error: Exception) -> float:
        self._failures[key] += 1
        if isinstance(error, StoreError) and not isinstance(error, Conflict):
            log.warning("%s: %s: %s", self.controller.name, key, redact(str(error)))
        seconds = min(_FIRST_BACKOFF * 2.0 ** min(self._failures[key], 20), STALLED_RETRY / 2)
        return seconds * random.uniform(0.8, 1.2)
