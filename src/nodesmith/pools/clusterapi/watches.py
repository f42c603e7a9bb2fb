"""What the Cluster API driver reads and writes."""

from nodesmith.api import clusterapi
from nodesmith.api.cdi import DATA_VOLUME
from nodesmith.api.kinds import CLAIM, CONFIG_MAP, MANAGED, SERVICE
from nodesmith.images.use import GOLDEN_INPUTS
from nodesmith.runtime.cache import Source
from nodesmith.store.protocol import Selection

# On each machine's VM and disk, so that the operator need watch no others.
WORKER_LABELS = {"nodesmith.dev/part": "talos-worker"}


def cluster_api_watches(install_namespace: str | None) -> tuple[list[Source], list[Source]]:
    to_render: list[Source] = [
        Selection(SERVICE, on_demand=True),
        *GOLDEN_INPUTS,
        DATA_VOLUME,
        clusterapi.INSTANCE_TYPE,
        clusterapi.KUBEVIRT_MACHINE,
        clusterapi.MACHINE_DEPLOYMENT,
        clusterapi.TALOS_CONFIG_TEMPLATE,
    ]
    if install_namespace is None:
        return to_render, []
    return [
        *to_render,
        Selection(CLAIM, on_demand=True),
        clusterapi.KUBEVIRT,
        clusterapi.CLUSTER,
        clusterapi.MACHINE_SET,
        clusterapi.MACHINE,
        clusterapi.TALOS_CONFIG,
        Selection(clusterapi.VIRTUAL_MACHINE, labels=WORKER_LABELS),
        *(model.KIND for model in clusterapi.CONTROL_PLANES),
    ], [
        Selection(CONFIG_MAP, labels=MANAGED),
        clusterapi.TALOS_CONFIG_TEMPLATE,
        clusterapi.KubevirtMachineTemplate.KIND,
        clusterapi.MACHINE_DEPLOYMENT,
        clusterapi.MACHINE_HEALTH_CHECK,
    ]
