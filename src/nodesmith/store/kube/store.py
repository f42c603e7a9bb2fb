"""The store protocol over the Kubernetes API."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from itertools import groupby

from nodesmith.api.kinds import NAMESPACE, Json, Key, Kind
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.store.bulk import for_each, read_all
from nodesmith.store.kube.client import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, KubeClient
from nodesmith.store.kube.ownership import already_applied, emptying_patch, is_from_apply
from nodesmith.store.kube.watch import Watch, list_selected
from nodesmith.store.protocol import (
    Conflict,
    Event,
    Forbidden,
    Live,
    NotFound,
    NotServed,
    Rejected,
    Selection,
)


class KubeStore:
    def __init__(self, client: KubeClient) -> None:
        self.client = client
        self._long_lists = asyncio.Lock()

    @property
    def description(self) -> str:
        return f"cluster {self.client.connection.name} ({self.client.connection.server})"

    async def served_version(self, kind: Kind) -> str | None:
        endpoint = await self.client.discovery.find(kind)
        return endpoint.version if endpoint else None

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
        return Watch(self.client, selection, self._long_lists).events()

    async def was_applied(self, live: Json, path: Sequence[str]) -> bool:
        return is_from_apply(live, path)

    async def apply(self, obj: Json, *, manager: str, is_new: bool = False) -> Json:
        if is_new:
            return await self._apply(obj, manager)
        # Not left to the server, which counts storing the default status as a change.
        return (await self.apply_all([obj], manager=manager))[0]

    async def apply_all(
        self, objects: Sequence[Json], *, manager: str, live: Live | None = None
    ) -> Sequence[Json]:
        """Sends only what differs, and none of that until the server has passed all of it."""
        live = await read_all(self, map(Key.of, objects)) if live is None else live
        stored = {key: obj for key, obj in live.items() if obj}
        changes = [
            obj
            for obj in objects
            if Key.of(obj) not in stored
            or not already_applied(_declared(obj), stored[Key.of(obj)], manager)
        ]
        new_namespaces = {key.name for key in map(Key.of, changes) if key.kind == NAMESPACE}

        def preparation(obj: Json) -> Json:
            found = stored.get(Key.of(obj))
            return emptying_patch(_declared(obj), found, manager) if found else {}

        async def dry_run(obj: Json) -> None:
            if Key.of(obj).namespace not in new_namespaces and not preparation(obj):
                await self._apply(obj, manager, dryRun="All")

        async def store(obj: Json) -> None:
            if patch := preparation(obj):
                if version := obj["metadata"].get("resourceVersion"):
                    patch["metadata"] = {"resourceVersion": version}
                await self.patch(Key.of(obj), patch, manager=manager)
                obj = merge_patch(obj, {"metadata": {"resourceVersion": None}})
            stored[Key.of(obj)] = await self._apply(obj, manager)

        if len(changes) > 1:
            await for_each(changes, dry_run)
        for _, run in groupby(changes, Kind.of):
            await for_each(run, store)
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
            with self.client.denials.noting(f"write the status of {key.kind.plural}"):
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


def _declared(obj: Json) -> Json:
    metadata = {name: value for name, value in obj["metadata"].items() if value not in ({}, [])}
    metadata.pop("managedFields", None)
    return {name: value for name, value in obj.items() if name != "status"} | {"metadata": metadata}
