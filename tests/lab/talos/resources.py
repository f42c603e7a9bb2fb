"""The resources that a machine shows, under upstream's names and YAML keys."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import yaml
from grpclib import GRPCError, Status

from tests.lab.talos.files import SYSCTL_DEFAULTS, kubelet_config
from tests.lab.talos.settings import is_address

_NAMESPACES = {"meta", "config", "runtime", "network", "k8s", "cri", "cluster", "files", "secrets"}
_DEFINITIONS = "ResourceDefinitions.meta.cosi.dev"
_CONFIGS = "MachineConfigs.config.talos.dev"


@dataclass(frozen=True)
class ResourceType:
    name: str
    namespace: str
    specs: Callable
    aliases: tuple
    sensitive: bool
    since: tuple


_TYPES: dict[str, ResourceType] = {}


def _type(namespace, name, *aliases, sensitive=False, since=()):
    def register(specs):
        _TYPES[name.lower()] = ResourceType(name, namespace, specs, aliases, sensitive, since)
        return specs

    return register


def find(machine, admin, namespace, name) -> dict[str, Callable[[], dict]]:
    """By id, a function that makes the resource's message."""
    kind = _TYPES.get(name.lower())
    if not kind or machine.release < kind.since:
        raise GRPCError(Status.PERMISSION_DENIED, f'resource type "{name}" is not supported')
    if kind.sensitive and not admin:
        raise GRPCError(Status.PERMISSION_DENIED, "not authorized")
    if namespace not in _NAMESPACES:
        raise GRPCError(Status.PERMISSION_DENIED, f'namespace "{namespace}" is not supported')
    if (namespace, name) != (kind.namespace, kind.name):
        return {}
    return {
        key: lambda key=key, spec=spec: _message(machine, kind, key, spec)
        for key, spec in sorted(kind.specs(machine).items())
    }


def _message(machine, kind, key, spec):
    version = str(machine.activations)
    metadata = {1: kind.namespace, 2: kind.name, 3: key, 4: version, 6: "running", 7: {}, 8: {}}
    if kind.name == _DEFINITIONS:
        return {1: metadata, 2: {1: spec}}
    if kind.name != _CONFIGS:
        return {1: metadata, 2: {2: _as_yaml(json.dumps(spec))}}
    if machine.release < (1, 12):
        return {1: metadata, 2: {1: {1: spec}, 2: spec}}
    metadata[11] = {1: "talos.dev/yaml-spec", 2: "1"}
    return {1: metadata, 2: {1: {1: spec}, 2: _as_yaml(json.dumps(spec), style="|")}}


@lru_cache(maxsize=1024)
def _as_yaml(spec: str, style=None):
    return yaml.dump(
        json.loads(spec), Dumper=yaml.CSafeDumper, sort_keys=False, default_style=style
    )


@_type("meta", _DEFINITIONS, "rd")
def _definitions(machine):
    found = {}
    for key, kind in _TYPES.items():
        plural = kind.name.partition(".")[0]
        single = plural.removesuffix("es" if plural.endswith("uses") else "s")
        aliases = [*kind.aliases, single.lower(), plural.lower()]
        if machine.release >= kind.since:
            spec = {1: kind.name, 2: single, 3: kind.namespace, 4: aliases, 5: aliases}
            found[key] = spec | {7: kind.sensitive}
    return found


@_type("config", _CONFIGS, "mc", sensitive=True)
def _configs(machine):
    persistent = {"persistent": machine.saved} if machine.saved_since_boot else {}
    return {"v1alpha1": machine.active, **persistent}


@_type("network", "ResolverStatuses.net.talos.dev", "resolvers")
def _resolvers(machine):
    live = machine.effects
    return {
        "resolvers": {"dnsServers": live["nameservers"], "searchDomains": live["search_domains"]}
    }


@_type("network", "TimeServerStatuses.net.talos.dev", "timeservers")
def _time_servers(machine):
    return {"timeservers": {"timeServers": machine.effects["time_servers"]}}


@_type("network", "HostnameStatuses.net.talos.dev", "hostname")
def _hostname(machine):
    return {"hostname": {"hostname": machine.name, "domainname": ""}}


@_type("runtime", "TimeStatuses.v1alpha1.talos.dev")
def _time(machine):
    disabled = machine.effects["time_disabled"]
    synced = disabled or machine.time_synced
    return {"node": {"synced": synced, "epoch": 0, "syncDisabled": disabled}}


@_type("runtime", "KernelParamStatuses.runtime.talos.dev", "sysctls")
def _kernel_parameters(machine):
    return {
        f"proc.sys.{key}": {
            "current": value,
            "default": SYSCTL_DEFAULTS.get(key, "0"),
            "unsupported": False,
        }
        for key, value in machine.effects["sysctls"].items()
    }


