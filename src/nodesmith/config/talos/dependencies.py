"""What a Talos worker dials for its config, with the defaults of Talos 1.11 to 1.14."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nodesmith.api.revision import NodeConfig
from nodesmith.api.talos import minor_of
from nodesmith.config.dependencies import Dependency, Purpose, at_url, of_mirrors, of_pods, pulled
from nodesmith.config.talos import generated, spelling
from nodesmith.config.talos.documents import Config, Place, is_on, legacy, select
from nodesmith.config.talos.masking import sensitive_values
from nodesmith.config.talos.merge import apply_patches
from nodesmith.config.talos.registries import mirror_urls
from nodesmith.config.talos.render import parsed_patches
from nodesmith.config.talos.versions import KUBELET, PROGRAMS
from nodesmith.formats.redact import MASK, redact_url

_PAUSE = {11: "3.10", 12: "3.10", 13: "3.10.1", 14: "3.10.2"}
_TIME_SERVER = "time.cloudflare.com"
_DISCOVERY = "https://discovery.talos.dev/"
_DISCOVERY_ENABLED = legacy("cluster.discovery.enabled")
_DISCOVERY_SERVICE = legacy("cluster.discovery.registries.service")
_PATCH = "talosPatches"

# By kind, where "" is the v1alpha1 document.
_DIALLED: tuple[tuple[str, str, Purpose, str], ...] = (
    ("", "machine.network.nameservers.[]", "dns", "nameservers"),
    ("ResolverConfig", "nameservers.[].address", "dns", "nameservers"),
    *(
        (kind, f"{holder}.{spelt}", "proxy", "proxy")
        for kind, holder in (("", "machine.env"), ("EnvironmentConfig", "variables"))
        for name in ("http_proxy", "https_proxy")
        for spelt in (name, name.upper())
    ),
    ("", "cluster.controlPlane.endpoint", "api", ""),
    ("KubeClusterConfig", "endpoint", "api", ""),
    ("", "machine.logging.destinations.[].endpoint", "service", _PATCH),
    ("", "machine.systemDiskEncryption.*.keys.[].kms.endpoint", "service", _PATCH),
    *(
        (f"{use}VolumeConfig", "encryption.keys.[].kms.endpoint", "service", _PATCH)
        for use in ("", "User", "Raw", "Swap")
    ),
    ("", "machine.network.interfaces.[].wireguard.peers.[].endpoint", "service", _PATCH),
    ("WireguardConfig", "peers.[].endpoint", "service", _PATCH),
    ("TCPProbeConfig", "endpoint", "service", _PATCH),
    ("HTTPProbeConfig", "url", "service", _PATCH),
    ("SideroLinkConfig", "apiUrl", "service", _PATCH),
    ("EventSinkConfig", "endpoint", "service", _PATCH),
    ("KmsgLogConfig", "url", "service", _PATCH),
    ("DiscoveryServiceConfig", "endpoint", "service", _PATCH),
)
# A worker's config may hold these too, but only a control plane acts on them.
_MANIFESTS = (
    ("", "cluster.extraManifests.[]"),
    ("", "cluster.network.cni.urls.[]"),
    ("", "cluster.externalCloudProvider.manifests.[]"),
    ("KubeExternalManifestConfig", "url"),
)
_OTHER_IMAGES = (
    ("", "cluster.etcd.image"),
    ("", "cluster.coreDNS.image"),
    ("KubeCoreDNSConfig", "image"),
)


def of_talos(config: Config, talos_version: str, kubernetes_version: str) -> Iterator[Dependency]:
    minor = minor_of(talos_version)
    mirrors = mirror_urls(config)
    yield from of_mirrors(mirrors)
    for image in (
        spelling.kubelet_image(config, minor) or f"{KUBELET.repository}:{kubernetes_version}",
        f"registry.k8s.io/pause:{_PAUSE[minor]}",
        spelling.installer_image(config),
    ):
        yield from pulled(str(image), mirrors) if image else ()
    yield from _of_pods_and_services(config, mirrors, "spec.talos.join")
    yield from (
        at_url("time", server, "timeServers") for server in _time_servers(config, [_TIME_SERVER])
    )
    if is_on(_DISCOVERY_ENABLED.read(config)):
        yield from _old_discovery(config, _DISCOVERY)


def default_discovery(config: Config, settings: NodeConfig, minor: int) -> Iterator[Dependency]:
    """The discovery that an unseen base turns on, as far as the patches leave it so."""
    base = generated.with_other_documents({}, minor)
    if generated.DISCOVERY not in base or legacy("cluster.discovery").read(config):
        yield from _old_discovery(config, _DISCOVERY)
        return
    left = apply_patches(base, parsed_patches(settings), minor, partial=True).get(
        generated.DISCOVERY
    )
    if left and "endpoint" not in left:
        yield at_url("service", _DISCOVERY, f"endpoint of {generated.DISCOVERY} in {_PATCH}")


def _old_discovery(config: Config, default: str = "") -> Iterator[Dependency]:
    enabled, disabled = _DISCOVERY_ENABLED.read(config), _DISCOVERY_SERVICE / "disabled"
    url = (_DISCOVERY_SERVICE / "endpoint").read(config) or default
    if url and (enabled is None or is_on(enabled)) and not is_on(disabled.read(config)):
        yield at_url("service", str(url), f"{disabled}, or its endpoint, in {_PATCH}")


def of_config(config: Config) -> Iterator[Dependency]:
    """Lists only what the config names, and none of Talos's defaults, for a machine of any role."""
    mirrors = mirror_urls(config)
    yield from of_mirrors(mirrors)
    yield from _of_pods_and_services(config, mirrors, _PATCH)
    yield from (at_url("time", server, "timeServers") for server in _time_servers(config, []))
    yield from _old_discovery(config)
    images = [program.image(config) for program in PROGRAMS.values()]
    images += (image for kind, path in _OTHER_IMAGES for image in _texts(config, kind, path))
    for image in filter(None, images):
        yield from pulled(image, mirrors)
    for kind, path in _MANIFESTS:
        yield from (at_url("download", url, _PATCH) for url in _texts(config, kind, path))


