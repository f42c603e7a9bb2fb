"""Remembers what a tag or a checksum list stands for. Once a golden is imported, that stays."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from nodesmith.api.golden import GoldenImage, Resolution
from nodesmith.api.hints import hint
from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.oci import ImageAddress
from nodesmith.images.access import resolve_access
from nodesmith.images.tracking import FAILURES_TO_STALL, retry_delay
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import Pass


def recorded(golden: GoldenImage, volumes: Sequence[Volume]) -> Resolution | None:
    """The answer that it serves, or that one of its volumes was filled by."""
    known = (golden.resolved, *(volume.origin.resolved for volume in volumes if volume.filled))
    return next((each for each in known if each and each.answers(golden.spec)), None)


def moved(golden: GoldenImage, now: Resolution) -> Fault | None:
    """Says so if the server now names another image than the one that is recorded."""
    if golden.resolved is None or golden.resolved.content == now.content:
        return None
    return Fault(
        Reason.SOURCE_MOVED,
        f"{golden.spec.registry or 'its checksumURL'} has moved from {golden.resolved.digest} to "
        f"{now.digest}, and the imported image stays as it is",
        pin_advice("to take the new image"),
    )


def retagged(before: GoldenImage, golden: GoldenImage) -> Fault | None:
    """Says so if an edit changes only the tag in front of a digest, which has no effect."""
    if not (before.spec.registry and golden.spec.registry):
        return None
    old, new = map(ImageAddress.parse, (before.spec.registry, golden.spec.registry))
    if not (old.tag and new.tag and new.digest) or old.tag == new.tag or old.digest != new.digest:
        return None
    return Fault(
        Reason.SOURCE_MOVED,
        f"its tag changes from {old.tag} to {new.tag}, but its digest, which decides, stays",
        hint("to take the new tag's image, see --refresh in {}", "nodesmith", "pin", "--help"),
    )


def pin_advice(purpose: str) -> str:
    sentence = purpose + ", pin it (see {}) and apply the file with onChange: Replace"
    return hint(sentence, "nodesmith", "pin", "--help")


@dataclass(frozen=True)
class _Answer:
    depends_on: object
    result: Resolution | Fault
    tries: int
    good_until: float


class Resolver:
    """Asks for a controller, and no more often than a failed import is tried again."""

    def __init__(self) -> None:
        self._answers: dict[Key, _Answer] = {}

    def forget(self, golden: Key) -> None:
        self._answers.pop(golden, None)

    async def resolve(self, run: Pass, golden: GoldenImage, found: Sequence[Volume]) -> GoldenImage:
        known = recorded(golden, found)
        if known or not golden.spec.is_indirect:
            self.forget(golden.key)
            return golden.resolved_as(known)
        for volume in found:
            if (known := volume.origin.resolved) and known.answers(golden.spec):
                # The cure for a failing import may be a new push, so its answer is not kept.
                if volume.transfer and volume.transfer.failures and not volume.transfer.running:
                    with suppress(Fault):
                        known = await self._ask(run, golden)
                return golden.resolved_as(known)
        return golden.resolved_as(await self._ask(run, golden))

    async def _ask(self, run: Pass, golden: GoldenImage) -> Resolution:
        from nodesmith.images.lookup import ask  # most images need no HTTP client here

        access = await resolve_access(run, golden)
        depends_on, last = (golden.spec.question, access), self._answers.get(golden.key)
        if last is None or last.depends_on != depends_on or run.now >= last.good_until:
            tries = last.tries + 1 if last and last.depends_on == depends_on else 1
            try:
                found = await run.job("resolve", depends_on, partial(ask, golden, access))
                last = _Answer(depends_on, found, tries, run.now + retry_delay(None, tries))
            except Fault as fault:
                shown = fault.but(waiting=fault.waiting and tries < FAILURES_TO_STALL)
                last = _Answer(depends_on, shown, tries, run.now + retry_delay(fault, tries))
            self._answers[golden.key] = last
        run.again_in(last.good_until - run.now)
        if isinstance(last.result, Fault):
            raise last.result.but()
        return last.result
