"""Assigns a revision on a cluster: drains the Node if the change needs it, and labels it."""

from nodesmith.api.kinds import SECRET, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import RenderedConfig
from nodesmith.api.rollout import CORDONED
from nodesmith.api.taloshosts import talos_role
from nodesmith.config.revision import load_revision
from nodesmith.pools.inplace.assignment import AssignmentController
from nodesmith.pools.inplace.disruption import host_impact
from nodesmith.pools.inplace.drain import Pod, cordon_patch, evict_all, pods_holding_up
from nodesmith.pools.inplace.labels import sync_labels
from nodesmith.pools.inplace.member import (
    HostHead,
    asks_for_drain,
    blockage,
    course_of,
    drained,
    has_arrived,
    in_rollout,
    member_of,
)
from nodesmith.pools.inplace.nodes import NODES, Node, node_is_ready
from nodesmith.runtime.controller import Pass
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.protocol import Rejected

_WHILE_PODS_STOP = 1.0
_WHILE_BLOCKED = 5.0


class NodeAssignmentController(AssignmentController):
    inputs = (*AssignmentController.inputs, SECRET)
    outputs = (*AssignmentController.outputs, NODES)
    workers = 8

    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def reconcile(self, subject: HostHead, run: Pass) -> None:
        if subject.namespace == run.install_namespace:
            await super().reconcile(subject, run)

    async def _prepare(self, host: Json, run: Pass) -> bool:
        member, namespace = member_of(host), run.install_namespace
        config = await load_revision(run, namespace, member.target)
        if config.talos:  # the machine's own controller drains it, whichever cluster it is in
            return True
        impact = await host_impact(run, namespace, member, member.target, config)
        node = await run.get(Node, "", member.name)
        return node is None or not impact.drain or await self._drain(host, node, run)

    async def _drain(self, host: Json, node: Node, run: Pass) -> bool:
        """Takes one step of a drain, and returns whether it is done."""
        blocked: Fault | None
        try:
            if not (pods := await self._cordon_and_list(node, run)):
                return True
            blocked = await evict_all(self._client, pods, run.now)
        except Rejected as refusal:
            blocked = Fault(
                Reason.DRAIN_BLOCKED,
                f"the drain was refused: {refusal}",
                "let the operator evict pods",
            )
        await run.patch(Key.of(host), blockage(host, blocked))
        run.again_in(_WHILE_BLOCKED if blocked else _WHILE_PODS_STOP)
        return False

    async def _cordon_and_list(self, node: Node, run: Pass) -> list[Pod]:
        if not node.spec.unschedulable:
            await run.patch(node.key, cordon_patch(node, on=True))
        is_ready = node_is_ready(await run.get_raw(node.key))
        return await pods_holding_up(self._client, node.name, run.install_namespace, is_ready)

    async def _finish(self, host: Json, run: Pass) -> bool:
        node = await run.get(Node, "", host["metadata"]["name"])
        if node is None or talos_role(host):
            return await super()._finish(host, run)
        if asks_for_drain(host):
            if await self._drain(host, node, run):
                await run.patch(Key.of(host), drained(host))
            return False
        # Labels follow what the agent confirms, and only if the operator chose that revision.
        desired, _ = course_of(host)
        if desired and (host.get("status") or {}).get("revision") == desired:
            rendered = await run.get(RenderedConfig, run.install_namespace, desired)
            wanted = rendered.spec.config.node_labels if rendered else None
            if wanted is not None and not await sync_labels(run, host, node, wanted):
                return False
        ready = node_is_ready(await run.get_raw(node.key))
        if in_rollout(host) and not has_arrived(host, node_ready=ready):
            return False
        if CORDONED in node.metadata.annotations:
            await run.patch(node.key, cordon_patch(node, on=False))
        return True
