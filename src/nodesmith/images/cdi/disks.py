"""Disks as DataVolumes. A DataVolume's size cannot change, so growth goes to its claim."""

import math
from dataclasses import replace

from nodesmith.api.cdi import DATA_VOLUME, Claim, DataVolume
from nodesmith.api.disk import Disk
from nodesmith.api.kinds import GROUP, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_quantity
from nodesmith.images.backend import DiskVolumes
from nodesmith.images.cdi.objects import MADE_FOR, disk_volume
from nodesmith.images.cdi.observing import CLAIMS, CdiVolumes, read_volume, require_cdi
from nodesmith.images.tracking import starting_over
from nodesmith.images.use import CloneSource
from nodesmith.images.volumes import Transfer, Volume
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Rejected
from nodesmith.store.reader import Reader

# The size asked for, in bytes. The claim's own request can be larger, by CDI's overhead.
GROWN_TO = f"{GROUP}/grown-to"

# CDI's default. It adds this to a claim that it makes, but not to one that is grown.
_FILESYSTEM_OVERHEAD_PERCENT = 6


class CdiDisks(CdiVolumes, DiskVolumes):
    outputs = (DATA_VOLUME, CLAIMS)

    async def observe(self, reader: Reader, disk: Key) -> Volume | None:
        volume = await read_volume(reader, disk, disk.name)
        if volume is None or volume.held_by:
            return volume
        if volume.owner is None:
            if volume.transfer and volume.transfer.stage == "Terminating":
                return None
            fix = "restore its DataVolume if it was this Disk's"
            if volume.uid:
                fix = f"annotate its DataVolume with {MADE_FOR}={disk}"
            return replace(volume, held_by="someone else", release_fix=fix)
        claim = await reader.get(Claim, disk.namespace, disk.name)
        grown = claim.metadata.annotations.get(GROWN_TO, "") if claim else ""
        if claim and grown.isdecimal():
            return replace(volume, size=int(grown), transfer=volume.transfer or _growth(claim))
        return volume

    async def fill(self, run: Pass, disk: Disk, source: CloneSource | None) -> Volume:
        await require_cdi(run)
        if await run.get_raw(Key(DATA_VOLUME, disk.namespace, disk.name)) is None:
            await run.apply(disk_volume(disk, source))
        volume = await self.observe(run, disk.key)
        if volume is None:
            raise starting_over()
        return volume

    async def has_lost_source(self, reader: Reader, clone: Volume, source: CloneSource) -> bool:
        found = await reader.get(DataVolume, clone.namespace, clone.name)
        cloned = found.cloned_claim if found else None
        if cloned is None or cloned == (source.namespace, source.claim):
            return False
        return await reader.get(Claim, *cloned) is None

    async def grow(self, run: Pass, volume: Volume, size: int) -> None:
        claim = await run.get(Claim, volume.namespace, volume.name)
        if claim is None:
            busy = Fault(Reason.PROVISIONING, "waiting for its claim, to grow it", waiting=True)
            raise (volume.transfer and volume.transfer.obstacle) or busy
        patch: Json = {"metadata": {"annotations": {GROWN_TO: str(size)}}}
        request = _request_for(size, claim)
        if request > (claim.spec.size or 0):
            patch["spec"] = {"resources": {"requests": {"storage": format_quantity(request)}}}
        try:
            await run.patch(claim.key, patch)
        except Rejected as refusal:
            raise Fault(
                Reason.STORAGE_FAILED,
                f"its claim cannot grow: {refusal.seen}",
                "set allowVolumeExpansion on its StorageClass and check the quota, or set "
                "storage back",
            ) from refusal


def _request_for(size: int, claim: Claim) -> int:
    """The claim size that holds a disk of `size`. A filesystem takes some for itself."""
    if claim.spec.volume_mode == "Block":
        return size
    return math.ceil(size * (100 + _FILESYSTEM_OVERHEAD_PERCENT) / (100 << 20)) << 20


def _growth(claim: Claim) -> Transfer | None:
    """The unfinished growth, if any. A resize that only waits for a pod counts as finished."""
    grown = (claim.status.size or 0) >= (claim.spec.size or 0)
    if grown or claim.status.condition("FileSystemResizePending").status == "True":
        return None
    error = claim.status.condition("ControllerResizeError")
    obstacle = None
    if error.status == "True":
        seen = f"its driver cannot grow the claim: {error.message}"
        obstacle = Fault(Reason.STORAGE_FAILED, seen, "check the storage system")
    return Transfer(f"{claim.metadata.uid}-{claim.spec.size}", "Growing", obstacle=obstacle)
