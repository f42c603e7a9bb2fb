"""NodePool: machines that share one revision."""

from typing import Self

from pydantic import Field, model_validator

from nodesmith.api.base import OneOf, Resource, Status
from nodesmith.api.fields import DeletionPolicy
from nodesmith.api.history import RolloutStatus
from nodesmith.api.kinds import NODE_POOL, Json
from nodesmith.api.revision_names import is_revision_of
from nodesmith.api.rollout import HostPool, HostPoolStatus, Rollout
from nodesmith.api.rolloutpolicy import PoolStage
from nodesmith.api.talos import TalosPool, TalosPoolStatus
from nodesmith.api.taloshosts import TalosHosts


class NodePoolSpec(OneOf):
    ONE_OF = ("hosts", "talos")

    hosts: HostPool | None = Field(
        default=None, description="Linux hosts or existing Talos machines, changed in place."
    )
    talos: TalosPool | None = Field(default=None, description="Talos VMs, replaced on a change.")
    rollout: Rollout = Field(
        default_factory=Rollout, description="How a change is rolled out to the machines."
    )
    deletion_policy: DeletionPolicy = Field(
        default="Orphan", description="Talos pools: whether deleting the pool deletes its machines."
    )

    @property
    def talos_hosts(self) -> TalosHosts | None:
        return self.hosts.talos if self.hosts else None

    @model_validator(mode="after")
    def _one_kind_of_pool(self) -> Self:
        if self.hosts and self.rollout.max_surge is not None:
            raise ValueError("hosts are changed in place, so remove rollout.maxSurge")
        if self.hosts and self.deletion_policy == "Delete":
            raise ValueError("hosts are never deleted with their pool, so remove deletionPolicy")
        if self.talos and self.rollout.canary is not None:
            raise ValueError(
                "Cluster API picks the machines that it replaces, so remove rollout.canary, and "
                "put a small pool first in a RolloutPolicy"
            )
        return self


def golden_reference(spec: Json) -> str | None:
    """Reads which golden a pool's spec names. The spec need not be valid."""
    image: str | None = spec.get("talos", {}).get("osImage", {}).get("builtin", {}).get("image")
    return image


class NodePoolStatus(Status, RolloutStatus, HostPoolStatus, TalosPoolStatus):
    revision: str | None = Field(default=None, description="The wanted RenderedConfig.")
    wanted: int | None = Field(default=None, description="How many machines there should be.")
    updated: int | None = Field(default=None, description="How many have the wanted revision.")
    ready: int | None = Field(default=None, description="How many have it and are healthy.")
    stage: PoolStage | None = Field(default=None, description="Its place in a RolloutPolicy.")
    warnings: list[str] = Field(
        default_factory=list,
        description="Settings that may not work as intended, and fixes from a newer "
        "nodesmith that wait for the pool's next change.",
    )


class NodePool(Resource):
    """Linux hosts or Talos machines that share one config revision."""

    KIND = NODE_POOL
    COLUMNS = {
        "Wanted": ".status.wanted",
        "Updated": ".status.updated",
        "Healthy": ".status.ready",
        "Revision": ".status.revision",
    }

    spec: NodePoolSpec
    status: NodePoolStatus = Field(default_factory=NodePoolStatus)

    @model_validator(mode="after")
    def _name_fits_a_label(self) -> Self:
        if len(self.name) > 63:
            raise ValueError("a pool's name is used as a label value; use at most 63 characters")
        return self

    @model_validator(mode="after")
    def _pins_its_own_revision(self) -> Self:
        pin = self.spec.rollout.pin
        if pin and not is_revision_of(self.name, pin):
            raise ValueError(
                f"spec.rollout.pin: {pin} is not a revision of this pool; "
                "its status.history lists those that are kept"
            )
        return self
