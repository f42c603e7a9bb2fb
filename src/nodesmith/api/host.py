"""Host: one Linux machine, or a directory that stands for one."""

from typing import Literal

from pydantic import Field

from nodesmith.api.base import Model, Resource, Status
from nodesmith.api.fields import Name
from nodesmith.api.kinds import HOST


class HostSpec(Model):
    root: str | None = Field(
        default=None, description="On one machine: a directory, or `/` for the machine itself."
    )
    desired_revision: Name | None = Field(
        default=None, description="The RenderedConfig to apply. The rollout writes it."
    )
    on_drift: Literal["Repair", "Report"] = Field(
        default="Repair", description="The pool's drift policy. The rollout writes it."
    )


class HostStatus(Status):
    revision: str | None = Field(default=None, description="What the host has, by evidence.")


class Host(Resource):
    """One Linux machine, or a directory that stands for one."""

    KIND = HOST
    COLUMNS = {"Revision": ".status.revision"}

    spec: HostSpec = Field(default_factory=HostSpec)
    status: HostStatus = Field(default_factory=HostStatus)
