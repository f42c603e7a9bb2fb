"""What Talos would load without complaint and then fail on, or ignore, on the node.

The worst of what `talosctl validate` catches is here too, because talosctl may be absent.
"""

import base64
import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from urllib.parse import urlsplit

from nodesmith.api.kinds import Json
from nodesmith.api.kubernetes_types import KUBELET_CONFIG, mistakes
from nodesmith.api.reasons import Fault
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import schema, spelling
from nodesmith.config.talos.conflicts import conflicts
from nodesmith.config.talos.documents import Config, Identity, Place, is_on, legacy, select
from nodesmith.config.talos.registries import endpoint_host, hosts_with_tls, mirrors_of
from nodesmith.config.talos.versions import is_control_plane
from nodesmith.formats.redact import MASK
from nodesmith.trust.certificates import parse_bundle

_NAME = r"[A-Za-z0-9_][-A-Za-z0-9_]{0,62}(\.[A-Za-z0-9_][-A-Za-z0-9_]{0,62})*\.?"
_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_PROTECTED_KUBELET_FIELDS = frozenset(
    """apiVersion authentication authorization cgroupRoot kind kubeletCgroups port resolvConf
    protectKernelDefaults rotateCertificates seccompDefault staticPodPath systemCgroups""".split()  # noqa: SIM905
)
_PROTECTED_KUBELET_ARGUMENTS = frozenset(
    """bootstrap-kubeconfig cert-dir config container-runtime container-runtime-endpoint
    kubeconfig""".split()  # noqa: SIM905
)
# Under kubernetes.io and k8s.io, the API server lets a worker set only these on its own Node.
_RESERVED_LABEL = re.compile(r"([^/]*\.)?(kubernetes|k8s)\.io/")
_KUBELET_LABEL = re.compile(
    r"([^/]*\.)?(kubelet|node)\.kubernetes\.io/.*"
    r"|(beta\.)?kubernetes\.io/(hostname|os|arch|instance-type)"
    r"|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)

Test = Callable[[str], object]


def _parses(parse: Callable[[str], object]) -> Test:
    @lru_cache(maxsize=4096)
    def test(text: str) -> bool:
        try:
            parse(text)
        except (ValueError, Fault):
            return False
        return True

    return test


_is_address = _parses(ipaddress.ip_address)
_is_subnet = _parses(lambda text: ipaddress.ip_network(text, strict=False))
_is_pem = _parses(lambda text: parse_bundle(text, "config"))
_is_encoded_pem = _parses(lambda text: parse_bundle(base64.b64decode(text), "config"))
_is_name = re.compile(_NAME).fullmatch
_has_host = _parses(lambda text: urlsplit(text).port)
_is_token = re.compile(r"[^\s.]+\.[^\s.]+").fullmatch


def _is_one_of(*allowed: str) -> Test:
    return lambda text: text in allowed


def _is_url(text: str) -> object:
    return re.fullmatch(r"https?://[^\s/]+(/\S*)?", text) and _has_host(text)


def _is_host(text: str) -> object:
    return _is_name(text) or _is_address(text)


def _is_san(text: str) -> object:
    return _is_host(text.removeprefix("*."))


def _is_time_server(text: str) -> object:
    return _is_host(re.sub(r":[0-9]+$", "", text)) or _is_host(text) or text.startswith("/dev/ptp")


_is_label_value = re.compile(f"({_LABEL})?").fullmatch
_is_taint = re.compile(f"(({_LABEL})?:)?(NoSchedule|PreferNoSchedule|NoExecute)").fullmatch

_LABEL_VALUE = "up to 63 letters, digits and -_., with none of those signs at either end"
_TAINT = "[VALUE:]EFFECT, with NoSchedule, PreferNoSchedule or NoExecute"
_PEM = "PEM certificates"
_ENCODED_PEM = "the base64 of PEM certificates"
# By kind. In a path, `*` is every value of a map, and `[]` every item of a list.
_VALUES: dict[str, tuple[tuple[str, Test, str], ...]] = {
    "": (
        ("version", _is_one_of("v1alpha1"), "v1alpha1"),
        ("machine.type", _is_one_of("worker", "join"), "worker: a pool holds workers"),
        ("machine.ca.crt", _is_encoded_pem, _ENCODED_PEM),
        ("machine.ca.key", _is_one_of(""), "empty: use worker.yaml, not controlplane.yaml"),
        ("machine.certSANs.[]", _is_san, "a DNS name or an IP address"),
        ("machine.network.nameservers.[]", _is_address, "an IP address"),
        ("machine.network.searchDomains.[]", _is_name, "a DNS name"),
        ("machine.network.extraHostEntries.[].ip", _is_address, "an IP address"),
        ("machine.network.extraHostEntries.[].aliases.[]", _is_name, "a DNS name"),
        ("machine.nodeLabels.*", _is_label_value, _LABEL_VALUE),
        ("machine.nodeTaints.*", _is_taint, _TAINT),
        ("machine.registries.mirrors.*.endpoints.[]", _is_url, "an http or https URL"),
        ("machine.registries.config.*.tls.ca", _is_encoded_pem, _ENCODED_PEM),
        ("machine.time.servers.[]", _is_time_server, "a DNS name or an IP address"),
        ("cluster.token", _is_token, "a bootstrap token, as ID.SECRET"),
        ("cluster.ca.crt", _is_encoded_pem, _ENCODED_PEM),
        ("cluster.ca.key", _is_one_of(""), "empty: use worker.yaml, not controlplane.yaml"),
        ("cluster.controlPlane.endpoint", _is_url, "an https URL"),
        ("cluster.network.dnsDomain", _is_name, "a DNS name"),
        ("cluster.network.podSubnets.[]", _is_subnet, "a CIDR range"),
        ("cluster.network.serviceSubnets.[]", _is_subnet, "a CIDR range"),
    ),
    "KubeClusterConfig": (("endpoint", _is_url, "an https URL"),),
    "KubeNodeConfig": (
        ("labels.*", _is_label_value, _LABEL_VALUE),
        ("taints.*", _is_taint, _TAINT),
    ),
    "KubeNetworkConfig": (
        ("podSubnets.[]", _is_subnet, "a CIDR range"),
        ("serviceSubnets.[]", _is_subnet, "a CIDR range"),
    ),
    "RegistryMirrorConfig": (("endpoints.[].url", _is_url, "an http or https URL"),),
    "RegistryTLSConfig": (("ca", _is_pem, f"{_PEM}, not their base64"),),
    "ResolverConfig": (
        ("nameservers.[].address", _is_address, "an IP address"),
        ("searchDomains.domains.[]", _is_name, "a DNS name"),
    ),
    "TimeSyncConfig": (("ntp.servers.[]", _is_time_server, "a DNS name or an IP address"),),
    "TrustedRootsConfig": (("certificates", _is_pem, _PEM),),
}


def _is_settable_label(key: str) -> bool:
    return not _RESERVED_LABEL.match(key) or bool(_KUBELET_LABEL.fullmatch(key))


def _both(old: str, kind: str, new: str) -> tuple[Place, Place]:
    return legacy(old), Place(Identity(kind), (new,))


_LABELS = _both("machine.nodeLabels", "KubeNodeConfig", "labels")
_ARGUMENTS = _both("machine.kubelet.extraArgs", "KubeletConfig", "extraArgs")
_KUBELET_CONFIG = _both("machine.kubelet.extraConfig", "KubeletConfig", "config")
_KEYS: tuple[tuple[tuple[Place, Place], Test, str, str], ...] = (
    (
        _both("machine.sysctls", "SysctlConfig", "params"),
        re.compile(r"[a-z][a-z0-9_]*([./][-\w]+)+").fullmatch,
        "is not a sysctl",
        "write a name such as vm.swappiness",
    ),
    (
        _both("machine.env", "EnvironmentConfig", "variables"),
        re.compile(r"[A-Za-z_]\w*").fullmatch,
        "is not a variable's name",
        "use letters, digits and _",
    ),
    (
        _KUBELET_CONFIG,
        lambda key: key not in _PROTECTED_KUBELET_FIELDS,
        "is set by Talos itself",
        "remove it",
    ),
    (
        _ARGUMENTS,
        lambda key: key not in _PROTECTED_KUBELET_ARGUMENTS and not key.startswith("-"),
        "would stop the kubelet",
        "remove it, or its leading dashes",
    ),
    (
        _LABELS,
        re.compile(rf"([a-z0-9.-]+/)?{_LABEL}").fullmatch,
        "is not a label's key",
        "rename it",
    ),
    (
        _LABELS,
        _is_settable_label,
        "is a label that a worker may not give itself",
        "set it with kubectl, or for a VM's role use spec.talos.machine.roles",
    ),
)
_REQUIRED = (
    (legacy("version"), ""),
    (legacy("machine.type"), ""),
    (legacy("machine.token"), ""),
    (legacy("machine.ca.crt"), ""),
    (legacy("cluster.token"), ""),
    (legacy("cluster.ca.crt"), "KubeAPIServerCAConfig"),
    (legacy("cluster.controlPlane.endpoint"), "KubeClusterConfig"),
)


def _is_off(value: object) -> bool:
    return str(value).lower() == "false"


# The KubeVirt provider looks for a Node with the name of its Machine, which is the VM's hostname.
_HIDING_THE_NODE: tuple[tuple[Iterable[Place], Callable[[object], bool]], ...] = (
    (_both("machine.network.hostname", "HostnameConfig", "hostname"), bool),
    (
        _both("machine.kubelet.skipNodeRegistration", "KubeNodeConfig", "skipNodeRegistration"),
        is_on,
    ),
    # KubeVirt's DHCP gives the VM its pod's domain.
    (_both("machine.kubelet.registerWithFQDN", "KubeNodeConfig", "registerWithFQDN"), is_on),
    ([place / "hostname-override" for place in _ARGUMENTS], bool),
    ([place / "register-node" for place in _ARGUMENTS], _is_off),
    ([place / "registerNode" for place in _KUBELET_CONFIG], _is_off),
)


def problems(config: Config, *, whole: bool, generated: bool) -> Iterator[ConfigError]:
    """Each problem. A config that is not `whole` lacks its base, which may be `generated`."""
    if whole:
        for place, kind in _REQUIRED:
            if not place.read(config) and not (kind and Identity(kind) in config):
                yield ConfigError(
                    f"{place} is missing, so no machine could join", "use a whole worker config"
                )
    yield from _value_problems(config)
    yield from _registration_problems(config)
    yield from _other_problems(config, strict=True)
    yield from conflicts(config, whole=whole) if whole or generated else ()


def problems_in_place(config: Config, *, whole: bool) -> Iterator[ConfigError]:
    """Each problem for a machine that has its Node already, and may be a control plane."""
    yield from _value_problems(config)
    yield from _other_problems(config, strict=whole)
    # Which of two places a setting goes to depends on the base.
    yield from conflicts(config, whole=True) if whole else ()


def _value_problems(config: Config) -> Iterator[ConfigError]:
    for identity in config:
        for place, test, wanted in _value_rules(identity):
            for at, value in select(config, place):
                if isinstance(value, (dict, list)) or not test(str(value)):
                    yield ConfigError(f"{at} is not valid", f"it must be {wanted}")


@lru_cache(maxsize=256)
def _value_rules(identity: Identity) -> list[tuple[Place, Test, str]]:
    rules = _VALUES.get(identity.kind, ())
    return [(Place(identity, legacy(path).path), test, wanted) for path, test, wanted in rules]


def _other_problems(config: Config, *, strict: bool) -> Iterator[ConfigError]:
    """Unless `strict`, an unseen base may be a control plane's, and may overwrite any file."""
    yield from _plain_mirrors_with_tls(config)
    yield from _key_problems(config, worker=strict and not is_control_plane(config))
    yield from _file_problems(config, creates=strict)
    yield from _pod_problems(config)


def _registration_problems(config: Config) -> Iterator[ConfigError]:
    for places, hides in _HIDING_THE_NODE:
        for place in places:
            if hides(place.read(config)):
                yield ConfigError(
                    f"with {place}, no Node would register under its Machine's name", "remove it"
                )
    for place in (place / "node-labels" for place in _ARGUMENTS):
        given = place.read(config) or []
        pairs = ",".join(map(str, given) if isinstance(given, list) else [str(given)]).split(",")
        if not all(_is_settable_label(pair.partition("=")[0].strip()) for pair in pairs):
            yield ConfigError(
                f"{place} has a label that a worker may not give itself, so the kubelet would "
                "not start",
                "for a role, use spec.talos.machine.roles",
            )


def _plain_mirrors_with_tls(config: Config) -> Iterator[ConfigError]:
    with_tls = hosts_with_tls(config)
    for mirror in mirrors_of(config).values():
        for url in (endpoint.url for endpoint in mirror.endpoints):
            if url.startswith("http://") and (host := endpoint_host(url)) in with_tls:
                other = "" if re.search(r":[0-9]+$", host) else f" or http://{host}:80"
                yield ConfigError(
                    f"{host} has a CA or other TLS settings, so Talos refuses every pull through "
                    f"its http:// endpoint in {mirror.place}",
                    f"write https://{host}{other}, or take it out of trust.registries",
                )


def resolver_problems(config: Config, talos_version: str) -> Iterator[ConfigError]:
    """Talos 1.13.0 lets a config's empty list of nameservers replace those from DHCP."""
    servers, domains = (
        any(place.read(config) for place in places)
        for places in (spelling.NAMESERVERS, spelling.SEARCH_DOMAINS)
    )
    if domains and not servers and talos_version.partition("-")[0] == "v1.13.0":
        yield ConfigError(
            f"with searchDomains and no nameservers, Talos {talos_version} has no DNS server",
            "set nameservers too, or use Talos v1.13.1 or later",
        )


def kubelet_problems(config: Config, of_layers: Json) -> Iterator[ConfigError]:
    """Talos decodes these strictly. The layers' own keys are checked already, or let through."""
    allowed = set(_keys_in(of_layers))
    for place in _KUBELET_CONFIG:
        for text in mistakes(place.read(config), KUBELET_CONFIG, (str(place),), allowed):
            yield ConfigError(
                f"Talos would not start the kubelet, as {text}",
                "for allowUnknownKeys to apply, the key must be in a layer's kubelet.config",
            )


def _keys_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys_in(item)


def _key_problems(config: Config, *, worker: bool) -> Iterator[ConfigError]:
    for places, test, seen, fix in _KEYS:
        for place in places:
            entries = place.read(config)
            for key in entries if isinstance(entries, dict) else ():
                if not test(key) and (worker or test is not _is_settable_label):
                    # With no space after its colon, a value becomes part of the key.
                    shown = re.sub(r"(?s)([:=]).+", rf"\1{MASK}", key)
                    yield ConfigError(f"{shown!r} in {place} {seen}", fix)


def _file_problems(config: Config, *, creates: bool) -> Iterator[ConfigError]:
    for at, file in select(config, spelling.FILES / "[]"):
        path = file.get("path") if isinstance(file, dict) else None
        if not isinstance(path, str) or not path.startswith("/") or "/../" in path:
            yield ConfigError(f"{at} needs an absolute path", "write one without `..`")
        elif file.get("op") not in ("create", "append", "overwrite"):
            yield ConfigError(
                f"file {path} has no valid op", "op must be create, append or overwrite"
            )
        elif creates and file["op"] == "create" and not schema.is_creatable(path):
            also = ", or use Talos 1.14" if schema.is_user_etc_file(path) else ""
            yield ConfigError(
                f"file {path}: creating it would fail the boot", f"move it under /var{also}"
            )
        elif type(mode := file.get("permissions", 0)) is not int or not 0 <= mode <= 0o777:
            yield ConfigError(
                f"file {path} has no valid mode",
                "permissions must be unquoted octal up to 0o777, such as 0o644",
            )


def _pod_problems(config: Config) -> Iterator[ConfigError]:
    pods = [pod for _, pod in select(config, spelling.PODS / "[]")]
    pods += [body.get("pod") for each, body in config.items() if each.kind == "KubeStaticPodConfig"]
    seen = set()
    for namespace, name in map(spelling.pod_name, pods):
        if not name:
            yield ConfigError("a static pod needs metadata.name", "add one")
        elif (namespace, name) in seen:
            yield ConfigError(f"the static pod {namespace}/{name} is set twice", "keep one")
        seen.add((namespace, name))
