"""What is stored about Talos machines must open in every later release."""

import base64
import json

from nodesmith.api.nodepool import NodePool
from nodesmith.config.talos.changes import config_digest
from nodesmith.pools.inplace.render import render_hosts
from nodesmith.pools.taloshosts.record import MachineRecord, machine_config, record_key
from nodesmith.store.reader import Overlay
from tests.harness import resource

CONFIG = "version: v1alpha1\nmachine: {type: worker, network: {}, certSANs: [a.example]}\n"
OS = {"version": "v1.13.6", "schematic": "ab" * 32, "extensions": ["iscsi-tools"]}
PROGRESS = {
    "adoptedOn": 12,
    "os": OS,
    "identity": {"id": "0123456789", "nodeName": "metal-1"},
    "talosconfig": {"secret": {"name": "prod", "key": "talosconfig"}},
    "sent": {
        "digest": "ee241f43b5",
        "how": "Trial",
        "at": 1.0,
        "bootId": "first",
        "edit": {"installer": "r.example/installer:v1.13.6", "programs": {"kubelet": "v1.34.3"}},
        "changes": ["0123456789"],
        "restarts": True,
        "oldContainers": {"kube-scheduler": "containerd://2"},
        "oldPods": {"default/web-metal-1": "containerd://3"},
        "cutOff": True,
    },
    "reboot": {
        "bootId": "first",
        "at": 2.0,
        "phase": "Installed",
        "unsure": True,
        "logMark": "0123456789",
        "installer": "i",
        "into": OS,
    },
    "failure": {"revision": "r", "at": 3.0, "reason": "TrialFailed", "seen": "s", "fix": "f"},
    "installer": "r.example/installer:v1.13.6",
    "lostInstalls": 1,
    "drained": "metal-1",
    "turn": "0123456789",
    "restartedAt": 4.0,
    "oldContainers": {"kube-apiserver": "containerd://1"},
    "oldPods": {"default/web-metal-1": "containerd://4"},
    "upgraded": ["kubelet"],
}


def test_a_record_with_every_field_opens_whole():
    values = {"base": CONFIG, "applied": CONFIG, "progress": json.dumps(PROGRESS)}
    data = {key: base64.b64encode(text.encode()).decode() for key, text in values.items()}
    assert record_key("default", "metal-1").name == "talos-machine.metal-1"
    record = MachineRecord.of(resource("Secret", "talos-machine.metal-1", data=data))
    assert record.progress.to_json() == PROGRESS and record.base == CONFIG
    assert config_digest(machine_config(CONFIG)) == record.progress.sent.digest


async def test_a_revision_keeps_its_name():
    talos = {"talosconfig": {"file": "/a"}, "version": "v1.13.6", "kubernetesVersion": "v1.34.3"}
    pool = resource("NodePool", "metal", {"hosts": {"selector": {}, "talos": talos}})
    rendered = await render_hosts(Overlay([pool]), NodePool.parse(pool))
    assert rendered.name == "rendered-metal-7c67aeacb4"
