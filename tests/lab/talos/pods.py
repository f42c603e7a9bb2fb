"""A machine's static pods, as its kubelet would mirror them."""

import hashlib

from tests.lab.talos.settings import COMPONENTS


def static_pods(machine) -> list[dict]:
    own = [_mirror(machine, pod, pod) for pod in machine.effects["pods"]]
    return control_plane_pods(machine) + own


def control_plane_pods(machine) -> list[dict]:
    found = []
    for name in COMPONENTS if machine.control_plane else ():
        if name != "kube-proxy":
            labels = {"k8s-app": name, "component": name, "tier": "control-plane"}
            metadata = {"name": name, "namespace": "kube-system", "labels": labels}
            containers = [{"name": name, "image": component_image(machine, name)}]
            pod = {"metadata": metadata, "spec": {"containers": containers}}
            found.append(_mirror(machine, pod, machine.effects[name]))
    return found


def component_image(machine, name) -> str:
    default = f"registry.k8s.io/{name}:v{machine.cluster.kubernetes_version}"
    return machine.effects[name].get("image") or default


def pod_status(containers, ready) -> dict:
    state = {"running": {}} if ready else {"waiting": {"reason": "ImagePullBackOff"}}
    common = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    return {
        "phase": "Running" if ready else "Pending",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], **common}
            for container in containers
        ],
    }


def _mirror(machine, pod, settings):
    name = pod.get("metadata", {}).get("name", "")
    containers = [
        {"name": container.get("name", ""), "image": container.get("image", "")}
        for container in pod.get("spec", {}).get("containers", [])
    ]
    pulled = all(machine.cluster.has_image(container["image"]) for container in containers)
    ready = pulled and machine.up and name not in machine.failing
    status = pod_status(containers, ready)
    for container in status["containerStatuses"]:  # A boot or a change of settings replaces it.
        run = hashlib.sha256(f"{machine.boot_id}{container['name']}{settings}".encode()).hexdigest()
        container["containerID"] = f"containerd://{run}"
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{name}-{machine.name}",
            "namespace": pod.get("metadata", {}).get("namespace", "default"),
            "labels": pod.get("metadata", {}).get("labels", {}),
            "annotations": {
                "kubernetes.io/config.mirror": name,
                "kubernetes.io/config.source": "file",
            },
        },
        "spec": {"nodeName": machine.name, "containers": containers},
        "status": status,
    }
