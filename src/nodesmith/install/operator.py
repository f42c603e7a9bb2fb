"""The operator's account, permissions and Deployment, and the roles for its users."""

from collections.abc import Sequence
from typing import Any

from nodesmith.api.kinds import (
    CLUSTER_KINDS,
    GROUP,
    HOST,
    OPERATOR,
    USER_KINDS,
    Json,
    component_labels,
)
from nodesmith.install.objects import (
    IN_OWN_NAMESPACE,
    OWN_NAMESPACE,
    RBAC,
    binding,
    metadata,
    role,
    rule,
    service_account,
)
from nodesmith.install.permissions import READ, WRITE, operator_rules
from nodesmith.install.settings import InstallSettings
from nodesmith.runtime.controller import Controller

PORT = 8080
PORT_NAME = "http"
_USER = 65532
# It must be able to return to a node that it cordoned for a reboot, which may be its only one.
_CORDONED = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def operator_objects(
    settings: InstallSettings, controllers: Sequence[Controller[Any]]
) -> list[Json]:
    account = {"kind": "ServiceAccount", "name": OPERATOR, "namespace": settings.namespace}
    everywhere = role(metadata(OPERATOR, None), operator_rules(controllers, local=False))
    at_home = role(metadata(OPERATOR, settings), operator_rules(controllers, local=True))
    return [
        service_account(OPERATOR, settings),
        everywhere,
        binding(everywhere, account),
        at_home,
        binding(at_home, account),
        *_user_roles(),
        _deployment(settings),
    ]


def _user_roles() -> list[Json]:
    view = metadata("nodesmith-view", None)
    view["labels"][f"{RBAC}/aggregate-to-view"] = "true"
    reading = rule(GROUP, sorted(kind.plural for kind in CLUSTER_KINDS), READ)
    # Not part of the built-in `edit`: it lets one make machines and volumes through the operator.
    edited = sorted(kind.plural for kind in USER_KINDS if kind.group == GROUP and kind != HOST)
    writing = rule(GROUP, edited, ["update", *WRITE])
    return [role(view, [reading]), role(metadata("nodesmith-edit", None), [reading, writing])]


def _deployment(settings: InstallSettings) -> Json:
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": component_labels("operator")},
    }
    pod = {
        "serviceAccountName": OPERATOR,
        "enableServiceLinks": False,
        "imagePullSecrets": settings.image_pull_secrets,
        "nodeSelector": settings.node_selector,
        "tolerations": [_CORDONED, *settings.tolerations],
        "topologySpreadConstraints": [spread],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(settings)],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(OPERATOR, settings),
        "spec": {
            "replicas": settings.replicas,
            "selector": {"matchLabels": component_labels("operator")},
            "template": {"metadata": {"labels": component_labels("operator")}, "spec": pod},
        },
    }


def _container(settings: InstallSettings) -> Json:
    def probe(path: str, period: int, failures: int) -> Json:
        timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
        return {"httpGet": {"path": path, "port": PORT_NAME}, **timing}

    return {
        "name": "operator",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "args": [
            "operator",
            "--cluster",
            IN_OWN_NAMESPACE,
            f"--listen=:{PORT}",
            f"--log-level={settings.log_level}",
        ],
        "env": [OWN_NAMESPACE, *settings.env],
        "ports": [{"name": PORT_NAME, "containerPort": PORT}],
        "livenessProbe": probe("/healthz", period=10, failures=6),
        "readinessProbe": probe("/readyz", period=5, failures=3),
        "resources": settings.resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
