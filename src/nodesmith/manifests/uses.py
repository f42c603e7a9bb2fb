"""Finds the objects that refer to a Secret or ConfigMap, by their manifests alone."""

from collections.abc import Sequence
from typing import Any

from nodesmith.api.kinds import SECRET, Json, Key


def users_among(key: Key, objects: Sequence[Json]) -> list[str]:
    near = (obj for obj in objects if obj["metadata"]["namespace"] == key.namespace)
    return [str(Key.of(obj)) for obj in near if _refers_to(obj.get("spec"), key)]


def _refers_to(value: Any, key: Key, field: str = "") -> bool:
    if isinstance(value, list):
        return any(_refers_to(item, key) for item in value)
    if not isinstance(value, dict):
        return False
    fields = ("secret", "credentials") if key.kind == SECRET else ("configMap",)
    named = field in fields and value.get("name") == key.name
    return named or any(_refers_to(item, key, name) for name, item in value.items())
