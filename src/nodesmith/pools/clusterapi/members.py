"""Reads a pool's MachineDeployment as its one member, since Cluster API picks the machines."""

import math
from dataclasses import dataclass, replace

from nodesmith.api.cdi import DATA_VOLUME
from nodesmith.api.clusterapi import DEPLOYMENT_LABEL, MACHINE, MACHINE_DEPLOYMENT
from nodesmith.api.conditions import State, health
from nodesmith.api.core import Secret
from nodesmith.api.kinds import Key
from nodesmith.api.nodepool import NodePool, NodePoolStatus
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.talos.spelling import REVISION_ANNOTATION
from nodesmith.formats.duration import format_time, parse_time, to_seconds
from nodesmith.images.entries import trust_field
from nodesmith.pools.clusterapi.delivery import our_deployment, resumed_at
from nodesmith.pools.clusterapi.diagnosis import diagnose_fleet
from nodesmith.pools.clusterapi.fleet import Blueprint, Fleet, read_fleet
from nodesmith.pools.clusterapi.machines import FACTORY_TRUST, DiagnosisOptions
from nodesmith.pools.clusterapi.nodes import WorkloadNodes
from nodesmith.pools.clusterapi.readiness import assess, is_disrupted, is_replacing
from nodesmith.pools.clusterapi.target import DeploymentTarget
from nodesmith.pools.rollout.history import name_in
from nodesmith.pools.rollout.members import Member, Members, MemberState, Progress
from nodesmith.pools.rollout.status import PoolState
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Conflict, Selection

_WAITING = Fault(
    Reason.ROLLING_OUT,
    "waiting for Cluster API",
    "if this lasts, check that its controllers are running",
    waiting=True,
)


async def read_members(
    run: Pass,
    pool: NodePool,
    rendered: DeploymentTarget,
    status: NodePoolStatus,
    nodes: WorkloadNodes,
) -> PoolState:
    live = await our_deployment(run, rendered.pool)
    fleet = await read_fleet(run, live) if live else None
    progress = Progress(rendered.pool.replicas(None))
    if fleet:
        version, last = rendered.templates.talos_version, pool.status
        # What release 0.1.0 counted stands until the next rollout, as an upgrade changes no state.
        inherited = not any(entry.started_at for entry in last.history)
        counted = (last.ready or 0) if inherited else 0
        progress = assess(fleet, rendered.blueprint, talos_version=version, counted=counted)
    summary = f"{progress.ready} of {progress.wanted} machines are updated and ready"
    if fleet and (old := len(fleet.members) - progress.updated):
        summary += f", and {old} old ones remain"
    # A deployment that is new, paused or on other templates has yet to be admitted.
    waiting = Member(rendered.pool.name, MemberState.AVAILABLE)
    state = PoolState(summary, progress, Members(waiting), status=status)
    if fleet is None or fleet.blueprint != rendered.blueprint:
        pending = f"a change is pending ({name_in(pool.status.history, rendered.entry).revision})"
        if fleet and is_disrupted(fleet, _joining_since(pool, fleet, run.now)):
            state = replace(state, members=Members(replace(waiting, state=MemberState.CHANGING)))
        return replace(state, summary=f"{summary}, and {pending}")
    admitted = _AdmittedDeployment(run, pool, rendered, fleet, state, progress)
    if progress.complete:
        return await admitted.confirmed(nodes)
    # A pause keeps Cluster API from making or draining a MachineSet, and explains nothing else.
    has_set = any(Blueprint.of(group.template) == fleet.blueprint for group in fleet.sets)
    if is_replacing(fleet) or not has_set:
        if pool.spec.rollout.paused:
            return state
        if fleet.deployment.paused:
            return admitted.paused_by_hand()
    return await admitted.diagnosed()


