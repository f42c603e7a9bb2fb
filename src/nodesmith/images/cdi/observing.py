"""Reads a DataVolume and its claim as a volume, and tells whose it is."""

import json
from dataclasses import replace

from nodesmith.api.base import Foreign
from nodesmith.api.cdi import CDI, DATA_VOLUME, Claim, DataVolume
from nodesmith.api.golden import Origin
from nodesmith.api.kinds import CLAIM, DISK, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_quantity
from nodesmith.images.backend import Deleter, Volumes
from nodesmith.images.cdi.objects import MADE_FOR, ORIGIN
from nodesmith.images.cdi.status import is_lost, transfer_of
from nodesmith.images.entries import trust_field
from nodesmith.images.volumes import Transfer, Volume, require_known_version
from nodesmith.store.protocol import Selection
from nodesmith.store.reader import Reader

CLAIMS = Selection(CLAIM, on_demand=True)
# On a restored DataVolume: it was filled, so CDI waits for its claim and makes none.
_PRE_POPULATED = f"{CDI}/storage.prePopulated"
_DISK_TRUST = "the trustBundle of the image's catalog"


class CdiVolumes(Volumes):
    async def remove(self, deleter: Deleter, volume: Volume) -> None:
        await deleter.delete(Key(DATA_VOLUME, volume.namespace, volume.name), uid=volume.uid)


async def require_cdi(reader: Reader) -> None:
    if await reader.served_version(DATA_VOLUME) is None:
        raise Fault(
            Reason.NOT_INSTALLED,
            "this cluster has no DataVolumes",
            "install CDI, the Containerized Data Importer, and nodesmith carries on once it is "
            "there",
        )


async def read_volume(reader: Reader, asking: Key, name: str) -> Volume | None:
    data_volume = await reader.get(DataVolume, asking.namespace, name)
    claim = await reader.get(Claim, asking.namespace, name)
    if data_volume:
        return volume_of(data_volume, claim, asking)
    return _lone_claim(claim, asking) if claim else None


def volume_of(found: DataVolume, claim: Claim | None, asking: Key) -> Volume:
    ours = found.metadata.annotations.get(MADE_FOR) == str(asking)
    http, wanted = found.spec.source.download, found.spec.claim
    if claim and any(
        owner.kind == DATA_VOLUME.name and owner.uid != found.metadata.uid
        for owner in claim.metadata.owner_references
    ):
        claim = None  # of an earlier DataVolume of this name, and on its way out

    origin = _recorded(found) if ours else Origin(checksum=http and http.checksum)
    declared = {} if origin.registry else {"url": http and http.url}
    if not ours:
        declared["storage"] = format_quantity(wanted.size) if wanted.size else None
    trust = _DISK_TRUST if asking.kind == DISK else trust_field(asking.name)
    transfer = transfer_of(found, trust)
    leaving = any(obj and obj.metadata.deletion_timestamp for obj in (found, claim))
    if transfer is None and leaving:
        loss = _data_going(found) if asking.kind == DISK else None
        transfer = Transfer(found.metadata.uid, "Terminating", obstacle=loss)
    elif transfer is None and claim is None:  # it still says Succeeded until CDI notices
        transfer = Transfer(found.metadata.uid, "Rebinding")
    restored = _PRE_POPULATED in found.metadata.annotations
    if restored and transfer and claim is None:
        transfer = replace(transfer, obstacle=_claim_awaited(found))
    # Status can be missing, as after a restore; the claim then tells whether there is data.
    held_data = found.status.phase == "Succeeded" or is_lost(found) or restored
    held_data = held_data or bool(claim and claim.populated and found.status.phase != "Failed")
    return Volume(
        asking if ours else None,
        found.namespace,
        found.name,
        origin.model_copy(update=declared),
        filled=held_data and not found.metadata.deletion_timestamp,
        transfer=transfer,
        size=wanted.size or (claim.spec.size if claim else None),
        storage_class=(claim and claim.spec.storage_class_name) or wanted.storage_class_name,
        volume_mode=wanted.volume_mode or (claim.spec.volume_mode if claim else None),
        access_modes=tuple(wanted.access_modes or (claim.spec.access_modes if claim else ())),
        digests=(http.checksum.lower(),) if http and http.checksum else (),
        uid=found.metadata.uid,
        held_by=None if ours else _holder(found, asking),
    )


def _data_going(found: DataVolume) -> Fault:
    return Fault(
        Reason.VOLUME_LOST,
        f"its claim {found.name} is being deleted, and goes once no pod uses it",
        "to keep the data, copy it now, or give its PersistentVolume the reclaim policy Retain",
    )


def _claim_awaited(found: DataVolume) -> Fault:
    seen = f"{found.key} was restored without its claim, which CDI waits for"
    fix = "restore the claim too, or delete the DataVolume to start afresh"
    return Fault(Reason.VOLUME_LOST, seen, fix, waiting=True)


def _lone_claim(claim: Claim, asking: Key) -> Volume:
    volume = Volume(
        None,
        claim.namespace,
        claim.name,
        Origin(url=claim.noted("import.endpoint")),
        filled=True,
        size=claim.spec.size,
        storage_class=claim.spec.storage_class_name,
        held_by=_holder(claim, asking),
    )
    owners = {owner.kind for owner in claim.metadata.owner_references}
    if claim.metadata.deletion_timestamp or DATA_VOLUME.name in owners:
        leaving = Transfer(claim.metadata.uid, "Terminating")
        return replace(volume, filled=False, transfer=leaving, held_by=None, origin=Origin())
    if claim.status.phase != "Bound" or not (claim.populated or not claim.noted("pod.phase")):
        unfinished = Transfer(claim.metadata.uid, claim.noted("pod.phase") or "Pending")
        return replace(volume, filled=False, transfer=unfinished)
    return volume


def _holder(found: Foreign, asking: Key) -> str | None:
    made_for = found.metadata.annotations.get(MADE_FOR)
    if made_for and made_for != str(asking):
        return made_for
    for owner in found.metadata.owner_references:
        if owner.controller:
            return f"{owner.kind.lower()}/{owner.name}"
    return None


def _recorded(found: DataVolume) -> Origin:
    """Reads the record on our DataVolume. One given to us by annotation has only its spec."""
    try:
        fields = json.loads(found.metadata.annotations[ORIGIN])
        require_known_version(fields["version"], found.key)
        return Origin.model_validate(fields)
    except (KeyError, TypeError, ValueError):
        wanted = found.spec.claim
        size = format_quantity(wanted.size) if wanted.size else None
        return Origin(storage=size, storage_class=wanted.storage_class_name)
