"""Host pools in several namespaces under the real pool controllers, on the simulation's clock.

A stand-in answers for each host's agent, five seconds after the host is given a revision.
"""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack
from types import SimpleNamespace

from nodesmith.api.conditions import health
from nodesmith.api.kinds import INSTALL_NAMESPACE, Key
from nodesmith.pools.controllers import local_controllers
from tests.harness import resource, running
from tests.pools.inplace.fleet import Fleet
from tests.simulation.clock import virtual_time
from tests.simulation.connection import Connection, Weather
from tests.simulation.server import Server, at_once

HOUR = 3600


def policy(*stages, name="fleet", namespace=INSTALL_NAMESPACE, namespaces=("*",)):
    spec = {"stages": list(stages), "namespaces": list(namespaces)}
    return resource("RolloutPolicy", name, spec, namespace=namespace)


def stage(name, **fields):
    return {"name": name, "poolSelector": {"matchLabels": {"env": name}}, **fields}


def layer(text, name="base", namespace=INSTALL_NAMESPACE, pools=("*",), **file):
    source = {"content": text} if text else {}
    spec = {"pools": list(pools), "files": [{"path": f"/etc/{name}", **source, **file}]}
    reach = {"namespaces": ["*"]} if namespace == INSTALL_NAMESPACE else {}
    return resource("MachineConfig", name, spec | reach, namespace=namespace)


def pool(name, env, namespace=None, **rollout):
    spec = {"hosts": {"selector": {"matchLabels": {"pool": name}}}, "rollout": rollout}
    return resource("NodePool", name, spec, namespace=namespace or name, labels={"env": env})


class Estate:
    def __init__(self, chance, directory):
        self.chance, self.weather, self.tally = chance, Weather(), Counter()
        self.loop = asyncio.get_running_loop()
        self.server = Server(directory / "absent", cluster=False)
        self.server.listeners["Host"].append(self._on_host)
        self.failing = set()  # pools whose hosts fail each change
        self.dead = set()  # hosts that report no more
        self.given, self.applied = [], []  # when, and in which pool, a host got or had a revision
        self._operator = AsyncExitStack()

    @property
    def now(self):
        return self.loop.wall_time()

    async def restart(self):
        await self.stop()
        operator = running(
            Connection(self.server, self), local_controllers(), clock=self.loop.wall_time
        )
        self.world = await self._operator.enter_async_context(operator)

    async def stop(self):
        await self._operator.aclose()

    async def apply(self, *objects, wait=60):
        await self.server.apply_all(objects, manager="user")
        await asyncio.sleep(wait)

    async def delete(self, obj, wait=60):
        await self.server.delete(Key.of(obj))
        await asyncio.sleep(wait)

    async def found(self, *objects, hosts=2):
        """Rolls the first revision out to new pools, and lets it soak."""
        members = [
            resource("Host", f"{name}-{n}", {}, namespace=namespace, labels={"pool": name})
            for kind, namespace, name in map(Key.of, objects)
            for n in range(hosts if kind.name == "NodePool" else 0)
        ]
        await self.apply(*members, layer("one"), *objects, wait=2 * HOUR)
        assert {health(obj).state for obj in self.server.all("NodePool")} == {"Ready"}
        self.given.clear()
        self.applied.clear()

    def get(self, name, kind="NodePool"):
        return next(obj for obj in self.server.all(kind) if obj["metadata"]["name"] == name)

    def says(self, name, kind="NodePool"):
        return health(self.get(name, kind))

    def policy_says(self, name="fleet"):
        return self.says(name, "RolloutPolicy")

    @property
    def changed(self):
        return {name for _, name in self.given}

    def began(self, name):
        return min(moment for moment, each in self.given if each == name)

    def ended(self, name):
        return max(moment for moment, each in self.applied if each == name)

    def _on_host(self, old, new):
        if new and (not old or old["metadata"]["generation"] != new["metadata"]["generation"]):
            name = new["metadata"]["labels"]["pool"]
            if old and old["spec"].get("desiredRevision") != new["spec"].get("desiredRevision"):
                self.given.append((self.now, name))
            self.loop.call_later(5, self._report, Key.of(new), name)

    def _report(self, host, name):
        if host.name in self.dead:
            return
        fleet = Fleet(SimpleNamespace(store=self.server), host.namespace)
        at_once(fleet.report(host.name, fails=name in self.failing))
        self.applied.append((self.now, name))


def simulated(test):
    """Makes a test of `test(estate)`."""

    def run(tmp_path, seed):
        async def main():
            estate = Estate(chance, tmp_path)
            with estate.server:
                await estate.restart()
                try:
                    await test(estate)
                finally:
                    await estate.stop()

        chance = random.Random(seed)
        with virtual_time(chance) as loop:
            loop.run_until_complete(main())

    run.__name__ = test.__name__
    return run
