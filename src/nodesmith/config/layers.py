"""Merges the layers that reach a pool into one config, and remembers who set each value."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from nodesmith.api.base import Foreign, Model, describe
from nodesmith.api.kinds import Json, Key
from nodesmith.api.machineconfig import LayerReach, MachineConfig
from nodesmith.api.nodepool import NodePool
from nodesmith.api.revision import NodeConfig
from nodesmith.api.taloshosts import TalosRevision
from nodesmith.config.distrust import refuse_contradiction
from nodesmith.config.errors import ConfigError
from nodesmith.config.fields import FIELDS, Appended, ByName, LayerField, System, nested
from nodesmith.config.references import LayerItem, patch_name
from nodesmith.store.reader import Reader
from nodesmith.store.table import Entry

Path = tuple[str, ...]

_ANY_POOL = "*"


@dataclass(frozen=True)
class Merged:
    config: NodeConfig
    layers: tuple[MachineConfig, ...]  # in the order applied
    # The layer that last set or removed each value. Paths are spelled as in YAML; files, units
    # and pods are keyed by path or name, and system trust by bundle.
    origins: dict[Path, str]

    @property
    def patch_names(self) -> list[str]:
        """Where each of the config's Talos patches is written."""
        return [
            patch_name(each, patch) for each in self.layers for patch in each.spec.talos_patches
        ]


def plain_names(names: list[str] | None) -> set[str]:
    """The pools or hosts that a layer lists; none if it has a pattern or a selector."""
    return set() if any("*" in name or "?" in name for name in names or ()) else set(names or ())


def by_pool(layer: Json) -> Iterable[str]:
    """Indexes a layer by the pools that it names, so that a pool need not read every layer."""
    return plain_names((layer.get("spec") or {}).get("pools")) or (_ANY_POOL,)


@lru_cache(maxsize=4096)
def natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


async def reaching_from(reader: Reader, namespace: str, pool: Foreign) -> list[LayerReach]:
    return [
        layer
        for value in (pool.name, _ANY_POOL)
        for layer in await reader.find(LayerReach, by_pool, value, namespace, spec_only=True)
        if layer.reaches(pool.namespace, pool.name, pool.metadata.labels, reader.install_namespace)
    ]


async def _reaching(reader: Reader, pool: NodePool) -> list[LayerReach]:
    """The layers for a pool, in order. Of two with one name, the pool's own namespace wins."""
    namespaces = dict.fromkeys((reader.install_namespace, pool.namespace))
    found = [layer for name in namespaces for layer in await reaching_from(reader, name, pool)]
    return sorted(found, key=lambda layer: natural_order(layer.name))


def origin_name(obj: Foreign | Key, seen_from: Foreign) -> str:
    """An object's name, with its namespace where that differs from the other object's."""
    return obj.name if obj.namespace == seen_from.namespace else f"{obj.namespace}/{obj.name}"


async def merge_layers(reader: Reader, pool: NodePool, system: System) -> Merged:
    """The config of the pool's machines, apart from what is only for some hosts."""
    return await (await read_layers(reader, pool, system)).merge(reader)


async def read_layers(reader: Reader, pool: NodePool, system: System) -> "PoolLayers":
    """Reads a pool's layers. One that sets a field which `system` cannot honour is refused."""
    # All are read before any is parsed, so that status lists them even if one is invalid.
    reaching = await _reaching(reader, pool)
    entries = [await reader.entry(layer.key, as_input=True) for layer in reaching]
    layers = {}
    for entry in filter(None, entries):
        layer, (settings, _) = entry.parse(MachineConfig), entry.derive(_settings_and_removals)
        if refused := [f for f, value in settings.items() if value and system not in f.systems]:
            raise ConfigError(
                f"{layer.key} sets {' and '.join(f'spec.{field.name}' for field in refused)}, "
                f"which the {system.value} of {pool.key} cannot honour",
                refused[0].instead,
            )
        layers[origin_name(layer, pool)] = entry
    talos = pool.spec.talos_hosts
    return PoolLayers(pool.key, layers, talos.revision if talos else None)


