"""A catalog's entries as GoldenImages."""

from typing import Any

from nodesmith.api.catalog import ImageCatalog, ImageEntry
from nodesmith.api.golden import GoldenImage, GoldenImageSpec
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    GOLDEN_IMAGE,
    GROUP,
    IMAGE_CATALOG,
    Json,
    Key,
    envelope,
)
from nodesmith.api.reasons import Fault
from nodesmith.images.sources import source_fields
from nodesmith.store.reader import Reader

# Marks a golden whose entry set sharedWith itself; the others follow the catalog even when retired.
OWN_SHARING = f"{GROUP}/own-sharing"

_INHERITED = ("trust_bundle", "storage", "storage_class", "stall_timeout", "on_change")
_OWN = ("arch", "checksum", "checksum_url", "credentials", "data_volume_name")


def golden_name(catalog: ImageCatalog, entry: ImageEntry) -> str:
    return f"{catalog.name}.{entry.name}"


def golden_spec(catalog: ImageCatalog, entry: ImageEntry) -> GoldenImageSpec:
    def setting(name: str) -> Any:
        own = getattr(entry, name)
        return getattr(catalog.spec, name) if own is None else own

    fields = {name: value for name in _INHERITED if (value := setting(name))}
    fields |= {name: getattr(entry, name) for name in _OWN}
    return GoldenImageSpec(
        shared_with=setting("shared_with") or [],
        deletion_policy=catalog.spec.deletion_policy,
        **fields | source_fields(entry, setting("image_factory_url")),
    )


def golden_object(catalog: ImageCatalog, entry: ImageEntry) -> Json:
    labels = {CATALOG_LABEL: catalog.name}
    obj = envelope(GOLDEN_IMAGE, catalog.namespace, golden_name(catalog, entry), labels)
    if entry.shared_with is not None:
        obj["metadata"]["annotations"] = {OWN_SHARING: "true"}
    if catalog.metadata.uid:
        obj["metadata"]["ownerReferences"] = [catalog.as_owner()]
    return {**obj, "spec": golden_spec(catalog, entry).to_json()}


def goldens_of(catalog: ImageCatalog) -> list[GoldenImage]:
    """The catalog's goldens as it declares them, without status."""
    return [GoldenImage.parse(golden_object(catalog, entry)) for entry in catalog.spec.images]


async def is_listed(reader: Reader, golden: Key) -> bool:
    """Whether a catalog lists the golden, even a catalog that is invalid just now."""
    name, _, image = golden.name.partition(".")
    catalog = await reader.get_raw(Key(IMAGE_CATALOG, golden.namespace, name))
    entries = ((catalog or {}).get("spec") or {}).get("images") or ()
    return any(entry.get("name") == image for entry in entries)


async def listed_spec(reader: Reader, namespace: str, name: str) -> GoldenImageSpec | None:
    """What a golden's catalog now says of it, which the GoldenImage may not show yet."""
    listed = await listed_entry(reader, namespace, name)
    return golden_spec(*listed) if listed else None


async def listed_entry(
    reader: Reader, namespace: str, name: str
) -> tuple[ImageCatalog, ImageEntry] | None:
    catalog_name, _, image = name.partition(".")
    try:
        catalog = await reader.get(ImageCatalog, namespace, catalog_name, spec_only=True)
    except Fault:  # a broken catalog changes nothing about its goldens
        return None
    if catalog is None or catalog.metadata.deletion_timestamp:
        return None
    return next(((catalog, entry) for entry in catalog.spec.images if entry.name == image), None)


def trust_field(golden_name: str) -> str:
    return f"spec.trustBundle of imagecatalog/{golden_name.partition('.')[0]}"
