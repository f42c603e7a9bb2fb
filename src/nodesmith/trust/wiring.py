"""The controllers of this package, the same on one machine and on a cluster."""

from typing import Any

from nodesmith.runtime.controller import Controller
from nodesmith.trust.controller import TrustBundleController


def controllers() -> list[Controller[Any]]:
    return [TrustBundleController()]
