"""What every driver must do, and that nothing outside pools/ needs to know which it has.

To add a driver:

1. Add the field that selects it to `NodePoolSpec` in `api/nodepool.py`, and to that model's
   `ONE_OF`.
2. Subclass `Driver` in a new folder under `pools/`. `pools/driver.py` describes each method. What
   `render` returns has an `entry` for the history, from which `recall` must make it again. With
   that and `pending`, the driver gets pins, roll-back and holds. Its `preview` calls
   `choose_revision`, so that `plan` follows a pin too.
3. Add a row to `DRIVERS` in `pools/driver.py`, with the kind of its members and what it watches.
4. Add a stand-in for its machines to this file.

This file is the conformance suite. It runs against every driver, and fails for one that it lacks.
"""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import nodesmith
from nodesmith.api.clusterapi import MACHINE_DEPLOYMENT, TALOS_CONFIG_TEMPLATE
from nodesmith.api.conditions import State, cause_of, health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import HOST, INSTALL_NAMESPACE, RENDERED_CONFIG, Key
from nodesmith.api.nodepool import NodePool, NodePoolSpec
from nodesmith.api.reasons import Reason
from nodesmith.config.revision import load_revision
from nodesmith.formats.duration import parse_time
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.pools.controller import NodePoolController
from nodesmith.pools.driver import DRIVERS, Drivers
from nodesmith.pools.inplace.assignment import AssignmentController
from nodesmith.store.protocol import Selection
from nodesmith.store.reader import LiveReader, Overlay
from tests.harness import eventually, open_store, resource, running
from tests.lab import clusterapi
from tests.lab.cluster import Cluster
from tests.pools.clusterapi import samples
from tests.pools.inplace.fleet import WORKER, Fleet

NAMESPACE = INSTALL_NAMESPACE


class Hosts:
    """Two Hosts, and a stand-in for their agents."""

    machine_kind = "Host"

    def __init__(self, api, world):
        self.fleet = Fleet(world, NAMESPACE)
        self.pool = self.fleet.pool()
        api.apply(*(resource("Host", n, {}, namespace=NAMESPACE, labels=WORKER) for n in "ab"))

    async def work(self):
        for host in await self.fleet.store.list(Selection(HOST, NAMESPACE)):
            await self.fleet.report(host["metadata"]["name"])

    async def fail(self):
        await self.fleet.report("a", fails=True)

    async def running(self):
        """The swappiness that each machine has."""
        reader = LiveReader(self.fleet.store)
        revisions = [host["status"]["revision"] for host in await reader.list_raw(HOST)]
        configs = [await load_revision(reader, NAMESPACE, name) for name in revisions]
        return [config.sysctls["vm.swappiness"] for config in configs]


class Machines:
    """Two Machines, and a stand-in for Cluster API."""

    machine_kind = "Machine"

    def __init__(self, api, world):
        self.capi = clusterapi.ClusterApi(api, NAMESPACE, "v1beta1")
        self.capi.create_cluster("demo")
        api.apply(samples.join_secret(namespace=NAMESPACE))
        self.pool = samples.pool("workers", NAMESPACE)

    async def work(self):
        self.capi.stage = "joined"
        self.capi.step()

    async def fail(self):
        self.capi.stage = "created"
        self.capi.step()

    async def running(self):
        texts = (config["spec"]["data"] for config in self.capi.api.list("TalosConfig", NAMESPACE))
        return [
            samples.documents(text)[""]["machine"]["sysctls"]["vm.swappiness"] for text in texts
        ]


STAND_INS = {"hosts": Hosts, "talos": Machines}


