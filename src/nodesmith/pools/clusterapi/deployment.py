"""A pool's MachineDeployment and MachineHealthCheck, in either generation of Cluster API."""

import math
from dataclasses import dataclass
from typing import Self

from nodesmith.api.clusterapi import (
    CLUSTER_LABEL,
    DEPLOYMENT_LABEL,
    MACHINE_DEPLOYMENT,
    MACHINE_HEALTH_CHECK,
    TALOS_CONFIG_TEMPLATE,
)
from nodesmith.api.kinds import KUBEVIRT_MACHINE_TEMPLATE, POOL_LABEL, Json, Kind, envelope
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.talos import TalosPool
from nodesmith.formats.duration import to_seconds
from nodesmith.pools.clusterapi.fleet import Blueprint
from nodesmith.store.reader import Reader

_AUTOSCALER = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"


@dataclass(frozen=True)
class ApiVersions:
    """Which versions to write. The names of templates do not depend on them."""

    core: str = "v1beta1"
    bootstrap: str = "v1alpha3"

    @classmethod
    def for_core(cls, core: str) -> Self:
        """With the Talos bootstrap provider of the same generation."""
        return cls(core, "v1beta1" if core == "v1beta2" else "v1alpha3")

    @classmethod
    async def discover(cls, reader: Reader) -> Self | None:
        core = await reader.served_version(MACHINE_DEPLOYMENT)
        bootstrap = await reader.served_version(TALOS_CONFIG_TEMPLATE)
        return cls(core, bootstrap) if core and bootstrap else None

    def of(self, kind: Kind) -> str:
        versions = {
            MACHINE_DEPLOYMENT.group: self.core,
            TALOS_CONFIG_TEMPLATE.group: self.bootstrap,
        }
        return kind.api_version(versions.get(kind.group))


@dataclass(frozen=True)
class ClusterApiPool:
    """A Talos pool, and the names that follow from it."""

    node_pool: NodePool
    spec: TalosPool
    versions: ApiVersions

    @classmethod
    def of(cls, pool: NodePool, versions: ApiVersions | None = None) -> Self:
        assert pool.spec.talos, "not a Talos pool"
        return cls(pool, pool.spec.talos, versions or ApiVersions())

    @classmethod
    async def read(
        cls, reader: Reader, pool: NodePool, versions: ApiVersions | None = None
    ) -> Self:
        """Without `versions`, it takes those that the cluster serves, or else the older ones."""
        return cls.of(pool, versions or await ApiVersions.discover(reader))

    @property
    def namespace(self) -> str:
        return self.node_pool.namespace

    @property
    def name(self) -> str:
        return f"{self.spec.cluster}-{self.node_pool.name}"

    @property
    def labels(self) -> dict[str, str]:
        return {POOL_LABEL: self.node_pool.name, CLUSTER_LABEL: self.spec.cluster}

    @property
    def selector(self) -> dict[str, str]:
        """The labels of its machines. Cluster API loses the old machines if these change."""
        return {CLUSTER_LABEL: self.spec.cluster, DEPLOYMENT_LABEL: self.name}

    @property
    def role_labels(self) -> dict[str, str]:
        return {f"node-role.kubernetes.io/{role}": "" for role in sorted(self.spec.machine.roles)}

    def replicas(self, live: int | None) -> int:
        """Only a pool that states a count changes the one that it has."""
        if self.spec.replicas is not None:
            return self.spec.replicas
        if live is not None:
            return live
        return self.spec.autoscale.min if self.spec.autoscale else 1

    def head(self, kind: Kind, name: str) -> Json:
        return envelope(kind, self.namespace, name, self.labels) | {
            "apiVersion": self.versions.of(kind)
        }