def without_private_paths(found: Iterable[Dependency], settings: NodeConfig) -> list[Dependency]:
    """Shows only the host of a URL from a patch in a Secret, since its path may be a token."""
    private = {redact_url(value) for value in sensitive_values(settings) if "://" in value}
    return [
        replace(one, reference=re.sub(r"(?s)(://[^/]*/).+", rf"\1{MASK}", one.reference))
        if one.reference in private
        else one
        for one in found
    ]


def _of_pods_and_services(
    config: Config, mirrors: dict[str, list[str]], api_field: str
) -> Iterator[Dependency]:
    """`api_field` is where this sort of pool sets the API server's address."""
    yield from of_pods((pod for _, pod in select(config, spelling.PODS / "[]")), mirrors)
    pods = (body.get("pod") for each, body in config.items() if each.kind == "KubeStaticPodConfig")
    yield from of_pods(filter(None, pods), mirrors)
    for image in _texts(config, "ContainerConfig", "image"):
        yield from pulled(image, mirrors)
    for kind, path, purpose, field in _DIALLED:
        yield from (at_url(purpose, url, field or api_field) for url in _texts(config, kind, path))


def _time_servers(config: Config, default: list[str]) -> list[str]:
    is_off = any(map(is_on, _texts(config, "", "machine.time.disabled")))
    if is_off or not all(map(is_on, _texts(config, "TimeSyncConfig", "enabled"))):
        return []
    servers = _texts(config, "", "machine.time.servers.[]")
    servers += _texts(config, "TimeSyncConfig", "ntp.servers.[]")
    servers += _texts(config, "TimeSyncConfig", "ptp.devices.[]")
    return [name for name in servers or default if not name.startswith("/")]  # not devices


def _texts(config: Config, kind: str, path: str) -> list[str]:
    places = (Place(each, tuple(path.split("."))) for each in config if each.kind == kind)
    found = (value for place in places for _, value in select(config, place))
    return [str(value) for value in found if not isinstance(value, dict | list)]
