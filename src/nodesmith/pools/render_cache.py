"""Remembers each pool's rendering until something that it was made from changes."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from nodesmith.api.kinds import Key, Kind
from nodesmith.api.nodepool import NodePool
from nodesmith.store.reader import Reader
from nodesmith.store.table import Bucket, Entry

T = TypeVar("T")

_MOST_KEPT = 256  # in a larger fleet, a pool that has been quiet is rendered again


def _version(found: object, spec_only: bool) -> object:
    """Reduces what a read found to a value that changes whenever it does."""
    if isinstance(found, list):
        return [_version(entry, spec_only) for entry in found]
    if not isinstance(found, Entry):
        return found
    metadata = found.obj["metadata"]
    generation = metadata.get("generation") if spec_only else None
    return metadata["uid"], generation or metadata["resourceVersion"]


class _Read(NamedTuple):
    repeat: Callable[[Reader], Awaitable[object]]
    spec_only: bool
    version: object


class _Recorder(Reader):
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.install_namespace = reader.install_namespace
        self.reads: list[_Read] = []

    async def served_version(self, kind: Kind) -> str | None:
        return await self._record(lambda r: r.served_version(kind), False)

    async def entry(
        self, key: Key, *, as_input: bool = False, spec_only: bool = False
    ) -> Entry | None:
        return await self._record(
            lambda r: r.entry(key, as_input=as_input, spec_only=spec_only), as_input or spec_only
        )

    async def shared_entry(self, key: Key, user: str) -> Entry | None:
        return await self._record(lambda r: r.shared_entry(key, user), True)

    async def entries(self, kind: Kind, bucket: Bucket, *, spec_only: bool = False) -> list[Entry]:
        return await self._record(lambda r: r.entries(kind, bucket, spec_only=spec_only), spec_only)

    async def job(self, name: str, depends_on: object, work: Callable[[], T]) -> T:
        return await self._reader.job(name, depends_on, work)

    async def _record(self, read: Callable[[Reader], Awaitable[T]], spec_only: bool) -> T:
        found = await read(self._reader)
        self.reads.append(_Read(read, spec_only, _version(found, spec_only)))
        return found


class RenderCache(Generic[T]):
    """Repeats the reads of the last rendering, so a pass follows and lists them as before."""

    def __init__(self, render: Callable[[Reader, NodePool], Awaitable[T]]) -> None:
        self._render = render
        self._pools: OrderedDict[Key, tuple[object, list[_Read], T]] = OrderedDict()
        self._rendered: set[Key] = set()  # whether kept or not

    async def render(self, reader: Reader, pool: NodePool) -> T:
        version = pool.metadata.uid, pool.metadata.generation, pool.metadata.labels
        if pool.key in self._pools:
            self._pools.move_to_end(pool.key)
            last_version, reads, rendered = self._pools[pool.key]
            if last_version == version and await _unchanged(reads, reader):
                return rendered
        recorder = _Recorder(reader)
        rendered = await self._render(recorder, pool)
        self._pools[pool.key] = version, recorder.reads, rendered
        self._rendered.add(pool.key)
        if len(self._pools) > _MOST_KEPT:
            self._pools.popitem(last=False)
        return rendered

    def __contains__(self, key: Key) -> bool:
        return key in self._rendered

    def forget(self, key: Key) -> None:
        self._pools.pop(key, None)
        self._rendered.discard(key)


async def _unchanged(reads: list[_Read], reader: Reader) -> bool:
    # Stopping at the first change keeps inputs that are no longer used out of the pool's status.
    for read in reads:
        if _version(await read.repeat(reader), read.spec_only) != read.version:
            return False
    return True
