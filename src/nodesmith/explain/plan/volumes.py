"""What a change imports, clones, refuses and deletes, with a look at each new image."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.conditions import cause_of
from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import CATALOG_LABEL, DISK, GOLDEN_IMAGE, IMAGE_CATALOG, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.plan.comparison import Comparison, as_retried
from nodesmith.explain.plan.result import Plan, Remark, VolumeChange
from nodesmith.formats.quantity import format_size
from nodesmith.images.access import resolve_access
from nodesmith.images.backend import Backend
from nodesmith.images.drift import VolumeAction
from nodesmith.images.entries import goldens_of
from nodesmith.images.importer.importing import ImageFetch, NeedsConversion
from nodesmith.images.planning import Planned, plan_catalog, plan_disk
from nodesmith.store.bulk import for_each
from nodesmith.store.protocol import Forbidden
from nodesmith.threads import in_thread

# An import whose first bytes are sound may still end in one of these.
_PAST_THE_FIRST_BYTES = (
    Reason.CHECKSUM_MISMATCH,
    Reason.CORRUPT_IMAGE,
    Reason.VOLUME_TOO_SMALL,
    Reason.NO_SPACE,
    Reason.NO_PROGRESS,
    Reason.IMPORT_FAILED,
)


async def plan_volumes(
    comparison: Comparison, backend: Backend, plan: Plan, *, offline: bool
) -> None:
    retried = (
        Key(IMAGE_CATALOG, k.namespace, k.name.partition(".")[0]) for k in comparison.retried
    )
    catalogs = [key for key in comparison.given if key.kind == IMAGE_CATALOG]
    # Disks come second, as a look at an image may show that it no longer fails.
    disks = [key for key in comparison.given if key.kind == DISK]
    for keys in (dict.fromkeys([*catalogs, *sorted(retried)]), disks):
        await _plan_each(comparison, backend, plan, keys, offline)
    for key in comparison.deleted(IMAGE_CATALOG):
        with suppress(Forbidden, Fault):
            plan.volumes += await _left_by(comparison, key)


async def _plan_each(
    comparison: Comparison, backend: Backend, plan: Plan, keys: Iterable[Key], offline: bool
) -> None:
    volumes: list[Planned] = []
    for key in keys:
        try:
            volumes += await _planned(comparison, backend, key, offline)
        except Forbidden:
            plan.unplanned.append(key)
    formats: dict[Key, str] = {}
    faults: dict[Key, Fault] = {}

    async def look(volume: Planned) -> None:
        try:
            with suppress(Forbidden):
                if volume.golden and not volume.notice:
                    formats[volume.key] = await _peek(comparison, volume.golden)
        except Fault as fault:
            faults[volume.key] = fault

    await for_each([] if offline else volumes, look)
    for volume in volumes:
        if volume.fault:
            plan.blocks.append(Remark(volume.key, volume.fault))
            continue
        if fault := volume.notice or faults.get(volume.key):
            remarks = plan.blocks if _is_decisive(fault, comparison.cluster) else plan.warnings
            remarks.append(Remark(volume.key, fault))
        if volume.action is not VolumeAction.KEEP:
            detail = volume.summary + formats.get(volume.key, "")
            plan.volumes.append(VolumeChange(volume.key, volume.action, detail))
        if volume.golden and volume.key in formats:
            plan.warnings += await _weigh_last_failure(comparison, volume.golden)


async def _weigh_last_failure(comparison: Comparison, golden: GoldenImage) -> list[Remark]:
    """Forgets a failure that a look at the image has disproved, and warns of any other."""
    live = await comparison.after.get_raw(golden.key)
    cause = cause_of(live) if live else None
    if not live or not cause or cause.waiting or GoldenImage.parse(live).spec != golden.spec:
        return []
    if cause.reason in _PAST_THE_FIRST_BYTES:
        return [Remark(golden.key, cause.but(seen=f"at the last try, {cause.seen}"))]
    comparison.after.lay(as_retried(live))
    return []


async def _planned(
    comparison: Comparison, backend: Backend, key: Key, offline: bool
) -> list[Planned]:
    reader, (_, namespace, name) = comparison.after, key
    if key.kind == DISK and (disk := await reader.get(Disk, namespace, name)):
        return [await plan_disk(reader, backend, disk)]
    if key.kind == IMAGE_CATALOG and (catalog := await reader.get(ImageCatalog, namespace, name)):
        wanted = {golden.key: golden for golden in goldens_of(catalog)}
        return [
            await _unless_failing(comparison, item, wanted[item.key])
            if item.key in wanted
            else item
            for item in await plan_catalog(reader, backend, catalog, offline=offline)
            if key in comparison.given or item.key in comparison.retried
        ]
    return []


async def _unless_failing(comparison: Comparison, planned: Planned, wanted: GoldenImage) -> Planned:
    """Predicts that a stalled import goes on failing, unless this change touches it."""
    live = (
        await comparison.before.get_raw(planned.key)
        if planned.action is VolumeAction.KEEP
        else None
    )
    cause = cause_of(live) if live else None
    if not live or not cause or cause.waiting or not live["status"].get("transfer"):
        return planned
    if planned.key in comparison.retried or GoldenImage.parse(live).spec != wanted.spec:
        summary = f"again, after failing with {cause.reason}"
        return replace(planned, action=VolumeAction.IMPORT, summary=summary, golden=wanted)
    return replace(planned, fault=cause)


async def _left_by(comparison: Comparison, key: Key) -> list[VolumeChange]:
    catalog = await comparison.before.get(ImageCatalog, key.namespace, key.name)
    goldens = await comparison.before.list_raw(
        GOLDEN_IMAGE, key.namespace, {CATALOG_LABEL: key.name}
    )
    action, detail = (
        VolumeAction.RETIRE.value,
        "its volume stays until nothing uses it and you run the prune command",
    )
    if catalog and catalog.spec.deletion_policy == "Delete":
        action, detail = "delete", "with its volume, as the catalog's deletionPolicy is Delete"
    return [VolumeChange(Key.of(golden), action, detail) for golden in goldens]


def _is_decisive(fault: Fault, cluster: bool) -> bool:
    """Whether a fault blocks. A cluster may reach more servers, and CDI reads more formats."""
    if fault.waiting or fault.reason in (Reason.NO_PROGRESS, Reason.SOURCE_MOVED):
        return False
    return not (cluster and isinstance(fault, NeedsConversion))


async def _peek(comparison: Comparison, golden: GoldenImage) -> str:
    """Tells the format from the first bytes, as CDI would import even a login page."""
    source = (await resolve_access(comparison.after, golden)).source(golden)
    fetch = ImageFetch(source, golden.checksum, golden.spec.size_limit, stall_timeout=10)
    found = await in_thread(fetch.peek)
    form = f"{found.format} in {found.compression}" if found.compression else found.format
    return f" ({form}, {format_size(found.download_size)})" if found.download_size else f" ({form})"
