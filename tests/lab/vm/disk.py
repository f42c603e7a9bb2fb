"""The disk that every machine starts from: Debian's files, a node's config, and GRUB."""

import hashlib
import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.lab import parts
from tests.lab.nodes import images
from tests.lab.vm import debian
from tests.lab.vm.qemu import Qemu, drive

BUSYBOX_ARCHIVE = "/var/cache/lab/busybox.tar"
_MEGABYTES = 6144
_MAKE_FILESYSTEM = ["mke2fs", "-q", "-F", "-t", "ext4"]
_SPARSE = "assume_storage_prezeroed=1"
# These cost an emulated processor many seconds, or would try to reach the internet.
_MASKED = [
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "fstrim.timer"),
    *("e2scrub_all.timer", "e2scrub_reap.service", "getty.target", "ldconfig.service"),
    *("systemd-networkd-wait-online.service", "systemd-pstore.service", "grub-common.service"),
    *("systemd-binfmt.service", "systemd-logind.service", "systemd-tmpfiles-clean.timer"),
    *("modprobe@configfs.service", "modprobe@drm.service", "modprobe@fuse.service"),
    *("modprobe@efi_pstore.service", "sys-kernel-debug.mount", "sys-kernel-tracing.mount"),
    *("dev-hugepages.mount", "systemd-networkd-persistent-storage.service"),
]
_DISABLED = [
    "multi-user.target.wants/containerd.service",
    "multi-user.target.wants/docker.service",
    "sockets.target.wants/docker.socket",
]
_FILES = {
    "etc/fstab": "LABEL=root / ext4 defaults 0 0\n",
    "etc/hostname": "vm\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/systemd/network/90-lab.network": "[Match]\nName=en* eth*\n[Network]\nDHCP=ipv4\n",
    "etc/systemd/system.conf.d/90-lab.conf": """\
[Manager]
ShowStatus=error
DefaultTimeoutStartSec=10min
DefaultDeviceTimeoutSec=10min
""",
    "etc/default/grub.d/10-lab.cfg": """\
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
# Under emulation the kernel can trip over code that it patches at boot. It then boots again.
GRUB_CMDLINE_LINUX="console=ttyS0 mitigations=off no_timer_check cryptomgr.notests panic=1"
GRUB_CMDLINE_LINUX_DEFAULT="loglevel=4"
""",
    # Neither source uses the network. Without a seed disk, cloud-init does not start at all.
    "etc/cloud/cloud.cfg.d/90-lab.cfg": """\
datasource_list: [NoCloud, ConfigDrive]
network: {config: disabled}
ssh_genkeytypes: []
users: []
locale: false
apt: {preserve_sources_list: true}
""",
    # Like Debian's own, this leaves registry.config_path unset.
    "etc/containerd/config.toml": f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.BUSYBOX}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
""",
    "etc/cni/net.d/10-lab.conflist": json.dumps(
        {"cniVersion": "0.3.1", "name": "lab", "plugins": [{"type": "loopback"}]}
    ),
    "etc/docker/daemon.json": '{"bridge": "none", "iptables": false, "ip6tables": false}\n',
    # The variables are those of kubeadm's packages.
    "usr/lib/systemd/system/kubelet.service": """\
[Unit]
After=containerd.service
StartLimitIntervalSec=0

[Service]
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
""",
}


@cache
def base() -> Path:
    recipe = Path(__file__).read_text() + debian.root().parent.name + parts.KUBERNETES_VERSION
    images.busybox(), parts.program("kubelet")  # No part can be fetched while another is made.
    name = f"vm-disk-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    return parts.cached(name, _make) / "base.raw"


def holding(tree: Path, image: Path) -> None:
    """Makes a disk without partitions that holds the tree. It is sparse, so its size is free."""
    _run(*_MAKE_FILESYSTEM, "-d", tree, "-E", _SPARSE, image, "4G")


def _make(_: str, prefix: Path) -> None:
    prefix.mkdir()
    tree, image = prefix / "tree", prefix / "base.raw"
    _run("cp", "--archive", "--link", debian.root(), tree)
    _configure(tree)
    with image.open("wb") as file:
        file.truncate((_MEGABYTES + 2) << 20)
    _run("sfdisk", image, input=f"start=1MiB, size={_MEGABYTES}MiB, bootable")
    layout = ["-L", "root", "-E", f"offset={1 << 20},{_SPARSE}"]
    _run(*_MAKE_FILESYSTEM, "-d", tree, *layout, image, f"{_MEGABYTES}M")
    _install_boot_loader(tree, image)
    shutil.rmtree(tree)


def _configure(tree: Path) -> None:
    contents = {path: text.encode() for path, text in _FILES.items()}
    contents[BUSYBOX_ARCHIVE.lstrip("/")] = images.busybox().archive(images.BUSYBOX)
    for path, content in contents.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).unlink(missing_ok=True)  # It may be a hard link into Debian's tree.
        (tree / path).write_bytes(content)
    (tree / "etc/kubernetes/manifests").mkdir(parents=True)
    shutil.copy(parts.program("kubelet"), tree / "usr/bin")
    units = tree / "etc/systemd/system"
    for unit in _MASKED:
        (units / unit).symlink_to("/dev/null")
    for link in _DISABLED:
        (units / link).unlink()
    networkd = "systemd-networkd.service"
    (units / "multi-user.target.wants" / networkd).symlink_to(f"/usr/lib/systemd/system/{networkd}")


def _install_boot_loader(tree: Path, image: Path) -> None:
    """Boots the kernel directly, once, so that the guest can install GRUB as any machine does."""
    kernel = ["-kernel", *tree.glob("boot/vmlinuz-*"), "-initrd", *tree.glob("boot/initrd.img-*")]
    arguments = ["-append", "root=LABEL=root rw console=ttyS0 mitigations=off no_timer_check"]
    qemu = Qemu(
        [*kernel, *arguments, *drive(image, "raw", "serial=root")], image.with_suffix(".log")
    )
    try:
        qemu.wait_for_guest()
        done = qemu.run(["sh", "-ec", "grub-install /dev/vda; update-grub"], b"", None, 600)
        assert done.returncode == 0, done.stderr.decode()
        qemu.spawn(["systemctl", "poweroff"])
        qemu.wait_for_exit()
    finally:
        qemu.kill()


def _run(*command: str | Path, input: str = "") -> None:
    subprocess.run(command, input=input, check=True, capture_output=True, text=True)
