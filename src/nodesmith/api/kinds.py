"""Kinds and object identities. Free of pydantic, so that reading commands start fast."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

Json = dict[str, Any]

GROUP = "nodesmith.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
DEFAULT_NAMESPACE = "default"
INSTALL_NAMESPACE = "nodesmith-system"
OPERATOR = "nodesmith-operator"  # the name of its Deployment, its account and its Lease

MANAGED = {"app.kubernetes.io/managed-by": "nodesmith"}
MASKED_ANNOTATION = f"{GROUP}/masked"  # on a printed object that lacks its secrets
POOL_LABEL = f"{GROUP}/pool"
CATALOG_LABEL = f"{GROUP}/catalog"
# Marks what `apply` stored from one path, for `apply --prune`.
SOURCE_LABEL = f"{GROUP}/source"
# Keeps a directory's mark on what has since been applied from a path inside that directory.
DIRECTORY_LABEL = f"{GROUP}/source-directory"
PRUNE_LABELS = (SOURCE_LABEL, DIRECTORY_LABEL)
FINALIZER = f"{GROUP}/cleanup"


@dataclass(frozen=True, order=True)
class Kind:
    group: str
    name: str
    plural: str = field(default="", compare=False)
    # In order of preference; the store uses the first one that it serves.
    versions: tuple[str, ...] = field(default=(VERSION,), compare=False)
    namespaced: bool = field(default=True, compare=False)
    short_names: tuple[str, ...] = field(default=(), compare=False)

    def api_version(self, version: str | None = None) -> str:
        return f"{self.group}/{version or self.versions[0]}".removeprefix("/")

    def __hash__(self) -> int:
        return hash(self.name)  # every Key hashes its kind, so this must be quick

    @staticmethod
    def of(obj: Json) -> "Kind":
        """Enough of an object's kind to compare it; discovery knows the rest."""
        return _as_written(obj["apiVersion"], obj["kind"])


@lru_cache(maxsize=1024)
def _as_written(api_version: str, name: str) -> Kind:
    group, _, version = api_version.rpartition("/")
    return Kind(group, name, versions=(version,))


@lru_cache(maxsize=1024)
def _best_known(api_version: str, name: str) -> Kind:
    kind = _as_written(api_version, name)
    return _KNOWN.get(kind, kind)


class Key(NamedTuple):
    kind: Kind
    namespace: str  # empty for a cluster-scoped kind
    name: str

    @classmethod
    def of(cls, obj: Json) -> Self:
        metadata, kind = obj["metadata"], _best_known(obj["apiVersion"], obj["kind"])
        return cls(kind, metadata.get("namespace", ""), metadata["name"])

    def __str__(self) -> str:
        return f"{self.kind.name.lower()}/{self.name}"

    def to_json(self) -> Json:
        return {"kind": self.kind.name, "namespace": self.namespace, "name": self.name}


TRUST_BUNDLE = Kind(GROUP, "TrustBundle", "trustbundles", short_names=("bundle",))
IMAGE_CATALOG = Kind(GROUP, "ImageCatalog", "imagecatalogs", short_names=("catalog",))
GOLDEN_IMAGE = Kind(GROUP, "GoldenImage", "goldenimages", short_names=("golden",))
DISK = Kind(GROUP, "Disk", "disks")
MACHINE_CONFIG = Kind(GROUP, "MachineConfig", "machineconfigs", short_names=("layer",))
RENDERED_CONFIG = Kind(GROUP, "RenderedConfig", "renderedconfigs", short_names=("revision",))
HOST = Kind(GROUP, "Host", "hosts")
NODE_POOL = Kind(GROUP, "NodePool", "nodepools", short_names=("pool",))
ROLLOUT_POLICY = Kind(GROUP, "RolloutPolicy", "rolloutpolicies")

NODENAME = Kind(GROUP, "Nodename", "nodenames")
STATIC_POD = Kind(GROUP, "StaticPod", "staticpods")
STATIC_POD_STATUS = Kind(GROUP, "StaticPodStatus", "staticpodstatuses")

CONFIG_MAP = Kind("", "ConfigMap", "configmaps", ("v1",), short_names=("cm",))
SECRET = Kind("", "Secret", "secrets", ("v1",))
SERVICE = Kind("", "Service", "services", ("v1",))
NAMESPACE = Kind("", "Namespace", "namespaces", ("v1",), namespaced=False)
NODE = Kind("", "Node", "nodes", ("v1",), namespaced=False)
POD = Kind("", "Pod", "pods", ("v1",))
EVENT = Kind("", "Event", "events", ("v1",))
CLAIM = Kind("", "PersistentVolumeClaim", "persistentvolumeclaims", ("v1",), short_names=("pvc",))
LEASE = Kind("coordination.k8s.io", "Lease", "leases", ("v1",))
ROLE = Kind("rbac.authorization.k8s.io", "Role", "roles", ("v1",))
ROLE_BINDING = Kind("rbac.authorization.k8s.io", "RoleBinding", "rolebindings", ("v1",))
KUBEVIRT_MACHINE_TEMPLATE = Kind(
    "infrastructure.cluster.x-k8s.io",
    "KubevirtMachineTemplate",
    "kubevirtmachinetemplates",
    ("v1alpha1",),
)
HELM_RELEASE = Kind(
    "helm.toolkit.fluxcd.io",
    "HelmRelease",
    "helmreleases",
    ("v2", "v2beta2", "v2beta1"),
    short_names=("hr",),
)

# What users write, in the order that `apply` stores it: policies, so that they order the edits
# that come with them, then inputs, and pools last.
USER_KINDS = (
    ROLLOUT_POLICY,
    CONFIG_MAP,
    SECRET,
    TRUST_BUNDLE,
    IMAGE_CATALOG,
    DISK,
    MACHINE_CONFIG,
    HOST,
    NODE_POOL,
)
# Kinds with a Ready condition.
READY_KINDS = (
    TRUST_BUNDLE,
    IMAGE_CATALOG,
    GOLDEN_IMAGE,
    DISK,
    MACHINE_CONFIG,
    ROLLOUT_POLICY,
    NODE_POOL,
    HOST,
)
# Kinds with a CRD.
CLUSTER_KINDS = (*READY_KINDS, RENDERED_CONFIG)
# Kinds that exist only in an agent's store.
NODE_KINDS = (NODENAME, STATIC_POD, STATIC_POD_STATUS)
# Kinds that commands take by name.
NAMED_KINDS = (*CLUSTER_KINDS, *NODE_KINDS, CONFIG_MAP, SECRET)

_KNOWN = {kind: kind for kind in NAMED_KINDS}


def envelope(kind: Kind, namespace: str, name: str, labels: dict[str, str] | None = None) -> Json:
    """The head of an object that nodesmith writes."""
    metadata: Json = {"name": name, "labels": {**MANAGED, **(labels or {})}}
    if kind.namespaced:
        metadata["namespace"] = namespace
    return {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata}


def label_selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def component_labels(component: str) -> dict[str, str]:
    """Gives the labels of what is installed for the operator or the agent."""
    return {"app.kubernetes.io/name": "nodesmith", "app.kubernetes.io/component": component}
