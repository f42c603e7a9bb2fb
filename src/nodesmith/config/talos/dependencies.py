"""What a Talos worker dials for its config, with the defaults of Talos 1.11 to 1.14."""

from collections.abc import Iterator

from nodesmith.api.talos import minor_of
from nodesmith.config.dependencies import Dependency, Purpose, at_url, of_mirrors, of_pods, pulled
from nodesmith.config.talos import spelling
from nodesmith.config.talos.documents import LEGACY, Config, Place, is_on, legacy, select
from nodesmith.config.talos.registries import mirror_urls
from nodesmith.config.talos.versions import KUBELET

_PAUSE = {11: "3.10", 12: "3.10", 13: "3.10.1", 14: "3.10.2"}
_TIME_SERVER = "time.cloudflare.com"
_DISCOVERY = "https://discovery.talos.dev/"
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
    ("VolumeConfig", "encryption.keys.[].kms.endpoint", "service", _PATCH),
    ("UserVolumeConfig", "encryption.keys.[].kms.endpoint", "service", _PATCH),
    ("SideroLinkConfig", "apiUrl", "service", _PATCH),
    ("EventSinkConfig", "endpoint", "service", _PATCH),
    ("KmsgLogConfig", "url", "service", _PATCH),
    ("DiscoveryServiceConfig", "endpoint", "service", _PATCH),
)


def of_talos(
    config: Config, talos_version: str, kubernetes_version: str, *, discovers: bool
) -> Iterator[Dependency]:
    """`discovers` says what holds where the config, which may be only patches, is silent."""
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
    enabled = legacy("cluster.discovery.enabled").read(config)
    service = legacy("cluster.discovery.registries.service")
    if is_on(discovers if enabled is None else enabled) and not is_on(
        (service / "disabled").read(config)
    ):
        url = str((service / "endpoint").read(config) or _DISCOVERY)
        yield at_url("service", url, f"{service}.disabled, or its endpoint, in {_PATCH}")


def of_config(config: Config) -> Iterator[Dependency]:
    """Lists only what the config names, and none of Talos's defaults."""
    mirrors = mirror_urls(config)
    yield from of_mirrors(mirrors)
    yield from _of_pods_and_services(config, mirrors, _PATCH)
    yield from (at_url("time", server, "timeServers") for server in _time_servers(config, []))


def _of_pods_and_services(
    config: Config, mirrors: dict[str, list[str]], api_field: str
) -> Iterator[Dependency]:
    """`api_field` is where this sort of pool sets the API server's address."""
    yield from of_pods((pod for _, pod in select(config, spelling.PODS / "[]")), mirrors)
    pods = (body.get("pod") for each, body in config.items() if each.kind == "KubeStaticPodConfig")
    yield from of_pods(filter(None, pods), mirrors)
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
    documents = [each for each in config if each.kind == kind] if kind else [LEGACY]
    places = (Place(document, tuple(path.split("."))) for document in documents)
    found = (value for place in places for _, value in select(config, place))
    return [str(value) for value in found if not isinstance(value, dict | list)]
