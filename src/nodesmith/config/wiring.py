"""The controllers of this package, the same on one machine and on a cluster."""

from typing import Any

from nodesmith.config.layerstatus import LayerController
from nodesmith.runtime.controller import Controller


def controllers() -> list[Controller[Any]]:
    return [LayerController()]
