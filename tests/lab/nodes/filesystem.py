"""The files of a fresh node: a small Debian with containerd and a kubelet."""

import json
import secrets
import shlex
import shutil
import sys
from pathlib import Path

from tests.lab import parts
from tests.lab.nodes import images
from tests.lab.nodes.sandbox import HOSTS, SCRIPTS

# Like Debian's own, this leaves registry.config_path unset.
CONTAINERD_CONFIG = f"""\
version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.BUSYBOX}"
restrict_oom_score_adj = true
"""
REGISTRY_CONFIG_PATH = """
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"
"""

_EVICTION_SIGNALS = ["memory.available", "nodefs.available", "nodefs.inodesFree"]
_EVICTION_SIGNALS += ["imagefs.available", "imagefs.inodesFree"]
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "staticPodPath": "/etc/kubernetes/manifests",
    "fileCheckFrequency": "1s",
    "syncFrequency": "3s",
    "cgroupDriver": "cgroupfs",
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": dict.fromkeys(_EVICTION_SIGNALS, "0%"),
}

_CONTAINERD_UNIT = "[Service]\nType=notify\nExecStart=/usr/local/sbin/containerd\n"
# The variables are those of kubeadm's packages.
_KUBELET_UNIT = """\
[Service]
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/local/sbin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""
# With this a node turns Ready. Only hostNetwork pods can start.
_LOOPBACK_CNI = {"cniVersion": "0.3.1", "name": "lab", "plugins": [{"type": "loopback"}]}

_PROGRAMS = ["containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox"]
_PROGRAMS += ["update-ca-certificates", "kubelet", "kubeadm"]
_EMPTY_DIRECTORIES = [
    "etc/ca-certificates/update.d",
    "etc/kubernetes/manifests",
    "etc/ssl/certs",
    "etc/sysctl.d",
    "etc/systemd/system/multi-user.target.wants",
    "usr/local/bin",
    "usr/local/lib",
    "usr/local/sbin",
    "usr/local/share/ca-certificates",
    "var/lib",
    "var/log",
    "var/tmp",
]


def public_roots() -> Path:
    return parts.program("update-ca-certificates").parents[1] / "share/ca-certificates"


def borrowed_directories() -> list[str]:
    """What a node must still see of the machine's /usr/local, if Python is installed there."""
    inside = Path(sys.base_prefix).is_relative_to("/usr/local")
    return ["/usr/local/bin", "/usr/local/lib"] if inside else []


def lay_out(root: Path, name: str, address: str) -> None:
    for directory in _EMPTY_DIRECTORIES:
        (root / directory).mkdir(parents=True)
    for path, content in _files(name, address).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content)
    for path in ("/etc/ld.so.cache", "/etc/ssl/openssl.cnf"):
        shutil.copy(path, root / path.lstrip("/"))
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)

    programs = [parts.program(name) for name in _PROGRAMS]
    programs += [Path(sys.executable).with_name("nodesmith")]
    for program in programs:
        (root / "usr/local/sbin" / program.name).symlink_to(program)
    (root / "usr/local/sbin/systemctl").chmod(0o755)


def _files(name: str, address: str) -> dict[str, str]:
    # A few public roots stand for all: update-ca-certificates runs several commands for each.
    roots = sorted((public_roots() / "mozilla").iterdir())[:3]
    systemctl = shlex.join([sys.executable, "-IS", str(SCRIPTS / "systemctl.py")])
    return {
        "etc/os-release": 'ID=debian\nVERSION_ID="12"\nPRETTY_NAME="Debian GNU/Linux 12"\n',
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "etc/group": "root:x:0:\nnogroup:x:65534:\n",
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "etc/hostname": f"{name}\n",
        "etc/hosts": f"{HOSTS}{address} {name}.lab.test {name}\n",
        "etc/resolv.conf": "",
        "etc/machine-id": f"{secrets.token_hex(16)}\n",
        "etc/ca-certificates.conf": "".join(f"mozilla/{root.name}\n" for root in roots),
        "etc/cni/net.d/10-lab.conflist": json.dumps(_LOOPBACK_CNI),
        "etc/systemd/system/containerd.service": _CONTAINERD_UNIT,
        "etc/systemd/system/kubelet.service": _KUBELET_UNIT,
        "usr/local/sbin/systemctl": f'#!/bin/sh\nexec {systemctl} "$@"\n',
    }
