"""`plan --from`, which has two sets of files and no store."""

import shutil
from pathlib import Path

import pytest

from tests.explain.commands import data, run
from tests.harness import resource
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import join_secret, layer
from tests.pools.taloshosts.site import SECRET_FIELD
from tests.repository.conftest import Repository

QUICKSTART = Path(__file__).parents[2] / "examples/quickstart"
REBOOTING = {"files": [{"path": "/etc/a", "content": "a", "onChange": {"reboot": True}}]}


def workers(name="workers", labels=None, **rollout):
    spec = {"hosts": {"selector": {"matchLabels": {"role": name}}}, "rollout": rollout}
    pool = resource("NodePool", name, spec)
    pool["metadata"]["labels"] = labels or {}
    return pool


def catalog(url, **spec):
    images = [{"name": "os", "url": f"https://images.corp.example/{url}"}]
    return resource("ImageCatalog", "base", {"images": images, "storage": "8Gi", **spec})


def cloning(**talos):
    return samples.pool(osImage={"builtin": {"image": "base.os", "version": "v1.12.6"}}, **talos)


def reasons(remarks):
    return [(remark["name"], remark["reason"]) for remark in remarks]


def disruptions(pool):
    return {host["name"]: host["disruption"] for host in pool["hosts"]}


def files_under(top):
    return {path: path.read_bytes() for path in top.rglob("*") if path.is_file()}


def test_it_says_what_a_plan_against_the_applied_files_says_and_writes_nothing(repository):
    shutil.copytree(QUICKSTART, "site", ignore=shutil.ignore_patterns("nodes"))
    repository.commit()
    assert not data("plan", "-f", "site", "--from", "main")["changes"]
    assert not (repository.top.parent / "state").exists()
    run("apply", "-f", "site")
    for name, old, new in (("config", "262144", "4096"), ("images", "64Mi", "128Mi")):
        path = Path(f"site/{name}.yaml")
        path.write_text(path.read_text().replace(old, new))
    before = files_under(repository.top)
    from_git = data("plan", "-f", "site", "--from", "main")
    assert files_under(repository.top) == before
    from_store = data("plan", "-f", "site")
    assert [change["action"] for change in from_git["volumes"]] == ["grow"]
    assert from_git["pools"][0]["diff"][0]["layer"] == "20-workers"
    for part in ("objects", "volumes", "blocks", "warnings", "disruptive"):
        assert from_git[part] == from_store[part]
    for part in ("revision", "diff"):
        assert from_git["pools"][0][part] == from_store["pools"][0][part]
    assert disruptions(from_git["pools"][0]) == disruptions(from_store["pools"][0])


def test_a_pool_whose_hosts_come_from_nodes_tells_what_each_goes_through(repository):
    repository.commit(workers(), layer(sysctls={"vm.swappiness": "1"}))
    own = layer("50-gpu", hostSelector={"matchLabels": {"gpu": "yes"}}, **REBOOTING)
    plan = repository.plan(workers(), layer(sysctls={"vm.swappiness": "2"}), own)
    [pool] = plan["pools"]
    assert not pool["hostsListed"] and plan["disruptive"] and plan["warnings"] == []
    assert disruptions(pool) == {"every host": "write", "the hosts of layer 50-gpu": "reboot"}
    assert "reboot in 1 pool" in run("plan", "-f", "fleet", "--from", "HEAD").out


def test_the_order_of_stages_is_shown(repository):
    stages = [{"name": "first", "pools": ["test"], "soak": "1h"}, {"name": "rest", "pools": ["*"]}]
    fleet = workers(), workers("test"), resource("RolloutPolicy", "order", {"stages": stages})
    repository.commit(*fleet, layer())
    first, second = repository.plan(*fleet, layer(**REBOOTING))["pools"]
    assert (first["name"], first["order"]["after"]) == ("test", [])
    assert second["order"]["after"] == [{"stage": "first", "soak": "1h"}]


