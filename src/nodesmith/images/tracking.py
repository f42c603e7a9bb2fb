"""Judges an unfinished transfer without flapping, by remembering what each retry erases."""

from dataclasses import dataclass

from nodesmith.api.images import Failure, TransferStatus
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_time, parse_time, to_seconds
from nodesmith.formats.redact import redact
from nodesmith.images.volumes import Transfer

FAILURES_TO_STALL = 3


@dataclass(frozen=True)
class Followed:
    memory: TransferStatus
    percent: int | None
    fault: Fault | None
    look_again_in: float | None  # when it would count as making no progress


def follow(before: TransferStatus | None, seen: Transfer, timeout: str, now: float) -> Followed:
    memory = _remember(before, seen, now)
    # The stored time is rounded down to a second.
    left = parse_time(memory.last_progress_time) + 1 + to_seconds(timeout) - now
    timed = not seen.in_process
    return Followed(
        memory,
        None if seen.percent is None else min(int(seen.percent), 100),
        _judge(memory, seen, timeout if timed and left <= 0 else None),
        left if timed and left > 0 else None,
    )


def give_another_chance(memory: TransferStatus, now: float) -> TransferStatus:
    """After a change that may have cured it, only a later failure counts."""
    fresh = {"overcome": memory.failures, "failure": None, "last_progress_time": format_time(now)}
    return memory.model_copy(update=fresh)


def starting_over() -> Fault:
    """Until a discarded volume is gone, its old failure must not pass for the new spec's."""
    return Fault(
        Reason.PROVISIONING, "discarding an unfinished volume, to start over", waiting=True
    )


def _remember(before: TransferStatus | None, seen: Transfer, now: float) -> TransferStatus:
    """A failure is forgotten only when a later try gets further than any did before."""
    if before is None or before.id != seen.id:
        before = TransferStatus(id=seen.id, last_progress_time=format_time(now))
    failures = max(seen.failures, before.failures)
    further = seen.done > before.furthest
    overcome, failure = before.overcome, before.failure
    if further and seen.running and failures == before.failures:
        overcome, failure = failures, None
    elif seen.failure and failures > overcome:
        fault = seen.failure
        failure = Failure(
            reason=fault.reason, message=redact(fault.message), transient=fault.waiting
        )
    moved = further or (seen.stage != before.stage and failures == overcome)
    return TransferStatus(
        id=seen.id,
        stage=seen.stage,
        furthest=max(seen.done, before.furthest),
        last_progress_time=format_time(now) if moved else before.last_progress_time,
        failures=failures,
        overcome=overcome,
        failure=failure,
    )


def _judge(memory: TransferStatus, seen: Transfer, overdue: str | None) -> Fault | None:
    """None while all is well. `overdue` is the stall timeout, once that has passed."""
    if seen.obstacle and not seen.obstacle.waiting:
        return seen.obstacle
    in_a_row = memory.failures - memory.overcome
    if failure := memory.failure:
        patient = failure.transient and in_a_row < FAILURES_TO_STALL and not overdue
        known = failure.reason in set(Reason)  # a newer release may have written it
        reason = Reason(failure.reason) if known else Reason.IMPORT_FAILED
        return Fault(reason, failure.message, waiting=patient)
    if in_a_row >= FAILURES_TO_STALL:
        message = "it keeps restarting, and its error has been erased; nodesmith why can find it"
        return Fault(Reason.IMPORT_FAILED, message)
    if overdue:
        cause = seen.obstacle and f": {seen.obstacle.message}"
        fix = "; see nodesmith why, or raise stallTimeout if it is only slow"
        return Fault(Reason.NO_PROGRESS, f"no progress for {overdue} at {seen.stage}{cause or fix}")
    return None
