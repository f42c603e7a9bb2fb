import json

import pytest
import yaml

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.host import with_manifests
from nodesmith.agent.staticpods.setup import KubeletSetup
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from tests.agent.hosts import config as node_config
from tests.agent.hosts import lay_out
from tests.harness import nodesmith, resource
from tests.lab.nodes.node import pod


def apply(tmp_path, expect=0, **layer):
    objects = [
        resource("Host", "node-a", {"root": str(tmp_path / "root")}),
        resource("MachineConfig", "pods", {"pools": ["all"], **layer}),
        resource("NodePool", "all", {"hosts": {"selector": {}}}),
    ]
    text = "\n---\n".join(map(json.dumps, objects))
    done = nodesmith("apply", "-f", "-", "--state", tmp_path / "state", input=text, expect=expect)
    return done.stdout + done.stderr


def test_a_directory_root_gets_manifest_files_and_keeps_those_of_others(tmp_path):
    manifests = tmp_path / "root/etc/kubernetes/manifests"
    apply(tmp_path, staticPods=[pod("web")], controlPlane={"kubernetesVersion": "v1.34.3"})
    pods = {
        p["metadata"]["name"]: p
        for p in (yaml.safe_load(f.read_text()) for f in manifests.iterdir())
    }
    assert len(pods) == 5
    assert "--name=node-a" in pods["etcd"]["spec"]["containers"][0]["command"]
    config = yaml.safe_load((tmp_path / "root/var/lib/kubelet/config.yaml").read_text())
    assert config["staticPodPath"] == "/etc/kubernetes/manifests"

    (manifests / "db.yaml.bak").write_text(json.dumps(pod("db")))
    assert "db.yaml.bak holds a pod of the same name" in apply(tmp_path, 1, staticPods=[pod("db")])
    assert "no agent to serve" in apply(
        tmp_path, 1, staticPods=[pod("web")], staticPodDelivery="URL"
    )
    apply(tmp_path)
    assert [file.name for file in manifests.iterdir()] == ["db.yaml.bak"]


@pytest.mark.parametrize("ours", [{}, {"staticPodPath": "../pods/"}])
def test_a_relative_path_starts_beside_the_kubelets_config(tmp_path, ours):
    lay_out(tmp_path, {"/var/lib/kubelet/config.yaml": "staticPodPath: ../pods"})
    wanted = node_config(staticPods=[pod("web")], kubelet={"config": ours})
    (manifest,) = with_manifests(wanted, Root(tmp_path), "node-a").files
    assert manifest.path == "/var/lib/pods/nodesmith_default_web.yaml"


def test_a_relative_path_in_a_flag_or_drop_in_starts_at_the_root():
    files = {
        "/etc/k/main.yaml": b"{tlsCertFile: a, staticPodPath: b, authentication: "
        b"{x509: {clientCAFile: ca.crt}}}",
        "/etc/k/d/1.conf": b"staticPodPath: pods",
    }
    flags = ["--config=/etc/k/main.yaml", "--config-dir=/etc/k/d", "--tls-cert-file=k.crt"]
    setup = KubeletSetup.of(HostFacts(MemoryTree(files), command_lines={"kubelet": flags}))
    found = setup.cluster_ca, setup.manifests, setup.serving_certificate
    assert found == ("/etc/k/ca.crt", "/pods", "/k.crt")
