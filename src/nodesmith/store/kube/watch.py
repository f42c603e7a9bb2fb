"""List, then watch, for ever."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from heapq import nlargest
from http import HTTPStatus

from nodesmith.api.kinds import DEFAULT_NAMESPACE, Json, label_selector
from nodesmith.store.kube.client import JSON, KubeClient
from nodesmith.store.kube.discovery import ServedKind
from nodesmith.store.protocol import (
    Changed,
    Event,
    Listed,
    NotServed,
    Rejected,
    Removed,
    Selection,
    StoreError,
)
from nodesmith.store.table import name_of, version_of

log = logging.getLogger(__name__)

ABSENT_KIND_POLL_SECONDS = 5.0
_METADATA_LIST = "PartialObjectMetadataList"
_SIGNS_OF_THE_FUTURE = ("Too large resource version", "is a future revision")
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
    newest: list[Json] = []  # at most one, and untrimmed
    position = ""
    accept = _accept(selection, _METADATA_LIST)
    path = endpoint.path(selection.namespace)
    async with AsyncExitStack() as held:
        async for page in client.pages(path, _query(selection), accept):
            objects += (_received(item, endpoint, selection, for_watch) for item in page["items"])
            newest = nlargest(1, [*newest, *page["items"]], key=version_of)
            position = page["metadata"]["resourceVersion"]
            if turn and page["metadata"].get("continue"):
                await held.enter_async_context(turn)
                turn = None
    # A watch goes on from here, and the next API server may be one that nobody has restarted.
    # Trust is asked for last, since a restore may have been noticed during the list.
    if for_watch or not client.history.is_trusted(endpoint.kind):
        is_undone = not await _etcd_agrees(client, endpoint, selection, position, *newest)
        client.history.judge(endpoint.kind, is_undone=is_undone)
    objects.sort(key=name_of)
    return objects, position


async def _etcd_agrees(
    client: KubeClient,
    endpoint: ServedKind,
    selection: Selection,
    version: str,
    newest: Json | None = None,
) -> bool:
    """Whether etcd has reached `version`, and then held the newest object of a list.

    That object still tells of a restore once other writes have brought etcd's version back up.
    """
    if newest:
        namespace, name = name_of(newest)
        selection = replace(selection, namespace=namespace, name=name)
    try:
        listing = await _list_one(
            client, endpoint, selection, resourceVersion=version, resourceVersionMatch="Exact"
        )
    except StoreError as error:
        if any(sign in error.seen for sign in _SIGNS_OF_THE_FUTURE):
            return False
        # A compacted version was reached long ago, and a refused question proves nothing.
        if error.code != HTTPStatus.GONE and not isinstance(error, Rejected):
            raise
        return True
    if not newest or version_of(listing) != int(version):  # an aggregated API may keep no past
        return True
    return version_of(newest) in map(version_of, listing.get("items") or ())


async def _list_one(
    client: KubeClient, endpoint: ServedKind, selection: Selection, **query: str
) -> Json:
    # A list of one object is small, and the only kind that the server cannot answer from a
    # snapshot of its cache.
    one = replace(selection, name=selection.name or "none", metadata_only=True)
    return await client.request(
        "GET",
        endpoint.path(one.namespace or DEFAULT_NAMESPACE),
        params={**_query(one), **query},
        accept=_accept(one, _METADATA_LIST),
    )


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
            with self._client.denials.noting(f"list {selection.kind.plural}"):
                cached = await _list_one(self._client, endpoint, selection, resourceVersion="0")
            objects, position = await list_selected(
                self._client, endpoint, selection, for_watch=True, turn=self._turn
            )
            self._absent = False
            yield Listed(objects, endpoint.version)
            del objects  # This frame lives for minutes, and the list may be large.
            # An older server lists from etcd, but its watch would replay what a restore undid.
            if version_of(cached) > int(position):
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
        if position is None or restores != self._restores:
            return
        if await _etcd_agrees(self._client, endpoint, self._selection, position):
            self._position = position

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
        query["labelSelector"] = label_selector(selection.labels)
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
