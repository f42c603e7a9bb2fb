"""Writes a pool's merged settings into a base config, each where its Talos version expects it.

Most settings have an old place in the v1alpha1 document and a newer document of their own. Talos
refuses a config that uses both, or silently prefers one. So a setting goes where the base already
keeps it, and otherwise in the newest place that the version knows.

- `trust.system` is always the TrustedRootsConfig `nodesmith`.
- From 1.12, there are ResolverConfig, TimeSyncConfig, RegistryMirrorConfig and RegistryTLSConfig.
- From 1.13, `proxy` is an EnvironmentConfig.
- From 1.14, there are SysctlConfig, KubeletConfig, KubeNodeConfig, KubeStaticPodConfig and
  EtcFileConfig.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from nodesmith.api.kernel import KernelModule, is_pattern, kernel_name
from nodesmith.api.kinds import Json
from nodesmith.api.revision import NodeConfig, NodeFile
from nodesmith.api.settings import Proxy
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import schema, versions
from nodesmith.config.talos.documents import Config, Identity, Place, legacy, select
from nodesmith.config.talos.draft import Draft

REVISION_ANNOTATION = "nodesmith.dev/revision"

_ROOTS = Place(Identity("TrustedRootsConfig", "nodesmith"), ("certificates",))
FILES = legacy("machine.files")
PODS = legacy("machine.pods")
_MODULES, _MODULE_KIND = legacy("machine.kernel.modules"), "KernelModuleConfig"
_POD_KIND = "KubeStaticPodConfig"
MIRRORS = legacy("machine.registries.mirrors")
REGISTRIES = legacy("machine.registries.config")


@dataclass(frozen=True)
class MovedSettings:
    """Settings that moved into one document, with their old places."""

    document: Identity
    old_places: tuple[Place, ...]

    def choose(self, config: Config, minor: int, places: tuple[Place, Place]) -> Place:
        old, new = places
        in_use = any(place.read(config) not in (None, []) for place in self.old_places)
        known = minor >= schema.FIRST_MINOR[self.document.kind]
        return new if self.document in config or (known and not in_use) else old


def _moved_to(kind: str, *old_paths: str) -> MovedSettings:
    return MovedSettings(Identity(kind), tuple(map(legacy, old_paths)))


RESOLVER = _moved_to(
    "ResolverConfig",
    "machine.network.nameservers",
    "machine.network.searchDomains",
    "machine.network.disableSearchDomain",
)
TIME = _moved_to(
    "TimeSyncConfig", "machine.time.servers", "machine.time.disabled", "machine.time.bootTimeout"
)
KUBELET = _moved_to("KubeletConfig", "machine.kubelet")
NODE = _moved_to(
    "KubeNodeConfig",
    "machine.nodeLabels",
    "machine.nodeAnnotations",
    "machine.nodeTaints",
    "machine.kubelet.nodeIP",
    "machine.kubelet.registerWithFQDN",
    "machine.kubelet.skipNodeRegistration",
)
# Talos refuses these beside that document too. They do not decide where a layer's labels go, since
# a patch may yet delete them.
_SCHEDULING = [legacy(f"cluster.allowSchedulingOn{name}") for name in ("ControlPlanes", "Masters")]
PATCHED_NODE = MovedSettings(NODE.document, (*NODE.old_places, *_SCHEDULING))
ENVIRONMENT = _moved_to("EnvironmentConfig", "machine.env")
SYSCTLS = _moved_to("SysctlConfig", "machine.sysctls")

# Each is the old place, then the new one.
NAMESERVERS = RESOLVER.old_places[0], Place(RESOLVER.document, ("nameservers",))
SEARCH_DOMAINS = RESOLVER.old_places[1], Place(RESOLVER.document, ("searchDomains", "domains"))
ENVIRONMENT_PLACES = ENVIRONMENT.old_places[0], Place(ENVIRONMENT.document, ("variables",))
SYSCTL_PLACES = SYSCTLS.old_places[0], Place(SYSCTLS.document, ("params",))
HOST_DNS = legacy("machine.features.hostDNS"), Place(RESOLVER.document, ("hostDNS",))
_TIME_SERVERS = TIME.old_places[0], Place(TIME.document, ("ntp", "servers"))
_LABELS = NODE.old_places[0], Place(NODE.document, ("labels",))
_ANNOTATIONS = NODE.old_places[1], Place(NODE.document, ("annotations",))
_KUBELET_IMAGE = legacy("machine.kubelet.image"), Place(KUBELET.document, ("image",))
_KUBELET_CONFIG = legacy("machine.kubelet.extraConfig"), Place(KUBELET.document, ("config",))

_TAINTS = NODE.old_places[2]
_CERT_SANS = legacy("machine.certSANs")
_INSTALLER = legacy("machine.install.image")
_UNATTENDED_INSTALLER = Place(Identity("UnattendedInstallConfig"), ("installer", "image"))
REGISTERED_TAINTS = tuple(place / "registerWithTaints" for place in _KUBELET_CONFIG)
_ENDPOINTS = (
    legacy("cluster.controlPlane.endpoint"),
    Place(Identity("KubeClusterConfig"), ("endpoint",)),
)
SUBNETS = tuple(
    holder / name / "[]"
    for holder in (legacy("cluster.network"), Place(Identity("KubeNetworkConfig")))
    for name in ("podSubnets", "serviceSubnets")
)


def write_settings(draft: Draft, settings: NodeConfig, minor: int) -> None:
    _write_network(draft, settings, minor)
    if settings.cert_sans is not None:
        draft.write(_CERT_SANS, settings.cert_sans)
    if settings.trust.system:
        draft.write(_ROOTS, settings.trust.system)
    for host, urls in sorted(settings.mirrors.items()):
        _write_mirror(draft, host, urls, minor)
    for host, pem in sorted(settings.trust.registries.items()):
        write_registry_ca(draft, host, pem, minor)
    sysctls = SYSCTLS.choose(draft.config, minor, SYSCTL_PLACES)
    if pattern := next(filter(is_pattern, settings.sysctls), None):
        raise ConfigError(f"sysctls[{pattern}]: Talos takes no patterns", "name each setting")
    _extend(draft, sysctls, settings.sysctls)
    if settings.kernel_modules:
        _write_modules(draft, settings.kernel_modules, minor)
    _extend(draft, NODE.choose(draft.config, minor, _LABELS), settings.node_labels)
    if settings.kubelet:
        write_kubelet_config(draft, settings.kubelet.config, minor)
    if settings.files:
        _write_files(draft, settings.files, minor)
    if settings.static_pods:
        _write_pods(draft, settings.static_pods, minor)


def write_kubelet_config(draft: Draft, values: Json, minor: int) -> None:
    _extend(draft, KUBELET.choose(draft.config, minor, _KUBELET_CONFIG), values)


def write_kubelet_version(draft: Draft, version: str, minor: int) -> None:
    place = KUBELET.choose(draft.config, minor, _KUBELET_IMAGE)
    versions.KUBELET.set_version(draft, version, place)


def kubelet_image(config: Config, minor: int) -> Any:
    return KUBELET.choose(config, minor, _KUBELET_IMAGE).read(config)


def environment(config: Config, minor: int) -> Place:
    return ENVIRONMENT.choose(config, minor, ENVIRONMENT_PLACES)


def control_plane_endpoint(config: Config) -> str:
    return str(next(filter(None, (place.read(config) for place in _ENDPOINTS)), ""))


def node_labels(config: Config) -> dict[str, str]:
    return _LABELS[0].read(config) or _LABELS[1].read(config) or {}


def node_taints(config: Config) -> list[Json]:
    """The taints that Talos adds to its Node, as Kubernetes spells them."""
    texts = _TAINTS.read(config) or Place(NODE.document, ("taints",)).read(config) or {}
    return [
        {"key": key, "effect": effect} | ({"value": value} if value else {})
        for key, text in sorted(texts.items())
        for value, _, effect in [text.rpartition(":")]
    ]


def installer_image(config: Config) -> Any:
    return _UNATTENDED_INSTALLER.read(config) or _INSTALLER.read(config)


def schematic_in(repository: str) -> str | None:
    """The schematic that an installer's repository is named after, as an image factory's is."""
    found = re.fullmatch(r".*/([0-9a-f]{64})", repository)
    return found[1] if found else None


def write_installer(draft: Draft, image: str) -> None:
    unattended = _UNATTENDED_INSTALLER.document in draft.config
    draft.write(_UNATTENDED_INSTALLER if unattended else _INSTALLER, image)


def with_revision(config: Config, revision: str, minor: int, *, old_place: bool = False) -> Config:
    place = _ANNOTATIONS[0] if old_place else PATCHED_NODE.choose(config, minor, _ANNOTATIONS)
    draft = Draft(config)
    draft.write(place / REVISION_ANNOTATION, revision)
    return draft.finished()


def _extend(draft: Draft, place: Place, values: Mapping[str, Any]) -> None:
    if values:
        draft.write(place, _overlaid(place.read(draft.config), values))


def _overlaid(base: Any, values: Any) -> Any:
    if isinstance(base, dict) and isinstance(values, dict):
        return base | {key: _overlaid(base.get(key), value) for key, value in values.items()}
    return values


def _write_network(draft: Draft, settings: NodeConfig, minor: int) -> None:
    # Both places are chosen first: emptying one list must not move the other.
    servers = RESOLVER.choose(draft.config, minor, NAMESERVERS)
    domains = RESOLVER.choose(draft.config, minor, SEARCH_DOMAINS)
    if settings.nameservers is not None:
        entries = [
            ip if servers == NAMESERVERS[0] else {"address": ip} for ip in settings.nameservers
        ]
        draft.write(servers, entries or None)
    if settings.search_domains is not None:
        draft.write(domains, settings.search_domains or None)
    if settings.time_servers is not None:
        place = TIME.choose(draft.config, minor, _TIME_SERVERS)
        draft.write(place, settings.time_servers or None)
    if settings.proxy:
        _write_proxy(draft, settings.proxy, minor)


def _write_proxy(draft: Draft, proxy: Proxy, minor: int) -> None:
    place = environment(draft.config, minor)
    variables = proxy.variables
    for holder in (ENVIRONMENT_PLACES[0], place):
        # In either case: Go reads the upper-case name first, so a stale one would win.
        if present := holder.read(draft.config):
            others = {
                name: value for name, value in present.items() if name.lower() not in variables
            }
            draft.write(holder, others or None)
    _extend(draft, place, variables)


def _write_mirror(draft: Draft, host: str, urls: list[str], minor: int) -> None:
    moved = MovedSettings(Identity("RegistryMirrorConfig", host), (MIRRORS / host,))
    place = moved.choose(draft.config, minor, (MIRRORS / host, Place(moved.document)))
    # Talos appends /v2 to a mirror's path unless it is told that the path is complete.
    complete = [urlsplit(url).path.startswith("/v2/") for url in urls]
    if not urls:
        draft.config.pop(moved.document, None)
        draft.write(MIRRORS / host, None)
    elif place.document == moved.document:
        endpoints = [
            {"url": url, **({"overridePath": True} if whole else {})}
            for url, whole in zip(urls, complete, strict=True)
        ]
        draft.write(place / "endpoints", endpoints)
    elif len(set(complete)) > 1:
        raise ConfigError(
            f"mirrors of {host} differ in their paths", "give either every URL a /v2/ path, or none"
        )
    else:
        draft.write(place / "overridePath", complete[0] or None)
        draft.write(place / "endpoints", urls)


def write_registry_ca(draft: Draft, host: str, pem: str, minor: int) -> None:
    old = REGISTRIES / host / "tls"
    moved = MovedSettings(Identity("RegistryTLSConfig", host), (old,))
    place = moved.choose(draft.config, minor, (old, Place(moved.document)))
    draft.write(place / "ca", base64.b64encode(pem.encode()).decode() if place == old else pem)


def _write_modules(draft: Draft, modules: list[KernelModule], minor: int) -> None:
    ours = {kernel_name(module.name) for module in modules}
    others = [
        m for m in _items(draft.config, _MODULES) if kernel_name(str(m.get("name"))) not in ours
    ]
    if minor < schema.FIRST_MINOR[_MODULE_KIND]:
        draft.write(_MODULES, [*others, *(module.canonical() for module in modules)])
        return
    draft.write(_MODULES, others or None)
    for module in modules:
        identity = Identity(_MODULE_KIND, module.name)
        draft.write(Place(identity, ("parameters",)), module.parameters)


def _write_files(draft: Draft, files: list[NodeFile], minor: int) -> None:
    theirs, ours = _items(draft.config, FILES), {file.path for file in files}
    entries = [item for item in theirs if str(item.get("path")) not in ours]
    # A file that the base overwrites exists in the OS image, so it can be overwritten again.
    existing = {str(item.get("path")) for item in theirs if item.get("op") != "create"}
    for file in files:
        content, mode = _text_of(file), int(file.mode, 8)
        if minor >= 14 and schema.is_user_etc_file(file.path):
            document = Place(Identity("EtcFileConfig", file.path.removeprefix("/etc/")))
            draft.write(document / "contents", content)
            draft.write(document / "mode", mode)
        else:
            overwrites = file.path in existing and not schema.is_creatable(file.path)
            op = "overwrite" if overwrites else "create"
            entries.append({"path": file.path, "op": op, "permissions": mode, "content": content})
    draft.write(FILES, entries or None)


def _text_of(file: NodeFile) -> str:
    if file.absent or {file.owner, file.group} - {None, 0, "root"}:
        field = "absent" if file.absent else "an owner or group other than root"
        fix = "move it to a layer that does not reach this pool"
        raise ConfigError(f"file {file.path}: Talos cannot honour {field}", fix)
    try:
        return file.data.decode()
    except UnicodeDecodeError:
        raise ConfigError(f"file {file.path}: Talos takes only UTF-8 text", "remove it") from None


def _write_pods(draft: Draft, pods: list[Json], minor: int) -> None:
    ours = {pod_name(pod): pod for pod in pods}
    others = [item for item in _items(draft.config, PODS) if pod_name(item) not in ours]
    if minor < 14:
        draft.write(PODS, [*others, *pods])
        return
    draft.write(PODS, others or None)
    for identity, body in list(draft.config.items()):
        if identity.kind == _POD_KIND and pod_name(body.get("pod")) in ours:
            del draft.config[identity]
    for (namespace, name), pod in ours.items():
        draft.write(Place(Identity(_POD_KIND, f"{name}.{namespace}"), ("pod",)), pod)


def lost_items(config: Config, settings: NodeConfig) -> list[ConfigError]:
    """Finds the layers' files, modules and static pods that the config has in neither place."""
    files = [path for _, path in select(config, FILES / "[]" / "path")]
    files += (f"/etc/{name}" for kind, name in config if kind == "EtcFileConfig")
    modules = [kernel_name(str(name)) for _, name in select(config, _MODULES / "[]" / "name")]
    modules += (kernel_name(name) for kind, name in config if kind == _MODULE_KIND)
    pods = [pod_name(pod) for _, pod in select(config, PODS / "[]")]
    pods += (pod_name(body.get("pod")) for one, body in config.items() if one.kind == _POD_KIND)
    lost = {
        "files": {file.path for file in settings.files} - set(map(str, files)),
        "kernelModules": {kernel_name(one.name) for one in settings.kernel_modules} - {*modules},
        "staticPods": map("/".join, {*map(pod_name, settings.static_pods)} - {*pods}),
    }
    fix = "move it from the layer into the list that the patches set, or remove it"
    return [
        ConfigError(f"a layer has {field}[{name}], and a patch deletes it", fix)
        for field, names in lost.items()
        for name in sorted(names)
    ]


def pod_name(pod: Any) -> tuple[str, str]:
    metadata = pod.get("metadata") if isinstance(pod, dict) else None
    if not isinstance(metadata, dict):
        return "default", ""
    return str(metadata.get("namespace") or "default"), str(metadata.get("name") or "")


def _items(config: Config, place: Place) -> list[Json]:
    items = place.read(config) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ConfigError(f"{place} must be a list of mappings", "correct the join config")
    return items
