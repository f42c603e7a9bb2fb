"""What a live cluster must look like before a pool's change may go out."""

import re

from nodesmith.api.base import Foreign
from nodesmith.api.clusterapi import (
    CONTROL_PLANES,
    Cluster,
    ClusterControlPlane,
    InstanceType,
    KamajiControlPlane,
    KubeadmControlPlane,
    MachineDeployment,
    MachineHealthCheck,
    Service,
)
from nodesmith.api.core import Secret
from nodesmith.api.kinds import KUBEVIRT_MACHINE_TEMPLATE, MANAGED, POOL_LABEL
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.talos import CozystackJoin, minor_of
from nodesmith.config.talos.join import api_server_names
from nodesmith.pools.clusterapi.deployment import ApiVersions, ClusterApiPool
from nodesmith.store.reader import Reader

_MOST_MINORS_BEHIND = 3
# GitOps tools that apply what `nodesmith render` printed keep our labels, and add these.
_MARKS = {
    "meta.helm.sh/release-name": "the Helm release",
    "kustomize.toolkit.fluxcd.io/name": "the Flux Kustomization",
    "argocd.argoproj.io/tracking-id": "the Argo CD application",
    "topology.cluster.x-k8s.io/deployment-name": "the ClusterClass topology",
}


async def admit(reader: Reader, pool: ClusterApiPool) -> None:
    """Raises the Fault that holds the pool back, if there is one."""
    if not await ApiVersions.discover(reader) or not await reader.served_version(
        KUBEVIRT_MACHINE_TEMPLATE
    ):
        raise Fault(
            Reason.NOT_INSTALLED,
            "a Talos pool needs Cluster API with the Talos bootstrap provider and the KubeVirt "
            "infrastructure provider",
            "install them",
        )
    await _check_ownership(reader, pool)
    cluster = await reader.get(Cluster, pool.namespace, pool.spec.cluster)
    if cluster is None:
        raise Fault(
            Reason.INPUT_MISSING,
            f"cluster/{pool.spec.cluster} is not in namespace {pool.namespace}",
            "create it, or correct spec.talos.cluster",
        )
    if name := pool.spec.machine.instance_type:
        await reader.required(InstanceType, "", name)
    control_plane = await control_plane_of(reader, cluster)
    if control_plane and (fault := version_skew(pool.spec.kubernetes_version, control_plane)):
        raise fault
    if pool.spec.join.generate:
        await _check_generated_keys(reader, cluster, control_plane)
    if join := pool.spec.join.cozystack:
        _check_subnets(cluster, join)
        await _check_sans(reader, pool, control_plane, join)


async def _check_generated_keys(
    reader: Reader, cluster: Cluster, control_plane: ClusterControlPlane | None
) -> None:
    """The bootstrap provider takes its keys from a Secret, and invents them if that is missing."""
    known = cluster.control_plane_ref.kind in (model.KIND.name for model in CONTROL_PLANES)
    if isinstance(control_plane, KamajiControlPlane | KubeadmControlPlane):
        lacking = f"with {control_plane.key}"
    elif known or await reader.get(Secret, cluster.namespace, f"{cluster.name}-talos"):
        return
    else:
        lacking = f"without one, or its secret/{cluster.name}-talos,"
    raise Fault(
        Reason.INVALID_CONFIG,
        f"join.generate needs a Talos control plane; {lacking} it would invent new CAs and no "
        "machine could join",
        "use join.secret or join.cozystack",
    )


def other_manager(obj: Foreign, pool: str) -> str | None:
    metadata = obj.metadata
    marks = metadata.labels | metadata.annotations
    for mark, manager in _MARKS.items():
        if mark in marks:
            return f"{manager} {marks[mark]}"
    for owner in metadata.owner_references:
        if owner.controller:
            return f"{owner.kind.lower()}/{owner.name}"
    if not MANAGED.items() <= metadata.labels.items():
        return "another manager"
    name = metadata.labels.get(POOL_LABEL)
    return None if name == pool else f"nodepool/{name}"


