"""Talos pools on a real API server, with each generation of the upstream CRDs."""

import asyncio
import itertools
import json
import time
from contextlib import asynccontextmanager

import pytest

from nodesmith.api.clusterapi import MachineDeployment
from nodesmith.api.conditions import State, health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Reason
from nodesmith.config.talos.talosctl import Talosctl
from nodesmith.images import controllers as images
from nodesmith.images.pruning import find_unused
from nodesmith.pools.clusterapi import driver
from nodesmith.pools.clusterapi.change import predict_change
from nodesmith.pools.clusterapi.diagnosis import diagnose_fleet
from nodesmith.pools.clusterapi.fleet import read_fleet
from nodesmith.pools.clusterapi.machines import DiagnosisOptions
from nodesmith.pools.clusterapi.render import render_pool
from nodesmith.pools.clusterapi.target import DeploymentTarget
from nodesmith.pools.controller import NodePoolController
from nodesmith.store.reader import LiveReader, Overlay
from tests.harness import eventually, open_store, resource, running
from tests.lab import clusterapi, parts
from tests.lab.cdi import Cdi, install_cdi
from tests.lab.cluster import Cluster
from tests.lab.operator import Operator
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import ca_pem, documents

_numbers = itertools.count(1)
both_generations = pytest.mark.parametrize("generation", clusterapi.GENERATIONS, indirect=True)


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    started = {}

    def get(generation):
        if generation not in started:
            cluster = started[generation] = Cluster(tmp_path_factory.mktemp("capi"), crds=crds())
            cluster.__enter__()
            clusterapi.install(cluster, generation)
            install_cdi(cluster)
        return started[generation]

    yield get
    for cluster in started.values():
        cluster.stop()


@pytest.fixture
def generation(request):
    return getattr(request, "param", "v1beta1")


@pytest.fixture
def lab(clusters, generation):
    lab = Lab(clusters(generation), generation)
    yield lab
    lab.api.wipe()


class Lab:
    """One tenant's namespace, with a Cluster named demo and its join Secret."""

    def __init__(self, api, generation):
        self.api = api
        self.ns = api.create_namespace(f"tenant-{next(_numbers)}")
        self.capi = clusterapi.ClusterApi(api, self.ns, generation)
        self.capi.create_cluster("demo")
        api.apply(samples.join_secret(namespace=self.ns))

    def pool(self, name="md0", **fields):
        return samples.pool(name, self.ns, **fields)

    def layer(self, **spec):
        return samples.layer(namespace=self.ns, **spec)

    def get(self, kind, name="demo-md0"):
        return self.api.get(kind, name, self.ns)

    def names(self, kind):
        return {obj["metadata"]["name"] for obj in self.api.list(kind, self.ns)}

    def references(self, name="demo-md0"):
        deployment = self.get("MachineDeployment", name)
        assert deployment
        spec = deployment["spec"]["template"]["spec"]
        return spec["bootstrap"]["configRef"]["name"], spec["infrastructureRef"]["name"]

    @asynccontextmanager
    async def running(self, *others, talosctl=None, **options):
        controller = NodePoolController(INSTALL_NAMESPACE)
        if talosctl:
            controller.drivers.of(NodePool.parse(self.pool())).talosctl = talosctl
        controller.settle = 0.0
        async with open_store(self.api.kubeconfig) as store:
            controllers = [controller, *(one for make in others for one in make(store.client, "x"))]
            async with running(store, controllers, **options) as world:
                yield world

    async def roll_out(self, world, pool):
        """Applies a pool, and lets Cluster API finish. Returns the pool's status."""
        await world.apply(pool)
        await world.waiting(pool, Reason.ROLLING_OUT)
        await world.idle()  # the pool says so before it touches its deployment
        await asyncio.to_thread(self.capi.settle)
        return (await world.ready(pool))["status"]


