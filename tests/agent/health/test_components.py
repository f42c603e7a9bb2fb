import json

import pytest

from nodesmith.agent.health import checks
from nodesmith.agent.health.node import LocalNode
from nodesmith.agent.root import Root
from nodesmith.api.controlplane import COMPONENT_NAMES
from nodesmith.api.reasons import Fault
from tests.agent.hosts import lay_out


def manifest(name, image):
    spec = {"containers": [{"name": name, "image": image}]}
    metadata = {"name": name, "namespace": "kube-system"}
    return json.dumps({"kind": "Pod", "metadata": metadata, "spec": spec})


async def test_a_backup_in_the_manifest_directory_is_named_once_it_differs(tmp_path):
    async def check(files):
        lay_out(tmp_path, files)
        checks._require_components(await LocalNode.find(Root(tmp_path), tmp_path / "state"))

    files = {f"/pods/{name}.yaml": manifest(name, "old") for name in COMPONENT_NAMES}
    files["/var/lib/kubelet/config.yaml"] = "staticPodPath: /pods"
    await check(files | {"/pods/etcd.yaml.bak": manifest("etcd", "old")})
    with pytest.raises(Fault, match=r"/pods/etcd\.yaml\b.*/pods/etcd\.yaml\.bak"):
        await check({"/pods/etcd.yaml": manifest("etcd", "new")})
