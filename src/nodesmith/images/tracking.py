"""Judges an unfinished transfer without flapping, by remembering what each retry erases."""

from collections.abc import Mapping
from dataclasses import dataclass

from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage
from nodesmith.api.hints import hint
from nodesmith.api.images import Failure, TransferStatus
from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_time, parse_time, to_seconds
from nodesmith.formats.redact import redact
from nodesmith.images.importer.source import ServerBusy
from nodesmith.images.volumes import Transfer

FAILURES_TO_STALL = 3
_QUICK_RETRY, _SLOW_RETRY, _SLOWEST_RETRY = 0.25, 10.0, 900.0


@dataclass(frozen=True)
class TransferReport:
    status: TransferStatus
    percent: int | None
    fault: Fault | None
    look_again_in: float | None  # when it would count as making no progress


def follow(
    owner: Key, before: TransferStatus | None, transfer: Transfer, timeout: str, now: float
) -> TransferReport:
    status = _remember(before, transfer, now)
    # The stored time is rounded down to a second.
    left = parse_time(status.last_progress_time) + 1 + to_seconds(timeout) - now
    timed = not transfer.in_process
    return TransferReport(
        status,
        None if transfer.percent is None else min(int(transfer.percent), 100),
        _judge(owner, status, transfer, timeout if timed and left <= 0 else None),
        left if timed and left > 0 else None,
    )


def forget_failures(status: TransferStatus, now: float) -> TransferStatus:
    """Forgets the failures so far, after a change that may have cured them."""
    fresh = {"overcome": status.failures, "failure": None, "last_progress_time": format_time(now)}
    return status.model_copy(update=fresh)


def taken_over(
    subject: GoldenImage | Disk, transfer: Transfer, inputs: Mapping[str, str]
) -> TransferStatus | None:
    """The record to go on from. A new process keeps the last one's failure, unless after an edit.

    It may end before its own try does, and the cause would be lost.
    """
    status, before = subject.status, subject.status.transfer
    same = (status.observed_generation, status.inputs) == (subject.metadata.generation, inputs)
    if before and before.failure and same and transfer.in_process and before.id != transfer.id:
        return before.model_copy(update={"id": transfer.id, "failures": 0, "overcome": 0})
    return before


def retry_delay(fault: Fault | None, failures: int) -> float:
    """The seconds before the next try of our own."""
    asked = fault.seconds if isinstance(fault, ServerBusy) else 0
    if fault and fault.waiting and failures < FAILURES_TO_STALL:
        return max(_QUICK_RETRY * failures, asked)
    return max(min(_SLOW_RETRY * (1 << min(failures - 1, 10)), _SLOWEST_RETRY), asked)


def starting_over() -> Fault:
    """The wait for a discarded volume to go, whose failure must not pass for the new spec's."""
    return Fault(
        Reason.PROVISIONING, "discarding an unfinished volume, to start over", waiting=True
    )


def _remember(before: TransferStatus | None, transfer: Transfer, now: float) -> TransferStatus:
    """Updates the record. A failure is forgotten only when a try gets further than any before."""
    if before is None or before.id != transfer.id:
        before = TransferStatus(id=transfer.id, last_progress_time=format_time(now))
    failures = max(transfer.failures, before.failures)
    further = transfer.done > before.furthest
    overcome, failure = before.overcome, before.failure
    if further and transfer.running and failures == before.failures:
        overcome, failure = failures, None
    elif transfer.failure and failures > overcome:
        fault = transfer.failure
        failure = Failure(
            reason=fault.reason,
            message=redact(fault.message),
            seen=redact(fault.seen),
            fix=redact(fault.fix),
            server=fault.server or None,
            transient=fault.waiting,
        )
    moved = further or (transfer.stage != before.stage and failures == overcome)
    return TransferStatus(
        id=transfer.id,
        stage=transfer.stage,
        furthest=max(transfer.done, before.furthest),
        last_progress_time=format_time(now) if moved else before.last_progress_time,
        failures=failures,
        overcome=overcome,
        failure=failure,
    )


def _judge(
    owner: Key, status: TransferStatus, transfer: Transfer, overdue: str | None
) -> Fault | None:
    """What is wrong, if anything. `overdue` is the stall timeout, once that has passed."""
    if transfer.obstacle and not transfer.obstacle.waiting:
        return transfer.obstacle
    in_a_row = status.failures - status.overcome
    if failure := status.failure:
        patient = failure.transient and in_a_row < FAILURES_TO_STALL and not overdue
        known = failure.reason in set(Reason)  # a newer release may have written it
        reason = Reason(failure.reason) if known else Reason.IMPORT_FAILED
        # Release 0.1.0 stored only the message.
        seen, fix = failure.seen or failure.message, failure.fix or ""
        if not in_a_row:  # it was an earlier process that failed
            seen, patient = f"trying again after this: {seen}", True
        return Fault(reason, seen, fix, waiting=patient, server=failure.server or "")
    if in_a_row >= FAILURES_TO_STALL:
        erased = "it keeps restarting, and the restart has erased its error message"
        return Fault(
            Reason.IMPORT_FAILED, erased, hint("{} can find it", "nodesmith", "why", owner)
        )
    if overdue:
        stuck = f"no progress for {overdue} at {transfer.stage}"
        if transfer.obstacle:
            return Fault(
                Reason.NO_PROGRESS, f"{stuck}: {transfer.obstacle.seen}", transfer.obstacle.fix
            )
        fix = hint("see {}, or raise stallTimeout if it is only slow", "nodesmith", "why", owner)
        return Fault(Reason.NO_PROGRESS, stuck, fix)
    return None
