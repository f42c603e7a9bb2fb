"""The `talos` field of a NodePool."""

from nodesmith.api.base import Model, Observed
from nodesmith.api.fields import ShortName


class TalosPool(Model):
    cluster: ShortName
    kubernetes_version: str


class TalosPoolStatus(Observed):
    """Status fields that only a Talos pool has."""
