"""Renders one Talos pool. The controller, `render` and `plan` all come through here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from nodesmith.api.clusterapi import TALOS_CONFIG_TEMPLATE
from nodesmith.api.kinds import KUBEVIRT_MACHINE_TEMPLATE, Json
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.fields import System
from nodesmith.config.layers import Merged, read_layers
from nodesmith.config.revision import Revision, build_revision
from nodesmith.config.talos.documents import Identity, Place
from nodesmith.config.talos.join import base_config
from nodesmith.config.talos.render import TalosMachines, TalosRendering, render_config
from nodesmith.formats.quantity import format_quantity, to_bytes
from nodesmith.pools.clusterapi import templates
from nodesmith.pools.clusterapi.deployment import (
    ApiVersions,
    ClusterApiPool,
    health_check,
    machine_deployment,
)
from nodesmith.pools.clusterapi.fleet import Blueprint
from nodesmith.pools.clusterapi.hardware import corrected_machine
from nodesmith.pools.clusterapi.osimage import OsDisk, resolve_os_image
from nodesmith.pools.clusterapi.sizing import node_shape, size_pool
from nodesmith.store.reader import Reader

CONFIG_FILE = "talos.yaml"


@dataclass(frozen=True)
class RenderedPool:
    pool: ClusterApiPool
    merged: Merged
    config: TalosRendering
    disk: OsDisk
    blueprint: Blueprint
    machine_template: Json
    deployment: Json
    capacity: dict[str, str]  # what an autoscaler would be told, even if the pool has none yet
    # Makes what release 0.1.0 rendered, where that differs. Few pools still run that.
    uncorrected: "Callable[[], RenderedPool] | None" = field(default=None, compare=False)
    pending: tuple[str, ...] = ()  # if this is that rendering, what is wrong with it

    @cached_property
    def revision(self) -> Revision:
        # The final config stands for the patches, so that their comments enter no hash.
        # Those from Secrets stay, since they tell a later plan which of its values to mask.
        kept = [each for each in self.merged.config.talos_patches if not isinstance(each, str)]
        settings = self.merged.config.model_copy(update={"talos_patches": kept})
        return build_revision(self.pool.node_pool, settings, {CONFIG_FILE: self.config.text})

    @property
    def config_template(self) -> Json:
        name, content = self.blueprint.config_template, templates.config_content(self.config)
        return templates.template(self.pool, TALOS_CONFIG_TEMPLATE, name, content)

    @property
    def objects(self) -> list[Json]:
        """What a cluster gets, in the order that it must get them."""
        trust = [self.disk.trust] if self.disk.trust else []
        both = [self.config_template, self.machine_template]
        return [*trust, *both, self.deployment, health_check(self.pool)]

    def masked(self) -> "RenderedPool":
        """Hides the secrets in `config` and `objects`. Their names stay the same."""
        return replace(self, config=self.config.masked())


async def render_pool(
    reader: Reader,
    node_pool: NodePool,
    versions: ApiVersions | None = None,
    *,
    predict: bool = True,
    with_base: bool = True,
) -> RenderedPool:
    """Renders a pool. With `predict`, a golden that has yet to be imported counts as finished.

    Without `with_base`, the join config is not read, and the config has only what the layers add.
    """
    pool = await ClusterApiPool.read(reader, node_pool, versions)
    _check_name(pool)
    merged = await shared_layers(reader, node_pool)
    base = await base_config(reader, pool.namespace, pool.spec) if with_base else None
    sizing = await size_pool(reader, pool.spec)
    disk = await resolve_os_image(reader, pool, predict=predict)
    target = TalosMachines(
        disk.talos_version,
        pool.spec.kubernetes_version,
        disk.installer,
        pool.spec.config_version,
        sizing.kubelet_config,
        new_nodes=True,
        generated=pool.spec.join.generate is not None,
    )
    sources = merged.patch_names
    work = partial(render_config, base, merged.config, target, sources.__getitem__)
    config = await reader.job("render", (base, merged.config, target, sources), work)
    size = pool.spec.machine.disk
    require_room(disk, config, size, f"spec.talos.machine.disk is {size}", "make it 10Gi or more")

    capacity = sizing.capacity and sizing.capacity | node_shape(pool, config.merged, disk)

    def built(config: TalosRendering, vm: Json) -> RenderedPool:
        blueprint = Blueprint(
            templates.template_name(pool, templates.config_content(config)),
            templates.template_name(pool, vm),
            pool.spec.kubernetes_version,
        )
        return RenderedPool(
            pool,
            merged,
            config,
            disk,
            blueprint,
            templates.template(pool, KUBEVIRT_MACHINE_TEMPLATE, blueprint.machine_template, vm),
            machine_deployment(pool, blueprint, disk.annotations | capacity),
            capacity,
        )

    old_vm = templates.machine_content(pool, disk)
    vm, wrong = corrected_machine(old_vm, pool, disk)
    pending = (*config.corrections, *wrong)

    def uncorrected() -> RenderedPool:
        old = built(config.uncorrected() if config.uncorrected else config, old_vm)
        return replace(old, pending=pending)

    return replace(built(config, vm), uncorrected=uncorrected) if pending else built(config, vm)


def require_room(disk: OsDisk, config: TalosRendering, size: str, seen: str, fix: str) -> None:
    """Refuses a disk on which Talos would wait for ever for room for its EPHEMERAL partition."""
    # From Talos 1.14 every generated config has this document, for its mount options.
    resized = Place(Identity("VolumeConfig", "EPHEMERAL"), ("provisioning",)).read(config.merged)
    if not resized and not disk.layout.fits(disk.arch, to_bytes(size)):
        needed = format_quantity(disk.layout.partition_bytes(disk.arch))
        raise Fault(Reason.VOLUME_TOO_SMALL, f"{seen}, and Talos needs over {needed}", fix)


async def shared_layers(reader: Reader, pool: NodePool) -> Merged:
    """Merges the pool's layers, none of which may be for only some of its machines."""
    layers = await read_layers(reader, pool, System.TALOS)
    for name, reach in layers.reaches.items():
        raise Fault(
            Reason.INVALID_CONFIG,
            f"machineconfig/{name} sets spec.{'hosts' if reach.hosts else 'hostSelector'}, but "
            f"Cluster API builds all machines of {pool.key} from one template",
            "keep that layer from this pool, or give those machines a pool of their own",
        )
    return await layers.merge(reader)


def _check_name(pool: ClusterApiPool) -> None:
    if len(pool.name) > 63:
        raise Fault(
            Reason.INVALID_CONFIG,
            f"the MachineDeployment's name, {pool.name}, is over 63 characters",
            "shorten the pool's name",
        )
    if "." in pool.name:
        raise Fault(
            Reason.INVALID_CONFIG,
            "KubeVirt ends a VM's hostname at the first dot, so no Node would be matched with "
            "its Machine",
            "name the pool without dots",
        )
