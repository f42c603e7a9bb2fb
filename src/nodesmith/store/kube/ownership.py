"""Tells from an object's managedFields that applying it again would change nothing."""

import json

from nodesmith.api.kinds import Json

_UNOWNED_METADATA = ("name", "namespace", "uid", "generation", "creationTimestamp")


def already_applied(wanted: Json, live: Json, manager: str) -> bool:
    """The manager owns exactly the wanted fields, and they hold the wanted values.

    In doubt it says no, which costs only a request.
    """
    owned = next(
        (
            entry.get("fieldsV1", {})
            for entry in live["metadata"].get("managedFields", ())
            if (entry.get("manager"), entry.get("operation")) == (manager, "Apply")
            and entry.get("apiVersion") == wanted["apiVersion"]
            and not entry.get("subresource")
        ),
        None,
    )
    fields = {k: v for k, v in wanted.items() if k not in ("apiVersion", "kind", "metadata")}
    if metadata := {k: v for k, v in wanted["metadata"].items() if k not in _UNOWNED_METADATA}:
        fields["metadata"] = metadata
    return owned is not None and _mapping_holds(fields, live, owned)


def _mapping_holds(wanted: Json, live: Json, owned: Json) -> bool:
    return {f"f:{name}" for name in wanted} == owned.keys() - {"."} and all(
        _holds(value, live.get(name), owned[f"f:{name}"]) for name, value in wanted.items()
    )


def _holds(wanted: object, live: object, owned: Json) -> bool:
    parts = owned.keys() - {"."}
    if parts and isinstance(wanted, dict) and isinstance(live, dict):
        return _mapping_holds(wanted, live, owned)
    if parts and not (isinstance(wanted, list) and len(wanted) == len(parts)):
        return False
    if live is None:
        return wanted in (None, {}, [])  # Built-in kinds drop what is empty.
    # To Python, 1 equals True.
    return wanted == live and (isinstance(wanted, str) or _spelled(wanted) == _spelled(live))


def _spelled(value: object) -> str:
    return json.dumps(value, sort_keys=True)
