"""Each command of the previous release's manual gives a compatible result after an upgrade.

Both programs run each one on an isolated node, from the same files at the same path. That node also
runs a control plane, which the previous agent brought up.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from nodesmith.api.kinds import INSTALL_NAMESPACE
from tests.agent.staticpods.lab import Agent, containers
from tests.compatibility import old_manual
from tests.compatibility.differences import unlisted
from tests.compatibility.previous import previous_lab, upgrade_operator
from tests.docs.reference import commands
from tests.lab import clusterapi
from tests.lab.agents import EVERY_NODE, bundle, layer
from tests.lab.cdi import Cdi
from tests.lab.nodes import kubeadm
from tests.lab.nodes.node import Node
from tests.lab.nodes.registry import Registry
from tests.lab.operator import SOURCE
from tests.manifests.test_cozystack import TEMPLATE, deployment, volume
from tests.pools.clusterapi import samples

NOT_RUN = {"operator": "it never ends; test_upgrade_cluster.py runs it"}
# What the pages leave to the reader, where they name a command in passing.
COMPLETED = {
    "apply": "-f site",
    "get": "nodepool",
    "import cozystack": "-f values.yaml --name md0",
    "pin": "-f site",
    "pin --refresh": "-f site",
    "plan": "-f site",
    "why nodepool/md0": "--cluster -n tenant",
    "wait nodepool/workers --cluster": f"-n {INSTALL_NAMESPACE}",
}
PLACEHOLDERS = {
    "--values FILE": "--values chart.yaml",
    "[--ca FILE]": "--ca corp-ca.pem",
    "get KIND": "get staticpods",
    "KIND/NAME": "disk/db",
    "-f PATH": "-f site",
    "-f DIR": "-f examples/talos",
    "URL": "https://registry.corp.example:5000",
    "HOST[:PORT]": "registry.corp.example:5000",
    "HOST": "registry.corp.example",
    "registry.corp.example": "registry.lab.test",
    "--host-root /host": "--host-root /",
}
_ARCHIVE = "rm case.tar.gz && nodesmith {} >&2 && tar -tzf *.tar.gz"
IN_SHELL = {
    "apply -f examples/quickstart": "rm -r .nodesmith && nodesmith {}",
    "plan -f .": "cd site && nodesmith {}",
    "why nodepool/md0 -n tenant-a": f"{Path(sys.executable).parent}/kubectl-nodesmith {{}}",
    # Without --foreground the signal comes twice, and a late second one gives 0.1.0 a traceback.
    "status --watch": "timeout --foreground --preserve-status -s INT 10 nodesmith {}",
    "gather": _ARCHIVE,
    "gather --cluster --output case.tar.gz": _ARCHIVE,
}
# The others print manifests or config, which are compared as they are.
ANSWER_IN_JSON = (
    "apply",
    "check",
    "get",
    "health",
    "pin",
    "plan",
    "status",
    "trace",
    "wait",
    "why",
)
VALUES = {"cluster": "demo", "resources": {"cpu": 4, "memory": "8Gi"}, "minReplicas": 1}
APPLICATIONS = {
    "kind": "List",
    "items": [
        {"kind": kind, "metadata": {"name": name, "namespace": "tenant-a"}, "spec": spec}
        for kind, name, spec in (
            ("KubernetesNodes", "demo-md0", VALUES),
            ("VMDisk", "db", {"source": {"image": {"name": "ubuntu"}}}),
        )
    ],
}


def command_line(command):
    words = f"{command} {COMPLETED.get(command, '')}".strip()
    for placeholder, value in PLACEHOLDERS.items():
        words = words.replace(placeholder, value)
    if words.split()[0] in ANSWER_IN_JSON and "--watch" not in words:
        words += " -o json"
    return IN_SHELL.get(command, "nodesmith {}").format(words)


class Reader:
    """Has the files that the pages speak of, and types each command into a fresh copy of them."""

    def __init__(self, previous, lab):
        self.previous, self.lab = previous, lab
        self.work, self.files = lab.sandbox.directory / "work", lab.sandbox.directory / "files"
        self.kubeconfig = lab.cluster.kubeconfig_inside("admin", "system:masters")
        self.node, self.spare = Node(lab.sandbox, "cp-1"), Node(lab.sandbox, "spare")
        Registry(lab.sandbox, port=443, ca=lab.registry.ca)
        self._write_files()
        self._fill_cluster()
        kubeadm.prepare(self.node)
        self.node.start_kubelet(joined=True)
        self.agent = Agent(self.node, previous / "src")
        self.agent.cli("apply", "-f", self.files / "control-plane.yaml")

    def _write_files(self):
        work, pages = self.work, old_manual.manifests(self.previous)
        shutil.copytree(self.previous / "examples", work / "examples")
        shutil.copytree(work / "examples/quickstart", work / "site")
        plane = pages["control-plane"].replace("registry.corp.example/k8s", kubeadm.REPOSITORY)
        plane = plane.replace(
            "    podSubnet", f"    etcd: {{version: {kubeadm.ETCD_TAG}}}\n    podSubnet"
        )
        files = {f"pages/{name}.yaml": text for name, text in pages.items()} | {
            "config/air-gap.yaml": pages["air-gap"],
            "control-plane.yaml": plane,
            "values.yaml": yaml.safe_dump(VALUES),
            "chart.yaml": "replicas: 2\nmonitoring: {enabled: true}\n",
        }
        for directory in ("", "pages/", "config/", "site/"):
            for name in ("corp-ca.pem", "corp-ca-2026.pem", "corp-ca-2036.pem"):
                files[directory + name] = self.lab.registry.ca.pem
        for name, text in files.items():
            (work / name).parent.mkdir(exist_ok=True)
            (work / name).write_text(text)
        config, images = work / "site/config.yaml", work / "site/images.yaml"
        config.write_text(config.read_text().replace("registry.corp.example", "registry.lab.test"))
        images.write_text(images.read_text().replace("      checksum:", "      # checksum:"))
        stuck = {"metadata": {"name": "boot"}, "spec": {"image": "base.absent"}}
        stuck |= {"apiVersion": "nodesmith.dev/v1alpha1", "kind": "Disk"}
        self._type(self.previous / "src", "nodesmith apply -f site", check=True)
        self._type(self.previous / "src", "nodesmith apply -f -", input=json.dumps(stuck))
        config.write_text(config.read_text().replace("[corp.example]", "[lab.corp.example]"))
        shutil.copytree(work, self.files)

    def _fill_cluster(self):
        cluster = self.lab.cluster
        for namespace in ("tenant", "tenant-a", "cozy-public"):
            cluster.create_namespace(namespace)
        golden = {"name": "vm-default-images-debian-13", "namespace": "cozy-public"}
        cluster.apply(
            volume(golden["name"], {"http": {"url": "https://images.test/d"}}),
            volume("vm-disk-db", {"pvc": golden}, "tenant-a", "9Gi"),
            deployment(),
            TEMPLATE,
        )
        capi = clusterapi.ClusterApi(cluster, "tenant")
        capi.create_cluster("demo")
        cluster.apply(samples.join_secret(None, "tenant"), samples.pool("md0", "tenant"))
        cluster.apply(samples.pool("md0", "tenant-a"), samples.pool("gpu"))  # these lack a Secret
        cluster.wait_for(lambda: cluster.list("MachineDeployment", "tenant"), "the Talos pool")
        capi.stage = "provisioned"
        capi.settle()
        with Cdi(cluster):
            cluster.wait_for(
                lambda: all(
                    one.get("status", {}).get("phase") == "Succeeded"
                    for one in cluster.list("DataVolume")
                )
            )
        old = self.previous / "src"
        for line in (
            "nodesmith import cozystack --cluster -n tenant-a > tenant-a.yaml",
            "nodesmith gather --cluster --output case.tar.gz",
        ):
            self._type(old, f"cd {self.files} && {line}", check=True)

    def _type(self, source, line, node=None, check=False, **options):
        env = {"PYTHONPATH": str(source), "KUBECONFIG": str(self.kubeconfig)}
        shell = "env", "-C", self.work, "sh", "-c", line
        done = (node or self.node).run(*shell, env=env, check=check, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def follow(self, source, wanted):
        self.lab.apply(
            bundle("corp", self.lab.registry.ca),
            layer("10-registry", trust={"registries": {self.lab.registry.host: "corp"}}),
            layer("10-tuning", nodeLabels={"tier": "general"}),
            EVERY_NODE,
        )
        results = {}
        for line in wanted:
            shutil.rmtree(self.work)
            shutil.copytree(self.files, self.work)
            node = self.node
            if "--uninstall" in line.split():
                node, agent = self.spare, Agent(self.spare, self.previous / "src")
                agent.apply(files=[{"path": "/etc/motd", "content": "ours\n"}])
                agent.daemon.stop()
            done = self._type(source, line, node, input=yaml.safe_dump(APPLICATIONS))
            results[line] = done.returncode, done.stdout
        return results


def test_each_flag_of_the_old_reference_is_still_taken(previous):
    now, listed = dict(commands()), old_manual.flags(previous)
    assert len(listed) == 20 and "--no-wait" in listed["apply"]
    for name, flags in listed.items():
        assert set(flags) <= {flag for option in now[name].params for flag in option.opts}, name


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_each_command_of_the_old_manual_gives_a_compatible_result(previous, tmp_path):
    wanted = [command for command in old_manual.commands(previous) if command not in NOT_RUN]
    wanted += [f"plan -f pages/{name}.yaml --offline" for name in old_manual.manifests(previous)]
    wanted = list(dict.fromkeys(map(command_line, wanted)))
    with previous_lab(previous, tmp_path, ["node-a"]) as lab:
        reader = Reader(previous, lab)
        before, running = reader.follow(previous / "src", wanted), containers(reader.node)
        upgrade_operator(lab)
        lab.replace_agents()
        reader.agent.daemon.stop()
        reader.agent = Agent(reader.node, SOURCE)
        after = reader.follow(SOURCE, wanted)
        assert containers(reader.node) == running and len(running) == 4

    assert len(wanted) == 63 and [line for line in wanted if before[line][0] == 2] == []
    found = {line: unlisted(line, before[line], after[line]) for line in wanted}
    assert {line: differences for line, differences in found.items() if differences} == {}
