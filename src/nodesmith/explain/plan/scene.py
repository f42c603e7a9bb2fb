"""A store as it is, beside the same store as it would be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from nodesmith.api.kinds import (
    HOST,
    IMAGE_CATALOG,
    NODE_POOL,
    SOURCE_LABEL,
    Json,
    Key,
    Kind,
)
from nodesmith.api.models import MODELS
from nodesmith.api.reasons import Fault
from nodesmith.explain.onlooker import Onlooker
from nodesmith.explain.plan.result import ObjectChange
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Forbidden, Live
from nodesmith.store.reader import Overlay
from nodesmith.store.table import Entry, everything


@dataclass(frozen=True)
class Scene:
    before: Onlooker
    after: Overlay
    cluster: bool
    given: dict[Key, Json]  # what the files hold
    changes: list[ObjectChange]

    @classmethod
    async def of(
        cls, reader: Onlooker, objects: Sequence[Json], deletions: Sequence[Key], *, cluster: bool
    ) -> Self:
        live = await read_all(reader.store, map(Key.of, objects))
        given = {Key.of(obj): _keeping_rollout(obj, live) for obj in objects}
        changes = []
        for key, obj in given.items():
            if key not in live:
                reader.refused.add((key.kind, key.namespace))
            elif (old := live[key]) is None:
                changes.append(ObjectChange(key, "create"))
            elif _content(old) != _content(obj) or _relabelled(old, obj, cluster):
                changes.append(ObjectChange(key, "update"))
        changes += [ObjectChange(key, "delete") for key in deletions]
        after = Overlay(given.values(), reader, live=live, without=deletions)
        return cls(reader, after, cluster, given, changes)

    async def within_reach(self, kind: Kind) -> list[Entry]:
        """The objects of a kind that the change could affect, as they would be."""
        keys = [*self.given, *(change.key for change in self.changes)]
        # A platform layer, or a shared golden, reaches into other namespaces.
        if any(
            k.namespace == self.before.install_namespace or k.kind == IMAGE_CATALOG for k in keys
        ):
            with suppress(Forbidden):
                return await self.after.entries(kind, (everything, None, ""))
        found = []
        for namespace in sorted({key.namespace for key in keys}):
            try:
                found += await self.after.entries(kind, (everything, namespace, ""))
            except Forbidden:
                own = (obj for key, obj in self.given.items() if key[:2] == (kind, namespace))
                found += map(Entry, own)
        return found


def _keeping_rollout(obj: Json, live: Live) -> Json:
    """Part of a Host's spec is the rollout's, which an apply leaves alone."""
    key = Key.of(obj)
    if key.kind != HOST or not (old := live.get(key)):
        return obj
    theirs = {name: value for name, value in old.get("spec", {}).items() if name != "root"}
    return {**obj, "spec": theirs | obj.get("spec", {})}


def _content(obj: Json) -> object:
    if model := MODELS.get(Kind.of(obj)):
        try:  # through the model, since a server fills in defaults
            return model.parse(obj).canonical().get("spec")
        except Fault:
            return obj.get("spec")
    return [obj.get(field) or None for field in ("data", "binaryData", "immutable")]


def _relabelled(old: Json, new: Json, cluster: bool) -> bool:
    for field in ("labels", "annotations"):
        if not new["metadata"].get(field, {}).items() <= old["metadata"].get(field, {}).items():
            return True
    # Of a label that the files lack, it matters only whether something selects by it.
    labels = old["metadata"].get("labels", {})
    selected = Kind.of(new) == NODE_POOL or (Kind.of(new) == HOST and not cluster)
    extra = labels.keys() - new["metadata"].get("labels", {}).keys() - {SOURCE_LABEL}
    return bool(selected and extra and (SOURCE_LABEL in labels or not cluster))
