"""What the shipped RBAC and admission policy let an agent do, on a real API server."""

import time

import pytest

from nodesmith.agent.link.link import heartbeat
from nodesmith.api.agents import heartbeat_name
from nodesmith.api.host import Host
from nodesmith.api.kinds import INSTALL_NAMESPACE, LEASE, SECRET, Key, envelope
from nodesmith.store.protocol import Forbidden, Selection
from tests.harness import open_store, resource
from tests.lab.agents import daemon_pod
from tests.pools.inplace.fleet import host_key


def pod_login(cluster, node):
    """A kubeconfig with the token that a pod of the DaemonSet would get on that node."""
    pod = cluster.apply(daemon_pod(cluster, node))["metadata"]
    bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]}
    token = cluster.token(INSTALL_NAMESPACE, "nodesmith-agent", boundObjectRef=bound)
    return cluster.kubeconfig_with({"token": token})


async def test_an_agent_reads_its_revisions_secret_and_no_other(site):
    secret = resource("Secret", "login", namespace=INSTALL_NAMESPACE, stringData={"key": "s3cret"})
    file = {"path": "/etc/motd", "secret": {"name": "login", "key": "key"}}
    async with site.operator() as fleet:
        first = await site.roll_out_first(fleet, "a")
        await fleet.world.apply(secret, fleet.layer(files=[file]))
        revision = await fleet.rolled_out(past=first)
    assert site.motds() == {"a": "s3cret"}

    async with open_store(site.kubeconfig("a")) as agent:
        assert await agent.get(Key(SECRET, INSTALL_NAMESPACE, revision))
        with pytest.raises(Forbidden):
            await agent.get(Key.of(secret))
        with pytest.raises(Forbidden):
            await agent.list(Selection(SECRET, INSTALL_NAMESPACE))


@pytest.mark.parametrize("login", ["certificate", "pod token"])
async def test_an_agent_writes_only_its_own_hosts_status_and_heartbeat(site, login):
    cluster, hosts = site.cluster, {}
    for name in "ab":
        site.add_node(name)
        hosts[name] = Host.parse(cluster.apply(resource("Host", name, namespace=INSTALL_NAMESPACE)))
    cluster.apply(heartbeat(hosts["b"], time.time()))
    kubeconfig = site.kubeconfig("a") if login == "certificate" else pod_login(cluster, "a")

    async with open_store(kubeconfig) as agent:

        def report(name):
            return agent.write_status(
                host_key(name), {"revision": "x"}, uid=hosts[name].metadata.uid
            )

        await report("a")
        await agent.apply(heartbeat(hosts["a"], time.time()), manager="test")
        operators = envelope(LEASE, INSTALL_NAMESPACE, "nodesmith-operator")
        for refused in (
            report("b"),
            agent.patch(host_key("a"), {"spec": {"desiredRevision": "mine"}}, manager="test"),
            agent.apply(heartbeat(hosts["b"], 0), manager="test"),
            agent.delete(Key(LEASE, INSTALL_NAMESPACE, heartbeat_name("b"))),
            agent.apply(operators, manager="test"),
        ):
            with pytest.raises(Forbidden):
                await refused


async def test_an_agents_token_that_names_no_node_writes_nothing(site):
    host = site.cluster.apply(resource("Host", "a", namespace=INSTALL_NAMESPACE))
    kubeconfig = site.cluster.kubeconfig_for_service_account(INSTALL_NAMESPACE, "nodesmith-agent")
    async with open_store(kubeconfig) as agent:
        with pytest.raises(Forbidden, match="name no node"):
            await agent.write_status(host_key("a"), {}, uid=host["metadata"]["uid"])
