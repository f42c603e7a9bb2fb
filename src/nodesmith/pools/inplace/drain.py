"""Empties a node through the eviction API. Nothing here ever deletes a pod."""

from collections.abc import Sequence

from pydantic import Field

from nodesmith.api.base import Foreign, Observed
from nodesmith.api.kinds import POD, Json, component_labels
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import CORDONED
from nodesmith.formats.duration import parse_time
from nodesmith.pools.inplace.nodes import Node
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.protocol import Conflict, NotFound, StoreError

_MIRROR = "kubernetes.io/config.mirror"
_OPERATOR_LABELS = component_labels("operator")
_STUCK_AFTER = 30.0  # seconds past the end of a pod's grace period


class _PodSpec(Observed):
    node_name: str = ""


class _PodStatus(Observed):
    phase: str = ""


class Pod(Foreign):
    KIND = POD

    spec: _PodSpec = Field(default_factory=_PodSpec)
    status: _PodStatus = Field(default_factory=_PodStatus)

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}"

    def must_leave(self, install_namespace: str) -> bool:
        """Whether a drain evicts it.

        The operator stays: with nowhere else to run, it could never undo its own cordon.
        """
        metadata = self.metadata
        return not (
            self.status.phase in ("Succeeded", "Failed")
            or _MIRROR in metadata.annotations
            or any(owner.kind == "DaemonSet" for owner in metadata.owner_references)
            or (
                self.namespace == install_namespace
                and _OPERATOR_LABELS.items() <= metadata.labels.items()
            )
        )


async def pods_to_evict(client: KubeClient, node: str | None, install_namespace: str) -> list[Pod]:
    """Lists those on that node, or on every node."""
    query = {"fieldSelector": f"spec.nodeName={node}" if node else "spec.nodeName!="}
    return [
        pod
        async for page in client.pages(await client.path(POD), query)
        for pod in map(Pod.model_validate, page["items"])
        if pod.must_leave(install_namespace)
    ]


async def pods_holding_up(
    client: KubeClient, node: str, install_namespace: str, is_ready: bool
) -> list[Pod]:
    """Lists the pods that a drain still waits for."""
    pods = await pods_to_evict(client, node, install_namespace)
    # An unready kubelet cannot confirm that they stopped, and this revision may be its cure.
    return [pod for pod in pods if is_ready or not pod.metadata.deletion_timestamp]


async def evict(client: KubeClient, pod: Pod, *, dry_run: bool = False) -> Fault | None:
    """Returns why the pod's budgets refuse, if they do."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    path = f"{await client.path(*pod.key)}/eviction"
    try:
        await client.request("POST", path, eviction, params={"dryRun": "All"} if dry_run else None)
    except (NotFound, Conflict):  # it has gone, or another pod has its name now
        return None
    except StoreError as refusal:
        if refusal.code not in (429, 500):  # 500: two budgets select the pod
            raise
        causes = (refusal.body.get("details") or {}).get("causes") or ()
        said = " ".join(cause.get("message", "") for cause in causes) or str(refusal)
        return cannot_evict(pod, said)
    return None


def cannot_evict(pod: Pod, why: str) -> Fault:
    fix = "add replicas on other nodes, or relax the PodDisruptionBudget"
    return Fault(Reason.DRAIN_BLOCKED, f"{pod} cannot be evicted: {why.rstrip('.')}", fix)


async def evict_all(client: KubeClient, pods: Sequence[Pod], now: float) -> Fault | None:
    """Asks each pod to leave, and returns what blocks the drain, if anything does."""
    blocks = []
    for pod in pods:
        grace_end = pod.metadata.deletion_timestamp
        if grace_end is None:
            if refusal := await evict(client, pod):
                blocks.append(refusal)
        elif now > parse_time(grace_end) + _STUCK_AFTER:
            fix = "look at its finalizers, its volumes and the kubelet's log"
            blocks.append(Fault(Reason.DRAIN_BLOCKED, f"{pod} was evicted but does not stop", fix))
    if len(blocks) > 1:
        seen = f"{len(blocks)} pods block the drain, and the first is this: {blocks[0].seen}"
        return blocks[0].but(seen=seen)
    return blocks[0] if blocks else None


def cordon_patch(node: Node, *, on: bool) -> Json:
    """Sets or clears the cordon with our mark, unless someone else has just cordoned it."""
    if not on:
        return {"metadata": {"annotations": {CORDONED: None}}, "spec": {"unschedulable": None}}
    marked = {"resourceVersion": node.metadata.resource_version, "annotations": {CORDONED: "true"}}
    return {"metadata": marked, "spec": {"unschedulable": True}}
