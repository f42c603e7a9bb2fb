"""Tells from an object's managedFields what applying it again would do."""

from collections.abc import Iterator, Sequence
from typing import Any

from nodesmith.api.kinds import Json
from nodesmith.store.applied import has_path

_UNOWNED_METADATA = ("name", "namespace", "uid", "generation", "creationTimestamp")


def already_applied(wanted: Json, live: Json, manager: str) -> bool:
    """The manager owns exactly the wanted fields, and they hold the wanted values.

    In doubt it says no, which costs only a request.
    """
    owned = _owned(live, wanted["apiVersion"], manager)
    fields = {k: v for k, v in wanted.items() if k not in ("apiVersion", "kind", "metadata")}
    if metadata := {k: v for k, v in wanted["metadata"].items() if k not in _UNOWNED_METADATA}:
        fields["metadata"] = metadata
    return owned is not None and _mapping_holds(fields, live, owned)


def emptying_patch(wanted: Json, live: Json, manager: str) -> Json:
    """A merge patch that empties each mapping which the manager filled and now wants as `{}`.

    The server's own apply leaves null in such a place, and then refuses that.
    """

    def patch(mapping: Json, owned: Json) -> Json:
        if not mapping:
            return {name.removeprefix("f:"): None for name in owned if name.startswith("f:")}
        return {
            name: inner
            for name, value in mapping.items()
            if isinstance(value, dict) and (inner := patch(value, owned.get(f"f:{name}", {})))
        }

    return patch(wanted, _owned(live, wanted["apiVersion"], manager) or {})


def is_from_apply(live: Json, path: Sequence[str]) -> bool:
    entries = live["metadata"].get("managedFields", ())
    applied = (entry.get("fieldsV1", {}) for entry in entries if entry.get("operation") == "Apply")
    return any(has_path(owned, [f"f:{name}" for name in path]) for owned in applied)


def left_by_others(wanted: Json, live: Json, manager: str) -> dict[tuple[str, ...], str]:
    """Finds the content that `wanted` lacks and an apply leaves, each with its manager.

    A manager whose name starts with this one's is another part of the same program.
    """
    return {
        path: entry["manager"]
        for entry in live["metadata"].get("managedFields", ())
        if not (entry.get("subresource") or entry.get("manager", manager).startswith(manager))
        for path in _lacking(wanted, entry.get("fieldsV1", {}))
        if path[0] != "metadata"
    }


def _lacking(wanted: Any, owned: Json) -> Iterator[tuple[str, ...]]:
    for name in (name[2:] for name in owned if name.startswith("f:")):
        if not isinstance(wanted, dict) or name not in wanted:
            yield (name,)
        elif inner := owned[f"f:{name}"]:
            yield from ((name, *path) for path in _lacking(wanted[name], inner))


def _owned(live: Json, api_version: str, manager: str) -> Json | None:
    return next(
        (
            entry.get("fieldsV1", {})
            for entry in live["metadata"].get("managedFields", ())
            if (entry.get("manager"), entry.get("operation")) == (manager, "Apply")
            and entry.get("apiVersion") == api_version
            and not entry.get("subresource")
        ),
        None,
    )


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
    return wanted == live and _same_types(wanted, live)


def _same_types(wanted: Any, live: Any) -> bool:
    """Compares two equal values further, since to Python 1 equals True."""
    if type(wanted) is dict:
        return all(_same_types(value, live[name]) for name, value in wanted.items())
    if type(wanted) is list:
        return all(map(_same_types, wanted, live))
    return isinstance(wanted, str) or type(wanted) is type(live)
