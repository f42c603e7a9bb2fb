"""The local store's own rules, in memory, for every kind, and with each change announced."""

import asyncio
import uuid
from collections import defaultdict

from nodesmith.api.conditions import content
from nodesmith.api.kinds import Key
from nodesmith.formats.duration import format_time
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.store.protocol import Changed, Listed, Rejected, Removed, StoreError
from nodesmith.store.sqlite import objects
from nodesmith.store.sqlite.objects import ObjectRows
from nodesmith.store.sqlite.store import SqliteStore
from nodesmith.store.table import name_of
from tests.lab.kubeapi import ApiError

_IMMUTABLE = ("DataVolume", "TalosConfigTemplate", "KubevirtMachineTemplate")


def at_once(call):
    """The result of a coroutine that never waits."""
    try:
        call.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError(f"{call} waited")


class _RowsInMemory(ObjectRows):
    """Keeps objects as they are, since SQL and JSON took a sixth of a sequence's time."""

    def __init__(self, server):
        self.objects, self.listeners = server.objects, server.listeners
        self.applied, self.revision = {}, 0

    def read(self, key):
        return self.objects[key.kind.name].get((key.namespace, key.name)), self.applied.get(key, {})

    def has_any(self, kind):
        return bool(self.objects[kind.name])

    def _save(self, key, live, obj, applied):
        changed = live is None or content(live) != content(obj)
        if live and changed and key.kind.name in _IMMUTABLE:
            raise Rejected(f"the spec of {key} is immutable")
        self.applied[key] = applied
        if obj == live:
            return live
        self.revision += 1
        metadata = {**obj["metadata"], "resourceVersion": str(self.revision)}
        if live is None:
            now = format_time(objects.time.time())
            metadata |= {"uid": str(uuid.uuid4()), "creationTimestamp": now}
        if changed:
            metadata["generation"] = metadata.get("generation", 0) + 1
        obj = {**obj, "metadata": metadata}
        if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            self._remove(key, metadata["uid"])
        else:
            self.objects[key.kind.name][key.namespace, key.name] = obj
            self._announce(key, live, obj)
        return obj

    def _remove(self, key, uid):
        del self.applied[key]
        self._announce(key, self.objects[key.kind.name].pop((key.namespace, key.name)), None)
        owned = [
            Key.of(obj)
            for of_kind in self.objects.values()
            for obj in of_kind.values()
            if {owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())} == {uid}
        ]
        for other in sorted(owned):
            if other.namespace == key.namespace:
                self.delete(other, None)

    def _announce(self, key, old, new):
        for listener in (*self.listeners[key.kind.name], *self.listeners[None]):
            listener(old, new)


class Server(SqliteStore):
    def __init__(self, nowhere, *, cluster):
        self.directory, self.cluster = nowhere, cluster
        self.objects = defaultdict(dict)  # by the kind's name, then by namespace and name
        self.listeners = defaultdict(list)  # by the kind's name, or None; each gets (old, new)
        self._rows = _RowsInMemory(self)

    def close(self):
        pass

    def all(self, kind):
        return list(self.objects[kind].values())

    def load(self, stored):
        """Takes objects as another store left them, with their uids and versions."""
        for obj in stored:
            self.objects[obj["kind"]][name_of(obj)] = obj
            self._rows.revision = max(self._rows.revision, int(obj["metadata"]["resourceVersion"]))

    def selected(self, selection):
        found = self.objects[selection.kind.name]
        return [found[name] for name in sorted(found) if selection.matches(found[name])]

    async def served_version(self, kind):
        return kind.versions[-1] if self.cluster else await super().served_version(kind)

    async def get(self, key):
        return self.objects[key.kind.name].get((key.namespace, key.name))

    async def list(self, selection):
        return self.selected(selection)

    async def watch(self, selection, queue=None):
        """Events wait in `queue`, where a connection can delay or replace them."""
        queue = queue or asyncio.Queue()

        def tell(old, new):
            if new and selection.matches(new):
                queue.put_nowait(Changed(new))
            elif old and selection.matches(old):
                queue.put_nowait(Removed(old))

        self.listeners[selection.kind.name].append(tell)
        try:
            queue.put_nowait(await self.listing(selection))
            while True:
                yield await queue.get()
        finally:
            self.listeners[selection.kind.name].remove(tell)

    async def listing(self, selection):
        return Listed(self.selected(selection), await self.served_version(selection.kind))

    async def _run(self, work, synchronous=None):
        return work(self._rows)


class LabApi:
    """What the lab's stand-ins for Cluster API and CDI ask of `KubeApi`."""

    def __init__(self, server):
        self._server = server

    def get(self, kind, name, namespace="default"):
        return self._server.objects[kind].get((namespace, name))

    def list(self, kind, namespace=None, labels=""):
        wanted = dict([labels.split("=")] if labels else [])
        return [
            obj
            for obj in self._server.all(kind)
            if namespace in (None, name_of(obj)[0])
            and wanted.items() <= obj["metadata"].get("labels", {}).items()
        ]

    def apply(self, *wanted):
        return self._call(self._server.apply_all(wanted, manager="lab"))[-1]

    def patch(self, kind, name, namespace, patch, subresource=""):
        if not (live := self.get(kind, name, namespace)):
            raise ApiError(404, f"there is no {kind} {name}")
        if not subresource:
            return self._call(self._server.patch(Key.of(live), patch, manager="lab"))
        status = merge_patch(live.get("status", {}), patch["status"])
        uid = patch.get("metadata", live["metadata"])["uid"]
        return self._call(self._server.write_status(Key.of(live), status, uid=uid))

    def patch_status(self, kind, name, namespace, status):
        return self.patch(kind, name, namespace, {"status": status}, "status")

    def delete(self, kind, name, namespace="default", *, force=False):
        if live := self.get(kind, name, namespace):
            self._call(self._server.delete(Key.of(live)))

    def _call(self, call):
        try:
            return at_once(call)
        except StoreError as error:
            raise ApiError(409, str(error)) from None
