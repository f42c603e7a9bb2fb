"""Server-side apply for the local store: each manager takes back only what it set."""

from typing import Any

from nodesmith.api.kinds import Json
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.store.applied import SHARED_LISTS


def apply_over(live: Json, wanted: Json, previous: Json, others: list[Json]) -> Json:
    """`previous` is what this manager applied last, and `others` what the other managers did."""
    merged: Json = merge_patch(_without_dropped(live, wanted, previous, others), wanted)
    for name in SHARED_LISTS:
        mine = wanted["metadata"].get(name, [])
        dropped = [item for item in previous.get("metadata", {}).get(name, []) if item not in mine]
        kept = [item for item in live.get("metadata", {}).get(name, []) if item not in dropped]
        items = kept + [item for item in mine if item not in kept]
        merged = merge_patch(merged, {"metadata": {name: items or None}})
    return merged


def _without_dropped(live: Json, wanted: Any, previous: Json, others: list[Any]) -> Json:
    wanted = wanted if isinstance(wanted, dict) else {}
    result = dict(live)
    for key in previous.keys() & live.keys():
        shared = [other[key] for other in others if isinstance(other, dict) and key in other]
        if isinstance(previous[key], dict) and isinstance(live[key], dict):
            result[key] = _without_dropped(live[key], wanted.get(key), previous[key], shared)
            if result[key]:
                continue
        if key not in wanted and not shared:
            del result[key]
    return result
