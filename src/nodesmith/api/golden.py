"""GoldenImage, and the record of what its volume was made from."""

from typing import ClassVar, Self

from pydantic import Field

from nodesmith.api.base import Model, Observed, Resource
from nodesmith.api.factory import FactoryImage
from nodesmith.api.fields import (
    BundleReference,
    DeletionPolicy,
    Duration,
    Glob,
    Name,
    ShortName,
    Url,
)
from nodesmith.api.images import (
    DEFAULT_STALL_TIMEOUT,
    Checksum,
    Login,
    OnChange,
    RegistryReference,
    Storage,
    VolumeName,
    VolumeStatus,
)
from nodesmith.api.kinds import GOLDEN_IMAGE
from nodesmith.api.sharing import is_shared
from nodesmith.formats.digest import short_digest
from nodesmith.formats.quantity import format_quantity, to_bytes

RECORD_VERSION = 1
DEFAULT_ARCH = "amd64"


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
    def size_limit(self) -> int | None:
        return to_bytes(self.storage) if self.storage else None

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
    outdated: bool | None = Field(
        default=None, description="Whether the volume that it offers is from before an edit."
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