@both_generations
def test_the_operator_rolls_each_real_change_and_nothing_else(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(parts.program("talosctl").parent), prepend=":")
    api, ns = lab.api, lab.ns

    def ca(pem):
        return resource("ConfigMap", "ca", namespace=ns, data={"ca.crt": pem})

    def status():
        return lab.get("NodePool", "md0")["status"]

    def rolled_to(text, before=None):
        """Every machine has a config with this text, from a template that is new."""
        api.wait_for(lambda: status()["configTemplate"] != before, "a new template")
        api.wait_for(lambda: health(lab.get("NodePool", "md0")).state is State.READY, "Ready")
        configs = api.list("TalosConfig", ns)
        assert [text in config["spec"]["data"] for config in configs] == [True, True]
        assert lab.references()[0] == status()["configTemplate"]
        return status()["configTemplate"]

    sources = {"sources": [{"configMap": {"name": "ca"}}]}
    with Operator(api) as operator, lab.capi.running():
        api.apply(ca(ca_pem("A")), resource("TrustBundle", "corp", sources, namespace=ns))
        api.apply(lab.layer(trust={"system": ["corp"]}, searchDomains=["old.example"]), lab.pool())
        name, machine_template = rolled_to("old.example"), lab.references()[1]
        api.apply(lab.layer(trust={"system": ["corp"]}, searchDomains=["new.example"]))
        name = rolled_to("new.example", name)
        api.apply(ca(ca_pem("B")))
        name = rolled_to(ca_pem("B").splitlines()[-2], name)
        api.apply(samples.join_secret(samples.worker_config(token="rotate.0000000000000001"), ns))
        name = rolled_to("rotate.0000000000000001", name)

        inputs = status()["inputs"]
        api.apply(ca(ca_pem("B").replace("\n", "\r\n")))
        api.wait_for(lambda: status()["inputs"] != inputs, "the re-saved CA to be seen")
        assert lab.references() == (name, machine_template)
        assert status()["validatedBy"] == ["nodesmith", "talosctl"]
        assert [status()[count] for count in ("wanted", "updated", "ready")] == [2, 2, 2]

        kept = 2 if lab.capi.generation == "v1beta1" else 1
        api.wait_for(lambda: len(lab.names("TalosConfigTemplate")) == kept, "old templates to go")
        public = [api.list(kind, ns) for kind in ("NodePool", "RenderedConfig", "Event")]
        shown = json.dumps(public) + operator.child.output()
        assert not [secret for secret in (*samples.SECRETS, "rotate.0") if secret in shown]
        codes = {
            event["responseStatus"]["code"]
            for event in api.requests(operator.user)
            if event["verb"] in ("create", "patch", "update") and "objectRef" in event
        }
        assert codes <= {200, 201}


@both_generations
async def test_a_restart_writes_nothing_and_render_prints_what_is_live(lab):
    machine = {"cpu": 2, "memory": "4Gi", "roles": ["ingress"], "gpus": [{"name": "nvidia.com/A2"}]}
    image = {"imageFactoryURL": samples.FACTORY, "version": "v1.12.6", "trustBundle": "corp"}
    pool = lab.pool(machine=machine, osImage={"factory": image}, join={"generate": {}})
    lab.api.delete("KamajiControlPlane", "demo", lab.ns)
    async with lab.running() as world:
        await world.apply(samples.bundle(namespace=lab.ns))
        await lab.roll_out(world, pool)
        await world.idle()
    async with lab.running() as world:
        await world.idle()
        assert world.writes == []
    offline = await samples.render(pool)
    assert all(lab.get(obj["kind"], obj["metadata"]["name"]) for obj in offline.objects)


