"""Cluster API and its Talos and KubeVirt providers, as far as nodesmith reads them.

Each model reads both generations of its kind.
"""

from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from nodesmith.api.base import Condition, Foreign, Observed
from nodesmith.api.kinds import KUBEVIRT_MACHINE_TEMPLATE, SERVICE, Json, Kind

_CORE = "cluster.x-k8s.io"
_CORE_VERSIONS = ("v1beta2", "v1beta1")
_BOOTSTRAP = f"bootstrap.{_CORE}"
_BOOTSTRAP_VERSIONS = ("v1beta1", "v1alpha3")
_INFRASTRUCTURE = f"infrastructure.{_CORE}"
_CONTROL_PLANE = f"controlplane.{_CORE}"


def _kind(group: str, name: str, versions: tuple[str, ...], *short_names: str) -> Kind:
    return Kind(group, name, f"{name.lower()}s", versions, short_names=short_names)


CLUSTER = _kind(_CORE, "Cluster", _CORE_VERSIONS)
MACHINE_DEPLOYMENT = _kind(_CORE, "MachineDeployment", _CORE_VERSIONS, "md")
MACHINE_SET = _kind(_CORE, "MachineSet", _CORE_VERSIONS)
MACHINE = _kind(_CORE, "Machine", _CORE_VERSIONS)
MACHINE_HEALTH_CHECK = _kind(_CORE, "MachineHealthCheck", _CORE_VERSIONS)
TALOS_CONFIG_TEMPLATE = _kind(_BOOTSTRAP, "TalosConfigTemplate", _BOOTSTRAP_VERSIONS)
TALOS_CONFIG = _kind(_BOOTSTRAP, "TalosConfig", _BOOTSTRAP_VERSIONS)
KUBEVIRT_MACHINE = _kind(_INFRASTRUCTURE, "KubevirtMachine", ("v1alpha1",))
KAMAJI_CONTROL_PLANE = _kind(_CONTROL_PLANE, "KamajiControlPlane", ("v1alpha1", "v1alpha2"))
TALOS_CONTROL_PLANE = _kind(_CONTROL_PLANE, "TalosControlPlane", _BOOTSTRAP_VERSIONS)
KUBEADM_CONTROL_PLANE = _kind(_CONTROL_PLANE, "KubeadmControlPlane", _CORE_VERSIONS)
VIRTUAL_MACHINE = _kind("kubevirt.io", "VirtualMachine", ("v1",))
KUBEVIRT = _kind("kubevirt.io", "KubeVirt", ("v1",))
INSTANCE_TYPE = Kind(
    "instancetype.kubevirt.io",
    "VirtualMachineClusterInstancetype",
    "virtualmachineclusterinstancetypes",
    ("v1beta1",),
    namespaced=False,
)

CLUSTER_LABEL = f"{_CORE}/cluster-name"
DEPLOYMENT_LABEL = f"{_CORE}/deployment-name"
PAUSED_ANNOTATION = f"{_CORE}/paused"
CLONED_FROM = f"{_CORE}/cloned-from-name"


def _at(*path: str, default: Any = None) -> Any:
    return Field(default=default, validation_alias=AliasPath(*path))


class Reference(Observed):
    api_version: str = ""
    kind: str = ""
    name: str = ""


class MachineSpec(Observed):
    version: str = ""
    config_ref: Reference = _at("bootstrap", "configRef", default=Reference())
    infrastructure_ref: Reference = Reference()


class Conditioned(Foreign):
    conditions: list[Condition] = _at("status", "conditions", default=[])
    newer_conditions: list[Condition] = _at("status", "v1beta2", "conditions", default=[])

    def condition(self, *types: str) -> Condition | None:
        """The first of these types that is set, in the newer style where there are both."""
        found = {each.type: each for each in (*self.conditions, *self.newer_conditions)}
        return next((found[type_] for type_ in types if type_ in found), None)


class Pausable(Foreign):
    spec_paused: bool = _at("spec", "paused", default=False)

    @property
    def paused(self) -> bool:
        return self.spec_paused or PAUSED_ANNOTATION in self.metadata.annotations


class Cluster(Pausable):
    KIND = CLUSTER

    control_plane_ref: Reference = _at("spec", "controlPlaneRef", default=Reference())
    endpoint_host: str = _at("spec", "controlPlaneEndpoint", "host", default="")
    pod_subnets: list[str] = _at("spec", "clusterNetwork", "pods", "cidrBlocks", default=[])
    service_subnets: list[str] = _at("spec", "clusterNetwork", "services", "cidrBlocks", default=[])


