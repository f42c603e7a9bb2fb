"""A pool's side of a policy: what it has soaked, what it asks for, and whether it may go."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from nodesmith.api.conditions import State, full_name
from nodesmith.api.golden import GoldenImage
from nodesmith.api.hints import see_why
from nodesmith.api.kinds import GOLDEN_IMAGE, Json, Key
from nodesmith.api.nodepool import NodePool, golden_reference
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rolloutpolicy import PoolStage, StageRequest
from nodesmith.api.sharing import split_reference
from nodesmith.formats.duration import format_time, parse_time, to_seconds
from nodesmith.pools.policy.answer import StageAnswer, request_digest
from nodesmith.pools.policy.placement import Placement, place, policies_over
from nodesmith.pools.rollout.schedule import Hold
from nodesmith.pools.rollout.stages import changed_inputs
from nodesmith.runtime.controller import Pass
from nodesmith.runtime.outcome import Outcome
from nodesmith.store.reader import Reader

# A pool that says one of these changes no machine, so its turn goes to another.
_STANDING_STILL = (Reason.PAUSED, Reason.PINNED, Reason.WAITING_FOR_WINDOW, Reason.WOULD_BREAK)


async def placement_of(reader: Reader, pool: NodePool) -> Placement | None:
    return place(await policies_over(reader, pool.namespace), pool.key, pool.metadata.labels)


def golden_of(namespace: str, spec: Json) -> Key | None:
    reference = golden_reference(spec)
    return Key(GOLDEN_IMAGE, *split_reference(reference, namespace)) if reference else None


async def golden_claim(reader: Reader, pool: NodePool) -> dict[str, str]:
    with suppress(Fault):  # rendering reports an invalid golden
        return (await _golden_input(reader, pool))[0]
    return {}


async def stage_hold(
    reader: Reader, pool: NodePool, placement: Placement, inputs: Mapping[str, str]
) -> Hold | None:
    """Holds changed inputs back until the policy has let exactly those through."""
    policy, stage = placement
    if stage is policy.spec.stages[0] and not stage.max_concurrent:
        return None
    golden, _ = await _golden_input(reader, pool)
    record = _record(pool, placement, inputs, golden)
    if not (changed := changed_inputs(record.inputs, {**inputs, **golden})):
        return None
    answer = StageAnswer.read(pool.metadata.annotations)
    asked = record.request and StageRequest(since=record.request.since, changed=changed)
    digest = asked and request_digest(record.policy, record.name, asked)
    if answer is None or answer.to != digest:
        answer = StageAnswer(to="", seen=f"waiting for {policy.key} to let the change through")
    if answer.seen is None:
        return None
    fix = see_why(policy.key) if answer.fix else ""  # built again, to keep its command as data
    fault = Fault(Reason.WAITING_FOR_STAGE, answer.seen, fix, waiting=True)
    return Hold(fault, answer.until or math.inf)


async def with_stage(
    run: Pass,
    pool: NodePool,
    outcome: Outcome,
    hold: Hold | None,
    fresh_from: float,
    golden_before: dict[str, str],
) -> Outcome:
    """Adds `status.stage`, which the policy goes by. No soak ends before `fresh_from`.

    `golden_before` is what `golden_claim` gave before the pool was rendered.
    """
    record = pool.status.stage
    with suppress(Fault):  # under an invalid policy, what has soaked so far is kept
        placement = await placement_of(run, pool)
        record = placement and await _next_record(
            run, pool, placement, outcome, hold, fresh_from, golden_before
        )
    if record is None:
        return outcome
    status = outcome.status or pool.status
    return replace(outcome, status=status.model_copy(update={"stage": record}))


async def _next_record(
    run: Pass,
    pool: NodePool,
    placement: Placement,
    outcome: Outcome,
    hold: Hold | None,
    fresh_from: float,
    golden_before: dict[str, str],
) -> PoolStage:
    golden, imported = await _golden_input(run, pool)
    inputs = {**run.input_hashes, **golden}
    record = _record(pool, placement, run.input_hashes, golden)
    if outcome.state is not State.READY:
        changed, asked = changed_inputs(record.inputs, inputs), record.request
        asks = asked or (hold and hold.fault.reason is Reason.WAITING_FOR_STAGE)
        request = StageRequest(
            since=asked.since if asked else format_time(run.now), changed=changed
        )
        going = asks and changed and outcome.reason not in _STANDING_STILL
        return record.model_copy(update={"request": request if going else None})

    record = record.model_copy(update={"request": None})
    if record.soaked and record.inputs == inputs:
        return record
    if golden != golden_before:  # it may be Ready on the old one, and the change wakes it again
        return record
    since = run.ready_since(pool.key) or format_time(run.now)
    soak = to_seconds(placement.stage.soak or "0s")
    # Stored times drop the fraction of a second, and a soak must not end early.
    end = math.ceil(max(parse_time(since), imported) + 1 + soak)
    if soak and fresh_from == math.inf:  # the evidence wakes it once it has been read again
        return record.model_copy(update={"soak_until": format_time(end)})
    end = max(end, math.ceil(fresh_from)) if soak else end
    if run.now < end and (soak or golden):
        run.again_in(end - run.now)
        return record.model_copy(update={"soak_until": format_time(end)})
    return record.model_copy(update={"inputs": inputs, "soaked": True})


def soaked_inputs(pool: NodePool, last_read: Mapping[str, str]) -> Mapping[str, str]:
    """What its record says, or for a pool that is new to policies, what it has last read.

    Where it has read a change that some machine lacks, any input may be unproved.
    """
    status, ready = pool.status, pool.status.condition("Ready")
    if status.stage:
        return status.stage.inputs
    kept_off = ready is not None and ready.reason in (Reason.PINNED, Reason.ROLLED_BACK)
    is_behind = status.last_good_revision and (kept_off or status.updated != status.wanted)
    return {} if is_behind else last_read


def _record(
    pool: NodePool, placement: Placement, inputs: Mapping[str, str], golden: dict[str, str]
) -> PoolStage:
    """The last record. A pool that is new to policies keeps what it had before this pass."""
    last, names = pool.status.stage, {"policy": placement.policy_name, "name": placement.stage.name}
    if last is None:
        began_with = {**(pool.status.inputs if pool.status.revision else inputs), **golden}
        return PoolStage.model_validate({**names, "inputs": soaked_inputs(pool, began_with)})
    moved = (last.policy, last.name) != tuple(names.values())
    request = None if moved else last.request
    return last.model_copy(update={**names, "soak_until": None, "request": request})


async def _golden_input(reader: Reader, pool: NodePool) -> tuple[dict[str, str], float]:
    """Counts the pool's golden as an input, by its claim, and tells when that was imported."""
    key = golden_of(pool.namespace, pool.spec.to_json())
    golden = await reader.get(GoldenImage, key.namespace, key.name) if key else None
    if golden is None or not golden.status.claim_name:
        return {}, 0
    ready = golden.status.condition("Ready")
    imported = parse_time(ready.last_transition_time) if ready and ready.last_transition_time else 0
    return {full_name(golden.key): golden.status.claim_name}, imported
