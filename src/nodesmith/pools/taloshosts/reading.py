"""What one visit to a machine finds."""

import asyncio
from dataclasses import dataclass

from nodesmith.api.hints import hint
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import CORDONED
from nodesmith.api.taloshosts import TalosHostStatus
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import schema, versions
from nodesmith.config.talos.changes import changed_places
from nodesmith.config.talos.documents import Config, legacy
from nodesmith.config.talos.render import require_small
from nodesmith.formats.digest import short_digest
from nodesmith.pools.taloshosts.record import (
    MachineIdentity,
    MachineProgress,
    MachineRecord,
    TalosOs,
    machine_config,
)
from nodesmith.talosapi.machine import TalosMachine

_GOING_DOWN = ("installing", "upgrading", "rebooting", "shutting down", "resetting")
_NOT_EXTENSIONS = ("schematic", "modules.dep")


@dataclass(frozen=True, repr=False)
class MachineReading:
    host: str
    os: TalosOs
    boot_id: str
    running: str  # the config in use
    saved: str | None  # Talos shows it only once a config has been saved in this boot
    node_name: str | None
    identity: MachineIdentity | None
    stage: str
    unmet: tuple[str, ...] | None  # why Talos does not call it ready, or None if it does

    @property
    def config(self) -> Config:
        return machine_config(self.running)

    @property
    def next_config(self) -> Config:
        """What the next boot will use, unless the first change of this boot is on trial."""
        return machine_config(self.saved or self.running)

    @property
    def is_control_plane(self) -> bool:
        return versions.is_control_plane(self.config)

    @property
    def is_going_down(self) -> bool:
        return self.stage in _GOING_DOWN

    @property
    def cluster(self) -> str:
        return short_digest(legacy("machine.ca.crt").read(self.config))

    @property
    def not_ready(self) -> Fault | None:
        if self.stage == "running" and self.unmet is None:
            return None
        why = f": {', '.join(self.unmet)}" if self.unmet else ""
        seen = f"Talos is {self.stage}, and is not ready{why}"
        fix = hint("if this lasts, see {}", "talosctl", "dmesg", "--nodes", self.host)
        return Fault(Reason.MACHINE_NOT_READY, seen, fix, waiting=True)

    def status(self) -> TalosHostStatus:
        api_server = versions.API_SERVER.version(self.config) if self.is_control_plane else None
        return TalosHostStatus(
            version=self.os.version,
            schematic_id=self.os.schematic,
            role="controlplane" if self.is_control_plane else "worker",
            node_name=self.node_name,
            api_server_version=api_server,
            kubelet_version=versions.KUBELET.version(self.config),
            boot_id=self.boot_id,
        )


async def read_machine(machine: TalosMachine) -> MachineReading:
    # The boot id comes first and the stage last, so that a reboot between them mixes no two boots.
    boot_id = await machine.read("/proc/sys/kernel/random/boot_id")
    if not boot_id:  # it would pass for a new boot
        fix = "if this lasts, look at its console"
        raise Fault(Reason.MACHINE_NOT_READY, "it gives no boot id", fix, waiting=True)
    version, running, saved, extensions, node, identity = await asyncio.gather(
        machine.version(),
        machine.config("v1alpha1"),
        machine.config("persistent"),
        machine.resources("runtime", "ExtensionStatuses.runtime.talos.dev"),
        machine.resource("k8s", "Nodenames.kubernetes.talos.dev", "nodename"),
        machine.resource("cluster", "Identities.cluster.talos.dev", "local"),
    )
    state = await machine.resource("runtime", "MachineStatuses.runtime.talos.dev", "machine") or {}
    if running is None:
        fix = "if this lasts, give it its first config with talosctl"
        raise Fault(Reason.MACHINE_NOT_READY, "it has loaded no config", fix, waiting=True)
    status = state.get("status") or {}
    unmet = tuple(f"{one['name']} ({one['reason']})" for one in status.get("unmetConditions") or ())
    name = node["nodename"] if node and not node.get("skipNodeRegistration") else None
    return MachineReading(
        machine.name,
        _os(version, [one.get("metadata") or {} for one in extensions.values()]),
        boot_id.decode().strip(),
        running,
        saved,
        name,
        MachineIdentity(id=identity["nodeId"], node_name=name) if identity else None,
        state.get("stage", "booting"),
        None if status.get("ready") else unmet,
    )


def _os(version: str, extensions: list[Json]) -> TalosOs:
    by_name = {str(one.get("name")): one.get("version") for one in extensions}
    names = sorted(by_name.keys() - set(_NOT_EXTENSIONS))
    os = TalosOs(version=version, schematic=by_name.get("schematic"), extensions=names)
    if os.minor not in (known := schema.KUBERNETES_MINORS):
        seen = f"it runs Talos {version}, and nodesmith knows 1.{min(known)} to 1.{max(known)}"
        raise Fault(Reason.VERSION_SKEW, seen, "upgrade whichever of the two is older")
    return os


def require_own_machine(
    reading: MachineReading, record: MachineRecord | None, node: str | None
) -> None:
    """Refuses another machine at a Host's address. `node` is the Node that gave that address."""
    if node and reading.node_name not in (node, None):
        # A kubelet states its own address, and must not bring in another machine by it.
        seen = f"the address of its Node is that of the machine {reading.node_name}"
        raise Fault(Reason.OWNED_ELSEWHERE, seen, "set spec.address")
    known, found = record.progress.identity if record else None, reading.identity
    if not (record and known and found) or known.matches(found):
        return
    # An idle record is as true of a replacement with the same config.
    if record.progress.is_changing or changed_places(
        machine_config(record.applied), reading.config
    ):
        now, was = (one.node_name or one.id for one in (found, known))
        seen = f"the machine at {reading.host} is {now}, and not the one that was adopted ({was})"
        fix = "correct spec.address, or delete the Host and apply it again to adopt this machine"
        raise Fault(Reason.OWNED_ELSEWHERE, seen, fix)


async def adoption(machine: TalosMachine, reading: MachineReading) -> MachineRecord:
    """Makes the first record of a machine, unless it is one that cannot be managed."""
    arguments = await machine.read("/proc/cmdline") or b""
    kinds = {document.kind for document in reading.config}
    if b"siderolink.api=" in arguments or "SideroLinkConfig" in kinds:
        raise ConfigError(
            "it has a SideroLink, so Omni manages it and would undo any change",
            "take it out of the pool, and change it in Omni",
        )
    booting = reading.is_control_plane and reading.stage == "booting"
    if booting and not (await machine.services()).get("etcd"):
        seen = "it is a control plane that runs no etcd yet, and nodesmith bootstraps no cluster"
        fix = "if the cluster is new, bootstrap it with talosctl"
        raise Fault(Reason.MACHINE_NOT_READY, seen, fix)
    if reading.next_config != reading.config:
        seen = "it has a config that is staged or on trial, so it is not clear which is its own"
        raise Fault(Reason.DRIFTED, seen, "finish that change, by a reboot if it is staged")
    require_small(reading.running)
    progress = MachineProgress(
        adopted_on=reading.os.minor,
        os=reading.os,
        identity=reading.identity,
        drained=await _left_cordoned(machine, reading.node_name),
    )
    return MachineRecord(reading.running, reading.running, progress)


async def _left_cordoned(machine: TalosMachine, node: str | None) -> str | None:
    """A Host that was deleted in mid-change leaves our cordon, and no record of it."""
    status = node and await machine.resource("k8s", "NodeStatuses.kubernetes.talos.dev", node)
    return node if status and CORDONED in (status.get("annotations") or {}) else None
