from typing import TYPE_CHECKING

import click

from nodesmith.api.kinds import NODE_POOL, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.cli.options import output_option, parse_keys, target_options, timeout_option
from nodesmith.cli.output import note, show, show_data, show_table
from nodesmith.cli.target import Target
from nodesmith.formats.terminal import printable
from nodesmith.store.protocol import NotFound, Store

if TYPE_CHECKING:
    from nodesmith.api.nodepool import NodePool

# Not `apply`'s, which would take the fields back, and not kubectl's, which Flux takes over.
_MANAGER = "nodesmith-rollout"
_HOLDS = (Reason.PAUSED, Reason.WAITING_FOR_WINDOW, Reason.WAITING_FOR_STAGE, Reason.WOULD_BREAK)

_pool_argument = click.argument("pool", nargs=-1, required=True, metavar="nodepool/NAME")


@click.group("rollout")
def command() -> None:
    """List, undo, pause or resume a pool's rollouts.

    A rollout brings a new revision, which is one version of a pool's merged config, to the pool's
    machines.

    \b
    Example:
      nodesmith rollout undo nodepool/workers --cluster
    """


@command.command("history")
@_pool_argument
@output_option
@target_options(archive=True)
async def history(pool: tuple[str, ...], output: str | None, target: Target) -> None:
    """List the revisions that a pool keeps, newest first.

    Each line says when the revision's rollout started and how it ended. The pool's
    spec.rollout.historyLimit sets how many are kept.

    \b
    Example:
      nodesmith rollout history nodepool/workers
    """
    key = _key(pool, target)
    async with target.open() as store:
        live = await _read(store, key)
    items = _history(live)
    if output:
        show_data({"items": items}, output)
    elif items:
        columns = ("revision", "result", "startedAt", "goodAt")
        rows = [
            [*(item.get(name, "-") for name in columns), "pinned" if item["pinned"] else ""]
            for item in items
        ]
        show_table(("REVISION", "RESULT", "STARTED", "GOOD", ""), rows)
    else:
        note(f"{key} has rolled nothing out yet")


@command.command("undo")
@_pool_argument
@click.option(
    "--to",
    metavar="REVISION",
    help="Return to this revision from the pool's history.  [default: the previous good one]",
)
@timeout_option
@target_options()
async def undo(pool: tuple[str, ...], to: str | None, timeout: float, target: Target) -> None:
    """Return a pool to an earlier revision, and keep it there.

    It sets the pool's spec.rollout.pin, and ends a pause. While it is pinned, the pool ignores
    changes to its layers. Correct the layers, and then run `nodesmith rollout resume`.

    \b
    Examples:
      nodesmith rollout undo nodepool/workers
      nodesmith rollout undo nodepool/workers --to rendered-workers-59c192fcf2
    """
    key = _key(pool, target)
    async with target.open() as store:
        live = await _read(store, key)
        kept = [item["revision"] for item in _history(live)]
        revision = to or await _previous_good(store, target, live)
        if revision not in kept:
            fix = f"use one of {', '.join(kept)}" if kept else "it has rolled nothing out yet"
            raise NotFound(f"{key} keeps no revision {revision}", fix)
        await _edit(store, key, {"pin": revision, "paused": None})
        show(f"{key} pinned to {printable(revision)}")
        await _carry_out(store, target, key, timeout)


@command.command("pause")
@_pool_argument
@timeout_option
@target_options()
async def pause(pool: tuple[str, ...], timeout: float, target: Target) -> None:
    """Stop a pool's rollout where it is, and hold back later changes.

    It sets the pool's spec.rollout.paused. To go on, run `nodesmith rollout resume`.

    \b
    Example:
      nodesmith rollout pause nodepool/workers
    """
    key = _key(pool, target)
    async with target.open() as store:
        was_paused = _settings(await _get(store, key)).get("paused")
        await _edit(store, key, {"paused": True})
        show(f"{key} {'is already paused' if was_paused else 'paused'}")
        await _carry_out(store, target, key, timeout)


