"""Refuses a pod that the kubelet would refuse, since one such pod voids its whole list."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from nodesmith.api.base import Model
from nodesmith.api.fields import FreeForm, LabelKey, Labels, ShortName, matching
from nodesmith.api.kinds import DEFAULT_NAMESPACE, GROUP, Json
from nodesmith.formats.field_paths import field_path
from nodesmith.formats.quantity import PATTERN as QUANTITY
from nodesmith.formats.quantity import parse_quantity

_Location = tuple[int | str, ...]

# Fields that the kubelet would have to ask the API server about. `*` is each item of a list.
_CONTAINER_REFERENCES = {
    "env.*.valueFrom.configMapKeyRef": "a ConfigMap",
    "env.*.valueFrom.secretKeyRef": "a Secret",
    "envFrom.*.configMapRef": "a ConfigMap",
    "envFrom.*.secretRef": "a Secret",
}
_REFERENCES = {
    "serviceAccountName": "a service account",
    "serviceAccount": "a service account",
    "imagePullSecrets": "a Secret",
    "resourceClaims": "a ResourceClaim",
    "volumes.*.configMap": "a ConfigMap",
    "volumes.*.secret": "a Secret",
    "volumes.*.azureFile": "a Secret",
    "volumes.*.*.secretRef": "a Secret",
    "volumes.*.csi": "a CSIDriver",
    "volumes.*.glusterfs": "Endpoints",
    "volumes.*.persistentVolumeClaim": "a PersistentVolumeClaim",
    "volumes.*.ephemeral": "a PersistentVolumeClaim",
    "volumes.*.projected.sources.*.configMap": "a ConfigMap",
    "volumes.*.projected.sources.*.secret": "a Secret",
    "volumes.*.projected.sources.*.serviceAccountToken": "a service account",
    "volumes.*.projected.sources.*.clusterTrustBundle": "a ClusterTrustBundle",
    "volumes.*.projected.sources.*.podCertificate": "a PodCertificateRequest",
    **{
        f"{containers}.*.{path}": what
        for containers in ("containers", "initContainers")
        for path, what in _CONTAINER_REFERENCES.items()
    },
}

_Port = Annotated[int, Field(ge=0, le=65535)]
# The kubelet appends the node's name, and the whole must still fit a file name.
_PodName = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
        "a name: use lower-case letters, digits, '-' and '.'",
        100,
    ),
]
_Amount = Annotated[str, Field(pattern=QUANTITY)] | Annotated[float, Field(ge=0)]


class _Part(Model):
    """Only what is often got wrong is checked; the rest is the kubelet's to judge."""

    model_config = ConfigDict(extra="ignore", validate_by_name=False)


class _Metadata(_Part):
    name: _PodName
    namespace: ShortName | Literal[""] | None = None
    labels: Labels | None = None
    annotations: dict[LabelKey, str] | None = None


class _Variable(_Part):
    # Where it is wrong, it is often a whole NAME=value.
    name: Annotated[str, matching(r"[ -<>-~]+", "a variable's name", secret=True)]
    value: str | None = None


class _Mount(_Part):
    name: str
    mount_path: Annotated[str, Field(min_length=1)]


class _ContainerPort(_Part):
    container_port: Annotated[_Port, Field(ge=1)]
    host_port: _Port | None = None
    protocol: Literal["TCP", "UDP", "SCTP"] | None = None


class _Resources(_Part):
    requests: dict[str, _Amount] | None = None
    limits: dict[str, _Amount] | None = None


class _Container(_Part):
    name: ShortName
    image: Annotated[str, matching(r"\S+", "an image's name", 1024)]
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    ports: list[_ContainerPort] | None = None
    resources: _Resources | None = None
    volume_mounts: list[_Mount] | None = None


class _Volume(_Part):
    name: ShortName


class _Spec(_Part):
    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: list[_Container] | None = None
    volumes: list[_Volume] | None = None
    host_network: bool | None = None
    restart_policy: Literal["Always", "OnFailure", "Never"] | None = None

    @model_validator(mode="after")
    def _names_add_up(self) -> Self:
        containers = [*self.containers, *(self.init_containers or [])]
        volumes = Counter(volume.name for volume in self.volumes or [])
        named = Counter(container.name for container in containers)
        for what, names in (("containers", named), ("volumes", volumes)):
            if twice := [name for name in names if names[name] > 1]:
                raise ValueError(f"two {what} are named {twice[0]}; rename one")
        for container in containers:
            for mount in container.volume_mounts or []:
                if mount.name not in volumes:
                    raise ValueError(
                        f"volumeMounts of container {container.name} names {mount.name!r}, "
                        "which is not in volumes; add it there"
                    )
        return self


class _Pod(_Part):
    api_version: Literal["v1"] = "v1"
    kind: Literal["Pod"] = "Pod"
    metadata: _Metadata
    spec: _Spec


def pod_id(pod: Json) -> tuple[str, str]:
    """Its namespace and name."""
    return pod["metadata"].get("namespace") or DEFAULT_NAMESPACE, pod["metadata"]["name"]


def contradictions(pod: Json, at: _Location) -> Iterator[str]:
    """Says which fields of a container the kubelet would refuse together."""
    spec = _Pod.model_validate(pod).spec
    for place, container in enumerate(spec.containers):
        name = field_path((*at, "spec", "containers", place))
        for port in (container.ports or []) if spec.host_network else ():
            if port.host_port and port.host_port != port.container_port:
                yield f"{name} maps a port, which hostNetwork rules out; remove hostPort"
        paths = Counter(mount.mount_path for mount in container.volume_mounts or [])
        if any(times > 1 for times in paths.values()):
            yield f"{name} has two volumeMounts with one mountPath; remove one"
        resources = container.resources or _Resources()
        for resource, limit in (resources.limits or {}).items():
            request = (resources.requests or {}).get(resource, 0)
            if _exact(request) > _exact(limit):
                yield f"{name} requests more {resource} than its limit; raise the limit"


def _exact(amount: str | float) -> Fraction:
    return parse_quantity(amount) if isinstance(amount, str) else Fraction(str(amount))


def _runnable_without_api_server(pod: Json) -> Json:
    metadata = _Pod.model_validate(pod).metadata
    for path, what in _REFERENCES.items():
        for location in _present(pod["spec"], path.split("."), ("spec",)):
            raise ValueError(
                f"{field_path(location)} refers to {what}, which a static pod may not; remove it, "
                "and give the pod what it needs with `files` and a hostPath volume"
            )
    if pod["spec"].get("ephemeralContainers"):
        raise ValueError("spec.ephemeralContainers cannot be set on a new pod; remove it")
    if pod["metadata"].get("uid"):
        raise ValueError("metadata.uid would hide edits from the kubelet; remove it")
    for key in metadata.annotations or {}:
        if key.startswith(("kubernetes.io/config.", f"{GROUP}/")):
            raise ValueError(f"metadata.annotations: {key} is set on the node; remove it")
    return pod


def _present(value: Any, path: list[str], location: _Location) -> Iterator[_Location]:
    if not path:
        if value not in (None, "", []):
            yield location
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if path[0] in ("*", key):
                yield from _present(child, path[1:], (*location, key))


PodManifest = Annotated[FreeForm, AfterValidator(_runnable_without_api_server)]
