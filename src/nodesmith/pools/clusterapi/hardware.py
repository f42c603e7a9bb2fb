"""What a VM needs for its Talos image to boot, and for Cozystack to take it as its own."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from nodesmith.api.cdi import CDI
from nodesmith.api.cozystack import COZYSTACK_PREFIX, COZYSTACK_SECTORS, cozystack_labels
from nodesmith.api.kinds import Json
from nodesmith.pools.clusterapi.deployment import ClusterApiPool
from nodesmith.pools.clusterapi.osimage import OsDisk
from nodesmith.pools.clusterapi.templates import invalid_patch


class _Need(NamedTuple):
    what: str  # is wrong without it
    holder: Json
    path: tuple[str, ...]
    value: object


def corrected_machine(content: Json, pool: ClusterApiPool, disk: OsDisk) -> tuple[Json, list[str]]:
    """Adds what release 0.1.0 left out of a machine template, and tells what was wrong.

    Whatever `machine.patch` has set stays as it is.
    """
    if not any(_needs(content["virtualMachineTemplate"]["spec"], pool, disk)):
        return content, []
    corrected, wrong = deepcopy(content), []
    for what, holder, path, value in _needs(
        corrected["virtualMachineTemplate"]["spec"], pool, disk
    ):
        for key in path[:-1]:
            if not isinstance(holder := holder.setdefault(key, {}), dict):
                raise invalid_patch(f"`{key}` must be a mapping", "correct it")
        if path[-1] not in holder:
            holder[path[-1]] = value
            wrong.append(what)
    return corrected, list(dict.fromkeys(wrong))


def _needs(vm: Json, pool: ClusterApiPool, disk: OsDisk) -> Iterator[_Need]:
    guest, layout = vm["template"]["spec"], disk.layout
    disks = guest["domain"]["devices"]["disks"]
    system = next(one for one in disks if isinstance(one, dict) and one.get("name") == "system")
    if disk.arch != "amd64":  # KubeVirt then chooses UEFI by itself
        what = f"the VM does not ask for the image's architecture, {disk.arch}"
        yield _Need(what, guest, ("architecture",), disk.arch)
    elif layout.needs_uefi:
        what, uefi = "the VM has a BIOS, and the image needs UEFI", {"efi": {"secureBoot": False}}
        yield _Need(what, guest, ("domain", "firmware", "bootloader"), uefi)
    if size := layout.sector_size:
        what = f"the VM's disk lacks the image's sectors of {size} bytes"
        yield _Need(what, system, ("blockSize",), {"custom": {"logical": size, "physical": size}})
    if not pool.spec.join.cozystack:
        return
    what = "the VM's disk has no blockSize, so it does not boot on Cozystack's replicated storage"
    yield _Need(what, system, ("blockSize",), COZYSTACK_SECTORS)
    what = "the VM's pod lacks the labels by which Cozystack finds it"
    for key, value in cozystack_labels(pool.spec.cluster.removeprefix(COZYSTACK_PREFIX)).items():
        yield _Need(what, vm, ("template", "metadata", "labels", key), value)
    if "http" in disk.source:
        what = "the disk is imported through CDI's populator, whose claims LINSTOR can misbind"
        path = "metadata", "annotations", f"{CDI}/storage.usePopulator"
        yield _Need(what, vm["dataVolumeTemplates"][0], path, "false")
