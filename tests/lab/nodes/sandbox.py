"""The outer sandbox: a network with no way out, and a read-only view of this machine."""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

from tests.lab import parts
from tests.lab.nodes.cgroups import MOUNTS, Cgroups
from tests.lab.nodes.forwarding import Forwarder
from tests.lab.nodes.processes import Namespaces

SCRIPTS = Path(__file__).parent
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc"]
UNSHARE += ["--fork", "--kill-child", "--mount-proc"]

SUBNET = "10.213.0"
ADDRESS = f"{SUBNET}.1"
HOSTS = f"127.0.0.1 localhost\n{ADDRESS} registry.lab.test mirror.lab.test git.lab.test\n"


class Sandbox(Namespaces):
    """Inside, only `directory` can be written. Logs stay in `directory/logs` afterwards."""

    address = ADDRESS

    def __init__(self, directory: Path):
        super().__init__()
        _require_a_machine_that_can_isolate()
        self.directory = directory.resolve()
        self.logs = self.directory / "logs"
        self.scratch = self.directory / "scratch"
        self.temporary_directory = str(self.scratch / "tmp")
        self.cgroups = Cgroups.of_this_process().child(f"nodesmith-lab-{secrets.token_hex(4)}")
        self.nodes = []
        self._forwarders: list[Forwarder] = []

    def __enter__(self) -> "Sandbox":
        busybox = parts.program("busybox")
        self.logs.mkdir(parents=True, exist_ok=True)
        Path(self.temporary_directory).mkdir(parents=True)
        (self.scratch / "hosts").write_text(HOSTS)
        (self.scratch / "resolv.conf").touch()
        janitor = ["sh", SCRIPTS / "janitor.sh", self.scratch, *self.cgroups.directories, "--"]
        init = ["sh", SCRIPTS / "sandbox.sh", self.directory, busybox, f"{ADDRESS}/24"]
        self._janitor = self._boot(
            [*janitor, *UNSHARE, *init],
            depth=2,
            env=self.environment(),
            stdin=subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C does not stop it from cleaning up
        )
        return self

    def __exit__(self, *_) -> None:
        for forwarder in self._forwarders:
            forwarder.close()
        for node in self.nodes:
            node.power_off()
        self._janitor.stdin.close()
        self._janitor.wait(120)
        self._reap_daemons()

    def prefix(self) -> list[str]:
        return ["nsenter", f"--target={self.init_pid}", "-n", "-m", "-p", "-u", "-i"]

    def connect(self, address: str, port: int) -> socket.socket:
        with self.network():
            return socket.create_connection((address, port))

    def forward(self, address: str, port: int, *, local_port: int = 0) -> int:
        """Returns a port on the test's own 127.0.0.1 that leads to `address:port` inside."""
        self._forwarders.append(Forwarder(lambda: self.connect(address, port), local_port))
        return self._forwarders[-1].port


def _require_a_machine_that_can_isolate() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        parts.missing("isolated nodes need root on Linux")
    if not os.access(MOUNTS / "memory/tasks", os.W_OK):
        parts.missing("isolated nodes need writable cgroup v1 hierarchies")
    try:
        subprocess.run([*UNSHARE, "--cgroup", "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        parts.missing(f"isolated nodes need unshare and the right to make namespaces: {error}")
