"""Chooses the revision that a pool rolls out: the one its layers give, or a kept one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic

from nodesmith.api.conditions import named_key
from nodesmith.api.hints import hint
from nodesmith.api.history import KeptRevision
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.pools.answers import Approach
from nodesmith.pools.driver import Pending, R
from nodesmith.pools.rollout.history import name_in, return_to

# Reads a kept revision, given the layers' one if that can be rendered.
Recall = Callable[[KeptRevision, R | None], Awaitable[R]]


@dataclass(frozen=True)
class RevisionChoice(Generic[R]):
    rendered: R  # the revision to roll out
    entry: KeptRevision  # its entry in the history
    latest: str | None  # the name of the layers' revision, if they can be rendered
    good: R | None  # the last good revision, less any trust that was withdrawn since
    override: Fault | None  # the pin or roll-back that keeps the pool off its layers' revision
    withdraws_trust: bool  # it distrusts a root that the last good revision does not
    returning: bool  # to a pinned revision or the last good one, which has no canary or soak

    def needs_canaries(self, pool: NodePool) -> bool:
        """Whether the revision has yet to pass the pool's canaries, if it has any."""
        soak = pool.status.soak
        return not (
            self.returning or (soak and soak.revision == self.entry.revision and soak.passed)
        )

    def is_urgent(self, pending: Pending | None) -> bool:
        """Whether it withdraws trust from a machine that can take it, so that nothing may delay it.

        One silent host keeps the last good revision old, and must not make each later edit urgent.
        """
        return self.withdraws_trust and not (pending and pending.trust_is_withdrawn)

    def approach(
        self, pool: NodePool, pending: Pending | None, canaries: tuple[str, ...] = ()
    ) -> Approach:
        """Tells `plan` how the change would go out."""
        soaks = self.needs_canaries(pool) and not self.is_urgent(pending)
        return Approach(
            self.override,
            self.returning,
            may_wait=pending is not None and not self.is_urgent(pending),
            disruptive=pending is not None and pending.disruptive,
            configs=pending.configs if pending else (),
            canaries=canaries,
            soak=pool.spec.rollout.soak if soaks else None,
        )


async def choose_revision(
    recall: Recall[R], pool: NodePool, latest: R | Fault
) -> RevisionChoice[R]:
    """Chooses between `latest`, which the layers gave, and a pinned or rolled-back revision.

    If the layers gave a fault, that is raised, unless the pool is pinned. It then takes a history
    to tell which trust was withdrawn since, and a backup may leave that out.
    """
    history = pool.status.history
    rendered = None if isinstance(latest, Fault) else latest
    name = name_in(history, rendered.entry).revision if rendered else None
    good, withdraws = await last_good(recall, pool, rendered)
    kept, pin, override = return_to(pool, name), pool.spec.rollout.pin, None
    if rendered and pin == name and history and history[0].revision != pin:
        with suppress(Fault):  # the layers give the pin again, but a root was withdrawn since
            same = name_in(history, rendered.entry)
            kept = same if (await recall(same, rendered)).entry.config != same.config else None
    if kept and (pin or good) and (rendered or history):
        chosen = await recall(kept, rendered)
        # Where the layers only withdraw trust, going back leads to the same revision.
        if name_in(history, chosen.entry).revision != name:
            override = _override(pool, latest if isinstance(latest, Fault) else name)
        withdraws = withdraws and chosen.entry.config != kept.config
    elif isinstance(latest, Fault):
        raise latest
    else:
        chosen = latest
    entry = name_in(history, chosen.entry)
    returning = bool(override or pin) or entry.revision == pool.status.last_good_revision
    return RevisionChoice(chosen, entry, name, good, override, withdraws, returning)


async def last_good(recall: Recall[R], pool: NodePool, latest: R | None) -> tuple[R | None, bool]:
    """Recalls the last good revision if it can go out, and tells if trust was withdrawn since."""
    kept = pool.status.kept(pool.status.last_good_revision)
    if kept is None:
        return None, False
    if latest and name_in(pool.status.history, latest.entry).revision == kept.revision:
        return latest, False
    try:
        good = await recall(kept, latest)
    except Fault:
        return None, False
    return good, good.entry.config != kept.config


def _override(pool: NodePool, latest: str | Fault | None) -> Fault:
    """Says why the pool is not on its layers' revision, and how to get it there."""
    failed, pin = pool.status.rolled_back, pool.spec.rollout.pin
    if failed and not pin:
        cause = failed.cause
        return Fault(
            Reason.ROLLED_BACK,
            f"{failed.revision} failed with {cause.reason}, and was rolled back: {cause.seen}",
            f"{cause.fix or 'correct the layers'}. Any edit of the layers starts a new rollout, "
            "and spec.rollout.onFailure: Halt tries this one again",
            subject=named_key(cause.subject),
        )
    layers = (
        f"cannot be rendered ({latest.reason})" if isinstance(latest, Fault) else f"give {latest}"
    )
    rest = "without the roots withdrawn since" if latest == pin else f"while its layers {layers}"
    return Fault(
        Reason.PINNED,
        f"spec.rollout.pin keeps the pool on {pin}, {rest}",
        hint("once the layers are correct, run {}", "nodesmith", "rollout", "resume", pool.key),
    )
