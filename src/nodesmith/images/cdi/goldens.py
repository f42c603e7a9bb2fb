"""Goldens as DataVolumes. Each is written once, since CDI refuses any change to its spec."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from nodesmith.api.cdi import DATA_SOURCE, DATA_VOLUME, Claim, DataSource, DataVolume
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import (
    CONFIG_MAP,
    GOLDEN_IMAGE,
    GROUP,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    SECRET,
    Json,
    Key,
    Kind,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import parse_time
from nodesmith.images.access import Access
from nodesmith.images.backend import GoldenVolumes
from nodesmith.images.cdi import objects
from nodesmith.images.cdi.messages import is_unknown_checksum_field
from nodesmith.images.cdi.objects import MADE_FOR, companion
from nodesmith.images.cdi.observing import CLAIMS, CdiVolumes, read_volume, require_cdi, volume_of
from nodesmith.images.drift import replacement_name
from nodesmith.images.tracking import starting_over
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Conflict, Forbidden, Selection, StoreError
from nodesmith.store.reader import LiveReader, Reader

# On a volume that nodesmith did not import: its owner lets a catalog share it.
SHAREABLE = f"{GROUP}/shareable"
# CDI never retries a wrong checksum, and each try downloads the whole image.
RETRY_FAILED_SECONDS = 3600
_ON_DEMAND = [Selection(kind, on_demand=True) for kind in (DATA_SOURCE, ROLE, ROLE_BINDING)]


class CdiGoldens(CdiVolumes, GoldenVolumes):
    inputs = (CLAIMS, Selection(NAMESPACE, metadata_only=True))
    outputs = (DATA_VOLUME, CONFIG_MAP, SECRET, *_ON_DEMAND)

    async def observe(self, reader: Reader, golden: GoldenImage) -> list[Volume]:
        own = await reader.find(DataVolume, _by_made_for, str(golden.key), golden.namespace)
        own.sort(key=lambda found: found.metadata.creation_timestamp or "", reverse=True)
        names = [found.name for found in own]
        if len(names) > 1 and not golden.status.volume_name:
            published = await _published_claim(reader, golden)
            names.sort(key=lambda name: name != published)
        names += filter(None, (golden.status.volume_name, golden.base_name))
        if golden.spec.on_change == "Replace" or len(set(names)) > 1:
            names.append(replacement_name(golden))
        volumes = []
        for name in dict.fromkeys(names):
            if volume := await read_volume(reader, golden.key, name):
                volumes.append(await _hold_unless_shareable(reader, golden, volume))
        return volumes

    async def owners(self, reader: Reader, namespace: str | None) -> set[Key]:
        prefix = f"{GOLDEN_IMAGE.name.lower()}/"
        return {
            Key(GOLDEN_IMAGE, found["metadata"]["namespace"], made_for.removeprefix(prefix))
            for found in await reader.list_raw(DATA_VOLUME, namespace)
            for made_for in _by_made_for(found)
            if made_for.startswith(prefix)
        }

    async def owned(self, reader: Reader, golden: Key) -> list[Volume]:
        return [
            volume_of(found, await reader.get(Claim, found.namespace, found.name), golden)
            for found in await reader.find(DataVolume, _by_made_for, str(golden), golden.namespace)
        ]

    def check(self, golden: GoldenImage) -> None:
        objects.require_importable(golden)

    async def fill(self, run: Pass, golden: GoldenImage, name: str, access: Access) -> Volume:
        await require_cdi(run)
        found = await run.get(DataVolume, golden.namespace, name)
        if found is None:
            found = DataVolume.parse(await _create(run, golden, name, access))
        elif (left := seconds_to_new_import(found, golden, access, run.now)) is not None:
            if left <= 0:
                await run.delete(found.key)
                raise starting_over()
            run.again_in(left)
        claim = await run.get(Claim, golden.namespace, name)
        return volume_of(found, claim, golden.key)

    async def confirm(self, run: Pass, golden: Key, volume: Volume) -> None:
        fresh = await read_volume(LiveReader(run.store), golden, volume.name)
        if not (fresh and fresh.filled and fresh.uid == volume.uid):
            raise Conflict(f"the volume of {golden} has just been removed")

    async def refresh(self, run: Pass, golden: GoldenImage, access: Access) -> None:
        await _sync_objects(
            run, golden, (CONFIG_MAP, SECRET), objects.access_objects(golden, access)
        )

    async def publish(
        self, run: Pass, golden: GoldenImage, serving: Volume | None, clonable: Sequence[Volume]
    ) -> None:
        grants = await objects.clone_permission(run, golden, [volume.name for volume in clonable])
        await _sync_objects(run, golden, (ROLE_BINDING, ROLE), grants)
        if await run.served_version(DATA_SOURCE):
            pointers = [objects.data_source(golden, serving.name)] if serving else []
            await _sync_objects(run, golden, (DATA_SOURCE,), pointers)


def _by_made_for(obj: Json) -> Iterable[str]:
    return ((obj["metadata"].get("annotations") or {}).get(MADE_FOR, ""),)


async def _published_claim(reader: Reader, golden: GoldenImage) -> str | None:
    """Tells which volume was served before a restore, which loses status and creation times."""
    with suppress(Forbidden):
        if await reader.served_version(DATA_SOURCE):
            found = await reader.get(DataSource, golden.namespace, golden.name)
            return found.spec.source.pvc.name if found and found.spec.source.pvc else None
    return None


async def _hold_unless_shareable(reader: Reader, golden: GoldenImage, volume: Volume) -> Volume:
    """Marks another's volume as held, since naming it must not be enough to share it."""
    if volume.owner or volume.held_by or not volume.filled or not golden.spec.shared_with:
        return volume
    served = volume.name == golden.status.volume_name and volume.origin.url
    if served or (volume.origin.url and volume.origin.url == golden.spec.url):
        return volume
    for model in (DataVolume, Claim):
        found = await reader.get(model, volume.namespace, volume.name)
        if found and found.metadata.annotations.get(SHAREABLE) == "true":
            return volume
    return replace(
        volume,
        held_by="someone else and is not known to hold the image at this URL, so it cannot be "
        "shared",
        release_fix=f"annotate it with {SHAREABLE}=true",
    )


