"""What a controller is, and what it may do in one pass."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from nodesmith.api.base import Foreign
from nodesmith.api.conditions import condition, full_name, input_hash
from nodesmith.api.deletion import Deleted
from nodesmith.api.kinds import FINALIZER, Json, Key, Kind
from nodesmith.api.sharing import withheld_mark
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.runtime.cache import Cache, Source, Subscriber, Topic, as_watch
from nodesmith.runtime.jobs import JobRunning
from nodesmith.runtime.kind_cache import KindCache, Reply
from nodesmith.runtime.outcome import Outcome
from nodesmith.runtime.queue import Lane
from nodesmith.runtime.status import next_status
from nodesmith.store.applied import is_applied, stamped
from nodesmith.store.census import Census, G
from nodesmith.store.protocol import Store
from nodesmith.store.reader import Reader
from nodesmith.store.table import Bucket, Entry, R, everything, name_of
from nodesmith.threads import in_thread

MANAGER = "nodesmith-controller"
_QUICK_JOB_SECONDS = 0.5  # a pass waits this long for a new job, which saves most a second pass
_REST_FOR_AN_OBJECT, _LONGEST_REST = 0.001, 2.0

T = TypeVar("T")


class Controller(ABC, Generic[R]):
    """Brings one kind of object, its subject, to the state that it declares.

    It is level-triggered: a pass gets the subject as it is now, never an event. It runs when the
    subject's spec or metadata changes, and when anything that its last pass read or wrote does.
    Passes are serial for a subject and parallel across subjects. None may wait on the outside
    world or compute for long: that is for `Pass.job`, or for `Jobs` if it reports progress.
    """

    subject: type[R]
    inputs: Sequence[Source] = ()  # what it may read; name the subject's kind to narrow its watch
    outputs: Sequence[Source] = ()  # what it may also write
    workers = 4
    # False where the subject's status belongs to someone else: then no error is written there.
    writes_status = True
    # Seconds without an edit to its inputs before a pass, so that a change arrives whole.
    settle = 0.0
    # For a pass that reads a whole fleet: rest afterwards, for a multiple of the time it took.
    rest_factor = 0.0
    # Annotations that no pass reads, so that an edit to these alone brings none.
    unread_annotations: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def is_busy(self) -> bool:
        """Whether a command that runs it should stay, although no pass is due just now."""
        return False

    @abstractmethod
    async def reconcile(self, subject: R, run: "Pass") -> Outcome | None:
        """None leaves status alone. A raised Fault is an outcome that keeps the status fields."""

    async def on_invalid(self, subject: Json, run: "Pass") -> None:
        """Runs in place of `reconcile` if the subject cannot be parsed, which its status tells."""

    async def forget(self, key: Key, run: "Pass") -> None:
        """The subject is gone. This is missed while nothing runs; a finalizer is not."""

    async def close(self) -> None:
        """Ends whatever it started in the background."""

    @property
    def sources(self) -> list[Source]:
        declared = [*self.inputs, *self.outputs]
        named = any(as_watch(source).kind == self.subject.KIND for source in declared)
        return declared if named else [self.subject.KIND, *declared]


class FinalizingController(Controller[R]):
    """A controller whose subject may take volumes or machines with it."""

    @abstractmethod
    async def finalize(self, subject: Deleted, run: "Pass") -> Outcome | None:
        """Runs in place of `reconcile` during a deletion, and ends by removing the finalizer."""


class Pass(Reader):
    """Reads from the cache, and writes only what would change something."""

    def __init__(
        self,
        store: Store,
        cache: Cache,
        subscriber: Subscriber,
        *,
        readable: frozenset[Kind],
        writable: frozenset[Kind],
        install_namespace: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store = store  # for a read that must not be stale; it wakes nothing
        self.install_namespace = install_namespace
        self.now = clock()
        self.input_hashes: dict[str, str] = {}
        self.topics: dict[Topic, bool] = {}
        self.delays: list[float] = []
        self.rest = 0.0  # seconds without another pass, so that one takes in many changes
        self._clock = clock
        self._cache = cache
        self._subscriber = subscriber
        self._readable = readable
        self._writable = writable

    def read_clock(self) -> None:
        """Moves `now` on, so that nothing is timed from before it was seen."""
        self.now = self._clock()

    def waker(self) -> Callable[[], None]:
        """A function that asks for another pass over this subject, from any thread."""
        loop, wake = asyncio.get_running_loop(), self._subscriber.wake

        def wake_soon() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(wake, Lane.OBSERVATION, False)

        return wake_soon

    async def job(self, name: str, depends_on: object, work: Callable[[], T]) -> T:
        """Runs blocking `work` on a thread, as `call` would run it."""
        return await self.call(name, depends_on, partial(in_thread, work))

    async def call(self, name: str, depends_on: object, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work` beside the loop, and returns its result or raises its error.

        If it is slow, this pass ends here and the job wakes another. That pass gets the result,
        unless `depends_on` has changed. Results are kept until a pass runs to its end.
        """
        subscriber = self._subscriber

        def wake() -> None:
            if subscriber.awaits_job:
                subscriber.wake(Lane.OBSERVATION, False)

        earlier = subscriber.jobs.get(name)
        job = subscriber.jobs.ensure(name, depends_on, work, wake)
        if job is not earlier:
            await asyncio.wait([job.task], timeout=_QUICK_JOB_SECONDS)
        if not job.task.done():
            subscriber.awaits_job = True
            raise JobRunning
        result: T = job.task.result()
        return result

    def again_in(self, seconds: float) -> None:
        """Asks for another pass by then, however this one ends."""
        self.delays.append(seconds)

    async def served_version(self, kind: Kind) -> str | None:
        return self._follow(kind, kind, edits_only=False).version

    async def entry(
        self, key: Key, *, as_input: bool = False, spec_only: bool = False
    ) -> Entry | None:
        entry = await self._follow(key.kind, key, edits_only=as_input or spec_only).get(key)
        if as_input:
            self.input_hashes[full_name(key)] = entry.derive(_hash) if entry else input_hash(None)
        return entry

    async def shared_entry(self, key: Key, user: str) -> Entry | None:
        entry = await super().shared_entry(key, user)
        if entry is None:  # a hash in status would tell that it exists, and when it changes
            self.input_hashes[full_name(key)] = withheld_mark(user)
        return entry

    async def entries(self, kind: Kind, bucket: Bucket, *, spec_only: bool = False) -> list[Entry]:
        table = self._follow(kind, (kind, bucket), edits_only=spec_only).table
        while not table.build_index(bucket[0]):
            await asyncio.sleep(0)  # a fleet's indexes take seconds, and the Lease cannot wait
        return table.find(bucket)

    def changes(self, kind: Kind, namespace: str | None = None) -> dict[Key, Entry | None]:
        """The objects that changed since the last pass asked, and at first all; None is deleted.

        For keeping a count of a large fleet. Each change is given once, so take them all in
        before anything can fail, and ask on every pass: after one that did not, all come again.
        """
        return self._changes(kind, (everything, namespace, ""))

    async def census(
        self, kind: Kind, bucket: Bucket, basis: object, group_of: Callable[[Json], G | None]
    ) -> Census[G]:
        """Sorts only the objects that changed since the last pass, or all if `basis` has.

        The larger the census, the longer the rest, or its status would be written all the time.
        """
        topic = kind, bucket
        census = self._subscriber.censuses.pop(topic, None)  # it stays out if `group_of` fails
        if census is None or census.basis != basis:
            census = Census(basis)
            self._subscriber.changed.pop(topic, None)
        census.update(self._changes(kind, bucket), group_of)
        self._subscriber.censuses[topic] = census
        self.rest = max(self.rest, min(len(census) * _REST_FOR_AN_OBJECT, _LONGEST_REST))
        return census

    def _changes(self, kind: Kind, bucket: Bucket) -> dict[Key, Entry | None]:
        topic = kind, bucket
        table = self._follow(kind, topic, edits_only=False).table
        changed = self._subscriber.changed.get(topic)
        self._subscriber.changed[topic] = set()
        if changed is None:
            return {Key(kind, *name_of(entry.obj)): entry for entry in table.find(bucket)}
        return {key: table.find_one(bucket, (key.namespace, key.name)) for key in changed}

    async def apply(self, obj: Json, *, manager: str = MANAGER) -> Json:
        """Server-side apply. Returns the live object."""
        key, wanted = Key.of(obj), stamped(obj)
        self._require_output(key.kind)
        live = await self.get_raw(key)
        if live and is_applied(wanted, live):
            return live
        return await self._write(key, self.store.apply(wanted, manager=manager, is_new=not live))

    async def patch(self, key: Key, patch: Json, *, manager: str = MANAGER) -> Json:
        """JSON merge patch. Returns the live object. It does not follow the object."""
        self._require_output(key.kind)
        live = self._cached(key)
        if live and merge_patch(live, patch) == live:
            return live
        return await self._write(key, self.store.patch(key, patch, manager=manager))

    async def delete(self, key: Key, *, uid: str | None = None) -> bool:
        """Deletes the object that the cache shows, unless `uid` names one. True once it is gone."""
        self._require_output(key.kind)
        live = await self.get_raw(key)
        if live is None or live["metadata"].get("deletionTimestamp"):
            return live is None
        request = self.store.delete(key, uid=uid or live["metadata"]["uid"])
        return await self._write(key, request) is None

    async def set_finalizer(self, subject: Foreign, *, present: bool) -> None:
        """Adds or removes the finalizer that makes a deletion wait for the controller."""
        finalizers = subject.metadata.finalizers
        if (FINALIZER in finalizers) != present:
            others = [name for name in finalizers if name != FINALIZER]
            metadata = {
                "finalizers": [*others, FINALIZER] if present else others or None,
                "resourceVersion": subject.metadata.resource_version,
            }
            request = self.store.patch(subject.key, {"metadata": metadata}, manager=MANAGER)
            await self._write(subject.key, request)

    def ready_since(self, key: Key) -> str | None:
        """When the subject became Ready. None if it is not, or if this pass has withdrawn that."""
        ready = condition(self._cached(key) or {}, "Ready")
        return ready.get("lastTransitionTime") if ready.get("status") == "True" else None

    async def withdraw_ready(self, subject: Foreign, outcome: Outcome) -> None:
        """Replaces a Ready status with `outcome`. Call it before changing the target.

        The status after the change may never be written, and the old Ready would count again as
        soon as someone reverted the input.
        """
        current = self._cached(subject.key)
        if current and self.ready_since(subject.key):
            await self.write_status(current, outcome)

    async def write_status(self, obj: Json, outcome: Outcome) -> Json:
        """Writes the status if it changed, or returns `obj` itself. The loop calls this."""
        key = Key.of(obj)
        if (current := self._cached(key)) is None:
            return obj
        last = current.get("status")  # this pass may have written it
        status = next_status({**obj, "status": last}, outcome, self.input_hashes, self.now)
        if status == last:
            return obj
        uid = obj["metadata"]["uid"]
        return await self._write(key, self.store.write_status(key, status, uid=uid))

    def _cached(self, key: Key) -> Json | None:
        entry = self._cache.mirrors[key.kind].table.entries.get((key.namespace, key.name))
        return entry.obj if entry else None

    async def _write(self, key: Key, request: Awaitable[Reply]) -> Reply:
        return await self._cache.write(self._subscriber, key, request)

    def _follow(self, kind: Kind, topic: Topic, *, edits_only: bool) -> KindCache:
        if kind not in self._readable:
            raise TypeError(f"{kind.name} is not among the controller's inputs")
        self.topics[topic] = edits_only and self.topics.get(topic, True)
        self._cache.subscribe(self._subscriber, topic, edits_only=self.topics[topic])
        return self._cache.mirrors[kind]

    def _require_output(self, kind: Kind) -> None:
        if kind not in self._writable:
            raise TypeError(f"{kind.name} is not among the controller's outputs")


def _hash(entry: Entry) -> str:
    return input_hash(entry.obj)