def _joining_since(pool: NodePool, fleet: Fleet, now: float) -> float | None:
    """A machine that is added to a pool on its last good revision has one deadline to join."""
    good = pool.status.kept(pool.status.last_good_revision)
    if not (good and good.good_at and good.talos and Blueprint.kept(good.talos) == fleet.blueprint):
        return None
    return max(parse_time(good.good_at), now - to_seconds(pool.spec.rollout.progress_deadline))


@dataclass(frozen=True)
class _AdmittedDeployment:
    """A deployment that names the wanted templates."""

    run: Pass
    pool: NodePool
    rendered: DeploymentTarget
    fleet: Fleet
    state: PoolState
    progress: Progress

    async def diagnosed(self) -> PoolState:
        """Finds the deepest cause of an unfinished rollout."""
        now, deadline = self.run.now, to_seconds(self.pool.spec.rollout.progress_deadline)
        builtin = self.rendered.pool.spec.os_image.builtin
        trust = trust_field(builtin.image.rpartition("/")[2]) if builtin else FACTORY_TRUST
        options = DiagnosisOptions(
            now, deadline, self.rendered.templates.talos_version, trust, deep=False
        )
        faults = await diagnose_fleet(self.run, self.fleet, options)
        # An old machine is what the other causes leave behind, so it explains the least.
        fault = min(faults, key=lambda f: f.reason is Reason.MACHINES_OUTDATED, default=_WAITING)
        if fault.reason is Reason.MACHINES_OUTDATED and now < self._last_progress(fault) + deadline:
            fault = _WAITING
        stuck = fault.reason in (Reason.PAUSED, Reason.TEMPLATE_MISSING)
        state = MemberState.FAILED if stuck else MemberState.CHANGING
        unfinished = self._unfinished(fault.but(chain=fault.chain[1:]), state)
        return replace(unfinished, scaling=self._only_scales())

    def paused_by_hand(self) -> PoolState:
        seen = "it was paused by hand, so Cluster API replaces no machine"
        fix = "remove its spec.paused, or its cluster.x-k8s.io/paused annotation"
        return self._unfinished(Fault(Reason.PAUSED, seen, fix), MemberState.FAILED)

    async def confirmed(self, reader: WorkloadNodes) -> PoolState:
        """Checks that each Node shows the revision, where the workload cluster may be read."""
        run, pool, digest = self.run, self.pool, self.rendered.templates.node_revision
        if health(pool.to_json()).state is not State.READY:
            await self._require_current()
        nodes = frozenset(member.machine.node_name for member in self.fleet.members)
        name = f"{self.rendered.pool.spec.cluster}-kubeconfig"
        kubeconfig = await run.get(Secret, pool.namespace, name) if nodes else None
        if kubeconfig is None:
            reader.cancel(pool.key)
            return self._finished("Delivered")
        shown = reader.latest(pool.key, kubeconfig, nodes, digest, run.waker())
        if shown is None:
            return self._unread(len(nodes))
        if shown.failure:
            fault = Fault(
                Reason.CONNECTION_FAILED,
                f"the Nodes cannot be read with {kubeconfig.key}: {shown.failure}",
                "let the operator reach that API server, or correct the Secret",
                waiting=True,
            )
            return replace(self._unfinished(fault), unreachable=True)
        if lacking := shown.lacking(nodes, digest):
            return self._unfinished(self._drifted(lacking[0], shown.revisions.get(lacking[0], "")))
        return self._finished("Loaded")

    def _unread(self, nodes: int) -> PoolState:
        """After a restart, what was last seen stands until the Nodes have been read again."""
        last = self.pool.status
        unchanged = (
            last.node_revision == self.rendered.templates.node_revision and last.ready == nodes
        )
        if unchanged and last.evidence == "Loaded":
            return replace(self._finished("Loaded"), fresh_from=math.inf)
        reading = Fault(Reason.ROLLING_OUT, "reading the revision on each Node", waiting=True)
        current = last.observed_generation == self.pool.metadata.generation
        state = replace(self._unfinished(reading, has_deadline=False), scaling=self._only_scales())
        return replace(state, keeps_status=unchanged and current and last.evidence is None)

    def _only_scales(self) -> bool:
        """Whether a pool that soaks has lost no ready machine but those that it no longer wants."""
        last, progress = self.pool.status, self.progress
        if not (last.soak and last.soak.since):
            return False
        lost = progress.ready < min(last.ready or 0, progress.wanted)
        return not (lost or is_disrupted(self.fleet, parse_time(last.soak.since)))

    def _drifted(self, node: str, revision: str) -> Fault:
        return Fault(
            Reason.DRIFTED,
            f"{REVISION_ANNOTATION} on node/{node} says {revision[:64] or 'nothing'}, not "
            f"{self.rendered.templates.node_revision}",
            "if this lasts, its config was changed by hand, so delete its Machine to rebuild it",
            waiting=True,
            subject=next(m.machine.key for m in self.fleet.members if m.machine.node_name == node),
        )

    async def _require_current(self) -> None:
        """Lists the Machines afresh before a pool turns Ready, as a cache may lack one."""
        deployment = self.fleet.deployment
        labels = {DEPLOYMENT_LABEL: deployment.name}
        machines = Selection(MACHINE, deployment.namespace, labels, metadata_only=True)
        listed = {machine["metadata"]["uid"] for machine in await self.run.store.list(machines)}
        if listed != {member.machine.metadata.uid for member in self.fleet.members}:
            raise Conflict(f"the machines of {deployment.key} have just changed")

    def _last_progress(self, fault: Fault) -> float:
        """Returns when the deadline began. It starts anew with each goal and each ready machine.

        It also does after a stall that no revision is to blame for, or a good one would fail.
        """
        last, status, progress = self.pool.status, self.state.status, self.progress
        # A machine that is joining gets no more time, or an autoscaler could hide its failure.
        joining = (last.updated or 0) > (last.ready or 0) and progress.updated > progress.ready
        same_goal = (
            last.config_template == status.config_template
            and last.machine_template == status.machine_template
            and (last.wanted == progress.wanted or joining)
        )
        cause = last.cause if last.condition("Stalled") else None
        stall = cause and Fault(Reason.read(cause.reason), cause.seen)
        freed = stall and stall.strikes_any_revision and not fault.strikes_any_revision
        progressed = freed or progress.ready > (last.ready or 0)
        if last.last_progress_time and same_goal and not progressed:
            return max(parse_time(last.last_progress_time), resumed_at(self.fleet.deployment))
        return self.run.now

    def _finished(self, evidence: str) -> PoolState:
        name, revision = self.rendered.pool.name, self.rendered.revision
        member = Member(name, MemberState.AVAILABLE, revision, revision, revision)
        state = replace(self.state, members=Members(member))
        if not self.progress.wanted:
            return replace(state, summary="the pool has no machines")
        shown = ", and each Node shows the revision" if evidence == "Loaded" else ""
        status = state.status.model_copy(update={"evidence": evidence})
        return replace(state, summary=state.summary + shown, status=status)

    def _unfinished(
        self, fault: Fault, state: MemberState = MemberState.CHANGING, *, has_deadline: bool = True
    ) -> PoolState:
        name, revision = self.rendered.pool.name, self.rendered.revision
        volumes = [link.key for link in fault.chain if link.key.kind == DATA_VOLUME]
        if len(volumes) > 1:  # a clone's source is at fault, and holds up all of its clones
            fault = fault.but(subject=volumes[-1])
        elif fault.chain:  # it starts at the Machine, where one is at fault
            fault = fault.but(subject=fault.chain[0].key)
        fault = fault.about(Key(MACHINE_DEPLOYMENT, self.pool.namespace, name))
        began = self._last_progress(fault)
        since = began if has_deadline else math.inf
        member = Member(name, state, desired=revision, target=revision, since=since, fault=fault)
        return replace(
            self.state,
            members=Members(member),
            progress=replace(self.progress, complete=False),
            status=self.state.status.model_copy(update={"last_progress_time": format_time(began)}),
        )
