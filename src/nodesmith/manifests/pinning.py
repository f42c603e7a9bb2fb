"""Finds the entries of catalogs, and writes their checksums or digests into their files."""

import stat
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import Key
from nodesmith.durable import write_atomically
from nodesmith.formats.files import read_limited
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.yaml import MAX_SIZE, YamlError
from nodesmith.formats.yaml_edit import Edit, edited
from nodesmith.images.entries import goldens_of
from nodesmith.images.sources import is_imported
from nodesmith.manifests.files import SourceFile
from nodesmith.manifests.result import Manifests


@dataclass(frozen=True)
class CatalogEntry:
    """One image of a catalog, and where it is written."""

    key: Key
    golden: GoldenImage = field(compare=False)
    file: SourceFile = field(compare=False)
    document: int = field(compare=False)
    path: tuple[str | int, ...] = field(compare=False)

    @property
    def checksum(self) -> str | None:
        """What it is pinned to. For an image in a registry, that is its digest."""
        spec = self.golden.spec
        return ImageAddress.parse(spec.registry).digest if spec.registry else spec.checksum

    def unpinned(self) -> GoldenImage:
        """The golden as if it had no pin. A digest with no tag beside it has to stay."""
        spec = self.golden.spec
        address = ImageAddress.parse(spec.registry) if spec.registry else None
        registry = str(replace(address, digest=None)) if address and address.tag else spec.registry
        spec = spec.model_copy(update={"checksum": None, "registry": registry})
        return self.golden.model_copy(update={"spec": spec})

    def edit(self, checksum: str) -> Edit:
        if registry := self.golden.spec.registry:
            pinned = replace(ImageAddress.parse(registry), digest=checksum)
            return Edit(self.document, self.path, "registry", str(pinned))
        after = ("checksumURL", "url", "file", "name")
        return Edit(self.document, self.path, "checksum", checksum, after)


def find_entries(manifests: Manifests) -> list[CatalogEntry]:
    """Finds every image with something to download."""
    objects = {Key.of(obj): obj for obj in manifests.objects}
    return [
        CatalogEntry(golden.key, golden, file, number, (*prefix, "spec", "images", index))
        for key, (file, number, prefix) in manifests.catalogs.items()
        for index, golden in enumerate(goldens_of(ImageCatalog.parse(objects[key])))
        if is_imported(golden.spec)
    ]


def write_checksums(checksums: Mapping[CatalogEntry, str]) -> dict[CatalogEntry, str]:
    """Changes each file whole or not at all, and returns why an entry was not written."""
    by_file: dict[SourceFile, list[CatalogEntry]] = defaultdict(list)
    for entry in checksums:
        by_file[entry.file].append(entry)
    failures: dict[CatalogEntry, str] = {}
    for file, entries in by_file.items():
        try:
            _rewrite(file, [entry.edit(checksums[entry]) for entry in entries])
        except OSError as error:
            failures |= dict.fromkeys(entries, f"cannot write {file.name}: {error.strerror}")
        except YamlError as error:
            failures |= dict.fromkeys(entries, str(error))
        except ValueError as error:
            failures |= dict.fromkeys(entries, f"{file.name} {error}")
    return failures


def _rewrite(file: SourceFile, edits: list[Edit]) -> None:
    assert file.path is not None
    if file.decrypted:
        raise ValueError("is encrypted, so edit it with sops")
    path = file.path.resolve()  # a symlink stays one
    if read_limited(path, MAX_SIZE) != file.data:
        raise ValueError("was edited during the download, so it is left alone")
    write_atomically(path, edited(file.data, file.name, edits), stat.S_IMODE(path.stat().st_mode))
