"""What a change does to each pool's config and machines."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from nodesmith.api.conditions import health, input_key
from nodesmith.api.core import Secret
from nodesmith.api.kinds import HOST, MACHINE_CONFIG, NODE_POOL, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig, RenderedConfig
from nodesmith.api.revision_names import pool_of
from nodesmith.config.host_layers import HostLayers
from nodesmith.config.impact import Impact
from nodesmith.config.layers import Merged, Path, origin_name, read_layers
from nodesmith.config.revision import load_revision, masked
from nodesmith.config.secrets import public_contents
from nodesmith.config.talos.masking import sensitive_values
from nodesmith.config.talos.spelling import REVISION_ANNOTATION
from nodesmith.explain.plan import origins
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.estimate import estimate
from nodesmith.explain.plan.result import Plan, PoolPlan, Remark, ValueChange
from nodesmith.explain.plan.values import ConfigValues
from nodesmith.pools.answers import Assignment, FinalConfig, Preview
from nodesmith.pools.driver import Drivers
from nodesmith.store.protocol import Forbidden

_ANY_SETTING = {*NodeConfig.model_fields, "remove"}


class _Published(NamedTuple):
    text: str
    sensitive: frozenset[str]
    settings: NodeConfig | None


class PoolPlanner:
    def __init__(self, comparison: Comparison, plan: Plan) -> None:
        self._comparison, self._plan = comparison, plan
        self._drivers = Drivers(cluster=comparison.cluster)
        self.previews: dict[Key, Preview] = {}
        self.joiners: dict[Key, tuple[Assignment, Impact]] = {}  # by Host
        self._edited_layers = {
            one.key for one in comparison.changes if one.key.kind == MACHINE_CONFIG
        }
        self._layers_behind: dict[object, dict[Path, str]] = {}

    async def run(self) -> None:
        for entry in await self._comparison.within_reach(NODE_POOL):
            await asyncio.sleep(0)  # Ctrl-C takes effect only while a task waits
            key = Key.of(entry.obj)
            with suppress(Fault, Forbidden):
                await self._note_joiners(entry.parse(NodePool))
            try:
                self._plan.pools.append(await self._pool(entry.parse(NodePool)))
                if key in self.previews and (block := self.previews[key].fault):
                    raise block
            except Forbidden:
                self._plan.unplanned.append(key)
            except Fault as fault:
                # A pool outside the files that has this fault already is no news.
                if key in self._comparison.given or health(entry.obj).reason != fault.reason:
                    self._plan.blocks.append(Remark(key, fault))
        for key in self._comparison.deleted(NODE_POOL):
            pool = await self._live(key)
            if pool and (gone := await self._machines_deleted_with(pool)):
                self._plan.pools.append(
                    PoolPlan(key, pool.status.revision, None, replicas=(gone, 0))
                )

    async def _machines_deleted_with(self, pool: NodePool) -> int:
        if pool.spec.deletion_policy != "Delete":
            return 0
        with suppress(Fault, Forbidden):
            return await self._drivers.of(pool).preview_deletion(self._comparison.before, pool)
        return pool.status.wanted or 0

    async def _note_joiners(self, pool: NodePool) -> None:
        if good := await self._drivers.of(pool).preview_joiners(self._comparison.after, pool):
            for name, impact in good.machines.hosts.items():
                self.joiners[Key(HOST, pool.namespace, name)] = good.assignments[name], impact

    async def _pool(self, pool: NodePool) -> PoolPlan:
        comparison, driver = self._comparison, self._drivers.of(pool)
        live = await self._live(pool.key)
        try:
            preview = await driver.preview(comparison.before, live, comparison.after, pool)
            changed = pool.status.revision != preview.revision
            values = await self._diff(pool, preview) if changed else []
        except Forbidden:
            return await estimate(comparison, driver, pool, live, self._plan.volumes)
        self.previews[pool.key] = preview
        if override := preview.approach.override:
            self._plan.warnings.append(Remark(pool.key, override))
        self._plan.warnings += [Remark(pool.key, fault) for fault in preview.warnings]
        revisions = pool.status.revision, preview.revision
        own = await self._own_values(pool, preview, values)
        return PoolPlan(pool.key, *revisions, values, own, **vars(preview.machines))

    async def _own_values(
        self, pool: NodePool, preview: Preview, shared: list[ValueChange]
    ) -> dict[str, list[ValueChange]]:
        """Finds what changes on a host beyond its pool's diff, as per-host layers make it."""
        reader, known = self._comparison.before, [replace(one, layer=None) for one in shared]
        by_step: dict[tuple[str, str], list[ValueChange]] = {}
        found = {}
        for name in preview.machines.hosts:
            host = await reader.get_raw(Key(HOST, pool.namespace, name)) or {}
            given, had = preview.assignments[name], host.get("spec", {}).get("desiredRevision", "")
            if (step := (had, given.revision)) not in by_step:
                old = preview.settings  # a host that joins is compared with the pool's others
                with suppress(Fault, Forbidden):
                    if pool_of(had) == pool.name:
                        old = await load_revision(reader, pool.namespace, had)
                changes = await origins.in_settings(old, given.config, ())
                by_step[step] = [change for change in changes if change not in known]
            found[name] = by_step[step]
        found = {name: changes for name, changes in found.items() if changes}
        if found and not preview.approach.override:
            with suppress(Fault, Forbidden):
                return await self._with_own_layers(pool, found)
        return found

    async def _with_own_layers(
        self, pool: NodePool, found: dict[str, list[ValueChange]]
    ) -> dict[str, list[ValueChange]]:
        reader, named = self._comparison.after, dict(found)
        layers = await read_layers(reader, pool, self._drivers.of(pool).system(pool))
        index = HostLayers(layers.reaches)
        merges: dict[tuple[str, ...], Merged] = {}
        for name, changes in found.items():
            host = await reader.get_raw(Key(HOST, pool.namespace, name))
            if host and (own := tuple(index.of(host))):
                if own not in merges:
                    merges[own] = await layers.merge(reader, own)
                named[name] = await origins.on_host(changes, (reader, pool), merges[own])
        return named

    async def _live(self, key: Key) -> NodePool | None:
        with suppress(Fault, Forbidden):
            return await self._comparison.before.get(NodePool, key.namespace, key.name)
        return None

    async def _sides(self, pool: NodePool) -> list[origins.Side]:
        live = await self._live(pool.key)
        return [
            (self._comparison.after, pool),
            *([(self._comparison.before, live)] if live else []),
        ]

    async def _settings_diff(self, pool: NodePool, preview: Preview) -> list[ValueChange]:
        old, config, reader = None, preview.settings, self._comparison.before
        if revision := pool.status.revision:
            try:
                old = await load_revision(reader, pool.namespace, revision)
            except Forbidden:  # then only what is not secret can be compared
                shown = await reader.get(RenderedConfig, pool.namespace, revision)
                old, config = shown.spec.config if shown else None, masked(config)
            except Fault:
                pass
        # A kept revision's values come from no layer that is there now.
        sides = [] if preview.approach.override else await self._sides(pool)
        return await origins.in_settings(old, config, sides)

    async def _diff(self, pool: NodePool, preview: Preview) -> list[ValueChange]:
        """Compares the final configs where there are two, and otherwise the settings."""
        final = preview.final
        published = await self._published_config(pool, final.secret_key) if final else None
        if final is None or published is None:
            return await self._settings_diff(pool, preview)
        public = final.public_files | await self._public_files(pool)
        sensitive = final.sensitive | published.sensitive
        old = ConfigValues.of_talos(published.text, public, sensitive)
        changes = old.changes_to(ConfigValues.of_talos(final.text, public, sensitive))
        changes = [change for change in changes if change.path[-1] != REVISION_ANNOTATION]
        paths = tuple(change.path for change in changes)
        suspects = self._suspects(pool, final, published.settings, preview.settings)
        # Pools with the same suspects share the answer, which takes a render for each layer.
        alike = paths, frozenset(suspects.items())
        if (layers := self._layers_behind.get(alike)) is None:
            layers = await origins.in_final_config(paths, await self._sides(pool))
            if set(layers.values()) <= suspects.keys():
                self._layers_behind[alike] = layers
        return [replace(change, layer=layers.get(change.path)) for change in changes]

    def _suspects(
        self, pool: NodePool, final: FinalConfig, old: NodeConfig | None, new: NodeConfig
    ) -> dict[str, Key]:
        """Finds the layers that are edited, set a field that changes, or may reach any value."""
        same = {name for name, value in new if old and getattr(old, name) == value} - {
            "talos_patches"
        }
        setting = (
            layer.key
            for layer in final.layers
            if layer.spec.model_fields_set & (_ANY_SETTING - same)
        )
        read = {*map(input_key, pool.status.inputs), *(layer.key for layer in final.layers)}
        return {origin_name(key, pool): key for key in (*setting, *self._edited_layers & read)}

    async def _published_config(self, pool: NodePool, secret_key: str) -> _Published | None:
        """Reads the config from its revision's Secret.

        Where that is not allowed, a render may give the same.
        """
        reader, revision = self._comparison.before, pool.status.revision
        with suppress(Forbidden, Fault):
            if revision and (secret := await reader.get(Secret, pool.namespace, revision)):
                settings = await load_revision(reader, pool.namespace, revision)
                text = secret.value(secret_key).decode()
                return _Published(text, sensitive_values(settings), settings)
        with suppress(Forbidden, Fault):
            if revision and (live := await self._live(pool.key)):
                final = await self._drivers.of(live).final_config(reader, live)
                if final and final.revision == revision:
                    return _Published(final.text, final.sensitive, None)
        return None

    async def _public_files(self, pool: NodePool) -> set[str]:
        old = await self._comparison.before.get(
            RenderedConfig, pool.namespace, pool.status.revision or ""
        )
        return set(public_contents(old.spec.config)) if old else set()
