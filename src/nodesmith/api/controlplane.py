"""The `controlPlane` field of a layer."""

import ipaddress
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from nodesmith.api.base import Model
from nodesmith.api.fields import Duration, Hostname, IpAddress, Name, Url, matching

SYSTEM_NAMESPACE = "kube-system"
# In the order in which they change, which is the one that version skew allows.
COMPONENT_NAMES = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
ETCD_METRICS_PORT = 2381
ETCD_METRICS_URL = f"http://127.0.0.1:{ETCD_METRICS_PORT}"


def _subnets(text: str) -> str:
    try:
        return ",".join(str(ipaddress.ip_network(part.strip())) for part in text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is not a CIDR range, such as 10.96.0.0/12") from None


def _https(url: str) -> str:
    if not url.startswith("https://") or set(url) & set("@,?"):
        raise ValueError("is not an etcd endpoint; write https://HOST:2379")
    return url


_Subnets = Annotated[str, AfterValidator(_subnets)]
_Path = Annotated[
    str, matching(r"(/\.?[-A-Za-z0-9_@+][-A-Za-z0-9_.@+]*)+", "a plain absolute path", 1024)
]
_Version = Annotated[
    str, matching(r"v1\.[0-9]+\.[0-9]+(-[-.a-z0-9]+)?", "a Kubernetes version, such as v1.34.3")
]
_Image = Annotated[str, matching(r"[a-z0-9\[][-A-Za-z0-9_.:@/\]]*[A-Za-z0-9]", "an image", 512)]
_Flag = Annotated[str, matching(r"[a-z][-a-z0-9]*", "a flag's name, without the leading dashes")]
_Argument = Annotated[str, matching(r"[^\x00-\x1f]*", "one line of text", 8192, secret=True)]


class ExtraVolume(Model):
    path: _Path = Field(description="A file or directory of the host, seen at the same path.")
    writable: bool = Field(
        default=False,
        description="Mount it as a writable directory. Changes inside it do not restart the pod.",
    )


class Component(Model):
    image: _Image | None = Field(default=None, description="Replaces the whole image name.")
    extra_args: dict[_Flag, _Argument | list[_Argument]] = Field(
        default_factory=dict,
        description="Flags to add or replace. A list repeats one; [] removes it.",
    )
    extra_volumes: list[ExtraVolume] = Field(
        default_factory=list,
        description="The host's files and directories that extraArgs refers to.",
    )

    @model_validator(mode="after")
    def _can_be_probed(self) -> Self:
        port = self.extra_args.get("secure-port", "1")
        if not (isinstance(port, str) and port.isdecimal() and 0 < int(port[:6]) < 65536):
            raise ValueError("extraArgs.secure-port is where health is probed; give one port")
        return self


class Etcd(Component):
    endpoints: list[Annotated[Url, AfterValidator(_https)]] = Field(
        default_factory=list,
        description="The endpoints of an external etcd. If set, no etcd is run on the hosts.",
    )
    version: Annotated[str, matching(r"\w[-\w.]*", "an image tag, such as 3.6.5-0")] = Field(
        default="3.6.5-0", description="The image's tag. It does not follow kubernetesVersion."
    )
    data_directory: _Path = Field(default="/var/lib/etcd", description="Where its data is kept.")
    members: dict[Name, IpAddress] = Field(
        default_factory=dict, description="For several hosts: each one's node name and address."
    )

    @model_validator(mode="after")
    def _local_or_external(self) -> Self:
        if self.endpoints and (self.members or self.image or self.extra_args or self.extra_volumes):
            raise ValueError(
                "endpoints names an external etcd, so none is run here; remove etcd's other fields"
            )
        metrics = self.extra_args.get("listen-metrics-urls", ETCD_METRICS_URL)
        if not any(
            url in metrics for url in (ETCD_METRICS_URL, f"http://0.0.0.0:{ETCD_METRICS_PORT}")
        ):
            raise ValueError(
                f"extraArgs.listen-metrics-urls is where health is probed; keep {ETCD_METRICS_URL}"
            )
        return self


class ControlPlane(Model):
    """Layers merge it key by key, so no field can be required of a single layer."""

    kubernetes_version: _Version | None = Field(
        default=None,
        description="The Kubernetes version, such as v1.34.3. One of the pool's layers must "
        "set it.",
    )
    image_repository: _Image = Field(
        default="registry.k8s.io",
        description="The repository that holds the control plane's images.",
    )
    pki_directory: _Path = Field(
        default="/etc/kubernetes/pki",
        description="The directory of certificates and keys, in kubeadm's layout.",
    )
    kubeconfig_directory: _Path = Field(
        default="/etc/kubernetes",
        description="The directory that holds controller-manager.conf and scheduler.conf.",
    )
    port: int = Field(default=6443, ge=1, le=65535, description="The API server's port.")
    service_subnet: _Subnets = Field(
        default="10.96.0.0/12",
        description="The address range for Services, or two ranges for dual stack.",
    )
    pod_subnet: _Subnets | None = Field(
        default=None,
        description="The address range for pods. If set, each Node is given a part of it.",
    )
    dns_domain: Hostname = Field(default="cluster.local", description="The cluster's domain.")
    ready_deadline: Duration = Field(
        default="5m", description="How long a changed pod has to turn Ready before it is undone."
    )
    api_server: Component = Field(default_factory=Component, description="kube-apiserver.")
    controller_manager: Component = Field(
        default_factory=Component, description="kube-controller-manager."
    )
    scheduler: Component = Field(default_factory=Component, description="kube-scheduler.")
    etcd: Etcd = Field(default_factory=Etcd, description="A local etcd, or external endpoints.")

    def require_complete(self) -> Self:
        """Refuses the merge of all layers if it lacks a required field."""
        if self.kubernetes_version is None:
            raise ValueError("no layer sets kubernetesVersion; set one, such as v1.34.3")
        return self
