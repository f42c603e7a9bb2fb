"""The documents that Talos refuses, or silently prefers, beside a setting's older spelling."""

from collections.abc import Iterator
from typing import Any

from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import schema, spelling
from nodesmith.config.talos.documents import Config, Identity, Place, is_on, legacy
from nodesmith.config.talos.versions import is_control_plane
from nodesmith.formats.duration import length_of

_MOVE_IT = "set it in that document instead"

# By kind, without its `Config`. These are the settings that only patches write.
_OLD_PATHS = {
    "CRIBaseRuntimeSpec": "machine.baseRuntimeSpecOverrides",
    "DiscoveryIdentity": "cluster.id cluster.secret",
    "DiscoveryService": "cluster.discovery",
    "Hostname": "machine.network.hostname machine.features.stableHostname",
    "ImageCache": "machine.features.imageCache",
    "KubeAPIServer": "cluster.apiServer cluster.controlPlane.localAPIServerPort",
    "KubeAPIServerCA": "cluster.ca",
    "KubeAdmissionControl": "cluster.apiServer.admissionControl",
    "KubeAggregatorCA": "cluster.aggregatorCA",
    "KubeAuditPolicy": "cluster.apiServer.auditPolicy",
    "KubeCluster": "cluster.clusterName cluster.controlPlane",
    "KubeControllerManager": "cluster.controllerManager machine.controlPlane.controllerManager",
    "KubeCoreDNS": "cluster.coreDNS",
    "KubeCredentialProvider": "machine.kubelet",
    "KubeEtcdEncryption": "cluster.secretboxEncryptionSecret cluster.aescbcEncryptionSecret",
    "KubeFlannelCNI": "cluster.network",
    "KubeNetwork": "cluster.network",
    "KubePrism": "machine.features.kubePrism",
    "KubeProxy": "cluster.proxy",
    "KubeScheduler": "cluster.scheduler machine.controlPlane.scheduler",
    "KubeServiceAccount": "cluster.serviceAccount",
    "KubeSpan": "machine.network.kubespan",
    "KubeTalosAPIAccess": "machine.features.kubernetesTalosAPIAccess",
    "UnattendedInstall": "machine.install",
}
_OLD_PLACES = {
    **{f"{stem}Config": tuple(map(legacy, paths.split())) for stem, paths in _OLD_PATHS.items()},
    **{
        moved.document.kind: moved.old_places
        for moved in (spelling.RESOLVER, spelling.TIME, spelling.KUBELET, spelling.PATCHED_NODE)
    },
}
# Talos minds these only when they are on, and any other switch even when it is off.
_SWITCHES = ("disabled", "disableSearchDomain", "stableHostname")
# Talos minds these only when they hold something, and any other list or mapping even when empty.
_UNSET_IF_EMPTY = (
    *("admissionControl", "auditPolicy", "baseRuntimeSpecOverrides"),
    *("localAPIServerPort", "nameservers", "servers"),
)
# The bootstrap provider leaves these out when they are empty.
_DROPPED_IF_EMPTY = ("nodeAnnotations", "nodeLabels", "nodeTaints", "searchDomains")
_MOUNTS = legacy("machine.kubelet.extraMounts")
# Each of these conflicts with several kinds, of which one holds most of it.
_HOMES = {"machine.kubelet": "KubeletConfig", "cluster.network": "KubeNetworkConfig"}


def conflicts(config: Config, *, whole: bool) -> Iterator[ConfigError]:
    """Each conflict. A config that is not `whole` goes through the bootstrap provider first."""
    for identity in config:
        for place in conflicting_places(identity, config, whole=whole):
            yield ConfigError(f"{place} conflicts with {identity}", _fix(place, config))
        old = _overruled_place(identity)
        if old and old.read(config):
            yield ConfigError(f"Talos would ignore {old} beside {identity}", _MOVE_IT)
        if not identity.name and (old or identity.kind == "TrustedRootsConfig"):
            yield ConfigError(f"{identity} needs a name", "add one")
        if identity.kind in schema.CONTROL_PLANE_KINDS and not is_control_plane(config):
            yield ConfigError(
                f"Talos takes {identity} only on a control plane",
                "move it to a layer that reaches no workers",
            )
    old, new = spelling.HOST_DNS
    if old.read(config) is not None and new.read(config):
        yield ConfigError(f"{old} conflicts with {new}", _MOVE_IT)
    if all((Place(spelling.TIME.document) / source).read(config) for source in ("ntp", "ptp")):
        yield ConfigError(
            f"{spelling.TIME.document} has both ntp and ptp", "remove its ptp, or timeServers"
        )


def conflicting_places(identity: Identity, config: Config, *, whole: bool) -> list[Place]:
    """The places in the config beside which Talos would refuse this document."""
    places = _OLD_PLACES.get(identity.kind, ())
    return [place for place in places if _is_set(place, place.read(config), whole)]


def _is_set(place: Place, value: Any, whole: bool) -> bool:
    field = place.path[-1]
    if field in _SWITCHES:
        return is_on(value)
    if field == "bootTimeout":
        return length_of(str(value)) > 0
    if field in _UNSET_IF_EMPTY or (field in _DROPPED_IF_EMPTY and not whole):
        return bool(value)
    return value not in (None, "")


def _fix(place: Place, config: Config) -> str:
    if place.read(config) == []:
        return "remove the empty list"
    if place / "extraMounts" == _MOUNTS and _MOUNTS.read(config):
        return (
            "KubeletConfig has no extraMounts, so use a UserVolumeConfig, or keep to a config for "
            "Talos 1.13 with spec.talos.configVersion"
        )
    return f"set it in {home} instead" if (home := _HOMES.get(str(place))) else _MOVE_IT


def _overruled_place(identity: Identity) -> Place | None:
    if identity.kind == "RegistryMirrorConfig":
        return spelling.MIRRORS / identity.name
    if identity.kind == "RegistryTLSConfig":
        return spelling.REGISTRIES / identity.name / "tls"
    return None
