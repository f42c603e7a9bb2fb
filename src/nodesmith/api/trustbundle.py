"""TrustBundle: certificates from several sources as one canonical PEM."""

from pydantic import Field

from nodesmith.api.base import Model, NameRef, Observed, OneOf, Resource, Status
from nodesmith.api.fields import DataKey, Glob
from nodesmith.api.kinds import TRUST_BUNDLE


class SourceRef(NameRef):
    key: DataKey | None = Field(default=None, description="The key to read. Default: every key.")


class Source(OneOf):
    ONE_OF = ("file", "inline", "config_map", "secret")

    file: str | None = Field(default=None, description="A file, which `apply` stores inline.")
    inline: str | None = Field(default=None, description="Certificates as PEM or base64.")
    config_map: SourceRef | None = Field(default=None, description="A ConfigMap to read.")
    secret: SourceRef | None = Field(default=None, description="A Secret to read.")


class TrustBundleSpec(Model):
    sources: list[Source] = Field(min_length=1, description="Where the certificates come from.")
    shared_with: list[Glob] | None = Field(
        default=None,
        description="Other namespaces, by name or pattern, that may use it as NAMESPACE/NAME.",
    )


class CertificateStatus(Observed):
    sha256: str = Field(description="The fingerprint, in lower-case hex.")
    subject: str = Field(description="Whose certificate it is.")
    not_after: str = Field(description="When it expires.")


class BundleUser(Observed):
    kind: str = Field(description="NodePool or GoldenImage.")
    namespace: str = Field(description="The namespace of the object that uses the bundle.")
    name: str = Field(description="The name of the object that uses the bundle.")
    current: bool = Field(description="Whether it is Ready with the bundle's present content.")
    reason: str = Field(description="The reason of its Ready condition.")
    machines: str | None = Field(
        default=None, description="For a pool: how many machines have the content, as `2/3`."
    )


class TrustBundleStatus(Status):
    certificates: list[CertificateStatus] = Field(
        default_factory=list, description="What the bundle holds."
    )
    warnings: list[str] = Field(default_factory=list, description="Certificates that may not work.")
    users: int | None = Field(default=None, description="How many pools and golden images use it.")
    current: int | None = Field(
        default=None, description="How many of them are Ready with its present content."
    )
    used_by: list[BundleUser] = Field(
        default_factory=list,
        description="Up to 20 of the objects that use it, with those that lag behind first.",
    )


class TrustBundle(Resource):
    """CA certificates, gathered from several sources into one canonical PEM."""

    KIND = TRUST_BUNDLE
    COLUMNS = {"Users": ".status.users", "Current": ".status.current"}

    spec: TrustBundleSpec
    status: TrustBundleStatus = Field(default_factory=TrustBundleStatus)
