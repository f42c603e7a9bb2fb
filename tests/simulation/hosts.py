"""A host pool whose hosts are directories: on one machine, and on a cluster with agents."""

import asyncio
import base64
import json
import os
from contextlib import suppress
from pathlib import Path

from nodesmith.agent import controllers as agent
from nodesmith.agent.link.link import ClusterLink
from nodesmith.agent.link.replica import Replica
from nodesmith.api.conditions import condition
from nodesmith.api.kinds import HOST, Key
from nodesmith.api.rollout import CORDONED
from nodesmith.config.layerstatus import LayerController
from nodesmith.config.linux.system_trust import DEBIAN
from nodesmith.formats.duration import format_time
from nodesmith.pools import controllers as pools
from nodesmith.runtime.runtime import in_background
from nodesmith.store.protocol import Unavailable
from nodesmith.trust.controller import TrustBundleController
from tests.harness import resource
from tests.simulation.layers import EXTRA, MOTD, TOKEN, Layers
from tests.simulation.server import LabApi, Server
from tests.simulation.world import BUDGET_HOLDS, NAMESPACE, USED_IS_KEPT, step


class LocalHosts(Layers):
    names = "abc"
    homes = dict.fromkeys(names, "workers")  # the pool that each host is labelled for

    def begin(self):
        super().begin()
        self.revisions, self.disrupted, self.budgets = {}, set(), []
        self.server.listeners["Host"].append(self._count_disrupted)
        self.server.listeners["Node"].append(self._count_disrupted)
        self.server.listeners["NodePool"].append(self._note_budget)
        self.server.listeners["RenderedConfig"].append(self._on_revision)
        self.server.listeners["Secret"].append(self._on_revision)
        for name in self.names:
            self.label(name, self.homes.get(name))
        self.declare_pools()
        self.start("the runner", lambda store: self.runtime(store, self.controllers(store)).run())

    def controllers(self, store):
        local = pools.local_controllers() + agent.local_controllers(self.directory)
        return [TrustBundleController(), LayerController(), *local]

    def declare_pools(self):
        self.edit(self.pool("workers", maxUnavailable=self.chance.choice([1, 1, 2])))

    def pool(self, name, **rollout):
        spec = {"hosts": {"selector": {"matchLabels": _labels(name)}}, "rollout": rollout}
        return resource("NodePool", name, spec, namespace=NAMESPACE)

    def label(self, name, pool):
        spec, labels = {"root": str(self.directory / name)}, _labels(pool)
        self.apply(resource("Host", name, spec, namespace=NAMESPACE, labels=labels))

    def heal(self):
        super().heal()
        pool = self.get("NodePool", "workers")
        if not pool or pool["spec"]["rollout"].get("paused"):
            self.edit(self.pool("workers", maxUnavailable=1))
        for name, home in self.homes.items():
            if name not in self.members(home):
                self.unseen.add(name)
            self.label(name, home)
            with suppress(OSError):
                self._path(name, EXTRA).rmdir()

    @step(1.5)
    def edit_pool(self):
        if self.chance.random() < 0.2:
            return self.delete("NodePool", "workers")
        rollout = {
            "maxUnavailable": self.chance.choice([1, 2, "50%"]),
            "paused": self.chance.random() < 0.3,
        }
        self.edit(self.pool("workers", **rollout))
        return f"set the pool's rollout to {rollout}"

    @step(1)
    def move_host(self):
        name, pool = self.chance.choice(self.names), self.chance.choice(["workers", None])
        self.unseen.add(name)
        self.label(name, pool)
        return f"label {name} for {pool or 'no pool'}"

    @step(1)
    def edit_by_hand(self):
        name = self.chance.choice(self.names)
        if not self._path(name, MOTD).exists():
            return None
        self.unseen.add(name)
        self._path(name, MOTD).write_text("by hand")
        return f"edit the motd of {name} by hand"

    @step(1)
    def obstruct(self):
        name = self.chance.choice(self.names)
        if self._path(name, EXTRA).exists():
            return None
        self.unseen.add(name)
        self._path(name, EXTRA).mkdir(parents=True)
        return f"put a directory on {name} where the second layer has a file"

    def rested(self):
        del self.budgets[:-1]

    def differences(self, obj, at_rest):
        excused = () if at_rest else self.unseen
        if obj["kind"] == "Host":
            name, revision = obj["metadata"]["name"], obj.get("spec", {}).get("desiredRevision")
            return revision and name not in excused and self._lack(name, *self.revisions[revision])
        if obj["kind"] != "NodePool":
            return super().differences(obj, at_rest)
        members = (name for name in self.members(obj["metadata"]["name"]) if name not in excused)
        lacks = (self._lack(name, *self.declared_for(name)) for name in members)
        return next(filter(None, lacks), None)

    def declared_for(self, host):
        return self.declared()

    def leftovers(self):
        kept = {obj["metadata"]["name"] for obj in self.server.all("RenderedConfig")}
        if self.get("NodePool", "workers")["status"]["revision"] not in kept:
            return "the pool's revision does not exist"
        return self.disrupted and f"{sorted(self.disrupted)} are still disrupted"

    def is_disrupted(self, host):
        desired = host.get("spec", {}).get("desiredRevision")
        return desired not in (None, host.get("status", {}).get("revision"))

    def members(self, pool):
        hosts, wanted = self.server.objects["Host"].items(), _labels(pool).items()
        return [
            name for (_, name), one in hosts if wanted <= one["metadata"].get("labels", {}).items()
        ]

    def _path(self, name, path):
        return Path(f"{self.directory}/{name}{path}")

    def _lack(self, name, files, authority):
        root = f"{self.directory}/{name}"
        for path, wanted in files.items():
            if (found := self.look(_read, root + path)) != wanted:
                return f"{path} on {name} holds {found!r}, not {wanted!r}"
        if not authority:
            return None
        return (
            self.look(_our_anchors, root + DEBIAN.anchors) != [authority]
            and f"{name} trusts other CAs"
        )

    def _note_budget(self, _, pool):
        limit = pool and pool["spec"]["rollout"]["maxUnavailable"]
        if limit and (budget := 1 if limit == "50%" else limit) not in self.budgets[-1:]:
            self.budgets.append(budget)

    def _count_disrupted(self, *_):
        """Judged as one more goes down. Until the next rest, an earlier budget may still count."""
        before = self.disrupted
        hosts = {name: one for (_, name), one in self.server.objects["Host"].items()}
        self.disrupted = {name for name, host in hosts.items() if self.is_disrupted(host)}
        for pool in set(self.homes.values()):
            counted = self.disrupted.intersection(self.members(pool)) - self.unseen
            healthy = {name for name in counted - before if not self.is_broken(hosts[name])}
            if healthy and len(counted) > (budget := max(self.budgets)):
                self.fail(BUDGET_HOLDS, f"{sorted(counted)} are, and the budget is {budget}")

    def is_broken(self, host):
        """One that is down already is sent a revision beside the others, as it may be the cure."""
        conditions = host.get("status", {}).get("conditions", ())
        return any(one["type"] == "Ready" and one["status"] != "True" for one in conditions)

    def note_revision(self, name, config):
        files = dict.fromkeys((MOTD, TOKEN, EXTRA))
        files |= {file["path"]: file["content"] for file in config["files"]}
        self.revisions[name] = files, self.trusts and config["trust"]["system"]

    def _on_revision(self, old, new):
        name = (new or old)["metadata"]["name"]
        if new and "config.json" in new.get("data", ()):
            self.note_revision(name, json.loads(base64.b64decode(new["data"]["config.json"])))
        for host in () if new else self.server.all("Host"):
            named = (
                host.get("spec", {}).get("desiredRevision"),
                host.get("status", {}).get("revision"),
            )
            if name in named:
                self.fail(USED_IS_KEPT, f"{Key.of(old)} went, and {Key.of(host)} has or needs it")


