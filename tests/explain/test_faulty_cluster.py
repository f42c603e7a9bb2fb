"""why, status and gather, on a real API server that the operator has left with several faults."""

import tarfile
import time

import pytest

from tests.explain.commands import by_reason, chains, data, run, terminal, write
from tests.explain.faulty import SIGNATURE, faults
from tests.explain.sites import FLUX, Viewer, lab, talos_catalog, talos_pool
from tests.harness import resource
from tests.images.manifests import disk
from tests.lab.cdi import data_volume
from tests.lab.operator import plant_lease
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its controllers have stopped, so that two answers can be compared."""
    with lab(tmp_path_factory.mktemp("faulty")) as cluster:
        with faults(cluster):
            pass
        plant_lease(cluster, time.time(), 3600)  # the scene is one moment of a running operator
        yield cluster


@pytest.fixture(scope="module")
def viewers(site):
    return {
        "auditor": Viewer(site, "auditor", secrets=True),
        "viewer": Viewer(site, "viewer"),
        "tenant": Viewer(site, "tenant", only_in="tenant"),
    }


@pytest.fixture
def viewer(viewers):
    return viewers["viewer"]


def test_why_follows_a_pool_through_machine_vm_disk_and_golden_to_x509(viewer):
    answer = data("why", "nodepool/md0", "-n", "tenant", viewer.flag, expect=1)
    (cause,) = answer["causes"]
    assert [[link["kind"] for link in chain] for chain in cause["chains"]] == 2 * [
        [
            *("NodePool", "MachineDeployment", "Machine", "VirtualMachine"),
            *("DataVolume", "GoldenImage", "DataVolume"),
        ]
    ]
    assert "x509: certificate signed by unknown authority" in cause["cause"]
    assert "spec.trustBundle of imagecatalog/base" in cause["fix"]
    assert f"nodesmith check {samples.FACTORY}" in cause["fix"]
    assert answer["unseen"] == ["talosconfigs, talosconfigtemplates in namespace tenant"]


def test_one_cause_on_three_images_and_a_disk_is_told_once_and_ends_with_the_fix(viewer):
    text = run("why", "disk/db", "catalog/distros", "-n", "images", viewer.flag, expect=1).out
    assert text.count("x509") == text.count("distros.debian  UnknownAuthority") == 1
    assert "image distros" not in text
    *_, also, _, fix = text.splitlines()
    assert also == "  Also:  imagecatalog distros; goldenimages distros.alpine, distros.ubuntu"
    assert fix.startswith("  Fix:   add the CA")
    assert SIGNATURE not in text


def test_why_with_no_name_lists_faults_first_and_work_in_progress_last(viewer):
    causes = data("why", viewer.flag, expect=1)["causes"]
    assert sorted((chains(one)[0][0], one["reason"]) for one in causes[:3]) == [
        ("Disk/db", "UnknownAuthority"),
        ("NodePool/gpu", "InputMissing"),
        ("NodePool/md0", "UnknownAuthority"),
    ]
    assert [(one["reason"], one["waiting"]) for one in causes[3:]] == [("Importing", True)]


def test_work_in_progress_is_no_fault(viewer):
    text = run("why", "golden/distros.slow", "-n", "images", viewer.flag).out
    assert text.endswith("  Now:   importing (ImportInProgress), 45% done\n")


def test_a_machine_gets_its_own_part_of_its_deployments_answer(site, viewer):
    found = []
    for machine in site.list("Machine", "tenant"):
        name = f"Machine/{machine['metadata']['name']}"
        causes = data("why", name, "-n", "tenant", viewer.flag, expect=None)["causes"]
        assert all(name in chain for cause in causes for chain in chains(cause))
        found.append([cause["reason"] for cause in causes])
    assert sorted(found) == [[], ["UnknownAuthority"], ["UnknownAuthority"]]


def test_a_layer_leads_to_the_pool_that_it_cannot_reach(viewer):
    answer = data("why", "layer/10-corp", "-n", "tenant", viewer.flag, expect=1)
    assert chains(by_reason(answer)["InputMissing"]) == [["MachineConfig/10-corp", "NodePool/gpu"]]


def test_a_tenant_is_told_what_the_operator_saw_in_a_namespace_that_it_may_not_read(viewers):
    answer = run("why", "nodepool/md0", viewers["tenant"].flag, expect=1)
    assert answer.out.count("x509") == 1 and "  Also:  machine " in answer.out
    assert "Now:" not in answer.out
    assert "not allowed to see datavolumes in namespace images" in answer.err


@pytest.mark.parametrize(
    ("name", "said"),
    [("pool/md0", "add -n tenant"), ("pool/other", "check the name and -n")],
)
def test_a_wrong_name_or_namespace_gets_a_hint(viewer, name, said):
    assert said in run("why", name, viewer.flag, expect=1).err


def test_status_says_each_cause_once_with_bars_and_counts(viewer):
    text = run("status", viewer.flag, expect=1).out
    assert text.count("imagecatalog/distros (") == text.count("imagecatalog/base (") == 1
    assert "datavolume/base.talos is failing" in text
    assert f"`nodesmith check {samples.FACTORY}`" in text
    assert "goldenimage/distros.slow  Importing  ━━━━━━━━━╌╌╌╌╌╌╌╌╌╌╌ 45%" in text
    assert "3/3 updated, 1 ready" in text
    assert "\x1b" not in text and SIGNATURE not in text


def test_a_watch_on_a_small_screen_cuts_messages_rather_than_problems(viewer):
    with terminal("status", "--watch", viewer.flag) as screen:
        screen.read_until("nodepool/md0")
        screen.type("\x03")
        assert screen.finish() == 130
    assert "more lines" not in screen.text and "nodepool/gpu" in screen.text


def test_what_was_not_seen_is_told_within_80_columns(viewers):
    with terminal("why", viewers["tenant"].flag) as screen:
        assert screen.finish() == 1
    assert "warning: not allowed to see" in screen.text
    assert f"`nodesmith check {samples.FACTORY}`" in screen.text
    assert max(map(len, screen.text.splitlines())) <= 80


def test_trace_takes_an_importers_word_where_it_cannot_look_itself(viewer):
    answer = data("trace", "factory.corp.example", "--offline", viewer.flag, expect=1)
    assert [(row["name"], row["covers"]) for row in answer["paths"] if row["path"] == "import"] == [
        ("base", False)
    ]
    assert "of the endpoint's CA" in answer["advice"][0]["action"]
    assert "trustBundle: ca-factory-corp-example" in answer["advice"][1]["yaml"]


def test_render_reads_missing_inputs_live_and_gives_the_operators_names(site, viewers, tmp_path):
    files = write(tmp_path, talos_pool(replicas=3))
    assert "error: nodepool/md0: " in run("render", "-f", files, expect=2).err
    auditor = viewers["auditor"]
    rendered = data("render", "-f", files, "--show-secrets", auditor.flag)["items"]
    assert {"MachineDeployment", "TalosConfigTemplate", "KubevirtMachineTemplate"} <= {
        obj["kind"] for obj in rendered
    }
    for obj in rendered:
        live = site.get(obj["kind"], obj["metadata"]["name"], "tenant")
        assert live and live["apiVersion"] == obj["apiVersion"], obj["metadata"]
    refused = run("render", "-f", files, viewers["viewer"].flag, expect=1)
    assert refused.out == "" and "secrets" in refused.err

    layer = write(tmp_path, samples.layer(namespace="tenant", searchDomains=["lab.example"]))
    assert "lab.example" in run("render", "-f", layer, "--pool", "md0", auditor.flag).out


def test_a_tenant_gets_the_status_of_its_own_namespace_and_is_told_so(viewers):
    answer = data("status", viewers["tenant"].flag, expect=1)
    assert {item["name"] for item in answer["items"]} == {"10-corp", "gpu", "md0"}
    assert answer["unseen"][0].endswith("outside namespace tenant")


def test_plan_predicts_a_failing_golden_and_a_missing_clone_permission(viewer, tmp_path):
    unshared = {"builtin": {"image": "images/distros.debian", "version": "v1.12.6"}}
    files = write(
        tmp_path,
        talos_catalog(),
        talos_pool("fresh"),
        talos_pool("foreign", osImage=unshared),
        disk("copy", "tenant", image="images/distros.slow"),
    )
    plan = data("plan", "-f", files, "--offline", viewer.flag, expect=1)
    assert {block["name"]: block["reason"] for block in plan["blocks"]} == {
        "base.talos": "UnknownAuthority",
        "fresh": "ImageFailing",
        "foreign": "ImageNotShared",
        "copy": "ImageNotShared",
    }


def test_plan_does_not_hold_a_failing_golden_against_the_change_that_mends_it(viewer, tmp_path):
    mended = talos_catalog(trustBundle="corp"), samples.bundle(namespace="images")
    files = write(tmp_path, *mended, talos_pool("fresh"))
    plan = data("plan", "-f", files, "--offline", viewer.flag)
    assert [(one["name"], one["action"]) for one in plan["volumes"]] == [("base.talos", "import")]


@pytest.mark.parametrize("who", ["auditor", "viewer", "tenant"])
def test_an_archive_answers_as_the_cluster_does_and_looking_writes_nothing(viewers, who, tmp_path):
    looker, archive = viewers[who], tmp_path / "case.tar.gz"
    gathered = data("gather", "--output", archive, looker.flag)
    assert bool(gathered["unseen"]) == (who != "auditor")
    for question in (
        ("status",),
        ("why", "-A"),
        ("why", "md/demo-md0", "-n", "tenant"),
        ("why", "dv/base.talos", "-n", "images"),
    ):
        live = run(*question, "-o", "json", looker.flag, expect=None)
        offline = run(*question, "-o", "json", "--archive", archive, expect=live.code)
        # An archive cannot know its reader's kubeconfig, so its hints name the current context.
        assert offline.out == live.out.replace(looker.flag.replace("=", " "), "--cluster")
    files = write(tmp_path, samples.layer(namespace="tenant", nameservers=["192.0.2.53"]))
    assert data("plan", "-f", files, looker.flag)["pools"][0]["machinesReplaced"] == 3
    data("trace", "registry.corp.example", "--offline", looker.flag)
    assert looker.writes() == []


def test_an_archive_of_one_namespace_holds_what_its_chains_lead_to(viewer, tmp_path):
    archive = tmp_path / "case.tar.gz"
    run("gather", "-n", "tenant", "-o", archive, viewer.flag)
    live = data("why", "-n", "tenant", viewer.flag, expect=1)
    assert data("why", "--archive", archive, expect=1) == live
    refused = run("status", "-n", "images", "--archive", archive, expect=2)
    assert "holds only namespace tenant" in refused.err


def plant_secrets(site):
    """Each is named for its place. Returns them, with those that the cluster already had."""
    planted = []

    def secret(place):
        planted.append(f"planted{place.title()}0042")
        return planted[-1]

    key = make_ca("Leaked").key_pem
    patch = f"machine: {{registries: {{config: {{r: {{auth: {{password: {secret('patch')}}}}}}}}}}}"
    container = {
        "name": "main",
        "image": "none",
        "args": [f"--login={secret('args')}"],
        "env": [{"name": "LOGIN", "value": secret("env")}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}
    layer = samples.layer(
        "20-secrets",
        "tenant",
        pools=["none"],
        files=[
            {"path": "/etc/a", "content": secret("file")},
            {"path": "/etc/b", "contentBase64": secret("binaryfil")},
        ],
        units=[{"name": "a.service", "content": secret("unit")}],
        proxy={"https": f"http://user:{secret('proxy')}@proxy.corp.example:3128"},
        talosPatches=[patch],
        staticPods=[{**pod, "metadata": {"name": "static"}}],
    )
    applied = "kubectl.kubernetes.io/last-applied-configuration"
    layer["metadata"]["annotations"] = {applied: secret("applied"), "team/note": secret("note")}
    url = f"https://user:{secret('login')}@images.corp.example/a.raw?sig={secret('query')}"
    http = {"url": url, "extraHeaders": [f"X-Key: {secret('header')}"], "certConfigMap": "ca"}
    token = {"cdi.kubevirt.io/storage.clone.token": secret("clone")}
    volume = data_volume("foreign", "tenant", {"http": http}, annotations=token)
    importer = {"name": "importer-foreign", "namespace": "tenant"}
    importer["labels"] = {"app": "containerized-data-importer"}
    release = {"apiVersion": f"{FLUX}/v2", "kind": "HelmRelease"}
    release["metadata"] = {"name": "app", "namespace": "tenant"}
    release["spec"] = {"values": {"anything": secret("values")}}
    site.apply(
        layer,
        release,
        {**pod, "metadata": importer},
        resource("TrustBundle", "oops", {"sources": [{"inline": key}]}, namespace="tenant"),
        resource("ConfigMap", "ca", namespace="tenant", data={"tls.crt": secret("configmap")}),
    )
    subject = {"apiVersion": volume["apiVersion"], "kind": "DataVolume", "name": "foreign"}
    subject |= {"namespace": "tenant", "uid": site.apply(volume)["metadata"]["uid"]}
    quoted = f'Get "{url}": Bearer {secret("bearer")} {" ".join(samples.SECRETS)} {key}'
    event = {"apiVersion": "v1", "kind": "Event", "involvedObject": subject, "message": quoted}
    site.apply({**event, "metadata": {"name": "quoting", "namespace": "tenant"}})
    state = {"waiting": {"reason": "Error", "message": quoted}}
    status = {"name": "main", "image": "none", "imageID": "", "ready": False, "state": state}
    statuses = {"containerStatuses": [{**status, "restartCount": 0}]}
    site.patch_status("Pod", "importer-foreign", "tenant", statuses)
    config = site.list("TalosConfig", "tenant")[0]["metadata"]["name"]
    excerpt = f"unknown keys found during decoding:\nmachine:\n  typo: {secret('excerpt')}"
    told = {"talosConfig": secret("talosconfig"), "failureMessage": excerpt}
    site.patch_status("TalosConfig", config, "tenant", told)
    return [*planted, *samples.SECRETS, SIGNATURE, key.splitlines()[1]]


def test_no_planted_secret_reaches_the_archive(site, viewers, tmp_path, monkeypatch):
    secrets, auditor = plant_secrets(site), viewers["auditor"]

    async def log(*_, **__):  # these pods have no kubelet to serve one
        return f"started\nGET https://images.corp.example/a?sig={SIGNATURE} {samples.SECRETS}"

    monkeypatch.setattr("nodesmith.store.kube.client.KubeClient.text", log)
    began, archive = time.time(), tmp_path / "case.tar.gz"
    run("gather", "--output", archive, auditor.flag)
    with tarfile.open(archive) as packed:
        files = {
            one.name.partition("/")[2]: packed.extractfile(one).read().decode() for one in packed
        }
    everything = "\n".join(files.values())
    for secret in secrets:
        assert secret not in everything and samples.encoded(secret) not in everything
    for name in ("20-secrets", "importer-foreign", "quoting", "oops", "unknown field machine.typo"):
        assert name in everything
    assert files["logs/tenant/importer-foreign.main.log"].startswith("started")
    assert "x509" in files["summary.txt"] and '"kubernetes": "v1.' in files["index.json"]
    asked = {
        event.get("objectRef", {}).get("resource") for event in site.requests(auditor.user, began)
    }
    assert "talosconfigs" in asked and "secrets" not in asked
    assert archive.stat().st_mode & 0o777 == 0o600
