"""Finds the inputs that have changed since a status was written."""

from collections.abc import Callable, Iterable
from functools import cache, partial

from nodesmith.api.conditions import input_key, inputs
from nodesmith.api.kinds import SECRET, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.sharing import recorded_as
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Store


class InputHashes:
    def __init__(self, store: Store, *, reads_secrets: bool = True) -> None:
        self._store, self._reads_secrets = store, reads_secrets
        # For each input: from what a status recorded, what it would record now.
        self._hashes: dict[Key, Callable[[str], str]] = {}

    async def learn(self, objects: Iterable[Json]) -> None:
        """Reads an input again only while some status disagrees about it."""
        doubtful = {key for obj in objects for key in self.changed(obj)}
        wanted = (key for key in doubtful if self._reads_secrets or key.kind != SECRET)
        live = await read_all(self._store, wanted)
        for key in doubtful:  # one that is not ours to read is taken to be as recorded
            self._hashes[key] = cache(partial(recorded_as, obj=live[key])) if key in live else str

    def changed(self, obj: Json) -> list[Key]:
        """An input that has not been learnt counts as changed."""
        return [
            key
            for name, seen in inputs(obj).items()
            if (key := input_key(name))
            and (key not in self._hashes or self._hashes[key](seen) != seen)
        ]


def has_not_read(key: Key) -> Fault:
    return Fault(Reason.NOT_RECONCILED, f"has not yet read the latest {key}", waiting=True)
