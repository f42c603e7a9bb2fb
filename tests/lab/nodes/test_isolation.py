"""The lab runs as root on a developer's machine, so it must be seen to leave no trace."""

import subprocess
import sys
from pathlib import Path

from tests.lab.nodes.cgroups import Cgroups
from tests.lab.nodes.node import Node
from tests.lab.nodes.processes import wait_until
from tests.lab.nodes.registry import Registry
from tests.lab.nodes.sandbox import Sandbox

TUNABLES = ["vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "kernel/hostname"]
TUNABLES += ["kernel/keys/root_maxkeys", "net/ipv4/ip_default_ttl"]


def machine():
    files = [Path("/proc/sys", name) for name in TUNABLES]
    files += [Path("/proc/self/mountinfo"), Path("/etc/ssl/certs/ca-certificates.crt")]
    return {file: file.read_bytes() for file in files}


def test_a_node_pulls_only_with_the_ca_and_leaves_the_machine_as_it_was(tmp_path):
    before = machine()
    with Sandbox(tmp_path) as sandbox:
        registry = Registry(sandbox)
        node = Node(sandbox, "node-a")
        node.start_kubelet()
        assert "x509: certificate signed by unknown authority" in node.pull_error(registry.image)

        node.write("/usr/local/share/ca-certificates/lab.crt", registry.ca.pem)
        node.run("update-ca-certificates")
        node.write("/etc/lab-sysctl", "63")
        node.run("cp", "/etc/lab-sysctl", "/proc/sys/net/ipv4/ip_default_ttl")
        boot = node.read("/proc/sys/kernel/random/boot_id")
        node.reboot()
        assert node.read("/proc/sys/kernel/random/boot_id") != boot
        assert node.pull_error(registry.image) is None

        for path in ("/proc/sys/vm/swappiness", "/usr/bin", "/tmp", "/sys/kernel"):
            assert node.run("test", "-w", path, check=False).returncode == 1, path
        assert "default" not in node.run("busybox", "ip", "route").stdout
        assert machine() == before
    assert not any(directory.exists() for directory in sandbox.cgroups.directories)
    assert not sandbox.scratch.exists()


def test_the_lab_ends_and_is_cleaned_up_when_the_test_process_is_killed(tmp_path):
    with Sandbox(tmp_path / "can-run"):
        pass
    script = (
        "import pathlib, sys\n"
        "from tests.lab.nodes.node import Node, Sandbox\n"
        "with Sandbox(pathlib.Path(sys.argv[1])) as sandbox:\n"
        "    node = Node(sandbox, 'node-a')\n"
        "    print(node.init_pid, sandbox.cgroups.directories[0].name, flush=True)\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    repository = Path(__file__).parents[3]
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], cwd=repository, **pipes
    ) as test:
        init, name = test.stdout.readline().split()
        cgroups = Cgroups.of_this_process().child(name).directories
        assert all(directory.exists() for directory in cgroups)
        test.kill()
    wait_until(lambda: not (tmp_path / "scratch").exists(), "the janitor")
    assert not any(directory.exists() for directory in cgroups)
    stat = Path(f"/proc/{init}/stat")
    assert not stat.exists() or ") Z " in stat.read_text()
