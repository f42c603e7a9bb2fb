"""What a revision would do to one Talos machine: by its record, or by asking the machine."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from nodesmith.api.conditions import cause_of
from nodesmith.api.kinds import Json
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.config.disruption import Disruption
from nodesmith.config.impact import Impact
from nodesmith.config.talos.changes import changed_places
from nodesmith.pools.taloshosts.access import (
    AddressedHost,
    address_of,
    refuse_linux_pool,
    repairs_drift,
    talos_pools_of,
    talosconfig_of,
)
from nodesmith.pools.taloshosts.patch_names import with_layer_named
from nodesmith.pools.taloshosts.record import MachineRecord, record_key
from nodesmith.pools.taloshosts.work import as_text, remaining_work
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader

if TYPE_CHECKING:
    from nodesmith.talosapi.talosconfig import Talosconfig

_NETWORK = (Reason.CONNECTION_FAILED, Reason.HOST_NOT_FOUND)


async def recorded_impact(
    reader: Reader, namespace: str, host: str, config: NodeConfig
) -> Impact | None:
    """Is None if the machine is not adopted yet, its record may not be read, or it would refuse."""
    with suppress(Fault, Forbidden):
        if record := await _record(reader, namespace, host):
            return remaining_work(record, config).impact
    return None


async def forecast_machine(
    reader: Reader,
    obj: Json,
    config: NodeConfig | None,
    general: Impact,
    *,
    cluster: bool,
    offline: bool,
) -> tuple[Impact, Fault | None]:
    """Gives what the machine goes through, and what it stalls with. It changes nothing."""
    host, why = AddressedHost.parse(obj), "the plan is offline"
    pools: list[NodePool] = []

    async def named(fault: Fault) -> Fault:
        return await with_layer_named(fault, reader, pools[0], obj, config) if pools else fault

    try:
        if not (pools := await talos_pools_of(reader, host)):
            await refuse_linux_pool(reader, host)
            return Impact(), None
        record = await _record(reader, host.namespace, host.name)
        address = await address_of(reader, host, cluster=cluster)
        talosconfig = await talosconfig_of(reader, pools[0], cluster=cluster)
        try:
            if not offline:
                repairs = repairs_drift(pools[0])
                return await _by_asking(host, address, talosconfig, record, config, repairs), None
        except Fault as fault:
            # The operator may have a route to the machine that its user lacks.
            if not (cluster and fault.reason in _NETWORK):
                raise
            why = "it cannot be reached from here"
        if record and config:
            general = remaining_work(record, config, keeps_name=not host.spec.address).impact
    except Forbidden:
        why = "its Secrets may not be read"
    except Fault as fault:
        return Impact(), await named(fault.but(subject=None))
    if general.likely_refusal:
        general = replace(general, likely_refusal=await named(general.likely_refusal))
    drifted = cause_of(obj) if (obj.get("status") or {}).get("drifted") else None
    doubts = (f"the machine was not asked, as {why}",) if general.causes else ()
    return replace(general, doubts=doubts), drifted and drifted.but(subject=None)


async def _by_asking(
    host: AddressedHost,
    address: str,
    talosconfig: "Talosconfig",
    record: MachineRecord | None,
    config: NodeConfig | None,
    repairs: bool,
) -> Impact:
    from nodesmith.pools.taloshosts.etcd import require_spare
    from nodesmith.pools.taloshosts.hand_edits import find_hand_edit
    from nodesmith.pools.taloshosts.kubernetes import no_kubeconfig
    from nodesmith.pools.taloshosts.reading import adoption, read_machine, require_own_machine
    from nodesmith.talosapi.machine import connect

    async with connect(talosconfig, address) as machine:
        reading = await read_machine(machine)
        require_own_machine(reading, record, None if host.spec.address else host.name)
        record = record or await adoption(machine, reading)
        edit = find_hand_edit(record, reading, config)
        if edit and not (repairs and edit.is_repairable):
            raise edit.fault(host.key, repairs=repairs)
        if config is None:
            return Impact()
        progress = record.progress.model_copy(update={"os": reading.os})
        work = remaining_work(
            replace(record, applied=reading.running, progress=progress),
            config,
            keeps_name=not host.spec.address,
        )
        if changed_places(reading.config, work.config):
            await machine.check(as_text(work.config, record))
        if work.impact.drain and not (reading.is_control_plane or talosconfig.endpoints):
            raise no_kubeconfig("it lists none")
        if reading.is_control_plane and work.impact.disruption is Disruption.REBOOT:
            try:
                await require_spare(machine)
            except Fault as unsafe:
                if not unsafe.waiting:  # a wait may be over by the machine's turn
                    raise
        return work.impact


async def _record(reader: Reader, namespace: str, host: str) -> MachineRecord | None:
    obj = await reader.get_raw(record_key(namespace, host))
    return MachineRecord.of(obj) if obj else None
