"""Which hosts a change reaches, in a rollout or outside one, and which of them block it."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from nodesmith.agent.forecast import HostForecast
from nodesmith.agent.machine import LiveHost
from nodesmith.api.conditions import State, health
from nodesmith.api.kinds import HOST, Json, Key
from nodesmith.api.reasons import Fault
from nodesmith.config.impact import Impact
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.forecaster import HostForecaster, revision_of
from nodesmith.explain.plan.result import Plan, PoolPlan, Remark
from nodesmith.pools.answers import Assignment, Preview

_RACE = "the new revision may reach it first, and then this does not happen"


class HostPlanner:
    """Corrects each pool's hosts in a plan, and adds the hosts that change outside a rollout."""

    def __init__(
        self,
        comparison: Comparison,
        plan: Plan,
        joiners: Mapping[Key, tuple[Assignment, Impact]],
        machine: LiveHost | None,
        *,
        offline: bool,
    ) -> None:
        self._comparison, self._plan, self._joiners = comparison, plan, joiners
        self._forecaster = HostForecaster(comparison, plan.unseen, machine, offline=offline)
        self._changed = {change.key for change in comparison.changes}

    async def run(self, previews: Mapping[Key, Preview]) -> None:
        members: set[Key] = set()
        for pool in self._plan.pools:
            given = previews[pool.key].assignments if pool.key in previews else {}
            keys = {name: Key(HOST, pool.key.namespace, name) for name in given}
            members.update(keys.values())
            hosts = {name: await self._host(key, given[name]) for name, key in keys.items()}
            await self._pool(pool, hosts, given)
        # On one machine, an apply runs the controllers for every host in the store.
        stored = () if self._comparison.cluster else await self._comparison.after.list_raw(HOST)
        for key in sorted({*map(Key.of, stored), *self._joiners} - members):
            host = await self._host(key, self._joiners[key][0] if key in self._joiners else None)
            self._note(host, found := await self._outside_rollout(host))
            self._warn({key: found})

    async def _host(self, key: Key, given: Assignment | None) -> Json:
        host = await self._comparison.after.get_raw(key)
        assert host
        return {**host, "spec": host.get("spec", {}) | (given.policy if given else {})}

    async def _pool(
        self, pool: PoolPlan, hosts: Mapping[str, Json], given: Mapping[str, Assignment]
    ) -> None:
        """Puts each host's forecast into the pool's plan, or beside it if the rollout waits."""
        # A host that has been given the revision applies it, whatever holds the others.
        admitted = {name for name in hosts if revision_of(hosts[name]) == given[name].revision}
        forecasts = (
            self._forecaster.going(host, given[name], pool.hosts[name])
            if name in pool.hosts
            else self._forecaster.staying(host)
            for name, host in hosts.items()
        )
        found = dict(zip(hosts, await asyncio.gather(*forecasts), strict=True))
        self._warn({Key.of(hosts[name]): forecast for name, forecast in found.items()})
        faults = {name: forecast.fault for name, forecast in found.items() if forecast.fault}
        halted = any(
            self._stays_failed(hosts[name], faults[name]) for name in admitted & set(faults)
        )
        asked_for = pool.key in self._comparison.given
        for name, host in hosts.items():
            impact, fault = found[name].impact, found[name].fault
            if name not in pool.hosts or (name in admitted and (pool.held or halted)):
                pool.hosts.pop(name, None)
                self._note(host, found[name], asked_for=asked_for)
                continue
            pool.hosts[name] = impact
            if pool.held or halted:
                self._note(host, await self._outside_rollout(host), asked_for=asked_for)
                if fault:
                    self._plan.warnings.append(Remark(Key.of(host), fault))
            elif faults:  # the rollout may halt before this host, or fail on it
                if fault:
                    self._plan.blocks.append(Remark(Key.of(host), fault))
                if name not in admitted:
                    await self._note_race(host)
            joiner = self._joiners.get(Key.of(host))
            joins_now = pool.held and joiner is not None and joiner[0] == given[name]
            if halted or joins_now or (fault and not impact.disruption):
                del pool.hosts[name]
        pool.halts = bool(faults and pool.hosts and not pool.held)
        stalling = {
            Key.of(hosts[name]): fault
            for name, fault in faults.items()
            if name in admitted or not pool.held
        }
        self._block_pool(pool.key, stalling)

    def _warn(self, found: Mapping[Key, HostForecast]) -> None:
        self._plan.warnings += [
            Remark(key, warning) for key, forecast in found.items() for warning in forecast.warnings
        ]

    def _block_pool(self, pool: Key, faults: Mapping[Key, Fault]) -> None:
        """Gives the pool the fault of the first of these hosts that blocks the plan."""
        blocked = {block.key for block in self._plan.blocks}
        first = next((fault for host, fault in faults.items() if host in blocked), None)
        if first and pool not in blocked:
            self._plan.blocks.append(Remark(pool, first))

    async def _note_race(self, host: Json) -> None:
        """Notes what the host does by itself, unless the rollout reaches it first."""
        impact = (await self._outside_rollout(host)).impact
        self._note(host, HostForecast(replace(impact, doubts=(*impact.doubts, _RACE))))

    def _stays_failed(self, host: Json, fault: Fault) -> bool:
        """Whether the rollout has halted at this host already, and nothing here frees it."""
        untouched = Key.of(host) not in self._changed
        return untouched and health(host)[:2] == (State.STALLED, fault.reason)

    async def _outside_rollout(self, host: Json) -> HostForecast:
        if joiner := self._joiners.get(Key.of(host)):
            return await self._forecaster.going(host, *joiner)
        return await self._forecaster.staying(host)

    def _note(self, host: Json, found: HostForecast, *, asked_for: bool = False) -> None:
        """Adds what happens to a host outside a rollout, and any fault that is news."""
        key = Key.of(host)
        if found.impact.disruption:
            self._plan.other_hosts[key] = found.impact
        # A host outside the files that has this fault already is no news.
        asked_for = asked_for or key in self._comparison.given
        if found.fault and (asked_for or health(host).reason != found.fault.reason):
            self._plan.blocks.append(Remark(key, found.fault))