async def test_it_is_never_ready_during_a_rollout_and_machine_events_render_nothing(
    lab, monkeypatch
):
    renders, runs, talosctl = [], [], Talosctl(str(parts.program("talosctl")))
    run_talosctl = talosctl._run
    monkeypatch.setattr(talosctl, "_run", lambda *a, **k: runs.append(a) or run_talosctl(*a, **k))
    monkeypatch.setattr(
        driver, "render_pool", lambda *a, **k: renders.append(a) or render_pool(*a, **k)
    )
    pool = lab.pool()
    async with lab.running(talosctl=talosctl) as world:
        await lab.roll_out(world, pool)
        old = lab.names("Machine")
        edit = lab.layer(searchDomains=["corp.example"])
        reader = Overlay([edit], LiveReader(world.store))
        change = await predict_change(
            reader, DeploymentTarget.of(await render_pool(reader, NodePool.parse(pool)))
        )
        assert (list(change.templates), change.replaced) == (["TalosConfigTemplate"], 2)

        await world.apply(edit)
        await eventually(lambda: lab.references()[0] == change.templates["TalosConfigTemplate"][1])
        counts = len(renders), len(runs)
        while old & lab.names("Machine"):
            await world.idle()
            assert health(lab.get("NodePool", "md0")).state is State.WAITING
            await asyncio.to_thread(lab.capi.step)
        await asyncio.to_thread(lab.capi.settle)
        await world.ready(pool, Reason.ROLLED_OUT)
        assert (len(renders), len(runs)) == counts


async def test_old_templates_go_only_when_unused_and_only_the_pool_s_own(lab):
    async with lab.running() as world:
        await lab.roll_out(world, lab.pool("gpu-large", replicas=1))
        await lab.roll_out(world, lab.pool("gpu", replicas=1))
        first, neighbour = lab.references("demo-gpu")[1], lab.references("demo-gpu-large")[1]
        for memory in ("8Gi", "16Gi"):  # no MachineSet ever names the one in between
            bigger = lab.pool("gpu", replicas=1, machine={"cpu": 2, "memory": memory})
            await world.apply(bigger)
            await world.waiting(bigger, Reason.ROLLING_OUT)
        current = lab.references("demo-gpu")[1]
        # Until Cluster API has seen the last spec, it may still act on the one in between.
        assert len(lab.names("KubevirtMachineTemplate") - {first, current, neighbour}) == 1
        await asyncio.to_thread(lab.capi.settle)
        await eventually(
            lambda: lab.names("KubevirtMachineTemplate") == {first, current, neighbour}
        )
        lab.api.delete(
            "MachineSet", min(n for n in lab.names("MachineSet") if "large" not in n), lab.ns
        )
        await eventually(lambda: lab.names("KubevirtMachineTemplate") == {current, neighbour})


async def test_an_invalid_change_leaves_the_pool_alone_and_deleted_templates_come_back(lab):
    pool = lab.pool(replicas=1)

    async def delete_and_await_templates():
        names = dict(zip(("TalosConfigTemplate", "KubevirtMachineTemplate"), before, strict=True))
        for kind, name in names.items():
            spec = lab.get(kind, name)["spec"]
            lab.api.delete(kind, name, lab.ns)
            again = await eventually(lambda kind=kind, name=name: lab.get(kind, name) or False)
            assert again["spec"] == spec
        await eventually(lambda: again["metadata"]["uid"] in str(lab.get("MachineDeployment")))

    async with lab.running() as world:
        await lab.roll_out(world, pool)
        before = lab.references()
        await delete_and_await_templates()
        await world.apply(lab.layer(talosPatches=["machine: {network: {nameservers: [nope]}}"]))
        await world.stalled(pool, Reason.INVALID_CONFIG)
        await delete_and_await_templates()
        assert lab.references() == before


