"""Which revisions a pool keeps, and which of them it goes back to."""

from collections.abc import Sequence
from typing import Literal

from nodesmith.api.history import KeptRevision, RolloutStatus
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision_names import variant_name
from nodesmith.api.rollout import Rollout
from nodesmith.formats.digest import short_digest
from nodesmith.formats.duration import format_time

Result = Literal["RollingOut", "Good", "Failed"]

_DEFAULT_LIMIT = 5


def history_limit(settings: Rollout) -> int:
    """Counts the earlier revisions to keep. A pool that steers no rollout keeps none."""
    if settings.history_limit is not None:
        return settings.history_limit
    steering = settings.canary, settings.soak, settings.windows, settings.on_failure, settings.pin
    return _DEFAULT_LIMIT if any(steering) else 0


def name_in(history: Sequence[KeptRevision], entry: KeptRevision) -> KeptRevision:
    """Gives what was rendered its name. Another VM or disk may come with the same config."""
    for kept in history:
        if _identity(kept) == _identity(entry):
            return kept.model_copy(update={"talos": entry.talos})
    if all(kept.revision != entry.revision for kept in history):
        return entry
    name = variant_name(entry.config, short_digest(_identity(entry)))
    return entry.model_copy(update={"revision": name, "rendered_config": entry.config})


def _identity(entry: KeptRevision) -> list[str]:
    if not (built := entry.talos):
        return [entry.config]
    return [entry.config, built.config_template, built.machine_template, built.kubernetes_version]


def return_to(pool: NodePool, latest: str | None) -> KeptRevision | None:
    """Finds the kept revision that the pool runs in the place of `latest`, its layers' one."""
    settings, status = pool.spec.rollout, pool.status
    if settings.pin and settings.pin != latest:
        # A pool that was restored without its status may still have the revision.
        return status.kept(settings.pin) or KeptRevision(revision=settings.pin)
    failed = status.rolled_back
    if (
        not settings.pin
        and settings.on_failure == "RollBack"
        and failed
        and failed.revision == latest
    ):
        return status.kept(status.last_good_revision)
    return None


def not_kept(pool: NodePool, revision: str) -> Fault:
    names = [entry.revision for entry in pool.status.history if entry.revision != revision]
    return Fault(
        Reason.INPUT_MISSING,
        f"the pool keeps no revision {revision}",
        f"set spec.rollout.pin to one of {', '.join(names)}, or remove it"
        if names
        else "remove spec.rollout.pin",
    )


def newer_than(history: Sequence[KeptRevision], entry: KeptRevision) -> Sequence[KeptRevision]:
    names = [kept.revision for kept in history]
    return history[: names.index(entry.revision)] if entry.revision in names else history


def record(
    status: RolloutStatus, entry: KeptRevision, result: Result, settings: Rollout, now: float
) -> RolloutStatus:
    """Puts the revision that is going out first, and drops what is over the limit."""
    history, good = status.history, status.last_good_revision
    if not history or history[0].revision != entry.revision:
        entry = entry.model_copy(update={"started_at": format_time(now), "result": "RollingOut"})
    if result == "Good":
        good = entry.revision
        if entry.result != "Good":
            entry = entry.model_copy(update={"result": result, "good_at": format_time(now)})
    elif result == "Failed":
        entry = entry.model_copy(update={"result": result})
    earlier = [
        kept.model_copy(update={"result": "Superseded"}) if kept.result == "RollingOut" else kept
        for kept in history
        if kept.revision != entry.revision
    ]
    # A revision that was rolled back keeps its name, or its config with another VM would take it.
    failed = status.rolled_back and status.rolled_back.revision
    limit, needed = history_limit(settings), (good, settings.pin, failed)
    earlier = [kept for n, kept in enumerate(earlier) if n < limit or kept.revision in needed]
    return status.model_copy(update={"history": [entry, *earlier], "last_good_revision": good})
