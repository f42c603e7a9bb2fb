"""The driver of Talos machines on Cluster API. On a local store, it only renders them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from nodesmith.api.clusterapi import MACHINE_DEPLOYMENT, MachineDeployment
from nodesmith.api.history import KeptRevision, TalosTemplates
from nodesmith.api.kinds import POOL_LABEL, Json, Key
from nodesmith.api.nodepool import NodePool, NodePoolStatus
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.dependencies import Dependency
from nodesmith.config.fields import System
from nodesmith.config.revision import load_revision, publish_revision
from nodesmith.config.talos.talosctl import Talosctl
from nodesmith.formats.duration import to_seconds
from nodesmith.images.cdi.diagnosis import BARE_TRUST
from nodesmith.pools import answers
from nodesmith.pools.clusterapi import delivery
from nodesmith.pools.clusterapi.admission import admit
from nodesmith.pools.clusterapi.change import change_from_status, count_machines, predict_change
from nodesmith.pools.clusterapi.corrections import without_needless_roll
from nodesmith.pools.clusterapi.dependencies import pool_dependencies
from nodesmith.pools.clusterapi.deployment import ApiVersions, ClusterApiPool
from nodesmith.pools.clusterapi.diagnosis import diagnose_fleet, missing_templates
from nodesmith.pools.clusterapi.fleet import Blueprint, read_fleet
from nodesmith.pools.clusterapi.machines import FACTORY_TRUST, DiagnosisOptions
from nodesmith.pools.clusterapi.osimage import golden_annotation, resolve_os_image
from nodesmith.pools.clusterapi.render import CONFIG_FILE, RenderedPool, render_pool
from nodesmith.pools.clusterapi.surroundings import check_surroundings
from nodesmith.pools.clusterapi.target import DeploymentTarget, recall_target, require_templates
from nodesmith.pools.driver import Driver, NoCloudInit, OsFamily, Pending
from nodesmith.pools.render_cache import RenderCache
from nodesmith.pools.revision_choice import choose_revision
from nodesmith.pools.rollout.history import not_kept
from nodesmith.pools.rollout.schedule import Step
from nodesmith.pools.rollout.status import PoolState
from nodesmith.pools.stored_revisions import masked_config
from nodesmith.pools.unused import revisions_on_hosts
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader

if TYPE_CHECKING:
    from nodesmith.pools.clusterapi.nodes import WorkloadNodes

_NOT_IN_TEMPLATES = {"replicas", "autoscale", "health_check"}


class ClusterApiDriver(Driver[DeploymentTarget]):
    def __init__(self, *, cluster: bool) -> None:
        super().__init__(cluster=cluster)
        self.talosctl = Talosctl()
        self._cache = RenderCache(lambda run, pool: render_pool(run, pool, predict=not cluster))
        self._nodes: WorkloadNodes | None = None

    def system(self, pool: NodePool) -> System:
        return System.TALOS

    async def running_revision(self, run: Pass, pool: NodePool) -> KeptRevision | None:
        status = pool.status
        if not (status.revision and status.wanted and status.ready == status.wanted):
            return None
        live = await delivery.our_deployment(run, ClusterApiPool.of(pool))
        if live is None or live.template.config_ref.name != status.config_template:
            return None
        templates = TalosTemplates(
            **vars(Blueprint.of(live.template)),
            node_revision=status.node_revision or "",
            annotations=golden_annotation(live),
        )
        return KeptRevision(revision=status.revision, talos=templates)

    async def pause(self, run: Pass, pool: Key) -> None:
        if self.cluster:
            await delivery.pause(run, pool)

    async def render(self, run: Pass, pool: NodePool) -> DeploymentTarget:
        try:
            rendered = await without_needless_roll(run, pool, await self._cache.render(run, pool))
            warnings = []
            if self.cluster:
                await admit(run, rendered.pool)
                await _await_changing_golden(run, rendered)
                await _refuse_unknown_pin(run, pool, rendered)
                warnings = await check_surroundings(run, rendered)
            last = pool.status  # spares a restart one run of talosctl for each pool
            checked = (
                last.node_revision == rendered.config.digest
                and "talosctl" in (last.validated_by or ())
            ) or await self.talosctl.validate(rendered.config)
            checks = ("nodesmith", "talosctl") if checked else ("nodesmith",)
            return DeploymentTarget.of(rendered, checks, warnings)
        except Fault as fault:
            if not self.cluster:
                raise
            missing = await _keep_replaceable(run, await ClusterApiPool.read(run, pool))
            raise fault.but(seen=", and ".join([*missing, fault.seen])) from None

    async def recall(
        self, run: Pass, pool: NodePool, entry: KeptRevision, latest: DeploymentTarget | None
    ) -> DeploymentTarget:
        target = await recall_target(run, pool, entry, latest)
        if self.cluster:
            await admit(run, target.pool)
            await delivery.restore_templates(run, target.pool)  # the kept revision may share one
            await require_templates(run, target)
        return target

    async def members(
        self, run: Pass, pool: NodePool, rendered: DeploymentTarget, good: DeploymentTarget | None
    ) -> PoolState:
        status = NodePoolStatus(
            node_revision=rendered.templates.node_revision,
            config_template=rendered.templates.config_template,
            machine_template=rendered.templates.machine_template,
            validated_by=list(rendered.validated_by) or None,
            warnings=[fault.message for fault in rendered.warnings],
        )
        if not self.cluster:
            checks = " and ".join(rendered.validated_by)
            made = f"rendered, and checked by {checks}" if checks else "rendered earlier"
            return PoolState(f"{made}; no machines are made without a cluster", None, status=status)
        # These load the HTTP client, which a local `apply` has no need of.
        from nodesmith.pools.clusterapi.members import read_members
        from nodesmith.pools.clusterapi.nodes import WorkloadNodes

        if self._nodes is None:
            self._nodes = WorkloadNodes()
        return await read_members(run, pool, rendered, status, self._nodes)

    async def pending(
        self, run: Pass, pool: NodePool, rendered: DeploymentTarget
    ) -> Pending | None:
        live = await delivery.our_deployment(run, rendered.pool)
        if live is None:
            return None
        good = pool.status.kept(pool.status.last_good_revision)
        old = await masked_config(run, pool, good.config) if good else None
        return Pending([(old, rendered.settings)] if old else [], disruptive=live.replicas != 0)

    async def advance(
        self, run: Pass, pool: NodePool, rendered: DeploymentTarget, step: Step
    ) -> bool:
        if rendered.output:
            await publish_revision(run, rendered.output.revision)
        if not self.cluster:
            return False
        changed = await delivery.deliver(run, rendered, admitted=bool(step.admit))
        if not (rendered.output and await _is_delivered(run, rendered.output)):
            await delivery.restore_templates(run, rendered.pool)
        return changed

    async def prune(
        self, run: Pass, rendered: DeploymentTarget, kept: Sequence[KeptRevision]
    ) -> None:
        if self.cluster:
            await delivery.prune(run, rendered, kept)

    async def revisions_in_use(self, run: Pass, pool: Key, kept: Sequence[str]) -> set[str] | None:
        """A machine has a copy of its config, but Hosts that the pool once had do not."""
        return await revisions_on_hosts(run, pool) if kept or pool in self._cache else None

    async def delete_machines(self, run: Pass, pool: Key) -> bool:
        return await delivery.tear_down(run, pool)

    def forget(self, pool: Key) -> None:
        self._cache.forget(pool)
        if self._nodes is not None:
            self._nodes.cancel(pool)

    async def close(self) -> None:
        if self._nodes is not None:
            await self._nodes.stop()

    async def preview(
        self, before: Reader, live: NodePool | None, after: Reader, pool: NodePool
    ) -> answers.Preview:
        latest: DeploymentTarget | Fault
        try:
            fresh = await _render(after, pool)
            warnings = await check_surroundings(after, fresh) if self.cluster else []
            latest = DeploymentTarget.of(fresh, warnings=warnings)
        except Fault as fault:
            latest = fault
        choice = await choose_revision(partial(recall_target, after, pool), pool, latest)
        target, machines = choice.rendered, answers.MachineChanges()
        revision, rendered = target.revision, target.output
        if self.cluster:
            with suppress(Forbidden):
                await admit(after, target.pool)
                if not rendered:
                    await require_templates(after, target)
            unchanged = live and live.spec == pool.spec and live.status.revision == revision
            if not (unchanged and pool.spec.rollout.paused):
                machines = await predict_change(after, target)
        elif live:
            machines = change_from_status(live, target)
        approach = choice.approach(pool, Pending([], True) if machines.replaced else None)
        if not rendered:
            config = await load_revision(after, pool.namespace, revision)
            broken = latest if isinstance(latest, Fault) else None
            return answers.Preview(revision, config, machines, fault=broken, approach=approach)
        if pool.status.revision != revision:
            await self.talosctl.validate(rendered.config)
        size = rendered.pool.replicas(pool.status.wanted) if self.cluster else None
        config, final = rendered.merged.config, _final(rendered)
        return answers.Preview(
            revision,
            config,
            machines,
            final,
            size=size,
            approach=approach,
            warnings=target.warnings,
        )

    async def estimate(
        self, reader: Reader, live: NodePool | None, pool: NodePool, change: answers.SettingsChange
    ) -> answers.MachineChanges:
        target = await ClusterApiPool.read(reader, pool)
        with suppress(Forbidden):  # these two raise what can be told without a machine config
            await resolve_os_image(reader, target, predict=True)
        with suppress(Forbidden):
            if self.cluster:
                await admit(reader, target)
        running, wanted = pool.status.wanted or 0, target.replicas(pool.status.wanted)
        old, new = (
            spec.model_dump(exclude=_NOT_IN_TEMPLATES) if spec else None
            for spec in (live.spec.talos if live else None, target.spec)
        )
        return answers.MachineChanges(
            held=pool.spec.rollout.paused,
            replaced=min(running, wanted) if change.differs or old != new else 0,
            replicas=(running, wanted) if running != wanted else None,
        )

    async def rolled_out(self, reader: Reader, pool: NodePool) -> tuple[Json, list[Json]]:
        """Takes an autoscaled pool at its largest."""
        machines = ClusterApiPool.of(pool)
        largest = machines.spec.autoscale.max if machines.spec.autoscale else None
        status: Json = dict.fromkeys(("wanted", "updated"), machines.replicas(largest))
        try:
            rendered = await render_pool(reader, pool)
        except Forbidden:
            return status, []
        return status | {
            "revision": rendered.revision.name,
            "configTemplate": rendered.blueprint.config_template,
            "machineTemplate": rendered.blueprint.machine_template,
        }, rendered.revision.objects

    async def preview_deletion(self, reader: Reader, pool: NodePool) -> int:
        if not self.cluster:
            return pool.status.wanted or 0
        return await count_machines(reader, ClusterApiPool.of(pool))

    async def member_keys(self, reader: Reader, pool: NodePool) -> list[Key]:
        return [Key(MACHINE_DEPLOYMENT, pool.namespace, ClusterApiPool.of(pool).name)]

    async def diagnose(self, reader: Reader, member: Json, now: float) -> list[Fault]:
        """One of ours is held to its pool's deadline, and takes its CA from that pool."""
        deployment, options = MachineDeployment.parse(member), DiagnosisOptions(now)
        name = deployment.metadata.labels.get(POOL_LABEL)
        with suppress(Forbidden, Fault):
            if name and (pool := await reader.get(NodePool, deployment.namespace, name)):
                patience = to_seconds(pool.spec.rollout.progress_deadline)
                trust = FACTORY_TRUST if self.image_download(pool) else BARE_TRUST
                options = DiagnosisOptions(now, patience, trust=trust)
        return await diagnose_fleet(reader, await read_fleet(reader, deployment), options)

    async def objects(
        self, reader: Reader, pool: NodePool, api_version: str | None
    ) -> tuple[list[Json], Iterable[Json]]:
        versions = ApiVersions.for_core(api_version) if api_version else None
        rendered = await _render(reader, pool, versions)

        def masked() -> Iterator[Json]:
            yield from rendered.masked().objects

        return rendered.objects, masked()

    async def printed_config(
        self,
        reader: Reader,
        pool: NodePool,
        *,
        show_secrets: bool,
        cloud_init: OsFamily | None,
        host: Json | None,
    ) -> answers.PrintedConfig:
        if cloud_init:
            raise NoCloudInit("Talos takes no cloud-init")
        real, warning = (await _render(reader, pool)).config, ""
        if not await self.talosctl.validate(real) and real.whole:
            warning = (
                f"Talos's own schema was not checked; install talosctl 1.{real.minor} or later"
            )
        shown = real if show_secrets else real.masked()
        hidden = shown.documents != real.documents
        return answers.PrintedConfig(shown.text, {"items": shown.documents}, hidden, warning)

    async def evidence(self, reader: Reader, pool: NodePool) -> list[answers.MachineEvidence]:
        status = pool.status
        wanted = status.wanted or 0
        updated = min(status.updated or 0, wanted)
        current = answers.MachineEvidence(status.revision, level=status.evidence or "Delivered")
        return [current] * updated + [answers.MachineEvidence()] * (wanted - updated)

    async def final_config(self, reader: Reader, pool: NodePool) -> answers.FinalConfig:
        return _final(await _render(reader, pool))

    async def dependencies(
        self, reader: Reader, pool: NodePool
    ) -> tuple[list[Dependency], list[str]]:
        return await pool_dependencies(reader, pool)

    def image_download(self, pool: NodePool) -> answers.ImageDownload | None:
        if not (image := pool.spec.talos and pool.spec.talos.os_image.factory):
            return None
        url = image.at(image.image_factory_url).factory
        path = "talos", "osImage", "factory"
        return answers.ImageDownload(url, image.trust_bundle, path, image.schematic is not None)


