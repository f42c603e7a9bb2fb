"""ImageCatalog, GoldenImage and Disk."""

from collections import Counter
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from nodesmith.api.base import Model, Observed, OneOf, Resource, Status
from nodesmith.api.factory import FactoryImage, FactoryUrl, TalosImage
from nodesmith.api.fields import (
    REFERENCE,
    REFERENCE_RULE,
    BundleReference,
    DeletionPolicy,
    Duration,
    Glob,
    Name,
    Quantity,
    ShortName,
    Url,
    matching,
)
from nodesmith.api.kinds import DISK, GOLDEN_IMAGE, IMAGE_CATALOG
from nodesmith.api.sharing import is_shared
from nodesmith.formats.checksums import parse_line
from nodesmith.formats.digest import short_digest
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.quantity import format_quantity, to_bytes

MAX_IMAGES = 256
RECORD_VERSION = 1
DEFAULT_STALL_TIMEOUT = "10m"
DEFAULT_ARCH = "amd64"

_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_NAME_RULE = "a name: use lower-case letters, digits, '-' and '.'"


def _checksum(text: str) -> str:
    """`ALGORITHM:hex`, also from a line that sha256sum or openssl printed."""
    if not (line := parse_line(text)):
        raise ValueError(
            "is not a checksum; write sha256: and 64 hex digits (or use sha512, sha1 or md5)"
        )
    return line.checksum


def _storage(text: str) -> str:
    if not 1 << 20 <= to_bytes(text) < 1 << 60:
        raise ValueError(f"{text!r} is not a size for a disk; write 1Mi or more, such as 20Gi")
    return text


def _without_login(url: str) -> str:
    if "@" in urlsplit(url).netloc:
        raise ValueError("holds a login; put that in a Secret and name it in credentials.secret")
    return url


Checksum = Annotated[str, AfterValidator(_checksum)]
DownloadUrl = Annotated[Url, AfterValidator(_without_login)]
RegistryReference = Annotated[str, AfterValidator(lambda text: str(ImageAddress.parse(text)))]
Storage = Annotated[Quantity, AfterValidator(_storage)]
OnChange = Literal["Refuse", "Replace"]
# Both leave room for the suffixes of the names that are made from them.
ImageName = Annotated[str, matching(_NAME, _NAME_RULE, 128)]
VolumeName = Annotated[str, matching(_NAME, _NAME_RULE, 200)]
ImageReference = Annotated[
    str, matching(rf"([a-z0-9][-a-z0-9]{{0,62}}/)?{_NAME}", "[NAMESPACE/]CATALOG.IMAGE", 256)
]


class Login(Model):
    secret: Name = Field(
        description="A Secret in this namespace with the keys username and password, or "
        "accessKeyId and secretKey, or for a registry .dockerconfigjson."
    )