@_type("runtime", "LoadedKernelModules.runtime.talos.dev", "modules")
def _modules(machine):
    spec = {"size": 16384, "referenceCount": 0, "state": "Live", "address": "0x0000000000000000"}
    return dict.fromkeys(machine.modules, spec)


@_type("runtime", "Environments.runtime.talos.dev", "env", since=(1, 13))
def _environment(machine):
    variables = [f"{name}={value}" for name, value in machine.effects["env"].items()]
    return {"machined": {"variables": variables}}


@_type("runtime", "MachineStatuses.runtime.talos.dev")
def _machine_status(machine):
    unmet = [{"name": name, "reason": reason} for name, reason in machine.unmet().items()]
    status = {"ready": not unmet, "unmetConditions": unmet}
    stage = "maintenance" if machine.maintenance else machine.stage
    return {"machine": {"stage": stage, "status": status}}


@_type("runtime", "ExtensionStatuses.runtime.talos.dev", "extensions")
def _extensions(machine):
    metadata = {"name": "schematic", "version": machine.schematic, "author": "Image Factory"}
    return {"0": {"image": "0.sqsh", "metadata": metadata}} if machine.schematic else {}


@_type("runtime", "PlatformMetadatas.talos.dev")
def _platform(machine):
    return {"platformmetadata": {"platform": machine.platform}}


@_type("runtime", "SecurityStates.talos.dev")
def _security(machine):
    return {"securitystate": {"secureBoot": machine.secure_boot}}


@_type("runtime", "BootIDs.runtime.talos.dev", since=(1, 14))
def _boot_id(machine):
    return {"boot-id": {"bootID": machine.boot_id}}


@_type("cluster", "Identities.cluster.talos.dev", "identity")
def _identity(machine):
    return {"local": {"nodeId": f"{machine.host}-{machine.installs}"}}


@_type("k8s", "Nodenames.kubernetes.talos.dev")
def _nodename(machine):
    spec = {"nodename": machine.name, "hostnameVersion": "1", "skipNodeRegistration": False}
    return {"nodename": spec}


@_type("k8s", "NodeStatuses.kubernetes.talos.dev")
def _node_status(machine):
    if machine.stage == "booting":
        return {}
    own = {"labels": machine.labels, "annotations": machine.effects["annotations"]}
    seen = machine.node["metadata"] if machine.node else own
    spec = {
        "nodename": machine.name,
        "nodeReady": machine.node_ready,
        "unschedulable": bool(machine.node and machine.node["spec"].get("unschedulable")),
        "labels": seen.get("labels", {}),
        "annotations": seen.get("annotations", {}),
    }
    return {machine.name: spec}


@_type("k8s", "StaticPodStatuses.kubernetes.talos.dev", "podstatus")
def _static_pods(machine):
    """Only a control plane has a certificate to ask its kubelet with."""
    known = machine.control_plane and machine.stage != "booting" and machine.lists_pods
    pods = machine.static_pods() if known else []
    return {f"{p['metadata']['namespace']}/{p['metadata']['name']}": p["status"] for p in pods}


@_type("k8s", "KubeletSpecs.kubernetes.talos.dev", sensitive=True)
def _kubelet(machine):
    live = machine.effects
    flags = {"config": "/etc/kubernetes/kubelet.yaml", "hostname-override": machine.name}
    flags |= live["kubelet"]["args"]
    spec = {
        "image": machine.kubelet_image,
        "args": [f"--{name}={value}" for name, value in sorted(flags.items())],
        "expectedNodename": machine.name,
        "config": kubelet_config(live),
    }
    return {"kubelet": spec}


@_type("secrets", "CertSANs.secrets.talos.dev", sensitive=True)
def _certificate_names(machine):
    names = {machine.host, machine.name, *machine.effects["cert_sans"]}
    ips = set(filter(is_address, names))
    return {"api": {"ips": sorted(ips), "dnsNames": sorted(names - ips), "fqdn": machine.name}}


@_type("cri", "RegistryConfigs.cri.talos.dev", sensitive=True)
def _registries(machine):
    """It shows what is wanted, even where the files do not follow."""
    spec = machine.wanted["registries"]
    if machine.release < (1, 12):
        config = {}
        for key, section in (("tls", spec["tls"]), ("auth", spec["auths"])):
            for host, entry in section.items():
                config.setdefault(host, {})[key] = entry
        spec = {"mirrors": spec["mirrors"], "config": config}
    return {"registries": {key: value for key, value in spec.items() if value}}
