"""Tells whether an object is already as we would apply it, without asking the server to try."""

from collections.abc import Sequence

from nodesmith.api.kinds import GROUP, Json
from nodesmith.formats.digest import short_digest
from nodesmith.formats.mergepatch import merge_patch

APPLIED = f"{GROUP}/applied"
CLI_MANAGER = "nodesmith"  # owns the fields that the apply command sets
# Lists in metadata to which each manager adds its own items.
SHARED_LISTS = ("finalizers", "ownerReferences")


def stamped(obj: Json) -> Json:
    """The object with a hash of itself, by which a later apply sees that it omits a field."""
    unversioned = merge_patch(obj, {"metadata": {"resourceVersion": None}})
    result: Json = merge_patch(
        obj, {"metadata": {"annotations": {APPLIED: short_digest(unversioned)}}}
    )
    return result


def is_applied(wanted: Json, live: Json | None) -> bool:
    """Whether `live` was last applied from `wanted`, a stamped object, and still holds it all."""
    if live is None:
        return False
    metadata: Json = {**wanted["metadata"], "resourceVersion": None}
    for shared in SHARED_LISTS:
        present = live["metadata"].get(shared, [])
        for item in metadata.pop(shared, []):
            if not any(_holds(other, item) for other in present):
                return False
    return _holds(live, {**wanted, "metadata": metadata})


def has_path(fields: Json, path: Sequence[str]) -> bool:
    return not path or (path[0] in fields and has_path(fields[path[0]] or {}, path[1:]))


def _holds(live: object, wanted: object) -> bool:
    if live is None or wanted is None:  # servers drop empty values, and default absent ones
        return not wanted
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_holds(live.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    return live == wanted
