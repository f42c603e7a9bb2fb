"""The agent's link to a real API server, with a watch that the test holds back."""

import asyncio

from nodesmith.agent.link.link import ClusterLink
from nodesmith.agent.link.replica import Replica
from nodesmith.api.kinds import Key
from nodesmith.runtime.runtime import in_background
from nodesmith.store.protocol import Changed
from tests.harness import eventually, open_store, resource


async def test_a_late_watch_takes_a_node_back_to_no_earlier_spec(cluster, local_store, monkeypatch):
    events, followed = asyncio.Queue(), []

    async def watch(_):
        while True:
            yield await events.get()

    class Recording(Replica):
        async def follow(self, remote, cluster):
            followed.append(remote["spec"]["desiredRevision"])
            return await super().follow(remote, cluster)

    async with open_store(cluster.kubeconfig) as store:
        monkeypatch.setattr(store, "watch", watch)
        # The revisions are missing, so the link reports that and tries again.
        specs = ({"desiredRevision": name} for name in "abc")
        hosts = [await store.apply(resource("Host", "late", one), manager="test") for one in specs]
        link = ClusterLink(store, Key.of(hosts[0]), Recording(local_store, "late"))
        async with in_background(link.run()):
            for host in hosts:
                events.put_nowait(Changed(host))
                tries = len(followed) + 2
                await eventually(lambda tries=tries: len(followed) >= tries)

    assert followed == sorted(followed) and set(followed) == set("abc")
