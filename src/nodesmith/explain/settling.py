"""Whether objects have settled, on evidence about their present spec and present inputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nodesmith.api.conditions import (
    Health,
    State,
    full_name,
    health,
    health_of,
    held_in_deletion,
    inputs,
)
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    CONFIG_MAP,
    GOLDEN_IMAGE,
    IMAGE_CATALOG,
    MACHINE_CONFIG,
    NODE_POOL,
    READY_KINDS,
    SECRET,
    TRUST_BUNDLE,
    Json,
    Key,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.unread import InputHashes, has_not_read
from nodesmith.manifests.replacement import replacement
from nodesmith.store.bulk import read_all
from nodesmith.store.protocol import Forbidden, Store
from nodesmith.store.table import by_input
from nodesmith.trust.bundles import feeds_other_namespaces


@dataclass(frozen=True)
class ObjectHealth:
    key: Key
    obj: Json | None
    verdict: Health | Fault  # a Fault where its status is not to be believed
    # Counts towards the verdict. A catalog's goldens are only waited for: it speaks for them.
    asked_for: bool = True
    held: bool = False  # it waits only for another pool of its policy, which is stalled

    @property
    def health(self) -> Health:
        return health_of(self.verdict) if isinstance(self.verdict, Fault) else self.verdict

    @property
    def settled(self) -> bool:
        """Whether it is past the point where waiting changes anything."""
        state, reason, _ = self.health
        return state is not State.WAITING or reason == Reason.PAUSED or self.held


class Settling:
    """Follows some objects. Each `look` reads them afresh."""

    def __init__(
        self, store: Store, keys: Sequence[Key], install_namespace: str, applied: Mapping[Key, Json]
    ) -> None:
        """`applied` is what this command stored. Its users are followed too, and it must stay."""
        self._store = store
        self._applied = applied
        self._inputs = [key for key in applied if key.kind in (TRUST_BUNDLE, SECRET, CONFIG_MAP)]
        self._keys = [key for key in keys if key.kind in READY_KINDS]
        self._install_namespace = install_namespace
        self._hashes = InputHashes(store)
        self._corrections: dict[Key, str | None] = dict.fromkeys(applied)

    async def look(self) -> list[ObjectHealth]:
        reader = LimitedReader(self._store, self._install_namespace)
        found = await read_all(self._store, {*self._keys, *self._applied})
        if hidden := [key for key in self._keys if key not in found]:
            raise Forbidden(f"not allowed to read {hidden[0]}, so cannot tell when it is Ready")
        objects = {key: found[key] for key in self._keys}
        for key in self._keys:
            if key not in self._corrections:  # one that goes missing later was not mistyped
                self._corrections[key] = None if found[key] else await reader.correction(key)
            if key.kind == IMAGE_CATALOG:
                with suppress(Forbidden):
                    labels = {CATALOG_LABEL: key.name}
                    for golden in await reader.list_raw(GOLDEN_IMAGE, key.namespace, labels):
                        objects.setdefault(Key.of(golden), golden)
        for user in await self._users(reader):
            found.setdefault(Key.of(user), objects.setdefault(Key.of(user), user))
        await self._hashes.learn(obj for obj in objects.values() if obj)
        pools = [obj for key, obj in objects.items() if obj and key.kind == NODE_POOL]
        read_by = Counter(name for pool in pools for name in inputs(pool))
        verdicts = {
            key: await self._health(reader, obj, read_by[full_name(key)])
            if obj
            else self._gone(key)
            for key, obj in objects.items()
        }
        for key, parts in self._applied.items():
            if (live := found.get(key)) and (fault := replacement(parts, live)):
                verdicts[key] = fault
        believed = [
            obj for key, obj in objects.items() if obj and isinstance(verdicts[key], Health)
        ]
        held: set[Key] = set()
        if pools:
            from nodesmith.explain.pool_waits import held_by_a_stall  # it loads all of config

            held = await held_by_a_stall(reader, believed)
        return [
            ObjectHealth(key, objects.get(key), verdict, key in found, key in held)
            for key, verdict in verdicts.items()
        ]

    def _gone(self, key: Key) -> Fault:
        fix = self._corrections.get(key) or "check the name and -n, or apply it again"
        return Fault(Reason.NOT_FOUND, "does not exist", fix)

    async def _users(self, reader: LimitedReader) -> list[Json]:
        """Finds what reads the inputs. A new CA or Secret has arrived once those are Ready."""
        users = []
        for key in self._inputs:
            # A bundle may have users elsewhere even if it is no longer shared.
            wide = key.namespace == self._install_namespace or key.kind == TRUST_BUNDLE
            with suppress(Forbidden):
                wide = wide or await feeds_other_namespaces(reader, key)
            for kind in (TRUST_BUNDLE, GOLDEN_IMAGE, NODE_POOL):
                if wide:
                    await reader.listable(kind, None)
                scope = None if wide and (kind, None) not in reader.refused else key.namespace
                with suppress(Forbidden):
                    users += await reader.find_raw(kind, by_input, full_name(key), scope)
        return users

    async def _health(self, reader: LimitedReader, obj: Json, read_by: int) -> Health | Fault:
        """`read_by` counts the pools that say they have read the object."""
        if deleting := held_in_deletion(obj):
            return deleting
        verdict, kind = health(obj), Key.of(obj).kind
        if verdict.reason == Reason.NOT_RECONCILED:
            return verdict
        if verdict[:2] == (State.WAITING, Reason.UNASSIGNED):
            from nodesmith.explain.pool_waits import awaiting_in_vain

            return await awaiting_in_vain(reader, obj) or verdict
        is_ready_layer = kind == MACHINE_CONFIG and verdict.state is State.READY
        if is_ready_layer and obj["status"].get("pools", 0) < read_by:
            return Fault(Reason.NOT_RECONCILED, "has not yet seen all its pools", waiting=True)
        unread = self._hashes.changed(obj)
        if kind == NODE_POOL:
            from nodesmith.explain.pool_waits import unread_layers

            unread += await unread_layers(reader, obj)
        return has_not_read(unread[0]) if unread else verdict
