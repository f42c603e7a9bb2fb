"""Finds the objects that refer to each Secret or ConfigMap, by their manifests alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nodesmith.api.kinds import CONFIG_MAP, SECRET, Json, Key, Kind

_KINDS = {"secret": SECRET, "credentials": SECRET, "configMap": CONFIG_MAP}


def users_by_input(objects: Iterable[Json]) -> dict[Key, list[str]]:
    users = defaultdict(list)
    for obj in objects:
        user = Key.of(obj)
        for kind, name in dict.fromkeys(_references(obj.get("spec"))):
            users[Key(kind, user.namespace, name)].append(str(user))
    return dict(users)


def _references(value: Any, field: str = "") -> Iterator[tuple[Kind, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        if field in _KINDS and isinstance(name := value.get("name"), str):
            yield _KINDS[field], name
        for key, item in value.items():
            yield from _references(item, key)
