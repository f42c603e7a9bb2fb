"""What an edit means for a volume that already exists. Both backends and `plan` follow this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from nodesmith.api.conditions import State, health
from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage, Origin
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.sharing import split_reference
from nodesmith.formats.digest import short_digest
from nodesmith.formats.quantity import format_quantity, format_size, to_bytes
from nodesmith.formats.redact import redact_url
from nodesmith.images.sources import IDENTITY_FIELDS
from nodesmith.images.volumes import Volume


class VolumeAction(StrEnum):
    KEEP = "keep"
    ADOPT = "adopt"  # use a volume that something else made, without writing to it
    IMPORT = "import"
    REPLACE = "replace"
    CREATE = "create"
    GROW = "grow"
    REFUSE = "refuse"
    RETIRE = "retire"  # no longer listed; it stays until `prune`


@dataclass(frozen=True)
class Difference:
    field: str
    old: str | None
    new: str | None

    @property
    def shown(self) -> tuple[str, str]:
        old, new = (value or "unset" for value in (self.old, self.new))
        return (redact_url(old), redact_url(new)) if self.field == "url" else (old, new)

    def __str__(self) -> str:
        old, new = self.shown
        where = " (in its query)" if old == new else ""
        return f"{self.field} changed from {old} to {new}{where}"


@dataclass(frozen=True)
class Decision:
    action: VolumeAction
    serving: Volume | None = None  # the one to use meanwhile
    target: str | None = None  # the name of the volume to fill
    pending: Volume | None = None  # that volume, if it has been started
    discard: tuple[Volume, ...] = ()  # ours, never filled, and no longer wanted
    differences: tuple[Difference, ...] = ()
    fault: Fault | None = None


def replacement_name(golden: GoldenImage) -> str:
    """It follows from the spec alone, so that a plan can tell it without asking a server."""
    fields = {*IDENTITY_FIELDS, "checksum", "storage", "storage_class", "trust_bundle"}
    made_from = Origin.of(golden.spec).model_dump(include=fields, by_alias=True, exclude_none=True)
    if golden.spec.is_indirect:
        made_from["question"] = golden.spec.question
    return f"{golden.base_name}-{short_digest(made_from)}"


def differences(golden: GoldenImage, volume: Volume) -> tuple[Difference, ...]:
    old, new = volume.origin, golden.origin
    found = [
        *_source_differences(old, new),
        Difference("storage", old.storage, new.storage),
        _class_difference(volume, new.storage_class),
        Difference("trustBundle", old.trust_bundle, new.trust_bundle),
        _checksum_difference(volume, None if new.registry else new.checksum),
    ]
    if not _is_named_for(golden, volume):
        found.append(Difference("dataVolumeName", volume.name, golden.base_name))
    # Of another's volume, only what both sides state can disagree.
    return tuple(
        change
        for change in found
        if change.old != change.new and (volume.owner or (change.old and change.new))
    )


def decide_golden(golden: GoldenImage, volumes: Sequence[Volume]) -> Decision:
    """Chooses the next step, from its own volumes and any other under a name that it wants."""
    named = {volume.name: volume for volume in volumes}
    filled = [volume for volume in volumes if volume.filled and not volume.held_by]
    fitting = [volume for volume in filled if not differences(golden, volume)]
    if served := golden.status.volume_name:
        # If that one is lost, falling back on an older one would roll pools to an old image.
        candidates = [volume for volume in filled if volume.name == served] or fitting
    else:
        candidates = fitting or [volume for volume in filled if volume.owner]
    current = next(iter(candidates), None)

    if current is None:
        target = _first_name(golden, named)
        decision = _fill(golden, VolumeAction.IMPORT, None, target, named.get(target), ())
    elif changed := differences(golden, current):
        decision = _edit(golden, current, changed, next(iter(fitting), None), named)
    else:
        decision = Decision(VolumeAction.KEEP if current.owner else VolumeAction.ADOPT, current)
    unwanted = (volume for volume in volumes if volume.owner == golden.key and not volume.filled)
    return replace(
        decision, discard=tuple(volume for volume in unwanted if volume is not decision.pending)
    )


def decide_disk(disk: Disk, volume: Volume | None) -> Decision:
    """Chooses the next step for a disk, or raises the Fault that refuses it."""
    location = disk.status.path or disk.status.claim_name
    if location and not (volume and volume.filled):
        fix = "restore it, or delete the Disk and apply it again to start afresh"
        raise Fault(Reason.VOLUME_LOST, f"its volume {location} is gone", fix)
    if volume is None:
        return Decision(VolumeAction.CREATE)
    if volume.held_by:
        raise _not_ours(volume, f"belongs to {volume.held_by}", "give the Disk another name")

    if volume.record_lost:
        volume = with_record(disk, volume)
    if (volume.size or 0) < volume.recorded_size:
        raise Fault(
            Reason.VOLUME_LOST,
            f"its volume {volume.location} was cut from {format_size(volume.recorded_size)} to "
            f"{format_size(volume.size or 0)}",
            "restore it whole, or remove its directory, delete the Disk and apply it again to "
            "start afresh",
        )

    changed = _disk_differences(disk, volume)
    if not volume.filled:
        discard, pending = ((volume,), None) if changed else ((), volume)
        return Decision(VolumeAction.CREATE, pending=pending, discard=discard, differences=changed)
    wanted = to_bytes(disk.spec.storage) if disk.spec.storage else 0
    grows = wanted > (volume.size or 0)
    if refused := tuple(change for change in changed if not (change.field == "storage" and grows)):
        seen = (
            f"{describe(refused)}, but a disk that exists can only grow, and its data is untouched"
        )
        raise Fault(Reason.IMMUTABLE_FIELD, seen, "undo the change, or make a Disk with a new name")
    return Decision(VolumeAction.GROW if grows else VolumeAction.KEEP, volume, differences=changed)


def with_record(disk: Disk, volume: Volume) -> Volume:
    """Works out a lost record from the Disk's status, or raises a Fault if it must guess."""
    status, size = disk.status, volume.size or 0
    if status.path and status.size:
        ready = health(disk.to_json()).state is State.READY  # so it was made as the spec says
        origin = disk_origin(disk) if ready else volume.origin
        return replace(volume, origin=origin, recorded_size=to_bytes(status.size))
    if disk.spec.storage and size < to_bytes(disk.spec.storage):
        raise Fault(
            Reason.VOLUME_LOST,
            f"its volume {volume.location} has no record and is smaller than "
            f"{disk.spec.storage}, so it may have been cut short",
            f"restore it whole, or set storage to {format_quantity(size)} to take it as it is",
        )
    return replace(volume, recorded_size=size)


