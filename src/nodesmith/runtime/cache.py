"""All watched objects, and which passes to wake when one changes."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from nodesmith.api.kinds import CONFIG_MAP, SECRET, Key, Kind
from nodesmith.runtime.copies import Change
from nodesmith.runtime.jobs import Jobs
from nodesmith.runtime.kind_cache import KindCache, Reply
from nodesmith.runtime.queue import Lane
from nodesmith.store.census import Census
from nodesmith.store.multimap import Multimap
from nodesmith.store.protocol import Selection, Store, Unavailable

Source = Kind | Selection
# One object (a Key), a kind's served version (a Kind), or a Kind with a Bucket.
Topic = Hashable

_MANY = 16


def as_watch(source: Source) -> Selection:
    if isinstance(source, Kind):
        return Selection(source, on_demand=source in (SECRET, CONFIG_MAP))
    return source


@dataclass(eq=False)
class Subscriber:
    """One controller's interest, for one subject, in whatever its last pass read."""

    wake: Callable[[Lane, bool], None]  # the flag: a declared input was edited
    unread_annotations: frozenset[str] = frozenset()
    topics: dict[Topic, bool] = field(default_factory=dict)  # the flag: only edits matter
    # For each topic followed with `Pass.changes`, the objects that changed since it last asked.
    changed: dict[Topic, set[Key]] = field(default_factory=dict)
    censuses: dict[Topic, Census[Any]] = field(default_factory=dict)  # see `Pass.census`
    unanswered: list[Key] = field(default_factory=list)  # writes that may have happened, or not
    jobs: Jobs[Any] = field(default_factory=Jobs)  # those started with `Pass.job`
    awaits_job: bool = False  # the last pass ended because one of them still ran


class Cache:
    def __init__(self, store: Store, sources: Iterable[Source]) -> None:
        watches: dict[Kind, list[Selection]] = defaultdict(list)
        for watch in map(as_watch, sources):
            watches[watch.kind].append(watch)
        self.mirrors = {
            kind: KindCache(store, kind, of_kind, self._on_change, self._on_served)
            for kind, of_kind in watches.items()
        }
        self.listeners: dict[Kind, list[Callable[[Change], None]]] = defaultdict(list)
        # Apart, so that a shared input's status visits none of the pools that read only its spec.
        self._of_edits = Multimap[Topic, Subscriber]()
        self._of_all_changes = Multimap[Topic, Subscriber]()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for mirror in self.mirrors.values():
                tasks.create_task(mirror.run())

    def subscribe(self, subscriber: Subscriber, topic: Topic, *, edits_only: bool) -> None:
        edits_only = edits_only and topic not in subscriber.changed
        if subscriber.topics.get(topic) != edits_only:
            self._unsubscribe(subscriber, topic)
            (self._of_edits if edits_only else self._of_all_changes).add(topic, subscriber)
            subscriber.topics[topic] = edits_only

    def _unsubscribe(self, subscriber: Subscriber, topic: Topic) -> None:
        self._of_edits.discard(topic, subscriber)
        self._of_all_changes.discard(topic, subscriber)

    def keep_only(self, subscriber: Subscriber, topics: Iterable[Topic]) -> None:
        for topic in subscriber.topics.keys() - topics:
            del subscriber.topics[topic]
            subscriber.changed.pop(topic, None)
            subscriber.censuses.pop(topic, None)
            self._unsubscribe(subscriber, topic)
            if isinstance(topic, Key) and not (
                self._of_edits[topic] or self._of_all_changes[topic]
            ):
                self.mirrors[topic.kind].release(topic)

    async def write(self, subscriber: Subscriber, key: Key, request: Awaitable[Reply]) -> Reply:
        try:
            return await self.mirrors[key.kind].write(key, request, subscriber)
        except Unavailable:
            subscriber.unanswered.append(key)
            raise

    async def catch_up(self, subscriber: Subscriber) -> None:
        """Rereads what a pass wrote without a reply, or the next might spend a budget twice."""
        while subscriber.unanswered:
            key = subscriber.unanswered[-1]
            await self.mirrors[key.kind].reread(key, subscriber)
            subscriber.unanswered.pop()

    def _on_change(self, change: Change) -> None:
        woken: dict[Subscriber, bool] = {}
        for topic in (change.key, *((change.key.kind, bucket) for bucket in change.buckets)):
            for subscriber in self._of_all_changes[topic]:
                if topic in subscriber.changed:
                    subscriber.changed[topic].add(change.key)
                woken.setdefault(subscriber, False)
            for subscriber in self._of_edits[topic] if change.edited else ():
                if change.is_edit_beyond(subscriber.unread_annotations):
                    # Its own write is no edit to wait out, but it must see the result.
                    woken[subscriber] = subscriber is not change.cause
        for subscriber, edit in woken.items():
            narrow = Lane.EDIT if edit else Lane.OBSERVATION
            subscriber.wake(narrow if len(woken) < _MANY else Lane.BULK, edit)
        for listener in self.listeners[change.key.kind]:
            listener(change)

    def _on_served(self, kind: Kind) -> None:
        for subscriber in self._of_all_changes[kind]:
            subscriber.wake(Lane.BULK, False)
