"""Reads a store as someone who may not be allowed to see everything."""

from collections.abc import Iterable

from nodesmith.api.kinds import INSTALL_NAMESPACE, Json, Key, Kind
from nodesmith.store.protocol import Forbidden, Selection, Store
from nodesmith.store.reader import LiveReader


class Onlooker(LiveReader):
    """What it may not read seems absent, and is noted so that the answer can say so."""

    def __init__(self, store: Store, install_namespace: str = INSTALL_NAMESPACE) -> None:
        super().__init__(store, install_namespace)
        self._refused: set[tuple[Kind, str | None]] = set()

    @property
    def unseen(self) -> list[str]:
        return sorted(
            f"{kind.plural or kind.name} in "
            + (f"namespace {namespace}" if namespace else "the whole cluster")
            for kind, namespace in self._refused
        )

    def refuse(self, kind: Kind, namespace: str | None) -> None:
        self._refused.add((kind, namespace))

    def may_see(self, kind: Kind, namespace: str | None) -> bool:
        return (kind, namespace) not in self._refused

    async def _get(self, key: Key) -> Json | None:
        try:
            return await super()._get(key)
        except Forbidden:
            self.refuse(key.kind, key.namespace)
            return None

    async def _list(self, selection: Selection) -> Iterable[Json] | None:
        try:
            return await super()._list(selection)
        except Forbidden:
            self.refuse(selection.kind, selection.namespace)
            return None
