"""What a cluster would get for a manifest, without an operator."""

from collections.abc import Iterable

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.disk import Disk
from nodesmith.api.kinds import DISK, IMAGE_CATALOG, NODE_POOL, Json, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.explain.scrubbing import hide_object
from nodesmith.images.cdi.rendering import render_catalog, render_disk
from nodesmith.pools.driver import Drivers
from nodesmith.store.reader import Reader

RENDERED_KINDS = (IMAGE_CATALOG, DISK, NODE_POOL)
_DRIVERS = Drivers()


async def render_objects(
    reader: Reader, key: Key, api_version: str | None
) -> tuple[list[Json], Iterable[Json]]:
    """Renders what a cluster gets for one manifest, then the same with secrets masked.

    Masking is a third of the work, so it is done only as the second result is read.
    """
    entry = await reader.entry(key)
    objects: list[Json] = []
    shown: Iterable[Json] = ()
    if entry and key.kind == IMAGE_CATALOG:
        objects = await render_catalog(reader, entry.parse(ImageCatalog))
    elif entry and key.kind == DISK:
        objects = await render_disk(reader, entry.parse(Disk))
    elif entry and key.kind == NODE_POOL:
        pool = entry.parse(NodePool)
        objects, shown = await _DRIVERS.of(pool).objects(reader, pool, api_version)
    return objects, map(hide_object, shown or objects)
