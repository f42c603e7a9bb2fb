"""The lab's Talos machines and their kubelets, reached with no gRPC, TLS or socket between."""

import asyncio
import contextlib
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import yaml

from nodesmith.api.kinds import Key
from nodesmith.pools.taloshosts import kubernetes
from nodesmith.store.protocol import Unavailable
from nodesmith.talosapi import machine as client
from tests.lab.talos import credentials, wire
from tests.lab.talos.apid import Apid
from tests.lab.talos.calls import ADMIN, METHODS
from tests.lab.talos.kubelets import Kubelets
from tests.lab.talos.machines import LabMachines
from tests.lab.talos.settings import COMPONENTS
from tests.simulation.connection import Connection
from tests.simulation.server import LabApi, Server, at_once


class SimulatedMachines(LabMachines):
    """Each Node that is not cordoned runs one pod, which a budget may protect."""

    port, kubeconfig = client.PORT, "unused"

    def __init__(self, world, kubernetes_version):
        super().__init__(kubernetes_version)
        self._world, self._loop, self._due = world, world.loop, False
        self.validates, self.protected = False, set()
        self.fatal = None  # The runner dies before the next change whose name ends with this.
        self.server = Server(world.directory / "absent", cluster=True)
        self.api = _ClusterApi(self.server)
        self._kubelets = Kubelets(self, self.api)
        for kind in ("Node", "DaemonSet"):
            self.server.listeners[kind].append(lambda *_: self._sync_soon())

    @contextlib.contextmanager
    def connected(self):
        """Leads the product's connections here."""
        with (
            patch.object(client, "TalosChannel", lambda host, *_, **__: _Channel(self, host)),
            patch.object(kubernetes, "open_inline_client", lambda *_: contextlib.nullcontext()),
            patch.object(kubernetes, "KubeStore", lambda _: _ClusterConnection(self)),
            contextlib.closing(self.server),
        ):
            yield

    @property
    def tasks(self):
        return list(self._tasks)

    def talosconfig(self):
        return _talosconfig(tuple(member.address for member in self.members))

    def run(self, function, *arguments):
        return function(*arguments)

    def failed(self, error):
        super().failed(error)
        for failure in self._failures:
            self._world.fail("the stand-ins work", repr(failure))

    def observe(self):
        super().observe()
        self._world.observe()
        self._sync_soon()

    def sync(self):
        super().sync()
        for node in self.server.all("Node"):
            name = node["metadata"]["name"]
            if not (node["spec"].get("unschedulable") or self.api.get("Pod", name)):
                metadata = {"name": name, "namespace": "default"}
                spec = {"nodeName": name, "containers": []}
                self.api.apply(
                    {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
                )
                self.api.patch_status("Pod", name, "default", {"phase": "Running"})
        self._due = False

    def _sync_soon(self):
        if not self._due:
            self._due = True
            self._loop.call_later(self._world.chance.uniform(0.2, 1.5), self._sync_or_fail)

    def _sync_or_fail(self):
        try:
            self.sync()
        except Exception as error:
            self.failed(error)

    def _listen(self, machine):
        return Apid(machine)

    def _generate(self, role, version, installer, patch):
        return _config(role, installer, self.kubernetes_version)


class _Channel:
    """Stands where `TalosChannel` does. Like it, it lasts for at most one boot."""

    def __init__(self, machines, host):
        (self._machine,) = (one for one in machines.machines.values() if one.host == host)
        self._world, self._boot = machines._world, None
        self._link = Connection(None, self._world)

    def close(self):
        pass

    async def hear_refusal(self):
        pass

    async def call(self, method, node, **fields):
        machine, link = self._machine, self._link
        changes = METHODS[method.path].changes and not fields.get("dry_run")
        if changes and (fatal := machine.cluster.fatal) and method.path.endswith(fatal):
            machine.cluster.fatal = None
            self._world.processes[0].kill(0, 0)
        await asyncio.sleep(link.chance.uniform(0.001, 0.02))
        if self._boot is None and not machine.reachable:
            raise ConnectionRefusedError(111, "refused")
        self._boot = self._boot or machine.boot_id
        kept = machine.reachable or (machine.powered and machine.keeps_connections)
        if not kept or self._boot != machine.boot_id or (changes and link.happens("unavailable")):
            raise ConnectionResetError(104, "reset")
        request = method.request(**fields).SerializeToString()
        replies = await machine.listener.reply(method.path, request, {ADMIN}, node)
        if changes:
            self._world.processes[0].count_write()
            await asyncio.sleep(link.chance.uniform(0.01, 0.3))
            if link.happens("lost_reply"):
                raise ConnectionResetError(104, "reset")
        return [method.reply.FromString(wire.encode(reply)) for reply in replies]


class _ClusterConnection(Connection):
    """The machines' own Kubernetes API, which needs etcd. It is also what a drain asks."""

    def __init__(self, machines):
        super().__init__(machines.server, machines._world)
        self._machines, self.after_write = machines, machines._world.processes[0].count_write
        self.client = SimpleNamespace(path=self._path, pages=self._pages, request=self._evict)

    async def request(self, method, *arguments, **options):
        if not self._machines.leader:
            raise Unavailable("etcd has no leader")
        return await super().request(method, *arguments, **options)

    async def _path(self, kind, namespace=None, name=None):
        return name

    async def _pages(self, path, query):
        async def on(node):
            return [pod for pod in self.server.all("Pod") if pod["spec"]["nodeName"] == node]

        yield {"items": await self.request(on, query["fieldSelector"].split("=")[1])}

    async def _evict(self, method, path, eviction, params):
        if (name := eviction["metadata"]["name"]) in self._machines.protected:
            raise Unavailable("it would violate the pod's disruption budget", code=429)
        if pod := self._machines.api.get("Pod", name):
            await self.delete(Key.of(pod))


class _ClusterApi(LabApi):
    """Fills in what an API server would."""

    def get(self, kind, name, namespace="default"):
        return super().get(kind, name, "" if kind == "Node" else namespace)

    def apply(self, obj, manager="lab"):
        stored = at_once(self._server.apply({"spec": {}, **obj}, manager=manager))
        if "status" in stored:
            return stored
        key, uid = Key.of(stored), stored["metadata"]["uid"]
        return at_once(self._server.write_status(key, {}, uid=uid))


@cache
def _talosconfig(endpoints):
    ca = credentials.talos_ca()
    return credentials.talosconfig(
        "lab", list(endpoints), trusted=ca, issuer=ca, role=ADMIN, expired=False
    )


@cache
def _config(role, installer, version):
    """Has only what nodesmith reads, since every visit compares all of it."""
    machine = {
        "type": role,
        "ca": {"crt": "Y2E="},
        "install": {"image": installer},
        "kubelet": {"image": f"ghcr.io/siderolabs/kubelet:v{version}"},
    }
    cluster = {"controlPlane": {"endpoint": "https://cluster.invalid:6443"}}
    for name, (section, _) in COMPONENTS.items() if role == "controlplane" else ():
        cluster[section] = {"image": f"registry.k8s.io/{name}:v{version}"}
    return yaml.safe_dump({"version": "v1alpha1", "machine": machine, "cluster": cluster})
