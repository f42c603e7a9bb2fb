"""The `talos` field of a NodePool."""

import ipaddress
from functools import cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nodesmith.api.base import KeyRef, Model, Observed, OneOf
from nodesmith.api.factory import FactoryUrl, SchematicId, TalosImage, TalosVersion
from nodesmith.api.fields import (
    BundleReference,
    Duration,
    Evidence,
    FreeForm,
    Hostname,
    IpAddress,
    KubernetesVersion,
    LabelKey,
    Name,
    Quantity,
    Repository,
    ShortName,
    matching,
)
from nodesmith.api.images import ImageReference
from nodesmith.api.rollout import CountOrPercent
from nodesmith.formats.duration import to_seconds
from nodesmith.formats.quantity import parse_quantity

_Minor = Annotated[str, matching(r"v1\.[0-9]{1,3}", "a minor version, such as v1.13")]
_Subnet = Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text)))]
_Threshold = Annotated[
    str, matching(r"[0-9]{1,2}(\.[0-9]+)?%|[0-9]{1,15}([KMGT]i|[kMGT])?", "a size or a percentage")
]
_Count = Annotated[int, Field(ge=0, le=10_000)]


def minor_of(version: str) -> int:
    return int(version.split(".")[1])


class Autoscale(Model):
    min: _Count = Field(description="The fewest machines.")
    max: _Count = Field(description="The most machines.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max; swap them")
        return self


class BuiltinImage(Model):
    image: ImageReference = Field(
        description="The GoldenImage to clone, as NAME or NAMESPACE/NAME."
    )
    version: TalosVersion | None = Field(
        default=None, description="Its Talos version, if the GoldenImage comes from a `url`."
    )
    schematic_id: SchematicId | None = Field(
        default=None,
        alias="schematicID",
        description="Its schematic's id, if the GoldenImage comes from a `url`.",
    )


class ImportedImage(TalosImage):
    image_factory_url: FactoryUrl | None = Field(
        default=None,
        alias="imageFactoryURL",
        description="The Image Factory's URL. Default: the public one.",
    )
    trust_bundle: BundleReference | None = Field(
        default=None, description="The TrustBundle with the factory's CA, for CDI's imports."
    )


class OsImage(OneOf):
    ONE_OF = ("builtin", "factory")

    builtin: BuiltinImage | None = Field(
        default=None, description="Clone a GoldenImage for each machine."
    )
    factory: ImportedImage | None = Field(
        default=None, description="Import the image from an Image Factory for each machine."
    )
    installer_repository: Repository | None = Field(
        default=None,
        description="The repository that holds the installer images, as SCHEMATIC:VERSION. "
        "Default: the factory's.",
    )


class Gpu(Model):
    name: LabelKey = Field(description="The device's resource name, such as nvidia.com/AD102GL.")


class Reservations(Model):
    system_reserved_cpu: Quantity | None = Field(
        default=None, description="Default: 5% of the VM's CPU, but from 50m to 500m."
    )
    kube_reserved_cpu: Quantity | None = Field(
        default=None, description="Default: 5% of the VM's CPU, but from 50m to 500m."
    )
    system_reserved_memory: Quantity | None = Field(
        default=None, description="Default: 5% of the VM's memory, but from 256Mi to 1Gi."
    )
    kube_reserved_memory: Quantity | None = Field(
        default=None, description="Default: 5% of the VM's memory, but from 256Mi to 1Gi."
    )
    eviction_hard_memory: _Threshold = Field(
        default="7%", description="Evict pods at once when less memory than this is free."
    )
    eviction_soft_memory: _Threshold = Field(
        default="10%",
        description="Evict pods after a grace period when less memory than this is free.",
    )


class VirtualMachineOptions(Model):
    cpu: Annotated[int, Field(ge=1, le=1024)] | None = Field(default=None, description="Cores.")
    memory: Quantity | None = Field(default=None, description="Guest memory.")
    instance_type: Name | None = Field(
        default=None, description="A VirtualMachineClusterInstancetype, instead of cpu and memory."
    )
    disk: Quantity = Field(default="20Gi", description="The size of the system disk.")
    storage_class: Name | None = Field(
        default=None, description="The system disk's StorageClass. Default: the GoldenImage's."
    )
    gpus: list[Gpu] = Field(default_factory=list, description="GPUs to pass through.")
    roles: list[ShortName] = Field(
        default_factory=list,
        description="Each role gives the Node and the VM's pod the label "
        "node-role.kubernetes.io/ROLE.",
    )
    kubelet: Reservations | None = Field(
        default=None,
        description="The CPU and memory that the kubelet keeps from pods. `{}` works them "
        "out from the VM's size.",
    )
    patch: FreeForm = Field(
        default_factory=dict, description="A JSON merge patch of the VirtualMachine."
    )

    @model_validator(mode="after")
    def _sized_once(self) -> Self:
        given = (self.cpu is not None, self.memory is not None, self.instance_type is not None)
        if given not in ((True, True, False), (False, False, True)):
            raise ValueError("set either both cpu and memory, or instanceType")
        for field, size in (("memory", self.memory), ("disk", self.disk)):
            if size is not None and parse_quantity(size) < 2**29:
                raise ValueError(f"{field} {size} is too small for Talos; did you leave out Gi?")
        return self


