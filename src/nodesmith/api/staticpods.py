"""Static pods: what a layer says about them, and the resources on a node."""

from pydantic import Field

from nodesmith.api.base import Model
from nodesmith.api.kinds import Json


class StaticPodSettings(Model):
    """Fields of a layer and of a revision alike. Pods merge by namespace and name."""

    static_pods: list[Json] = Field(default=[], description="Pods that the kubelet runs itself.")
