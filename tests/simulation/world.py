"""What all scenes share: processes that can be stopped, the user's steps, and the promises."""

import asyncio
import math
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

from nodesmith.api.conditions import State, full_name, health, input_hash, input_key, inputs
from nodesmith.api.kinds import INSTALL_NAMESPACE, READY_KINDS, Key
from nodesmith.api.reasons import Reason
from nodesmith.images.pruning import find_unused, remove_unused
from nodesmith.pools.unused import prune_orphaned_revisions
from nodesmith.runtime.runtime import Runtime
from nodesmith.store.protocol import StoreError
from nodesmith.store.reader import LiveReader
from tests.harness import check_conditions
from tests.simulation.connection import LONGEST_LAG, Connection, Weather
from tests.simulation.server import Server, at_once

NAMESPACE = INSTALL_NAMESPACE
READY_IS_TRUE = "never Ready while reality differs"
BUDGET_HOLDS = "never more is disrupted at once than the budget allows"
USED_IS_KEPT = "nothing in use is deleted"
DATA_IS_KEPT = "no disk's data is lost"
CONVERGES = "all converges once the faults stop"
KEEPS_TO_WINDOWS = "nothing disruptive begins outside a window"
STAGES_KEEP_ORDER = "no later stage moves before an earlier one has soaked"
CANARIES_GO_FIRST = "the rest never follow, and no pool is Ready, before the canaries have soaked"
WAITING_IS_FREE = "waiting costs no writes"
STAYS_SOUND = "no controller crashes or breaks the conventions of status"

# Layers and catalogs only sum up other objects' status, so they follow it a moment later.
_ALWAYS_TRUE = ("TrustBundle", "GoldenImage", "Disk", "NodePool", "Host")
_STEPS = 9
# Seconds, in which an outside change must show, and in which all must be Ready at the end.
_TO_NOTICE, _TO_CONVERGE = 150, 1200
_CATCH_UP = 2 * LONGEST_LAG
_LAST_LOOK = 2.2  # four slow reads and the deletion


