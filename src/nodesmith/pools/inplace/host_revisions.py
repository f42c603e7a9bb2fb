"""One revision of a host pool, as the revision that each of its hosts gets.

Without per-host layers, that is the same for all. With them, the pool's RenderedConfig says in an
annotation which hosts each layer is for, and which revision each combination of layers gave.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import ValidationError

from nodesmith.api.base import Observed
from nodesmith.api.history import KeptRevision
from nodesmith.api.kinds import GROUP, Json
from nodesmith.api.machineconfig import HostReach
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig, RenderedConfig
from nodesmith.config.controlplane.pool import one_at_a_time, require_fit
from nodesmith.config.errors import ConfigError
from nodesmith.config.host_layers import HostLayers
from nodesmith.config.layers import PoolLayers
from nodesmith.config.revision import Revision, build_revision, load_revision
from nodesmith.formats.digest import canonical_json
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.pools.stored_revisions import masked_config
from nodesmith.store.reader import Reader
from nodesmith.store.table import Entry

_PARTS = f"{GROUP}/host-revisions"
_MOST_BYTES = 250 * 1024  # Kubernetes allows an object 256 KiB of annotations
NO_LAYERS = ""


class _Parts(Observed):
    layers: dict[str, HostReach]
    revisions: dict[str, str]


@dataclass(eq=False)
class HostRevisions:
    name: str
    reaches: Mapping[str, HostReach]  # by the name of each per-host layer
    revisions: dict[str, str]  # by the names of a host's own layers, joined with spaces
    layers: PoolLayers | None = None  # a kept revision has none, so nothing more can be rendered
    kept: "HostRevisions | None" = None  # the revision that this is, but for withdrawn trust
    earlier: frozenset[str] = frozenset()  # the parts that the layers gave between that and now
    # What was rendered in this process, and so may have to be stored.
    built: dict[str, Revision] = field(default_factory=dict)
    configs: dict[str, NodeConfig] = field(default_factory=dict)
    # What `cover` found.
    covered: object = None
    singly: bool = False  # hosts must change one at a time
    unmatched: list[str] = field(default_factory=list)  # layers that are for none of the hosts

    @classmethod
    def build(
        cls, pool: NodePool, config: NodeConfig, reaches: Mapping[str, HostReach], content: object
    ) -> "HostRevisions":
        """`config` is for hosts with no layer of their own. `content` names all that differs."""
        built = cls("", reaches, {})
        built.name = built.add(pool, NO_LAYERS, config)
        if reaches:
            whole = build_revision(pool, config, per_host=content)
            built.name = whole.name
            built.built[whole.name], built.configs[whole.name] = whole, config
        return built

    @classmethod
    def stored(cls, entry: Entry) -> "HostRevisions":
        rendered = entry.parse(RenderedConfig)
        if _PARTS not in rendered.metadata.annotations:
            return cls(rendered.name, {}, {NO_LAYERS: rendered.name})
        with suppress(ValidationError):
            parts = _Parts.model_validate_json(rendered.metadata.annotations[_PARTS])
            if NO_LAYERS in parts.revisions:
                return cls(rendered.name, parts.layers, parts.revisions)
        raise ConfigError(
            f"the annotation {_PARTS} of {rendered.key} was edited", "delete that revision"
        )

    @property
    def entry(self) -> KeptRevision:
        return KeptRevision(revision=self.name)

    def is_new_for(self, host: Json) -> bool:
        """Whether the host's part has a withdrawal that no earlier revision gave it."""
        part = self.of(host)
        return self.kept is not None and part != self.kept.of(host) and part not in self.earlier

    def before_withdrawal(self, host: Json) -> str | None:
        """Names the host's part from before a withdrawal that the layers gave with no other edit.

        Another edit may be what lets a host do without the root, so the two must go together.
        """
        return self.kept.of(host) if self.kept and self.of(host) in self.earlier else None

    def of(self, host: Json) -> str:
        """Names a host's revision. Layers that never met on a host before count as none."""
        return self.revisions.get(self._own_layers(host), self.revisions[NO_LAYERS])

    async def config(self, reader: Reader, pool: NodePool, revision: str) -> NodeConfig:
        return self.configs.get(revision) or await load_revision(reader, pool.namespace, revision)

    async def masked(self, reader: Reader, pool: NodePool, revision: str) -> NodeConfig:
        """The same, but secret values may be missing, and all of a lost revision is."""
        found = self.configs.get(revision) or await masked_config(reader, pool, revision)
        return found or NodeConfig()

    def add(self, pool: NodePool, layers: str, config: NodeConfig) -> str:
        revision = build_revision(pool, config)
        self.revisions[layers] = revision.name
        self.built[revision.name], self.configs[revision.name] = revision, config
        return revision.name

    async def cover(
        self, reader: Reader, pool: NodePool, hosts: Mapping[str, Json], version: object
    ) -> None:
        """Renders and checks what these hosts get. `version` changes with them or their labels."""
        if version is self.covered:
            return
        own = (
            Counter(map(self._own_layers, hosts.values()))
            if self.reaches
            else {NO_LAYERS: len(hosts)}
        )
        if self.layers:
            for layers in sorted(own.keys() - self.revisions.keys()):
                self.add(pool, layers, (await self.layers.merge(reader, layers.split())).config)
            # A host that joins later may need one of these, when the layers have moved on.
            for name in sorted(self._index.unnamed.keys() - self.revisions.keys()):
                with suppress(Fault):
                    self.add(pool, name, (await self.layers.merge(reader, [name])).config)
            self.list_parts(pool)
        base = self.revisions[NO_LAYERS]
        shares = [
            (await self.masked(reader, pool, self.revisions.get(layers, base)), count)
            for layers, count in own.items()
        ]
        require_fit(shares)
        self.singly = any(one_at_a_time(config) for config, _ in shares)
        self.unmatched = sorted(self.reaches.keys() - " ".join(own).split())
        self.covered = version

    def list_parts(self, pool: NodePool) -> None:
        """Notes on the pool's revision what it is made of."""
        if not self.reaches:
            return
        text = canonical_json(
            _Parts(layers=dict(self.reaches), revisions=self.revisions).canonical()
        )
        if len(text) > _MOST_BYTES:
            raise ConfigError(
                f"{pool.key} has too many per-host layers ({len(self.reaches)}) to list",
                "split the pool, or let hosts share layers through hostSelector",
            )
        whole = self.built[self.name]
        listed = merge_patch(whole.rendered, {"metadata": {"annotations": {_PARTS: text}}})
        self.built[self.name] = replace(whole, rendered=listed)

    def _own_layers(self, host: Json) -> str:
        return " ".join(self._index.of(host))

    @cached_property
    def _index(self) -> HostLayers:
        return HostLayers(self.reaches)
