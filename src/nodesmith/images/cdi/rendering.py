"""What a cluster would get for a catalog or a disk, worked out without an operator."""

from contextlib import suppress

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage
from nodesmith.api.hints import hint
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.images.access import resolve_access
from nodesmith.images.cdi import objects
from nodesmith.images.entries import goldens_of
from nodesmith.images.sources import is_imported
from nodesmith.images.use import source_of, use_golden
from nodesmith.store.reader import Reader


async def render_catalog(reader: Reader, catalog: ImageCatalog) -> list[Json]:
    """The catalog's objects. Patterns in sharedWith match only namespaces that the reader has."""
    rendered: list[Json] = []
    for golden in goldens_of(catalog):
        claim = golden.base_name
        with suppress(Fault):  # a live golden that is failing renders like a new one
            claim = (await use_golden(reader, golden.name, golden.namespace, predict=True)).claim
        try:
            if is_imported(golden.spec):
                golden = await _as_resolved(reader, golden)
                objects.require_importable(golden)
                access = await resolve_access(reader, golden)
                rendered += objects.access_objects(golden, access)
                rendered.append(objects.import_volume(golden, claim, access))
        except Fault as fault:
            raise fault.about(golden.key) from None
        rendered.append(objects.data_source(golden, claim))
        rendered += await objects.clone_permission(reader, golden, [claim])
    return rendered


async def _as_resolved(reader: Reader, golden: GoldenImage) -> GoldenImage:
    """Rendering dials nothing. CDI can follow a tag itself, but it cannot read a checksum list."""
    live = await reader.get(GoldenImage, golden.namespace, golden.name)
    golden = golden.resolved_as(live.status.resolved if live else None)
    if golden.spec.checksum_url and not golden.checksum:
        fix = hint("write the checksum into the catalog; see {}", "nodesmith", "pin", "--help")
        raise Fault(Reason.INPUT_MISSING, "its checksumURL has not been read yet", fix)
    return golden


async def render_disk(reader: Reader, disk: Disk) -> list[Json]:
    try:
        return [objects.disk_volume(disk, await source_of(reader, disk, predict=True))]
    except Fault as fault:
        raise fault.about(disk.key) from None
