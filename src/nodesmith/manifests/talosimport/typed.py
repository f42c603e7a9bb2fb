"""Finds the settings in a Talos config that a layer's own fields can say."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError

from nodesmith.api.kinds import Json
from nodesmith.api.machineconfig import MachineConfigSpec
from nodesmith.api.revision import NodeConfig
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import spelling
from nodesmith.config.talos.documents import Config, Identity, Place, legacy
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.registries import mirrors_of

FILES = ("files",)

_LISTS = {
    "nameservers": spelling.NAMESERVERS[:1],
    "searchDomains": spelling.SEARCH_DOMAINS,
    "timeServers": (spelling.TIME.old_places[0], Place(spelling.TIME.document, ("ntp", "servers"))),
    "certSANs": (legacy("machine.certSANs"),),
    "kernelModules": (legacy("machine.kernel.modules"),),
}
_MAPS = {
    ("sysctls",): (legacy("machine.sysctls"), Place(Identity("SysctlConfig"), ("params",))),
    ("nodeLabels",): (legacy("machine.nodeLabels"), Place(spelling.NODE.document, ("labels",))),
    ("kubelet", "config"): (
        legacy("machine.kubelet.extraConfig"),
        Place(spelling.KUBELET.document, ("config",)),
    ),
}


class TypedSetting(NamedTuple):
    path: tuple[str, ...]  # in a layer's spec
    value: Any
    place: Place  # in the config


def candidates(config: Config) -> Iterator[TypedSetting]:
    for name, places in _LISTS.items():
        for place in places:
            if value := place.read(config):
                yield TypedSetting((name,), value, place)
    if servers := _mappings(spelling.NAMESERVERS[1].read(config)):
        addresses = [server.get("address") for server in servers]
        yield TypedSetting(("nameservers",), addresses, spelling.NAMESERVERS[1])
    for path, places in _MAPS.items():
        for place in places:
            entries = place.read(config)
            for key in entries if isinstance(entries, dict) else ():
                yield TypedSetting((*path, key), entries[key], place / key)
    for registry, mirror in mirrors_of(config).items():
        if urls := [endpoint.url for endpoint in mirror.endpoints]:
            yield TypedSetting(("mirrors", registry), urls, mirror.place / "endpoints")
    files = _mappings(spelling.FILES.read(config))
    # A layer's files cannot say that they overwrite or append.
    if {file.get("op") == "create" for file in files} == {True}:
        yield TypedSetting(FILES, list(map(_file, files)), spelling.FILES)


def _mappings(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _file(file: Json) -> Json:
    mode = file.get("permissions")
    octal = f"{mode:04o}" if isinstance(mode, int) else mode
    return {"path": file.get("path"), "mode": octal, "content": file.get("content", "")}


def changes_nothing(setting: TypedSetting, config: Config, minors: range) -> bool:
    """Whether a layer with this setting is valid, and writes just what the config has."""
    value = setting.value
    if setting.path in (FILES, ("kernelModules",)):
        # Layers put these in order, and another order of files would need a reboot.
        value = sorted(_mappings(value), key=lambda item: str(item.get("path") or item.get("name")))
    if setting.path[:-1] in _MAPS:
        # The other entries play no part, and would be copied and compared once for each entry.
        holder = Place(setting.place.document, setting.place.path[:-1])
        (alone := Draft(config)).write(holder, {setting.path[-1]: value})
        config = alone.finished()
    spec = put({}, setting.path, value)
    try:
        MachineConfigSpec.model_validate({"pools": ["*"], **spec}, by_name=False)
        settings = NodeConfig.model_validate(spec, by_name=False)
        for minor in minors:
            spelling.write_settings(draft := Draft(config), settings, minor)
            if draft.finished() != config:
                return False
    except (ValidationError, ConfigError):
        return False
    return True


def put(tree: Json, path: tuple[str, ...], value: Any) -> Json:
    holder = tree
    for key in path[:-1]:
        holder = holder.setdefault(key, {})
    holder[path[-1]] = value
    return tree