@pytest.mark.parametrize("secrets", [[join_secret()], []], ids=["rendered", "estimated"])
def test_talos_machines_are_replaced_for_a_config_or_an_image_and_not_for_a_count(
    repository, secrets
):
    base = [*secrets, catalog("1.raw", onChange="Replace")]
    repository.commit(*base, cloning(), layer())

    def outcome(*objects):
        plan = repository.plan(*objects)
        assert [key["name"] for key in plan["unknown"]] == ([] if secrets else ["demo-worker"])
        return [(pool["machinesReplaced"], pool["replicas"]) for pool in plan["pools"]]

    assert outcome(*base, cloning(), layer()) == []
    assert outcome(*base, cloning(), layer(sysctls={"vm.swappiness": "1"})) == [(2, None)]
    assert outcome(*base, cloning(replicas=5), layer()) == [(0, {"before": 2, "after": 5})]
    assert outcome(*secrets, catalog("2.raw", onChange="Replace"), cloning(), layer()) == [
        (2, None)
    ]


def test_what_would_be_refused_blocks(repository):
    disk = resource("Disk", "db", {"storage": "2Gi"})
    repository.commit(catalog("1.raw"), disk, join_secret(), samples.pool())
    smaller = resource("Disk", "db", {"storage": "1Gi"})
    plan = repository.plan(catalog("2.raw"), smaller, samples.pool(), expect=1)
    assert sorted(reasons(plan["blocks"])) == [
        ("base.os", "ImmutableField"),
        ("db", "ImmutableField"),
        ("md0", "InputMissing"),
    ]


def test_a_ca_that_goes_is_a_warning_and_fails_a_strict_plan(repository):
    trusting = layer(trust={"registries": {"registry.corp.example": "corp"}})
    repository.commit(workers(), trusting, samples.bundle())
    plan = repository.plan(workers(), trusting, samples.bundle(make_ca("Next").pem))
    assert reasons(plan["warnings"]) == [("workers", "UnknownAuthority")]
    run("plan", "-f", "fleet", "--from", "HEAD", "--offline", "--strict", expect=1)


def test_a_patch_that_existing_talos_machines_would_refuse_fails_a_strict_plan(repository):
    def files(server):
        pool = workers()
        pool["spec"]["hosts"]["talos"] = {"talosconfig": SECRET_FIELD}
        patch = f"machine: {{network: {{nameservers: [{server}]}}}}"
        return pool, resource("MachineConfig", "dns", {"pools": ["*"], "talosPatches": [patch]})

    repository.commit(*files("10.0.0.1"))
    assert repository.plan(*files("10.0.0.2"))["warnings"] == []
    (warning,) = repository.plan(*files("dns.example"))["warnings"]
    assert warning["name"] == "workers" and "must be an IP address" in warning["message"]
    run("plan", "-f", "fleet", "--from", "HEAD", "--offline", "--strict", expect=1)


def test_what_leaves_the_files_is_deleted_with_its_machines(repository):
    repository.commit(join_secret(), samples.pool(spec={"deletionPolicy": "Delete"}))
    plan = repository.plan()
    assert {change["action"] for change in plan["objects"]} == {"delete"}
    assert plan["pools"][0]["replicas"] == {"before": 2, "after": 0}


def test_a_fault_that_the_ref_has_too_does_not_block(repository):
    elsewhere = layer(trust={"system": ["in-another-directory"]})
    repository.commit(workers(), elsewhere)
    assert reasons(repository.plan(workers(), elsewhere)["warnings"]) == [
        ("workers", "InputMissing")
    ]


def test_a_change_that_corrects_invalid_files_can_be_planned(repository):
    repository.commit(workers(), layer(sysctl={"vm.swappiness": "1"}))
    repository.write("fleet/all.yaml", workers(), layer(sysctls={"vm.swappiness": "1"}))
    answer = run("plan", "-f", "fleet", "--from", "HEAD")
    assert "+ machineconfig/10-corp" in answer.out
    assert "1 problem" in answer.err and " fleet/all.yaml:" in answer.err