class Rollout:
    def __init__(self, world, machines):
        self.world, self.machines, self.pool = world, machines, machines.pool
        self.key = Key.of(self.pool)

    def layer(self, value):
        return samples.layer(namespace=NAMESPACE, sysctls={"vm.swappiness": value})

    def with_settings(self, **rollout):
        return merge_patch(self.pool, {"spec": {"rollout": rollout}})

    async def finished(self, past=None):
        async def ready():
            await self.machines.work()
            pool = await self.world.store.get(self.key)
            assert health(pool).state is State.READY and pool["status"]["revision"] != past
            return pool["status"]

        return await eventually(ready)

    async def reaches(self, reason):
        async def reached():
            await self.machines.work()
            pool = await self.world.store.get(self.key)
            assert health(pool).reason == reason
            return pool

        return await eventually(reached)

    async def revisions(self):
        found = await self.world.store.list(Selection(RENDERED_CONFIG, NAMESPACE))
        return {obj["metadata"]["name"] for obj in found}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("drivers"), crds=crds()) as cluster:
        clusterapi.install(cluster, "v1beta1")
        cluster.create_namespace(NAMESPACE)
        yield cluster


@pytest.fixture(params=DRIVERS)
async def rollout(request, api):
    """A pool of two machines, Ready on its first revision."""
    controller = NodePoolController(NAMESPACE)
    controller.settle = 0.0
    async with (
        open_store(api.kubeconfig) as store,
        running(store, [controller, AssignmentController()]) as world,
    ):
        rollout = Rollout(world, STAND_INS[request.param](api, world))
        await world.apply(rollout.layer("1"), rollout.pool)
        rollout.first = (await rollout.finished())["revision"]
        yield rollout
    api.wipe()


def test_every_kind_of_pool_has_a_driver_and_a_stand_in_here():
    shared = {"rollout", "deletion_policy"}
    assert NodePoolSpec.model_fields.keys() - shared == DRIVERS.keys() == STAND_INS.keys()


async def test_a_change_goes_out_as_previewed_and_the_old_revision_goes(rollout):
    world, edit = rollout.world, rollout.layer("2")
    before = LiveReader(world.store)
    pool = NodePool.parse(await world.store.get(rollout.key))
    driver = Drivers(cluster=True).of(pool)
    idle = (await driver.preview(before, pool, before, pool)).machines
    preview = await driver.preview(before, pool, Overlay([edit], before), pool)
    assert (len(idle.hosts), idle.replaced) == (0, 0)
    assert len(preview.machines.hosts) + preview.machines.replaced == 2

    await world.apply(edit)
    await world.waiting(rollout.pool, Reason.ROLLING_OUT)
    status = await rollout.finished(past=rollout.first)

    assert status["revision"] == preview.revision and "cause" not in status
    assert [status[count] for count in ("wanted", "updated", "ready")] == [2, 2, 2]

    async def pruned():
        assert await rollout.revisions() == {preview.revision}

    await eventually(pruned)
    after, pool = LiveReader(world.store), NodePool.parse(await world.store.get(rollout.key))
    assert [m.revision for m in await driver.evidence(after, pool)] == [preview.revision] * 2
    members = await driver.member_keys(after, pool)
    assert members and all([await after.get_raw(key) for key in members])


async def test_a_pause_holds_a_change_back_until_it_is_lifted(rollout):
    paused = rollout.with_settings(paused=True)
    await rollout.world.apply(paused)
    await rollout.world.ready(paused)
    await rollout.world.apply(rollout.layer("2"))
    await rollout.world.stalled(paused, Reason.PAUSED)
    await rollout.machines.work()
    await rollout.world.idle()
    pool = await rollout.world.stalled(paused, Reason.PAUSED)
    assert pool["status"]["updated"] == 0 and "spec.rollout.paused" in cause_of(pool).fix

    await rollout.world.apply(rollout.pool)
    assert (await rollout.finished(past=rollout.first))["updated"] == 2


async def test_a_machine_that_fails_is_the_subject_of_the_pool_s_cause(rollout):
    impatient = rollout.with_settings(progressDeadline="1s")
    await rollout.world.apply(rollout.layer("2"), impatient)

    async def blamed():
        await rollout.machines.fail()
        cause = cause_of(await rollout.world.store.get(rollout.key))
        assert cause and not cause.waiting and cause.subject
        assert cause.subject.kind.name == rollout.machines.machine_kind
        assert cause.reason in (Reason.APPLY_FAILED, Reason.BOOTSTRAP_FAILED)

    await eventually(blamed)


