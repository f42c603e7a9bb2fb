"""The local Host's status, as the cluster's Host should show it."""

from nodesmith.api.kinds import Json


def upward_status(local: Json, remote: Json) -> Json | None:
    """None while the local status still describes an earlier spec."""
    status = local.get("status") or {}
    if status.get("observedGeneration") != local["metadata"]["generation"]:
        return None
    observed = {"observedGeneration": remote["metadata"]["generation"]}
    conditions = [condition | observed for condition in status.get("conditions", ())]
    # `inputs` names objects in the node's own store.
    fields = {name: value for name, value in status.items() if name != "inputs"}
    return fields | observed | {"conditions": conditions}
