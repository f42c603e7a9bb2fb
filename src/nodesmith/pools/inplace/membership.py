"""Which pool a host belongs to, and what a host pool may ask for."""

from collections.abc import Iterable, Mapping

from pydantic import Field

from nodesmith.api.base import Foreign, Observed, Selector
from nodesmith.api.kinds import HOST, NODE_POOL, Json
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import HostPool
from nodesmith.config.layers import Merged, PoolLayers
from nodesmith.store.reader import Reader

Selectors = Mapping[str, Selector]  # by the name of each host pool


class _PoolSpec(Observed):
    hosts: HostPool | None = None


class _Pool(Foreign):
    KIND = NODE_POOL

    spec: _PoolSpec = Field(default_factory=_PoolSpec)


def _by_driver(pool: Json) -> Iterable[str]:
    return ("hosts",) if "hosts" in (pool.get("spec") or {}) else ()


async def pool_selectors(reader: Reader, namespace: str) -> Selectors:
    selectors = {}
    for entry in await reader.entries(NODE_POOL, (_by_driver, namespace, "hosts"), spec_only=True):
        try:
            pool = entry.parse(_Pool)
        except Fault:  # it says so in its own status, and must not stall the others
            continue
        if pool.spec.hosts:
            selectors[pool.name] = pool.spec.hosts.selector
    return selectors


def pools_of(host: Json, selectors: Selectors) -> list[str]:
    labels = host["metadata"].get("labels") or {}
    return [name for name, selector in selectors.items() if selector.matches(labels)]


async def selected_hosts(reader: Reader, pool: NodePool) -> list[Json]:
    assert pool.spec.hosts, "not a host pool"
    selector = pool.spec.hosts.selector
    hosts = await reader.list_raw(HOST, pool.namespace, selector.match_labels)
    return [host for host in hosts if selector.matches(host["metadata"].get("labels") or {})]


def refuse_outside_install_namespace(subject: Foreign, install_namespace: str) -> None:
    if subject.namespace != install_namespace:
        raise Fault(
            Reason.INVALID_CONFIG,
            f"{subject.key} is in namespace {subject.namespace}, but configuring a host is root "
            f"on it, so Hosts and host pools count only in {install_namespace}",
            "move it there, or delete it if it is there already",
        )


def refuse_on_cluster(pool: NodePool, install_namespace: str) -> None:
    """Refuses what only a pool in a local store may do."""
    refuse_outside_install_namespace(pool, install_namespace)
    if (talos := pool.spec.talos_hosts) and talos.talosconfig.file:
        raise Fault(
            Reason.INVALID_CONFIG,
            "spec.hosts.talos.talosconfig names a file, which the operator does not have",
            "put the talosconfig in a Secret, and name that as secret: {name, key}",
        )


def refuse_selected_labels(merged: Merged, layers: PoolLayers, selectors: Selectors) -> None:
    """Refuses node labels that would move hosts between pools, or between layers."""
    set_by = {label: merged.origins["nodeLabels", label] for label in merged.config.node_labels}
    for name in layers.reaches:
        set_by |= dict.fromkeys(layers.specs[name].node_labels, name)
    selecting = {f"nodepool/{pool}": selector for pool, selector in selectors.items()}
    for name, reach in layers.reaches.items():
        selecting |= {f"machineconfig/{name}": reach.host_selector} if reach.host_selector else {}
    for owner, selector in selecting.items():
        for label in sorted(selector.keys & set_by.keys()):
            between = "pools" if owner.startswith("nodepool") else "layers"
            raise Fault(
                Reason.INVALID_CONFIG,
                f"machineconfig/{set_by[label]} sets the node label {label}, which {owner} "
                f"selects by, so a rollout would move hosts between {between}",
                "remove it from spec.nodeLabels, or select by another label",
            )
