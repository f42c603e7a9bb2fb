"""What applying a catalog or a disk would do, by the decisions that the controllers make."""

from contextlib import suppress
from dataclasses import dataclass, replace

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import CATALOG_LABEL, Key
from nodesmith.api.reasons import Fault
from nodesmith.formats.redact import redact_url
from nodesmith.images.access import resolve_access
from nodesmith.images.backend import Backend
from nodesmith.images.drift import VolumeAction, decide_disk, decide_golden, describe
from nodesmith.images.entries import goldens_of
from nodesmith.images.lookup import ask
from nodesmith.images.resolving import moved, recorded, retagged
from nodesmith.images.sources import image_source
from nodesmith.images.use import source_of
from nodesmith.images.volumes import Volume
from nodesmith.store.bulk import for_each
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader
from nodesmith.threads import in_thread


@dataclass(frozen=True)
class Planned:
    key: Key
    action: VolumeAction
    summary: str
    fault: Fault | None = None  # why it is refused
    golden: GoldenImage | None = None  # for a new import: what would be fetched
    notice: Fault | None = None  # what came of asking for its tag or checksum list


async def plan_catalog(
    reader: Reader, backend: Backend, catalog: ImageCatalog, *, offline: bool = True
) -> list[Planned]:
    """Plans each entry, then each golden that has no entry any more."""
    labels = {CATALOG_LABEL: catalog.name}
    live = {found.key: found for found in await reader.list(GoldenImage, catalog.namespace, labels)}
    goldens, by_key = goldens_of(catalog), {}

    async def plan(golden: GoldenImage) -> None:
        before = live.pop(golden.key, None)
        if before:
            golden = golden.model_copy(update={"status": before.status})
        try:
            found = await backend.goldens.observe(reader, golden)
            golden, notice = await _resolved(reader, golden, found, offline)
            item = await _plan_golden(reader, backend, golden, before, found)
            by_key[golden.key] = replace(item, notice=notice or retagged(before or golden, golden))
        except Fault as fault:
            by_key[golden.key] = Planned(golden.key, VolumeAction.REFUSE, fault.message, fault)

    await for_each(goldens, plan)
    planned = [by_key[golden.key] for golden in goldens]
    listed = {image.name for image in catalog.status.images}
    for key in live:
        action = VolumeAction.RETIRE if key.name in listed else VolumeAction.KEEP
        planned.append(
            Planned(
                key,
                action,
                "no longer listed; it stays until nothing uses it and you run the prune command",
            )
        )
    return planned


async def plan_disk(reader: Reader, backend: Backend, disk: Disk) -> Planned:
    try:
        decision = decide_disk(disk, await backend.disks.observe(reader, disk.key))
        if decision.serving:
            return Planned(disk.key, decision.action, describe(decision.differences) or "unchanged")
        source = await source_of(reader, disk, predict=True)
        if source and source.failing_change and not decision.pending:
            raise source.failing_change
    except Fault as fault:
        return Planned(disk.key, VolumeAction.REFUSE, fault.message, fault)
    summary = f"a clone of {disk.spec.image}" if source else f"blank, of {disk.spec.storage}"
    return Planned(
        disk.key, VolumeAction.KEEP if decision.pending else VolumeAction.CREATE, summary
    )


async def _resolved(
    reader: Reader, golden: GoldenImage, found: list[Volume], offline: bool
) -> tuple[GoldenImage, Fault | None]:
    """Resolves it as its controller will, and tells of a tag or list that has moved since."""
    golden = golden.resolved_as(recorded(golden, found))
    pinned = golden.resolved and "@" in (golden.spec.registry or "")
    if offline or pinned or not golden.spec.is_indirect:
        return golden, None
    try:
        now = await in_thread(ask, golden, await resolve_access(reader, golden))
    except Forbidden:
        return golden, None
    except Fault as fault:  # it is of no consequence for an image that is already there
        return golden, None if golden.resolved else fault
    return (golden, moved(golden, now)) if golden.resolved else (golden.resolved_as(now), None)


async def _plan_golden(
    reader: Reader,
    backend: Backend,
    golden: GoldenImage,
    before: GoldenImage | None,
    found: list[Volume],
) -> Planned:
    decision = decide_golden(golden, found)
    if decision.fault:
        raise decision.fault
    volume = decision.pending or decision.serving
    if decision.action is VolumeAction.ADOPT and volume:
        action = VolumeAction.KEEP if before and before.spec == golden.spec else VolumeAction.ADOPT
        return Planned(golden.key, action, f"uses {volume.location} as it is")
    with suppress(Forbidden):  # read-only users seldom may read Secrets
        await resolve_access(reader, golden)
    if decision.target is None:
        return Planned(
            golden.key, decision.action, describe(decision.differences) or "already imported"
        )
    backend.goldens.check(golden)
    if decision.pending:
        return Planned(golden.key, VolumeAction.KEEP, "already importing")
    url = golden.spec.url
    summary = f"from {redact_url(url) if url else image_source(golden.spec).address(golden.spec)}"
    if golden.resolved and golden.resolved.digest not in summary:
        summary += f", now {golden.resolved.digest}"
    if decision.serving:
        summary = f"{describe(decision.differences)}; imports beside it, as {decision.target}"
    return Planned(golden.key, decision.action, summary, golden=golden)
