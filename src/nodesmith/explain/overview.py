"""Everything in a store as a tree, problems first. It reads raw objects, to start fast."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from nodesmith.api.conditions import (
    Health,
    State,
    cause_json,
    cause_of,
    health,
    health_of,
    held_in_deletion,
)
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    GOLDEN_IMAGE,
    HOST,
    IMAGE_CATALOG,
    NODE_POOL,
    READY_KINDS,
    Json,
    Key,
)
from nodesmith.api.reasons import Fault
from nodesmith.api.revision_names import pool_of
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.formats.redact import redact
from nodesmith.store.protocol import Changed, Listed, Selection, Store

_URGENCY = {State.STALLED: 0, State.WAITING: 1, State.READY: 2}


@dataclass
class Branch:
    key: Key
    health: Health
    cause: Fault | None = None
    percent: float | None = None
    counts: dict[str, int] = field(default_factory=dict)  # a pool's wanted, updated and ready
    warnings: list[str] = field(default_factory=list)
    children: list["Branch"] = field(default_factory=list)

    @property
    def urgency(self) -> int:
        return min(_URGENCY[branch.health.state] for branch in walk([self]))

    def to_json(self) -> Json:
        cause = cause_json(self.cause, self.key) if self.cause else {}
        extras = {
            "cause": {name: redact(text) for name, text in cause.items()} or None,
            "progress": self.percent,
            "warnings": self.warnings,
            "children": [child.to_json() for child in self.children],
        }
        return {
            **self.key.to_json(),
            **self.health._asdict(),
            "message": redact(self.health.message),
            **self.counts,
            **{name: value for name, value in extras.items() if value not in (None, [])},
        }


def _branch(key: Key, obj: Json | None, verdict: Health | Fault) -> Branch:
    """A Fault is a command's own finding, which overrules the object's status."""
    if isinstance(verdict, Fault):
        cause: Fault | None = verdict
        verdict = health_of(verdict)
    else:
        cause = cause_of(obj) if obj else None
    status = (obj or {}).get("status") or {}
    names = ("wanted", "updated", "ready") if key.kind == NODE_POOL else ()
    return Branch(
        key,
        verdict,
        cause=cause,
        percent=status.get("progress") if verdict.state is State.WAITING else None,
        counts={name: status[name] for name in names if name in status},
        warnings=status.get("warnings", []),
    )


def as_tree(objects: Iterable[tuple[Key, Json | None, Health | Fault]]) -> list[Branch]:
    """Puts each golden under its catalog and each host under its pool."""
    branches = {key: (_branch(key, obj, verdict), obj) for key, obj, verdict in objects}
    roots: list[Branch] = []
    for key, (branch, obj) in branches.items():
        parent = parent_of(key, obj) if obj else None
        (branches[parent][0].children if parent in branches else roots).append(branch)
    for root in roots:
        root.children.sort(key=_order)
    return sorted(roots, key=_order)


class Overview:
    """The tree of what a reader may see. While `follow` runs, watches keep it current."""

    def __init__(self, store: Store, found: list[tuple[Selection, list[Json]]]) -> None:
        self._store = store
        self._selections = [selection for selection, _ in found]
        self._objects = {selection.kind: _by_key(objects) for selection, objects in found}
        self._outdated: Mapping[Key, Fault] = {}
        self._tree: list[Branch] | None = None

    @classmethod
    async def of(cls, reader: LimitedReader, namespace: str | None) -> Self:
        selections = filter(None, [await reader.listable(kind, namespace) for kind in READY_KINDS])
        found = [(each, await reader.list_raw(each.kind, each.namespace)) for each in selections]
        return cls(reader.store, found)

    @property
    def tree(self) -> list[Branch]:
        if self._tree is None:
            objects = [item for of_kind in self._objects.values() for item in of_kind.items()]
            self._tree = as_tree(
                (key, obj, held_in_deletion(obj) or self._outdated.get(key) or health(obj))
                for key, obj in objects
            )
        return self._tree

    def overrule(self, outdated: Mapping[Key, Fault]) -> None:
        """Shows these faults in place of their objects' statuses."""
        if outdated != self._outdated:
            self._outdated, self._tree = outdated, None

    async def follow(self) -> None:
        await asyncio.gather(*map(self._follow, self._selections))

    async def _follow(self, selection: Selection) -> None:
        async for event in self._store.watch(selection):
            if isinstance(event, Listed):
                self._objects[selection.kind] = _by_key(event.objects)
            elif isinstance(event, Changed):
                self._objects[selection.kind][Key.of(event.obj)] = event.obj
            else:
                self._objects[selection.kind].pop(Key.of(event.obj), None)
            self._tree = None


def _by_key(objects: Iterable[Json]) -> dict[Key, Json]:
    return {Key.of(obj): obj for obj in objects}


def walk(tree: Iterable[Branch]) -> Iterator[Branch]:
    for branch in tree:
        yield branch
        yield from walk(branch.children)


def count_states(tree: list[Branch]) -> Counter[State]:
    return Counter(branch.health.state for branch in walk(tree))


def tree_faults(tree: list[Branch]) -> list[Fault]:
    return [branch.cause.about(branch.key) for branch in walk(tree) if branch.cause]


def _order(branch: Branch) -> tuple[int, str, int, str]:
    place = READY_KINDS.index(branch.key.kind) if branch.key.kind in READY_KINDS else -1
    return branch.urgency, branch.key.namespace, place, branch.key.name


def parent_of(key: Key, obj: Json) -> Key | None:
    if key.kind == GOLDEN_IMAGE:
        catalog = (obj["metadata"].get("labels") or {}).get(CATALOG_LABEL, "")
        return Key(IMAGE_CATALOG, key.namespace, catalog)
    if key.kind == HOST:
        revision = (obj.get("spec") or {}).get("desiredRevision", "")
        return Key(NODE_POOL, key.namespace, pool_of(revision))
    return None
