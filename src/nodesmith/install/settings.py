"""What may be chosen at installation. These are the chart's values."""

from typing import Annotated, Literal

from pydantic import Field

from nodesmith import __version__
from nodesmith.api.base import Model
from nodesmith.api.fields import ShortName, matching
from nodesmith.api.kinds import INSTALL_NAMESPACE, Json

_Image = Annotated[
    str, matching(r"[^/]+(/[^/]+)*", "an image; write REGISTRY/NAME:TAG, with no https://", 512)
]


class Crds(Model):
    enabled: bool = Field(default=True, description="Install and upgrade the CRDs.")


class Agent(Model):
    enabled: bool = Field(
        default=False, description="Run the privileged agent on each node, for host pools."
    )
    node_selector: dict[str, str] = Field(
        default={"kubernetes.io/os": "linux"}, description="The nodes that get an agent."
    )
    tolerations: list[Json] = Field(
        default=[{"operator": "Exists"}], description="The agent's tolerations."
    )


class Monitoring(Model):
    enabled: bool = Field(
        default=False, description="Add a PodMonitor and alert rules, for Prometheus Operator."
    )


class ChartValues(Model):
    image: _Image = Field(
        default=f"nodesmith:{__version__}",
        description="The image that you built with scripts/build.",
    )
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = Field(
        default="IfNotPresent", description="When nodes pull it."
    )
    image_pull_secrets: list[Json] = Field(
        default=[], description="Secrets for pulling the image, such as [{name: registry}]."
    )
    replicas: int = Field(
        default=1, ge=0, description="The number of operators. One leads, and the others stand by."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="The lowest level of message that is logged."
    )
    env: list[Json] = Field(default=[], description="More environment variables for the operator.")
    resources: Json = Field(
        default={"requests": {"cpu": "50m", "memory": "192Mi"}, "limits": {"memory": "768Mi"}},
        description="The operator's requests and limits.",
    )
    node_selector: dict[str, str] = Field(default={}, description="Where the operator may run.")
    tolerations: list[Json] = Field(
        default=[], description="More tolerations for the operator, which tolerates a cordon."
    )
    crds: Crds = Field(default_factory=Crds)
    agent: Agent = Field(default_factory=Agent)
    monitoring: Monitoring = Field(default_factory=Monitoring)


class InstallSettings(ChartValues):
    """While the chart is made, each value is a placeholder: place it, but never inspect it."""

    namespace: ShortName = INSTALL_NAMESPACE
