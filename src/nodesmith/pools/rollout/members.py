"""A pool's members, grouped so that no question about the rollout has to visit them all.

A member is what a rollout admits in one step: a Host, or a whole MachineDeployment.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from heapq import merge
from typing import NamedTuple, TypedDict, Unpack

from nodesmith.api.reasons import Fault


class MemberState(Enum):
    AVAILABLE = auto()  # Ready on the revision that it was given
    CHANGING = auto()  # admitted to a rollout, and not through it yet
    HELD = auto()  # changing, but held up by a blocked drain, a silent agent or an unready Node
    FAILED = auto()  # it needs a person
    UNREADY = auto()  # it answers, but is not Ready
    SILENT = auto()  # nothing current is known about it


IN_FLIGHT = (MemberState.CHANGING, MemberState.HELD)


@dataclass(frozen=True, slots=True)
class Member:
    """All that a rollout knows about one member. A revision is "" where there is none."""

    name: str
    state: MemberState
    reported: str = ""
    desired: str = ""
    target: str = ""  # where it is headed, which is ahead of `desired` during a drain
    earlier: tuple[str, ...] = ()  # also given in this rollout, and perhaps applied unreported
    since: float = math.inf  # when its deadline began; one that has none sorts last
    fault: Fault | None = None  # why it is not available, with the machine at fault as subject
    healthy_since: float = 0.0  # by its own clock, where it says
    in_etcd: bool = False  # a control plane, which others may be waiting for
    joining: bool = False  # the pool has yet to give it a revision
    # Where hosts have layers of their own, a revision of the pool is made of one for each host.
    # These two name the pool's revisions that `target` and `reported` are a part of.
    target_of: str | None = None
    reported_of: str | None = None
    unchanged: bool = False  # its part of the wanted revision is its part of the last good one
    trusting: bool = False  # it has the last good revision from before a root was withdrawn

    @property
    def heading(self) -> str:
        """The revision of the pool that it is headed for."""
        return self.target if self.target_of is None else self.target_of

    @property
    def reached(self) -> str:
        return self.reported if self.reported_of is None else self.reported_of

    @property
    def revisions(self) -> set[str]:
        return {self.reported, self.desired, self.target, *self.earlier} - {""}


@dataclass(frozen=True)
class Progress:
    """How many of a pool's machines have got how far."""

    wanted: int
    updated: int = 0  # they have the wanted revision
    ready: int = 0  # they have it, and are healthy
    complete: bool = False


def _order(member: Member) -> tuple[float, str]:
    return member.since, member.name


class _Group(NamedTuple):
    heading: str
    state: MemberState
    joining: bool
    unchanged: bool
    trusting: bool

    @classmethod
    def of(cls, member: Member) -> "_Group":
        return cls(member.heading, member.state, member.joining, member.unchanged, member.trusting)


class _Filter(TypedDict, total=False):
    on: str  # headed for this revision
    off: str  # headed for any other
    joining: bool
    unchanged: bool
    trusting: bool


class Members:
    """Members by revision and state. Each group is sorted: oldest first, then by name."""

    def __init__(self, *members: Member) -> None:
        self._by_name: dict[str, Member] = {}
        self._groups: dict[_Group, list[Member]] = {}
        self._reached: Counter[str] = Counter()
        self._undelivered: set[str] = set()
        for member in members:
            self.put(member)

    def __len__(self) -> int:
        return len(self._by_name)

    def put(self, member: Member) -> None:
        self.discard(member.name)
        self._by_name[member.name] = member
        insort(self._groups.setdefault(_Group.of(member), []), member, key=_order)
        self._reached[member.reached] += 1
        if member.target != member.desired:
            self._undelivered.add(member.name)

    def discard(self, name: str) -> None:
        member = self._by_name.pop(name, None)
        if member is None:
            return
        group = self._groups[_Group.of(member)]
        del group[bisect_left(group, _order(member), key=_order)]
        if not group:
            del self._groups[_Group.of(member)]
        self._reached[member.reached] -= 1
        if not self._reached[member.reached]:
            del self._reached[member.reached]
        self._undelivered.discard(name)

    def count(self, *states: MemberState, **only: Unpack[_Filter]) -> int:
        """Counts the members that pass the filter, in one of these states or else in any."""
        return sum(map(len, self._matching(states, only)))

    def find(self, *states: MemberState, **only: Unpack[_Filter]) -> Iterator[Member]:
        """Yields the same members, lazily and in order. Finish with it before the next `put`."""
        return iter(merge(*self._matching(states, only), key=_order))

    def undelivered(self) -> list[Member]:
        """Lists those that were admitted to a rollout but have not been given its revision yet."""
        return [self._by_name[name] for name in sorted(self._undelivered)]

    def progress(self, revision: str, wanted: int) -> Progress:
        """Counts each member as one machine."""
        ready = self.count(MemberState.AVAILABLE, on=revision)
        return Progress(wanted, self._reached[revision], ready, complete=ready == wanted)

    def _matching(self, states: tuple[MemberState, ...], only: _Filter) -> list[list[Member]]:
        return [
            members
            for group, members in self._groups.items()
            if group.state in (states or MemberState)
            and only.get("on", group.heading) == group.heading != only.get("off")
            and only.get("joining", group.joining) == group.joining
            and only.get("unchanged", group.unchanged) == group.unchanged
            and only.get("trusting", group.trusting) == group.trusting
        ]