async def _render(
    reader: Reader, pool: NodePool, versions: ApiVersions | None = None
) -> RenderedPool:
    """Renders for a command what the controller would."""
    return await without_needless_roll(reader, pool, await render_pool(reader, pool, versions))


def _final(rendered: RenderedPool) -> answers.FinalConfig:
    config, layers = rendered.config, rendered.merged.layers
    public = frozenset(config.public_files)
    return answers.FinalConfig(
        rendered.revision.name, CONFIG_FILE, config.text, public, layers, config.sensitive
    )


async def _is_delivered(run: Pass, rendered: RenderedPool) -> bool:
    live = await delivery.our_deployment(run, rendered.pool)
    return live is not None and Blueprint.of(live.template) == rendered.blueprint


async def _await_changing_golden(run: Pass, rendered: RenderedPool) -> None:
    """Waits for a replaced golden, so that machines roll only once."""
    if rendered.disk.changing and not await _is_delivered(run, rendered):
        seen = "waiting for the edit to the pool's golden image to be imported"
        raise Fault(Reason.IMAGE_IMPORTING, seen, waiting=True)


async def _refuse_unknown_pin(run: Pass, pool: NodePool, rendered: RenderedPool) -> None:
    """Only the history tells which VM a pin means, and a backup may leave the status out."""
    if (pin := pool.spec.rollout.pin) and not pool.status.history:
        live = await delivery.our_deployment(run, rendered.pool)
        if live and Blueprint.of(live.template) != rendered.blueprint:
            raise not_kept(pool, pin)


async def _keep_replaceable(run: Pass, pool: ClusterApiPool) -> list[str]:
    """Restores the templates of a pool that is held back, and tells of those that stay missing."""
    await delivery.restore_templates(run, pool)
    live = await delivery.our_deployment(run, pool)
    return [fault.seen for fault in missing_templates(await read_fleet(run, live))] if live else []
