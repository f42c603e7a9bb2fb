"""Goldens and disks as they are once their manifests have been applied. It only observes."""

from dataclasses import replace
from typing import NoReturn

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage, Origin
from nodesmith.api.kinds import Json, Key
from nodesmith.formats.quantity import to_bytes
from nodesmith.images.backend import Backend, DiskVolumes, GoldenVolumes
from nodesmith.images.drift import disk_origin
from nodesmith.images.entries import golden_object
from nodesmith.images.volumes import Volume
from nodesmith.store.reader import Reader


def imported_goldens(catalog: ImageCatalog) -> list[Json]:
    """Makes the catalog's GoldenImages, each as if its import had finished."""
    objects = [golden_object(catalog, entry) for entry in catalog.spec.images]
    for obj in objects:
        golden = GoldenImage.parse(obj)
        obj["status"] = {
            "volumeName": golden.base_name,
            "talos": golden.spec.talos
            and golden.spec.talos.model_dump(by_alias=True, exclude_none=True),
            "size": golden.spec.storage,
            "storageClass": golden.spec.storage_class,
            "conditions": [
                {"type": name, "status": "True", "reason": "Imported"}
                for name in ("Ready", "Available")
            ],
        }
    return objects


def declared_backend(earlier: Reader) -> Backend:
    return Backend(_DeclaredGoldens(earlier), _DeclaredDisks(earlier))


class _DeclaredVolumes:
    def __init__(self, earlier: Reader) -> None:
        self._earlier = earlier

    async def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("a declared volume can only be observed")

    fill = grow = remove = owners = owned = _refuse


class _DeclaredGoldens(_DeclaredVolumes, GoldenVolumes):
    async def observe(self, reader: Reader, golden: GoldenImage) -> list[Volume]:
        old = await self._earlier.get(GoldenImage, golden.namespace, golden.name)
        if old is None:
            return []
        origin = Origin.of(old.spec)
        if origin.file and golden.spec.file and old.checksum and old.checksum == golden.checksum:
            # A store does not import the same bytes again from another path.
            origin = origin.model_copy(update={"file": golden.spec.file})
        return [Volume(old.key, old.namespace, old.base_name, origin, filled=True)]

    def check(self, golden: GoldenImage) -> None:
        """Accepts every source, as the files do not say which kind of store they are for."""


class _DeclaredDisks(_DeclaredVolumes, DiskVolumes):
    async def observe(self, reader: Reader, disk: Key) -> Volume | None:
        old = await self._earlier.get(Disk, disk.namespace, disk.name)
        if old is None:
            return None
        size = to_bytes(old.spec.storage) if old.spec.storage else None
        volume = Volume(disk, disk.namespace, disk.name, disk_origin(old), filled=True, size=size)
        modes = tuple(old.spec.access_modes or ())
        return replace(volume, volume_mode=old.spec.volume_mode, access_modes=modes)
