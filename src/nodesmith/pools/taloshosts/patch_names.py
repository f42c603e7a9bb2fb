"""Names the layer of a faulty Talos patch. A revision knows only its place among all patches."""

from contextlib import suppress

from nodesmith.api.kinds import Json
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.config.fields import System
from nodesmith.config.host_layers import HostLayers
from nodesmith.config.layers import read_layers
from nodesmith.config.talos.render import PATCH_NUMBER
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader


async def with_layer_named(
    fault: Fault, reader: Reader, pool: NodePool, host: Json, settings: NodeConfig | None
) -> Fault:
    """Leaves the fault as it is if the layers no longer give these patches, as under a pin."""
    patches = settings.talos_patches if settings else []
    if told := [index for index in range(len(patches)) if PATCH_NUMBER(index) in fault.seen]:
        with suppress(Fault, Forbidden):
            layers = await read_layers(reader, pool, System.TALOS)
            merged = await layers.merge(reader, HostLayers(layers.reaches).of(host))
            for index in told if merged.config.talos_patches == patches else ():
                seen = fault.seen.replace(PATCH_NUMBER(index), merged.patch_names[index])
                fault = fault.but(seen=seen)
    return fault