async def test_a_change_that_cannot_be_rendered_touches_nothing(rollout):
    await rollout.world.idle()
    broken = samples.layer(namespace=NAMESPACE, trust={"system": ["absent"]})
    await rollout.world.apply(broken)
    pool = await rollout.world.stalled(rollout.pool, Reason.INPUT_MISSING)

    assert pool["status"]["revision"] == rollout.first and cause_of(pool).fix
    assert await rollout.revisions() == {rollout.first}


async def test_a_pool_that_changes_its_driver_deletes_nothing_that_its_machines_use(rollout, api):
    world, had_hosts = rollout.world, isinstance(rollout.machines, Hosts)
    used = RENDERED_CONFIG if had_hosts else TALOS_CONFIG_TEMPLATE
    before = set(map(Key.of, await world.store.list(Selection(used, NAMESPACE))))
    rollout.machines = (Machines if had_hosts else Hosts)(api, world)

    await world.apply(rollout.machines.pool)
    await rollout.finished(past=rollout.first)
    await world.idle()

    assert before and before <= set(map(Key.of, await world.store.list(Selection(used, NAMESPACE))))


@pytest.mark.parametrize("rollout", ["talos"], indirect=True)
async def test_a_host_never_gets_a_revision_that_its_pool_made_for_talos(rollout, api):
    world, hosts = rollout.world, Hosts(api, rollout.world)

    await world.apply(merge_patch(hosts.pool, {"spec": {"rollout": {"paused": True}}}))
    await world.stalled(rollout.key)
    await world.idle()

    assert rollout.first not in str(await world.store.list(Selection(HOST, NAMESPACE)))


@pytest.mark.parametrize("rollout", ["talos"], indirect=True)
async def test_a_pool_whose_spec_is_invalid_still_takes_its_machines_with_it(rollout):
    world = rollout.world
    await world.apply(merge_patch(rollout.pool, {"spec": {"deletionPolicy": "Delete"}}))
    await rollout.finished()
    unparsable = {"spec": {"talos": {"machine": {"disk": "20"}}}}
    await world.store.patch(rollout.key, unparsable, manager="test")
    await world.stalled(rollout.key, Reason.INVALID_CONFIG)

    await world.store.delete(rollout.key)

    async def gone():
        assert await world.store.get(rollout.key) is None

    await eventually(gone)
    assert await world.store.list(Selection(MACHINE_DEPLOYMENT, NAMESPACE)) == []


async def test_a_kept_revision_goes_out_again_as_previewed_until_the_limit_drops_it(rollout):
    world, keeping = rollout.world, rollout.with_settings(historyLimit=1)
    await world.apply(keeping, rollout.layer("2"))
    second = (await rollout.finished(past=rollout.first))["revision"]
    await world.apply(rollout.layer("3"))
    status = await rollout.finished(past=second)
    assert [kept["revision"] for kept in status["history"]] == [status["revision"], second]
    assert await rollout.revisions() == {status["revision"], second}

    pinned, before = rollout.with_settings(historyLimit=1, pin=second), LiveReader(world.store)
    after = Overlay([pinned], before)
    live, pool = [await side.get(NodePool, NAMESPACE, "workers") for side in (before, after)]
    preview = await Drivers(cluster=True).of(pool).preview(before, live, after, pool)
    assert preview.revision == second
    assert len(preview.machines.hosts) + preview.machines.replaced == 2

    await world.apply(pinned)
    assert "rollout resume" in cause_of(await rollout.reaches(Reason.PINNED)).fix
    assert await rollout.machines.running() == ["2", "2"]
    await world.apply(keeping)
    await rollout.finished(past=second)
    assert await rollout.machines.running() == ["3", "3"]


