"""Reading the static pods out of a `/pods` reply of 250 pods, beside decoding all of it."""

import json
import sys

from benchmarks.harness import Bench, Contender

PODS, STATIC, POLLS = 250, 4, 100
_WHEN = "2025-01-01T00:00:00Z"

# Both load the same modules, so that only the parsing differs.
_SCRIPT = """
import json, pathlib
from nodesmith.agent.staticpods.podlist import static_pods
reply = pathlib.Path("pods.json").read_bytes()
for _ in range({polls}):
    names = {names}
print(names)
"""
_OURS = '[report.name.partition("/")[2] for report in static_pods(reply)]'
_WHOLE = """[pod["metadata"]["name"] for pod in json.loads(reply)["items"]
    if pod["metadata"]["annotations"]["kubernetes.io/config.source"] in ("file", "http")]"""


def run(bench: Bench) -> None:
    reply = json.dumps({"kind": "PodList", "items": [_pod(number) for number in range(PODS)]})
    (bench.work / "pods.json").write_text(reply)
    ours, whole = (
        Contender(
            name,
            [sys.executable, "-c", _SCRIPT.format(polls=POLLS, names=names)],
            output=lambda stdout: stdout,
        )
        for name, names in (("nodesmith", _OURS), ("json.loads", _WHOLE))
    )
    bench.compare(f"{POLLS} replies of {PODS} pods, {len(reply) / 2**20:.1f} MiB each", ours, whole)


def _pod(number: int) -> dict:
    """A Deployment's pod with a sidecar, shaped as a kubelet returns it."""
    containers = [_container(name) for name in ("app", "proxy")]
    spec = {
        "containers": containers,
        "volumes": [{"name": f"v{n}", "configMap": {"name": f"config-{n}"}} for n in range(6)],
        "tolerations": [{"key": f"taint-{n}", "operator": "Exists"} for n in range(2)],
        "nodeName": "node-a",
        "serviceAccountName": "app",
    }
    conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady"]
    status = {
        "phase": "Running",
        "conditions": [
            {"type": name, "status": "True", "lastProbeTime": None, "lastTransitionTime": _WHEN}
            for name in [*conditions, "PodScheduled"]
        ],
        "podIPs": [{"ip": f"10.244.0.{number}"}],
        "containerStatuses": [_container_status(container) for container in containers],
    }
    metadata = {
        "name": f"app-7d9f8c6b5-{number:05}",
        "namespace": "default",
        "uid": f"{number:032x}",
        "labels": {f"app.kubernetes.io/label-{n}": f"value-{n}" for n in range(8)},
        "annotations": {
            "kubernetes.io/config.source": "http" if number < STATIC else "api",
            "kubernetes.io/config.seen": _WHEN,
            "checksum/config": f"{number:064x}",
        },
        "managedFields": [
            {"manager": "kube-controller-manager", "time": _WHEN, "fieldsV1": _fields(spec)},
            {"manager": "kubelet", "time": _WHEN, "fieldsV1": _fields(status)},
        ],
    }
    return {"metadata": metadata, "spec": spec, "status": status}


def _container(name: str) -> dict:
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    return {
        "name": name,
        "image": f"registry.corp.example/team/{name}:1.2.3",
        "args": [f"--option-{n}=value" for n in range(5)],
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(15)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": f"v{n}", "mountPath": f"/etc/{name}/{n}"} for n in range(6)],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": {"capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True},
    }


def _container_status(container: dict) -> dict:
    return {
        **{field: container[field] for field in ("name", "image", "resources", "volumeMounts")},
        "state": {"running": {"startedAt": _WHEN}},
        "lastState": {},
        "ready": True,
        "restartCount": 0,
        "imageID": f"{container['image']}@sha256:{'0' * 64}",
        "containerID": f"containerd://{'0' * 64}",
    }


def _fields(value: object) -> dict:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(child) for key, child in value.items()}
    if isinstance(value, list) and isinstance(value[0], dict):
        return {f'k:{{"name":"{n}"}}': {".": {}, **_fields(item)} for n, item in enumerate(value)}
    return {}
