"""The store that a set of files would lead to, once all of it has been rolled out."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Self

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.clusterapi import InstanceType, Service
from nodesmith.api.conditions import full_name, input_hash
from nodesmith.api.kinds import CONFIG_MAP, IMAGE_CATALOG, NODE_POOL, SECRET, Json, Key, Kind
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.archive import ArchiveStore, Gathered
from nodesmith.images.declared import imported_goldens
from nodesmith.pools.driver import Drivers
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import LiveReader
from nodesmith.store.table import Entry

_MADE_ELSEWHERE = (SECRET, CONFIG_MAP, Service.KIND, InstanceType.KIND)


class DeclaredStore(ArchiveStore):
    """An input such as a Secret that the files lack is unknown, as something else may make it."""

    def __init__(self, objects: Iterable[Json], added: Collection[Key]) -> None:
        """`added` are known to be absent, as the change brings them."""
        super().__init__(Gathered("the files", 0, objects={Key.of(obj): obj for obj in objects}))
        self._added = added
        self.unknown: set[Key] = set()  # what was asked for
        self.faults: dict[Key, Reason] = {}  # of the pools that could not be rendered

    @classmethod
    async def of(
        cls, objects: Sequence[Json], added: Collection[Key], install_namespace: str
    ) -> Self:
        by_kind: dict[Kind, list[Json]] = defaultdict(list)
        for obj in objects:
            by_kind[Kind.of(obj)].append(obj)
        catalogs = map(ImageCatalog.parse, by_kind[IMAGE_CATALOG])
        store = cls([*objects, *(one for c in catalogs for one in imported_goldens(c))], added)
        reader, drivers, made = _InputReader(store, install_namespace), Drivers(), []
        for obj in by_kind[NODE_POOL]:
            await asyncio.sleep(0)  # Ctrl-C takes effect only while a task waits
            pool, reader.inputs = NodePool.parse(obj), {}
            try:
                status, others = await drivers.of(pool).rolled_out(reader, pool)
            except Fault as fault:
                store.faults[pool.key] = fault.reason
            else:
                made += [{**obj, "status": status | {"inputs": reader.inputs}}, *others]
        rolled_out = cls([*store.gathered.objects.values(), *made], added)
        rolled_out.faults = store.faults
        return rolled_out

    async def served_version(self, kind: Kind) -> str | None:
        return kind.versions[0] if kind.versions else None

    async def get(self, key: Key) -> Json | None:
        found = self.gathered.objects.get(key)
        if found is None and key.kind in _MADE_ELSEWHERE and key not in self._added:
            self.unknown.add(key)
            raise Forbidden(f"{key} is not in the files")
        return found


class _InputReader(LiveReader):
    """Notes inputs as a controller does, for the stages of a RolloutPolicy."""

    inputs: dict[str, str]

    async def entry(
        self, key: Key, *, as_input: bool = False, spec_only: bool = False
    ) -> Entry | None:
        entry = await super().entry(key)
        if as_input:
            self.inputs[full_name(key)] = entry.derive(_hash) if entry else input_hash(None)
        return entry


def _hash(entry: Entry) -> str:
    return input_hash(entry.obj)
