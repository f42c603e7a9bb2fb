"""Which trust path covers an endpoint, for which imports and nodes, and on what evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.conditions import State, health
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import IMAGE_CATALOG, NODE_POOL, TRUST_BUNDLE, Key, Kind
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.config.layers import Merged, read_layers
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.trace_groups import (
    TracedMachines,
    by_layers,
    by_revision,
    joined,
    revision_config,
)
from nodesmith.explain.trace_probe import Probe
from nodesmith.images.entries import golden_name, golden_spec
from nodesmith.images.sources import dialled
from nodesmith.pools.answers import MachineEvidence
from nodesmith.pools.driver import Drivers
from nodesmith.store.protocol import Forbidden
from nodesmith.trust.bundles import resolve_bundle
from nodesmith.trust.certificates import Bundle, fingerprints, parse_bundle
from nodesmith.trust.keys import keys_in

TrustPath = Literal["import", "system", "registry"]
LEVELS = ("Delivered", "Loaded", "Verified")


@dataclass(frozen=True)
class Row:
    path: TrustPath
    user: Key  # a catalog or a pool
    bundles: tuple[str, ...]  # those that cover the endpoint, or else all that are set
    covers: bool | None  # None: it cannot be told from here
    total: int  # images or machines
    evidence: dict[str, int] = field(default_factory=dict)  # how many are at each level
    through_system: bool = False  # a registry that only system trust covers
    needed: bool = False  # the user's own settings name the endpoint for this path
    images: tuple[str, ...] = ()
    spec_path: tuple[str, ...] = ()  # where in a pool's spec an import's bundle is named
    hosts: tuple[str, ...] = ()  # set if the row is for only these hosts of a pool

    @property
    def whom(self) -> tuple[Key, tuple[str, ...]]:
        return self.user, self.hosts


@dataclass(frozen=True)
class Trace:
    probe: Probe
    rows: list[Row]
    covering: list[Key]  # every bundle that covers the endpoint, used or not
    usable: list[Key]  # those of them with no root that a pool of their namespace distrusts
    distrusting: list[Key]  # the pools that distrust a root that covers it
    problems: list[str]

    @property
    def gaps(self) -> list[Row]:
        """For each user that lacks trust, the path to add it to."""
        served = {row.whom for row in self.rows if row.path != "import" and row.covers is not False}
        pulling = {row.whom for row in self.rows if row.path == "registry" and row.needed}
        return [
            row
            for row in self.rows
            if row.covers is False
            and (row.needed or (row.path == "system" and row.whom not in served | pulling))
        ]


async def trace(reader: LimitedReader, probe: Probe, namespace: str | None) -> Trace:
    tracer, rows, covering = _Tracer(reader, probe), [], {}
    for key in await _keys(reader, TRUST_BUNDLE, namespace):
        bundle = await tracer.bundle(key.namespace, key.name) or Bundle()
        if await probe.covered_by(bundle):
            covering[key] = keys_in(bundle.pem)
    for kind, trace_one in ((IMAGE_CATALOG, tracer.catalog), (NODE_POOL, tracer.pool)):
        for key in await _keys(reader, kind, namespace):
            try:
                rows += await trace_one(key)
            except (Fault, Forbidden) as error:
                tracer.problems.add(f"{key} is left out: {error}")
    usable = [key for key, keys in covering.items() if not keys & tracer.distrusted[key.namespace]]
    return Trace(
        probe, rows, [*covering], usable, sorted(tracer.distrusting), sorted(tracer.problems)
    )


async def _keys(reader: LimitedReader, kind: Kind, namespace: str | None) -> list[Key]:
    return [Key.of(obj) for obj in await reader.visible(kind, namespace)]


_Bundles = dict[str, Bundle | None]  # by the name to show; None for one that may not be read


class _Tracer:
    def __init__(self, reader: LimitedReader, probe: Probe) -> None:
        self._reader = reader
        self._probe = probe
        self._drivers = Drivers()
        self.problems: set[str] = set()
        self.distrusted: dict[str, set[str]] = defaultdict(set)  # keys of roots, by namespace
        self.distrusting: set[Key] = set()

    async def bundle(self, namespace: str, name: str) -> Bundle | None:
        try:
            return await resolve_bundle(self._reader, namespace, name)
        except Fault as fault:
            self.problems.add(fault.message)
            return Bundle()
        except Forbidden:
            return None

    async def catalog(self, key: Key) -> list[Row]:
        catalog = await self._reader.get(ImageCatalog, key.namespace, key.name)
        assert catalog is not None
        reasons: dict[str | None, dict[str, str | None]] = defaultdict(dict)
        for entry in catalog.spec.images:
            spec = golden_spec(catalog, entry)
            if any(map(self._probe.is_at, dialled(spec).values())):
                live = await self._reader.get(
                    GoldenImage, key.namespace, golden_name(catalog, entry)
                )
                ready = live.status.condition("Ready") if live and live.spec == spec else None
                reasons[spec.trust_bundle][entry.name] = ready.reason if ready else None
        rows = []
        for name, images in reasons.items():
            row = await self._import_row(key, name, len(images))
            if row.covers is None and Reason.UNKNOWN_AUTHORITY in images.values():
                row = replace(row, covers=False)  # the importer has tried, where we cannot tell
            done = ("Verified" for reason in images.values() if reason == Reason.IMPORTED)
            rows.append(replace(row, evidence=_count_levels(done), images=tuple(images)))
        return rows

    async def pool(self, key: Key) -> list[Row]:
        pool = await self._reader.get(NodePool, key.namespace, key.name)
        assert pool is not None
        groups, rows = joined(await self._groups(pool)), []
        for group in groups:
            hosts = (m.host["metadata"]["name"] for m in group.machines if m.host)
            part = tuple(sorted(hosts)) if len(groups) > 1 else ()
            rows += [replace(row, hosts=part) for row in await self._node_rows(pool, group)]
            if pem := group.config.trust.distrust:
                self.distrusted[key.namespace] |= keys_in(pem)
                if await self._probe.covered_by(parse_bundle(pem, "trust.distrust")):
                    self.distrusting.add(key)
        image = self._drivers.of(pool).image_download(pool)
        if image and self._probe.is_at(image.url):
            row = await self._import_row(key, image.trust_bundle, pool.status.wanted or 0)
            evidence = _count_levels(["Verified"] * (pool.status.ready or 0))
            rows.insert(0, replace(row, evidence=evidence, spec_path=image.path))
        return rows

    async def _import_row(self, user: Key, name: str | None, total: int) -> Row:
        bundles = {name: await self.bundle(user.namespace, name)} if name else {}
        bundles, covers = await self._judge(bundles)
        return Row("import", user, tuple(bundles), covers, total, needed=True)

    async def _judge(self, bundles: _Bundles, distrust: str = "") -> tuple[_Bundles, bool | None]:
        covering: _Bundles = {
            name: b for name, b in bundles.items() if b and await self._probe.covered_by(b)
        }
        if covering:
            return covering, True
        # A root that this machine trusts may be a public one, or one that only it was given.
        anchor = self._probe.verdict.anchor if self._probe.verdict else None
        maybe_public = anchor and keys_in(anchor.pem).isdisjoint(keys_in(distrust))
        unsure = self._probe.issuer is None or maybe_public or not all(bundles.values())
        return bundles, None if unsure else False

    async def _node_rows(self, pool: NodePool, group: TracedMachines) -> list[Row]:
        config = group.config
        mirrors = (url for urls in config.mirrors.values() for url in urls)
        pulls = any(map(self._probe.is_at, (*config.trust.registries, *mirrors)))
        verifies = any(map(self._probe.is_at, config.trust.verify))
        judge = partial(self._judge, distrust=config.trust.distrust)
        system, system_covers = await judge(await self._bundles(group, "system"))
        registry, registry_covers = await judge(await self._bundles(group, "registry"))
        # Runtimes add a registry's CAs to the system's.
        if through_system := bool(system_covers and not registry_covers):
            registry, registry_covers = system, True
        system_row = await self._node_row(pool, group, "system", "system", system, system_covers)
        store: TrustPath = "system" if through_system else "registry"
        registry_row = await self._node_row(
            pool, group, "registry", store, registry, registry_covers
        )
        return [replace(system_row, needed=verifies), replace(registry_row, needed=pulls)]

    async def _groups(self, pool: NodePool) -> list[TracedMachines]:
        """Goes by the layers, or by the last revision, which a pool keeps while they fail."""
        reader, driver = self._reader, self._drivers.of(pool)
        machines = await driver.evidence(reader, pool)
        try:
            layers = await read_layers(reader, pool, driver.system(pool))
            return [*(await by_layers(reader, layers, machines)).values()]
        except (Fault, Forbidden) as error:
            self.problems.add(
                f"{pool.key} is traced from its last revision, because its layers cannot be read: "
                f"{error}"
            )
            return await by_revision(reader, pool, machines)

    async def _bundles(self, group: TracedMachines, path: TrustPath) -> _Bundles:
        if isinstance(group.source, Merged):
            return await self._named(group.source, path)
        name, pem = f"({group.source})", self._pem(group.config, path)
        return {name: parse_bundle(pem, name)} if pem else {}

    async def _named(self, merged: Merged, path: TrustPath) -> _Bundles:
        found: _Bundles = {}
        for layer in merged.layers:
            if not (trust := layer.spec.trust):
                continue
            spellings = (layer.name, f"{layer.namespace}/{layer.name}")
            if path == "system":
                names = {("system", name): name for name in trust.system}
            else:
                hosts = filter(self._probe.is_at, trust.registries)
                names = {("registries", host): trust.registries[host] for host in hosts}
            for setting, name in names.items():
                if merged.origins.get(("trust", *setting)) in spellings:
                    found[name] = await self.bundle(layer.namespace, name)
        return found

    async def _node_row(
        self,
        pool: NodePool,
        group: TracedMachines,
        path: TrustPath,
        store: TrustPath,
        bundles: _Bundles,
        covers: bool | None,
    ) -> Row:
        """Counts the machines' evidence for a path whose bundles are kept in `store`."""
        wanted = {c.sha256 for bundle in bundles.values() if bundle for c in bundle.certificates}

        async def holds(revision: str | None) -> bool:
            pem = self._pem(await revision_config(self._reader, pool, revision), store)
            return bool(wanted) and covers is not False and wanted <= _fingerprints(pem)

        # With per-host layers, no machine's revision is the pool's.
        settled = health(pool.to_json()).state is State.READY
        levels, proven = [], False
        for machine in group.machines:
            level = self._level(machine, path, store if await holds(machine.revision) else None)
            # A node knows best: its image may hold the CA, or it may see another server.
            proven |= level == "Verified" and (settled or machine.revision == pool.status.revision)
            levels.append(level)
        covered, total = True if proven else covers, len(group.machines)
        return Row(
            path, pool.key, tuple(bundles), covered, total, _count_levels(levels), store != path
        )

    def _level(self, machine: MachineEvidence, path: TrustPath, store: str | None) -> str | None:
        """Finds a machine's level. All but a handshake count only if `store` has the bundles."""
        about_it = [c for c in machine.claims if c.path == path and self._probe.is_at(c.target)]
        if about_it and all(claim.level == "Verified" for claim in about_it):
            return "Verified"
        if store is None:
            return None
        claims = about_it or [c for c in machine.claims if c.path == store and not c.target]
        return min((claim.level for claim in claims), key=LEVELS.index, default=machine.level)

    def _pem(self, config: NodeConfig, store: TrustPath) -> str:
        if store == "system":
            return config.trust.system
        return "".join(p for host, p in config.trust.registries.items() if self._probe.is_at(host))


_fingerprints = lru_cache(maxsize=64)(fingerprints)


def _count_levels(levels: Iterable[str | None]) -> dict[str, int]:
    counts = Counter(levels)
    return {level: counts[level] for level in reversed(LEVELS) if counts[level]}
