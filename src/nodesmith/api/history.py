"""What a pool's status remembers of its rollouts, so that a restart goes on where it was."""

from typing import Literal

from pydantic import Field

from nodesmith.api.base import Cause, Observed


class TalosTemplates(Observed):
    """All that is needed to point a MachineDeployment at a revision again."""

    config_template: str = Field(description="The TalosConfigTemplate.")
    machine_template: str = Field(description="The KubevirtMachineTemplate.")
    kubernetes_version: str = Field(description="The Kubernetes version that the kubelets run.")
    talos_version: str = Field(
        default="", description="The Talos version that the machines boot, if known."
    )
    node_revision: str = Field(
        description="The value of each Node's nodesmith.dev/revision annotation."
    )
    annotations: dict[str, str] = Field(
        default_factory=dict, description="The annotations of the MachineDeployment."
    )


class KeptRevision(Observed):
    revision: str = Field(description="The name that spec.rollout.pin takes.")
    rendered_config: str | None = Field(
        default=None,
        description="The RenderedConfig's name, if it differs from revision because an "
        "earlier entry has the same config with other templates.",
    )
    started_at: str | None = Field(default=None, description="When its latest rollout started.")
    result: Literal["RollingOut", "Good", "Failed", "Superseded"] = Field(
        default="RollingOut", description="How that rollout ended."
    )
    good_at: str | None = Field(
        default=None,
        description="When every machine was last found Ready on it, after spec.rollout.soak "
        "had passed.",
    )
    talos: TalosTemplates | None = Field(default=None, description="Talos pools: its templates.")

    @property
    def config(self) -> str:
        """The name of its RenderedConfig."""
        return self.rendered_config or self.revision


class Soak(Observed):
    revision: str = Field(
        description="The revision being tried on the canaries, the machines that get a change "
        "first."
    )
    since: str | None = Field(
        default=None, description="The time since which all canaries have been healthy."
    )
    relapsed_at: str | None = Field(
        default=None, description="When a canary stopped being healthy."
    )
    passed: bool | None = Field(
        default=None,
        description="Whether the canaries have passed, so that the other machines may follow.",
    )


class FailedRevision(Observed):
    revision: str = Field(description="The revision that failed.")
    cause: Cause = Field(description="How it failed, and where.")


class RolloutStatus(Observed):
    last_good_revision: str | None = Field(
        default=None,
        description="The last revision that was Ready on every machine, after "
        "spec.rollout.soak had passed.",
    )
    history: list[KeptRevision] = Field(
        default_factory=list, description="Kept revisions, newest first."
    )
    soak: Soak | None = Field(default=None, description="How far the canaries have got.")
    rolled_back: FailedRevision | None = Field(
        default=None,
        description="Why the pool was rolled back. It is cleared when the pool's layers change.",
    )
    waiting_until: str | None = Field(default=None, description="When the present wait ends.")

    unmatched_layers: list[str] = Field(
        default_factory=list,
        description="Host pools: layers whose hosts or hostSelector matches none of the "
        "pool's Hosts.",
    )

    def kept(self, revision: str | None) -> KeptRevision | None:
        return next((entry for entry in self.history if entry.revision == revision), None)


def undo_target(status: RolloutStatus, *, newest_stays: bool = False) -> KeptRevision | None:
    """Finds the newest revision that was good, apart from the one that is being undone.

    That is the first in the history, unless `newest_stays`.
    """
    earlier = status.history if newest_stays else status.history[1:]
    return next((entry for entry in earlier if entry.good_at and entry.result != "Failed"), None)
