"""Waits for objects while it shows progress, running the controllers if nobody else does."""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager

from nodesmith.api.conditions import State, cause_of, held_in_deletion
from nodesmith.api.hints import hint
from nodesmith.api.kinds import Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.cli.causes import fault_lines, lapse_lines
from nodesmith.cli.main import NOT_READY
from nodesmith.cli.output import complain, is_fancy, note, paragraphs, show, show_data, warn
from nodesmith.cli.screen import live_region
from nodesmith.cli.target import Target
from nodesmith.cli.tree import headline, summary, tree_lines
from nodesmith.explain.freshness import Freshness
from nodesmith.explain.overview import Branch, as_tree, tree_faults, walk
from nodesmith.explain.settling import ObjectHealth, Settling
from nodesmith.formats.duration import format_age
from nodesmith.runtime.runtime import in_background
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Store, Unavailable
from nodesmith.store.sqlite.store import SqliteStore

# Under another process's controllers, a verdict must hold this long: a parent lags its children.
_CONFIRM_READY, _CONFIRM_STALLED = 0.2, 1.5
_HINT_AFTER = 10.0  # seconds without a controller
_CHECK_SECONDS = 2.0
# Between two looks. The longer ones hold while our own controllers work or have no news.
_SHORTEST_PAUSE, _LONG_PAUSE, _PAUSE_FOR_AN_OBJECT = 0.01, 0.5, 0.004
_LONGEST_RESTART = 120.0  # a rollout may drain the operator's own node
_LONG_WAITS = (Reason.SOAKING, Reason.WAITING_FOR_WINDOW, Reason.WAITING_FOR_STAGE)
_FINALIZING = Fault(Reason.DELETING, "a finalizer holds it", waiting=True)

# Whether our own controllers have nothing left to do; None while they are not ours.
Idle = Callable[[], bool | None]


@asynccontextmanager
async def controllers_running(
    store: Store, target: Target, after_pass: Callable[[], None] = lambda: None
) -> AsyncIterator[Idle]:
    if not isinstance(store, SqliteStore):
        yield lambda: None
        return
    from nodesmith.processes.controllers import local_controllers
    from nodesmith.processes.runner import LocalRunner
    from nodesmith.runtime.loop import Report

    def stop_if_unwritable(report: Report) -> None:
        if isinstance(report.error, Unavailable):  # no status could tell of it
            raise report.error

    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    runner = LocalRunner(
        store,
        local_controllers,
        install_namespace=target.install_namespace,
        observers=[stop_if_unwritable, lambda _: after_pass()],
    )
    async with in_background(runner.run()):
        await asyncio.sleep(0)  # its first try at the lock
        try:
            yield lambda: runner.idle
        except asyncio.CancelledError:
            if runner.idle is False:
                note(hint("Work is unfinished. To go on, run {}", "nodesmith", "wait"))
            raise


async def run_until_idle(store: Store, target: Target, timeout: float) -> bool:
    """Runs a local store's controllers if nobody else does. Returns whether it did."""
    deadline, calm = time.monotonic() + timeout, 0
    async with controllers_running(store, target) as idle:
        if idle() is None:
            return False
        while calm < 3 and time.monotonic() < deadline:  # a write takes a moment to be seen
            await asyncio.sleep(0.05)
            calm = calm + 1 if idle() else 0
    return True


async def wait_and_report(
    store: Store,
    target: Target,
    keys: Sequence[Key],
    timeout: float,
    output: str | None,
    applied: Mapping[Key, Json] | None = None,
) -> int:
    """Waits until the objects settle, prints them, and returns the exit code."""
    settling = Settling(store, keys, target.install_namespace, applied or {})
    attendance = _Attendance(store, target.install_namespace)
    await attendance.check()
    news = asyncio.Event()
    news.set()  # for a store in which no pass has anything to do
    async with controllers_running(store, target, news.set) as idle:
        with _progress() as draw:
            objects, settled, late = await _settle(settling, attendance, idle, news, timeout, draw)
        tree = _tree(objects)
        freshness = await Freshness.of(store, target.install_namespace)
        freshness = await freshness.with_agents(store, tree_faults(tree))
    ready = settled and all(obj.health.state is State.READY for obj in objects if obj.asked_for)
    ready &= not (tree and freshness.lapsed)
    if output:
        items = [root.to_json() for root in tree]
        show_data({"ready": ready, "items": items} | freshness.to_json(), output)
    elif tree:
        show(paragraphs(tree_lines(tree), [summary(tree)], lapse_lines(freshness)))
        if freshness.caveat:
            warn(freshness.caveat)
    if late and not settled:
        fix = hint("raise --timeout, or go on with {}", "nodesmith", "wait", *_covering(keys))
        complain(f"not settled after {format_age(timeout)}{_longest_wait(objects)}; {fix}")
    return 0 if ready else NOT_READY


def _longest_wait(objects: list[ObjectHealth]) -> str:
    """Names the last soak or window to end, since no shorter timeout would do."""
    statuses = (
        (one.key, (one.obj or {}).get("status") or {}) for one in objects if not one.settled
    )
    ends = {key: status["waitingUntil"] for key, status in statuses if "waitingUntil" in status}
    last = max(ends, key=ends.__getitem__, default=None)
    return f", and {last} waits until {ends[last]}" if last else ""


def _covering(keys: Sequence[Key]) -> Sequence[str | Key]:
    """Names one object, or else the namespace of several. With neither, `wait` takes all."""
    if len(keys) == 1:
        return keys
    namespaces = {key.namespace for key in keys}
    return ("-n", *namespaces) if len(namespaces) == 1 else ()