class ClusterHosts(LocalHosts):
    """Each node runs one pod, which a budget may protect. Every change to a file drains."""

    cluster = True

    def begin(self):
        self.api, self.protected = LabApi(self.server), set()
        self.evicted = set()
        super().begin()
        for name in self.names:
            self._set_ready(name, True)
            local = Server(self.directory / "absent", cluster=False)
            self.start(f"agent {name}", lambda store, n=name, s=local: self._agent(n, s, store))
        self.server.listeners["Node"].append(self._schedule)

    def controllers(self, store):
        hosts = pools.cluster_controllers(_Pods(self, store), NAMESPACE)
        return [TrustBundleController(), LayerController(), *hosts]

    def file(self, path, **fields):
        return {"path": path, **fields, "onChange": {"drain": True}}

    def label(self, name, pool):
        metadata = {"name": name, "labels": _labels(pool)}
        self.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {}})

    def heal(self):
        super().heal()
        self.protected.clear()
        for name in self.names:
            self._set_ready(name, True)

    @step(1)
    def toggle_node(self):
        name, ready = self.chance.choice(self.names), self.chance.random() < 0.4
        self.unseen.add(name)
        self._set_ready(name, ready)
        return f"make node {name} {'Ready' if ready else 'NotReady'}"

    @step(1)
    def toggle_protection(self):
        self.protected ^= {self.chance.choice(self.names)}
        return f"let budgets protect the pods on {sorted(self.protected)}"

    def is_disrupted(self, host):
        node = self.get("Node", host["metadata"]["name"], "")
        return super().is_disrupted(host) or CORDONED in node["metadata"].get("annotations", ())

    def is_broken(self, host):
        node = self.get("Node", host["metadata"]["name"], "")
        return super().is_broken(host) or super().is_broken(node)

    async def _agent(self, name, local, cluster):
        runtime = self.runtime(local, agent.local_controllers(self.directory))
        replica = Replica(local, name, str(self.directory / name))
        link = ClusterLink(cluster, Key(HOST, NAMESPACE, name), replica)
        async with in_background(runtime.run()), in_background(link.run()):
            while not runtime.idle:
                await asyncio.sleep(0.05)
            link.start_reporting()
            await asyncio.Event().wait()

    def _set_ready(self, name, ready):
        if condition(self.get("Node", name, ""), "Ready").get("status") != str(ready):
            now = format_time(self.loop.wall_time())
            conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": now}]
            self.api.patch_status("Node", name, "", {"conditions": conditions})

    def _schedule(self, _, node):
        if not node["spec"].get("unschedulable"):
            self.evicted.discard(node["metadata"]["name"])


class _Pods:
    """What a drain asks of the API server."""

    def __init__(self, world, connection):
        self._world, self._connection = world, connection

    async def path(self, kind, namespace=None, name=None):
        return name

    async def pages(self, path, query):
        yield await self._connection.request(self._list, query["fieldSelector"].split("=")[1])

    async def request(self, method, path, eviction, params):
        await self._connection.request(self._evict, eviction["metadata"]["name"])

    async def _list(self, node):
        pod = {"metadata": {"name": node, "namespace": "default"}}
        return {"items": [] if node in self._world.evicted else [pod]}

    async def _evict(self, node):
        if node in self._world.protected:
            raise Unavailable("it would violate the pod's disruption budget", code=429)
        self._world.evicted.add(node)


def _labels(pool):
    return {"role": pool} if pool else {}


def _read(path):
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read().decode()
    except OSError:
        return None


def _our_anchors(directory):
    return [_read(one.path) for one in os.scandir(directory) if one.name.startswith("nodesmith")]
