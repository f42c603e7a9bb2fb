"""Who still trusts a certificate: which bundles, imports, pools and hosts, and through what."""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.conditions import State, health
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import (
    GOLDEN_IMAGE,
    HOST,
    IMAGE_CATALOG,
    MACHINE_CONFIG,
    NODE_POOL,
    TRUST_BUNDLE,
    Json,
    Key,
)
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.api.trustbundle import TrustBundle
from nodesmith.config.distrust import trusted_settings
from nodesmith.config.layers import PoolLayers, read_layers
from nodesmith.explain.freshness import Freshness
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.trace_groups import by_layers, revision_config
from nodesmith.explain.trace_hosts import Holdings, host_holdings
from nodesmith.formats.x509.roots import read_system_roots
from nodesmith.formats.yaml import load_all
from nodesmith.images.entries import goldens_of
from nodesmith.images.sources import image_source
from nodesmith.pools.answers import MachineEvidence
from nodesmith.pools.driver import Drivers
from nodesmith.store.protocol import Forbidden
from nodesmith.store.sqlite.store import SqliteStore
from nodesmith.trust.bundles import bundle_key, bundle_sources, resolve_bundle
from nodesmith.trust.certificates import Certificate
from nodesmith.trust.keys import CertificateId, certificates_in, identify

HolderType = Literal["bundle", "import", "pool", "host"]


@dataclass(frozen=True)
class Holder:
    type: HolderType
    key: Key
    through: tuple[str, ...]  # the files or fields that hold the certificate
    unseen: str  # why it cannot be called clean; empty if it can


@dataclass(frozen=True)
class CertificateTrace:
    holders: list[Holder]  # those that trust it or cannot be seen
    searched: dict[HolderType, int]
    distrusting: list[Key]  # the bundles that hold it only so that layers can withdraw it
    bundled: list[tuple[Key, Certificate]]  # every certificate that a bundle offers for trust


async def trace_certificate(
    reader: LimitedReader, wanted: Iterable[CertificateId], namespace: str | None
) -> CertificateTrace:
    """A certificate whose key is not given gets it from any copy that turns up."""
    search = _Search(reader, namespace)
    await search.run()
    sought = {ca.short for ca in wanted}
    digests = {ca.sha256 for ca in sought}
    groups = {group for _, holdings in search.found for group in holdings.places.values()}
    local = frozenset(identify(der).short for der in read_system_roots())
    copies = {ca for group in (*groups, local) for ca in group if ca.sha256 in digests}
    keys = {ca.key for ca in sought | copies}

    @cache
    def holds(group: frozenset[CertificateId]) -> bool:
        return any(ca.key in keys for ca in group)

    holders, distrusting = [], []
    searched = dict.fromkeys(_TYPES, 0)
    for (type_, key), holdings in search.found:
        searched[type_] += 1
        through = tuple(place for place, group in holdings.places.items() if holds(group))
        unseen = holdings.unseen
        if holdings.built_in and holds(local) and not unseen:
            unseen = f"it is among this machine's roots, so it may be among {holdings.built_in}"
        if key in search.only_distrusted:
            distrusting += [key] if through else []
        elif through or unseen:
            holders.append(Holder(type_, key, through, "" if through else unseen))
    return CertificateTrace(holders, searched, distrusting, search.bundled)


_TYPES: tuple[HolderType, ...] = ("bundle", "import", "pool", "host")


