"""What a MachineDeployment is to be given: a fresh rendering, or a kept one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nodesmith.api.clusterapi import (
    TALOS_CONFIG_TEMPLATE,
    MachineDeployment,
)
from nodesmith.api.corrections import awaiting
from nodesmith.api.history import KeptRevision, TalosTemplates
from nodesmith.api.kinds import KUBEVIRT_MACHINE_TEMPLATE, Json, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig, RenderedConfig
from nodesmith.config.talos.overruled import overruled, proxied_cluster
from nodesmith.pools.clusterapi.deployment import ClusterApiPool
from nodesmith.pools.clusterapi.fleet import Blueprint
from nodesmith.pools.clusterapi.render import RenderedPool
from nodesmith.pools.clusterapi.sizing import capacity_in
from nodesmith.pools.rollout.history import not_kept
from nodesmith.pools.stored_revisions import stored_revision
from nodesmith.store.reader import Reader


@dataclass(frozen=True)
class DeploymentTarget:
    pool: ClusterApiPool
    revision: str
    settings: NodeConfig  # secret values may be masked
    templates: TalosTemplates
    trust: Json | None  # the ConfigMap with the CA that machines download their disk with
    output: RenderedPool | None = None  # a kept revision has none, as its objects exist already
    validated_by: tuple[str, ...] = ()
    warnings: tuple[Fault, ...] = ()

    @classmethod
    def of(
        cls,
        rendered: RenderedPool,
        validated_by: tuple[str, ...] = (),
        warnings: Sequence[Fault] = (),
    ) -> "DeploymentTarget":
        templates = TalosTemplates(
            **vars(rendered.blueprint),
            talos_version=rendered.disk.talos_version,
            node_revision=rendered.config.digest,
            annotations=_annotations_to_keep(rendered),
        )
        name, settings, trust = rendered.revision.name, rendered.merged.config, rendered.disk.trust
        config, pending = rendered.config.merged, rendered.pending
        said = (
            *warnings,
            *(awaiting(what, "replaces the machines") for what in pending),
            *overruled(config, rendered.merged.config),
            *(() if pending else proxied_cluster(config)),  # a correction may be about to cure it
        )
        return cls(rendered.pool, name, settings, templates, trust, rendered, validated_by, said)

    @property
    def entry(self) -> KeptRevision:
        return KeptRevision(revision=self.revision, talos=self.templates)

    @property
    def blueprint(self) -> Blueprint:
        return Blueprint.kept(self.templates)


def _annotations_to_keep(rendered: RenderedPool) -> dict[str, str]:
    """Adds the capacity, as the pool may get an autoscaler while it is back on this revision."""
    written: dict[str, str] = rendered.deployment["metadata"].get("annotations", {})
    kept = kept_annotations(rendered.pool, rendered.blueprint)
    # What an earlier release kept stays as it is, so that an upgrade writes nothing.
    return written if kept == written else written | rendered.capacity


def kept_annotations(pool: ClusterApiPool, blueprint: Blueprint) -> dict[str, str] | None:
    kept = (entry.talos for entry in pool.node_pool.status.history if entry.talos)
    return next((one.annotations for one in kept if Blueprint.kept(one) == blueprint), None)


async def recall_target(
    reader: Reader, pool: NodePool, entry: KeptRevision, latest: DeploymentTarget | None
) -> DeploymentTarget:
    """Reads a kept revision. Talos cannot distrust a root, so there is none to take out."""
    if not (templates := entry.talos):
        raise not_kept(pool, entry.revision)
    settings = (await stored_revision(reader, pool, entry.config)).parse(RenderedConfig).spec.config
    target = await ClusterApiPool.read(reader, pool)
    spec = target.spec.model_copy(update={"kubernetes_version": templates.kubernetes_version})
    trust = latest.trust if latest else None
    kept = DeploymentTarget(replace(target, spec=spec), entry.config, settings, templates, trust)
    if spec.autoscale and not spec.autoscale.min and not capacity_in(templates.annotations):
        seen = f"{entry.revision} was kept without its VM's size, so it cannot scale up from zero"
        fix = "raise spec.talos.autoscale.min while the pool runs it"
        return replace(kept, warnings=(Fault(Reason.INVALID_CONFIG, seen, fix),))
    return kept


async def require_templates(reader: Reader, target: DeploymentTarget) -> None:
    """Refuses to point a deployment at a kept template that is gone."""
    pool, wanted = target.pool, target.blueprint
    live = await reader.get(MachineDeployment, pool.namespace, pool.name)
    if live and Blueprint.of(live.template) == wanted:
        return
    for key in (
        Key(TALOS_CONFIG_TEMPLATE, pool.namespace, wanted.config_template),
        Key(KUBEVIRT_MACHINE_TEMPLATE, pool.namespace, wanted.machine_template),
    ):
        if not await reader.get_raw(key):
            raise Fault(
                Reason.TEMPLATE_MISSING,
                f"{key} was deleted, so {target.revision} cannot be rolled out again",
                "pin another revision, or undo the change in the layers",
            )
