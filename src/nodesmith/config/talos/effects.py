"""What it takes for a change to a running Talos machine's config to come into effect.

Talos accepts many changes that it does not act on until it boots, and from 1.14 it accepts them
all. So this table decides, and whatever it does not list needs a reboot.
"""

from collections.abc import Iterable

from nodesmith.config.disruption import KUBELET_FIELDS_THAT_DRAIN, Disruption, Effect
from nodesmith.config.talos import schema
from nodesmith.config.talos.documents import HEADER, LEGACY, Config, Place, legacy, select
from nodesmith.config.talos.versions import API_SERVER, CONTROLLER_MANAGER, SCHEDULER

LIVE = Effect(Disruption.LIVE, "takes effect at once")
ON_TRIAL = Effect(Disruption.LIVE, "is tried first, and kept only if the machine still answers")
_AT_BOOT = Effect(Disruption.REBOOT, "takes effect only as the machine boots")
_UNLOADING = Effect(Disruption.REBOOT, "a loaded module stays as it is")
_KUBELET = Effect(Disruption.RESTART, "restarts the kubelet; pods keep running")
_ADMISSION = Effect(Disruption.DRAIN, "running pods cannot take this change")
_STATIC_PODS = Effect(Disruption.RESTART, "replaces the static pods that changed")
_SERVICE = Effect(Disruption.RESTART, "restarts the extension's service")
_MANIFEST = Effect(Disruption.LIVE, "Talos makes the objects that are missing, and changes none")
_API_SERVER = Effect(Disruption.RESTART, "restarts kube-apiserver")
_CONTROLLER_MANAGER = Effect(Disruption.RESTART, "restarts kube-controller-manager")
_SCHEDULER = Effect(Disruption.RESTART, "restarts kube-scheduler")
_SCHEDULER_CONFIG = Effect(Disruption.RESTART, "restarts kube-scheduler and kube-apiserver")
_KUBERNETES = Effect(Disruption.RESTART, "restarts the kubelet, and a control plane's pods")
# The control-plane pods that each of these may replace.
PODS_OF = {
    _API_SERVER.why: [API_SERVER.name],
    _CONTROLLER_MANAGER.why: [CONTROLLER_MANAGER.name],
    _SCHEDULER.why: [SCHEDULER.name],
    _SCHEDULER_CONFIG.why: [SCHEDULER.name, API_SERVER.name],
    _KUBERNETES.why: [API_SERVER.name, CONTROLLER_MANAGER.name, SCHEDULER.name],
}