def test_a_pin_holds_a_change_and_its_removal_cannot_be_followed(repository):
    pinned = workers(pin="rendered-workers-0123456789")
    repository.commit(pinned, layer())
    held = repository.plan(pinned, layer(**REBOOTING))
    assert held["pools"][0]["paused"] and not held["disruptive"] and not held["blocks"]
    resumed = repository.plan(workers(), layer())
    assert reasons(resumed["warnings"]) == [("workers", "NotPredictable")]
    assert resumed["disruptive"]


def test_a_directory_that_is_new_or_hidden_from_archives_is_read_rightly(repository, monkeypatch):
    Path(".gitattributes").write_text("fleet export-ignore\n")
    repository.commit(workers())
    repository.write("more/layer.yaml", layer())
    monkeypatch.chdir("more")
    plan = data("plan", "-f", "../fleet", "-f", ".", "--from", "HEAD")
    assert [(one["name"], one["action"]) for one in plan["objects"]] == [("10-corp", "create")]


def changes(*arguments):
    plan = data("plan", *arguments, "--from", "HEAD", "--offline")
    return [(one["name"], one["action"]) for one in plan["objects"]]


@pytest.mark.parametrize("path", ["prod", "prod/all.yaml", "v1/../prod/"])
def test_a_link_leads_where_it_did_at_the_ref(repository, path):
    for version in "12":
        repository.write(f"v{version}/all.yaml", layer(sysctls={"vm.swappiness": version}))
    Path("prod").symlink_to("v1")
    repository.commit()
    Path("prod").unlink()
    Path("prod").symlink_to("v2")
    assert changes("-f", path) == [("10-corp", "update")]


@pytest.mark.parametrize("absolute", [True, False])
def test_an_edit_behind_a_link_is_a_change(repository, absolute):
    repository.write("common/layer.yaml", layer(sysctls={"vm.swappiness": "1"}))
    Path("prod").mkdir()
    Path("prod/layer.yaml").symlink_to(
        (Path.cwd() if absolute else Path("..")) / "common/layer.yaml"
    )
    repository.commit()
    repository.write("common/layer.yaml", layer(sysctls={"vm.swappiness": "2"}))
    assert changes("-f", "prod") == [("10-corp", "update")]


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("fleet", "site", "site"),
        ("fleet", "site", "site/all.yaml"),
        ("fleet/all.yaml", "fleet/other.yaml", "fleet/other.yaml"),
    ],
)
def test_a_renamed_path_is_compared_with_what_it_was(repository, old, new, path):
    repository.commit(workers(), layer(sysctls={"vm.swappiness": "1"}))
    repository.git("mv", old, new)
    [file] = Path().glob("*/*.yaml")
    repository.write(file, workers(), layer(sysctls={"vm.swappiness": "2"}))
    assert changes("-f", path) == [("10-corp", "update")]


def test_a_directory_that_gave_up_one_file_is_not_taken_for_the_new_one(repository):
    repository.write("fleet/layer.yaml", layer())
    repository.commit(workers())
    Path("site").mkdir()
    repository.git("mv", "fleet/layer.yaml", "site")
    assert changes("-f", "site") == []


@pytest.mark.parametrize("left", ["a README", "a link"])
@pytest.mark.parametrize("new", ["site", "site/nodes"])
def test_what_went_with_a_directorys_move_is_deleted(repository, left, new):
    repository.write("fleet/layer.yaml", layer())
    repository.commit(workers())
    Path(new).mkdir(parents=True)
    repository.git("mv", "fleet/all.yaml", new)
    Path("fleet/layer.yaml").unlink()
    if left == "a link":
        Path("fleet").rmdir()
        Path("fleet").symlink_to("site")
    else:
        Path("fleet/README").touch()
    assert changes("-f", "site", "-R") == [("10-corp", "delete")]


@pytest.mark.parametrize("same_checksum", [True, False])
def test_an_image_file_may_move_if_it_keeps_its_checksum(repository, same_checksum):
    shutil.copytree(QUICKSTART, "fleet", ignore=shutil.ignore_patterns("nodes"))
    repository.commit()
    repository.git("mv", "fleet", "site")
    if not same_checksum:
        images = Path("site/images.yaml")
        images.write_text(images.read_text().replace("sha256:5", "sha256:6"))
    plan = data("plan", "-f", "site", "--from", "HEAD", "--offline", expect=int(not same_checksum))
    assert reasons(plan["blocks"]) == ([] if same_checksum else [("base.demo", "ImmutableField")])


