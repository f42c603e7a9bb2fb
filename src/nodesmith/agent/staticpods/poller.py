"""Keeps one StaticPodStatus for each static pod that the kubelet reports."""

import logging
import posixpath
from dataclasses import replace

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.client import KubeletAddress, KubeletClient, KubeletForbidden
from nodesmith.agent.staticpods.manifests import flag_of
from nodesmith.agent.staticpods.nodename import machine_secrets
from nodesmith.agent.staticpods.setup import LocalKubelet
from nodesmith.api.conditions import State, health
from nodesmith.api.controlplane import SYSTEM_NAMESPACE
from nodesmith.api.kinds import (
    HOST,
    MANAGED,
    RENDERED_CONFIG,
    SECRET,
    STATIC_POD,
    STATIC_POD_STATUS,
    Json,
    Key,
    envelope,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.staticpods import Nodename, StaticPod, StaticPodReport, StaticPodStatus
from nodesmith.formats.terminal import count
from nodesmith.runtime.controller import Controller, Pass
from nodesmith.runtime.outcome import Outcome, ready
from nodesmith.store.kube.kubeconfig import Connection
from nodesmith.store.protocol import StoreError

log = logging.getLogger(__name__)

_BUSY_INTERVAL = 1.0
_IDLE_INTERVAL = 10.0
# A kubelet restarts, and remembers a refusal for 30 s. Past this, waiting will not help.
PATIENCE = 60.0

_RBAC = "rbac.authorization.k8s.io"
_NAME = "nodesmith:apiserver-kubelet-client"
_BINDING = {
    "apiVersion": f"{_RBAC}/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": _NAME, "labels": MANAGED},
    "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "system:kubelet-api-admin"},
    "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": "kube-apiserver-kubelet-client"}],
}


class PollerController(Controller[Nodename]):
    """Polls the kubelet. The Nodename's Ready says whether it answers to that name."""

    subject = Nodename
    inputs = (STATIC_POD, HOST, RENDERED_CONFIG, SECRET)
    outputs = (STATIC_POD_STATUS,)

    def __init__(self, kubelet: LocalKubelet, login: Connection | None) -> None:
        self._kubelet = kubelet
        self._client = KubeletClient(kubelet.root, login)
        self._failing: tuple[Reason, float] | None = None

    async def reconcile(self, subject: Nodename, run: Pass) -> Outcome:
        run.again_in(_IDLE_INTERVAL)
        name = subject.spec.nodename or subject.spec.require_name()
        try:
            api_server = await _component(run, "kube-apiserver")
            target = KubeletAddress(name, await self._kubelet.setup(), api_server)
            reports = await self._client.pods(target, await machine_secrets(run))
        except Fault as fault:
            return await self._failed(fault, run)
        self._failing = None
        await _publish(run, reports)
        if any(health(pod).state is State.WAITING for pod in await run.list_raw(STATIC_POD)):
            run.again_in(_BUSY_INTERVAL)
        return ready(Reason.VERIFIED, f"{name} reports {count(len(reports), 'static pod')}")

    async def forget(self, key: Key, run: Pass) -> None:
        await _publish(run, [])

    async def _failed(self, fault: Fault, run: Pass) -> Outcome:
        unknown = "the kubelet cannot be asked for its pods"
        known = await run.list(StaticPodStatus)
        await _publish(run, [StaticPodReport(name=s.spec.name, message=unknown) for s in known])
        if self._failing is None or self._failing[0] != fault.reason:
            self._failing = fault.reason, run.now
        if patient := run.now - self._failing[1] < PATIENCE:
            run.again_in(_BUSY_INTERVAL)
        scheduler = await _component(run, "kube-scheduler")
        if scheduler and isinstance(fault, KubeletForbidden):
            await _grant_kubelet_access(self._kubelet.root, scheduler)
        return replace(Outcome.of(fault.but(waiting=patient or fault.waiting)), unknown=True)


async def _component(run: Pass, name: str) -> Json | None:
    pod = await run.get(StaticPod, SYSTEM_NAMESPACE, name)
    return pod.status.served if pod and pod.spec.component else None


async def _publish(run: Pass, reports: list[StaticPodReport]) -> None:
    by_name = {report.name: report for report in reports}
    for report in by_name.values():
        namespace, name = report.name.split("/")
        await run.apply(envelope(STATIC_POD_STATUS, namespace, name) | {"spec": report.to_json()})
    for status in await run.list(StaticPodStatus):
        if status.spec.name not in by_name:
            await run.delete(status.key)


async def _grant_kubelet_access(root: Root, scheduler: Json) -> None:
    """Lets a control plane that we run reach its kubelets, if there is a super-admin.conf.

    kubeadm's certificate for that carries no rights until `kubeadm init` has bound some to it.
    """
    from nodesmith.store.kube.client import APPLY_PATCH
    from nodesmith.store.kube.connect import open_cluster
    from nodesmith.store.kube.kubeconfig import find_connection

    path = posixpath.dirname(flag_of(scheduler, "--kubeconfig") or "") + "/super-admin.conf"
    if root.stat(path) is None:
        return
    try:
        async with open_cluster(find_connection(root.outside(path), None)) as cluster:
            await cluster.client.request(
                "PATCH",
                f"/apis/{_RBAC}/v1/clusterrolebindings/{_NAME}",
                _BINDING,
                params={"fieldManager": "nodesmith"},
                content_type=APPLY_PATCH,
            )
    except StoreError as error:
        log.warning("cannot apply the ClusterRoleBinding %s with %s: %s", _NAME, path, error)
