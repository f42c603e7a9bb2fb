"""The two immutable templates that a machine is built from, each named by its own content."""

from nodesmith.api.clusterapi import DEPLOYMENT_LABEL
from nodesmith.api.kinds import Json, Kind
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.talos.render import TalosRendering
from nodesmith.formats.digest import short_digest
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.formats.quantity import format_quantity, to_bytes
from nodesmith.pools.clusterapi.deployment import ClusterApiPool
from nodesmith.pools.clusterapi.osimage import OsDisk
from nodesmith.pools.clusterapi.watches import WORKER_LABELS

_DISK = "disk-system"


def template_name(pool: ClusterApiPool, content: Json) -> str:
    return f"{pool.name}-{short_digest(content)}"


def template(pool: ClusterApiPool, kind: Kind, name: str, content: Json) -> Json:
    return pool.head(kind, name) | {"spec": {"template": {"spec": content}}}


def config_content(config: TalosRendering) -> Json:
    if config.whole:
        return {"generateType": "none", "data": config.text}
    return {
        "generateType": "worker",
        "talosVersion": f"v1.{config.minor}",
        "strategicPatches": list(config.texts),
    }


def machine_content(pool: ClusterApiPool, disk: OsDisk) -> Json:
    options = pool.spec.machine
    devices: Json = {
        "disks": [{"name": "system", "disk": {"bus": "virtio"}}],
        "interfaces": [{"name": "default", "bridge": {}}],
    }
    if options.gpus:
        devices["gpus"] = [
            {"name": f"gpu{number}", "deviceName": gpu.name}
            for number, gpu in enumerate(options.gpus, start=1)
        ]
    domain: Json = {"devices": devices}
    spec: Json = {
        "runStrategy": "Always",
        "dataVolumeTemplates": [_system_disk(pool, disk)],
        "template": {
            "metadata": {
                "labels": {DEPLOYMENT_LABEL: pool.name, **pool.role_labels},
                "annotations": {"kubevirt.io/allow-pod-bridge-network-live-migration": "true"},
            },
            "spec": {
                "domain": domain,
                # The provider drains the guest's Node before the VM is evicted.
                "evictionStrategy": "External",
                "networks": [{"name": "default", "pod": {}}],
                "volumes": [{"name": "system", "dataVolume": {"name": _DISK}}],
            },
        },
    }
    if options.memory:
        domain["cpu"] = {"cores": options.cpu, "sockets": 1, "threads": 1}
        domain["memory"] = {"guest": format_quantity(to_bytes(options.memory))}
    else:
        kind = "VirtualMachineClusterInstancetype"
        spec["instancetype"] = {"kind": kind, "name": options.instance_type}
    machine = {"metadata": {"labels": WORKER_LABELS | pool.role_labels}, "spec": spec}
    return {
        "virtualMachineBootstrapCheck": {"checkStrategy": "none"},  # Talos has no SSH
        "virtualMachineTemplate": _patched(machine, options.patch),
    }


def _system_disk(pool: ClusterApiPool, disk: OsDisk) -> Json:
    size = format_quantity(to_bytes(pool.spec.machine.disk))
    storage: Json = {"resources": {"requests": {"storage": size}}}
    if disk.storage_class:
        storage["storageClassName"] = disk.storage_class
    return {
        "metadata": {"name": _DISK, "labels": {**WORKER_LABELS, DEPLOYMENT_LABEL: pool.name}},
        "spec": {"source": disk.source, "storage": storage},
    }


def _patched(machine: Json, patch: Json) -> Json:
    if not patch:
        return machine
    if unknown := patch.keys() - {"metadata", "spec"}:
        raise invalid_patch("it patches a VirtualMachine", f"put {min(unknown)} under `spec`")
    patched: Json = merge_patch(machine, patch)
    if not all(isinstance(patched.get(part), dict) for part in ("metadata", "spec")):
        raise invalid_patch("`metadata` and `spec` must be mappings", "correct them")
    if "namespace" in patched["metadata"]:
        raise invalid_patch("a VM stays in its pool's namespace", "remove metadata.namespace")
    disks = patched["spec"].get("dataVolumeTemplates")
    if disks is not machine["spec"]["dataVolumeTemplates"]:
        # A merge patch would replace the list, and with it the OS image that was checked.
        if not isinstance(disks, list) or not all(isinstance(disk, dict) for disk in disks):
            raise invalid_patch("spec.dataVolumeTemplates must list the disks to add", "correct it")
        if _DISK in (_field(disk, "metadata", "name") for disk in disks):
            raise invalid_patch("spec.dataVolumeTemplates only adds disks", f"remove {_DISK}")
        patched["spec"]["dataVolumeTemplates"] = [*machine["spec"]["dataVolumeTemplates"], *disks]
    _require_joinable(patched["spec"])
    return patched


def _require_joinable(vm: Json) -> None:
    """Refuses a VM that could never join, which the provider would take without complaint."""
    guest = _field(vm, "template", "spec")
    for path in (("volumes",), ("domain", "devices", "disks")):
        if "system" not in _names(_field(guest, *path)):
            entry = f"dataVolume: {{name: {_DISK}}}" if len(path) == 1 else "disk: {bus: virtio}"
            raise invalid_patch(
                f"it takes the system disk out of spec.template.spec.{'.'.join(path)}",
                f"a list is replaced whole, so begin it with {{name: system, {entry}}}",
            )
    interfaces, networks = (
        _field(guest, "domain", "devices", "interfaces"),
        _field(guest, "networks"),
    )
    if unpaired := _names(interfaces) ^ _names(networks):
        raise invalid_patch(
            f"{min(unpaired)} is in only one of the VM's interfaces and networks",
            "a list is replaced whole, so give both with the same names",
        )
    if _field(guest, "hostname"):
        raise invalid_patch(
            "a Node must be named after its Machine", "remove spec.template.spec.hostname"
        )


def _names(items: object) -> set[str]:
    return {str(_field(item, "name")) for item in items} if isinstance(items, list) else set()


def _field(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def invalid_patch(seen: str, fix: str) -> Fault:
    return Fault(Reason.INVALID_CONFIG, f"spec.talos.machine.patch: {seen}", fix)
