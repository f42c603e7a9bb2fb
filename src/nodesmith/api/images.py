"""ImageCatalog, GoldenImage and Disk."""

from typing import Literal

from pydantic import Field

from nodesmith.api.base import Model, Resource, Status
from nodesmith.api.fields import DeletionPolicy, Duration, Glob, Name, Quantity, Url
from nodesmith.api.kinds import DISK, GOLDEN_IMAGE, IMAGE_CATALOG, Json


class ImageSettings(Model):
    """What a catalog sets for all its images, and an entry may override."""

    image_factory_url: Url | None = Field(default=None, alias="imageFactoryURL")
    trust_bundle: str | None = None
    storage: Quantity | None = None
    storage_class: Name | None = None
    stall_timeout: Duration | None = None
    on_change: Literal["Refuse", "Replace"] | None = None
    shared_with: list[Glob] | None = None


class ImageEntry(ImageSettings):
    name: Name
    talos: Json | None = None
    url: Url | None = None
    file: str | None = None
    checksum: str | None = None
    credentials: Json | None = None
    data_volume_name: Name | None = None


class ImageCatalogSpec(ImageSettings):
    images: list[ImageEntry]
    deletion_policy: DeletionPolicy = "Orphan"


class ImageCatalog(Resource):
    KIND = IMAGE_CATALOG

    spec: ImageCatalogSpec
    status: Status = Field(default_factory=Status)


class GoldenImageStatus(Status):
    progress: int | None = Field(default=None, description="How far the import is, in percent.")
    path: str | None = None
    claim_name: str | None = None


class GoldenImage(Resource):
    KIND = GOLDEN_IMAGE

    spec: ImageEntry
    status: GoldenImageStatus = Field(default_factory=GoldenImageStatus)


class DiskSpec(Model):
    image: str | None = None
    storage: Quantity | None = None
    storage_class: Name | None = None
    deletion_policy: DeletionPolicy = "Orphan"


class Disk(Resource):
    KIND = DISK

    spec: DiskSpec
    status: GoldenImageStatus = Field(default_factory=GoldenImageStatus)
