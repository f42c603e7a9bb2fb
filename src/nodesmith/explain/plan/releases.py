"""Which pools a change sets free, by taking away the stage that they wait for."""

from contextlib import suppress

from nodesmith.api.conditions import full_name, named_key
from nodesmith.api.kinds import NODE_POOL, ROLLOUT_POLICY, Key
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rolloutpolicy import RolloutPolicy
from nodesmith.api.sharing import split_reference
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.explain.plan.result import Remark
from nodesmith.formats.terminal import some
from nodesmith.pools.policy.controller import read_pools, requested_layers
from nodesmith.pools.policy.requests import placement_of
from nodesmith.pools.rollout.stages import StageWait, WaitFor, stage_waits
from nodesmith.store.protocol import Forbidden
from nodesmith.store.reader import Reader

_FIX = "if that change is not wanted there, first revert it or pause the pool"


async def released_pools(comparison: Comparison) -> list[Remark]:
    """Asks each policy for its answers as things are, and as they would be."""
    before, after = comparison.before, comparison.after
    edited = {full_name(change.key) for change in comparison.changes}
    later: dict[Key, dict[Key, StageWait]] = {}
    found = []
    for policy in await _policies_touched(comparison):
        with suppress(Fault, Forbidden):
            for key, wait in (await _waits(before, policy)).items():
                pool = await after.get(NodePool, key.namespace, key.name)
                request = pool.status.stage.request if pool and pool.status.stage else None
                if not (pool and request) or pool.spec.rollout.paused or pool.spec.rollout.pin:
                    continue
                if placement := await placement_of(after, pool):
                    if (name := placement.policy.key) not in later:
                        later[name] = await _waits(after, name)
                    if key in later[name]:
                        continue
                # An input that is edited as well shows in the plan as any other change does.
                if held := [str(named_key(one)) for one in sorted(request.changed.keys() - edited)]:
                    seen = (
                        f"it will go ahead with the change to {some(held)}, "
                        f"which stage {wait.stage.name} of {policy} holds back now"
                    )
                    found.append(Remark(key, Fault(Reason.WAITING_FOR_STAGE, seen, _FIX)))
    return found


async def _policies_touched(comparison: Comparison) -> list[Key]:
    found = set()
    for key in (change.key for change in comparison.changes if change.action != "create"):
        if key.kind == ROLLOUT_POLICY:
            found.add(key)
        elif key.kind == NODE_POOL:
            pool = await comparison.before.get_raw(key) or {}
            if stage := (pool.get("status") or {}).get("stage"):
                found.add(Key(ROLLOUT_POLICY, *split_reference(stage["policy"], key.namespace)))
    return sorted(found)


async def _waits(reader: Reader, key: Key) -> dict[Key, StageWait]:
    """Leaves out a pool that only waits for its turn, since no stage holds its change back."""
    if not (policy := await reader.get(RolloutPolicy, key.namespace, key.name)):
        return {}
    pools = await read_pools(reader, policy)
    waits = stage_waits(
        pools.stages, await requested_layers(reader, pools), reader.install_namespace
    )
    return {pool: wait for pool, wait in waits.items() if wait and wait.what is not WaitFor.TURN}
