"""What a change imports, clones and refuses, with a look at each new image."""

import asyncio
from contextlib import suppress

from nodesmith.api.images import Disk, ImageCatalog
from nodesmith.api.kinds import DISK, IMAGE_CATALOG
from nodesmith.api.reasons import Fault
from nodesmith.explain.plan.result import Plan, Remark, VolumeChange
from nodesmith.explain.plan.scene import Scene
from nodesmith.formats.quantity import format_size, to_bytes
from nodesmith.images.access import resolve_access
from nodesmith.images.backend import Backend
from nodesmith.images.drift import Action
from nodesmith.images.importer.importing import peek
from nodesmith.images.planning import Planned, plan_catalog, plan_disk
from nodesmith.store.bulk import for_each
from nodesmith.store.protocol import Forbidden


async def plan_volumes(scene: Scene, backend: Backend, plan: Plan, *, offline: bool) -> None:
    planned: list[Planned] = []
    for key in scene.given:
        with suppress(Forbidden):
            if key.kind == IMAGE_CATALOG:
                catalog = await scene.after.get(ImageCatalog, key.namespace, key.name)
                planned += await plan_catalog(scene.after, backend, catalog) if catalog else []
            elif key.kind == DISK and (
                disk := await scene.after.get(Disk, key.namespace, key.name)
            ):
                planned.append(await plan_disk(scene.after, backend, disk))
    seen: dict[object, str] = {}

    async def look(one: Planned) -> None:
        try:
            seen[one.key] = await _peek(scene, one)
        except Fault as fault:
            plan.warnings.append(Remark(one.key, fault.reason, fault.message))

    await for_each([one for one in planned if one.golden and not offline], look)
    for one in planned:
        if one.fault:
            plan.blocks.append(Remark(one.key, one.fault.reason, one.fault.message))
        elif one.action is not Action.KEEP:
            detail = one.summary + seen.get(one.key, "")
            plan.volumes.append(VolumeChange(one.key, one.action, detail))


async def _peek(scene: Scene, planned: Planned) -> str:
    """CDI would import a login page and call it a success, so look at the first bytes."""
    golden = planned.golden
    assert golden
    source = (await resolve_access(scene.after, golden)).source(golden)
    limit = to_bytes(golden.spec.storage) if golden.spec.storage else None
    found = await asyncio.to_thread(peek, source, checksum=golden.spec.checksum, size_limit=limit)
    form = f"{found.format} in {found.compression}" if found.compression else found.format
    return f" ({form}, {format_size(found.download_size)})" if found.download_size else f" ({form})"
