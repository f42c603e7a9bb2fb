"""A stand-in for a hypervisor and for Talos: it runs launcher pods, and their VMs join as Nodes."""

import base64
import random

import yaml

from tests.lab.management.kubevirt import handler_on

_HYPERVISOR = "hypervisor"
_VMI = "VirtualMachineInstance"
_ROOM = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "100"}
_ROOM |= {f"devices.kubevirt.io/{device}": "100" for device in ("kvm", "tun", "vhost-net")}
_PRESSURES = ("Memory", "Disk", "PID")  # Cluster API calls no Node healthy without these.
_LABELS = {
    "kubevirt.io/schedulable": "true",
    "kubernetes.io/arch": "amd64",
    "machine-type.node.kubevirt.io/q35": "true",
}


def disk_image(version):
    """What a guest reads on its disk, and then reports as its OS."""
    # CDI misreads an xz file that is only a few hundred bytes long, so the rest is random.
    line = f"Talos ({version})\n".encode()
    return line + random.Random(0).randbytes((1 << 20) - len(line))


class Guests:
    """`booted` has each VM's bootstrap data. Those whose data has a word of `stuck` never join."""

    def __init__(self, api, storage):
        self._api, self._storage = api, storage
        self.booted, self.stuck = {}, set()
        self._add_node(_HYPERVISOR, {"capacity": _ROOM, "allocatable": _ROOM}, labels=_LABELS)
        self._handler = handler_on(api, _HYPERVISOR)

    def step(self):
        for pod in self._api.list("Pod", labels="kubevirt.io=virt-launcher"):
            if pod["spec"].get("nodeName") == _HYPERVISOR:
                self._run_pod(pod)
        for instance in self._api.list(_VMI):
            self._run_instance(instance)

    def _run_pod(self, pod):
        where = pod["metadata"]["name"], pod["metadata"]["namespace"]
        if pod["metadata"].get("deletionTimestamp"):
            self._api.delete("Pod", *where, force=True)
        elif pod["status"]["phase"] == "Pending":
            running = {"image": "", "imageID": "", "ready": True, "restartCount": 0}
            running["state"] = {"running": {}}
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            for kind in ("container", "initContainer"):
                containers = pod["spec"].get(f"{kind}s", ())
                status[f"{kind}Statuses"] = [{"name": one["name"], **running} for one in containers]
            self._api.patch_status("Pod", *where, status)

    def _run_instance(self, instance):
        metadata, status = instance["metadata"], instance.get("status", {})
        where, phase = (metadata["name"], metadata["namespace"]), status.get("phase")

        def report(**fields):
            path = f"/apis/kubevirt.io/v1/namespaces/{where[1]}/virtualmachineinstances/{where[0]}"
            self._handler.request("PUT", path, instance | {"status": status | fields})

        if metadata.get("deletionTimestamp"):
            if phase in ("Scheduled", "Running"):
                report(phase="Succeeded")
        elif phase == "Scheduled":
            # The controller's patches test the list as Go writes it, with these nulls.
            # A merge patch would drop them, so `report` replaces the object.
            times = {"lastProbeTime": None, "lastTransitionTime": None}
            migratable = {"type": "LiveMigratable", "status": "True", **times}
            conditions = [*status["conditions"], migratable]
            interfaces = [{"name": "default", "ipAddress": "192.0.2.10"}]
            report(phase="Running", interfaces=interfaces, conditions=conditions)
        elif phase == "Running" and not self._api.get("Node", metadata["name"]):
            self._boot(instance["spec"], *where)

    def _boot(self, spec, name, namespace):
        volumes = {source: one[source] for one in spec["volumes"][::-1] for source in one}
        if "cloudInitConfigDrive" not in volumes:
            return
        drive = volumes["cloudInitConfigDrive"]["secretRef"]["name"]
        if not (secret := self._api.get("Secret", drive, namespace)):
            return  # Its namespace is being deleted.
        text = self.booted[name] = base64.b64decode(secret["data"]["userdata"]).decode()
        if any(word in text for word in [*self.stuck]):
            return
        with self._storage.disk(namespace, volumes["dataVolume"]["name"]).open("rb") as disk:
            system = disk.readline(100).decode().strip()
        machine = next(yaml.safe_load_all(text))["machine"]
        kubelet = machine["kubelet"]["image"].rpartition(":")[2]
        status = {"nodeInfo": {"osImage": system, "kubeletVersion": kubelet}}
        self._add_node(name, status, annotations=machine.get("nodeAnnotations"))

    def _add_node(self, name, status, **metadata):
        node = {"metadata": {"name": name, **metadata}}
        calm = [{"type": f"{what}Pressure", "status": "False"} for what in _PRESSURES]
        node["status"] = {**status, "conditions": [{"type": "Ready", "status": "True"}, *calm]}
        self._api.request("POST", "/api/v1/nodes", node)
