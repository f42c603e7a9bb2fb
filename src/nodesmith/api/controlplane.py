"""The `controlPlane` field of a layer."""

from nodesmith.api.base import Model


class ControlPlane(Model):
    """Layers merge it key by key, so no field can be required of a single layer."""

    kubernetes_version: str | None = None
