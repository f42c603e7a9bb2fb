"""Everything in a store as a tree, problems first. It reads raw objects, to start fast."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nodesmith.api.conditions import Health, State, health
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
from nodesmith.explain.onlooker import Onlooker

_URGENCY = {State.STALLED: 0, State.WAITING: 1, State.READY: 2}


@dataclass
class Branch:
    key: Key
    health: Health
    percent: float | None = None
    counts: dict[str, int] = field(default_factory=dict)  # a pool's wanted, updated and ready
    warnings: list[str] = field(default_factory=list)
    children: list["Branch"] = field(default_factory=list)

    @property
    def urgency(self) -> int:
        return min(_URGENCY[branch.health.state] for branch in self.walk())

    def walk(self) -> Iterator["Branch"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def to_json(self) -> Json:
        extras = {
            "progress": self.percent,
            "warnings": self.warnings,
            "children": [child.to_json() for child in self.children],
        }
        return {
            **self.key.to_json(),
            **self.health._asdict(),
            **self.counts,
            **{name: value for name, value in extras.items() if value not in (None, [])},
        }


def branch(key: Key, obj: Json | None, verdict: Health) -> Branch:
    status = (obj or {}).get("status") or {}
    names = ("wanted", "updated", "ready") if key.kind == NODE_POOL else ()
    return Branch(
        key,
        verdict,
        percent=status.get("progress") if verdict.state is State.WAITING else None,
        counts={name: status[name] for name in names if name in status},
        warnings=status.get("warnings", []),
    )


def as_tree(objects: Iterable[tuple[Key, Json | None, Health]]) -> list[Branch]:
    branches, parents = {}, {}
    for key, obj, verdict in objects:
        branches[key] = branch(key, obj, verdict)
        parents[key] = _parent(key, obj) if obj else None
    children: dict[Key | None, list[Branch]] = defaultdict(list)
    for key, parent in parents.items():
        children[parent if parent in branches else None].append(branches[key])
    for key, one in branches.items():
        one.children = sorted(children[key], key=_order)
    return sorted(children[None], key=_order)


async def overview(reader: Onlooker, namespace: str | None) -> list[Branch]:
    objects = [obj for kind in READY_KINDS for obj in await reader.visible(kind, namespace)]
    return as_tree((Key.of(obj), obj, health(obj)) for obj in objects)


def tally(tree: list[Branch]) -> Counter[State]:
    return Counter(one.health.state for root in tree for one in root.walk())


def _order(one: Branch) -> tuple[int, str, int, str]:
    return one.urgency, one.key.namespace, READY_KINDS.index(one.key.kind), one.key.name


def _parent(key: Key, obj: Json) -> Key | None:
    if key.kind == GOLDEN_IMAGE:
        catalog = (obj["metadata"].get("labels") or {}).get(CATALOG_LABEL, "")
        return Key(IMAGE_CATALOG, key.namespace, catalog)
    if key.kind == HOST:
        revision = (obj.get("spec") or {}).get("desiredRevision", "")
        return Key(NODE_POOL, key.namespace, revision.removeprefix("rendered-").rpartition("-")[0])
    return None
