"""What a pool of Talos machines can tell of a revision without reading any of them."""

from collections.abc import Iterable, Sequence

from nodesmith.api.kinds import HOST, Json
from nodesmith.api.nodepool import NodePool
from nodesmith.api.revision import NodeConfig
from nodesmith.api.taloshosts import CONTROL_PLANE, TalosRevision, talos_role
from nodesmith.config.dependencies import Dependency, pulled
from nodesmith.config.talos.dependencies import of_config, without_private_paths
from nodesmith.config.talos.in_place import without_base
from nodesmith.config.talos.registries import mirror_urls
from nodesmith.config.talos.versions import PROGRAMS
from nodesmith.pools.taloshosts.record import TalosOs
from nodesmith.pools.taloshosts.upgrades import installer_image, require_consistent
from nodesmith.store.reader import Reader

_ASSUMED = (
    "what the machines' own configs name is not listed, and an upgrade's images are taken to be "
    "the default ones, for metal"
)


def _by_role(host: Json) -> Iterable[str]:
    return filter(None, [talos_role(host)])


async def talos_revision(reader: Reader, pool: NodePool, wanted: TalosRevision) -> TalosRevision:
    """Splits an upgrade of Kubernetes into two revisions, of which the first is for API servers."""
    require_consistent(wanted)
    assert pool.spec.hosts
    bucket = _by_role, pool.namespace, CONTROL_PLANE
    behind = any(
        entry.obj["status"]["talos"].get("apiServerVersion") != wanted.kubernetes_version
        for entry in (await reader.entries(HOST, bucket) if wanted.kubernetes_version else ())
        if pool.spec.hosts.selector.matches(entry.obj["metadata"].get("labels") or {})
    )
    return wanted.model_copy(update={"api_servers_only": behind})


def dialled(settings: Sequence[NodeConfig]) -> tuple[list[Dependency], list[str]]:
    """Lists what the layers and the upgrades make the machines dial, and what was assumed."""
    found: list[Dependency] = []
    for each in settings:
        config, wanted = without_base(each), each.talos or TalosRevision()
        found += without_private_paths(of_config(config), each)
        images = [
            program.image(config) or f"{program.repository}:{wanted.kubernetes_version}"
            for program in (PROGRAMS.values() if wanted.kubernetes_version else ())
        ]
        if wanted.version:
            into = TalosOs(version=wanted.version, schematic=wanted.schematic_id)
            images.append(installer_image(into, config, wanted, "metal-installer"))
        found += (one for image in images for one in pulled(image, mirror_urls(config)))
    return found, [_ASSUMED]
