"""ImageCatalog: the images that a user wants imported."""

from collections import Counter
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nodesmith.api.base import Model, Observed, OneOf, Resource, Status
from nodesmith.api.factory import FactoryUrl, TalosImage
from nodesmith.api.fields import (
    REFERENCE,
    REFERENCE_RULE,
    DeletionPolicy,
    Duration,
    Glob,
    Name,
    matching,
)
from nodesmith.api.images import (
    Checksum,
    DownloadUrl,
    ImageName,
    Login,
    OnChange,
    RegistryReference,
    Storage,
    VolumeName,
    without_login,
)
from nodesmith.api.kinds import IMAGE_CATALOG

MAX_IMAGES = 256


class ImageSettings(Model):
    """What a catalog sets for all its images, and an entry may override."""

    image_factory_url: Annotated[FactoryUrl, AfterValidator(without_login)] | None = Field(
        default=None,
        alias="imageFactoryURL",
        description="Where Talos images come from. Default: the public Image Factory.",
    )
    trust_bundle: Annotated[str, matching(f"({REFERENCE})?", REFERENCE_RULE, 317)] | None = Field(
        default=None,
        description='A TrustBundle, as [NAMESPACE/]NAME, to add to the system roots; "" is none.',
    )
    storage: Storage | None = Field(
        default=None, description="The volume's size. On one machine, an optional upper limit."
    )
    storage_class: Name | None = Field(default=None, description="The volume's StorageClass.")
    stall_timeout: Duration | None = Field(
        default=None,
        description="How long an import may make no progress before it is Stalled. Default: 10m.",
    )
    on_change: OnChange | None = Field(
        default=None,
        description="What happens when an image that is already imported is edited. Refuse, the "
        "default, keeps the old image. Replace imports the new one beside it, and then switches "
        "over.",
    )
    shared_with: list[Glob] | None = Field(
        default=None, description="Other namespaces that may clone the image, as names or patterns."
    )


class ImageEntry(ImageSettings, OneOf):
    ONE_OF = ("talos", "url", "registry", "file")
    MAY_SET_NONE = True

    name: ImageName = Field(description="The image's name. Its GoldenImage is called CATALOG.NAME.")
    talos: TalosImage | None = Field(default=None, description="An image from the Image Factory.")
    url: DownloadUrl | None = Field(
        default=None,
        description="The URL of a raw or qcow2 image, which may be compressed with xz, zstd "
        "or gzip.",
    )
    registry: RegistryReference | None = Field(
        default=None,
        description="A containerDisk or an OCI artifact with one disk, as HOST/NAME:TAG or "
        "HOST/NAME@DIGEST.",
    )
    arch: Literal["amd64", "arm64", "s390x", "ppc64le", "riscv64"] | None = Field(
        default=None,
        description="Which architecture to take from a multi-platform image. Default: amd64.",
    )
    file: Annotated[str, matching(r"[^\x00-\x1f]+", "a path", 4096)] | None = Field(
        default=None,
        description="The path of an image, in the formats that url takes. It does not work "
        "on a cluster.",
    )
    checksum: Checksum | None = Field(
        default=None,
        description="The checksum of the file as downloaded, before decompression, such as "
        "sha256:9f2a...",
    )
    checksum_url: DownloadUrl | None = Field(
        default=None,
        alias="checksumURL",
        description="The URL of a list that has its checksum, such as SHA256SUMS. It is read "
        "once, unless checksum is set. No signature is verified.",
    )
    credentials: Login | None = Field(default=None, description="A login for its server.")
    data_volume_name: VolumeName | None = Field(
        default=None,
        description="The volume's name, by default the GoldenImage's. A DataVolume or claim that "
        "already has this name is used as it is.",
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.file and self.credentials:
            raise ValueError("a file needs no credentials; remove them")
        if self.registry and (self.checksum or self.checksum_url):
            raise ValueError("a registry's image takes no checksum; end its name with @sha256:HEX")
        if self.checksum_url and not (self.url or self.talos):
            raise ValueError("checksumURL goes with url or talos; remove it, or set checksum")
        if self.arch and not self.registry:
            raise ValueError("arch goes with registry; remove it, or move it under talos")
        return self.require_one(optional=bool(self.data_volume_name))


class ImageCatalogSpec(ImageSettings):
    images: list[ImageEntry] = Field(max_length=MAX_IMAGES, description="The images to import.")
    deletion_policy: DeletionPolicy = Field(
        default="Orphan", description="Whether deleting the catalog deletes its volumes."
    )

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        for field, names in (
            ("name", [image.name for image in self.images]),
            ("dataVolumeName", [image.data_volume_name for image in self.images]),
        ):
            for name, count in Counter(names).items():
                if name and count > 1:
                    raise ValueError(f"{count} images have the {field} {name}; give each its own")
        return self


class ImageSummary(Observed):
    name: str = Field(description="The GoldenImage's name.")
    ready: bool = Field(description="Whether it is Ready.")
    reason: str = Field(description="The reason on its Ready condition.")


class ImageCatalogStatus(Status):
    images: list[ImageSummary] = Field(
        default_factory=list, description="Each listed image's health."
    )
    ready_images: str | None = Field(default=None, description="How many are Ready, of all.")


class ImageCatalog(Resource):
    """Disk images to import once, each as a GoldenImage that disks and machines clone."""

    KIND = IMAGE_CATALOG
    COLUMNS: ClassVar = {"Images": ".status.readyImages"}

    spec: ImageCatalogSpec
    status: ImageCatalogStatus = Field(default_factory=ImageCatalogStatus)

    @model_validator(mode="after")
    def _name_starts_a_golden(self) -> Self:
        if "." in self.name or len(self.name) > 63:
            raise ValueError(
                "metadata.name: a catalog's name has no '.' and at most 63 characters, since its "
                "images are called CATALOG.IMAGE"
            )
        return self
