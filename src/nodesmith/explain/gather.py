"""Collects what a support case needs. It never reads a Secret, and scrubs all that it does read."""

import platform
from collections.abc import Iterable
from contextlib import suppress

from nodesmith import __version__
from nodesmith.api import cdi, clusterapi
from nodesmith.api.conditions import cause_of
from nodesmith.api.kinds import (
    CLAIM,
    CLUSTER_KINDS,
    EVENT,
    HELM_RELEASE,
    HOST,
    LEASE,
    NODE,
    NODE_KINDS,
    OPERATOR,
    POD,
    SECRET,
    Json,
    Key,
    Kind,
)
from nodesmith.explain.archive import Gathered
from nodesmith.explain.freshness import Freshness, heartbeats
from nodesmith.explain.limited_reader import ForgivingReader
from nodesmith.explain.outdated import find_outdated
from nodesmith.explain.scrubbing import Scrubber, scrub_text
from nodesmith.explain.why import EXPLAINED_KINDS, CauseFinder
from nodesmith.store.bulk import for_each
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.kube.store import KubeStore
from nodesmith.store.protocol import Forbidden, Selection, Store, StoreError

_KINDS = (
    *CLUSTER_KINDS,
    *NODE_KINDS,
    cdi.DATA_VOLUME,
    cdi.DATA_SOURCE,
    cdi.STORAGE_CLASS,
    clusterapi.CLUSTER,
    clusterapi.MACHINE_DEPLOYMENT,
    clusterapi.MACHINE_SET,
    clusterapi.MACHINE,
    clusterapi.MACHINE_HEALTH_CHECK,
    clusterapi.TALOS_CONFIG_TEMPLATE,
    clusterapi.TALOS_CONFIG,
    clusterapi.KubevirtMachineTemplate.KIND,
    clusterapi.KUBEVIRT_MACHINE,
    clusterapi.VIRTUAL_MACHINE,
    HELM_RELEASE,
)
_OUR_PODS = {"app.kubernetes.io/name": "nodesmith"}
_CDI_PODS = {"app": "containerized-data-importer"}
_POD_LOG = Kind("", "PodLog", "pods/log")
_MOST_LOGS = 50
_LOG_TAIL = {"tailLines": "2000", "limitBytes": str(2**20)}


class _Collector(ForgivingReader):
    """Keeps all that is read, in any namespace, so that `why` finds it in the archive too."""

    reads_secrets = False

    def __init__(self, store: Store, install_namespace: str, home: str) -> None:
        super().__init__(store, install_namespace, home=home)
        self.kept: dict[Key, Json] = {}

    def keep(self, objects: Iterable[Json]) -> None:
        self.kept.update((Key.of(obj), obj) for obj in objects)

    async def labelled(
        self, kind: Kind, namespace: str | None, labels: dict[str, str]
    ) -> list[Json]:
        with suppress(Forbidden), self.noting(kind, namespace):
            return list(await self.store.list(Selection(kind, namespace, labels)))
        return []

    async def _get(self, key: Key) -> Json | None:
        if key.kind == SECRET:
            with self.noting(SECRET, key.namespace):
                raise Forbidden("gather reads no Secret")
        obj = await super()._get(key)
        self.keep([obj] if obj else [])
        return obj

    async def _list(self, selection: Selection) -> Iterable[Json]:
        objects = list(await super()._list(selection))
        if selection.kind in _KINDS and selection.namespace:
            self.keep(objects)
        return objects


