"""The driver of Hosts, which change in place.

A pass takes in only the Hosts that changed, so a report costs the same in a pool of any size.
All that a rollout decides is kept on the Hosts, and is read from them again after a restart.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from nodesmith.api.agents import HEARTBEAT_SECONDS, MISSED_HEARTBEATS
from nodesmith.api.conditions import State, condition, full_name, health, input_hash
from nodesmith.api.history import KeptRevision
from nodesmith.api.host import Host
from nodesmith.api.kinds import (
    HOST,
    NODE,
    NODE_POOL,
    RENDERED_CONFIG,
    ROLE,
    ROLE_BINDING,
    SECRET,
    Json,
    Key,
)
from nodesmith.api.machineconfig import MachineConfig
from nodesmith.api.nodepool import NodePool, NodePoolStatus
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import RenderedConfig
from nodesmith.api.revision_names import pool_of
from nodesmith.config.dependencies import Dependency, of_linux
from nodesmith.config.fields import System
from nodesmith.config.host_layers import HostLayers
from nodesmith.config.impact import impact, with_host_facts
from nodesmith.config.layers import reaching_from, read_layers
from nodesmith.config.revision import masked, printable_config, publish_revision
from nodesmith.formats.duration import to_seconds
from nodesmith.formats.terminal import some
from nodesmith.formats.yaml import dump
from nodesmith.pools import answers
from nodesmith.pools.driver import Driver, NoCloudInit, OsFamily, Pending
from nodesmith.pools.inplace.access import agent_access
from nodesmith.pools.inplace.host_revisions import HostRevisions
from nodesmith.pools.inplace.member import admission, course_of, member_of, withdrawal
from nodesmith.pools.inplace.membership import (
    pool_selectors,
    refuse_on_cluster,
    selected_hosts,
)
from nodesmith.pools.inplace.pool_hosts import PoolHosts
from nodesmith.pools.inplace.preview import preview_joiners, preview_pool
from nodesmith.pools.inplace.render import recall_hosts, render_hosts, system_of
from nodesmith.pools.inplace.rolled_out import rolled_out_hosts
from nodesmith.pools.render_cache import RenderCache
from nodesmith.pools.rollout.members import MemberState
from nodesmith.pools.rollout.schedule import Step
from nodesmith.pools.rollout.status import PoolState
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader

# Its own writes bring another pass, so a large step stops early and keeps status fresh.
_WRITES_A_PASS = 100
# Seconds after a start by which a host that is no longer healthy has been found out.
_SILENCE_SHOWS_WITHIN = HEARTBEAT_SECONDS * (MISSED_HEARTBEATS + 1)
_HOSTS_REPORT_WITHIN = 2.0
# The more hosts are changing, the more of their reports one pass takes in.
_REST_FOR_A_HOST, _LONGEST_REST = 0.002, 0.25


class InPlaceDriver(Driver[HostRevisions]):
    member_joins = True

    def __init__(self, *, cluster: bool) -> None:
        super().__init__(cluster=cluster)
        self._pools: dict[Key, PoolHosts] = {}
        self._cache = RenderCache(render_hosts)
        self._started: float | None = None

    def system(self, pool: NodePool) -> System:
        return system_of(pool)

    async def running_revision(self, run: Pass, pool: NodePool) -> KeptRevision | None:
        status, hosts = pool.status, await self._watch(run, pool)
        unproved = {status.revision} if status.updated != status.wanted else set()
        running = {name for name in hosts.revisions_in_use - unproved if pool_of(name) == pool.name}
        if not hosts.size or len(running) != 1:
            return None
        (revision,) = running
        # A revision may also be in use because it failed, or got no further than the first host.
        was_ready = status.wanted and (status.revision, status.ready) == (revision, status.wanted)
        return KeptRevision(revision=revision) if was_ready or hosts.prove(revision) else None

    async def render(self, run: Pass, pool: NodePool) -> HostRevisions:
        hosts = await self._watch(run, pool)
        rendered = await self._cache.render(run, pool)
        await hosts.cover(run, pool, rendered)
        return rendered

    async def recall(
        self, run: Pass, pool: NodePool, entry: KeptRevision, latest: HostRevisions | None
    ) -> HostRevisions:
        return await recall_hosts(run, pool, entry, latest, await self._watch(run, pool))

    async def members(
        self, run: Pass, pool: NodePool, rendered: HostRevisions, good: HostRevisions | None
    ) -> PoolState:
        hosts, revision = self._hosts(run, pool.key), rendered.name
        await hosts.cover(run, pool, rendered)
        hosts.place(rendered, good)
        members = hosts.members
        progress = members.progress(revision, hosts.size)
        summary = f"{progress.ready} of {hosts.size} hosts are Ready on {revision}"
        unavailable = len(members) - members.count(MemberState.AVAILABLE)
        run.rest = min(_REST_FOR_A_HOST * members.count(MemberState.CHANGING), _LONGEST_REST)
        self._started = self._started or run.now
        recheck = _SILENCE_SHOWS_WITHIN if self.cluster else _HOSTS_REPORT_WITHIN
        if not pool.status.stage:  # a stage has a soak of its own
            recheck = min(recheck, to_seconds(pool.spec.rollout.soak or "0s"))
        return PoolState(
            summary if hosts.size else "no Host matches spec.hosts.selector",
            progress,
            members,
            await hosts.budget(run),
            NodePoolStatus(
                unavailable=unavailable,
                unmatched_layers=rendered.unmatched,
                warnings=hosts.warnings,
            ),
            hosts.conflict,
            fresh_from=self._started + recheck,
            uncounted=await hosts.node_without_host(run),
        )

    async def pending(self, run: Pass, pool: NodePool, rendered: HostRevisions) -> Pending | None:
        return await self._pools[pool.key].moves.pending(run, pool, rendered)

    async def advance(self, run: Pass, pool: NodePool, rendered: HostRevisions, step: Step) -> bool:
        hosts, namespace = self._pools[pool.key], pool.namespace
        await self._publish(run, pool, rendered)
        if hosts.good and step.join:
            await self._publish(run, pool, hosts.good)
        lacking_policy = list(islice(hosts.lacking_policy, _WRITES_A_PASS))
        for name in lacking_policy:
            await run.patch(Key(HOST, namespace, name), {"spec": hosts.policy})
        if lacking_policy and (step.admit or step.join):  # they must report on it before any goes
            return True
        for names, revisions in ((step.admit, rendered), (step.join, hosts.good or rendered)):
            for name in names[:_WRITES_A_PASS]:
                judged, host = hosts.objects[name], await run.get_raw(Key(HOST, namespace, name))
                # A host that has moved on may now be disrupted, so its hold is judged again.
                if host and course_of(host) == course_of(judged):
                    await run.patch(Key.of(host), admission(host, revisions.of(judged), run.now))
        for name in step.withdraw[:_WRITES_A_PASS]:
            if host := await run.get_raw(Key(HOST, namespace, name)):
                await run.patch(Key.of(host), withdrawal(host))
        for name in list(hosts.released):  # a deleted pool cannot prune what its hosts kept
            left = await run.get(RenderedConfig, namespace, name)
            if left and not await run.get_raw(Key(NODE_POOL, namespace, left.spec.pool)):
                await run.delete(left.key)
            hosts.released.discard(name)
        return True

    async def _publish(self, run: Pass, pool: NodePool, revisions: HostRevisions) -> None:
        """Stores what was rendered. Of the hosts' own revisions, only what is missing is sent."""
        # On one machine, whoever applies a revision can already read it. Talos has no agent.
        grants = [ROLE, ROLE_BINDING] if self.cluster and not pool.spec.talos_hosts else []
        namespace = pool.namespace
        # The pool's revision goes last, since hosts may be sent to any part that it lists.
        for name in sorted(revisions.built, key=lambda name: name == revisions.name):
            revision = revisions.built[name]
            kinds = [RENDERED_CONFIG, *([SECRET] if revision.secret else []), *grants]
            present = [await run.entry(Key(kind, namespace, name)) for kind in kinds]
            if name == revisions.name or not all(present):
                await publish_revision(run, revision)
                published = await run.get(RenderedConfig, namespace, name)
                for obj in agent_access(published) if published and grants else ():
                    await run.apply(obj)

    async def revisions_in_use(self, run: Pass, pool: Key, kept: Sequence[str]) -> set[str] | None:
        if pool not in self._pools:
            return None
        hosts = self._hosts(run, pool)
        if hosts.awaits_a_first_report:
            return None
        in_use = set(hosts.revisions_in_use)
        for name in kept:
            if entry := await run.entry(Key(RENDERED_CONFIG, pool.namespace, name)):
                in_use.update(entry.derive(HostRevisions.stored).revisions.values())
        for name in hosts.recalled.keys() - kept:
            del hosts.recalled[name]
        return in_use

    def forget(self, pool: Key) -> None:
        self._pools.pop(pool, None)
        self._cache.forget(pool)

    async def _watch(self, run: Pass, pool: NodePool) -> PoolHosts:
        """Returns the pool's hosts, and reads them all anew if any pool has been edited."""
        if self.cluster:
            refuse_on_cluster(pool, run.install_namespace)
        selectors, hosts = await pool_selectors(run, pool.namespace), self._pools.get(pool.key)
        if hosts is None or not hosts.is_for(pool, selectors):
            hosts = PoolHosts(pool, selectors)
            for node in await run.list_raw(NODE) if self.cluster else ():
                hosts.update_node(node["metadata"]["name"], node)
            self._pools[pool.key] = await hosts.fill(run)
        return self._hosts(run, pool.key)

    def _hosts(self, run: Pass, pool: Key) -> PoolHosts:
        """Returns the pool's hosts, with every change so far taken in."""
        hosts = self._pools[pool]
        for key, entry in run.changes(NODE).items() if self.cluster else ():
            hosts.update_node(key.name, entry.obj if entry else None)
        for key, entry in run.changes(HOST, pool.namespace).items():
            hosts.update(key.name, entry.obj if entry else None)
        return hosts

    async def preview(
        self, before: Reader, live: NodePool | None, after: Reader, pool: NodePool
    ) -> answers.Preview:
        new = await preview_pool(after, pool, cluster=self.cluster)
        if live and pool.status.revision == new.revision and self._goes_on_as_before(live, pool):
            with suppress(Fault):
                for host in (await preview_pool(before, live, cluster=self.cluster)).machines.hosts:
                    new.machines.hosts.pop(host, None)
        return new

    async def preview_joiners(self, reader: Reader, pool: NodePool) -> answers.Preview | None:
        return await preview_joiners(reader, pool)

    def _goes_on_as_before(self, live: NodePool, pool: NodePool) -> bool:
        """Whether a rollout under way is not this change's doing. On one machine, apply runs it."""
        if not live.spec.hosts or pool.spec.rollout.paused:
            return live.spec.hosts is not None
        may_free = live.spec != pool.spec and health(live.to_json()).state is State.STALLED
        return self.cluster and not (live.spec.rollout.paused or may_free)

    async def estimate(
        self, reader: Reader, live: NodePool | None, pool: NodePool, change: answers.SettingsChange
    ) -> answers.MachineChanges:
        if live and await _is_beyond_estimate(reader, live, pool):
            raise Forbidden(f"what each host of {pool.key} gets cannot be told without its Secrets")
        update, first_config, impacts = impact(change.old, change.new), impact(None, change.new), {}
        policy = pool.spec.hosts.host_policy if pool.spec.hosts else {}
        for obj in await selected_hosts(reader, pool):
            host = member_of(obj)
            general, old = (update, change.old) if host.desired else (first_config, None)
            if change.differs or not host.desired:
                given = {**obj, "spec": policy}
                impacts[host.name] = with_host_facts(general, old, change.new, given)
        return answers.MachineChanges(held=pool.spec.rollout.paused, hosts=impacts)

    async def rolled_out(self, reader: Reader, pool: NodePool) -> tuple[Json, list[Json]]:
        return await rolled_out_hosts(reader, pool)

    async def member_keys(self, reader: Reader, pool: NodePool) -> list[Key]:
        return list(map(Key.of, await selected_hosts(reader, pool)))

    async def diagnose(self, reader: Reader, member: Json, now: float) -> list[Fault] | None:
        """A host may be healthy itself while the rollout is held at it."""
        host = member_of(member)
        if host.state is not MemberState.HELD or not host.fault:
            return None
        return [host.fault.but(waiting=False).under(Key.of(member), host.fault.reason)]

    async def objects(
        self, reader: Reader, pool: NodePool, api_version: str | None
    ) -> tuple[list[Json], list[Json]]:
        rendered = await render_hosts(reader, pool)
        if rendered.reaches:
            hosts = await PoolHosts(pool, await pool_selectors(reader, pool.namespace)).fill(reader)
            await hosts.cover(reader, pool, rendered)
        objects = [obj for revision in rendered.built.values() for obj in revision.objects]
        return objects, objects

    async def printed_config(
        self,
        reader: Reader,
        pool: NodePool,
        *,
        show_secrets: bool,
        cloud_init: OsFamily | None,
        host: Json | None,
    ) -> answers.PrintedConfig:
        from nodesmith.config.linux.cloud_init import cloud_init as user_data

        if cloud_init and pool.spec.talos_hosts:
            raise NoCloudInit
        rendered = await render_hosts(reader, pool)
        whole, own = rendered.configs[rendered.name], some(list(rendered.reaches))
        left_out = f"without --host, this leaves out the layers that are only for some hosts: {own}"
        warning = left_out if own and not host else ""
        if host and rendered.layers:
            whole = (
                await rendered.layers.merge(reader, HostLayers(rendered.reaches).of(host))
            ).config
        # User data goes straight to a machine, so it loses only what a RenderedConfig lacks too.
        mask = masked if cloud_init else printable_config
        shown = whole if show_secrets else mask(whole)
        if whole.talos_patches and not show_secrets:
            from nodesmith.config.talos.masking import printable_patches

            shown = shown.model_copy(update={"talos_patches": printable_patches(whole)})
        data = shown.canonical()
        text = user_data(shown, cloud_init) if cloud_init else dump(data)
        return answers.PrintedConfig(text, data, data != whole.canonical(), warning)

    async def dependencies(
        self, reader: Reader, pool: NodePool
    ) -> tuple[list[Dependency], list[str]]:
        """The files may list no hosts, so each per-host layer is taken to reach one."""
        layers = await read_layers(reader, pool, self.system(pool))
        groups = [[], *([name] for name in layers.reaches)]
        merged = [await layers.merge(reader, own) for own in groups]
        if pool.spec.talos_hosts:
            from nodesmith.pools.taloshosts.revision import dialled

            return dialled([each.config for each in merged])
        return [found for each in merged for found in of_linux(each.config)], []

    async def evidence(self, reader: Reader, pool: NodePool) -> list[answers.MachineEvidence]:
        found = []
        for obj in await selected_hosts(reader, pool):
            silent = condition(obj, "Ready").get("status") == "Unknown"  # its evidence is stale
            status = Host.parse({**obj, "status": {}} if silent else obj).status
            found.append(answers.MachineEvidence(status.revision, status.evidence, host=obj))
        return found


async def _is_beyond_estimate(reader: Reader, live: NodePool, pool: NodePool) -> bool:
    """Whether a pin or a per-host layer changes, as the pool's settings show neither."""
    if pool.spec.rollout.pin != live.spec.rollout.pin:
        return True
    for layer in await reaching_from(reader, pool.namespace, pool):
        entry = await reader.entry(layer.key)
        edited = entry and input_hash(entry.obj) != live.status.inputs.get(full_name(layer.key))
        if entry and edited and entry.parse(MachineConfig).spec.host_reach:
            return True
    return False