@pytest.mark.parametrize("items", [{"item": [layer()]}, {"items": layer()}])
def test_a_mistyped_list_is_not_taken_for_another_programs(repository, items):
    repository.commit(workers(), layer())
    repository.write("fleet/all.yaml", workers(), {"apiVersion": "v1", "kind": "List", **items})
    said = run("plan", "-f", "fleet", "--from", "HEAD", expect=2).err
    assert "fleet/all.yaml:" in said and "items: must be a list of objects" in said


def test_an_edit_that_only_a_cluster_refuses_is_a_warning(repository):
    repository.commit(resource("ConfigMap", "a", data={"a": "1"}, immutable=True))
    plan = repository.plan(resource("ConfigMap", "a", data={"a": "2"}, immutable=True))
    assert reasons(plan["warnings"]) == [("a", "ImmutableField")]


def test_a_moved_readme_shows_no_rename(repository):
    repository.write("fleet/README", workers())
    repository.commit(workers())
    repository.write("site/layer.yaml", layer())
    repository.git("mv", "fleet/README", "site")
    repository.git("rm", "-rq", "fleet")
    assert changes("-f", "site") == [("10-corp", "create")]


def test_a_directory_may_lose_its_last_manifest_but_recursive_may_not_be_forgotten(repository):
    repository.commit(workers())
    Path("fleet/all.yaml").rename("fleet/README")
    assert changes("-f", "fleet") == [("workers", "delete")]
    shutil.rmtree("fleet")
    assert changes("-f", "fleet") == [("workers", "delete")]
    assert "now or at HEAD" in run("plan", "-f", "fleat/a", "--from", "HEAD", expect=2).err
    repository.write("fleet/pools/all.yaml", workers())
    assert "--recursive" in run("plan", "-f", "fleet", "--from", "HEAD", expect=2).err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--from", "origin/main"], "fetch it"),
        (["--from", "HEAD:fleet"], "must name one commit"),
        (["--from=--output=x"], "is not in this repository"),
        (["--from", "HEAD", "--cluster"], "takes no cluster"),
        (["--from", "HEAD", "-f", QUICKSTART], "one repository at a time"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_named(repository, arguments, said, monkeypatch):
    monkeypatch.delenv("NODESMITH_STATE")
    repository.commit(samples.pool())
    assert said in run("plan", "-f", "fleet", *arguments, expect=2).err


def test_a_submodule_is_read_at_the_commit_that_the_ref_records(repository):
    (path := repository.top / "fleet/vendor").mkdir(parents=True)
    vendor = Repository(path)
    vendor.commit(layer(searchDomains=["old.example"]))
    repository.commit(workers())

    command = "plan", "-R", "-f", "fleet", "--from", "HEAD"

    assert data(*command)["objects"] == []
    vendor.commit(layer(searchDomains=["new.example"]))
    assert [one["action"] for one in data(*command)["objects"]] == ["update"]

    shutil.rmtree(path / ".git")
    Repository(path).commit()
    assert "fleet/vendor: lacks the commit" in run(*command).err


@pytest.mark.parametrize("lacking", ["blob:none", "tree:0"])
def test_a_partial_clone_fetches_a_commits_files_together(lacking, repository, monkeypatch):
    for edition in "12":
        for number in range(20):
            repository.write(f"fleet/{number}.yaml", layer(f"l{number}", sysctls={"a.b": edition}))
        repository.commit()
    clone, trace = (repository.top.with_name(name) for name in ("clone", "trace"))
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git("clone", "-q", f"--filter={lacking}", repository.top.as_uri(), clone)
    monkeypatch.chdir(clone)
    monkeypatch.setenv("GIT_TRACE", str(trace))

    plan = data("plan", "-f", "fleet", "--from", "HEAD~1", "--offline")

    assert len(plan["objects"]) == 20
    assert 1 <= trace.read_text().count("built-in: git fetch") <= 2
