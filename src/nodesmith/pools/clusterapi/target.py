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
            annotations=rendered.deployment["metadata"].get("annotations", {}),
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
    return DeploymentTarget(replace(target, spec=spec), entry.config, settings, templates, trust)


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