class PoolLayers:
    """The layers that reach a pool, each under its `origin_name`."""

    def __init__(self, pool: Key, entries: dict[str, Entry], talos: TalosRevision | None) -> None:
        self._pool, self._entries = pool, entries
        self.talos = talos  # goes into every config that is merged
        self._places = {name: place for place, name in enumerate(entries)}
        self.specs = {name: entry.parse(MachineConfig).spec for name, entry in entries.items()}
        # Of those that are only for some hosts.
        self.reaches = {n: reach for n, spec in self.specs.items() if (reach := spec.host_reach)}
        self._shared = [name for name in entries if name not in self.reaches]

    async def merge(self, reader: Reader, own: Sequence[str] = ()) -> Merged:
        """Merges the layers for all hosts with these per-host ones, in the one order."""
        names = sorted([*self._shared, *own], key=self._places.__getitem__)
        merger = self._merger(names)
        try:
            config = NodeConfig.model_validate(await merger.resolved(reader), by_name=False)
        except ValidationError as error:
            added = f", with {' and '.join(own)}," if own else ""
            raise ConfigError(
                f"the layers of {self._pool}{added} merge into an invalid config: "
                f"{describe(error)}",
                "correct the layers that set this",
            ) from None
        if self.talos:
            config = config.model_copy(update={"talos": self.talos})
        refuse_contradiction(config, merger.origins)
        layers = tuple(self._entries[name].parse(MachineConfig) for name in names)
        return Merged(config, layers, merger.origins)

    async def per_host_content(self, reader: Reader) -> object:
        """Returns a value that changes with the config of any host, whichever hosts exist."""
        if not self.reaches:
            return None
        own = [await self._merger([name]).resolved(reader) for name in self.reaches]
        specs = [[name, spec.canonical()] for name, spec in self.specs.items()]
        return [specs, json.dumps(own, sort_keys=True, default=Model.canonical)]

    def _merger(self, names: Iterable[str]) -> "_LayerMerger":
        merger = _LayerMerger()
        for name in names:
            merger.add(*self._entries[name].derive(_settings_and_removals), name)
        return merger


_ByField = dict[LayerField, Any]


def _settings_and_removals(entry: Entry) -> tuple[_ByField, _ByField]:
    """What a layer sets and what it removes. A field that merges by name becomes a map of items."""
    layer = entry.parse(MachineConfig)
    spec = layer.as_written()["spec"]
    settings, removals = {}, {}
    for field in FIELDS:
        if (value := field.read(spec)) is not None:
            if isinstance(field.merge, ByName):
                items = field.merge.items(value)
                value = {name: LayerItem(layer, item) for name, item in items.items()}
            elif isinstance(field.merge, Appended):
                value = [LayerItem(layer, item) for item in value]
            settings[field] = value
        if names := spec.get("remove", {}).get(field.remove):
            removals[field] = [field.full_name(name) for name in names]
    return settings, removals


class _LayerMerger:
    """The value of each field so far, and the layer that set each part of it."""

    def __init__(self) -> None:
        self._values: _ByField = {}
        self.origins: dict[Path, str] = {}

    def add(self, settings: _ByField, removals: _ByField, origin: str) -> None:
        for field, names in removals.items():
            for name in names:
                if self._take_out(field, name):
                    self.origins[*field.path, name] = origin
        for field, value in settings.items():
            earlier = self._values.get(field)
            if isinstance(field.merge, Appended):
                self._values[field] = (earlier or []) + value
                if field.remove:
                    self.origins |= {(*field.path, item.value): origin for item in value}
                continue
            if isinstance(field.merge, ByName) and earlier:
                value = value | {
                    name: item._replace(value=field.merge.combine(earlier[name].value, item.value))
                    for name, item in value.items()
                    if name in earlier
                }
            self._values[field] = self._overlay(earlier, value, field.path, origin)

    def _take_out(self, field: LayerField, name: str) -> bool:
        items = self._values.get(field, {})
        if isinstance(items, dict):
            return items.pop(name, None) is not None
        self._values[field] = [item for item in items if item.value != name]
        return len(self._values[field]) < len(items)

    def _overlay(self, earlier: Any, later: Any, path: Path, origin: str) -> Any:
        if not isinstance(later, dict):
            self.origins[path] = origin
            return later
        merged = earlier if isinstance(earlier, dict) else {}
        for key, value in later.items():
            merged[key] = self._overlay(merged.get(key), value, (*path, key), origin)
        return merged

    async def resolved(self, reader: Reader) -> Json:
        """The values as a revision spells them, with each reference replaced by its content."""
        values = {field: self._values[field] for field in FIELDS if field in self._values}
        for field, value in values.items():
            if isinstance(field.merge, ByName):
                values[field] = await field.merge.resolve(reader, dict(sorted(value.items())))
            elif isinstance(field.merge, Appended):
                values[field] = await field.merge.resolve(reader, value)
        return nested(values)
