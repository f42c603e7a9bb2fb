"""Reads the effect of each of a layer's fields from a Talos machine's own resources and files.

Talos adds to most lists, from DHCP or its defaults, so a list is in effect if it holds our items.
A part that cannot be judged is only Delivered, and raises no fault.
"""

import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nodesmith.api.fields import Evidence
from nodesmith.api.hints import joined
from nodesmith.api.host import PartEvidence
from nodesmith.api.kernel import KernelModule, kernel_name
from nodesmith.api.kinds import Json
from nodesmith.api.podspec import pod_id
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig, NodeFile
from nodesmith.api.settings import ANY_REGISTRY
from nodesmith.api.talos import minor_of
from nodesmith.config.linux.sysctls import proc_name
from nodesmith.config.secrets import in_sysctls
from nodesmith.config.talos.documents import Config, Place
from nodesmith.config.talos.registries import endpoint_host
from nodesmith.config.talos.spelling import ENVIRONMENT_PLACES, SYSCTL_PLACES
from nodesmith.config.talos.versions import is_control_plane
from nodesmith.formats import yaml
from nodesmith.formats.kernel_values import as_number, flag_as_digit, is_kept
from nodesmith.formats.redact import redact
from nodesmith.formats.secrets import redacted
from nodesmith.formats.terminal import count, one_line, some
from nodesmith.pools.taloshosts.comparing import holds, plain_host
from nodesmith.talosapi.faults import see_log
from nodesmith.talosapi.machine import TalosMachine
from nodesmith.trust.keys import certificates_in

_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_KUBELET_CONFIG = "/etc/kubernetes/kubelet.yaml"
_CRI_CUSTOMIZATION = "/etc/cri/conf.d/20-customization.part"  # from 1.14, merged and not written
_CONTAINERD_PROCESSES = "/sys/fs/cgroup/podruntime/runtime/cgroup.procs"
_DOCKER_HUB = "docker.io", "https://registry-1.docker.io"
_RESPELLED_BY_TALOS = ("logging", "reservedMemory")  # in the kubelet's config


async def gather(
    machine: TalosMachine, settings: NodeConfig, base: Config, config: Config
) -> tuple[list[PartEvidence], list[Fault]]:
    """The caller has checked that the machine runs this config, and has had any reboot for it."""
    found, is_worker = _TalosFindings(machine), not is_control_plane(config)
    if settings.trust.system:
        await found.system_trust(settings.trust.system)
    await found.registries(settings.mirrors, settings.trust.registries)
    await found.lists(settings)
    if settings.proxy:
        given = _joined(config, ENVIRONMENT_PLACES)  # a patch or a correction has the last word
        await found.proxy({k: given.get(k, value) for k, value in settings.proxy.variables.items()})
    had = _joined(base, SYSCTL_PLACES)
    patched = {
        k: value for k, value in _joined(config, SYSCTL_PLACES).items() if had.get(k) != value
    }
    for name, value in (patched | settings.sysctls).items():
        await found.sysctl(name, value)
    if settings.kernel_modules:
        await found.modules(settings.kernel_modules)
    if settings.kubelet and settings.kubelet.config:
        await found.kubelet(settings.kubelet.config)
    if settings.static_pods and is_worker:  # only a control plane may ask its kubelet for them
        found.claim("staticPods", "Delivered")
    if settings.node_labels or settings.static_pods:
        await found.node(settings.node_labels, [] if is_worker else settings.static_pods)
    for file in settings.files:
        await found.file(file)
    return found.claims, found.faults


def _joined(config: Config, places: tuple[Place, ...]) -> dict[str, str]:
    return {str(k): str(v) for place in places for k, v in (place.read(config) or {}).items()}


