"""A machine's own cluster, reached with the kubeconfig that its control planes give out.

That works the same from a local store, for the operator's cluster and for any other.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from nodesmith.api.conditions import condition
from nodesmith.api.kinds import NODE, POD, Json, Key, Kind
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import CORDONED
from nodesmith.api.talos import minor_of
from nodesmith.config.talos.schema import KUBERNETES_MINORS
from nodesmith.config.talos.versions import API_SERVER, KUBELET, version_in
from nodesmith.pools.inplace.drain import cordon_patch, evict_all, pods_holding_up
from nodesmith.pools.inplace.nodes import Node, node_is_ready
from nodesmith.pools.taloshosts.removals import REMOVED_APIS
from nodesmith.runtime.controller import MANAGER
from nodesmith.store.kube.connect import open_inline_client
from nodesmith.store.kube.store import KubeStore
from nodesmith.store.protocol import NotServed, Selection, StoreError
from nodesmith.talosapi.machine import TalosMachine, connect
from nodesmith.talosapi.talosconfig import Talosconfig

_KUBE_PROXY = Key(Kind("apps", "DaemonSet", "daemonsets", ("v1",)), "kube-system", "kube-proxy")
_API_SERVERS = Selection(POD, "kube-system", {"k8s-app": API_SERVER.name})
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_OLDEST_KUBELET = 3  # minor versions behind an API server


class MachineCluster:
    def __init__(self, store: KubeStore) -> None:
        self._store = store

    async def node(self, name: str) -> Json | None:
        return await self._store.get(Key(NODE, "", name))

    async def drain(self, name: str, install_namespace: str, now: float) -> None:
        """Takes one step of a drain. It returns only once the Node is empty."""
        if (obj := await self.node(name)) is None:
            return
        node, client = Node.parse(obj), self._store.client
        if not node.spec.unschedulable:
            await self._store.patch(node.key, cordon_patch(node, on=True), manager=MANAGER)
        if pods := await pods_holding_up(client, name, install_namespace, node_is_ready(obj)):
            blocked = await evict_all(client, pods, now)
            raise (
                blocked.but(waiting=True) if blocked else _waiting(f"node/{name} is being drained")
            )

    async def uncordon(self, name: str, boot_id: str) -> None:
        """Lets pods back, once the kubelet of this boot has reported. Another's cordon stays."""
        if (obj := await self.node(name)) is None:
            return
        if _info(obj).get("bootID") != boot_id or not node_is_ready(obj):
            raise _waiting(f"node/{name} has not reported Ready since the machine booted")
        if CORDONED in (node := Node.parse(obj)).metadata.annotations:
            await self._store.patch(node.key, cordon_patch(node, on=False), manager=MANAGER)

    async def require_room_for_api_server(self, version: str) -> None:
        """Checks that every other part of the cluster can live with an API server this new."""
        minor = minor_of(version)
        for node in await self._store.list(Selection(NODE)):
            name, info = f"node/{node['metadata']['name']}", _info(node)
            talos = re.fullmatch(r"Talos \(v1\.([0-9]+)\..*", info.get("osImage", ""))
            if talos and minor not in KUBERNETES_MINORS.get(int(talos[1]), [minor]):
                seen = f"{name} has Talos 1.{talos[1]}, which does not run Kubernetes {version}"
                raise Fault(Reason.VERSION_SKEW, seen, "upgrade Talos on it first")
            kubelet = info.get("kubeletVersion")
            if kubelet and minor - minor_of(kubelet) > _OLDEST_KUBELET:
                seen = f"the kubelet of {name} is {kubelet}, too old for an API server of {version}"
                raise Fault(Reason.VERSION_SKEW, seen, "upgrade that kubelet first")
        for kind in REMOVED_APIS.get(minor, ()):
            await self._require_none_left(kind, minor)
        await self.require_api_servers(minor - 1)

    async def _require_none_left(self, kind: Kind, minor: int) -> None:
        path = f"/apis/{kind.api_version()}/{kind.plural}"
        with suppress(NotServed):  # the API was never switched on
            if (await self._store.client.request("GET", path, params={"limit": "1"}))["items"]:
                seen = f"Kubernetes 1.{minor} has removed {kind.api_version()}, and its cluster"
                seen += f" still has {kind.plural} of that version"
                raise Fault(Reason.VERSION_SKEW, seen, "delete them first")

    async def require_api_servers(self, minor: int) -> None:
        """Waits until every control plane has a Ready API server of at least that minor version."""
        running = await self._api_servers()
        nodes = await self._store.list(Selection(NODE))
        expected = [n["metadata"]["name"] for n in nodes if _CONTROL_PLANE in _labels(n)]
        for name in sorted({*running, *expected}) or ["any"]:
            if not (version := running.get(name)) or minor_of(version) < minor:
                state = f"is {version}" if version else "is not Ready"
                seen = f"it waits for API servers of v1.{minor}, and that of node/{name} {state}"
                fix = "upgrade the control planes first"
                raise Fault(Reason.VERSION_SKEW, seen, fix, waiting=True)

    async def require_running(self, name: str, program: str, version: str) -> None:
        """Waits until Kubernetes itself shows the new API server or kubelet on that Node."""
        if program == KUBELET.name:
            node = await self.node(name) or {}
            running = _info(node).get("kubeletVersion") if node_is_ready(node) else None
        else:
            running = (await self._api_servers()).get(name)
        if running != version:
            seen = f"the {program} of node/{name} is not yet Ready as {version}"
            fix = "if this lasts, read its log with talosctl"
            raise Fault(Reason.NOT_IN_EFFECT, seen, fix, waiting=True)

    async def set_proxy_image(self, image: str) -> None:
        """Talos makes this DaemonSet from its config only once, and never changes it."""
        if (obj := await self._store.get(_KUBE_PROXY)) is None:
            return
        first, *others = obj["spec"]["template"]["spec"]["containers"]
        template = {"spec": {"containers": [first | {"image": image}, *others]}}
        unchanged = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        patch = {"metadata": unchanged, "spec": {"template": template}}
        await self._store.patch(_KUBE_PROXY, patch, manager=MANAGER)

    async def _api_servers(self) -> dict[str, str | None]:
        """Gives the version of each Node's API server, or None while it is not Ready."""
        return {
            pod["spec"].get("nodeName", ""): version_in(pod["spec"]["containers"][0]["image"])
            if condition(pod, "Ready").get("status") == "True"
            else None
            for pod in await self._store.list(_API_SERVERS)
        }