@command.command("resume")
@_pool_argument
@timeout_option
@target_options()
async def resume(pool: tuple[str, ...], timeout: float, target: Target) -> None:
    """Let a paused or pinned pool follow its layers again.

    It clears the pool's spec.rollout.paused and spec.rollout.pin, so any change that was held back
    starts to roll out.

    \b
    Example:
      nodesmith rollout resume nodepool/workers
    """
    key = _key(pool, target)
    async with target.open() as store:
        settings = _settings(await _get(store, key))
        if settings.get("paused") or settings.get("pin"):
            await _edit(store, key, {"pin": None, "paused": None})
            show(f"{key} resumed")
        else:
            show(f"{key} is neither paused nor pinned")
        await _carry_out(store, target, key, timeout)


def _key(words: tuple[str, ...], target: Target) -> Key:
    key, *more = parse_keys(words, target.namespace, [NODE_POOL])
    if more:
        raise click.UsageError("Name one pool, such as nodepool/workers.")
    return key


async def _get(store: Store, key: Key) -> Json:
    if (obj := await store.get(key)) is None:
        raise NotFound(
            f"{key} does not exist in namespace {key.namespace}", "check the name and -n"
        )
    return obj


async def _read(store: Store, key: Key) -> "NodePool":
    from nodesmith.api.nodepool import NodePool

    return NodePool.parse(await _get(store, key))


def _settings(pool: Json) -> Json:
    """Reads them raw, so that a pool with an invalid spec can be paused and resumed."""
    return pool["spec"].get("rollout") or {}


def _history(pool: "NodePool") -> list[Json]:
    """Lists the kept revisions. A pool that has not changed since release 0.1.0 has only one."""
    status, pin = pool.status, pool.spec.rollout.pin
    only = [{"revision": status.revision}] if status.revision and status.updated else []
    items = [entry.to_json() for entry in status.history] or only
    return [item | {"pinned": item["revision"] == pin} for item in items]


async def _previous_good(store: Store, target: Target, pool: "NodePool") -> str:
    from nodesmith.api.history import undo_target
    from nodesmith.explain.settling import Settling

    (seen,) = await Settling(store, [pool.key], target.install_namespace, {}).look()
    stays = _change_is_kept_off(pool, unread=isinstance(seen.verdict, Fault))
    if earlier := undo_target(pool.status, newest_stays=stays):
        return earlier.revision
    fix = "revert the layers instead; spec.rollout.historyLimit sets how many are kept"
    raise NotFound(f"{pool.key} keeps no earlier revision that was good", fix)


def _change_is_kept_off(pool: "NodePool", *, unread: bool) -> bool:
    """Whether the change to undo has yet to begin, or was rolled back, and so is not the newest.

    `unread` says that an input has been edited since the pool's status was written.
    """
    status, ready = pool.status, pool.status.condition("Ready")
    if not status.history or pool.spec.rollout.pin:
        return False
    newest, cause = status.history[0], status.cause
    # A Talos pool's next revision may differ only in its VM, which status.revision does not show.
    waits = ready is not None and ready.reason in _HOLDS
    # Nor does it show an edit that cannot be rendered, for which no machine is to blame.
    faulty = cause is not None and (cause.subject in status.inputs or status.ready == status.wanted)
    held = newest.result == "Good" and (unread or waits or faulty)
    return held or status.rolled_back is not None or status.revision != newest.config


async def _edit(store: Store, key: Key, settings: Json) -> None:
    note(f"Editing {printable(store.description)}")
    await store.patch(key, {"spec": {"rollout": settings}}, manager=_MANAGER)


async def _carry_out(store: Store, target: Target, key: Key, timeout: float) -> None:
    """Runs a local store's controllers if nobody else does, and then shows where the pool is."""
    from nodesmith.api.conditions import health
    from nodesmith.cli.waiting import run_until_idle

    if await run_until_idle(store, target, timeout):
        _, reason, message = health(await _get(store, key))
        note(printable(f"{reason}: {message}"))
