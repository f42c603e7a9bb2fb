"""Reads readiness and input hashes from stored objects."""

from enum import StrEnum
from typing import NamedTuple

from nodesmith.api.hints import read_hint
from nodesmith.api.kinds import FINALIZER, NAMED_KINDS, USER_KINDS, Json, Key, Kind
from nodesmith.api.reasons import Fault, Reason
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
        return Health(State.WAITING, Reason.NOT_RECONCILED, _unseen(obj["metadata"]))
    if ready.get("status") == "True":
        state = State.READY
    elif condition(obj, "Stalled").get("status") == "True":
        state = State.STALLED
    else:
        state = State.WAITING
    message = ready.get("message", "")
    if commands := (obj["status"].get("cause") or {}).get("commands"):
        message = read_hint(message, commands)
    return Health(state, ready.get("reason", ""), message)


def _unseen(metadata: Json) -> str:
    """A deletion raises the generation too, although the spec is the same."""
    if "deletionTimestamp" in metadata and FINALIZER in metadata.get("finalizers", ()):
        return f"it is being deleted, and no controller has removed the finalizer {FINALIZER} yet"
    return "no controller has seen this spec yet"


def health_of(fault: Fault) -> Health:
    return Health(State.WAITING if fault.waiting else State.STALLED, fault.reason, fault.message)


def cause_of(obj: Json) -> Fault | None:
    """Reads back the fault that keeps an object from being Ready.

    Its subject is None where the object itself is at fault. Release 0.1.0 wrote no `status.cause`,
    so there the whole message stands as what was seen.
    """
    state, reason, message = health(obj)
    if state is State.READY:
        return None
    waiting, cause = state is State.WAITING, (obj.get("status") or {}).get("cause") or {}
    own = cause.get("subject") == full_name(Key.of(obj))
    # A writer that knows only conditions may have left an earlier cause in place.
    if not cause or reason == Reason.NOT_RECONCILED or (own and cause["reason"] != reason):
        return Fault(Reason.read(reason), message, waiting=waiting)
    return read_cause(cause, Key.of(obj), waiting=waiting)


def read_cause(cause: Json, reporter: Key, *, waiting: bool) -> Fault:
    """Reads back what `cause_json` spelled."""
    return Fault(
        Reason.read(cause["reason"]),
        cause["seen"],
        read_hint(cause.get("fix", ""), cause.get("commands", ())),
        waiting=waiting,
        subject=None if cause["subject"] == full_name(reporter) else named_key(cause["subject"]),
        server=cause.get("server", ""),
        of_setup=cause.get("ofSetup", False),
    )


def held_in_deletion(obj: Json) -> Fault | None:
    """Tells of an object that only others' finalizers keep. Its status is no longer renewed."""
    finalizers = obj["metadata"].get("finalizers", ())
    if "deletionTimestamp" not in obj["metadata"] or not finalizers or FINALIZER in finalizers:
        return None
    return Fault(
        Reason.DELETING,
        f"it is being deleted, and waits for the finalizer {', '.join(finalizers)}",
        "check the program that set that finalizer",
    )


def cause_json(fault: Fault, reporter: Key) -> Json:
    """Spells a fault as `status.cause` does."""
    return {
        "reason": str(fault.reason),
        "seen": fault.seen,
        "fix": fault.fix,
        "subject": full_name(fault.subject or reporter),
        **({"server": fault.server} if fault.server else {}),
    }


def content(obj: Json) -> Json:
    """What an object declares, apart from its metadata and status."""
    return {field: value for field, value in obj.items() if field not in ("metadata", "status")}


def full_name(key: Key) -> str:
    """Names an object as `status.inputs` and `status.cause` do."""
    return f"{key.kind.name}/{key.namespace}/{key.name}"


def named_key(name: str) -> Key:
    """Reads a `full_name` back. Another program's kind comes back without its group."""
    kind_name, namespace, object_name = name.split("/")
    kinds = (kind for kind in NAMED_KINDS if kind.name == kind_name)
    return Key(next(kinds, Kind("", kind_name)), namespace, object_name)


def input_key(name: str) -> Key | None:
    """The object that `status.inputs` names, if it is of a kind that users write."""
    key = named_key(name)
    return key if key.kind in USER_KINDS else None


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
