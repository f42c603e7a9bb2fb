"""The store protocol over the Kubernetes API."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TypeVar

from nodesmith.api.kinds import NAMESPACE, Json, Key, Kind
from nodesmith.store.kube.client import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, KubeClient
from nodesmith.store.kube.ownership import already_applied
from nodesmith.store.kube.watch import Watch, list_selected
from nodesmith.store.protocol import (
    Conflict,
    Event,
    Forbidden,
    NotFound,
    NotServed,
    Rejected,
    Selection,
)

REQUESTS_IN_FLIGHT = 8
# From this many objects of a kind in a namespace, one list is cheaper than a get for each.
_LIST_FROM = 10

T = TypeVar("T")


class KubeStore:
    def __init__(self, client: KubeClient) -> None:
        self.client = client

    @property
    def description(self) -> str:
        return f"cluster {self.client.connection.name} ({self.client.connection.server})"

    async def served_version(self, kind: Kind) -> str | None:
        return await self.client.version_of(kind)

    async def get(self, key: Key) -> Json | None:
        try:
            return await self.client.request("GET", await self.client.path(*key))
        except NotServed:
            self.client.discovery.forget(key.kind)
            return None
        except NotFound:
            return None

    async def list(self, selection: Selection) -> Sequence[Json]:
        try:
            endpoint = await self.client.endpoint(selection.kind)
            return (await list_selected(self.client, endpoint, selection))[0]
        except NotServed:
            self.client.discovery.forget(selection.kind)
            return []

    def watch(self, selection: Selection) -> AsyncGenerator[Event]:
        return Watch(self.client, selection).events()

    async def apply(self, obj: Json, *, manager: str) -> Json:
        # Not left to the server, which counts storing the default status as a change.
        return (await self.apply_all([obj], manager=manager))[0]

    async def apply_all(self, objects: Sequence[Json], *, manager: str) -> Sequence[Json]:
        """Sends only what differs, and none of that until the server has passed all of it."""
        stored = await self._live(map(Key.of, objects))
        changes = [
            obj
            for obj in objects
            if Key.of(obj) not in stored
            or not already_applied(_declared(obj), stored[Key.of(obj)], manager)
        ]
        new_namespaces = {key.name for key in map(Key.of, changes) if key.kind == NAMESPACE}

        async def rehearse(obj: Json) -> None:
            if Key.of(obj).namespace not in new_namespaces:
                await self._apply(obj, manager, dryRun="All")

        async def store(obj: Json) -> None:
            stored[Key.of(obj)] = await self._apply(obj, manager)

        if len(changes) > 1:
            await _for_each(changes, rehearse)
        for _, run in groupby(changes, Kind.of):
            await _for_each([*run], store)
        return [stored[Key.of(obj)] for obj in objects]

    async def patch(self, key: Key, patch: Json, *, manager: str) -> Json:
        path, params = await self.client.path(*key), {"fieldManager": manager}
        return await self.client.request(
            "PATCH", path, patch, params=params, content_type=MERGE_PATCH
        )

    async def write_status(self, key: Key, status: Json, *, uid: str) -> Json:
        path = f"{await self.client.path(*key)}/status"
        steps = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            return await self.client.request("PATCH", path, steps, content_type=JSON_PATCH)
        except Rejected as error:
            # The server does not say that it was the test that failed.
            live = None if isinstance(error, Forbidden) else await self.get(key)
            if live and live["metadata"]["uid"] != uid:
                raise Conflict(f"{key} was replaced since it was read") from None
            raise

    async def delete(self, key: Key, *, uid: str | None = None) -> Json | None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        try:
            left = await self.client.request("DELETE", await self.client.path(*key), options)
        except (NotFound, NotServed):
            return None
        return left if left.get("metadata", {}).get("finalizers") else None

    async def _apply(self, obj: Json, manager: str, **options: str) -> Json:
        path = await self.client.path(*Key.of(obj))
        params = {"fieldManager": manager, "force": "true", **options}
        return await self.client.request(
            "PATCH", path, _declared(obj), params=params, content_type=APPLY_PATCH
        )

    async def _live(self, keys: Iterable[Key]) -> dict[Key, Json]:
        groups: dict[tuple[Kind, str], set[Key]] = defaultdict(set)
        for key in keys:
            groups[key.kind, key.namespace].add(key)
        live: dict[Key, Json] = {}
        singly: set[Key] = set()

        async def read_group(group: set[Key]) -> None:
            kind, namespace, _ = next(iter(group))
            if len(group) >= _LIST_FROM:
                with suppress(Forbidden):
                    found = await self.list(Selection(kind, namespace or None))
                    live.update((key, obj) for obj in found if (key := Key.of(obj)) in group)
                    return
            singly.update(group)

        async def read_one(key: Key) -> None:
            with suppress(Forbidden):  # One may be allowed to write what one may not read.
                if obj := await self.get(key):
                    live[key] = obj

        await _for_each(groups.values(), read_group)
        await _for_each(singly, read_one)
        return live


def _declared(obj: Json) -> Json:
    metadata = {name: value for name, value in obj["metadata"].items() if value not in ({}, [])}
    metadata.pop("managedFields", None)
    return {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}


async def _for_each(items: Collection[T], action: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time. The first failure stops the rest."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(len(items), REQUESTS_IN_FLIGHT)):
                tasks.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
