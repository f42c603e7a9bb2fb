"""The control plane's pods, from the merged settings and the node's name."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from nodesmith.api.controlplane import (
    COMPONENT_NAMES,
    ETCD_METRICS_PORT,
    SYSTEM_NAMESPACE,
    Component,
    ControlPlane,
    ExtraVolume,
)
from nodesmith.api.kinds import Json
from nodesmith.api.talos import minor_of
from nodesmith.config.controlplane import flags
from nodesmith.config.controlplane.flags import LOOPBACK, Flags
from nodesmith.config.errors import ConfigError

# Naming one more must not silently turn off those that keep the cluster safe.
_ADDITIVE = ("enable-admission-plugins",)


@dataclass(frozen=True)
class _Defaults:
    cpu: str
    memory: str
    live: str
    ready: str


_DEFAULTS = {
    # A member without quorum, or with a full disk, is not helped by a restart.
    "etcd": _Defaults("100m", "100Mi", "/health?exclude=NOSPACE&serializable=true", "/health"),
    "kube-apiserver": _Defaults("250m", "512Mi", "/livez?exclude=etcd", "/readyz"),
    "kube-controller-manager": _Defaults("200m", "256Mi", "/healthz", "/healthz"),
    "kube-scheduler": _Defaults("100m", "64Mi", "/livez", "/readyz"),
}


def control_plane_pods(plane: ControlPlane, nodename: str) -> list[Json]:
    """The pods of one node, in the order in which they change."""
    components: dict[str, tuple[Component, Flags]] = {}
    if not plane.require_complete().etcd.endpoints:
        data = ExtraVolume(path=plane.etcd.data_directory, writable=True)
        etcd = plane.etcd.model_copy(update={"extra_volumes": [*plane.etcd.extra_volumes, data]})
        components["etcd"] = etcd, flags.etcd(plane, nodename)
    components |= {
        "kube-apiserver": (plane.api_server, flags.api_server(plane)),
        "kube-controller-manager": (plane.controller_manager, flags.controller_manager(plane)),
        "kube-scheduler": (plane.scheduler, flags.scheduler(plane)),
    }
    return [_pod(plane, name, *parts) for name, parts in components.items()]


def image_of(plane: ControlPlane, name: str) -> str:
    components = plane.etcd, plane.api_server, plane.controller_manager, plane.scheduler
    tag = plane.etcd.version if name == "etcd" else plane.kubernetes_version
    return components[COMPONENT_NAMES.index(name)].image or f"{plane.image_repository}/{name}:{tag}"


def _pod(plane: ControlPlane, name: str, component: Component, own: Flags) -> Json:
    arguments = _arguments(own, component)
    defaults = _DEFAULTS[name]
    if (
        name == "kube-scheduler" and minor_of(str(plane.kubernetes_version)) < 31
    ):  # it has no other endpoint yet
        defaults = replace(defaults, live="/healthz", ready="/healthz")
    volumes, mounts = _volumes(own, arguments, component)
    _require_startable(arguments, mounts)
    endpoint = _probe_endpoint(name, arguments)
    # The API server's binary carries this capability, and cannot be executed without it.
    capabilities = {"add": ["NET_BIND_SERVICE"]} if name == "kube-apiserver" else {}
    container = {
        "name": name,
        "image": image_of(plane, name),
        "command": [
            name,
            *(f"--{flag}={value}" for flag in sorted(arguments) for value in arguments[flag]),
        ],
        "env": [{"name": "NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "resources": {"requests": {"cpu": defaults.cpu, "memory": defaults.memory}},
        "startupProbe": _probe(endpoint, defaults.live, period=2, failures=120),
        "livenessProbe": _probe(endpoint, defaults.live, period=10, failures=8),
        "readinessProbe": _probe(endpoint, defaults.ready, period=1, failures=3),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], **capabilities},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": SYSTEM_NAMESPACE,
            "labels": {"component": name, "tier": "control-plane"},
        },
        "spec": {
            "hostNetwork": True,
            "priorityClassName": "system-node-critical",
            "priority": 2000001000,
            # Root owns the keys, but it is left with no capabilities.
            "securityContext": {"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": volumes,
        },
    }


def _arguments(own: Flags, component: Component) -> dict[str, list[str]]:
    arguments = {flag: [str(value)] for flag, value in own.items()}
    for flag, given in component.extra_args.items():
        # The kubelet would expand $(NAME), and halve $$.
        values = [
            text.replace("$", "$$") for text in ([given] if isinstance(given, str) else given)
        ]
        if flag in _ADDITIVE and values:
            items = ",".join([*arguments.get(flag, []), *values]).split(",")
            values = [",".join(dict.fromkeys(filter(None, items)))]
        arguments[flag] = values
    # The API server refuses to start with both.
    if (
        _last(arguments, "authorization-config")
        and "authorization-mode" not in component.extra_args
    ):
        arguments["authorization-mode"] = []
    return arguments


def _last(arguments: dict[str, list[str]], flag: str) -> str:
    return (arguments.get(flag) or [""])[-1]


def _volumes(
    own: Flags, arguments: dict[str, list[str]], component: Component
) -> tuple[list[Json], list[Json]]:
    # A replaced file flag still names a file, so that one is mounted instead.
    files = {
        path
        for flag, value in own.items()
        if isinstance(value, PurePosixPath)
        for path in arguments[flag]
        if path.startswith("/")
    }
    extra = {volume.path: volume for volume in component.extra_volumes if volume.path not in files}
    # The kubelet refuses a pod with two mounts at one path.
    volumes: list[Json] = [] if "/tmp" in extra else [{"name": "tmp", "emptyDir": {}}]
    mounts: list[Json] = [] if "/tmp" in extra else [{"name": "tmp", "mountPath": "/tmp"}]

    def mount(name: str, path: str, *, read_only: bool, **source: str) -> None:
        volumes.append({"name": name, "hostPath": {"path": path, **source}})
        mounts.append({"name": name, "mountPath": path, "readOnly": read_only})

    for number, path in enumerate(sorted(files)):
        mount(f"pki-{number}", path, read_only=True, type="File")
    for number, (path, volume) in enumerate(sorted(extra.items())):
        source = {"type": "DirectoryOrCreate"} if volume.writable else {}
        mount(f"extra-{number}", path, read_only=not volume.writable, **source)
    return volumes, mounts


def _require_startable(arguments: dict[str, list[str]], mounts: list[Json]) -> None:
    """Refuses what a component cannot start with, as a directory root has no trial to find it."""
    families = [":" in part for part in _last(arguments, "service-cluster-ip-range").split(",")]
    if len(families) > len(set(families)):
        raise ConfigError(
            "controlPlane.serviceSubnet has two ranges of one address family",
            "give one range, or one IPv4 and one IPv6",
        )
    if _last(arguments, "allocate-node-cidrs") == "true":
        _require_room_for_a_node(arguments)
    peers = [peer.partition("=")[2] for peer in _last(arguments, "initial-cluster").split(",")]
    if len(peers) > len(set(peers)):
        raise ConfigError(
            "controlPlane.etcd.members gives two nodes one address", "give each its own"
        )
    data = PurePosixPath("/", _last(arguments, "data-dir"))
    writable = (mount["mountPath"] for mount in mounts if not mount.get("readOnly"))
    if arguments.get("data-dir") and not any(map(data.is_relative_to, writable)):
        raise ConfigError(
            "controlPlane.etcd.extraArgs.data-dir is on no writable volume",
            "set etcd.dataDirectory instead",
        )


def _require_room_for_a_node(arguments: dict[str, list[str]]) -> None:
    for subnet in _last(arguments, "cluster-cidr").split(","):
        family, default = ("ipv6", "64") if ":" in subnet else ("ipv4", "24")
        flag = f"node-cidr-mask-size-{family}"
        mask = _last(arguments, flag) or _last(arguments, "node-cidr-mask-size") or default
        with suppress(ValueError):  # the component's log names what is no number
            if int(subnet.partition("/")[2]) > (int(mask) or int(default)):
                raise ConfigError(
                    f"controlPlane.podSubnet {subnet} is smaller than the /{mask} of each Node",
                    f"widen it, or set {flag} in controllerManager.extraArgs",
                )


def _probe_endpoint(name: str, arguments: dict[str, list[str]]) -> Json:
    if name == "etcd":
        return {"host": LOOPBACK, "port": ETCD_METRICS_PORT, "scheme": "HTTP"}
    address, port = (_last(arguments, flag) for flag in ("bind-address", "secure-port"))
    return {
        "host": LOOPBACK if address in ("", "0.0.0.0", "::") else address,
        "port": int(port),
        "scheme": "HTTPS",
    }


def _probe(endpoint: Json, path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {**endpoint, "path": path},
        "periodSeconds": period,
        "timeoutSeconds": 15,
        "failureThreshold": failures,
    }