async def _check_ownership(reader: Reader, pool: ClusterApiPool) -> None:
    for model in (MachineDeployment, MachineHealthCheck):
        live: Foreign | None = await reader.get(model, pool.namespace, pool.name)
        if live and (manager := other_manager(live, pool.node_pool.name)):
            raise Fault(
                Reason.OWNED_ELSEWHERE,
                f"{live.key} belongs to {manager}, and is left alone",
                "give this pool another name, let it come up beside the old one, then remove that",
            )
    for ours in await reader.list(
        MachineDeployment, pool.namespace, {POOL_LABEL: pool.node_pool.name}
    ):
        if ours.name != pool.name and not other_manager(ours, pool.node_pool.name):
            raise Fault(
                Reason.IMMUTABLE_FIELD,
                f"this pool's machines are in cluster {ours.cluster_name}",
                f"set spec.talos.cluster back, or delete {ours.key} first",
            )


async def control_plane_of(reader: Reader, cluster: Cluster) -> ClusterControlPlane | None:
    reference = cluster.control_plane_ref
    model = next((model for model in CONTROL_PLANES if model.KIND.name == reference.kind), None)
    return await reader.get(model, cluster.namespace, reference.name) if model else None


def version_skew(workers: str, control_plane: ClusterControlPlane) -> Fault | None:
    wanted, running = control_plane.wanted_version, control_plane.running_version
    if not all(
        re.match(r"v?1\.[0-9]+(\.|$)", text) for text in (workers, wanted, running or wanted)
    ):
        return None
    behind = minor_of(wanted) - minor_of(workers)
    if not 0 <= behind <= _MOST_MINORS_BEHIND:
        how, fix = (
            ("newer than", "upgrade the control plane first, or lower the workers' version")
            if behind < 0
            else ("more than three minor versions behind", "raise the workers' version")
        )
        seen = f"workers at {workers} are {how} {control_plane.key} at {wanted}"
        return Fault(Reason.VERSION_SKEW, seen, fix)
    if running and minor_of(running) < minor_of(workers):
        message = f"waiting for {control_plane.key} to go from {running} to {wanted}"
        return Fault(Reason.VERSION_SKEW, message, waiting=True)
    return None


def _check_subnets(cluster: Cluster, join: CozystackJoin) -> None:
    for field, declared, ours in (
        ("podSubnets", cluster.pod_subnets, join.pod_subnets),
        ("serviceSubnets", cluster.service_subnets, join.service_subnets),
    ):
        if declared and declared != ours:
            raise Fault(
                Reason.INVALID_CONFIG,
                f"{cluster.key} uses other subnets",
                f"set spec.talos.join.cozystack.{field} to [{', '.join(declared)}]",
            )


async def _check_sans(
    reader: Reader,
    pool: ClusterApiPool,
    control_plane: ClusterControlPlane | None,
    join: CozystackJoin,
) -> None:
    if not isinstance(control_plane, KamajiControlPlane):
        raise Fault(
            Reason.INPUT_MISSING,
            f"cluster/{pool.spec.cluster} has no KamajiControlPlane, which join.cozystack needs",
            "create it, or use join.secret",
        )
    service = await reader.required(Service, pool.namespace, pool.spec.cluster)
    if join.api_server_address not in (None, service.cluster_ip):
        raise Fault(
            Reason.INVALID_CONFIG,
            f"{service.key} is at {service.cluster_ip}",
            "correct or remove spec.talos.join.cozystack.apiServerAddress",
        )
    needed = [*api_server_names(pool.namespace, pool.spec.cluster, join), service.cluster_ip]
    if lacking := [name for name in needed if name not in control_plane.cert_sans]:
        raise Fault(
            Reason.NAME_MISMATCH,
            f"workers could not verify the API server: {control_plane.key} lacks SANs",
            f"add {', '.join(lacking)} to its spec.network.certSANs",
        )
