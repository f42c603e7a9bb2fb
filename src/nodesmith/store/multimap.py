"""Sets by key, for a great many keys of which most have one member."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Multimap(Generic[K, V]):
    def __init__(self) -> None:
        self._members: dict[K, tuple[V] | set[V]] = {}  # a tuple takes a quarter of the memory

    def __getitem__(self, key: K) -> Collection[V]:
        return self._members.get(key, ())

    def add(self, key: K, member: V) -> None:
        members = self._members.get(key)
        if members is None:
            self._members[key] = (member,)
        elif isinstance(members, set):
            members.add(member)
        elif member not in members:
            self._members[key] = {*members, member}

    def discard(self, key: K, member: V) -> None:
        members = self._members.get(key, ())
        if isinstance(members, set) and len(members) > 1:
            members.discard(member)
        elif member in members:
            del self._members[key]