def machine_deployment(
    pool: ClusterApiPool, blueprint: Blueprint, annotations: dict[str, str]
) -> Json:
    spec: Json = {
        "clusterName": pool.spec.cluster,
        "selector": {"matchLabels": pool.selector},
        "template": {
            "metadata": {"labels": pool.selector | pool.role_labels},
            "spec": {
                "clusterName": pool.spec.cluster,
                "version": blueprint.kubernetes_version,
                "bootstrap": {
                    "configRef": _reference(pool, TALOS_CONFIG_TEMPLATE, blueprint.config_template)
                },
                "infrastructureRef": _reference(
                    pool, KUBEVIRT_MACHINE_TEMPLATE, blueprint.machine_template
                ),
            },
        },
    }
    strategy = {"strategy": _strategy(pool.node_pool)}
    spec |= strategy if pool.versions.core == "v1beta1" else {"rollout": strategy}
    if pool.node_pool.spec.rollout.paused:
        spec["paused"] = True
    if pool.spec.replicas is not None:
        spec["replicas"] = pool.spec.replicas
    if bounds := pool.spec.autoscale:
        annotations = annotations | {
            f"{_AUTOSCALER}-min-size": str(bounds.min),
            f"{_AUTOSCALER}-max-size": str(bounds.max),
        }
    else:  # a kept revision may be from when the pool was autoscaled
        stale = _AUTOSCALER, CAPACITY
        annotations = {key: text for key, text in annotations.items() if not key.startswith(stale)}
    head = pool.head(MACHINE_DEPLOYMENT, pool.name)
    if annotations:
        head["metadata"]["annotations"] = annotations
    return head | {"spec": spec}


def _reference(pool: ClusterApiPool, kind: Kind, name: str) -> Json:
    if pool.versions.core == "v1beta1":
        return {"apiVersion": pool.versions.of(kind), "kind": kind.name, "name": name}
    return {"apiGroup": kind.group, "kind": kind.name, "name": name}


def _strategy(pool: NodePool) -> Json:
    rollout = pool.spec.rollout
    surge = 1 if rollout.max_surge is None else rollout.max_surge
    unavailable = rollout.max_unavailable or 0
    if {surge, unavailable} <= {0, "0%"}:
        raise Fault(
            Reason.INVALID_CONFIG,
            "with rollout.maxSurge and maxUnavailable both 0 no machine can be replaced",
            "raise one",
        )
    steps = {"maxSurge": surge, "maxUnavailable": unavailable}
    return {"type": "RollingUpdate", "rollingUpdate": steps}


def health_check(pool: ClusterApiPool) -> Json:
    check = pool.spec.health_check
    startup = _seconds(check.node_startup_timeout)
    timeouts = {
        "Unknown": _seconds(check.ready_unknown_timeout),
        "False": _seconds(check.ready_false_timeout),
    }
    spec: Json = {"clusterName": pool.spec.cluster, "selector": {"matchLabels": pool.selector}}
    if pool.versions.core == "v1beta1":
        spec["maxUnhealthy"] = check.max_unhealthy
        spec["nodeStartupTimeout"] = _go_duration(startup)
        spec["unhealthyConditions"] = [
            {"type": "Ready", "status": status, "timeout": _go_duration(seconds)}
            for status, seconds in timeouts.items()
        ]
    else:
        spec["remediation"] = {"triggerIf": {"unhealthyLessThanOrEqualTo": check.max_unhealthy}}
        spec["checks"] = {
            "nodeStartupTimeoutSeconds": startup,
            "unhealthyNodeConditions": [
                {"type": "Ready", "status": status, "timeoutSeconds": seconds}
                for status, seconds in timeouts.items()
            ],
        }
    return pool.head(MACHINE_HEALTH_CHECK, pool.name) | {"spec": spec}


def _seconds(duration: str) -> int:
    return math.ceil(to_seconds(duration))


def _go_duration(seconds: int) -> str:
    """Spells it as Go does. A webhook may respell any other form, which would look like drift."""
    hours, minutes = seconds // 3600, seconds // 60 % 60
    if hours:
        return f"{hours}h{minutes}m{seconds % 60}s"
    return f"{minutes}m{seconds % 60}s" if minutes else f"{seconds}s"