class GeneratedJoin(Model):
    """The bootstrap provider makes the config from a Talos control plane's secrets."""


class CozystackJoin(Model):
    cluster_domain: Hostname = Field(
        default="cozy.local", description="The management cluster's DNS domain."
    )
    dns_domain: Hostname = Field(
        default="cluster.local", description="The workload cluster's DNS domain."
    )
    api_server_address: IpAddress | None = Field(
        default=None,
        description="The API server's IP address. Default: that of the cluster's Service.",
    )
    nameserver: IpAddress | None = Field(
        default=None,
        description="The DNS server's IP address. Default: that of the Service "
        "kube-system/kube-dns.",
    )
    pod_subnets: list[_Subnet] = Field(
        default=["10.243.0.0/16"], description="These must match the Cluster's spec.clusterNetwork."
    )
    service_subnets: list[_Subnet] = Field(
        default=["10.95.0.0/16"], description="These must match the Cluster's spec.clusterNetwork."
    )


class Join(OneOf):
    ONE_OF = ("secret", "generate", "cozystack")

    secret: KeyRef | None = Field(default=None, description="A Secret with a whole worker config.")
    generate: GeneratedJoin | None = Field(
        default=None, description="The bootstrap provider makes the config; layers are patches."
    )
    cozystack: CozystackJoin | None = Field(
        default=None, description="Built from a Kamaji cluster's Secrets and Services."
    )


class HealthCheck(Model):
    max_unhealthy: CountOrPercent = Field(
        default="50%", description="If more machines than this are unhealthy, none is replaced."
    )
    node_startup_timeout: Duration = Field(
        default="20m",
        description="How long a machine may take to get its disk and join. 0s means no limit.",
    )
    ready_unknown_timeout: Duration = Field(
        default="5m",
        description="How long a Node's Ready condition may be Unknown before its machine is "
        "replaced.",
    )
    ready_false_timeout: Duration = Field(
        default="10m", description="How long a Node may be NotReady before its machine is replaced."
    )

    @model_validator(mode="after")
    def _long_enough(self) -> Self:
        if 0 < to_seconds(self.node_startup_timeout) < 30:
            raise ValueError("nodeStartupTimeout must be at least 30s, or 0s for no limit")
        if min(map(to_seconds, (self.ready_unknown_timeout, self.ready_false_timeout))) < 1:
            raise ValueError(
                "a timeout under 1s replaces a machine after any brief fault; raise it"
            )
        return self


class TalosPool(OneOf):
    ONE_OF = ("replicas", "autoscale")
    MAY_SET_NONE = True

    cluster: ShortName = Field(description="The Cluster API Cluster, in this namespace.")
    kubernetes_version: KubernetesVersion = Field(description="The kubelet's version.")
    replicas: _Count | None = Field(
        default=None,
        description="The number of machines. Default: as many as there are now, or 1 for a "
        "new pool.",
    )
    autoscale: Autoscale | None = Field(default=None, description="Bounds for an autoscaler.")
    os_image: OsImage = Field(description="Where each machine's disk comes from.")
    machine: VirtualMachineOptions = Field(description="The VM.")
    join: Join = Field(description="Where the base machine config comes from.")
    health_check: HealthCheck = Field(
        default_factory=cache(HealthCheck), description="When a machine is replaced as unhealthy."
    )
    config_version: _Minor | None = Field(
        default=None,
        description="Write the config in the format of this older Talos, if the bootstrap "
        "provider needs it.",
    )


class TalosPoolStatus(Observed):
    """Status fields that only a Talos pool has."""

    config_template: str | None = Field(default=None, description="The wanted TalosConfigTemplate.")
    machine_template: str | None = Field(
        default=None, description="The wanted KubevirtMachineTemplate."
    )
    node_revision: str | None = Field(
        default=None, description="What each Node's nodesmith.dev/revision annotation must say."
    )
    validated_by: list[Literal["nodesmith", "talosctl"]] | None = Field(
        default=None, description="Which checks the wanted machine config has passed."
    )
    last_progress_time: str | None = Field(
        default=None, description="Talos pools: when the progress deadline last started."
    )
    evidence: Evidence | None = Field(
        default=None,
        description="Delivered: built from the templates. Loaded: each Node shows the revision.",
    )
