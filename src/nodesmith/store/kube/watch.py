"""List, then watch, for ever."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from http import HTTPStatus

from nodesmith.api.kinds import Json
from nodesmith.store.kube.client import JSON, KubeClient
from nodesmith.store.kube.discovery import ServedKind
from nodesmith.store.protocol import (
    Changed,
    Event,
    Listed,
    NotServed,
    Removed,
    Selection,
    StoreError,
)
from nodesmith.store.table import name_of

log = logging.getLogger(__name__)

ABSENT_KIND_POLL_SECONDS = 5.0
_METADATA_LIST = "PartialObjectMetadataList"
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0


async def list_selected(
    client: KubeClient,
    endpoint: ServedKind,
    selection: Selection,
    *,
    for_watch: bool = False,
    turn: asyncio.Lock | None = None,
) -> tuple[list[Json], str]:
    """The objects, and the resourceVersion from which to watch them.

    A list of several pages holds `turn` after its first. A fleet's kinds, all decoded at once,
    would keep the loop from renewing the operator's Lease.
    """
    objects: list[Json] = []
    position = ""
    accept = _accept(selection, _METADATA_LIST)
    path = endpoint.path(selection.namespace)
    async with AsyncExitStack() as held:
        async for page in client.pages(path, _query(selection), accept):
            objects += (_received(item, endpoint, selection, for_watch) for item in page["items"])
            position = page["metadata"]["resourceVersion"]
            if turn and page["metadata"].get("continue"):
                await held.enter_async_context(turn)
                turn = None
    objects.sort(key=name_of)
    return objects, position


class Watch:
    """A dropped stream resumes where it was, if the server's history still reaches that far.

    After any refusal or outage it starts from a new list, since etcd may have been restored.
    """

    def __init__(self, client: KubeClient, selection: Selection, turn: asyncio.Lock) -> None:
        self._client = client
        self._turn = turn
        self._selection = selection
        self._position: str | None = None
        self._restores = client.history.restores
        self._absent = False
        self._last_warning = ""

    async def events(self) -> AsyncGenerator[Event]:
        delay = _FIRST_RETRY_SECONDS
        while True:
            started = time.monotonic()
            try:
                async with aclosing(self._follow()) as events:
                    async for event in events:
                        yield event
            except StoreError as error:
                self._recover(error)
            if time.monotonic() - started > _LONGEST_RETRY_SECONDS:
                delay = _FIRST_RETRY_SECONDS
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)

    async def _follow(self) -> AsyncGenerator[Event]:
        selection, discovery = self._selection, self._client.discovery
        endpoint = await discovery.find(selection.kind)
        while endpoint is None:
            if not self._absent:
                self._absent = True
                yield Listed([], None)
            await asyncio.sleep(ABSENT_KIND_POLL_SECONDS)
            endpoint = await discovery.find(selection.kind, max_age=ABSENT_KIND_POLL_SECONDS / 2)
        await self._check_position(endpoint)
        while self._position is None:
            cached = await self._version(endpoint, resourceVersion="0")
            objects, position = await list_selected(
                self._client, endpoint, selection, for_watch=True, turn=self._turn
            )
            self._absent = False
            yield Listed(objects, endpoint.version)
            del objects  # This frame lives for minutes, and the list may be large.
            # A server that ran on through a restore would replay the changes that were undone.
            if cached > int(position):
                await asyncio.sleep(_LONGEST_RETRY_SECONDS)
            else:
                self._position = position
        path = endpoint.path(selection.namespace)
        query = {**_query(selection), "resourceVersion": self._position}
        accept = _accept(selection, "PartialObjectMetadata")
        async with aclosing(self._client.events(path, query, accept)) as events:
            async for event in events:
                self._last_warning = ""
                self._position = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    obj = _received(event["object"], endpoint, selection, for_watch=True)
                    yield Removed(obj) if event["type"] == "DELETED" else Changed(obj)

    async def _check_position(self, endpoint: ServedKind) -> None:
        """Keeps the position only if the server has it. A watch from beyond is only silent."""
        position, self._position = self._position, None
        restores, self._restores = self._restores, self._client.history.restores
        if position and restores == self._restores:
            try:
                await self._version(
                    endpoint, resourceVersion=position, resourceVersionMatch="Exact"
                )
            except StoreError as error:
                if error.code != HTTPStatus.GONE:  # compacted, but the watch may still be served
                    raise
            self._position = position

    async def _version(self, endpoint: ServedKind, **query: str) -> int:
        # The server's cache ignores a limit, so a name keeps the reply small.
        one = replace(self._selection, name=self._selection.name or "none", metadata_only=True)
        listing = await self._client.request(
            "GET",
            endpoint.path(one.namespace),
            params={**_query(one), **query},
            accept=_accept(one, _METADATA_LIST),
        )
        return int(listing["metadata"]["resourceVersion"])

    def _recover(self, error: StoreError) -> None:
        if error.code:
            self._position = None
        if isinstance(error, NotServed):
            self._client.discovery.forget(self._selection.kind)
        elif error.code != 410 and str(error) != self._last_warning:
            self._last_warning = str(error)
            log.warning("cannot watch %s, and will retry: %s", self._selection.kind.name, error)


def _query(selection: Selection) -> dict[str, str]:
    query = {}
    if selection.labels:
        query["labelSelector"] = ",".join(f"{k}={v}" for k, v in selection.labels.items())
    if selection.name is not None:
        query["fieldSelector"] = f"metadata.name={selection.name}"
    return query


def _accept(selection: Selection, view: str) -> str:
    return f"{JSON};as={view};g=meta.k8s.io;v=v1" if selection.metadata_only else JSON


def _received(obj: Json, endpoint: ServedKind, selection: Selection, for_watch: bool) -> Json:
    if for_watch:  # Much of a large list's memory, and only an apply reads it.
        obj["metadata"].pop("managedFields", None)
    if selection.metadata_only:
        # `kubectl apply` keeps a copy of the whole object here, a Secret's data included.
        annotations = obj["metadata"].get("annotations", {})
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    return endpoint.typed(selection.trim(obj) if selection.trim else obj)