class Broken(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def step(weight):
    """Marks a method as something that can happen. It returns what it did, or None."""

    def mark(method):
        method.weight = weight
        return method

    return mark


class Process:
    """Runs `main(connection)`, and again some time after each `kill`."""

    def __init__(self, world, name, main):
        self.name, self.up, self._world, self._main = name, False, world, main
        self._writes_left, self._downtime, self._life = None, 0, None
        self.started = 0.0
        self.task = asyncio.create_task(self._supervise())

    def kill(self, after_writes, downtime):
        self._writes_left, self._downtime = after_writes + 1, downtime
        self.count_write()

    def spare(self):
        self._writes_left = None

    def count_write(self):
        if self._writes_left is not None:
            self._writes_left -= 1
            if not self._writes_left and self.up:
                self.up = False
                self._life.cancel()

    async def _supervise(self):
        while True:
            connection = Connection(self._world.server, self._world)
            connection.after_write = self.count_write
            self._life, self.up = asyncio.create_task(self._main(connection)), True
            self.started = self._world.loop.time()
            try:
                await asyncio.wait([self._life])
            finally:
                if self.up:
                    self.up = False
                    self._life.cancel()
                await asyncio.wait([self._life])
            if not self._life.cancelled():
                self._world.fail(STAYS_SOUND, f"{self.name} ended: {self._life.exception()!r}")
            await asyncio.sleep(self._downtime)


class World:
    """A scene adds its steps, and fills in the methods that are empty here."""

    cluster = False
    pauses = (0, 0.1, 0.5, 1.2, 2, 4)  # seconds after a step

    def __init__(self, chance, directory, *, verbose=False):
        self.chance, self.directory, self.verbose = chance, directory, verbose
        self.loop = asyncio.get_running_loop()
        self.server = Server(directory / "absent", cluster=self.cluster)
        self.server.listeners[None].append(self._on_write)
        self.weather, self.tally, self.log = Weather(), Counter(), []
        self.request_failed_at = -math.inf
        self.processes, self.tasks, self.broken = [], [], None
        # What changed behind nodesmith's back since the last rest, so that it may not know yet.
        self.unseen = set()
        self._history, self._looked_at = defaultdict(list), None
        self._last_write, self._born, self.pruning_since = 0.0, {}, math.inf

    @asynccontextmanager
    async def running(self):
        try:
            self.begin()
            yield
        finally:
            tasks = [*self.tasks, *(process.task for process in self.processes)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self.server.close()

    async def play(self):
        steps = [getattr(self, name) for name in dir(type(self))]
        steps = [one for one in steps if hasattr(one, "weight")]
        await self.warm_up()
        self.note(self.change_weather())
        for chosen in self.chance.choices(steps, [one.weight for one in steps], k=_STEPS):
            did = chosen()
            if did := await did if asyncio.iscoroutine(did) else did:
                self.tally[chosen.__name__] += 1
                self.note(did)
                await self._pause(self.chance.choice(self.pauses) * self._jitter())
        await self._converge()

    async def warm_up(self):
        await self._pause(self.chance.choice([0, 3, 6, 6]))

    def note(self, text):
        self.log.append(f"{self.loop.time():8.2f}  {text}")

    def fail(self, promise, detail):
        """Checks run inside the product's calls, where an exception would be taken for its own."""
        if self.broken is None:
            self.broken = Broken(promise, detail)
            self.note(f"BROKEN: {self.broken}")

    def start(self, name, main):
        self.processes.append(Process(self, name, main))

    def runtime(self, store, controllers):
        return Runtime(store, controllers, clock=self.loop.wall_time, observers=[self._on_pass])

    def get(self, kind, name, namespace=NAMESPACE):
        return self.server.objects[kind].get((namespace, name))

    def look(self, read, path):
        """Reads again only if the disk may have changed, as the checks follow every write."""
        if self._looked_at != self.loop.disk_changes:
            self._looked_at, self._found = self.loop.disk_changes, {}
        if path not in self._found:
            self._found[path] = read(path)
        return self._found[path]

    def apply(self, *objects):
        at_once(self.server.apply_all(objects, manager="user"))

    def edit(self, obj):
        """An apply that `revert` can take back."""
        self._history[Key.of(obj)].append(obj)
        self._history[Key.of(obj)] = self._history.pop(Key.of(obj))
        self.apply(obj)

    def delete(self, kind, name, namespace=NAMESPACE):
        if obj := self.get(kind, name, namespace):
            at_once(self.server.delete(Key.of(obj)))
            return f"delete {Key.of(obj)}"
        return None

    @step(3)
    def revert(self):
        for key, versions in reversed(self._history.items()):
            if len(versions) > 1:
                self.edit(versions[-2])
                return f"revert {key}"
        return None

    @step(2)
    def restart(self):
        process = self.chance.choice([self.processes[0], self.chance.choice(self.processes)])
        writes = self.chance.choice([0, 1, 1, 2, 3, 5])
        (downtime,) = self.chance.choices([0, 2, 90], [20, 10, 1])
        process.kill(writes, downtime)
        return f"stop {process.name} after {writes} more writes, for {downtime}s"

    @step(1)
    def change_weather(self):
        odds = {name: self.chance.choice([0, 0.03, 0.15]) for name in vars(Weather())}
        self.weather = Weather(**{**odds, "lag": self.chance.choice([0, 0.2, 0.6])})
        return f"store faults: {self.weather}"

    @step(1.5)
    async def prune(self):
        store = Connection(self.server, self)
        reader, backend = LiveReader(store), self.backend()
        self.pruning_since = self.loop.time()
        try:
            goldens = await find_unused(reader, backend, None, {}) if backend else []
            for unused in goldens:
                await remove_unused(store, backend, unused)
            revisions = [key async for key in prune_orphaned_revisions(store, None)]
        except StoreError as error:
            return f"prune, which fails: {error}"
        finally:
            self.pruning_since = math.inf
        return f"prune {[*map(str, goldens), *map(str, revisions)]}"

    @step(0.7)
    async def rest(self):
        """Given calm, even what changed behind its back must show in status."""
        weather = await self._calm()
        await self._until(READY_IS_TRUE, lambda: self._lies(at_rest=True), _TO_NOTICE)
        self.unseen.clear()
        self.rested()
        self.weather = weather
        return "rest"

    def begin(self):
        """Declares the first objects, and starts the processes."""

    def heal(self):
        """Removes each cause of failure. It is repeated, as a GitOps tool would repeat it."""

    def differences(self, obj, at_rest):
        """How reality differs from what a Ready object declares, if it does."""

    def leftovers(self):
        """What should be gone, or there, once all has converged."""

    def backend(self):
        """Where `prune` looks for goldens."""

    def rested(self):
        """Each process has now seen every edit."""

    def check(self):
        """Promises that hold at every moment, beside those checked as objects are written."""

    def was_in_sight(self, user):
        """Nothing can stop a user from appearing between the last look and a deletion."""
        looked = min(self.loop.time() - _LAST_LOOK, self.pruning_since)
        return self._born[user["metadata"]["uid"]] < looked

    def claims_ready(self, obj):
        """As `nodesmith wait` judges it: Ready, on the present spec and the present inputs."""
        if health(obj).state is not State.READY or "deletionTimestamp" in obj["metadata"]:
            return False
        seen = inputs(obj)
        layers = self.server.all("MachineConfig") if obj["kind"] == "NodePool" else ()
        return all(full_name(Key.of(layer)) in seen for layer in layers) and all(
            input_hash(self.get(key.kind.name, key.name, key.namespace)) == recorded
            for name, recorded in seen.items()
            if (key := input_key(name))
        )

    def _lies(self, *, at_rest):
        for kind in READY_KINDS:
            if at_rest or kind.name in _ALWAYS_TRUE:
                for obj in self.server.all(kind.name):
                    if self.claims_ready(obj) and (found := self.differences(obj, at_rest)):
                        return f"{Key.of(obj)} is Ready ({health(obj).message}), but {found}"
        return None

    def _unsettled(self):
        self.heal()
        for obj in (obj for kind in READY_KINDS for obj in self.server.all(kind.name)):
            if not self.claims_ready(obj):
                return f"{Key.of(obj)} is {tuple(map(str, health(obj)))}"
        busy = self.loop.time() - self._last_write < 2
        return self._lies(at_rest=True) or self.leftovers() or (busy and "the writes never end")

    async def _calm(self):
        weather, self.weather = self.weather, Weather()
        for process in self.processes:
            process.spare()
        while not all(process.up for process in self.processes):
            await self._pause(1)
        await self._pause(_CATCH_UP if weather != self.weather else 1)
        return weather

    async def _converge(self):
        self.note("the faults stop, and the user mends what is left")
        await self._calm()
        await self._until(CONVERGES, self._unsettled, _TO_CONVERGE)

    async def _until(self, promise, complaint, seconds):
        deadline = self.loop.time() + seconds
        while found := complaint():
            if self.loop.time() > deadline:
                self.fail(promise, f"after {seconds}s, {found}")
            await self._pause(2)

    async def _pause(self, seconds):
        self.loop.disk_changes += 1
        await asyncio.sleep(seconds)
        self.loop.disk_changes += 1
        self._check_all()
        if self.broken:
            raise self.broken

    def _jitter(self):
        return self.chance.uniform(0.7, 1.3)

    def _check_all(self):
        self.check()
        if lie := self._lies(at_rest=False):
            self.fail(READY_IS_TRUE, lie)

    def _on_write(self, old, new):
        obj = new or old
        if obj["kind"] == "Lease":
            return
        self.tally["writes"] += 1
        self._last_write = self.loop.time()
        self._born.setdefault(obj["metadata"]["uid"], self._last_write)
        if self.verbose:
            self.note(f"    {_describe(old, new)}")
        if obj["kind"] in _ALWAYS_TRUE:
            self._check_all()

    def _on_pass(self, report):
        self.tally["passes"] += 1
        if report.error and not isinstance(report.error, StoreError):
            self.fail(STAYS_SOUND, f"{report.controller} on {report.key}: {report.error!r}")
        if report.after is not report.before:
            try:
                check_conditions(report.after)
            except AssertionError as error:
                self.fail(STAYS_SOUND, f"{report.key}: {error}")
        if report.after and health(report.after).reason == Reason.INTERNAL_ERROR:
            self.fail(STAYS_SOUND, f"{report.key}: {health(report.after).message}")


def _describe(old, new):
    if not (old and new):
        return f"{Key.of(old or new)} {'created' if new else 'deleted'}"
    if old.get("status") != new.get("status"):
        status = new["status"]
        told = health(new) if "observedGeneration" in status else [status.get("phase")]
        return f"{Key.of(new)} status: {' '.join(map(str, told))[:170]}"
    told = f"{new.get('spec')} {new['metadata'].get('annotations', '')}"
    return f"{Key.of(new)} edited: {told[:330]}"