@both_generations
async def test_an_autoscaler_s_count_is_never_reset(lab):
    async def count_after(**fields):
        pool = lab.pool(**{"replicas": None, **fields})
        await world.apply(pool)
        await world.waiting(pool, Reason.ROLLING_OUT)
        return lab.get("MachineDeployment")["spec"]["replicas"]

    bounds = {"min": 1, "max": 9}
    async with lab.running() as world:
        assert await count_after(replicas=3) == 3
        selector = lab.get("MachineDeployment")["spec"]["selector"]
        assert await count_after(autoscale=bounds) == 3
        lab.api.patch("MachineDeployment", "demo-md0", lab.ns, {"spec": {"replicas": 7}})
        machine = {"cpu": 4, "memory": "8Gi", "roles": ["ingress"]}
        assert await count_after(autoscale=bounds, machine=machine) == 7
        assert await count_after() == 7
        assert "autoscaler" not in str(lab.get("MachineDeployment")["metadata"]["annotations"])
        assert await count_after(replicas=2) == 2
        assert await count_after() == 2
        assert lab.get("MachineDeployment")["spec"]["selector"] == selector
        empty = lab.pool("empty", replicas=None, autoscale={"min": 0, "max": 3})
        await world.apply(empty)
        await world.ready(empty, Reason.NO_MACHINES)


async def test_a_paused_pool_holds_a_change_back_and_says_that_it_is_pending(lab):
    paused = lab.pool(replicas=1, spec={"rollout": {"paused": True}})
    async with lab.running() as world:
        await lab.roll_out(world, lab.pool(replicas=1))
        before = lab.references()
        await world.apply(paused)
        await world.ready(paused)
        await world.apply(lab.layer(searchDomains=["corp.example"]))
        assert "a change is pending" in health(await world.stalled(paused, Reason.PAUSED)).message
        assert (lab.references(), lab.names("TalosConfigTemplate")) == (before, {before[0]})
        status = await lab.roll_out(world, lab.pool(replicas=1))
        assert lab.references()[0] == status["configTemplate"] != before[0]


@both_generations
async def test_a_pause_reaches_cluster_api_whatever_is_wrong_with_the_spec(lab):
    def is_paused():
        return lab.get("MachineDeployment")["spec"].get("paused")

    mistakes = [({"canary": 1}, {}), ({"maxSurge": 0}, {}), ({}, {"cluster": "dmeo"})]
    async with lab.running() as world:
        await lab.roll_out(world, lab.pool())
        for rollout, talos in mistakes:
            await world.apply(lab.pool(spec={"rollout": rollout | {"paused": True}}, **talos))
            await eventually(is_paused)
            await world.apply(lab.pool())
            await eventually(lambda: not is_paused())


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"annotations": {"meta.helm.sh/release-name": "nodes"}}, "the Helm release nodes"),
        ({"labels": {}}, "another manager"),
    ],
)
async def test_another_manager_s_deployment_is_refused_and_untouched(lab, metadata, words):
    theirs = (await samples.render(lab.pool())).deployment
    stored = lab.api.apply({**theirs, "metadata": theirs["metadata"] | metadata})
    async with lab.running() as world:
        await world.apply(lab.pool())
        assert words in health(await world.stalled(lab.pool(), Reason.OWNED_ELSEWHERE)).message
        assert {verb for verb, _ in world.writes} == {"write_status"}
    assert lab.get("MachineDeployment") == stored


async def test_what_the_control_plane_cannot_take_stalls_until_it_can(lab):
    pool = lab.pool(kubernetesVersion="v1.35.0", join={"cozystack": {}})
    lab.api.apply(*samples.cozystack_inputs(lab.ns))
    async with lab.running() as world:
        await world.apply(pool)
        assert "newer than" in health(await world.stalled(pool, Reason.VERSION_SKEW)).message
        names = [f"demo.{lab.ns}.svc", f"demo.{lab.ns}.svc.cluster.local"]
        lab.capi.create_cluster("demo", "v1.35.2", names)
        message = health(await world.stalled(pool, Reason.NAME_MISMATCH)).message
        assert "add 10.96.7.7 to its spec.network.certSANs" in message
        assert lab.names("MachineDeployment") == set()
        lab.capi.create_cluster("demo", "v1.35.2", [*names, "10.96.7.7"])
        await world.waiting(pool, Reason.ROLLING_OUT)
        stale = lab.pool(join={"cozystack": {"apiServerAddress": "10.96.9.9"}})
        await world.apply(stale)
        assert "is at 10.96.7.7" in health(await world.stalled(stale)).message
        moved = lab.pool(cluster="other")
        await world.apply(moved)
        await world.stalled(moved, Reason.IMMUTABLE_FIELD)


