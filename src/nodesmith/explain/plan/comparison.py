"""A store as it is, beside the same store as it would be."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from nodesmith.api.conditions import State, full_name, health, inputs
from nodesmith.api.kinds import (
    CONFIG_MAP,
    DISK,
    GOLDEN_IMAGE,
    HOST,
    IMAGE_CATALOG,
    NODE,
    NODE_POOL,
    PRUNE_LABELS,
    SECRET,
    SOURCE_LABEL,
    TRUST_BUNDLE,
    Json,
    Key,
    Kind,
    envelope,
)
from nodesmith.api.models import MODELS
from nodesmith.api.reasons import Fault
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.plan.result import ObjectChange, ValueChange
from nodesmith.explain.plan.values import ConfigValues
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.store.applied import CLI_MANAGER
from nodesmith.store.bulk import read_all
from nodesmith.store.kube.ownership import left_by_others
from nodesmith.store.kube.store import KubeStore
from nodesmith.store.protocol import Forbidden, Live, Store
from nodesmith.store.reader import Overlay
from nodesmith.store.table import Entry, everything
from nodesmith.trust.bundles import feeds_other_namespaces

UNSET_VALUES: dict[tuple[str, ...], object] = {("type",): "Opaque", ("immutable",): False}


@dataclass(frozen=True)
class Comparison:
    before: LimitedReader
    after: Overlay
    cluster: bool
    given: dict[Key, Json]  # what the files hold
    changes: list[ObjectChange]
    retried: frozenset[Key]  # failing goldens whose CA or login changes

    @classmethod
    async def of(
        cls,
        reader: LimitedReader,
        objects: Sequence[Json],
        deletions: Sequence[Key],
        encrypted: Collection[Key] = (),
    ) -> Self:
        cluster = isinstance(reader.store, KubeStore)
        live = await read_all(reader.store, map(Key.of, objects))
        given = {Key.of(obj): await _as_stored(reader.store, obj, live) for obj in objects}
        changes = []
        for key, obj in given.items():
            if key not in live:
                reader.refused.add((key.kind, key.namespace))
            elif (old := live[key]) is None:
                changes.append(ObjectChange(key, "create"))
            elif _content(old) != _content(obj) or _relabelled(old, obj, cluster):
                changes.append(ObjectChange(key, "update", _fields(key, old, obj)))
        changes += [ObjectChange(key, "delete") for key in deletions]
        retried = await _goldens_to_retry(reader, [change.key for change in changes])
        foreseen = [*await _hosts_to_come(reader), *retried.values()]
        laid = [*foreseen, *given.values()]
        unknown = {key for key in encrypted if key.kind in (SECRET, CONFIG_MAP)}
        after = Overlay(laid, reader, live=live, without=deletions, encrypted=unknown)
        return cls(reader, after, cluster, given, changes, frozenset(retried))

    def deleted(self, kind: Kind) -> list[Key]:
        return [c.key for c in self.changes if c.action == "delete" and c.key.kind == kind]

    async def _changes_shared_bundle(self) -> bool:
        for change in self.changes:
            for side in (self.before, self.after):
                with suppress(Forbidden):
                    if await feeds_other_namespaces(side, change.key):
                        return True
        return False

    async def within_reach(self, kind: Kind) -> list[Entry]:
        """The objects of a kind that the change could affect, as they would be."""
        keys = [*self.given, *(change.key for change in self.changes)]
        # A platform layer, a shared golden or a shared bundle reaches into other namespaces.
        if await self._changes_shared_bundle() or any(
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


async def _goldens_to_retry(reader: LimitedReader, changed: list[Key]) -> dict[Key, Json]:
    """Finds the failing goldens whose inputs change."""
    names = {full_name(key) for key in changed if key.kind in (TRUST_BUNDLE, SECRET, CONFIG_MAP)}
    retried = {}
    scopes: set[str | None] = {key.namespace for key in changed if full_name(key) in names}
    for key in changed:
        with suppress(Forbidden):
            if await feeds_other_namespaces(reader, key):
                scopes.add(None)
    for namespace in scopes:
        for golden in await reader.visible(GOLDEN_IMAGE, namespace):
            if health(golden).state is State.STALLED and names & inputs(golden).keys():
                retried[Key.of(golden)] = as_retried(golden)
    return retried


def as_retried(golden: Json) -> Json:
    """Marks its status as outdated, so that those who clone it expect a new import."""
    return golden | {"status": golden["status"] | {"observedGeneration": 0}}


async def _hosts_to_come(reader: LimitedReader) -> list[Json]:
    """Predicts the Host that the operator makes for each Node, once it is installed."""
    if await reader.served_version(HOST):
        return []
    nodes = (node["metadata"] for node in await reader.visible(NODE, None))
    return [envelope(HOST, reader.install_namespace, n["name"], n.get("labels")) for n in nodes]


def _fields(key: Key, old: Json, new: Json) -> tuple[ValueChange, ...]:
    if key.kind not in (IMAGE_CATALOG, DISK, NODE_POOL, HOST, TRUST_BUNDLE):
        return ()
    specs = [_spec(old), _spec(new)]
    if key.kind == TRUST_BUNDLE:  # its certificates are shown with the pools that get them
        specs = [{name: spec[name] for name in spec.keys() - {"sources"}} for spec in specs]
    before, after = map(ConfigValues.of_spec, specs)
    return tuple(before.changes_to(after))


async def apply_removes(store: Store, obj: Json, live: Json, path: tuple[str, ...]) -> bool:
    """Whether a field of a Secret or ConfigMap that `obj` lacks would go. Another's would stay."""
    theirs = left_by_others({"data": {}, "binaryData": {}} | obj, live, CLI_MANAGER)
    return path not in theirs and await store.was_applied(live, path)


