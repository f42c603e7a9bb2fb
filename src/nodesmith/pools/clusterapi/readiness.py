"""Whether a rollout is over, judged from each Machine.

A MachineDeployment's counters, phase and conditions all claim success while old machines remain,
so none of them is read.
"""

import re

from nodesmith.formats.duration import parse_time
from nodesmith.pools.clusterapi.fleet import Blueprint, DeployedMachine, Fleet
from nodesmith.pools.rollout.members import Progress


def assess(
    fleet: Fleet, blueprint: Blueprint, *, talos_version: str = "", counted: int = 0
) -> Progress:
    """A machine whose Node has not told its versions is not ready, unless `counted` were before."""
    wanted = _wanted(fleet)
    updated = [member for member in fleet.members if is_current(fleet, member, blueprint)]
    healthy = [one for one in updated if one.healthy and not wrong_version(one, talos_version)]
    known = sum(member.machine.node_info is not None for member in healthy)
    ready = max(known, min(counted, len(healthy)))
    complete = (
        fleet.blueprint == blueprint
        and None not in (fleet.config_template, fleet.machine_template)
        and len(fleet.members) == ready == wanted
        and not _has_old_set(fleet)
    )
    return Progress(wanted, len(updated), ready, complete)


def is_disrupted(fleet: Fleet, joining_since: float | None) -> bool:
    """Whether its machines are being replaced, or some are down.

    `joining_since` is set if its templates are known to be good. Then a healthy pool may grow, and
    a machine that was made after that time is still joining.
    """
    if is_replacing(fleet):
        return True
    healthy = sum(member.healthy for member in fleet.members)
    if joining_since is None or not healthy:
        return healthy < _wanted(fleet)
    sick = (one.machine for one in fleet.members if not (one.healthy or one.leaving))
    made = (machine.metadata.creation_timestamp for machine in sick)
    return any(time is None or parse_time(time) <= joining_since for time in made)


def is_replacing(fleet: Fleet) -> bool:
    built = map(fleet.built_from, fleet.members)
    return _has_old_set(fleet) or any(blueprint != fleet.blueprint for blueprint in built)


def _wanted(fleet: Fleet) -> int:
    """Cluster API gives one machine to a deployment that states no count."""
    return 1 if fleet.deployment.replicas is None else fleet.deployment.replicas


def _has_old_set(fleet: Fleet) -> bool:
    """Such a set has yet to be scaled down, and may still make a machine."""
    return any(one.replicas and Blueprint.of(one.template) != fleet.blueprint for one in fleet.sets)


def is_current(fleet: Fleet, member: DeployedMachine, blueprint: Blueprint) -> bool:
    return (
        member.blueprint == blueprint and not member.leaving and not fleet.edited_templates(member)
    )


def wrong_version(member: DeployedMachine, talos_version: str) -> str:
    """What the Node reports running, if that is not what was asked for."""
    machine = member.machine
    kubelet, wanted = (v.partition("+")[0] for v in (machine.kubelet_version, machine.spec.version))
    if kubelet and wanted and kubelet != wanted:
        return f"kubelet {machine.kubelet_version}, not {machine.spec.version}"
    # The name varies with the build, as in "Talos Enterprise (v1.13.6)".
    system = rf"Talos.* \({re.escape(talos_version)}\)"
    if talos_version and machine.os_image and not re.fullmatch(system, machine.os_image):
        return f"{machine.os_image}, not Talos {talos_version}"
    return ""