async def test_past_the_deadline_the_pool_stalls_with_the_deepest_cause(lab):
    pool, offset = lab.pool(replicas=1), [0.0]
    failing = lab.capi.condition

    async def stalls_with(reason, words):
        message = health(await world.stalled(pool, reason)).message
        assert words in message
        assert samples.MACHINE_TOKEN[:7] not in message
        reader = LiveReader(world.store)
        deployment = await reader.get(MachineDeployment, lab.ns, "demo-md0")
        found = (
            await diagnose_fleet(
                reader, await read_fleet(reader, deployment), DiagnosisOptions(time.time())
            )
        )[0]
        assert (found.reason, found.waiting) == (reason, False)
        return [link.key.kind.name for link in found.chain]

    async with lab.running(clock=lambda: time.time() + offset[0]) as world:
        lab.capi.stage = "created"
        await world.apply(pool)
        await world.waiting(pool, Reason.ROLLING_OUT)
        await asyncio.to_thread(lab.capi.settle)
        await world.idle()
        (name,) = lab.names("Machine")
        offset[0] = 16 * 60

        said = f"cannot unmarshal !!str `{samples.MACHINE_TOKEN[:7]}...` into bool"
        condition = failing("DataSecretAvailable", False, "DataSecretGenerationFailed", said)
        lab.api.patch_status("TalosConfig", name, lab.ns, {"conditions": [condition]})
        assert (await stalls_with(Reason.BOOTSTRAP_FAILED, "cannot unmarshal"))[-1] == "TalosConfig"

        lab.capi.stage = "bootstrapped"
        await asyncio.to_thread(lab.capi.settle)
        condition = failing("VMProvisioned", False, "Unschedulable", "3 Insufficient memory.")
        status = {"ready": False, "conditions": [condition]}
        lab.api.patch_status("KubevirtMachine", name, lab.ns, status)
        await stalls_with(Reason.UNSCHEDULABLE, "Insufficient memory")

        vm = lab.get("KubevirtMachine", name)["spec"]["virtualMachineTemplate"]["spec"]
        disk = {"apiVersion": "cdi.kubevirt.io/v1beta1", "kind": "DataVolume"}
        metadata = {"name": f"{name}-disk-system", "namespace": lab.ns}
        lab.api.apply({**disk, "metadata": metadata, "spec": vm["dataVolumeTemplates"][0]["spec"]})
        error = (
            "Unable to connect to http data source: x509: certificate signed by unknown authority"
        )
        conditions = [failing("Running", False, "Error", error)]
        status = {"phase": "ImportInProgress", "restartCount": 4, "conditions": conditions}
        lab.api.patch_status("DataVolume", metadata["name"], lab.ns, status)
        chain = await stalls_with(Reason.UNKNOWN_AUTHORITY, "osImage.factory.trustBundle")
        assert chain == ["MachineDeployment", "Machine", "KubevirtMachine", "DataVolume"]

        lab.capi.stage = "joined"
        await asyncio.to_thread(lab.capi.settle)
        await world.ready(pool)


async def test_with_a_kubeconfig_each_node_must_show_the_revision(lab):
    pool = lab.pool(replicas=1)

    def put_node(name, annotations):
        metadata = {"name": name, "annotations": annotations}
        lab.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})

    async def says(words):
        await eventually(lambda: words in health(lab.get("NodePool", "md0")).message)

    async with lab.running() as world:
        assert (await lab.roll_out(world, pool))["evidence"] == "Delivered"
        (name,) = lab.names("Machine")
        put_node(name, {"nodesmith.dev/revision": "0123456789"})
        stranger = lab.api.kubeconfig_for_user("nobody").read_text()
        lab.api.apply(samples.secret("demo-kubeconfig", {"value": stranger}, lab.ns))
        await says("the Nodes cannot be read")
        admin = lab.api.kubeconfig.read_text()
        lab.api.apply(samples.secret("demo-kubeconfig", {"value": admin}, lab.ns))
        await says("says 0123456789")
        config = documents(lab.get("TalosConfig", name)["spec"]["data"])
        put_node(name, config[""]["machine"]["nodeAnnotations"])
        assert (await world.ready(pool))["status"]["evidence"] == "Loaded"
    async with lab.running() as world:
        await eventually(lambda: len(world.reports) > 1)  # the second follows the look
        assert world.writes == []


