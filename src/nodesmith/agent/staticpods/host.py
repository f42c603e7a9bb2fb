"""What static pods add to a Host: the kubelet's settings before, and a verdict afterwards."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods import names, server
from nodesmith.agent.staticpods.delivery import DeliveryController
from nodesmith.agent.staticpods.manifests import manifest_path, manifest_text, name_clash, stamped
from nodesmith.agent.staticpods.nodename import read_nodename
from nodesmith.agent.staticpods.setup import MANIFEST_DIRECTORY, KubeletSetup, LocalKubelet
from nodesmith.agent.staticpods.wanted import components
from nodesmith.agent.trees import RootTree
from nodesmith.api.base import Resource
from nodesmith.api.conditions import cause_of
from nodesmith.api.host import Host
from nodesmith.api.kinds import NODENAME, STATIC_POD, STATIC_POD_STATUS, Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig, NodeFile
from nodesmith.api.settings import Kubelet, OnChange
from nodesmith.api.staticpods import StaticPod, StaticPodReport, StaticPodStatus
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.kubelet import (
    KUBELET_UNIT,
    as_kubelet_finds,
    kubelet_config_path,
    with_kubelet_flags,
)
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.runtime.cache import Source
from nodesmith.runtime.controller import Pass


@dataclass(frozen=True)
class HostPass:
    run: Pass
    host: Host
    revision: str
    config: NodeConfig  # the revision's, without any additions
    root: Root
    live: bool  # False for a directory root


class DirectoryPods:
    """Static pods for a directory root, where no agent runs: they can only be manifest files."""

    inputs: Sequence[Source] = ()

    async def extend(self, on: HostPass) -> NodeConfig:
        """Adds to the config before it is rendered. A Fault leaves the host untouched."""
        return with_manifests(on.config, on.root, on.host.name)

    async def observe(self, on: HostPass) -> tuple[list[StaticPodReport], list[Fault]]:
        """The kubelet's reports, and what keeps the Host from Ready, most telling first."""
        return [], []


class LivePods(DirectoryPods):
    """Static pods for the machine that the agent runs on, as well as for directory roots."""

    inputs = (NODENAME, STATIC_POD, STATIC_POD_STATUS)

    def __init__(self, kubelet: LocalKubelet, delivery: DeliveryController) -> None:
        self._kubelet = kubelet
        self._delivery = delivery

    async def extend(self, on: HostPass) -> NodeConfig:
        config = on.config
        if not (on.live and (config.uses_static_pods or config.nodename)):
            return await super().extend(on)
        name = await _nodename(on)
        files = []
        if config.nodename:
            restart = {"on_change": OnChange(restart=[KUBELET_UNIT])}
            files.append(names.drop_in_file(name, RootTree(on.root)).model_copy(update=restart))
        has_pods = components(config, name) or config.static_pods
        return extended(config, await self._kubelet_settings(on) if has_pods else {}, files)

    async def observe(self, on: HostPass) -> tuple[list[StaticPodReport], list[Fault]]:
        if not on.live:
            return [], []
        pods, node = await on.run.list(StaticPod), await read_nodename(on.run)
        kubelet = _fault_of(node, "the kubelet") if node and on.config.uses_static_pods else None
        # Causes come before effects: a pod that only lacks the kubelet's report explains nothing.
        if _all_at_revision(pods, on):
            explained = [_pod_fault(pod) for pod in pods if not pod.status.unreported]
            faults = [self._delivery.fault, *explained, kubelet, *map(_pod_fault, pods)]
        else:
            seen = "the static pods are being brought to this revision"
            faults = [Fault(Reason.ROLLING_OUT, seen, waiting=True), kubelet]
        reports = [status.spec for status in await on.run.list(StaticPodStatus)]
        return reports, sorted(filter(None, faults), key=lambda f: f.reason is Reason.ROLLING_OUT)

    async def _kubelet_settings(self, on: HostPass) -> Json:
        own = on.config.kubelet.config if on.config.kubelet else {}
        if (on.config.static_pod_delivery or self._kubelet.default_delivery) == "Directory":
            # Repeating the kubelet's own path changes nothing; leaving out ours would remove it.
            path = own.get("staticPodPath") or (await self._kubelet.setup()).manifests
            return {"staticPodPath": path or MANIFEST_DIRECTORY}
        if "staticPodURL" in own:
            raise Fault(
                Reason.INVALID_CONFIG,
                "kubelet.config.staticPodURL is set, and the kubelet reads only one URL",
                "remove it, or set staticPodDelivery: Directory",
            )
        server.require_privileged_port(on.config.sysctls)
        return {"httpCheckFrequency": "2s"} | own | server.kubelet_settings(self._kubelet.token())


def with_manifests(config: NodeConfig, root: Root, host: str) -> NodeConfig:
    """A config with its static pods as files, for the directory root of that Host."""
    if not (config.uses_static_pods or config.nodename):
        return config
    if config.static_pod_delivery == "URL":
        raise Fault(
            Reason.INVALID_CONFIG,
            "a Host that is a directory has no agent to serve pods",
            "set staticPodDelivery: Directory",
        )
    facts = HostFacts(RootTree(root))
    hostname = (facts.tree.content("/etc/hostname") or b"").decode(errors="replace").strip()
    name, _ = names.nodename(config.nodename, hostname or host, facts)
    own = config.kubelet.config if config.kubelet else {}
    setting = own.get("staticPodPath") or KubeletSetup.of(facts).manifests or MANIFEST_DIRECTORY
    directory = as_kubelet_finds(facts, setting, kubelet_config_path(with_kubelet_flags(facts)))
    directory = posixpath.normpath(directory)

    pods = [
        stamped(pod, name, "Directory") for pod in [*components(config, name), *config.static_pods]
    ]
    if conflict := name_clash(root, directory, pods):
        raise conflict
    files = [
        NodeFile(path=manifest_path(directory, pod), content=manifest_text(pod), mode="0600")
        for pod in pods
    ]
    if config.nodename:
        files.append(names.drop_in_file(name, facts.tree))
    return extended(config, {"staticPodPath": setting} if pods else {}, files)


def extended(config: NodeConfig, kubelet: Json, files: Sequence[NodeFile]) -> NodeConfig:
    """A config with more kubelet settings and files. They win over its own."""
    by_path = {file.path: file for file in (*config.files, *files)}
    settings = merge_patch(config.kubelet.config if config.kubelet else {}, kubelet)
    merged = Kubelet(config=settings) if kubelet else config.kubelet
    return config.model_copy(update={"files": [*by_path.values()], "kubelet": merged})


async def _nodename(on: HostPass) -> str:
    node = await read_nodename(on.run)
    if node is None or node.spec.revision != on.revision:
        raise Fault(Reason.ROLLING_OUT, "the node's name is being worked out", waiting=True)
    return node.spec.require_name()


def _all_at_revision(pods: list[StaticPod], on: HostPass) -> bool:
    if not pods:
        return not (on.config.static_pods or on.config.control_plane)
    current = all(pod.spec.revision == on.revision for pod in pods)
    return current and len(pods) == pods[0].spec.batch_size


def _pod_fault(pod: StaticPod) -> Fault | None:
    return _fault_of(pod, f"static pod {pod.namespace}/{pod.name}")


def _fault_of(obj: Resource, name: str) -> Fault | None:
    """Reports an object's cause as the Host's own, since the object exists only on this node."""
    fault = cause_of(obj.to_json())
    return fault.but(seen=f"{name}: {fault.seen}") if fault else None
