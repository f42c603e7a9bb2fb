"""Plays each machine's kubelet, and the DaemonSet controller for kube-proxy."""

import threading

from tests.lab.kubeapi import ApiError
from tests.lab.talos.pods import component_image, pod_status

_CORDONED = "talos.dev/cordoned"


def evictable(pod) -> bool:
    """Whether a drain should have removed it."""
    metadata = pod["metadata"]
    return not (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", []))
        or pod["status"].get("phase") in ("Succeeded", "Failed")
    )


class Kubelets:
    def __init__(self, cluster, api):
        self._cluster, self._api = cluster, api
        self._written, self._lock = {}, threading.Lock()
        account = {"name": "default", "namespace": "kube-system"}
        for metadata in (account, {**account, "namespace": "default"}):
            api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})

    def step(self):
        with self._lock:
            machines = list(self._cluster.machines.values())
            nodes = {node["metadata"]["name"]: node for node in self._api.list("Node")}
            pods = self._api.list("Pod")
            proxy = self._proxy(machines)
            for machine in machines:
                own = [pod for pod in pods if pod["spec"].get("nodeName") == machine.name]
                self._node(machine, nodes.get(machine.name))
                self._pods(machine, own, proxy)
            if proxy:
                self._proxy_status(proxy, machines)

    def undrained(self, machine) -> tuple[bool, list[str]]:
        """Whether its Node is cordoned, and the pods that are still on it."""
        node = self._api.get("Node", machine.name)
        pods = [pod for pod in self._api.list("Pod") if pod["spec"].get("nodeName") == machine.name]
        left = [pod["metadata"] for pod in pods if evictable(pod)]
        cordoned = bool(node and node["spec"].get("unschedulable"))
        return cordoned, [f"{metadata['namespace']}/{metadata['name']}" for metadata in left]

    def drain_for_upgrade(self, machine, cordoned, pods):
        """The older Upgrade call drains by itself, and later lifts only a cordon of its own."""
        if not cordoned:
            self._cordon(machine, True)
        for namespace, _, name in (pod.partition("/") for pod in pods):
            self._api.delete("Pod", name, namespace, force=True)

    def remove(self):
        self._api.delete("DaemonSet", "kube-proxy", "kube-system")
        for pod in self._api.list("Pod"):
            if pod["spec"].get("nodeName") in self._cluster.machines:
                self._delete(pod)
        for name in self._cluster.machines:
            self._api.delete("Node", name, force=True)

    def _cordon(self, machine, on):
        metadata = {"annotations": {_CORDONED: "true" if on else None}}
        patch = {"metadata": metadata, "spec": {"unschedulable": on or None}}
        self._api.patch("Node", machine.name, None, patch)

    def _node(self, machine, node):
        live = machine.effects
        metadata = {"name": machine.name, "labels": machine.labels}
        metadata["annotations"] = live["annotations"]
        ready = "True" if machine.node_ready else "False" if machine.reachable else "Unknown"
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        if machine.node_ready or not node:
            status["addresses"] = [
                {"type": "InternalIP", "address": machine.host},
                {"type": "Hostname", "address": machine.name},
            ]
            status["nodeInfo"] = {
                "kubeletVersion": machine.kubelet_image.partition("@")[0].rpartition(":")[2],
                "osImage": f"Talos ({machine.version})",
                "bootID": machine.boot_id,
            }
        wanted = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
        machine.node = node = self._write(wanted, node)
        taints = [_taint(key, value) for key, value in live["taints"].items()]
        before = self._written.get(("taints", machine.name), [])
        if taints != before:
            others = [taint for taint in node["spec"].get("taints", []) if taint not in before]
            self._api.patch("Node", machine.name, None, {"spec": {"taints": others + taints}})
            self._written["taints", machine.name] = taints
        marked = _CORDONED in node["metadata"].get("annotations", {})
        if marked and machine.up:
            self._cordon(machine, False)

    def _pods(self, machine, pods, proxy):
        wanted = machine.static_pods() + ([_proxy_pod(machine, proxy)] if proxy else [])
        present = {_key(pod): pod for pod in pods}
        for pod in wanted:
            found = present.pop(_key(pod), None)
            if found and "deletionTimestamp" in found["metadata"]:
                self._delete(found)
            else:
                self._write_pod(pod, found)
        for pod in present.values() if machine.node_ready else ():
            metadata = pod["metadata"]
            mirror = "kubernetes.io/config.mirror" in metadata.get("annotations", {})
            if mirror or ("deletionTimestamp" in metadata and not metadata.get("finalizers")):
                self._delete(pod)
            elif pod["status"].get("phase") == "Pending":
                status = pod_status(pod["spec"]["containers"], True)
                self._api.patch_status("Pod", metadata["name"], metadata["namespace"], status)

    def _write_pod(self, pod, found):
        """A kubelet carries on when the API server refuses a mirror pod."""
        try:
            self._write(pod, found)
        except ApiError as error:
            if error.code not in (403, 404, 422):
                raise

    def _write(self, wanted, found):
        """Only what has changed is written, so a test's own edit of a status lasts."""
        key, body = (wanted["kind"], *_key(wanted)), {**wanted, "status": None}
        if found and self._written.get(key) == wanted:
            return found
        del body["status"]
        self._api.apply(body, manager="kubelet")
        stored = self._api.patch_status(wanted["kind"], key[2], key[1], wanted["status"])
        self._written[key] = wanted
        return stored

    def _delete(self, pod):
        self._api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], force=True)

    def _proxy(self, machines):
        """Talos creates the DaemonSet if it is missing, and never updates it."""
        found = self._api.get("DaemonSet", "kube-proxy", "kube-system")
        first = next((machine for machine in machines if machine.control_plane), None)
        if found or not first or first.effects["kube-proxy"].get("disabled"):
            return found
        labels = {"k8s-app": "kube-proxy", "tier": "node"}
        containers = [{"name": "kube-proxy", "image": component_image(first, "kube-proxy")}]
        template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
        daemon_set = {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": "kube-proxy", "namespace": "kube-system", "labels": labels},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }
        return self._api.apply(daemon_set, manager="talos")

    def _proxy_status(self, proxy, machines):
        ready = sum(_proxy_pod(m, proxy)["status"]["phase"] == "Running" for m in machines)
        scheduled = ("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled")
        status = {
            **dict.fromkeys(scheduled, len(machines)),
            **dict.fromkeys(("numberReady", "numberAvailable"), ready),
            "observedGeneration": proxy["metadata"]["generation"],
        }
        if any(proxy["status"].get(key, 0) != value for key, value in status.items()):
            self._api.patch_status("DaemonSet", "kube-proxy", "kube-system", status)


def _proxy_pod(machine, proxy):
    template = proxy["spec"]["template"]
    containers = [{"name": c["name"], "image": c["image"]} for c in template["spec"]["containers"]]
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "kube-proxy", "controller": True}
    ready = machine.node_ready and machine.cluster.has_image(containers[0]["image"])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"kube-proxy-{machine.name}",
            "namespace": "kube-system",
            "labels": template["metadata"]["labels"],
            "ownerReferences": [{**owner, "uid": proxy["metadata"]["uid"]}],
        },
        "spec": {"nodeName": machine.name, "containers": containers},
        "status": pod_status(containers, ready),
    }


def _key(obj):
    return obj["metadata"].get("namespace"), obj["metadata"]["name"]


def _taint(key, text):
    value, _, effect = text.rpartition(":")
    return {"key": key, "effect": effect, **({"value": value} if value else {})}