async def gather(
    store: Store, namespace: str | None, home: str, install_namespace: str
) -> tuple[Gathered, list[str]]:
    """Returns the scrubbed objects and logs, and what it was not allowed to see."""
    reader = _Collector(store, install_namespace, home)
    versions = {"nodesmith": __version__, "python": platform.python_version()}
    freshness = await Freshness.of(store, install_namespace)
    target = scrub_text(store.description)
    gathered = Gathered(target, freshness.now, namespace, home, freshness.last_renewed, versions)
    gathered.evidence = freshness.to_json()["evidence"]
    for kind in _KINDS:
        if version := await store.served_version(kind):
            gathered.served[kind] = version
            reader.keep(await reader.visible(kind, namespace if kind.namespaced else None))
    finder = CauseFinder(reader, freshness)
    for key in [key for key in reader.kept if key.kind in EXPLAINED_KINDS]:
        with suppress(Forbidden):
            await finder.about(key)
    logs: dict[str, str] = {}
    if isinstance(store, KubeStore):
        await _keep_related(reader, namespace)
        logs = await _logs(reader, store.client)
        with suppress(Forbidden):
            versions["kubernetes"] = (await store.client.request("GET", "/version"))["gitVersion"]
    scrubber = Scrubber(reader.kept.values())
    gathered.texts = {path: scrubber.text(log) for path, log in logs.items()}
    gathered.objects = {key: scrubber.scrub(obj) for key, obj in reader.kept.items()}
    gathered.refused = reader.refused
    gathered.failed = {scope: scrubber.text(seen) for scope, seen in reader.failed.items()}
    gathered.outdated = {
        key: fault.but(seen=scrubber.text(fault.seen), fix=scrubber.text(fault.fix))
        for key, fault in (await find_outdated(reader)).items()
        if key in gathered.objects
    }
    return gathered, reader.unseen


async def _keep_related(reader: _Collector, namespace: str | None) -> None:
    """Keeps the nodes, claims, pods and events that belong to what is already kept."""
    reader.keep(await reader.labelled(POD, reader.install_namespace, _OUR_PODS))
    with suppress(Forbidden):
        await reader.get_raw(Key(LEASE, reader.install_namespace, OPERATOR))
    unready = [key for key, obj in reader.kept.items() if key.kind == HOST and cause_of(obj)]
    reader.keep((await heartbeats(reader.store, unready)).values())
    if hosts := {key.name for key in reader.kept if key.kind == HOST}:
        nodes = await reader.visible(NODE, None)
        reader.keep(node for node in nodes if node["metadata"]["name"] in hosts)
    if volumes := {key for key in reader.kept if key.kind == cdi.DATA_VOLUME}:
        claims = await reader.visible(CLAIM, namespace)
        reader.keep(pvc for pvc in claims if Key.of(pvc)._replace(kind=cdi.DATA_VOLUME) in volumes)
        for scope in sorted({key.namespace for key in volumes}):
            reader.keep(await reader.labelled(POD, scope, _CDI_PODS))
    uids = {obj["metadata"]["uid"] for obj in reader.kept.values()}
    namespaces = sorted({key.namespace for key in reader.kept} - {""})
    for place in namespaces if namespace else [None]:
        events = await reader.visible(EVENT, place)
        reader.keep(e for e in events if e.get("involvedObject", {}).get("uid") in uids)


async def _logs(reader: _Collector, client: KubeClient) -> dict[str, str]:
    logs: dict[str, str] = {}
    pods = [obj for key, obj in reader.kept.items() if key.kind == POD]

    async def read(pod: Json) -> None:
        _, namespace, name = Key.of(pod)
        path = f"{await client.path(POD, namespace, name)}/log"
        for container in pod.get("status", {}).get("containerStatuses") or ():
            for previous in (False, True) if container.get("restartCount") else (False,):
                params = {**_LOG_TAIL, "container": container["name"], "previous": str(previous)}
                try:
                    with reader.noting(_POD_LOG, namespace):
                        text = await client.text(path, params=params)
                except StoreError as error:
                    text = f"no log: {error}"
                file = f"{name}.{container['name']}{'.previous' if previous else ''}.log"
                logs[f"logs/{namespace}/{file}"] = text

    await for_each(sorted(pods, key=_log_priority)[:_MOST_LOGS], read)
    return logs


def _log_priority(pod: Json) -> tuple[bool, int]:
    """Sorts the operator first, then the pods that restart most."""
    component = (pod["metadata"].get("labels") or {}).get("app.kubernetes.io/component")
    containers = pod.get("status", {}).get("containerStatuses") or ()
    return component != "operator", -sum(status.get("restartCount", 0) for status in containers)
