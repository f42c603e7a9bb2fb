"""One isolated node, with a real containerd and a real kubelet."""

import contextlib
import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import yaml

from tests.lab import parts
from tests.lab.nodes import filesystem, images
from tests.lab.nodes.processes import Namespaces, wait_until
from tests.lab.nodes.sandbox import SCRIPTS, SUBNET, UNSHARE, Sandbox

KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
CONTAINERD_CONFIG = "/etc/containerd/config.toml"
CLUSTER_CA = "/etc/kubernetes/pki/ca.crt"
KUBECONFIG = "/etc/kubernetes/kubelet.conf"
READ_ONLY_PORT = 10255


class Node(Namespaces):
    """Made powered on, with containerd running. `start_kubelet` does the rest."""

    temporary_directory = "/var/tmp"

    def __init__(self, sandbox: Sandbox, name: str, *, reads_certs_d: bool = True):
        super().__init__()
        self.sandbox, self.name = sandbox, name
        self._number = 11 + len(sandbox.nodes)
        self.address = f"{SUBNET}.{self._number}"
        self.logs = sandbox.logs / name
        self._root = sandbox.scratch / name
        self._cgroups = sandbox.cgroups.child(name)
        self._init = None
        self._boots = 0
        sandbox.nodes.append(self)

        filesystem.lay_out(self._root, name, self.address)
        (self._root / "var/log").rename(self.logs)
        (self._root / "var/log").symlink_to(self.logs)
        sandbox.cgroups.create()
        self._cgroups.create()
        self.power_on()
        registry = filesystem.REGISTRY_CONFIG_PATH if reads_certs_d else ""
        self.write(CONTAINERD_CONFIG, filesystem.CONTAINERD_CONFIG + registry)
        self.run("update-ca-certificates")
        self.run("systemctl", "enable", "--now", "containerd")
        self.import_image(images.BUSYBOX, images.busybox())

    def start_kubelet(self, *, joined: bool = False, config: dict | None = None) -> None:
        """A joined kubelet expects CLUSTER_CA and KUBECONFIG; any other is standalone."""
        settings = filesystem.KUBELET_CONFIG | {
            # The lab's own view of the pods must not depend on what is being tested.
            "readOnlyPort": READ_ONLY_PORT,
            "authentication": {"anonymous": {"enabled": False}, "webhook": {"enabled": joined}},
            "authorization": {"mode": "Webhook" if joined else "AlwaysAllow"},
        }
        if self.exists(CLUSTER_CA):
            settings["authentication"]["x509"] = {"clientCAFile": CLUSTER_CA}
        flags = f"--node-ip={self.address}" + (f" --kubeconfig={KUBECONFIG}" if joined else "")
        self.write(KUBELET_CONFIG, yaml.safe_dump(settings | (config or {})))
        self.write("/var/lib/kubelet/kubeadm-flags.env", f'KUBELET_KUBEADM_ARGS="{flags}"\n')
        self.run("systemctl", "enable", "--now", "kubelet")
        wait_until(lambda: self._ask_kubelet("/healthz"), f"the kubelet of {self.name}")

    def power_on(self) -> None:
        self._cgroups.remove_children()
        init = ["sh", SCRIPTS / "node.sh", self._root, self.name, filesystem.public_roots()]
        self._init = self._boot(
            [*self._cgroups.joining(), *self.sandbox.prefix(), *UNSHARE, "--cgroup", *init],
            depth=2,
            env=self.environment({"BORROWED": " ".join(filesystem.borrowed_directories())}),
            stdin=subprocess.DEVNULL,
        )
        self._plug_in()
        for unit in sorted(self.path("/etc/systemd/system/multi-user.target.wants").iterdir()):
            self.run("systemctl", "start", unit.name)

    def power_off(self) -> None:
        if self._init is not None:
            if self._init.poll() is None:
                os.kill(self.init_pid, signal.SIGKILL)
            self._init.wait(120)
            self._init = None
            self._reap_daemons()

    def reboot(self) -> None:
        """A power cut: everything dies, /run is emptied, and the boot id changes."""
        self.power_off()
        self.power_on()

    def prefix(self) -> list[str]:
        if self._init is None:
            raise RuntimeError(f"{self.name} is powered off")
        namespaces = ["-n", "-m", "-p", "-u", "-i", "-C"]
        return [*self._cgroups.joining(), "nsenter", f"--target={self.init_pid}", *namespaces]

    def path(self, path: str) -> Path:
        """The node's file as the test sees it. An absolute symlink would lead to the machine's."""
        return self._root / path.lstrip("/")

    def exists(self, path: str) -> bool:
        return self.run("test", "-e", path, check=False).returncode == 0

    def read(self, path: str) -> str:
        return self.run("cat", path).stdout

    def write(self, path: str, content: str | bytes, mode: str = "0644") -> None:
        # Staged beside the target under a dot name, which the kubelet ignores.
        script = 'new=${1%/*}/.new; mkdir -p "${1%/*}"; cat >"$new"; chmod "$2" "$new"'
        script = f'set -e; {script}; mv "$new" "$1"'
        self.run("sh", "-c", script, "write", path, mode, input=content)

    def import_image(self, name: str, image: images.Image) -> None:
        self.run("ctr", "-n", "k8s.io", "images", "import", "-", input=image.archive(name))

    def main_pid(self, unit: str) -> int:
        """Changes exactly when the service was restarted; 0 while it is not running."""
        return int(self.run("systemctl", "show", "-p", "MainPID", "--value", unit).stdout)

    def main_process(self, unit: str) -> int:
        """The service's process id as the test sees it, for a signal that must be quick."""
        inside, namespace = self.main_pid(unit), Path(f"/proc/{self.init_pid}/ns/pid").readlink()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "ns/pid").readlink() == namespace and re.search(
                    rf"^NSpid:.*\t{inside}$", (process / "status").read_text(), re.M
                ):
                    return int(process.name)
        raise LookupError(f"{unit} is not running on {self.name}")

    def pods(self) -> dict[str, dict]:
        """The kubelet's pods by name; none while it does not answer."""
        items = json.loads(self._ask_kubelet("/pods") or "{}").get("items") or []
        return {pod["metadata"]["name"]: pod for pod in items}

    def pull_error(self, image: str) -> str | None:
        """Has the kubelet pull an image for a new pod. None means that the pod then ran."""
        name = f"pull-{os.urandom(4).hex()}"
        manifest = f"/etc/kubernetes/manifests/{name}.json"
        self.write(manifest, json.dumps(pod(name, image, pull="Always")))

        def verdict():
            status = self.pods().get(f"{name}-{self.name}", {}).get("status", {})
            for container in status.get("containerStatuses", []):
                waiting = container["state"].get("waiting", {})
                if waiting.get("reason") in ("ErrImagePull", "ImagePullBackOff"):
                    return [waiting["message"]]
                if "running" in container["state"]:
                    return [None]
            return None

        try:
            return wait_until(verdict, f"{self.name} to pull {image}")[0]
        finally:
            self.run("rm", manifest)

    def _ask_kubelet(self, path: str) -> bytes | None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with self.network(), opener.open(f"http://127.0.0.1:{READ_ONLY_PORT}{path}") as reply:
                return reply.read()
        except OSError:
            return None

    def _plug_in(self) -> None:
        def ip(namespaces, *commands):
            for command in commands:
                with namespaces.network():
                    subprocess.run([parts.program("busybox"), "ip", *command.split()], check=True)

        # The last boot's link may linger for a moment, so each boot takes a new name.
        self._boots += 1
        link = f"node{self._number}-{self._boots}"
        ip(self, f"link add {link} type veth", f"link set {link} netns {self.sandbox.init_pid}")
        ip(self.sandbox, f"link set {link} master lab", f"link set {link} up")
        ip(
            self,
            f"link set veth0 name eth0 address 02:00:00:00:00:{self._number:02x}",
            f"address add {self.address}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        )


def pod(name: str, image: str = images.BUSYBOX, *, pull: str = "Never", **spec) -> dict:
    """A pod that the lab can run, and that stops at once when asked to."""
    container = {"name": "main", "image": image, "imagePullPolicy": pull}
    defaults = {"hostNetwork": True, "terminationGracePeriodSeconds": 1, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": defaults | spec}
