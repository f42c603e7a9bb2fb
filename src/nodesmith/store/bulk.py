"""Many reads or writes, in few requests and a few at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.store.protocol import Forbidden, Selection, Store

REQUESTS_IN_FLIGHT = 8
# From this many objects of a kind in a namespace, one list is cheaper than a get for each.
_LIST_FROM = 10

T = TypeVar("T")


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[None]]) -> None:
    """The first failure stops the rest."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(REQUESTS_IN_FLIGHT):
                tasks.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def read_all(store: Store, keys: Iterable[Key]) -> dict[Key, Json | None]:
    """None for an object that does not exist; no entry for one that the caller may not read."""
    groups: dict[tuple[Kind, str], set[Key]] = defaultdict(set)
    for key in keys:
        groups[key.kind, key.namespace].add(key)
    live: dict[Key, Json | None] = {}
    singly: list[Key] = []

    async def read_group(group: set[Key]) -> None:
        kind, namespace, _ = next(iter(group))
        if len(group) >= _LIST_FROM:
            with suppress(Forbidden):
                listed = await store.list(Selection(kind, namespace or None))
                found = {obj["metadata"]["name"]: obj for obj in listed}
                live.update((key, found.get(key.name)) for key in group)
                return
        singly.extend(group)

    async def read_one(key: Key) -> None:
        with suppress(Forbidden):
            live[key] = await store.get(key)

    await for_each(groups.values(), read_group)
    await for_each(singly, read_one)
    return live
