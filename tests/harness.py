"""Runs real controllers over a real store, and the real command line, for tests."""

import asyncio
import inspect
import re
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from nodesmith.api.base import Cause
from nodesmith.api.conditions import State, condition, health
from nodesmith.api.kinds import API_VERSION, Key
from nodesmith.api.reasons import Reason
from nodesmith.runtime.runtime import Runtime, in_background
from nodesmith.store.kube.connect import open_cluster
from nodesmith.store.kube.kubeconfig import find_connection

DEADLINE = 60
NODESMITH = [sys.executable, "-m", "nodesmith"]
_WRITES = ("apply", "apply_all", "patch", "write_status", "delete")


def resource(kind, name, spec=None, *, namespace="default", labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, **({"labels": labels} if labels else {})}
    api_version = "v1" if kind in ("Secret", "ConfigMap") else API_VERSION
    body = {} if spec is None else {"spec": spec}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body, **fields}


def nodesmith(*arguments, expect=0, **options):
    """Runs the command line in a process of its own; `expect=None` takes any exit code."""
    command = [*NODESMITH, *map(str, arguments)]
    options.setdefault("timeout", 3 * DEADLINE)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def open_store(kubeconfig):
    return open_cluster(find_connection(kubeconfig, None))


async def eventually(check, *, deadline=DEADLINE):
    """Polls until `check` neither asserts nor returns something falsy other than None.

    The deadline counts from the last new failure, since a busy machine only slows progress.
    After three deadlines in all, the failures are taken to go round in circles.
    """
    first_seen, end = {}, time.monotonic() + 3 * deadline
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result is None or result, f"still {result!r}"
            return result
        except AssertionError as failure:
            first_seen.setdefault(str(failure), time.monotonic())
            if time.monotonic() > min(max(first_seen.values()) + deadline, end):
                raise
        await asyncio.sleep(0.02)


def check_conditions(obj):
    """The conventions that kstatus, Flux and our own commands rely on."""
    ready = condition(obj, "Ready")
    others = [c for c in obj["status"]["conditions"] if c["type"] in ("Reconciling", "Stalled")]
    assert [c["status"] for c in others] == ([] if ready["status"] == "True" else ["True"])
    assert ready["reason"] in set(Reason)
    assert ready["reason"] != Reason.INTERNAL_ERROR, ready["message"]
    assert ready["message"]
    assert ready["observedGeneration"] == obj["status"]["observedGeneration"]
    cause = obj["status"].get("cause")
    assert (cause is None) == (ready["status"] == "True"), f"{ready} has the cause {cause}"
    if cause:
        assert Cause.model_validate(cause).seen and cause["reason"] in set(Reason), cause
        assert re.fullmatch(r"[A-Za-z]+/[^/]*/[^/]+", cause["subject"]), cause
        assert cause["fix"] or not condition(obj, "Stalled"), f"Stalled without a fix: {cause}"


class Recorded:
    """A store that notes each write request, whether or not it changes anything."""

    def __init__(self, store):
        self._store = store
        self.writes = []

    def __getattr__(self, name):
        found = getattr(self._store, name)
        if name not in _WRITES:
            return found

        async def write(target, *arguments, **options):
            self.writes.append((name, Key.of(target) if isinstance(target, dict) else target))
            return await found(target, *arguments, **options)

        return write


class Running:
    def __init__(self, store, controllers, options):
        self.store = store
        self.reports = []
        self._recorded = Recorded(store)
        self.writes = self._recorded.writes
        observers = [self.reports.append, *options.pop("observers", ())]
        self.runtime = Runtime(self._recorded, controllers, observers=observers, **options)

    async def apply(self, *objects):
        await self.store.apply_all(objects, manager="test")

    async def idle(self):
        await asyncio.sleep(0)
        await eventually(lambda: self.runtime.idle)

    async def until(self, target, state, reason=None, *, deadline=DEADLINE):
        """Waits for an object (or its key) to be in that state, and returns it."""
        key = Key.of(target) if isinstance(target, dict) else target

        async def reached():
            obj = await self.store.get(key)
            assert obj, f"{key} does not exist"
            seen = health(obj)
            assert seen.state == state and reason in (None, seen.reason), f"{key}: {seen}"
            return obj

        return await eventually(reached, deadline=deadline)

    async def ready(self, target, reason=None):
        return await self.until(target, State.READY, reason)

    async def stalled(self, target, reason=None):
        return await self.until(target, State.STALLED, reason)

    async def waiting(self, target, reason=None):
        return await self.until(target, State.WAITING, reason)

    def history(self, target):
        """Each status that was written to an object, as its Health."""
        key = Key.of(target) if isinstance(target, dict) else target
        return [health(r.after) for r in self.reports if r.key == key and r.after is not r.before]


@asynccontextmanager
async def running(store, controllers, **options):
    """Runs controllers, and checks each status that they wrote."""
    world = Running(store, controllers, options)
    async with in_background(world.runtime.run()):
        yield world
    for report in world.reports:
        if report.after is not report.before:
            check_conditions(report.after)


def as_backed_up(obj):
    """An object as Velero recreates it: with no uid, owner or status."""
    kept = ("name", "namespace", "labels", "annotations", "finalizers")
    metadata = {name: value for name, value in obj["metadata"].items() if name in kept}
    return {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}