@pytest.mark.parametrize("history", ["kept", "none, as release 0.1.0 left it"])
async def test_a_failure_goes_back_to_the_last_good_revision(rollout, api, history):
    if history != "kept":
        await rollout.world.idle()
        forgotten = {"history": None, "lastGoodRevision": None}
        api.patch_status("NodePool", "workers", NAMESPACE, forgotten)
    careful = rollout.with_settings(progressDeadline="2s", onFailure="RollBack")
    await rollout.world.apply(careful, rollout.layer("2"))

    async def given_up():
        await rollout.machines.fail()
        assert "rolledBack" in (await rollout.world.store.get(rollout.key))["status"]

    await eventually(given_up)
    pool = await rollout.reaches(Reason.ROLLED_BACK)
    assert health(pool).state is State.STALLED and pool["status"]["revision"] == rollout.first
    assert cause_of(pool).subject.kind.name == rollout.machines.machine_kind
    was_late = rollout.machines.machine_kind == "Machine"
    assert ("spec.rollout.progressDeadline" in cause_of(pool).seen) == was_late
    assert await rollout.machines.running() == ["1", "1"]


async def test_a_revision_is_neither_ready_nor_good_before_its_soak_ends(rollout):
    await rollout.world.apply(rollout.with_settings(soak="1h"), rollout.layer("2"))
    status = (await rollout.reaches(Reason.SOAKING))["status"]
    assert parse_time(status["waitingUntil"]) == parse_time(status["soak"]["since"]) + 3600
    assert status["lastGoodRevision"] == rollout.first

    await rollout.world.apply(rollout.with_settings(soak="1ms"))
    status = await rollout.finished(past=rollout.first)
    assert status["lastGoodRevision"] == status["revision"]


async def test_a_layer_for_one_machine_reaches_only_that_one_or_is_refused(rollout):
    own = samples.layer("20-own", NAMESPACE, hosts=["b"], sysctls={"vm.swappiness": "2"})
    await rollout.world.apply(own)
    if rollout.machines.machine_kind == "Host":
        await rollout.finished(past=rollout.first)
        assert await rollout.machines.running() == ["1", "2"]
    else:
        pool = await rollout.world.stalled(rollout.pool, Reason.INVALID_CONFIG)
        assert "machineconfig/20-own sets spec.hosts" in cause_of(pool).seen


def test_the_controller_imports_no_driver_and_no_http_client_until_a_pool_needs_one():
    script = (
        "import sys; from nodesmith.pools.controllers import local_controllers; "
        "local_controllers(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    drivers = [entry.path.partition(":")[0] for entry in DRIVERS.values()]
    heavy = {*drivers, "nodesmith.store.kube.client", "nodesmith.config.talos.render"}
    assert "nodesmith.pools.controller" in loaded and heavy.isdisjoint(loaded)


def looks_at_the_kind_of_pool(node):
    """`pool.spec.talos`, `spec["hosts"]`, `spec.get("talos")`, `"talos" in spec`, or an import."""
    match node:
        case ast.ImportFrom(module=str(module)):
            folders = tuple(entry.path.rpartition(".")[0] for entry in DRIVERS.values())
            return module.startswith(folders) and not module.endswith(".drain_forecast")
        case ast.Attribute(value=ast.Attribute(attr="spec", value=owner), attr=field):
            # An image has a `talos` field too.
            return field in DRIVERS and "golden" not in ast.unparse(owner)
        case (
            ast.Subscript(value=owner, slice=ast.Constant(value=field))
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(field), *_])
            | ast.Compare(left=ast.Constant(value=field), comparators=[owner])
        ):
            return field in DRIVERS and "spec" in ast.unparse(owner)
    return False


@pytest.mark.parametrize(
    "code",
    [
        "pool.spec.talos",
        "obj['spec'].get('hosts')",
        "spec['talos']",
        "'talos' in spec",
        "from nodesmith.pools.clusterapi.render import render_pool",
    ],
)
def test_each_way_to_look_at_the_kind_of_pool_is_noticed(code):
    assert any(map(looks_at_the_kind_of_pool, ast.walk(ast.parse(code))))


def test_nothing_outside_pools_looks_at_the_kind_of_pool():
    root = Path(nodesmith.__file__).parent
    found = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        if not path.is_relative_to(root / "pools") and path != root / "api/nodepool.py"
        for node in ast.walk(ast.parse(path.read_text()))
        if looks_at_the_kind_of_pool(node)
    ]
    assert found == []
