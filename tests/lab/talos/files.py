"""The files that Read gives."""

import base64
import json
from functools import cache, lru_cache
from urllib.parse import urlsplit

import yaml

from tests.lab.pki import make_ca

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
SYSCTL_DEFAULTS = {
    "fs.inotify.max_user_instances": "8192",
    "net.core.somaxconn": "4096",
    "net.ipv4.ip_forward": "1",
    "vm.max_map_count": "65530",
    "vm.swappiness": "60",
}
_CONTAINERD = 2012  # its process id
_HOSTS = "/etc/cri/conf.d/hosts"


@cache
def public_roots() -> str:
    return make_ca("Public Root CA").pem


def bundle(roots) -> str:
    added = (f"\n{name}:\n{'=' * (len(name) + 1)}\n{pem}" for name, pem in roots)
    return public_roots() + "\n\n".join(added)


def files(machine) -> dict[str, str]:
    live, boot = machine.effects, machine.at_boot
    sysctls = SYSCTL_DEFAULTS | live["sysctls"]
    hosts = [("127.0.0.1", ["localhost"]), (machine.host, [machine.name]), *live["hosts"]]
    found = {
        BUNDLE: bundle(live["roots"]),
        "/etc/os-release": f'NAME="Talos"\nID=talos\nVERSION_ID={machine.version}\n',
        "/etc/hosts": "".join(f"{address} {' '.join(names)}\n" for address, names in hosts),
        "/etc/kubernetes/kubelet.yaml": _as_yaml(json.dumps(kubelet_config(live))),
        "/etc/cri/conf.d/20-customization.part": "",
        "/proc/sys/kernel/random/boot_id": f"{machine.boot_id}\n",
        "/sys/fs/cgroup/podruntime/runtime/cgroup.procs": f"{_CONTAINERD}\n",
        f"/proc/{_CONTAINERD}/environ": "".join(
            f"{name}={value}\0" for name, value in {"PATH": "/usr/bin", **boot["env"]}.items()
        ),
        "/proc/modules": "".join(
            f"{m} 16384 0 - Live 0x0000000000000000\n" for m in machine.modules
        ),
        # The kernel separates the numbers of one value with tabs.
        **{_sysctl_path(key): "\t".join(value.split()) + "\n" for key, value in sysctls.items()},
        **_registry_files(live["registries"]),
        **live["etc_files"],
    }
    for module, parameters in machine.modules.items():
        for name, _, value in (parameter.partition("=") for parameter in parameters):
            found[f"/sys/module/{module}/parameters/{name}"] = f"{value}\n"
    for file in boot["files"]:
        before = found.get(file["path"], "") + "\n" if file.get("op") == "append" else ""
        found[file["path"]] = before + file.get("content", "")
    return found


@lru_cache(maxsize=64)
def _as_yaml(value: str) -> str:
    return yaml.safe_dump(json.loads(value))


def kubelet_config(effects) -> dict:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "clusterDomain": "cluster.local",
        "rotateCertificates": True,
        "seccompDefault": True,
        "serializeImagePulls": False,
        **effects["kubelet"]["config"],
    }


def _sysctl_path(key):
    """As in sysctl.d, dots and slashes swap places if a dot comes first."""
    if "." in key.partition("/")[0]:
        key = key.translate(str.maketrans("./", "/."))
    return f"/proc/sys/{key}"


def _registry_files(registries):
    found = {}

    def tls_lines(host, directory):
        tls, lines = registries["tls"].get(host, {}), []
        if tls.get("ca"):
            found[f"{directory}/{host}-ca.crt"] = base64.b64decode(tls["ca"]).decode()
            lines.append(f"ca = '{directory}/{host}-ca.crt'")
        return lines + ["skip_verify = true"] * bool(tls.get("insecureSkipVerify"))

    for host, mirror in registries["mirrors"].items():
        directory, entries = _directory(host), []
        for endpoint in mirror["endpoints"]:
            url, lines = endpoint["endpoint"], ["capabilities = ['pull', 'resolve']"]
            lines += ["override_path = true"] * endpoint["overridePath"]
            entries.append((url, lines + tls_lines(urlsplit(url).netloc, directory)))
        # Without a fallback, the last mirror takes the registry's own place.
        server = entries.pop() if entries and mirror.get("skipFallback") else None
        found[f"{directory}/hosts.toml"] = _hosts_toml(server, entries)
    for host in registries["tls"].keys() - registries["mirrors"].keys():
        if lines := tls_lines(host, _directory(host)):
            url = "https://" + ("registry-1.docker.io" if host == "docker.io" else host)
            found[f"{_directory(host)}/hosts.toml"] = _hosts_toml((url, lines), [])
    return found


def _directory(host):
    name, colon, port = host.rpartition(":")
    return f"{_HOSTS}/" + ("_default" if host == "*" else f"{name}_{port}_" if colon else host)


def _hosts_toml(server, mirrors):
    lines = [f"server = '{server[0]}'", *server[1]] if server else []
    lines += ["[host]"] * bool(mirrors)
    for url, own in mirrors:
        lines += [f"  [host.'{url}']", *(f"    {line}" for line in own)]
    return "".join(f"{line}\n" for line in lines)