@pytest.mark.parametrize("policy", ["Orphan", "Delete"])
async def test_machines_go_with_their_pool_only_on_request(lab, policy):
    pool = lab.pool(replicas=1, spec={"deletionPolicy": policy})
    kinds = ["MachineDeployment", "MachineHealthCheck", "TalosConfigTemplate"]
    async with lab.running() as world:
        await lab.roll_out(world, pool)
        lab.api.delete("NodePool", "md0", lab.ns)
        await eventually(lambda: not lab.get("NodePool", "md0") and not lab.names("RenderedConfig"))
        assert [bool(lab.names(kind)) for kind in kinds] == [policy == "Orphan"] * 3
        if policy == "Orphan":
            await world.apply(pool)
            await world.ready(pool, Reason.ROLLED_OUT)


async def test_a_pool_follows_its_golden(lab):
    def catalog(version, name="talos"):
        images = [{"name": name, "talos": {"version": version}}]
        spec = {"imageFactoryURL": samples.FACTORY, "storage": "6Gi", "onChange": "Replace"}
        return resource("ImageCatalog", "base", {**spec, "images": images}, namespace=lab.ns)

    def claim():
        template = lab.get("KubevirtMachineTemplate", lab.references()[1])
        vm = template["spec"]["template"]["spec"]["virtualMachineTemplate"]["spec"]
        return vm["dataVolumeTemplates"][0]["spec"]["source"]["pvc"]["name"]

    builtin = {"builtin": {"image": "base.talos"}}
    pool, newcomer = (lab.pool(name, replicas=1, osImage=builtin) for name in ("md0", "new"))
    with Cdi(lab.api) as cdi:
        async with lab.running(lambda *_: images.controllers(images.cluster_backend())) as world:
            await world.apply(pool)
            await world.stalled(pool, Reason.IMAGE_MISSING)
            cdi.fail(
                "talos", "Unable to connect to http data source: expected status code 200, got 404"
            )
            await world.apply(catalog("v1.12.6"))
            assert "base.talos" in health(await world.stalled(pool, Reason.IMAGE_FAILING)).message
            assert lab.names("MachineDeployment") == set()
            cdi.heal("talos")
            status = await lab.roll_out(world, pool)
            offline = (await samples.render(pool, catalog("v1.12.6"))).blueprint
            assert lab.references() == (offline.config_template, offline.machine_template)

            def passes():
                return sum(report.key.name == "md0" for report in world.reports)

            await world.idle()
            earlier = passes()
            lab.api.patch_status("ImageCatalog", "base", lab.ns, {"inputs": {"Secret/a/b": "v1"}})
            await world.idle()
            assert passes() == earlier  # a whole fleet may share the catalog

            first = claim()
            cdi.hold("v1.13.6")
            await world.apply(catalog("v1.13.6"), lab.layer(searchDomains=["corp.example"]))
            await world.waiting(pool, Reason.IMAGE_IMPORTING)
            cdi.heal("v1.13.6")
            await eventually(lambda: claim() != first)
            assert first in lab.names("DataVolume")  # the old template still names it
            await lab.roll_out(world, pool)
            assert lab.references()[1] != status["machineTemplate"]

            before = lab.references()
            await world.apply(catalog("v1.13.6", name="other"))  # the golden stays, unlisted
            await world.ready(catalog("v1.13.6", name="other"))
            await world.idle()
            assert lab.references() == before

            lab.api.delete("ImageCatalog", "base", lab.ns)
            lab.api.delete("GoldenImage", "base.talos", lab.ns, force=True)
            await world.apply(newcomer)
            await world.stalled(newcomer, Reason.IMAGE_MISSING)
            await world.idle()
            await world.ready(pool)
            assert lab.references() == before


