"""Says what a deletion takes with it, and asks first where there is someone to ask."""

import sys
from collections.abc import Mapping, Sequence

from nodesmith.api.deletion import Deleted
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    DISK,
    GOLDEN_IMAGE,
    IMAGE_CATALOG,
    NODE_POOL,
    ROLLOUT_POLICY,
    TRUST_BUNDLE,
    Json,
    Key,
)
from nodesmith.cli.output import note
from nodesmith.cli.questions import confirm
from nodesmith.cli.target import Target
from nodesmith.formats.terminal import count, printable, some
from nodesmith.store.protocol import Selection, Store

_QUESTION = "Delete this?"


async def confirm_deletion(
    store: Store, target: Target, objects: Mapping[Key, Json], *, ask: bool
) -> None:
    """Ends the command if the answer is no. Without a terminal it only tells."""
    told = {key: text for key, obj in objects.items() if (text := await _effect(store, key, obj))}
    for key, text in told.items():
        _tell(key, text)
    await tell_of_releases(store, target, [], list(objects))
    if not (ask and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    if told:
        await confirm(_QUESTION)
    if inputs := [key for key in objects if key not in told]:  # machines may depend on them
        from nodesmith.cli.plans import confirm_disruption

        await confirm_disruption(store, target, [], inputs, _QUESTION)


async def tell_of_releases(
    store: Store, target: Target, applied: Sequence[Json], deletions: Sequence[Key]
) -> None:
    """Names the pools that will go ahead once the stage that they wait for is deleted."""
    if not any(key.kind in (NODE_POOL, ROLLOUT_POLICY) for key in deletions):
        return
    from nodesmith.explain.limited_reader import LimitedReader
    from nodesmith.explain.plan.comparison import Comparison
    from nodesmith.explain.plan.releases import released_pools

    reader = LimitedReader(store, target.install_namespace)
    for remark in await released_pools(await Comparison.of(reader, applied, deletions)):
        _tell(remark.key, remark.fault.message)


def _tell(key: Key, text: str) -> None:
    note(printable(f"  {key}: {text}"))


def what_stays(key: Key, obj: Json) -> str:
    """The words that follow "deleted"."""
    volume = _volume(obj)
    if key.kind != DISK or not volume or Deleted.parse(obj).spec.deletes:
        return ""
    return f"; its volume {printable(volume)} stays, and a new Disk of that name will reuse it"


def _volume(obj: Json) -> str | None:
    status = obj.get("status") or {}
    return status.get("path") or status.get("claimName") or None


async def _effect(store: Store, key: Key, obj: Json) -> str | None:
    deletes, status = Deleted.parse(obj).spec.deletes, obj.get("status") or {}
    if key.kind == NODE_POOL and status.get("wanted"):
        machines = count(status["wanted"], "machine")
        if deletes:
            return f"{machines} will be deleted with it"
        return f"{machines} will keep the present config, and get no more changes"
    if key.kind == TRUST_BUNDLE and (users := status.get("users")):
        return (
            f"it has {count(users, 'user')} among pools and images; "
            "those that still name it will stall, and nodes will keep its CAs"
        )
    if key.kind == DISK and (volume := _volume(obj)):
        if deletes:
            return f"its volume {volume} will be deleted, with all its data"
        return f"its volume {volume} will stay"
    if key.kind in (IMAGE_CATALOG, GOLDEN_IMAGE) and deletes:
        of_catalog = Selection(GOLDEN_IMAGE, key.namespace, {CATALOG_LABEL: key.name})
        goldens = [obj] if key.kind == GOLDEN_IMAGE else await store.list(of_catalog)
        if names := [Key.of(golden).name for golden in goldens if _volume(golden)]:
            return f"the volumes of {count(len(names), 'image')} will be deleted ({some(names)})"
    return None