async def _create(run: Pass, golden: GoldenImage, name: str, access: Access) -> Json:
    try:
        return await run.apply(objects.import_volume(golden, name, access))
    except StoreError as refusal:
        # CDI before v1.65. Status reads the field back, so it then says "unverified".
        if not is_unknown_checksum_field(refusal.seen):
            raise
        return await run.apply(objects.import_volume(golden, name, access, checksum=False))


def seconds_to_new_import(
    found: DataVolume, golden: GoldenImage, access: Access, now: float
) -> float | None:
    """When an unfinished DataVolume has to be made again, since CDI's retries cannot cure it."""
    if found.metadata.annotations.get(MADE_FOR) != str(golden.key) or found.finished:
        return None
    server = found.spec.source.server
    if server and server.secret_ref != objects.login_secret_name(golden, access):
        return 0
    if found.status.condition("Running").reason != "ChecksumError":
        return None
    return parse_time(found.metadata.creation_timestamp or "") + RETRY_FAILED_SECONDS - now


async def _sync_objects(
    run: Pass, golden: GoldenImage, kinds: Sequence[Kind], wanted: Sequence[Json]
) -> None:
    """Of the golden's objects of these kinds, exactly those wanted exist afterwards."""
    keys = {Key.of(obj): obj for obj in wanted}
    for key in (companion(golden, kind) for kind in kinds):
        live = await run.get_raw(key)
        ours = live is not None and str(golden.key) in _by_made_for(live)
        if key in keys and live and not ours:
            seen = f"{key} exists and is not nodesmith's"
            raise Fault(Reason.OWNED_ELSEWHERE, seen, "remove it, or rename the image")
        if ours and key not in keys:
            await run.delete(key)
    for obj in wanted:
        await run.apply(obj)