class _TalosFindings:
    def __init__(self, machine: TalosMachine) -> None:
        self.faults: list[Fault] = []
        self._machine = machine
        self._levels: dict[tuple[str, str | None], Evidence] = {}

    @property
    def claims(self) -> list[PartEvidence]:
        return [
            PartEvidence(path=part, level=level, target=at, consumer="containerd" if at else None)
            for (part, at), level in self._levels.items()
        ]

    def claim(self, part: str, level: Evidence, target: str | None = None) -> None:
        """A part has got only as far as the least of its items."""
        if self._levels.get((part, target)) != "Delivered":
            self._levels[part, target] = level

    def _judge(self, part: str, lack: Any, fix: str = "", target: str | None = None) -> None:
        """`lack` is false for an item that is in effect, and otherwise says what was seen."""
        self.claim(part, "Delivered" if lack else "Loaded", target)
        if lack:
            log = see_log("controller-runtime", self._machine.name)
            fix = fix or joined("check that no patch overrides it", log)
            self.faults.append(Fault(Reason.NOT_IN_EFFECT, one_line(lack), fix, waiting=True))

    async def system_trust(self, pem: str) -> None:
        lack = await self._lacks_certificates(_BUNDLE, pem)
        self._judge("system", lack and f"trust.system: {lack}")

    async def registries(self, mirrors: dict[str, list[str]], authorities: dict[str, str]) -> None:
        """containerd reads these files at each pull. A CA counts where an endpoint names it."""
        mirrors = {registry: urls for registry, urls in mirrors.items() if urls}
        files = {name: await self._endpoints(name) for name in sorted({*mirrors, *authorities})}
        for registry, urls in mirrors.items():
            for url in urls:
                lack = _lacking(f"mirrors[{registry}]", [url], files[registry] or ())
                self._judge("registry", lack, target=url.removeprefix("https://"))
        for host, pem in authorities.items():
            name = f"trust.registries[{host}]"
            if files[host] is None:
                self._judge("registry", f"{name}: no valid {_hosts_file(host)}", target=host)
            uses = [
                str(endpoint.get("ca", ""))
                for endpoints in files.values()
                for url, endpoint in (endpoints or {}).items()
                if endpoint_host(url) == host or ((host, url) == _DOCKER_HUB and "ca" in endpoint)
            ]
            for path in dict.fromkeys(uses):
                lack = await self._lacks_certificates(path, pem) if path else "containerd has no CA"
                self._judge("registry", lack and f"{name}: {lack}", target=host)
            if not uses:
                self.claim("registry", "Delivered", host)

    async def lists(self, settings: NodeConfig) -> None:
        resolvers = "network", "ResolverStatuses.net.talos.dev", "resolvers"
        time = "network", "TimeServerStatuses.net.talos.dev", "timeservers"
        names = "secrets", "CertSANs.secrets.talos.dev", "api"
        for part, field, wanted, resource, keys in (
            ("dns", "nameservers", settings.nameservers, resolvers, ["dnsServers"]),
            ("dns", "searchDomains", settings.search_domains, resolvers, ["searchDomains"]),
            ("time", "timeServers", settings.time_servers, time, ["timeServers"]),
            ("certSANs", "certSANs", settings.cert_sans, names, ["ips", "dnsNames"]),
        ):
            if wanted:
                spec = await self._machine.resource(*resource) or {}
                shown = [plain_host(item) for key in keys for item in spec.get(key) or ()]
                self._judge(part, _lacking(field, map(plain_host, wanted), shown))
            elif wanted is not None:  # Talos falls back on its defaults
                self.claim(part, "Delivered")

    async def proxy(self, variables: dict[str, str]) -> None:
        """Reads the environment that containerd started with. A value may hold a password."""
        process = (await self._kernel_value(_CONTAINERD_PROCESSES) or "").split()[:1]
        shown = await self._kernel_value(f"/proc/{process[0]}/environ") if process else None
        if not shown:
            self.claim("proxy", "Delivered")
            return
        has = dict(entry.partition("=")[::2] for entry in reversed(shown.split("\0")))
        wrong = [name for name, value in variables.items() if has.get(name) != value]
        fix = "check that no kernel argument sets it, and reboot the machine"
        self._judge("proxy", wrong and f"containerd runs without the wanted {some(wrong)}", fix)

    async def sysctl(self, name: str, value: str) -> None:
        shown = await self._kernel_value(f"/proc/sys/{proc_name(name)}")
        if shown is None:
            seen = f"sysctls[{name}]: this kernel has no such setting"
            self._judge("sysctls", seen, "correct the name, or load its module")
        elif not shown:
            self.claim("sysctls", "Delivered")
        else:
            kept = is_kept(name, value, shown)
            value, shown = (in_sysctls({name: v.strip()}, redacted)[name] for v in (value, shown))
            seen = f"sysctls[{name}] should be {value}, but the kernel has {shown}"
            fix = "use a value that the kernel keeps, and check that no patch or pod changes it"
            self._judge("sysctls", not kept and seen, fix)

    async def modules(self, modules: list[KernelModule]) -> None:
        loaded = re.findall(r"(?m)^\S+", await self._text("/proc/modules"))
        for module in modules:
            name = kernel_name(module.name)
            absent = name not in loaded and not await self._is_built_in(name)
            fix = "give the module's own name, and check that the machine's extensions have it"
            self._judge("kernelModules", absent and f"the module {name} is not loaded", fix)
            for parameter in () if absent else module.parameters:
                await self._parameter(name, parameter)

    async def _is_built_in(self, module: str) -> bool:
        release = (await self._text("/proc/sys/kernel/osrelease")).strip()
        listed = await self._text(f"/usr/lib/modules/{release}/modules.builtin")
        return f"/{module}.ko\n" in listed.replace("-", "_")

    async def _parameter(self, module: str, parameter: str) -> None:
        name, value = kernel_name(parameter), parameter.partition("=")[2] or "1"
        shown = (await self._kernel_value(f"/sys/module/{module}/parameters/{name}") or "").strip()
        ours, theirs = (as_number(flag_as_digit(text)) for text in (value, shown))
        # A module may hide a parameter, or show its text in a form of its own.
        if ours != theirs and (isinstance(ours, str) or isinstance(theirs, str)):
            self.claim("kernelModules", "Delivered")
        else:
            seen = f"{module}.{name} should be {value}, but the kernel has {shown}"
            fix = f"reboot; if that does not help, add {module}.{name}={value} to the schematic"
            self._judge("kernelModules", ours != theirs and seen, fix)

    async def kubelet(self, config: Json) -> None:
        """Talos restarts the kubelet whenever it writes this file."""
        shown: Any = None
        with suppress(ValueError):
            (shown,) = yaml.load_all(await self._text(_KUBELET_CONFIG), _KUBELET_CONFIG)
        ours = {key: value for key, value in config.items() if key not in _RESPELLED_BY_TALOS}
        keys = [key for key, value in ours.items() if not holds({key: value}, shown)]
        seen = f"{_KUBELET_CONFIG} does not have the wanted {some(keys)}"  # a value may be secret
        self._judge("kubelet", keys and seen)
        if ours != config:
            self.claim("kubelet", "Delivered")

    async def node(self, labels: dict[str, str], pods: list[Json]) -> None:
        get = self._machine.resource
        naming = await get("k8s", "Nodenames.kubernetes.talos.dev", "nodename") or {}
        name = str(naming.get("nodename", ""))
        if labels and naming.get("skipNodeRegistration"):
            self.claim("nodeLabels", "Delivered")
        elif labels:
            node = await get("k8s", "NodeStatuses.kubernetes.talos.dev", name) or {}
            shown = [f"{k}={v}" for k, v in (node.get("labels") or {}).items() if k in labels]
            lack = _lacking("nodeLabels", (f"{k}={v}" for k, v in labels.items()), shown)
            self._judge("nodeLabels", lack, "check that it has a Node, and may set these on it")
        for pod in pods:
            key = f"{'/'.join(pod_id(pod))}-{name}"
            self._pod(key, pod, await get("k8s", "StaticPodStatuses.kubernetes.talos.dev", key))

    def _pod(self, key: str, pod: Json, status: Json | None) -> None:
        status = status or {"phase": "not known to the kubelet"}
        conditions = {one["type"]: one["status"] for one in status.get("conditions") or ()}
        works = conditions.get("Ready") == "True" or status.get("phase") == "Succeeded"
        seen = f"the static pod {key} is not ready: it is {status.get('phase')}"
        self._judge("staticPods", not works and seen, see_log("kubelet", self._machine.name))
        # The status may be that of the pod's last version, or name an image by another of its tags.
        images = {one["name"]: one["image"] for one in status.get("containerStatuses") or ()}
        if not all(
            images.get(c["name"], "").endswith(c["image"]) for c in pod["spec"]["containers"]
        ):
            self.claim("staticPods", "Delivered")

    async def file(self, file: NodeFile) -> None:
        self.claim("files", "Delivered")
        if file.path == _CRI_CUSTOMIZATION and minor_of(await self._machine.version()) >= 14:
            return
        if (shown := await self._machine.read(file.path)) != file.data:
            seen = f"{file.path} " + ("is missing" if shown is None else "has other content")
            self._judge("files", seen, "check that nothing else writes it, and reboot the machine")

    async def _text(self, path: str) -> str:
        return (await self._machine.read(path) or b"").decode(errors="replace")

    async def _kernel_value(self, path: str) -> str | None:
        """None if there is no such setting, and empty for one that can only be written."""
        try:
            data = await self._machine.read(path)
        except Fault as fault:
            if fault.reason is not Reason.REJECTED:
                raise
            return ""
        return None if data is None else data.decode(errors="replace")

    async def _lacks_certificates(self, path: str, pem: str) -> str:
        missing = certificates_in(pem) - certificates_in(await self._text(path))
        names = sorted(certificate.sha256[:12] for certificate in missing)
        return f"{path} lacks {count(len(names), 'CA')} ({some(names)})" if names else ""

    async def _endpoints(self, registry: str) -> dict[str, Json] | None:
        """The settings of each URL that containerd tries for a registry, if it has a valid file."""
        try:
            data = await self._machine.read(_hosts_file(registry))
            file = tomllib.loads(data.decode()) if data is not None else None
        except ValueError:
            return None
        return file and file.get("host", {}) | ({file["server"]: file} if "server" in file else {})


def _hosts_file(registry: str) -> str:
    name = "_default" if registry == ANY_REGISTRY else re.sub(r":([^:]*)$", r"_\1_", registry)
    return f"/etc/cri/conf.d/hosts/{name}/hosts.toml"


def _lacking(field: str, wanted: Iterable[str], shown: Iterable[str]) -> str:
    present = list(shown)
    missing = [item for item in wanted if item not in present]
    has = some([redact(item) for item in present], 5) or "none"
    return f"{field} should have {some(missing)}, but the machine has {has}" if missing else ""
