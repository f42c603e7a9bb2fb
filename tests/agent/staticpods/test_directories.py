import json

import yaml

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