@dataclass
class _Search:
    reader: LimitedReader
    namespace: str | None
    found: list[tuple[tuple[HolderType, Key], Holdings]] = field(default_factory=list)
    only_distrusted: set[Key] = field(default_factory=set)
    bundled: list[tuple[Key, Certificate]] = field(default_factory=list)
    _drivers: Drivers = field(default_factory=Drivers)

    async def run(self) -> None:
        reader, namespace = self.reader, self.namespace
        self.only_distrusted = _only_distrusted(await reader.visible(MACHINE_CONFIG, namespace))
        for obj in await reader.visible(TRUST_BUNDLE, namespace):
            await self._add("bundle", obj, self._bundle)
        for obj in await self._goldens():
            await self._add("import", obj, self._golden)
        hosts = await reader.visible(HOST, namespace)
        for obj in await reader.visible(NODE_POOL, namespace):
            await self._add("pool", obj, self._pool)
        freshness = await Freshness.of(reader.store, reader.install_namespace)
        stale = (
            None
            if freshness.renewing
            else freshness.caveat or "no operator or agent is keeping its status current"
        )
        local = isinstance(reader.store, SqliteStore)
        for obj in hosts:
            self.found.append((("host", Key.of(obj)), host_holdings(obj, stale, local=local)))

    async def _add(
        self, type_: HolderType, obj: Json, search: Callable[[Json, Holdings], Awaitable[None]]
    ) -> None:
        holdings = Holdings()
        try:
            await search(obj, holdings)
        except (Fault, Forbidden) as error:
            holdings.unseen = str(error)
        self.found.append(((type_, Key.of(obj)), holdings))

    async def _goldens(self) -> list[Json]:
        """Each golden, as its catalog declares it if the two differ."""
        goldens = {
            Key.of(obj): obj for obj in await self.reader.visible(GOLDEN_IMAGE, self.namespace)
        }
        for obj in await self.reader.visible(IMAGE_CATALOG, self.namespace):
            with suppress(Fault):  # a broken catalog changes nothing about its goldens
                goldens |= {
                    golden.key: golden.to_json() for golden in goldens_of(ImageCatalog.parse(obj))
                }
        return list(goldens.values())

    async def _bundle(self, obj: Json, holdings: Holdings) -> None:
        for source, bundle in await bundle_sources(self.reader, TrustBundle.parse(obj)):
            holdings.add(source, certificates_in(bundle.pem))
            if (key := Key.of(obj)) not in self.only_distrusted:
                self.bundled += [(key, certificate) for certificate in bundle.certificates]

    async def _golden(self, obj: Json, holdings: Holdings) -> None:
        golden = GoldenImage.parse(obj)
        if image_source(golden.spec).remote:
            holdings.built_in = "the importer's system roots"
            await self._named(holdings, "trustBundle", golden.namespace, golden.spec.trust_bundle)

    async def _named(
        self, holdings: Holdings, field: str, namespace: str, name: str | None
    ) -> None:
        if name:
            bundle = await resolve_bundle(self.reader, namespace, name)
            holdings.add(f"{field}: {name}", certificates_in(bundle.pem))

    async def _pool(self, obj: Json, holdings: Holdings) -> None:
        """What its machines were given comes first, as that counts even while its layers fail."""
        reader, pool = self.reader, NodePool.parse(obj)
        driver = self._drivers.of(pool)
        machines = await driver.evidence(reader, pool)
        given = set()
        for name in sorted({m.revision or "" for m in machines} | {pool.status.revision or ""}):
            config = await revision_config(reader, pool, name)
            given.add(tuple(trusted_settings(config)))
            _add_settings(holdings, config, name)
        layers = await read_layers(reader, pool, driver.system(pool))
        async for config in _wanted_configs(reader, layers, machines):
            if tuple(trusted_settings(config)) not in given:
                _add_settings(holdings, config, "its layers")
        if image := driver.image_download(pool):
            field = ".".join((*image.path, "trustBundle"))
            await self._named(holdings, field, pool.namespace, image.trust_bundle)
        if final := await driver.final_config(reader, pool):  # its machines do not report
            holdings.built_in = "the roots in its machines' image"
            for document in load_all(final.text, "the machine config"):
                for path, pem in _pem_values(document, document.get("kind", "")):
                    holdings.add(f"{path} of its machine config", certificates_in(pem))
            if final.revision != _settled_revision(obj):
                holdings.unseen = "some of its machines may run an earlier config"


def _settled_revision(pool: Json) -> str | None:
    return pool["status"].get("revision") if health(pool).state is State.READY else None


async def _wanted_configs(
    reader: LimitedReader, layers: PoolLayers, machines: list[MachineEvidence]
) -> AsyncIterator[NodeConfig]:
    """Yields what each machine is to get, then what a host that joins later may get."""
    groups = await by_layers(reader, layers, machines)
    for group in groups.values():
        yield group.config
    for name in sorted(layers.reaches.keys() - {name for names in groups for name in names}):
        yield (await layers.merge(reader, [name])).config


def _add_settings(holdings: Holdings, config: NodeConfig, whose: str) -> None:
    for name, _, pem in trusted_settings(config):
        holdings.add(f"{name} of {whose}", certificates_in(pem))


def _only_distrusted(layers: list[Json]) -> set[Key]:
    distrusted, trusted = set[Key](), set[Key]()
    for layer in layers:
        trust, namespace = layer["spec"].get("trust") or {}, layer["metadata"]["namespace"]
        given = *trust.get("system", ()), *trust.get("registries", {}).values()
        for keys, names in ((distrusted, trust.get("distrust", ())), (trusted, given)):
            keys.update(bundle_key(name, namespace) for name in names)
    return distrusted - trusted


def _pem_values(value: Any, path: str) -> Iterator[tuple[str, str | bytes]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _pem_values(inner, f"{path}.{name}".lstrip("."))
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from _pem_values(inner, f"{path}[{place}]")
    elif isinstance(value, str):
        yield path, value
        with suppress(ValueError):
            yield path, base64.b64decode(value)
