"""How large a pool's VMs are, what the kubelet holds back, and what is left for pods."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from nodesmith.api.clusterapi import InstanceType
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.talos import Reservations, TalosPool
from nodesmith.config.talos import spelling
from nodesmith.config.talos.documents import Config, select
from nodesmith.formats.quantity import format_quantity, parse_quantity, to_bytes
from nodesmith.pools.clusterapi.deployment import CAPACITY, ClusterApiPool
from nodesmith.pools.clusterapi.osimage import OsDisk
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader

_MI = 2**20


@dataclass(frozen=True)
class Sizing:
    kubelet_config: Json
    capacity: dict[str, str]  # annotations, by which an autoscaler can scale up from zero


async def size_pool(reader: Reader, pool: TalosPool) -> Sizing:
    machine = pool.machine
    gpus = [gpu.name for gpu in machine.gpus]
    cpu, memory = machine.cpu or 0, machine.memory or "0"
    if machine.instance_type:
        if machine.kubelet or pool.autoscale:
            found = await reader.input(InstanceType, "", machine.instance_type)
        elif not (found := await _if_readable(reader, machine.instance_type)):
            return Sizing({}, {})
        if found is None:
            raise Fault(
                Reason.INPUT_MISSING,
                f"the size of the instance type {machine.instance_type} is not known",
                "create it, read it with --cluster, or state cpu and memory instead",
            )
        cpu, memory = found.cpu, str(found.memory)
        gpus += [gpu["deviceName"] for gpu in found.gpus if gpu.get("deviceName")]
    config: Json = {}
    millicores, size = cpu * 1000, to_bytes(memory)
    if machine.kubelet:
        config, millicores, size = _reserved(machine.kubelet, millicores, size)
    capacity = {"cpu": f"{millicores}m", "memory": f"{size // _MI}Mi"}
    # Inside the guest, every vendor's device plugin offers its cards under one name.
    for vendor, count in Counter(gpu.partition("/")[0] for gpu in gpus).most_common(1):
        capacity |= {"gpu-type": f"{vendor}/gpu", "gpu-count": str(count)}
    return Sizing(config, {f"{CAPACITY}/{name}": value for name, value in capacity.items()})


async def _if_readable(reader: Reader, instance_type: str) -> InstanceType | None:
    with suppress(Forbidden):
        return await reader.get(InstanceType, "", instance_type)
    return None


def capacity_in(annotations: dict[str, str]) -> dict[str, str]:
    return {key: text for key, text in annotations.items() if key.startswith(CAPACITY)}


def node_shape(pool: ClusterApiPool, config: Config, disk: OsDisk) -> dict[str, str]:
    """The rest of what an autoscaler must know of a Node before the pool has one."""
    labels = {"kubernetes.io/arch": disk.arch, **spelling.node_labels(config), **pool.role_labels}
    registered = (
        t for place in spelling.REGISTERED_TAINTS for _, t in select(config, place / "[]")
    )
    taints = {
        f"{taint.get('key')}={taint.get('value', '')}:{taint.get('effect')}"
        for taint in (*spelling.node_taints(config), *registered)
        if isinstance(taint, dict)
    }
    ephemeral = to_bytes(pool.spec.machine.disk) - disk.layout.system_bytes(disk.arch)
    shape = {
        "labels": ",".join(f"{key}={value}" for key, value in sorted(labels.items())),
        "taints": ",".join(sorted(taints)),
        "ephemeral-disk": f"{max(ephemeral, 0) // _MI}Mi",
    }
    return {f"{CAPACITY}/{name}": value for name, value in shape.items() if value}


def _reserved(reserve: Reservations, millicores: int, memory: int) -> tuple[Json, int, int]:
    """The kubelet's settings, and the millicores and bytes that they leave."""
    default_cpu = min(max(millicores // 20, 50), 500)
    default_memory = min(max(memory // _MI // 20, 256), 1024) * _MI
    cpus = [
        int(parse_quantity(given) * 1000) if given else default_cpu
        for given in (reserve.system_reserved_cpu, reserve.kube_reserved_cpu)
    ]
    memories = [
        to_bytes(given) if given else default_memory
        for given in (reserve.system_reserved_memory, reserve.kube_reserved_memory)
    ]
    hard = _threshold(reserve.eviction_hard_memory, memory)
    if hard >= _threshold(reserve.eviction_soft_memory, memory):
        raise _invalid("evictionHardMemory must be below evictionSoftMemory", "lower it")
    left_cpu, left_memory = millicores - sum(cpus), memory - sum(memories) - hard
    if left_cpu <= 0 or left_memory <= 0:
        used_up = "CPU" if left_cpu <= 0 else "memory"
        raise _invalid(
            f"the reservations leave no {used_up} for pods", "lower them, or grow the VM"
        )
    system, kube = (
        {"cpu": f"{cpu}m", "memory": format_quantity(size)}
        for cpu, size in zip(cpus, memories, strict=True)
    )
    soft = {
        "memory.available": reserve.eviction_soft_memory,
        "nodefs.available": "15%",
        "imagefs.available": "20%",
    }
    config = {
        "systemReserved": system,
        "kubeReserved": kube,
        # Setting one threshold turns off the kubelet's defaults for the others.
        "evictionHard": {
            "memory.available": reserve.eviction_hard_memory,
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
            "imagefs.available": "15%",
        },
        "evictionSoft": soft,
        "evictionSoftGracePeriod": dict.fromkeys(soft, "1m30s"),
        "evictionMinimumReclaim": {"memory.available": "256Mi"},
    }
    return config, left_cpu, left_memory


def _threshold(text: str, memory: int) -> int:
    return int(memory * parse_quantity(text[:-1]) / 100) if text[-1] == "%" else to_bytes(text)


def _invalid(seen: str, fix: str) -> Fault:
    return Fault(Reason.INVALID_CONFIG, f"spec.talos.machine.kubelet: {seen}", fix)
