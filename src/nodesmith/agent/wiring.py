"""The controllers that act on hosts."""

from pathlib import Path
from typing import Any

from nodesmith.agent.applier import Applier
from nodesmith.agent.commands import HostCommands
from nodesmith.agent.controller import HostController
from nodesmith.agent.machine import Machine
from nodesmith.agent.root import Root
from nodesmith.runtime.controller import Controller


def local_controllers(state: Path, machine: Path | None = None) -> list[Controller[Any]]:
    """`machine` is where the agent sees the host's `/`. Without it only directories are roots."""
    return [HostController(_machine_at(machine) if machine else None)]


def uninstall(machine: Path) -> list[str]:
    """Restore the originals on the host, and return their paths. It blocks, and raises Fault."""
    host = _machine_at(machine)
    return Applier(host.root, host).uninstall()


def _machine_at(mount: Path) -> Machine:
    return Machine(Root(mount), HostCommands(mount))
