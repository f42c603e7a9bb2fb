"""Tells of each change of state, in the log and as a Kubernetes Event."""

import asyncio
import logging
import time

from nodesmith.api.conditions import State, condition, health
from nodesmith.api.kinds import EVENT, HOST, Json, Key
from nodesmith.formats.duration import format_time
from nodesmith.runtime.cache import Cache
from nodesmith.runtime.copies import Change
from nodesmith.runtime.loop import Report
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.protocol import StoreError

log = logging.getLogger(__name__)

# Events are a courtesy: they never delay a pass, and a flood of them is dropped.
_BACKLOG = 1000
_PER_SECOND = 20
_LONGEST_MESSAGE = 1024


class EventRecorder:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._backlog: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)
        self._hosts: dict[Key, tuple[object, ...]] = {}  # the last verdict seen on each

    def observe(self, report: Report) -> None:
        before, after = report.before, report.after
        if before and after and report.key.kind != HOST and _verdict(before) != _verdict(after):
            self._record(after, _BACKLOG)

    def follow_hosts(self, cache: Cache) -> None:
        """Tells of Hosts as the watch shows them, since their agents may not make Events."""

        def on_change(change: Change) -> None:
            key = change.key
            known = self._hosts.pop(key, None)
            if entry := cache.mirrors[HOST].table.entries.get((key.namespace, key.name)):
                self._hosts[key] = _verdict(entry.obj)
                # The first sight of a Host is no change, so a restart tells of none.
                if known not in (None, self._hosts[key]) and condition(entry.obj, "Ready"):
                    self._record(entry.obj, _BACKLOG // 2)  # a fleet leaves room for its pool

        cache.listeners[HOST].append(on_change)

    def _record(self, obj: Json, room: int) -> None:
        (state, reason, message), key = health(obj), Key.of(obj)
        subject = {"kind": key.kind.name, "object": f"{key.namespace}/{key.name}"}
        level = logging.WARNING if state is State.STALLED else logging.INFO
        log.log(level, "%s", message, extra={**subject, "state": state, "reason": reason})
        if self._backlog.qsize() < room:
            self._backlog.put_nowait(_event(obj))

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                path = await self._client.path(EVENT, event["involvedObject"]["namespace"])
                await self._client.request("POST", path, event)
            except StoreError as error:
                log.debug("an Event was dropped: %s", error)
            await asyncio.sleep(1 / _PER_SECOND)


def _verdict(obj: Json) -> tuple[object, ...]:
    """What counts as the state. A new message, such as further progress, does not."""
    ready = condition(obj, "Ready")
    return ready.get("status"), ready.get("reason"), condition(obj, "Stalled").get("status")


def _event(obj: Json) -> Json:
    metadata, now = obj["metadata"], format_time(time.time())
    ready = condition(obj, "Ready")
    return {
        "metadata": {"name": f"{metadata['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {
            **{name: obj[name] for name in ("apiVersion", "kind")},
            **{name: metadata[name] for name in ("namespace", "name", "uid", "resourceVersion")},
        },
        "type": "Warning" if condition(obj, "Stalled") else "Normal",
        "reason": ready.get("reason", ""),
        "message": ready.get("message", "")[:_LONGEST_MESSAGE],
        "source": {"component": "nodesmith"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
