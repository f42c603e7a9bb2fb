"""Stores a change, and tells what became of each object."""

import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from nodesmith.api.hints import hint, install_hint
from nodesmith.api.kinds import NODE_POOL, Json, Key
from nodesmith.api.reasons import Fault
from nodesmith.cli.output import note, warn, warn_unseen
from nodesmith.cli.reading import PendingManifests
from nodesmith.cli.target import Target
from nodesmith.formats.field_paths import field_path
from nodesmith.formats.terminal import printable, some
from nodesmith.manifests.provenance import dropped, marked, to_prune
from nodesmith.manifests.replacement import as_declared
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.selection import FileSelection
from nodesmith.store.applied import CLI_MANAGER, has_path
from nodesmith.store.bulk import Group, Listings, list_each, read_all
from nodesmith.store.kube.ownership import left_by_others
from nodesmith.store.protocol import NotServed, Store, StoreError
from nodesmith.store.sqlite.store import SqliteStore

_MOST_LINES = 40


@asynccontextmanager
async def open_for_change(
    target: Target, pending: PendingManifests
) -> AsyncIterator[tuple[Store, Listings]]:
    """Opens the store, and lists what the files will be compared with while they are still read.

    A problem in the files is raised before any of the store.
    """
    async with AsyncExitStack() as stack:
        try:
            # A terminal serves sops and our question in turn. Nobody should sign in for bad files.
            if sys.stdin.isatty() or (target.is_cluster and target.connection.login.plugin):
                await pending.wait()
            store = await stack.enter_async_context(target.open(create=True))
        except StoreError:
            await pending.wait()
            raise

        async def groups() -> AsyncIterator[Group]:
            async for group in pending.large_groups():
                yield group
            note(f"Applying to {printable(store.description)}")  # before a slow server answers

        yield store, await list_each(store, groups())


async def store_change(
    store: Store,
    target: Target,
    manifests: Manifests,
    selection: FileSelection,
    listings: Listings,
    *,
    prune: bool,
    ask: bool,
) -> tuple[list[Json], dict[Key, Json]]:
    """Stores the change, prints what became of each object, and returns that as data.

    It also returns what it stored, in the form that tells of a later replacement.
    """
    if not await store.served_version(NODE_POOL):
        raise NotServed(
            f"nodesmith is not installed in {store.description}",
            install_hint(target.install_namespace),
        )
    deletions: list[Key] = []
    if prune:
        left, unseen = await dropped(store, manifests, selection, target.given_namespace)
        deletions = to_prune(left)
        warn_unseen(unseen)
    if ask and sys.stdin.isatty() and sys.stderr.isatty():
        from nodesmith.cli.plans import confirm_disruption

        await confirm_disruption(store, target, manifests.objects, deletions)
    elif deletions:
        from nodesmith.cli.deleting import tell_of_releases

        await tell_of_releases(store, target, manifests.objects, deletions)
    before = await read_all(store, map(Key.of, manifests.objects), listings)
    objects = marked(store, manifests, before)
    after = await store.apply_all(objects, manager=CLI_MANAGER, live=before)
    for key in deletions:
        await store.delete(key)
    results = {Key.of(obj): _result(before.get(Key.of(obj)), obj) for obj in after}
    results |= dict.fromkeys(deletions, "pruned")
    _print_results(results)
    await _warn_of_idle_pools(store, objects)
    declared = list(zip(objects, after, strict=True))
    for obj, stored in declared:
        _warn_if_not_as_declared(obj, stored)
    return (
        [key.to_json() | {"result": result} for key, result in results.items()],
        {Key.of(stored): as_declared(obj, stored) for obj, stored in declared},
    )


def _warn_if_not_as_declared(obj: Json, stored: Json) -> None:
    if "deletionTimestamp" in stored["metadata"]:
        warn(f"{Key.of(obj)} is being deleted, which this does not stop; apply it again afterwards")
    if not (left := left_by_others(obj, stored, CLI_MANAGER)):
        return
    from nodesmith.api.models import MODELS

    key = Key.of(obj)
    content = stored
    if key.kind in MODELS:
        with suppress(Fault):  # The server counts the defaults that it fills in as the writer's.
            content = MODELS[key.kind].parse(stored).canonical()
    if kept := [path for path in left if len(path) > 1 and has_path(content, path)]:
        fields, writers = (
            some(list(map(field_path, kept))),
            some(sorted({left[path] for path in kept})),
        )
        fix = hint("remove what is unwanted with {}", "kubectl", "edit", key, "-n", key.namespace)
        warn(f"{key} keeps {fields}, which is not in the files but was set by {writers}; {fix}")


async def _warn_of_idle_pools(store: Store, objects: list[Json]) -> None:
    """Warns of pools whose members are of a kind that a local store does not have."""
    pools = [obj for obj in objects if Key.of(obj).kind == NODE_POOL]
    if not (pools and isinstance(store, SqliteStore)):
        return
    from nodesmith.pools.driver import DRIVERS

    fields = {name for name, one in DRIVERS.items() if not await store.served_version(one.member)}
    if idle := [str(Key.of(pool)) for pool in pools if fields & pool["spec"].keys()]:
        warn(
            f"{store.description} makes no machines, and only renders {some(idle)}; "
            "apply with --cluster to make them"
        )


def _result(before: Json | None, after: Json) -> str:
    if before is None:
        return "created"
    same = before["metadata"]["resourceVersion"] == after["metadata"]["resourceVersion"]
    return "unchanged" if same else "configured"


def _print_results(results: dict[Key, str]) -> None:
    several = len({key.namespace for key in results}) > 1
    changed = [
        f"  {key} {result}" + (f" in {key.namespace}" if several else "")
        for key, result in results.items()
        if result != "unchanged"
    ]
    totals = ", ".join(f"{times} {result}" for result, times in Counter(results.values()).items())
    listed = changed if len(changed) <= _MOST_LINES else []
    note("\n".join(listed if len(listed) == len(results) else [*listed, f"  {totals}"]))