def disk_origin(disk: Disk) -> Origin:
    image = "/".join(split_reference(disk.spec.image, disk.namespace)) if disk.spec.image else ""
    return Origin(image=image, storage_class=disk.spec.storage_class)


def describe(changes: Sequence[Difference]) -> str:
    return ", ".join(map(str, changes))


def _first_name(golden: GoldenImage, named: dict[str, Volume]) -> str:
    """Names a first import. A lost volume keeps its name, so that templates stay right."""
    served, base = named.get(golden.status.volume_name or ""), named.get(golden.base_name)
    if served and served.owner and not differences(golden, served):
        return served.name
    replacement = replacement_name(golden)
    if golden.status.volume_name == replacement or (base and base.owner and base.filled):
        return replacement
    return golden.base_name


def _edit(
    golden: GoldenImage,
    current: Volume,
    changed: tuple[Difference, ...],
    successor: Volume | None,
    named: dict[str, Volume],
) -> Decision:
    if golden.spec.on_change == "Refuse":
        return Decision(
            VolumeAction.REFUSE, current, differences=changed, fault=_refusal(current, changed)
        )
    if successor and successor.usable:
        return Decision(VolumeAction.REPLACE, successor, differences=changed)
    if successor:
        return Decision(VolumeAction.REPLACE, current, pending=successor, differences=changed)
    taken = _is_named_for(golden, current) or golden.base_name in named
    target = replacement_name(golden) if taken else golden.base_name
    return _fill(golden, VolumeAction.REPLACE, current, target, named.get(target), changed)