class ImageSettings(Model):
    """What a catalog sets for all its images, and an entry may override."""

    image_factory_url: Annotated[FactoryUrl, AfterValidator(_without_login)] | None = Field(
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


class GoldenImageSpec(Model):
    """A catalog's entry, with the catalog's settings filled in."""

    url: Url | None = Field(default=None, description="Where the image is downloaded from.")
    registry: RegistryReference | None = Field(default=None, description="The image to pull.")
    arch: ShortName | None = Field(
        default=None, description="Which architecture to take from a multi-platform image."
    )
    file: str | None = Field(default=None, description="The file that it is read from.")
    talos: FactoryImage | None = Field(default=None, description="The Talos image at that URL.")
    checksum: Checksum | None = Field(
        default=None, description="The checksum of the file as downloaded."
    )
    checksum_url: Url | None = Field(
        default=None, alias="checksumURL", description="The URL of a list that has its checksum."
    )
    credentials: Login | None = Field(default=None, description="A login for its server.")
    trust_bundle: BundleReference | None = Field(
        default=None,
        description="A TrustBundle that the import trusts, as well as the system roots.",
    )
    storage: Storage | None = Field(default=None, description="The volume's size.")
    storage_class: Name | None = Field(default=None, description="The volume's StorageClass.")
    data_volume_name: VolumeName | None = Field(default=None, description="The volume's name.")
    stall_timeout: Duration = Field(
        default=DEFAULT_STALL_TIMEOUT, description="How long an import may make no progress."
    )
    on_change: OnChange = Field(
        default="Refuse", description="What happens when the image is edited after its import."
    )
    shared_with: list[Glob] = Field(
        default_factory=list, description="Other namespaces that may clone the image."
    )
    deletion_policy: DeletionPolicy = Field(
        default="Orphan", description="Whether deleting this deletes its volumes."
    )

    def shares_with(self, namespace: str) -> bool:
        return is_shared(self.shared_with, namespace)

    @property
    def is_indirect(self) -> bool:
        """Whether a server has to say which bytes are meant."""
        return bool(self.registry or (self.checksum_url and not self.checksum))

    @property
    def question(self) -> str:
        """A hash of what that server is asked. The URLs themselves may hold a key."""
        return short_digest([self.registry, self.arch, self.url, self.checksum_url])


class Resolution(Observed):
    question: str = Field(description="A hash of the fields that it was resolved from.")
    digest: str = Field(description="The digest that the tag had, or the checksum in the list.")
    arch: str | None = Field(default=None, description="The architecture that was asked for.")
    manifest: str | None = Field(
        default=None, description="The digest of the image for that architecture."
    )
    layer: str | None = Field(default=None, description="The digest of an artifact's disk.")
    needs_token: bool | None = Field(
        default=None, description="Whether the registry gives that disk only for a bearer token."
    )

    @property
    def content(self) -> str:
        """What tells one image from another. An index changes with any of its images."""
        return self.manifest or self.digest

    def answers(self, spec: GoldenImageSpec) -> bool:
        """It does so too once the spec has been pinned to it."""
        pinned = (spec.registry or "").partition("@")[2], spec.arch or DEFAULT_ARCH
        asked = self.question == spec.question or pinned == (self.digest, self.arch)
        return asked and spec.is_indirect


class Origin(Observed):
    """What a volume was made from. It is kept with the volume, which can outlive its object."""

    version: int = RECORD_VERSION
    image: str | None = None  # of a disk: NAMESPACE/NAME, or "" for a blank one
    url: str | None = None
    registry: str | None = None
    arch: str | None = None
    file: str | None = None
    talos: FactoryImage | None = None
    checksum: str | None = None
    storage: str | None = None
    storage_class: str | None = None
    trust_bundle: str | None = None
    resolved: Resolution | None = None

    @classmethod
    def of(cls, spec: GoldenImageSpec) -> Self:
        storage = spec.storage and format_quantity(to_bytes(spec.storage))
        return cls.model_validate({**spec.to_json(), "storage": storage})


class Failure(Observed):
    reason: str = Field(description="The kind of failure.")
    message: str = Field(description="What was seen, and the fix.")
    seen: str | None = Field(default=None, description="What was seen.")
    fix: str | None = Field(default=None, description="What to do about it.")
    server: str | None = Field(default=None, description="The server at fault, if it is one.")
    transient: bool = Field(default=False, description="Whether a retry may get past it.")


class TransferStatus(Observed):
    """What is remembered of an unfinished import or clone, since each retry erases its error."""

    id: str = Field(description="An id that tells this transfer from an earlier one.")
    stage: str = Field(default="", description="The step that it is at.")
    furthest: float = Field(default=0, description="The most progress that any try has made.")
    last_progress_time: str = Field(description="When it last got further.")
    failures: int = Field(default=0, description="Tries that failed.")
    overcome: int = Field(
        default=0, description="How many of the failed tries were followed by one that got further."
    )
    failure: Failure | None = Field(
        default=None, description="The last failure that no later try has got past."
    )


class VolumeStatus(Status):
    path: str | None = Field(
        default=None, description="The path of the raw file, in a local store."
    )
    claim_name: str | None = Field(
        default=None, description="The PersistentVolumeClaim, on a cluster."
    )
    size: str | None = Field(default=None, description="The volume's size.")
    storage_class: str | None = Field(default=None, description="The volume's StorageClass.")
    progress: int | None = Field(default=None, description="How far the transfer is, in percent.")
    transfer: TransferStatus | None = Field(default=None, description="The unfinished transfer.")
    warnings: list[str] = Field(
        default_factory=list,
        description="Reasons to doubt that the volume holds the intended image. Only a local "
        "store checks.",
    )


class GoldenImageStatus(VolumeStatus):
    volume_name: Name | None = Field(
        default=None, description="The volume that was last offered for cloning."
    )
    talos: FactoryImage | None = Field(default=None, description="The Talos image that it holds.")
    digest: str | None = Field(
        default=None, description="The checksum of the file as downloaded, if known."
    )
    verified: bool | None = Field(
        default=None, description="Whether the download matched the expected checksum."
    )
    resolved: Resolution | None = Field(
        default=None, description="What its tag or checksum list stood for when it was imported."
    )


class GoldenImage(Resource):
    """One image of a catalog: its own health, and the volume that clones are made from."""

    KIND = GOLDEN_IMAGE
    COLUMNS: ClassVar = {
        "Available": '.status.conditions[?(@.type=="Available")].status',
        "Progress": ".status.progress",
        "Size": ".status.size",
        "Verified": ".status.verified",
    }

    spec: GoldenImageSpec
    status: GoldenImageStatus = Field(default_factory=GoldenImageStatus)

    @property
    def base_name(self) -> str:
        """The name of its first volume. A replacement adds a hash."""
        return self.spec.data_volume_name or self.name

    @property
    def resolved(self) -> Resolution | None:
        found = self.status.resolved
        return found if found and found.answers(self.spec) else None

    def resolved_as(self, resolved: Resolution | None) -> Self:
        status = self.status.model_copy(update={"resolved": resolved})
        return self.model_copy(update={"status": status})

    @property
    def checksum(self) -> str | None:
        """What the download must have, as far as that is known."""
        if found := self.resolved:
            return found.layer if self.spec.registry else found.digest
        return self.spec.checksum

    @property
    def origin(self) -> Origin:
        """What a volume that is filled now is made from."""
        known = {"checksum": self.checksum, "resolved": self.resolved}
        return Origin.of(self.spec).model_copy(update=known)

    @property
    def available(self) -> bool:
        found = self.status.condition("Available")
        return bool(found and found.status == "True" and self.status.volume_name)


class DiskSpec(Model):
    image: ImageReference | None = Field(
        default=None,
        description="The GoldenImage to clone, as NAME or NAMESPACE/NAME. Without it, the "
        "disk is blank.",
    )
    storage: Storage | None = Field(
        default=None, description="The size, which can be raised later. Default: the image's size."
    )
    storage_class: Name | None = Field(
        default=None, description="The StorageClass. Default: the image's."
    )
    access_modes: list[Literal["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"]] | None = (
        Field(
            default=None,
            min_length=1,
            description="The access modes of its claim. Default: CDI's choice for the "
            "StorageClass. A VM migrates only with ReadWriteMany.",
        )
    )
    volume_mode: Literal["Block", "Filesystem"] | None = Field(
        default=None,
        description="The volume mode of its claim. Default: CDI's choice for the StorageClass.",
    )
    stall_timeout: Duration = Field(
        default=DEFAULT_STALL_TIMEOUT, description="How long a clone may make no progress."
    )
    deletion_policy: DeletionPolicy = Field(
        default="Orphan", description="Whether deleting the Disk deletes its data."
    )

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if not self.image and not self.storage:
            raise ValueError("set image to clone a GoldenImage, or storage for a blank disk")
        return self


class Disk(Resource):
    """A writable disk: blank, or a clone of a GoldenImage."""

    KIND = DISK
    COLUMNS: ClassVar = {"Image": ".spec.image", "Size": ".status.size"}

    spec: DiskSpec
    status: VolumeStatus = Field(default_factory=VolumeStatus)
