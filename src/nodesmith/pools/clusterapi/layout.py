"""How a Talos image is laid out on its disk, as far as its schematic tells."""

from typing import Self

from nodesmith.api.base import Model
from nodesmith.api.factory import TalosImage

_MI = 2**20
# The partitions of Talos 1.11 to 1.14, in MiB.
_ONE_BOOT_LOADER, _SECOND_BOOT_LOADER, _META_AND_STATE, _LEAST_EPHEMERAL = 2101, 2001, 101, 2048
_PARTITION_TABLES = 2


class DiskLayout(Model):
    """An unset field is the Image Factory's default."""

    bootloader: str | None = None
    sector_size: int | None = None

    @classmethod
    def of(cls, image: TalosImage) -> Self:
        if not (custom := image.schematic and image.schematic.customization):
            return cls()
        sectors = custom.disk_image.sector_size if custom.disk_image else 0
        return cls(bootloader=custom.bootloader, sector_size=sectors if sectors > 512 else None)

    @property
    def needs_uefi(self) -> bool:
        return self.bootloader == "sd-boot" or self.sector_size is not None

    def system_bytes(self, arch: str) -> int:
        """What Talos takes before its EPHEMERAL partition."""
        dual = self.bootloader == "dual-boot" or (self.bootloader is None and arch == "amd64")
        return (_ONE_BOOT_LOADER + dual * _SECOND_BOOT_LOADER + _META_AND_STATE) * _MI

    def partition_bytes(self, arch: str) -> int:
        """The same with the smallest EPHEMERAL that Talos makes."""
        return self.system_bytes(arch) + _LEAST_EPHEMERAL * _MI

    def fits(self, arch: str, size: int) -> bool:
        return size >= self.partition_bytes(arch) + _PARTITION_TABLES * _MI
