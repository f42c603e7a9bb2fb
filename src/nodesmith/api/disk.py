"""Disk: a writable volume."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from nodesmith.api.base import Model, Resource
from nodesmith.api.fields import (
    DeletionPolicy,
    Duration,
    Name,
)
from nodesmith.api.images import (
    DEFAULT_STALL_TIMEOUT,
    ImageReference,
    Storage,
    VolumeStatus,
)
from nodesmith.api.kinds import DISK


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