@asynccontextmanager
async def cluster_of(
    control_plane: TalosMachine | None, talosconfig: Talosconfig
) -> AsyncIterator[MachineCluster]:
    """Opens the cluster. Do nothing with our own store in the block, as errors are told apart."""
    text = await (control_plane.kubeconfig() if control_plane else _from_endpoints(talosconfig))
    try:
        async with open_inline_client(text.encode(), "the kubeconfig from Talos") as client:
            yield MachineCluster(KubeStore(client))
    except StoreError as error:
        seen = f"its cluster's Kubernetes API failed: {error.seen}"
        fix = "check that the control plane's endpoint can be reached from here"
        raise Fault(Reason.DRAIN_BLOCKED, seen, fix, waiting=True) from None


async def _from_endpoints(talosconfig: Talosconfig) -> str:
    why = "it lists none"
    for endpoint in talosconfig.endpoints:
        try:
            async with connect(talosconfig, endpoint) as machine:
                return await machine.kubeconfig()
        except Fault as fault:
            why = fault.seen
    raise no_kubeconfig(why).but(waiting=bool(talosconfig.endpoints))


def no_kubeconfig(why: str) -> Fault:
    seen = f"no endpoint of the talosconfig gives a kubeconfig for its cluster: {why}"
    return Fault(Reason.DRAIN_BLOCKED, seen, "list the control planes as its endpoints")


def _info(node: Json) -> Json:
    return (node.get("status") or {}).get("nodeInfo") or {}


def _labels(node: Json) -> Json:
    return node["metadata"].get("labels") or {}


def _waiting(seen: str) -> Fault:
    return Fault(Reason.ROLLING_OUT, seen, waiting=True)
