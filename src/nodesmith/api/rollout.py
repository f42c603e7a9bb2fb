"""Which hosts a pool has, and how a change moves through a pool."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from nodesmith.api.base import Model, Observed, Selector
from nodesmith.api.fields import Duration, Name, matching
from nodesmith.api.kinds import GROUP, Json
from nodesmith.api.taloshosts import TalosHosts
from nodesmith.api.windows import Windows

# On a Host while it is in a rollout. Annotations, which its agent cannot write.
NEXT_REVISION = f"{GROUP}/next-revision"
CHANGING_SINCE = f"{GROUP}/changing-since"
EARLIER_REVISIONS = f"{GROUP}/earlier-revisions"
DRAIN_BLOCKED = f"{GROUP}/drain-blocked"  # the whole message, whose two parts follow
DRAIN_SEEN = f"{GROUP}/drain-seen"
DRAIN_FIX = f"{GROUP}/drain-fix"
# The revision for which its agent asked for a drain, once that is done.
DRAINED_FOR = f"{GROUP}/drained-for"
# On a Host that a pool selects, until it has a revision: that pool, as NAMESPACE/NAME.
AWAITED_POOL = f"{GROUP}/awaited-pool"
# On a Host whose revision sets node labels.
ORIGINAL_LABELS = f"{GROUP}/original-labels"
# On a Node that a rollout cordoned.
CORDONED = f"{GROUP}/cordoned"
# On a pool, from its user: the one revision that WouldBreak does not hold.
ALLOW_REVISION = f"{GROUP}/allow-revision"
# The key of the taint that users register nodes with.
JOIN_TAINT = f"{GROUP}/unconfigured"

CountOrPercent = (
    Annotated[int, Field(ge=0)]
    | Annotated[
        str, matching(r"(100|[1-9]?[0-9])%", "a count without quotes, such as 2, or a percentage")
    ]
)


class HostPool(Model):
    selector: Selector = Field(description="Selects the pool's Hosts by label.")
    on_drift: Literal["Repair", "Report"] = Field(
        default="Repair",
        description="What to do about a hand edit to a managed file. A Talos machine "
        "is repaired only if this is written out.",
    )
    runtime_config: Literal["Manage", "Report"] = Field(
        default="Manage", description="Whether to set containerd's config_path where it is needed."
    )
    join_taint: bool = Field(
        default=False,
        description=f"Removes the taint {JOIN_TAINT} from a Node once its Host is Ready.",
    )
    talos: TalosHosts | None = Field(
        default=None, description="The hosts are Talos machines, changed through the Talos API."
    )

    @property
    def host_policy(self) -> Json:
        """The fields that are copied into the spec of each of the pool's Hosts."""
        return self.model_dump(mode="json", by_alias=True, include={"on_drift", "runtime_config"})


class Rollout(Model):
    max_unavailable: CountOrPercent | None = Field(
        default=None, description="How many may be down at once. Default: 1 host, or 0 machines."
    )
    max_surge: CountOrPercent | None = Field(
        default=None, description="Talos pools: how many extra machines may exist. Default: 1."
    )
    paused: bool = Field(default=False, description="Holds a change back.")
    progress_deadline: Duration = Field(
        default="15m", description="How long without progress before the pool is Stalled."
    )
    canary: CountOrPercent | None = Field(
        default=None, description="Host pools: how many go first, before the rest follow."
    )
    soak: Duration | None = Field(
        default=None, description="How long the first must stay healthy before the rest follow."
    )
    windows: Windows = Field(
        default_factory=list,
        description="When a restart, drain, reboot or replacement may begin. Default: at any time.",
    )
    on_failure: Literal["Halt", "RollBack"] | None = Field(
        default=None,
        description="Whether a failure stops the rollout or returns to the last good revision. "
        "Default: Halt.",
    )
    pin: Name | None = Field(
        default=None, description="A kept revision to run, whatever the layers say."
    )
    history_limit: int | None = Field(
        default=None, ge=0, le=50, description="How many earlier revisions to keep."
    )

    @field_validator("canary")
    @classmethod
    def _someone_goes_first(cls, canary: int | str | None) -> int | str | None:
        if canary in (0, "0%"):
            raise ValueError("no host could go first; use at least 1 or 1%, or remove it")
        return canary


class HostPoolStatus(Observed):
    """Status fields that only a host pool has."""

    unavailable: int | None = Field(
        default=None, description="Host pools: how many are changing, failed, unready or silent."
    )
