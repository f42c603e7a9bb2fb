"""The operator's controllers and real agents, in this process, around a real API server.

Each agent has a directory for its root, and Nodes have no kubelet.
"""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from nodesmith.agent import controllers as agent
from nodesmith.agent.link.link import ClusterLink
from nodesmith.agent.link.replica import Replica
from nodesmith.api.agents import AGENT_GROUP, AGENT_USER_PREFIX
from nodesmith.api.crds import crds
from nodesmith.api.kinds import HOST, INSTALL_NAMESPACE, Key
from nodesmith.install.agent import agent_objects
from nodesmith.install.settings import InstallSettings
from nodesmith.pools.controllers import cluster_controllers
from nodesmith.pools.inplace.heartbeats import HeartbeatController
from nodesmith.runtime.runtime import Runtime
from nodesmith.store.sqlite.store import SqliteStore
from tests.harness import open_store, running
from tests.lab.cluster import CONTROLLERS, Cluster
from tests.pools.inplace.fleet import WORKER, Fleet


class Site:
    def __init__(self, cluster, directory):
        self.cluster, self._directory = cluster, directory
        self._agents = {}
        self.heartbeat = 60.0

    def add_node(self, name, labels=WORKER, **spec):
        metadata = {"name": name, "labels": labels}
        self.cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec})
        self.set_ready(name, True)

    def set_ready(self, name, ready):
        conditions = [{"type": "Ready", "status": str(ready)}]
        self.cluster.patch_status("Node", name, None, {"conditions": conditions})

    def node(self, name):
        return self.cluster.get("Node", name)

    def cordoned(self):
        nodes = self.cluster.list("Node")
        return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}

    def root(self, name):
        return self._directory / name / "root"

    def motds(self):
        return {p.parts[-4]: p.read_text() for p in self._directory.glob("*/root/etc/motd")}

    def kubeconfig(self, node):
        return self.cluster.kubeconfig_for_user(AGENT_USER_PREFIX + node, AGENT_GROUP)

    async def start_agent(self, name):
        stack = self._agents[name] = AsyncExitStack()
        local = stack.enter_context(SqliteStore(self._directory / name / "state"))
        remote = await stack.enter_async_context(open_store(self.kubeconfig(name)))
        replica = Replica(local, name, str(self.root(name)))
        link = ClusterLink(remote, Key(HOST, INSTALL_NAMESPACE, name), replica, self.heartbeat / 4)
        link.start_reporting()
        runtime = Runtime(local, agent.local_controllers(local.directory))
        for work in (runtime.run, link.run):
            await stack.enter_async_context(detached(work()))
        return local

    async def stop_agent(self, name):
        await self._agents.pop(name).aclose()

    async def stop_agents(self):
        for name in list(self._agents):
            await self.stop_agent(name)

    @asynccontextmanager
    async def operator(self, **options):
        async with open_store(self.cluster.kubeconfig) as store:
            pools, *others, _ = cluster_controllers(store.client, INSTALL_NAMESPACE)
            pools.settle = 0.1
            controllers = [pools, *others, HeartbeatController(self.heartbeat)]
            async with running(store, controllers, **options) as world:
                yield Fleet(world, INSTALL_NAMESPACE)

    async def roll_out_first(self, fleet, names="abc", **rollout):
        for name in names:
            if not self.node(name):
                self.add_node(name)
            await self.start_agent(name)
        await fleet.world.apply(fleet.motd("one"), fleet.pool(**rollout))
        return await fleet.rolled_out(says=f"{len(names)} of {len(names)}")

    def add_pod(self, name, node, labels=None, namespace="default", **metadata):
        spec = {
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,  # no kubelet would confirm that it stopped
            "containers": [{"name": "main", "image": "none"}],
        }
        head = {"name": name, "namespace": namespace, "labels": labels, **metadata}
        self.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": head, "spec": spec})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.cluster.patch_status("Pod", name, namespace, status)

    def pods(self):
        return {pod["metadata"]["name"] for pod in self.cluster.list("Pod")}

    def protect(self, name, labels):
        """A PodDisruptionBudget that needs the one pod with those labels."""
        spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
        head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        self.cluster.apply({**head, "metadata": {"name": name}, "spec": spec})
        self.cluster.wait_for(
            lambda: self.cluster.get("PodDisruptionBudget", name)["status"]["currentHealthy"]
        )


@asynccontextmanager
async def detached(work):
    task = asyncio.create_task(work)
    yield
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


@pytest.fixture(scope="module")
def agent_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), crds=crds(), controllers=CONTROLLERS) as made:
        made.create_namespace(INSTALL_NAMESPACE)
        made.apply(*agent_objects(InstallSettings()))
        yield made


@pytest.fixture
async def site(agent_cluster, tmp_path):
    site = Site(agent_cluster, tmp_path)
    yield site
    await site.stop_agents()
    agent_cluster.wipe()
    for kind in ("Lease", "Role", "RoleBinding"):  # sooner than the garbage collector would
        for obj in agent_cluster.list(kind, INSTALL_NAMESPACE, "app.kubernetes.io/managed-by"):
            agent_cluster.delete(kind, obj["metadata"]["name"], INSTALL_NAMESPACE)
