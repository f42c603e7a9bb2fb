"""Many objects sorted into a few groups, so that summing them up visits only those that changed."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from heapq import merge
from itertools import islice
from typing import Generic, TypeVar

from nodesmith.api.kinds import Json, Key
from nodesmith.store.table import Entry

G = TypeVar("G", bound=Hashable)


class Census(Generic[G]):
    """Counts objects of one kind by group, and names the first of each group."""

    def __init__(self, basis: object = None) -> None:
        self.basis = basis  # all that their groups depend on, apart from the objects
        self._members: dict[Key, tuple[G, Entry]] = {}
        self._groups: dict[G, list[Key]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._members)

    def update(
        self, changes: Mapping[Key, Entry | None], group_of: Callable[[Json], G | None]
    ) -> None:
        """An object whose group is None is not counted."""
        for key, entry in changes.items():
            if earlier := self._members.pop(key, None):
                keys = self._groups[earlier[0]]
                del keys[bisect_left(keys, key)]
            if entry and (group := group_of(entry.obj)) is not None:
                self._members[key] = group, entry
                insort(self._groups[group], key)

    def count(self, *groups: G) -> int:
        return sum(len(self._groups[group]) for group in groups)

    def first(self, most: int, *groups: G) -> list[Json]:
        """The first objects of these groups, in order of namespace and name."""
        keys = islice(merge(*(self._groups[group] for group in groups)), most)
        return [self._members[key][1].obj for key in keys]
