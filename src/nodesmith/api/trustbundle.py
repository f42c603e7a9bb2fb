"""TrustBundle: certificates from several sources as one canonical PEM."""

from typing import Self

from pydantic import Field, model_validator

from nodesmith.api.base import Model, NameRef, Observed, Resource, Status
from nodesmith.api.fields import DataKey
from nodesmith.api.kinds import TRUST_BUNDLE


class SourceRef(NameRef):
    key: DataKey | None = Field(default=None, description="The key to read; unset reads every key.")


class Source(Model):
    file: str | None = Field(default=None, description="A file, which `apply` stores inline.")
    inline: str | None = Field(default=None, description="Certificates as PEM or base64.")
    config_map: SourceRef | None = Field(default=None, description="A ConfigMap to read.")
    secret: SourceRef | None = Field(default=None, description="A Secret to read.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self.require_one_of("file", "inline", "config_map", "secret")


class TrustBundleSpec(Model):
    sources: list[Source] = Field(min_length=1, description="Where the certificates come from.")


class CertificateStatus(Observed):
    sha256: str
    subject: str
    not_after: str


class TrustBundleStatus(Status):
    certificates: list[CertificateStatus] = Field(default=[], description="What the bundle holds.")
    warnings: list[str] = Field(default=[], description="Certificates that may not work.")


class TrustBundle(Resource):
    """CA certificates, gathered from several sources into one canonical PEM."""

    KIND = TRUST_BUNDLE

    spec: TrustBundleSpec
    status: TrustBundleStatus = Field(default_factory=TrustBundleStatus)
