"""The agent's account, permissions, admission policy and DaemonSet."""

from nodesmith.api.agents import (
    AGENT_GROUP,
    AGENT_SERVICE_ACCOUNT,
    AGENT_STATE,
    AGENT_USER_PREFIX,
    HEARTBEAT_PREFIX,
    agent_subjects,
)
from nodesmith.api.kinds import GROUP, HOST, LEASE, Json, component_labels
from nodesmith.install.objects import (
    IN_OWN_NAMESPACE,
    OWN_NAMESPACE,
    binding,
    metadata,
    role,
    rule,
    service_account,
)
from nodesmith.install.permissions import READ
from nodesmith.install.settings import InstallSettings

HOST_MOUNT = "/host"
_NAME = AGENT_SERVICE_ACCOUNT
_ADMISSION = "admissionregistration.k8s.io/v1"
_NODE_CLAIM = "authentication.kubernetes.io/node-name"


def agent_objects(settings: InstallSettings) -> list[Json]:
    """Lists the agent's objects, the policy first, so that no agent has rights without it.

    Revisions and their Secrets are not here: the operator grants each one by name.
    """
    subjects = agent_subjects(settings.namespace)
    reporting = role(
        metadata(_NAME, settings, component="agent"),
        [
            rule(GROUP, [HOST.plural], READ),
            rule(GROUP, [f"{HOST.plural}/status"], ["patch"]),
            # Changing an object's owner takes the right to delete it.
            rule(LEASE.group, [LEASE.plural], ["create", "patch", "delete"]),
        ],
    )
    kubelet = role(
        metadata(_NAME, None, component="agent"),
        [rule("", ["nodes/configz", "nodes/pods"], ["get"])],
    )
    return [
        *_own_node_policy(),
        service_account(_NAME, settings, component="agent"),
        reporting,
        binding(reporting, *subjects),
        kubelet,
        binding(kubelet, *subjects),
        _daemon_set(settings),
    ]


def _own_node_policy() -> list[Json]:
    """Limits an agent to the node that its token or certificate names, which RBAC cannot."""
    user = "request.userInfo"
    # In any namespace, or an installation that is moved would leave its agents unlimited.
    is_account = f"{user}.username.matches('^system:serviceaccount:[^:]+:{_NAME}$')"
    is_agent = f"{is_account} || '{AGENT_GROUP}' in {user}.?groups.orValue([])"
    node = (
        f"{user}.username.startsWith('{AGENT_USER_PREFIX}')"
        f" ? {user}.username.substring({len(AGENT_USER_PREFIX)})"
        f" : {user}.?extra[?'{_NODE_CLAIM}'].orValue([''])[0]"
    )
    own_name = f"(request.resource.resource == '{LEASE.plural}' ? '{HEARTBEAT_PREFIX}' : '')"
    guarded = [
        {
            "apiGroups": [group],
            "apiVersions": ["*"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
            "resources": resources,
        }
        for group, resources in (
            (GROUP, [HOST.plural, f"{HOST.plural}/status"]),
            (LEASE.group, [LEASE.plural]),
        )
    ]
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": guarded},
        "matchConditions": [{"name": "is-an-agent", "expression": is_agent}],
        "variables": [
            {"name": "node", "expression": node},
            {"name": "name", "expression": "(object == null ? oldObject : object).metadata.name"},
        ],
        "validations": [
            {
                "expression": "variables.node != ''",
                "reason": "Forbidden",
                "message": "these credentials name no node; use a pod's token (Kubernetes 1.30 or "
                f"later), or a certificate for {AGENT_USER_PREFIX}NODE",
            },
            {
                "expression": f"variables.name == {own_name} + variables.node",
                "reason": "Forbidden",
                "message": "an agent may write only the status and heartbeat of its own Host",
            },
        ],
    }
    head = {"apiVersion": _ADMISSION, "metadata": metadata(_NAME, None, component="agent")}
    enforced = {"policyName": _NAME, "validationActions": ["Deny"]}
    return [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": enforced},
    ]


def _daemon_set(settings: InstallSettings) -> Json:
    container = {
        "name": "agent",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "args": [
            "agent",
            "--cluster",
            "--node=$(NODE_NAME)",
            f"--host-root={HOST_MOUNT}",
            IN_OWN_NAMESPACE,
            f"--log-level={settings.log_level}",
        ],
        "env": [
            OWN_NAMESPACE,
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            {"name": "NODESMITH_STATE", "value": f"{HOST_MOUNT}{AGENT_STATE}"},  # for kubectl exec
        ],
        # No memory limit: the programs that it runs on the host count against it.
        "resources": {"requests": {"cpu": "10m", "memory": "80Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"privileged": True, "runAsUser": 0, "runAsGroup": 0},
        "volumeMounts": [
            {"name": "host", "mountPath": HOST_MOUNT, "mountPropagation": "HostToContainer"},
        ],
    }
    # A node whose agent is a systemd unit says so with this label.
    not_external = {"key": f"{GROUP}/agent", "operator": "NotIn", "values": ["external"]}
    wanted = {"nodeSelectorTerms": [{"matchExpressions": [not_external]}]}
    pod = {
        "serviceAccountName": _NAME,
        "enableServiceLinks": False,
        "imagePullSecrets": settings.image_pull_secrets,
        "hostNetwork": True,
        "hostPID": True,
        "priorityClassName": "system-node-critical",
        "nodeSelector": settings.agent.node_selector,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": wanted}},
        "tolerations": settings.agent.tolerations,
        "containers": [container],
        "volumes": [
            {"name": "host", "hostPath": {"path": "/", "type": "Directory"}},
        ],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": metadata(_NAME, settings, component="agent"),
        "spec": {
            "selector": {"matchLabels": component_labels("agent")},
            "minReadySeconds": 10,
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}},
            "template": {"metadata": {"labels": component_labels("agent")}, "spec": pod},
        },
    }