class MachineGroup(Conditioned):
    cluster_name: str = _at("spec", "clusterName", default="")
    replicas: int | None = _at("spec", "replicas")
    selector: dict[str, str] = _at("spec", "selector", "matchLabels", default={})
    template: MachineSpec = _at("spec", "template", "spec", default=MachineSpec())


class MachineDeployment(MachineGroup, Pausable):
    KIND = MACHINE_DEPLOYMENT

    observed_generation: int = _at("status", "observedGeneration", default=0)


class MachineSet(MachineGroup):
    KIND = MACHINE_SET


class Machine(Conditioned):
    KIND = MACHINE

    spec: MachineSpec = MachineSpec()
    phase: str = _at("status", "phase", default="")
    node_name: str = _at("status", "nodeRef", "name", default="")
    node_info: Json | None = _at("status", "nodeInfo", default=None)
    kubelet_version: str = _at("status", "nodeInfo", "kubeletVersion", default="")
    os_image: str = _at("status", "nodeInfo", "osImage", default="")


class MachineHealthCheck(Foreign):
    KIND = MACHINE_HEALTH_CHECK


class Template(Foreign):
    content: Json = Field(
        default={}, validation_alias=AliasPath("spec", "template", "spec"), repr=False
    )


class TalosConfigTemplate(Template):
    KIND = TALOS_CONFIG_TEMPLATE


class KubevirtMachineTemplate(Template):
    KIND = KUBEVIRT_MACHINE_TEMPLATE

    @property
    def cloned_claims(self) -> frozenset[tuple[str, str]]:
        """The namespace and name of each claim that new machines would clone."""
        return claims_of(self.content, self.namespace)


def claims_of(content: Json, namespace: str) -> frozenset[tuple[str, str]]:
    claims = (source["pvc"] for source in sources_of(content) if source.get("pvc"))
    return frozenset(
        (claim.get("namespace") or namespace, claim.get("name", "")) for claim in claims
    )


def sources_of(content: Json) -> list[Json]:
    return [(disk.get("spec") or {}).get("source") or {} for disk in disks_of(content)]


def disks_of(content: Json) -> list[Json]:
    """The DataVolume templates of a KubevirtMachine's spec."""
    machine = (content.get("virtualMachineTemplate") or {}).get("spec") or {}
    return list(machine.get("dataVolumeTemplates") or ())


class Clone(Conditioned):
    """One Machine's copy of a template. It, and not the Machine, says which template that was."""

    content: Json = Field(default={}, validation_alias="spec", repr=False)

    @property
    def cloned_from(self) -> str:
        return self.metadata.annotations.get(CLONED_FROM, "")


class TalosConfig(Clone):
    KIND = TALOS_CONFIG

    data_secret_name: str = _at("status", "dataSecretName", default="")


class KubevirtMachine(Clone):
    KIND = KUBEVIRT_MACHINE

    ready: bool = _at("status", "ready", default=False)


class ClusterControlPlane(Foreign):
    wanted_version: str = _at("spec", "version", default="")
    # Its oldest version. Since Cluster API v1.14 a provider may give only the list, oldest first.
    running_version: str = Field(
        default="",
        validation_alias=AliasChoices(
            AliasPath("status", "versions", 0, "version"), AliasPath("status", "version")
        ),
    )


class KamajiControlPlane(ClusterControlPlane):
    KIND = KAMAJI_CONTROL_PLANE

    cert_sans: list[str] = _at("spec", "network", "certSANs", default=[])


class TalosControlPlane(ClusterControlPlane):
    KIND = TALOS_CONTROL_PLANE


class KubeadmControlPlane(ClusterControlPlane):
    KIND = KUBEADM_CONTROL_PLANE


class VirtualMachine(Conditioned):
    KIND = VIRTUAL_MACHINE

    printable_status: str = _at("status", "printableStatus", default="")


class KubeVirt(Foreign):
    KIND = KUBEVIRT

    version: str = _at("status", "observedKubeVirtVersion", default="")
    feature_gates: list[str] = _at(
        "spec", "configuration", "developerConfiguration", "featureGates", default=[]
    )


class InstanceType(Foreign):
    KIND = INSTANCE_TYPE

    cpu: int = _at("spec", "cpu", "guest", default=0)
    memory: str | int = _at("spec", "memory", "guest", default=0)
    gpus: list[Json] = _at("spec", "gpus", default=[])


class Service(Foreign):
    KIND = SERVICE

    cluster_ip: str = _at("spec", "clusterIP", default="")


CONTROL_PLANES: tuple[type[ClusterControlPlane], ...] = (
    KamajiControlPlane,
    TalosControlPlane,
    KubeadmControlPlane,
)
