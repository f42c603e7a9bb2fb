"""etcd goes back to a real snapshot under a running operator, agent link and commands."""

import asyncio
import subprocess
from contextlib import ExitStack

import pytest

from nodesmith.agent.link.link import ClusterLink
from nodesmith.agent.link.replica import Replica
from nodesmith.api.conditions import health, input_hash
from nodesmith.api.kinds import CONFIG_MAP, HOST, INSTALL_NAMESPACE, OPERATOR, Key
from nodesmith.runtime.cache import Cache
from nodesmith.runtime.runtime import in_background
from nodesmith.store.protocol import Selection
from tests.explain.commands import run, terminal, write
from tests.harness import NODESMITH, eventually, nodesmith, open_store, resource
from tests.lab.operator import SHORT_LEASE, Operator
from tests.lab.parts import ETCD_SUITE, OLD_ETCD_SUITE
from tests.lab.pki import make_ca

OLD, NEW = (make_ca(name).pem for name in ("Old Root", "New Root"))
UNDONE = "lists what that undid"
LINKED = Key(HOST, "default", "node-a")


def bundle(name, **source):
    return resource("TrustBundle", name, {"sources": [source]})


def ca(pem):
    return resource("ConfigMap", "ca", data={"ca.crt": pem})


@pytest.mark.parametrize("server", ["restarted", "restarted late", "older, and left running"])
async def test_everyone_lists_again_after_a_restore(make_cluster, local_store, tmp_path, server):
    cluster = make_cluster(etcd_suite=OLD_ETCD_SUITE if "older" in server else ETCD_SUITE)
    replica = Replica(local_store, LINKED.name, str(tmp_path / "root"))

    def has_read(name):
        obj = cluster.get("TrustBundle", name)
        live = {"ConfigMap/default/ca": input_hash(cluster.get("ConfigMap", "ca"))}
        return health(obj).state == "Ready" and obj["status"]["inputs"] == live

    async def node_has(policy):
        return ((await replica.host()) or {}).get("spec", {}).get("onDrift") == policy

    async def renewal(*lease):
        before = cluster.get("Lease", *lease)["spec"]
        await eventually(lambda: cluster.get("Lease", *lease)["spec"] != before)

    def declare(pem, policy):
        cluster.apply(ca(pem), resource("Host", LINKED.name, {"onDrift": policy}))

    async with open_store(cluster.kubeconfig) as remote:
        link = ClusterLink(remote, LINKED, replica, interval=1)
        with ExitStack() as stack:
            operator = stack.enter_context(Operator(cluster, flags=[SHORT_LEASE]))
            target = f"--kubeconfig={cluster.kubeconfig}"
            async with in_background(link.run()):
                declare(OLD, "Repair")
                cluster.apply(bundle("corp", configMap={"name": "ca"}))
                await eventually(lambda: has_read("corp"))
                await eventually(lambda: node_has("Repair"))
                snapshot = cluster.snapshot()

                for number in range(300):  # so that the restored history stays behind this one
                    cluster.apply(resource("ConfigMap", "filler", data={"n": str(number)}))
                declare(NEW, "Report")
                cluster.apply(bundle("lost", inline=NEW))
                await eventually(lambda: has_read("corp"))
                await eventually(lambda: node_has("Report"))
                # A restore shows only to one who has seen a Lease that the snapshot lacks.
                await renewal(OPERATOR, INSTALL_NAMESPACE)
                screen = stack.enter_context(terminal("status", "-w", target, NO_COLOR="1"))
                await asyncio.to_thread(screen.read_until, "trustbundle/lost")
                await renewal("agent.node-a")

                restart = server == "restarted"
                await asyncio.to_thread(cluster.restore, snapshot, restart_apiserver=restart)
                if server == "restarted late":
                    await asyncio.to_thread(screen.read_until, UNDONE)
                    await eventually(lambda: UNDONE in operator.child.output())
                    assert "cannot reach" not in operator.child.output()
                    assert "still listing" in operator.get("/readyz")[1]
                    for verb in "why", "wait":  # They list nothing else for one bundle.
                        asked = verb, "trustbundle/corp", target
                        answer = await asyncio.to_thread(nodesmith, *asked, expect=1)
                        assert UNDONE in answer.stderr
                    await asyncio.to_thread(cluster.restart_apiserver)

                await eventually(lambda: node_has("Repair"))
            # A bundle that is made now must be read from the restored ConfigMap.
            files = write(tmp_path / "files", bundle("after", configMap={"name": "ca"}))
            cluster.wait_for(lambda: cluster.get("ConfigMap", "ca")["data"]["ca.crt"] == OLD)
            command = [*NODESMITH, "apply", "-f", files, "--no-wait", target]
            subprocess.run(command, check=True)
            cluster.wait_for(lambda: has_read("after") and has_read("corp"), timeout=60)
            screen.read_until("✓ trustbundle/after")
            frame = screen.text.rpartition("✓ trustbundle/after")[2]
            assert "trustbundle/lost" not in frame


def test_no_command_believes_a_list_that_a_restore_has_undone(make_cluster, tmp_path):
    cluster = make_cluster()
    target = f"--kubeconfig={cluster.kubeconfig}"
    files = write(tmp_path, *(bundle(f"ca-{number}", inline=NEW) for number in range(100)))
    apply = "apply", "-f", files, "--no-wait", target
    snapshot = cluster.snapshot()
    run(*apply)
    cluster.restore(snapshot, restart_apiserver=False)
    cluster.wait_for(lambda: cluster.get("TrustBundle", "ca-0") is None)

    for writes in 0, 200:  # The latter take etcd's version beyond that of the server's cache.
        for number in range(writes):
            cluster.apply(resource("ConfigMap", "filler", data={"n": str(number)}))
        for command in apply, ("get", "trustbundles", target), ("status", target):
            answer = run(*command, expect=1)
            assert f"{UNDONE}; restart every API server" in answer.err and not answer.out

    cluster.restart_apiserver()
    assert "100 created" in run(*apply).err


async def test_a_watch_that_begins_after_a_restore_replays_nothing_that_was_undone(make_cluster):
    cluster = make_cluster(etcd_suite=OLD_ETCD_SUITE)
    snapshot = cluster.snapshot()
    for number in range(300):
        cluster.apply(resource("ConfigMap", "undone", data={"n": str(number)}))
    await asyncio.to_thread(cluster.restore, snapshot, restart_apiserver=False)
    cluster.wait_for(lambda: cluster.get("ConfigMap", "undone") is None)

    async with open_store(cluster.kubeconfig) as store:
        cache = Cache(store, [Selection(CONFIG_MAP, "default")])
        changed = []
        cache.listeners[CONFIG_MAP].append(lambda change: changed.append(change.key.name))
        async with in_background(cache.run()):
            await cache.mirrors[CONFIG_MAP].synced.wait()
            cluster.apply(ca(OLD))
            await eventually(lambda: "ca" in changed)
    assert "undone" not in changed
