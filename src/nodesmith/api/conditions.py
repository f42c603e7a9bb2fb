"""Reads readiness and input hashes from stored objects."""

from enum import StrEnum
from typing import NamedTuple

from nodesmith.api.kinds import USER_KINDS, Json, Key
from nodesmith.api.reasons import Reason
from nodesmith.formats.digest import short_digest


class State(StrEnum):
    READY = "Ready"
    WAITING = "Reconciling"
    STALLED = "Stalled"


class Health(NamedTuple):
    state: State
    reason: str
    message: str


def condition(obj: Json, type_: str) -> Json:
    """The condition of that type, or an empty one."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((found for found in conditions if found.get("type") == type_), {})


def health(obj: Json) -> Health:
    """What status says of the present spec. A verdict on an older spec counts for nothing."""
    ready = condition(obj, "Ready")
    if not ready or obj["status"].get("observedGeneration") != obj["metadata"].get("generation"):
        return Health(State.WAITING, Reason.NOT_RECONCILED, "no controller has seen this spec yet")
    if ready.get("status") == "True":
        state = State.READY
    elif condition(obj, "Stalled").get("status") == "True":
        state = State.STALLED
    else:
        state = State.WAITING
    return Health(state, ready.get("reason", ""), ready.get("message", ""))


def content(obj: Json) -> Json:
    """What an object declares, apart from its metadata and status."""
    return {field: value for field, value in obj.items() if field not in ("metadata", "status")}


def input_name(key: Key) -> str:
    """How `status.inputs` names an object."""
    return f"{key.kind.name}/{key.namespace}/{key.name}"


def input_key(name: str) -> Key | None:
    """The object that `status.inputs` names, if it is of a kind that users write."""
    kind_name, namespace, object_name = name.split("/")
    kinds = (kind for kind in USER_KINDS if kind.name == kind_name)
    return next((Key(kind, namespace, object_name) for kind in kinds), None)


def input_hash(obj: Json | None) -> str:
    """How `status.inputs` records an object's content."""
    if obj is None:
        return "missing"
    if obj["kind"] == "Secret":  # a hash would let readers of status test guesses at the value
        return f"v{obj['metadata'].get('resourceVersion', '0')}"
    return short_digest(content(obj))


def inputs(obj: Json) -> dict[str, str]:
    found: dict[str, str] = (obj.get("status") or {}).get("inputs") or {}
    return found
