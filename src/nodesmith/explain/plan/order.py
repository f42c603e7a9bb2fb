"""Who gets a change first, and what the others wait for."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from nodesmith.api.conditions import full_name, input_hash
from nodesmith.api.kinds import MACHINE_CONFIG, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rolloutpolicy import PoolStage, RolloutPolicy, Stage, StageRequest
from nodesmith.config.layers import reaching_from
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.result import Order, Plan, PoolPlan, Remark
from nodesmith.formats.duration import format_time
from nodesmith.pools.answers import Approach, Preview
from nodesmith.pools.holds import window_hold
from nodesmith.pools.policy.controller import read_pools, requested_layers
from nodesmith.pools.policy.placement import Placement
from nodesmith.pools.policy.requests import placement_of, soaked_inputs
from nodesmith.pools.rollout.stages import StagedPool, changed_inputs, is_layer, stage_waits
from nodesmith.store.protocol import Forbidden

_Changed = dict[Key, dict[str, str]]  # each pool's changed inputs, with their new hashes


class OrderPlanner:
    """Gives each pool whose machines change its order, and lists earlier stages first."""

    def __init__(self, comparison: Comparison, plan: Plan, now: float) -> None:
        self._comparison, self._plan, self._now = comparison, plan, now
        self._policies: dict[Key, RolloutPolicy] = {}
        self._asking: dict[Key, _Changed] = defaultdict(dict)  # by policy

    async def run(self, previews: dict[Key, Preview]) -> None:
        planned = {pool.key: pool for pool in self._plan.pools if pool.key in previews}
        for key, pool in planned.items():
            if pool.hosts or pool.replaced:
                await self._order(pool, previews[key].approach)
        for name, policy in self._policies.items():
            with suppress(Forbidden):
                for key, stage in await self._earlier_stages(policy, self._asking[name]):
                    order = planned[key].order
                    planned[key].order = replace(order, after=(*order.after, stage))
        self._plan.pools.sort(key=lambda pool: len(pool.order.after))

    async def _order(self, planned: PoolPlan, approach: Approach) -> None:
        planned.order = Order(approach.canaries, approach.soak)
        pool = await self._comparison.after.get(NodePool, *planned.key[1:])
        if pool is None or not approach.may_wait:
            return
        placement = await self._placement(pool, returning=approach.returning)
        if approach.disruptive and (hold := window_hold(pool, placement, self._now)):
            if hold.until == math.inf:
                self._plan.blocks.append(Remark(pool.key, hold.fault))
            else:
                planned.order = replace(planned.order, window_opens=format_time(hold.until))
        if placement and not approach.returning:
            name, policy = placement.policy.key, placement.policy
            planned.order = replace(planned.order, policy=name, stage=placement.stage)
            self._policies[name] = policy
            with suppress(Forbidden):
                self._asking[name][pool.key] = await self._changed_inputs(pool)

    async def _placement(self, pool: NodePool, *, returning: bool) -> Placement | None:
        try:
            return await placement_of(self._comparison.after, pool)
        except Forbidden:
            return None
        except Fault as invalid:
            self._plan.blocks += [] if returning else [Remark(pool.key, invalid)]
            return None

    async def _changed_inputs(self, pool: NodePool) -> dict[str, str]:
        """Works out what the pool would ask its policy to let through."""
        after, status = self._comparison.after, pool.status
        soaked = soaked_inputs(pool, status.inputs)
        layers = {
            Key(MACHINE_CONFIG, home, reach.name)
            for home in dict.fromkeys((after.install_namespace, pool.namespace))
            for reach in await reaching_from(after, home, pool)
        }
        now = {name: seen for name, seen in status.inputs.items() if not is_layer(name)}
        now |= {full_name(key): input_hash(await after.get_raw(key)) for key in layers}
        edits = [one.key for one in self._comparison.changes]
        edits += [one.key for one in self._plan.volumes]
        for name in {*now, *soaked}.intersection(map(full_name, edits)):
            if not is_layer(name):  # a Secret's hash and a golden's claim are not known yet
                now[name] = "edited"
        return changed_inputs(soaked, now)

    async def _earlier_stages(
        self, policy: RolloutPolicy, asking: _Changed
    ) -> list[tuple[Key, Stage]]:
        """Asks about one earlier stage at a time, since the policy names only the first wait."""
        reader = self._comparison.after
        pools = await read_pools(reader, policy)
        stages = [
            (stage, [_asking_for(pool, asking.get(pool.key)) for pool in members])
            for stage, members in pools.stages
        ]
        layers = await requested_layers(reader, pools._replace(stages=stages))
        found = []
        for place, (stage, members) in enumerate(stages[:-1]):
            if not members:
                seen = f"stage {stage.name} has no pool, so it holds no change back"
                empty = Fault(Reason.NO_POOLS, seen, "check its pools or poolSelector")
                self._plan.warnings.append(Remark(policy.key, empty))
            later = [pool for _, others in stages[place + 1 :] for pool in others]
            pair = [(stage, members), (stages[-1][0], later)]
            waits = stage_waits(pair, layers, reader.install_namespace)
            held = (pool.key for pool in later if (w := waits.get(pool.key)) and w.stage is stage)
            found += [(key, stage) for key in held]
        return found


def _asking_for(pool: StagedPool, changed: dict[str, str] | None) -> StagedPool:
    request = StageRequest(since="", changed=changed) if changed else None
    record = pool.record or PoolStage(policy="", name="")
    return replace(pool, record=record.model_copy(update={"request": request}))