async def _as_stored(store: Store, obj: Json, live: Live) -> Json:
    """Keeps what a rollout has written, and a Secret's type that others set, as an apply does."""
    key = Key.of(obj)
    if key.kind not in (HOST, NODE_POOL, SECRET) or not (old := live.get(key)):
        return obj
    if key.kind == SECRET:
        stays = "type" in old and not await apply_removes(store, obj, old, ("type",))
        return {"type": old["type"]} | obj if stays else obj
    if key.kind == NODE_POOL:
        stored, given = (one["spec"].get("rollout") or {} for one in (old, obj))
        for name in {"pin", "paused"} & stored.keys() - given.keys():
            if stored[name] and not await store.was_applied(old, ("spec", "rollout", name)):
                obj = merge_patch(obj, {"spec": {"rollout": {name: stored[name]}}})
        return obj
    theirs = {name: value for name, value in old.get("spec", {}).items() if name != "root"}
    return {**obj, "spec": theirs | obj.get("spec", {})}


def values_by_path(obj: Json) -> dict[tuple[str, ...], object]:
    """All that a Secret or ConfigMap sets."""
    values = {path: obj[path[0]] or unset for path, unset in UNSET_VALUES.items() if path[0] in obj}
    for field in ("data", "binaryData"):
        values |= {(field, name): value for name, value in (obj.get(field) or {}).items()}
    return values


def _content(obj: Json) -> object:
    return _spec(obj) if Kind.of(obj) in MODELS else UNSET_VALUES | values_by_path(obj)


def _spec(obj: Json) -> Json:
    try:  # through the model, since a server fills in defaults
        return dict(MODELS[Kind.of(obj)].parse(obj).canonical().get("spec", {}))
    except Fault:
        return dict(obj.get("spec", {}))


def _relabelled(old: Json, new: Json, cluster: bool) -> bool:
    for field in ("labels", "annotations"):
        if not new["metadata"].get(field, {}).items() <= old["metadata"].get(field, {}).items():
            return True
    # Of a label that the files lack, it matters only whether something selects by it.
    labels = old["metadata"].get("labels", {})
    selected = Kind.of(new) == NODE_POOL or (Kind.of(new) == HOST and not cluster)
    extra = labels.keys() - new["metadata"].get("labels", {}).keys() - {*PRUNE_LABELS}
    return bool(selected and extra and (SOURCE_LABEL in labels or not cluster))
