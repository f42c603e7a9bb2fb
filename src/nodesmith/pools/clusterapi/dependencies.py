"""What the machines of a Talos pool dial, from their disk's import to their Node."""

from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.dependencies import Dependency, at_url
from nodesmith.config.talos.dependencies import default_discovery, of_talos, without_private_paths
from nodesmith.config.talos.join import api_server_names, base_config
from nodesmith.pools.clusterapi.render import render_pool
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader

_FACTORY = "spec.talos.osImage.factory.imageFactoryURL"


async def pool_dependencies(reader: Reader, pool: NodePool) -> tuple[list[Dependency], list[str]]:
    """Gives them with what was assumed, since a join config is often kept out of the files."""
    talos, assumed = pool.spec.talos, []
    assert talos is not None
    found, cozystack, with_base = [], talos.join.cozystack, True
    try:
        await base_config(reader, pool.namespace, talos)
    except (Fault, Forbidden) as error:
        if isinstance(error, Fault) and error.reason is not Reason.INPUT_MISSING:
            raise
        if cozystack:
            name = api_server_names(pool.namespace, talos.cluster, cozystack)[0]
            found.append(at_url("api", f"https://{name}:6443", "spec.talos.join"))
        else:
            assumed.append("its join config cannot be read, so Talos's defaults are assumed")
        with_base = False
    rendered = await render_pool(reader, pool, with_base=with_base)
    if download := rendered.disk.source.get("http"):
        found.append(at_url("download", download["url"], _FACTORY))
    config, settings = rendered.config, rendered.merged.config
    versions = rendered.disk.talos_version, talos.kubernetes_version
    found += of_talos(config.merged, *versions)
    if not (config.whole or cozystack):
        found += default_discovery(config.merged, settings, config.minor)
    return without_private_paths(found, settings), assumed
