"""The read-only commands, on a real API server with nothing of nodesmith installed."""

import re
import shlex

import pytest
import yaml

from tests.explain.commands import by_reason, chains, data, run, write
from tests.explain.sites import FLUX, Viewer, add_node, lab, start_vms, talos_pool, untrusted
from tests.harness import resource
from tests.images.manifests import catalog, image
from tests.lab.cdi import Cdi, data_volume
from tests.lab.clusterapi import ClusterApi
from tests.lab.imageserver import ImageServer
from tests.pools.clusterapi import samples

URL = "https://images.corp.example/talos.raw.xz"
GOLDEN = {"pvc": {"namespace": "images", "name": "golden"}}
OF_RELEASE = {f"{FLUX}/name": "worker-images", f"{FLUX}/namespace": "tenant"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """CDI has just restarted the importer of `golden`, which erased its error."""
    with lab(tmp_path_factory.mktemp("bare"), installed=False) as cluster:
        with Cdi(cluster) as cdi:
            cdi.fail("golden", untrusted(URL))
            cluster.apply(
                data_volume("golden", "images", {"http": {"url": URL}}, labels=OF_RELEASE),
                data_volume("adoptable", "images", {"http": {"url": f"{URL}.2"}}),
                data_volume("clone", "tenant", GOLDEN),
                data_volume("orphan", "tenant", {"pvc": {"namespace": "images", "name": "gone"}}),
            )
            cluster.wait_for(
                lambda: cluster.get("DataVolume", "golden", "images")["status"]["restartCount"]
            )
        running = {"type": "Running", "status": "True", "reason": "Pod is running"}
        cluster.patch_status("DataVolume", "golden", "images", {"conditions": [running]})
        yield cluster


@pytest.fixture(scope="module")
def viewer(site):
    viewer = Viewer(site, "viewer", secrets=True)
    yield viewer
    assert viewer.writes() == []


def deploy(site, tmp_path, name, replicas=2):
    """What `render` prints, applied as GitOps would, with its machines up."""
    namespace = site.create_namespace(name)
    api = ClusterApi(site, namespace)
    api.create_cluster("demo")
    pool = samples.pool(namespace=namespace, replicas=replicas)
    files = write(tmp_path, pool, samples.join_secret(namespace=namespace))
    objects = list(yaml.safe_load_all(run("render", "-f", files, "--show-secrets").out))
    site.apply(*objects)
    api.settle()
    return api, next(one for one in objects if one["kind"] == "TalosConfigTemplate")


def why(viewer, name, namespace, expect=1):
    return by_reason(data("why", name, "-n", namespace, viewer.flag, expect=expect))


def test_the_error_that_cdi_erased_is_found_in_the_pod_and_then_in_events(site, viewer):
    assert "x509" not in str(site.get("DataVolume", "golden", "images"))
    cause = why(viewer, "datavolume/golden", "images")["UnknownAuthority"]
    assert chains(cause) == [["DataVolume/golden", "Pod/importer-golden"]]
    assert "certConfigMap" in cause["fix"]
    site.delete("Pod", "importer-golden", "images", force=True)
    assert "x509" in why(viewer, "dv/golden", "images")["UnknownAuthority"]["cause"]


def test_a_clone_of_a_source_that_will_never_finish_is_a_fault(viewer):
    cause = why(viewer, "dv/clone", "tenant")["UnknownAuthority"]
    assert chains(cause)[0][:2] == ["DataVolume/clone", "DataVolume/golden"]
    assert (
        "images/gone does not exist" in why(viewer, "dv/orphan", "tenant")["ImageMissing"]["cause"]
    )


def test_a_finished_volume_has_no_fault(viewer):
    answer = run("why", "dv", "adoptable", "-n", "images", viewer.flag)
    assert (answer.out, answer.err) == ("✓ no fault found in datavolume/adoptable\n", "")


def test_a_green_helmrelease_leads_to_its_failing_volume_in_another_namespace(site, viewer):
    metadata = {"name": "worker-images", "namespace": "tenant"}
    site.apply(
        {"apiVersion": f"{FLUX}/v2", "kind": "HelmRelease", "metadata": metadata, "spec": {}}
    )
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    site.patch_status("HelmRelease", "worker-images", "tenant", ready)
    cause = why(viewer, "helmrelease/worker-images", "tenant")["UnknownAuthority"]
    assert chains(cause)[0][:2] == ["HelmRelease/worker-images", "DataVolume/golden"]
    assert cause["chains"][0][0]["seen"] == "says Ready"


def test_a_deployment_leads_through_its_machines_to_the_golden(site, viewer, tmp_path):
    api, _ = deploy(site, tmp_path, "growing", replicas=1)
    assert why(viewer, "machinedeployment/demo-md0", "growing", expect=0) == {}
    api.stage = "bootstrapped"
    site.patch("MachineDeployment", "demo-md0", "growing", {"spec": {"replicas": 3}})
    api.settle()
    start_vms(site, api, "demo-md0", GOLDEN)
    (cause,) = why(viewer, "md/demo-md0", "growing").values()
    assert [link["kind"] for link in cause["chains"][0][:5]] == [
        *("MachineDeployment", "Machine", "VirtualMachine", "DataVolume", "DataVolume"),
    ]
    assert len(cause["chains"]) == 2 and "x509" in cause["cause"]


def test_a_missing_template_and_older_content_under_its_name_are_found(site, viewer, tmp_path):
    _, template = deploy(site, tmp_path, "edited")
    site.delete("TalosConfigTemplate", template["metadata"]["name"], "edited")
    assert list(why(viewer, "md/demo-md0", "edited")) == ["TemplateMissing"]
    content = template["spec"]["template"]["spec"]
    content["data"] = content["data"].replace(samples.MACHINE_TOKEN, "newtok.0123456789abcdef")
    site.apply(template)
    cause = why(viewer, "md/demo-md0", "edited")["MachinesOutdated"]
    assert "had other content" in cause["cause"] and len(cause["chains"]) == 2

    archive = tmp_path / "case.tar.gz"
    run("gather", "--output", archive, viewer.flag)
    offline = data("why", "md/demo-md0", "-n", "edited", "--archive", archive, expect=1)
    assert offline["causes"] == [cause]


def test_with_no_name_it_looks_beyond_the_contexts_namespace(viewer):
    assert "datavolume/golden" in run("why", viewer.flag, expect=1).out
    assert (
        run("why", "-n", "default", viewer.flag).out == "nothing to examine in namespace default\n"
    )


def test_seeing_nothing_is_not_taken_for_health(site):
    nobody = f"--kubeconfig={site.kubeconfig_for_user('nobody')}"
    assert data("why", nobody, expect=1)["ok"] is False
    admin = f"--kubeconfig={site.kubeconfig}"
    assert "has no namespace tenat" in run("why", "-n", "tenat", admin, expect=2).err


def test_a_machine_with_no_deployment_is_not_called_well(site, viewer, tmp_path):
    api, _ = deploy(site, tmp_path, "copied", replicas=1)
    (machine,) = api.machines("demo-md0")
    site.apply({**machine, "metadata": {"name": "lone", "namespace": "tenant"}})
    refused = run("why", "machine/lone", "-n", "tenant", viewer.flag, expect=1)
    assert refused.out == "" and "has no MachineDeployment" in refused.err
    described = site.kubectl(*shlex.split(refused.err.split("`")[1])[1:]).stdout
    assert re.search(r"Kind: +Machine\n", described)


def test_status_says_what_works_without_an_installation(viewer):
    _, install, advice, command, rest = run("status", viewer.flag, expect=1).err.split("`")
    assert install.startswith("nodesmith manifests | kubectl ") and "--image" in advice
    assert command == f"nodesmith why {viewer.flag.replace('=', ' ')}"
    assert rest == " works without it, and so does plan\n"
    assert "has no nodepools" in run("why", "pool/md0", viewer.flag, expect=1).err


def test_plan_says_what_would_be_adopted_imported_and_refused(site, viewer, tmp_path):
    ClusterApi(site, "tenant").create_cluster("demo")
    files = write(
        tmp_path,
        catalog(
            image("old", f"{URL}.2", dataVolumeName="adoptable"),
            image("taken", f"{URL}.3", dataVolumeName="golden"),
            image("talos", talos={"version": "v1.12.6"}),
            namespace="images",
            imageFactoryURL=samples.FACTORY,
            storage="64Mi",
            sharedWith=["tenant"],
        ),
        samples.join_secret(namespace="tenant"),
        talos_pool(),
    )
    plan = data("plan", "-f", files, "--offline", viewer.flag, expect=1)
    assert not plan["installed"]
    assert {one["name"]: one["action"] for one in plan["volumes"]} == {
        "base.old": "adopt",
        "base.talos": "import",
    }
    assert [(b["name"], b["reason"]) for b in plan["blocks"]] == [("base.taken", "OwnedElsewhere")]
    assert plan["pools"][0]["replicas"] == {"before": 0, "after": 2}


def test_a_login_page_blocks_a_plan_but_a_format_that_cdi_converts_does_not(viewer, tmp_path):
    with ImageServer(tls=False) as server:
        page = image("page", server.add("/page.raw", b"<html>Sign in</html>"))
        vmdk = image("vmdk", server.add("/disk.vmdk", b"KDMV" + bytes(4096)))
        files = write(tmp_path, catalog(page, vmdk, namespace="images", storage="1Gi"))
        plan = data("plan", "-f", files, viewer.flag, expect=1)
    assert [one["name"] for one in (*plan["blocks"], *plan["warnings"])] == [
        "base.page",
        "base.vmdk",
    ]
    assert "an HTML page" in plan["blocks"][0]["message"]


def protected_pod(site, node):
    labels, head = {"app": "db"}, {"name": "db", "namespace": "tenant"}
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
    budget = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    site.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {**head, "labels": labels}, "spec": spec},
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": head,
            "spec": budget,
        },
    )
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    site.patch_status("Pod", "db", "tenant", ready)
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0}
    site.patch_status("PodDisruptionBudget", "db", "tenant", {"observedGeneration": 1, **counts})


def test_plan_predicts_a_blocked_drain_by_dry_run_or_by_the_budgets_status(site, viewer, tmp_path):
    for node in ("node-a", "node-b"):
        add_node(site, node)
    protected_pod(site, "node-b")
    hosts = {"hosts": {"selector": {"matchLabels": {"role": "worker"}}}}
    files = write(
        tmp_path,
        resource("NodePool", "workers", hosts, namespace="nodesmith-system"),
        samples.layer(
            "cpu", "nodesmith-system", kubelet={"config": {"cpuManagerPolicy": "static"}}
        ),
    )
    for flag in (viewer.flag, f"--kubeconfig={site.kubeconfig}"):
        text = run("plan", "-f", files, flag, expect=1).out
        assert "» drain on node-a, node-b, 1 at a time" in text
        assert "the drain of node-b would wait" in text and "needs 1 healthy pods" in text
    evictions = [e for e in site.requests("admin") if "/eviction?dryRun=All" in e["requestURI"]]
    assert [event["responseStatus"]["code"] for event in evictions] == [429]
    assert site.get("Pod", "db", "tenant")
