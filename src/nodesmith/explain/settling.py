"""Whether objects have settled, on evidence about their present spec and present inputs."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodesmith.api.base import Foreign
from nodesmith.api.conditions import (
    Health,
    State,
    health,
    input_hash,
    input_key,
    input_name,
    inputs,
)
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    GOLDEN_IMAGE,
    IMAGE_CATALOG,
    NODE_POOL,
    READY_KINDS,
    Json,
    Key,
)
from nodesmith.api.reasons import Reason
from nodesmith.config.layers import reaching
from nodesmith.explain.onlooker import Onlooker
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Forbidden, Store

_GONE = Health(State.STALLED, Reason.NOT_FOUND, "does not exist")


@dataclass(frozen=True)
class Standing:
    key: Key
    obj: Json | None
    health: Health
    # Counts towards the verdict. A catalog's goldens are only waited for: it speaks for them.
    asked_for: bool = True

    @property
    def settled(self) -> bool:
        """Waiting longer will not change it."""
        return self.health.state is not State.WAITING or self.health.reason == Reason.PAUSED


class Settling:
    """Follows some objects. Each `look` reads them afresh."""

    def __init__(self, store: Store, keys: Iterable[Key], install_namespace: str) -> None:
        self._store = store
        self._keys = [key for key in keys if key.kind in READY_KINDS]
        self._install_namespace = install_namespace
        self._hashes: dict[Key, str | None] = {}  # None: not ours to read

    async def look(self) -> list[Standing]:
        reader = Onlooker(self._store, self._install_namespace)
        found = await read_all(self._store, self._keys)
        if hidden := [key for key in self._keys if key not in found]:
            raise Forbidden(f"not allowed to read {hidden[0]}, so cannot tell when it is Ready")
        objects = {key: found[key] for key in self._keys}
        for key in self._keys:
            if key.kind == IMAGE_CATALOG:
                labels = {CATALOG_LABEL: key.name}
                for golden in await reader.list_raw(GOLDEN_IMAGE, key.namespace, labels):
                    objects.setdefault(Key.of(golden), golden)
        await self._learn_hashes(obj for obj in objects.values() if obj)
        return [
            Standing(key, obj, await self._health(reader, obj) if obj else _GONE, key in found)
            for key, obj in objects.items()
        ]

    async def _learn_hashes(self, objects: Iterable[Json]) -> None:
        """Reads an input again only while some status disagrees about it."""
        doubtful = {
            key
            for obj in objects
            for name, seen in inputs(obj).items()
            if (key := input_key(name)) and self._hashes.get(key, "") not in (seen, None)
        }
        live = await read_all(self._store, doubtful)
        self._hashes |= {key: input_hash(live[key]) if key in live else None for key in doubtful}

    async def _health(self, reader: Onlooker, obj: Json) -> Health:
        verdict, seen = health(obj), inputs(obj)
        if verdict.reason == Reason.NOT_RECONCILED:
            return verdict
        behind = [
            key
            for name, recorded in seen.items()
            if (key := input_key(name)) and self._hashes[key] not in (recorded, None)
        ]
        # A pool that stalled before it read any layer will not read a new one either.
        if Key.of(obj).kind == NODE_POOL and (seen or verdict.state is not State.STALLED):
            layers = await reaching(reader, Foreign.parse(obj))
            behind += [layer.key for layer in layers if input_name(layer.key) not in seen]
        if behind:
            return Health(State.WAITING, Reason.NOT_RECONCILED, f"has yet to take in {behind[0]}")
        return verdict