async def test_history_keeps_a_replaced_golden_from_pruning_and_a_pin_clones_it_again(lab):
    def catalog(url):
        spec = {"storage": "6Gi", "onChange": "Replace", "images": [{"name": "os", "url": url}]}
        return resource("ImageCatalog", "base", spec, namespace=lab.ns)

    def pool(**rollout):
        image = {"builtin": {"image": "base.os", "version": "v1.12.6"}}
        return lab.pool(replicas=1, osImage=image, spec={"rollout": rollout})

    async def unused():
        for group in lab.api.list("MachineSet", lab.ns):  # this generation keeps the last old one
            if not group["spec"]["replicas"]:
                lab.api.delete("MachineSet", group["metadata"]["name"], lab.ns)
        return await find_unused(LiveReader(world.store), images.cluster_backend(), lab.ns)

    with Cdi(lab.api):
        async with lab.running(lambda *_: images.controllers(images.cluster_backend())) as world:
            await world.apply(catalog("https://images.test/one.raw"))
            first = await lab.roll_out(world, pool(historyLimit=1))
            before = lab.references()
            await world.apply(catalog("https://images.test/two.raw"))
            await eventually(lambda: lab.references() != before)
            second = await lab.roll_out(world, pool(historyLimit=1))
            assert await unused() == []
            await world.apply(pool(historyLimit=2))
            await world.ready(pool())
            assert await unused() == [] and before[1] in lab.names("KubevirtMachineTemplate")
            # Only the disk differs, so the two share their config and need a name each.
            names = [kept["revision"] for kept in second["history"]]
            assert second["revision"] == first["revision"] == names[1] != names[0]

            await world.apply(pool(pin=names[1]))
            await eventually(lambda: lab.references() == before)
            await asyncio.to_thread(lab.capi.settle)
            await world.stalled(pool(), Reason.PINNED)

            await world.apply(pool(pin=names[0]))
            await eventually(lambda: lab.references() != before)

            await lab.roll_out(world, pool(historyLimit=0))
            await eventually(unused)


async def test_a_machine_whose_node_has_not_told_its_versions_is_not_ready_yet(lab):
    pool = lab.pool()
    async with lab.running() as world:
        await lab.roll_out(world, pool)
        machine = min(lab.names("Machine"))
        lab.api.patch_status("Machine", machine, lab.ns, {"nodeInfo": None})
        status = (await world.waiting(pool))["status"]
        assert status["ready"] == 1 and "not known yet which versions" in status["cause"]["seen"]
        lab.capi.set_node(machine, ready=True)
        await world.ready(pool)


async def test_what_cluster_api_rewrites_is_no_drift_but_a_masked_template_is(lab):
    pool, edit = lab.pool(replicas=1), lab.layer(searchDomains=["corp.example"])
    async with lab.running() as world:
        await lab.roll_out(world, pool)
        before, version = lab.references(), "bootstrap.cluster.x-k8s.io/v1alpha2"
        machine = {"bootstrap": {"configRef": {"apiVersion": version}}}
        lab.api.patch(
            "MachineDeployment", "demo-md0", lab.ns, {"spec": {"template": {"spec": machine}}}
        )
        await world.apply(lab.pool(replicas=2))
        await world.waiting(pool)
        assert version in str(lab.get("MachineDeployment")["spec"])

    lab.api.apply((await samples.render(pool, edit)).masked().config_template, edit)
    async with lab.running() as world:
        assert "masked secrets" in health(await world.stalled(pool, Reason.DRIFTED)).message
        assert lab.references() == before
