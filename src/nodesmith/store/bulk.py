"""Many reads or writes, in few requests and a few at a time."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from nodesmith.api.kinds import Json, Key, Kind
from nodesmith.store.protocol import LIST_FROM, Forbidden, Selection, Store

REQUESTS_IN_FLIGHT = 8
_FRESH_SECONDS = 5

T = TypeVar("T")
Group = tuple[Kind, str]  # a kind in a namespace
# Each group's objects by name, or None if the caller may not list them.
Listings = Mapping[Group, Mapping[str, Json] | None]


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


async def list_each(store: Store, groups: AsyncIterable[Group]) -> Listings:
    """Lists each group as it comes. A failure of `groups` is raised before any of the store.

    A group that came long before the end is left out, since its list may lack someone's edit.
    """
    slots, clock = asyncio.Semaphore(REQUESTS_IN_FLIGHT), asyncio.get_running_loop().time
    lists: dict[Group, asyncio.Task[dict[str, Json] | None]] = {}
    came: dict[Group, float] = {}

    async def in_turn(group: Group) -> dict[str, Json] | None:
        async with slots:
            return await _by_name(store, group)

    try:
        async for group in groups:
            lists[group], came[group] = asyncio.create_task(in_turn(group)), clock()
        fresh = [group for group in lists if clock() - came[group] < _FRESH_SECONDS]
        return {group: await lists[group] for group in fresh}
    finally:
        for task in lists.values():
            task.cancel()
        await asyncio.gather(*lists.values(), return_exceptions=True)


async def _by_name(store: Store, group: Group) -> dict[str, Json] | None:
    kind, namespace = group
    try:
        listed = await store.list(Selection(kind, namespace or None))
    except Forbidden:
        return None
    return {obj["metadata"]["name"]: obj for obj in listed}


async def read_all(
    store: Store, keys: Iterable[Key], listings: Listings | None = None
) -> dict[Key, Json | None]:
    """None for an object that does not exist; no entry for one that the caller may not read.

    `listings` are groups that the caller has just listed.
    """
    groups: dict[Group, set[Key]] = defaultdict(set)
    for key in keys:
        groups[key.kind, key.namespace].add(key)
    known = dict(listings or {})
    live: dict[Key, Json | None] = {}
    singly: list[Key] = []

    async def read_group(group: Group) -> None:
        if group not in known and len(groups[group]) >= LIST_FROM:
            known[group] = await _by_name(store, group)
        if (found := known.pop(group, None)) is None:
            singly.extend(groups[group])
        else:
            live.update((key, found.get(key.name)) for key in groups[group])

    async def read_one(key: Key) -> None:
        with suppress(Forbidden):
            live[key] = await store.get(key)

    await for_each(groups, read_group)
    await for_each(singly, read_one)
    return live
