"""Makes a Disk's volume once, and from then on only grows it."""

from dataclasses import replace
from typing import NoReturn

from nodesmith.api.deletion import Deleted
from nodesmith.api.disk import Disk
from nodesmith.api.images import VolumeStatus
from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_quantity, to_bytes
from nodesmith.images.backend import DiskVolumes
from nodesmith.images.drift import VolumeAction, decide_disk, with_record
from nodesmith.images.tracking import follow, starting_over, taken_over
from nodesmith.images.use import GOLDEN_INPUTS, source_of
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import FinalizingController, Pass
from nodesmith.runtime.outcome import Outcome, ready
from nodesmith.store.protocol import Conflict
from nodesmith.store.reader import LiveReader

_NO_ORIGIN = "its record was lost, so nothing shows which image it was made from"


class DiskController(FinalizingController[Disk]):
    subject = Disk

    def __init__(self, volumes: DiskVolumes) -> None:
        self._volumes = volumes
        self.inputs = (*GOLDEN_INPUTS, *volumes.inputs)
        self.outputs = volumes.outputs

    async def reconcile(self, subject: Disk, run: Pass) -> Outcome | None:
        await run.set_finalizer(subject, present=subject.spec.deletion_policy == "Delete")
        if self._volumes.look_again_in:
            run.again_in(self._volumes.look_again_in)
        try:
            outcome = _report(subject, await self._provide(subject, run), run)
        except Fault as fault:
            outcome = Outcome.of(fault)
        if outcome.cause is None:
            return outcome
        return replace(outcome, message=f"disk {subject.name}: {outcome.message}")

    async def finalize(self, subject: Deleted, run: Pass) -> None:
        if subject.spec.deletes:
            volume = await self._volumes.observe(run, subject.key)
            if volume and volume.owner:
                await self._volumes.remove(run, volume)
        await run.set_finalizer(subject, present=False)

    async def forget(self, key: Key, run: Pass) -> None:
        await self._volumes.release(key)

    async def close(self) -> None:
        await self._volumes.release()

    async def _provide(self, disk: Disk, run: Pass) -> Volume:
        volume = await self._volumes.observe(run, disk.key)
        if volume and volume.record_lost:  # at once, while status still knows what it said
            await self._volumes.record(with_record(disk, volume))
        decision = decide_disk(disk, volume)
        if decision.discard:
            await self._start_over(disk, *decision.discard, run=run)
        if decision.serving is None:
            return await self._create(disk, decision.pending, run)
        if decision.action is VolumeAction.GROW and disk.spec.storage:
            await self._volumes.grow(run, decision.serving, to_bytes(disk.spec.storage))
            grown = await self._volumes.observe(run, disk.key) or decision.serving
            decide_disk(disk, grown)  # It raises if the volume was damaged meanwhile.
            return grown
        return decision.serving

    async def _create(self, disk: Disk, started: Volume | None, run: Pass) -> Volume:
        source = await source_of(run, disk)
        # A disk is made once, so it had better be of the image that its author has just named.
        if source and source.failing_change and started is None:
            raise source.failing_change
        if source and source.changing and started is None:
            message = f"waiting for a change to image {disk.spec.image} to take effect"
            raise Fault(Reason.IMAGE_IMPORTING, message, waiting=True)
        if source and started and await self._volumes.has_lost_source(run, started, source):
            await self._start_over(disk, started, run=run)
        return await self._volumes.fill(run, disk, source)

    async def _start_over(self, disk: Disk, *unfinished: Volume, run: Pass) -> NoReturn:
        # The cache may lag, and a clone that has finished may already hold data.
        fresh = await self._volumes.observe(LiveReader(run.store), disk.key)
        if fresh and fresh.filled:
            raise Conflict(f"the volume of {disk.key} has just been filled")
        await self._volumes.remove(run, *unfinished)
        raise starting_over()


def _report(disk: Disk, volume: Volume, run: Pass) -> Outcome:
    size = format_quantity(volume.size) if volume.size else None
    status = VolumeStatus(
        path=volume.path if volume.filled else None,
        claim_name=volume.name if volume.filled and not volume.path else None,
        size=size,
        storage_class=volume.storage_class,
    )
    if volume.transfer is None:
        made = f"cloned from {disk.spec.image}" if disk.spec.image else "made blank"
        if volume.path and volume.origin.image is None:
            made, status = (
                "reused as it was found",
                status.model_copy(update={"warnings": [_NO_ORIGIN]}),
            )
        return ready(Reason.PROVISIONED, f"{size} at {volume.location}, {made}", status)
    before = taken_over(disk, volume.transfer, run.input_hashes)
    report = follow(disk.key, before, volume.transfer, disk.spec.stall_timeout, run.now)
    if report.look_again_in:
        run.again_in(report.look_again_in)
    status = status.model_copy(update={"progress": report.percent, "transfer": report.status})
    busy = Fault(Reason.PROVISIONING, f"provisioning ({volume.transfer.stage})", waiting=True)
    return Outcome.of(report.fault or busy, status)
