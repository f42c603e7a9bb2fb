"""Takes one host through a rollout: assign the revision, wait for evidence, let it go."""

from nodesmith.api.kinds import HOST, NODE_POOL, RENDERED_CONFIG, Json
from nodesmith.api.revision import RenderedConfig
from nodesmith.api.rollout import AWAITED_POOL
from nodesmith.pools.inplace.member import (
    HostHead,
    awaiting,
    course_of,
    delivery,
    has_arrived,
    in_rollout,
    release,
    withdrawal,
)
from nodesmith.pools.inplace.membership import pool_selectors, pools_of
from nodesmith.runtime.cache import Source
from nodesmith.runtime.controller import Controller, Pass


class AssignmentController(Controller[HostHead]):
    subject = HostHead
    inputs: tuple[Source, ...] = (NODE_POOL, RENDERED_CONFIG)
    outputs: tuple[Source, ...] = (HOST,)
    writes_status = False

    async def reconcile(self, subject: HostHead, run: Pass) -> None:
        host = await run.get_raw(subject.key)
        if host is None:
            return
        desired, target = course_of(host)
        pools = [] if desired else pools_of(host, await pool_selectors(run, subject.namespace))
        if pools or AWAITED_POOL in subject.metadata.annotations:
            host = await run.patch(subject.key, awaiting(host, min(pools, default=None)))
        if target == desired:
            if await self._finish(host, run) and in_rollout(host):
                await run.patch(subject.key, release(host))
        elif not await _still_wanted(host, target, run):
            await run.patch(subject.key, withdrawal(host))
        elif await self._prepare(host, run):
            await run.patch(subject.key, delivery(host))

    async def _prepare(self, host: Json, run: Pass) -> bool:
        """Whether the host may be given its next revision now."""
        return True

    async def _finish(self, host: Json, run: Pass) -> bool:
        """Whether the host is back in service."""
        return has_arrived(host, node_ready=True)


async def _still_wanted(host: Json, revision: str, run: Pass) -> bool:
    """Whether the pool that admitted the host still exists, and still has it."""
    namespace = host["metadata"]["namespace"]
    rendered = await run.get(RenderedConfig, namespace, revision)
    pools = pools_of(host, await pool_selectors(run, namespace))
    return rendered is not None and pools == [rendered.spec.pool]