async def wait_until_gone(
    store: Store, target: Target, keys: Sequence[Key], timeout: float
) -> dict[Key, Fault]:
    """Returns what is still there when time is up or its deletion stalls, with the cause."""
    deadline = time.monotonic() + timeout
    attendance = _Attendance(store, target.install_namespace)
    async with controllers_running(store, target) as idle:
        while True:
            done = idle() is not False
            live = await read_all(store, keys)
            held = {
                key: _why_still_there(obj)
                for key, obj in live.items()
                if obj and "deletionTimestamp" in obj["metadata"]
            }
            done &= not any(fault.waiting for fault in held.values())
            late = time.monotonic() > deadline
            if not done and idle() is None and (absence := await attendance.check(last=late)):
                return dict.fromkeys(held, absence)
            if done or late:
                return held
            await asyncio.sleep(0.1)


def _why_still_there(obj: Json) -> Fault:
    held = held_in_deletion(obj)
    return held.but(waiting=True) if held else cause_of(obj) or _FINALIZING


class _Attendance:
    """Looks now and then whether the operator or agent is there, and warns once if it is not."""

    def __init__(self, store: Store, install_namespace: str) -> None:
        self._store = store
        self._install_namespace = install_namespace
        self._due = 0.0
        self._warned = False

    async def check(self, *, last: bool = False) -> Fault | None:
        """Returns a fault for a frozen agent, or an operator away longer than a restart takes.

        At the `last` look there is no time left for a restart, so any absence counts.
        """
        if time.monotonic() < self._due and not last:
            return None
        self._due = time.monotonic() + _CHECK_SECONDS
        found = await Freshness.of(self._store, self._install_namespace, patient=False)
        if found.frozen:
            return found.stopped
        local = isinstance(self._store, SqliteStore)
        if found.stopped and not self._warned:
            self._warned = True
            warn(found.stopped.seen + (", so this command does its work" if local else ""))
        away = found.now - (found.last_renewed or found.now)
        return found.stopped if (last or away > _LONGEST_RESTART) and not local else None


async def _settle(
    settling: Settling,
    attendance: _Attendance,
    idle: Idle,
    news: asyncio.Event,
    timeout: float,
    draw: Callable[[list[Branch]], None],
) -> tuple[list[ObjectHealth], bool, bool]:
    """Returns the objects, whether they have settled, and whether the time is up."""
    started = time.monotonic()
    settled_since: float | None = None
    objects: list[ObjectHealth] | None = None
    hinted = False
    while True:
        now, ours = time.monotonic(), idle()
        if ours:
            news.clear()
        try:
            objects = await settling.look()
            settled = all(obj.settled for obj in objects) and False not in (ours, idle())
            replaced = any(obj.health.reason == Reason.SPEC_REPLACED for obj in objects)
            if replaced or (ours is None and await attendance.check()):
                return objects, settled, False
        except Unavailable:
            if objects is None or now - started >= timeout:
                raise
            settled = False
        cost, late = time.monotonic() - now, now - started >= timeout
        settled_since = (settled_since or now) if settled else None
        if late or (settled_since and (ours or now - settled_since >= _confirmation(objects))):
            return objects, settled, late
        if ours is None and not hinted and now - started > _HINT_AFTER:
            hinted = _hint_if_unreconciled(objects)
        if ours is not False or now - started > 0.5:  # until then, it is the last run's status
            draw(_tree(objects))
        if ours is None:
            await asyncio.sleep(max(0.2, 4 * cost))
        else:  # each look holds up an import's threads, and our controllers
            pause = max(_LONG_PAUSE, _PAUSE_FOR_AN_OBJECT * len(objects))
            await _until_rested(idle, news, min(time.monotonic() + pause, started + timeout))


async def _until_rested(idle: Idle, news: asyncio.Event, deadline: float) -> None:
    """Waits until a pass has run and no other is due, since nothing settles before that."""
    await asyncio.sleep(_SHORTEST_PAUSE)
    while not (news.is_set() and idle()) and time.monotonic() < deadline:
        await asyncio.sleep(_SHORTEST_PAUSE)


def _confirmation(objects: list[ObjectHealth]) -> float:
    ready = all(obj.health.state is State.READY for obj in objects)
    return _CONFIRM_READY if ready else _CONFIRM_STALLED


def _hint_if_unreconciled(objects: list[ObjectHealth]) -> bool:
    unreconciled = [obj.key for obj in objects if obj.health.reason == Reason.NOT_RECONCILED]
    if unreconciled:
        warn(
            f"no controller has looked at {unreconciled[0]} yet; is the operator or agent running?"
        )
    return bool(unreconciled)


def _tree(objects: list[ObjectHealth]) -> list[Branch]:
    return as_tree((obj.key, obj.obj, obj.verdict) for obj in objects)


@contextmanager
def _progress() -> Iterator[Callable[[list[Branch]], None]]:
    if is_fancy(sys.stderr):
        with live_region(sys.stderr) as draw:
            yield lambda tree: draw([summary(tree), *tree_lines(tree)])
        return
    printed: dict[Key, object] = {}

    def print_changes(tree: list[Branch]) -> None:
        for branch in walk(tree):
            cause = branch.cause
            awaited = cause.seen if cause and branch.health.reason in _LONG_WAITS else None
            step = branch.health.reason, branch.counts, (branch.percent or 0) // 25, awaited
            working = branch.health.state is State.WAITING and step[0] != Reason.NOT_RECONCILED
            if working and printed.get(branch.key) != step:
                printed[branch.key] = step
                advised = fault_lines(cause) if cause and (cause.fix or awaited) else []
                note("\n".join([headline(branch), *advised]))

    yield print_changes