# A name is a path in the v1alpha1 document, or a kind without its `Config` and any path in it.
_NAMES = {
    LIVE: """debug machine.time machine.install machine.sysctls machine.sysfs machine.logging
        machine.registries machine.seccompProfiles machine.nodeLabels machine.nodeAnnotations
        machine.nodeTaints machine.network.nameservers machine.network.searchDomains
        machine.network.disableSearchDomain machine.network.extraHostEntries machine.kernel
        machine.features.kubernetesTalosAPIAccess machine.features.hostDNS
        machine.features.imageCache cluster.adminKubeconfig
        EtcFile EventSink ExistingVolume ExternalVolume ImageCache ImageVerification KernelModule
        KmsgLog KubeNode.annotations KubeNode.labels KubeNode.taints KubeTalosAPIAccess OOM
        RawVolume RegistryMirror RegistryTLS Resolver StaticHost SwapVolume Sysctl Sysfs TimeSync
        UnattendedInstall UserVolume WatchdogTimer Zswap""",
    _MANIFEST: """cluster.proxy cluster.coreDNS cluster.network.cni cluster.inlineManifests
        cluster.extraManifests cluster.extraManifestHeaders
        KubeCoreDNS KubeExternalManifest KubeFlannelCNI KubeInlineManifest KubeProxy""",
    ON_TRIAL: """machine.network machine.certSANs machine.ca machine.acceptedCAs cluster.discovery
        machine.features.nodeAddressSortAlgorithm
        BGPInstance BlackholeRoute DHCPv4 DHCPv6 DiscoveryService Ethernet HCloudVIP Hostname
        KubeSpan KubeSpanEndpoints Layer2VIP LinkAlias NetworkDefaultAction NetworkRule
        RoutingRule """
    + " ".join(kind.removesuffix("Config") for kind in schema.LINK_KINDS),
    _KUBELET: """machine.kubelet cluster.allowSchedulingOnControlPlanes
        cluster.allowSchedulingOnMasters Kubelet KubeNode""",
    _KUBERNETES: "machine.features.kubePrism cluster.externalCloudProvider KubePrism",
    _SCHEDULER_CONFIG: "cluster.scheduler.config KubeScheduler.config",
    _ADMISSION: " ".join(
        f"{holder}.{field}"
        for holder in ("machine.kubelet.extraConfig", "Kubelet.config")
        for field in KUBELET_FIELDS_THAT_DRAIN
    ),
    _STATIC_PODS: "machine.pods machine.controlPlane KubeStaticPod",
    _SERVICE: "ExtensionService",
    _API_SERVER: """cluster.apiServer KubeAPIServer KubeAdmissionControl KubeAuditPolicy
        KubeAuthentication KubeAuthorizer""",
    _CONTROLLER_MANAGER: "cluster.controllerManager KubeControllerManager",
    _SCHEDULER: "cluster.scheduler KubeScheduler",
    Effect(Disruption.REBOOT, "containerd reads system roots only as it starts"): "TrustedRoots",
    Effect(Disruption.REBOOT, "containerd reads logins only as it starts"): """RegistryAuth
        machine.registries.config.*.auth""",
    Effect(Disruption.REBOOT, "services read it only as they start"): "machine.env Environment",
}
_EFFECTS = {tuple(name.split(".")): effect for effect in _NAMES for name in _NAMES[effect].split()}
_REGISTRIES = ("machine", "registries", "config")
_MODULES = legacy("machine.kernel.modules.[]")


def effects(places: Iterable[Place], old: Config, new: Config) -> dict[Place, Effect]:
    """Rates each place where the two configs differ."""
    return {place: _effect(place, old, new)._replace(field=str(place)) for place in places}


def of_deletion(place: Place) -> Effect:
    """Rates the loss or return of whatever an unknown config has at a place, by its worst part."""
    path = _path_of(place)
    below = (effect for name, effect in _EFFECTS.items() if name[: len(path)] == path)
    worst = max((_listed(path), *below), key=lambda one: one.disruption)
    return (_UNLOADING if _holds_modules(path) else worst)._replace(field=str(place))


def of_talos_upgrade(how: str) -> Effect:
    return Effect(Disruption.REBOOT, f"upgrades Talos {how}", "talos.version")


def _effect(place: Place, old: Config, new: Config) -> Effect:
    if not place.path:  # a whole document comes or goes
        body = place.read(old) or place.read(new)
        parts = [_effect(place / key, old, new) for key in body if key not in HEADER]
        return max(parts or [_effect(place / "kind", old, new)], key=lambda one: one.disruption)
    path = _path_of(place)
    return _UNLOADING if _holds_modules(path) and not _only_adds(old, new) else _listed(path)


def _path_of(place: Place) -> tuple[str, ...]:
    """The place as the table names it."""
    kind = () if place.document == LEGACY else (place.document.kind.removesuffix("Config"),)
    path = (*kind, *place.path)
    return (*_REGISTRIES, "*", *path[4:]) if path[:3] == _REGISTRIES else path


def _listed(path: tuple[str, ...]) -> Effect:
    prefixes = (path[:length] for length in range(len(path), 0, -1))
    return next((_EFFECTS[prefix] for prefix in prefixes if prefix in _EFFECTS), _AT_BOOT)


def _holds_modules(path: tuple[str, ...]) -> bool:
    return path[0] == "KernelModule" or path[:2] == _MODULES.path[:2]


def _only_adds(old: Config, new: Config) -> bool:
    def modules(config: Config) -> list[object]:
        own = [body for name, body in config.items() if name.kind == "KernelModuleConfig"]
        return [*own, *(module for _, module in select(config, _MODULES))]

    kept = modules(new)
    return all(module in kept for module in modules(old))