def _fill(
    golden: GoldenImage,
    action: VolumeAction,
    serving: Volume | None,
    target: str,
    found: Volume | None,
    changed: tuple[Difference, ...],
) -> Decision:
    stale = differences(golden, found) if found else ()
    if found and (found.held_by or (stale and found.owner is None)):
        seen = f"belongs to {found.held_by}" if found.held_by else _made_otherwise(stale[0])
        fault = _not_ours(found, seen, "set dataVolumeName to a name that is free")
        return Decision(VolumeAction.REFUSE, serving, fault=fault)
    if found and found.owner is None:
        return Decision(VolumeAction.ADOPT, serving, target, found)
    if found and (stale or found.origin.checksum != golden.checksum):
        found = None  # it never imported, so it simply takes the corrected spec
    return Decision(action, serving, target, found, differences=changed or stale)


def _made_otherwise(difference: Difference) -> str:
    old, new = difference.shown
    return f"is someone else's, and has the {difference.field} {old} and not {new}"


def _not_ours(volume: Volume, seen: str, fix: str) -> Fault:
    other_fix = f", or {volume.release_fix}" if volume.release_fix else ""
    return Fault(Reason.OWNED_ELSEWHERE, f"{volume.location} {seen}", f"{fix}{other_fix}")


def _refusal(volume: Volume, changed: Sequence[Difference]) -> Fault:
    return Fault(
        Reason.IMMUTABLE_FIELD,
        f"{describe(changed)}, but the image is already imported, and stays usable as it is",
        "undo the change, list the new image under a new name, or set onChange: Replace to "
        f"import it beside {volume.location}",
    )


def _is_named_for(golden: GoldenImage, volume: Volume) -> bool:
    suffix = "(-[0-9a-f]{10})?" if volume.owner else ""
    return bool(re.fullmatch(re.escape(golden.base_name) + suffix, volume.name))


def _source_differences(old: Origin, new: Origin) -> list[Difference]:
    """Two names for the same image in a registry, such as a tag and its digest, do not differ."""
    if old.registry and new.registry and old.resolved and new.resolved:
        if old.resolved.content == new.resolved.content:
            return []
        if old.registry == new.registry and old.arch == new.arch:
            return [Difference("its digest", old.resolved.digest, new.resolved.digest)]
    names = (*IDENTITY_FIELDS, "arch")
    return [Difference(name, getattr(old, name), getattr(new, name)) for name in names]


def _class_difference(volume: Volume, wanted: str | None) -> Difference:
    """Compares classes. Spelling out the default that the volume already has is no change."""
    declared = volume.origin.storage_class
    return Difference("storageClass", declared or (wanted and volume.storage_class), wanted)


def _checksum_difference(volume: Volume, wanted: str | None) -> Difference:
    """Compares checksums. A new one differs only if it contradicts what is known of the bytes."""
    algorithm = f"{wanted}".partition(":")[0]
    recorded = next(
        (digest for digest in volume.digests if digest.startswith(f"{algorithm}:")), None
    )
    return Difference("checksum", wanted and (recorded or volume.origin.checksum or wanted), wanted)


def _disk_differences(disk: Disk, volume: Volume) -> tuple[Difference, ...]:
    found = []
    if volume.origin.image is not None:
        found.append(Difference("image", volume.origin.image, disk_origin(disk).image))
    if disk.spec.storage_class:
        found.append(_class_difference(volume, disk.spec.storage_class))
    # A file has neither mode, and a claim is known to have them only once it exists.
    if disk.spec.volume_mode and volume.volume_mode:
        found.append(Difference("volumeMode", volume.volume_mode, disk.spec.volume_mode))
    if disk.spec.access_modes and volume.access_modes:
        modes = (sorted(set(each)) for each in (volume.access_modes, disk.spec.access_modes))
        found.append(Difference("accessModes", *map(" and ".join, modes)))
    if disk.spec.storage and volume.size:
        sizes = volume.size, to_bytes(disk.spec.storage)
        found.append(Difference("storage", *map(format_quantity, sizes)))
    return tuple(change for change in found if change.old != change.new)
