"""The fields and statuses that catalogs, goldens and disks share."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from nodesmith.api.base import Model, Observed, Status
from nodesmith.api.fields import (
    Name,
    Quantity,
    Url,
    matching,
)
from nodesmith.formats.checksums import parse_line
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.quantity import to_bytes

DEFAULT_STALL_TIMEOUT = "10m"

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
        raise ValueError(
            f"{text!r} is not a size for a disk; write 1Mi or more and less than 1Ei, such as 20Gi"
        )
    return text


def without_login(url: str) -> str:
    if "@" in urlsplit(url).netloc:
        raise ValueError("holds a login; put that in a Secret and name it in credentials.secret")
    return url


Checksum = Annotated[str, AfterValidator(_checksum)]
DownloadUrl = Annotated[Url, AfterValidator(without_login)]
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
