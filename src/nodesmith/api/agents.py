"""What the operator and the agents on a cluster agree on: who an agent is, and its heartbeat."""

from pathlib import Path

from nodesmith.api.kinds import GROUP

# The one store that may own the root `/`.
AGENT_STATE = Path("/var/lib/nodesmith")
HOST_STATE = f"{AGENT_STATE}/host"  # under each host's root

AGENT_SERVICE_ACCOUNT = "nodesmith-agent"
# An agent outside a pod has a client certificate: this group, and this prefix before its node.
AGENT_GROUP = "nodesmith:agents"
AGENT_USER_PREFIX = "nodesmith:agent:"

HEARTBEAT_PREFIX = "agent."
HEARTBEAT_LABELS = {f"{GROUP}/heartbeat": "true"}
HEARTBEAT_SECONDS = 20.0
MISSED_HEARTBEATS = 3


def heartbeat_name(host: str) -> str:
    return HEARTBEAT_PREFIX + host


def agent_subjects(namespace: str) -> list[dict[str, str]]:
    """The subjects of a binding that reaches every agent."""
    return [
        {"kind": "ServiceAccount", "name": AGENT_SERVICE_ACCOUNT, "namespace": namespace},
        {"kind": "Group", "name": AGENT_GROUP, "apiGroup": "rbac.authorization.k8s.io"},
    ]
