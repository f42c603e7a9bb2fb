"""Which Hosts are Talos machines, and the address and talosconfig that reach each."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from nodesmith.api.base import Foreign, Observed
from nodesmith.api.core import Secret
from nodesmith.api.kinds import HOST, NODE, NODE_POOL, Json, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.taloshosts import Address, TalosconfigSource, TalosHostStatus
from nodesmith.config.errors import ConfigError
from nodesmith.formats.files import read_limited
from nodesmith.formats.text import TextError, decode_text
from nodesmith.pools.inplace.membership import pool_selectors, refuse_on_cluster
from nodesmith.pools.inplace.nodes import internal_addresses
from nodesmith.store.reader import Reader

if TYPE_CHECKING:
    from nodesmith.talosapi.talosconfig import Talosconfig


class _AddressedSpec(Observed):
    root: str | None = None
    address: Address | None = None
    decision: str = ""
    desired_revision: str | None = None


class _LastStatus(Observed):
    revision: str | None = None
    talos: TalosHostStatus | None = None


class AddressedHost(Foreign):
    """A Host, with only what the controller of Talos machines reads."""

    KIND = HOST

    spec: _AddressedSpec = Field(default_factory=_AddressedSpec)
    status: _LastStatus = Field(default_factory=_LastStatus)


def _of_talos_hosts(pool: Json) -> Iterable[str]:
    return ("",) if "talos" in ((pool.get("spec") or {}).get("hosts") or {}) else ()


def _by_address(host: Json) -> Iterable[str]:
    address = (host.get("spec") or {}).get("address")
    return (str(address).removesuffix(":50000"),) if address else ()


async def talos_pools_of(reader: Reader, host: Foreign) -> list[NodePool]:
    pools = []
    for entry in await reader.entries(
        NODE_POOL, (_of_talos_hosts, host.namespace, ""), spec_only=True
    ):
        with suppress(Fault):  # it says so in its own status
            pools.append(entry.parse(NodePool))
    labels = host.metadata.labels
    return [pool for pool in pools if pool.spec.hosts and pool.spec.hosts.selector.matches(labels)]


async def refuse_linux_pool(reader: Reader, host: AddressedHost) -> None:
    """For a machine that no pool of Talos machines selects."""
    for name, selector in (await pool_selectors(reader, host.namespace)).items():
        if selector.matches(host.metadata.labels):
            seen = f"it has an address, so it is a Talos machine, and nodepool/{name} is for Linux"
            raise ConfigError(seen, "set spec.hosts.talos in that pool")


async def address_of(reader: Reader, host: AddressedHost, *, cluster: bool) -> str:
    if address := host.spec.address:
        bucket = _by_address, host.namespace, address.removesuffix(":50000")
        for other in await reader.entries(HOST, bucket, spec_only=True):
            if (key := Key.of(other.obj)) != host.key:
                seen = f"{key} has the address {address} too"
                raise Fault(Reason.OWNED_ELSEWHERE, seen, "keep one Host for each machine")
        return address
    node = await reader.get_raw(Key(NODE, "", host.name)) if cluster else None
    if internal := internal_addresses(node or {}):
        found: str = internal[0]["address"]
        return f"[{found}]" if ":" in found else found
    raise ConfigError("it is in a pool of Talos machines, and has no address", "set spec.address")


async def talosconfig_of(reader: Reader, pool: NodePool, *, cluster: bool) -> "Talosconfig":
    assert pool.spec.talos_hosts
    if cluster:
        refuse_on_cluster(pool, reader.install_namespace)
    return await talosconfig_from(reader, pool.namespace, pool.spec.talos_hosts.talosconfig)


def repairs_drift(pool: NodePool) -> bool:
    """The default does not count, as an edit to a machine is undone only on someone's word."""
    hosts = pool.spec.hosts
    return bool(hosts and "on_drift" in hosts.model_fields_set and hosts.on_drift == "Repair")


async def talosconfig_from(
    reader: Reader, namespace: str, source: TalosconfigSource
) -> "Talosconfig":
    from nodesmith.talosapi.talosconfig import MAX_SIZE, Talosconfig  # it loads gRPC

    if source.secret:
        secret = await reader.required(Secret, namespace, source.secret.name)
        name, data = str(secret.key), secret.value(source.secret.key)
    else:
        name, data = str(source.file), _read(str(source.file), MAX_SIZE)
    try:
        return Talosconfig.parse(decode_text(data), name, source.context)
    except TextError as error:
        raise ConfigError(f"{name}: {error.seen}", error.fix) from None


def _read(path: str, limit: int) -> bytes:
    try:
        return read_limited(Path(path), limit)
    except ValueError as error:
        fix = "correct spec.hosts.talos.talosconfig.file in the pool"
        raise Fault(Reason.INPUT_MISSING, f"{path} {error}", fix) from None
