"""apply, get, delete, wait and prune on one machine, through the real command line."""

import json
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nodesmith.api.conditions import State
from nodesmith.api.kinds import INSTALL_NAMESPACE, Key
from nodesmith.config.layerstatus import LayerController
from nodesmith.explain.settling import Settling
from nodesmith.formats.yaml import dump_all
from nodesmith.pools.controller import NodePoolController
from nodesmith.store.sqlite.runner import runner_lock
from tests.harness import nodesmith, resource, running
from tests.lab.parts import program
from tests.lab.pki import make_ca

QUICKSTART = Path(__file__).parents[2] / "examples/quickstart"


@pytest.fixture
def site(tmp_path, monkeypatch):
    shutil.copytree(QUICKSTART, tmp_path / "site", ignore=shutil.ignore_patterns("nodes"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NODESMITH_STATE", raising=False)
    return Path("site")


@pytest.fixture
def applied(site):
    nodesmith("apply", "-f", site)
    return site


def get(*words):
    return json.loads(nodesmith("get", *words, "-o", "json").stdout)


def names(kind):
    return [obj["metadata"]["name"] for obj in get(kind)["items"]]


def write(path, *objects):
    path.write_text(dump_all(objects))
    return path


def extra_layer(**settings):
    return resource("MachineConfig", "30-extra", {"pools": ["workers"], **settings})


def test_apply_reads_everything_back_each_time_and_writes_nothing_twice(applied):
    image = lzma.decompress((applied / "demo.raw.xz").read_bytes())
    disk = Path(get("disk", "db")["status"]["path"]).read_bytes()
    assert disk == image.ljust(64 * 2**20, b"\0")
    before = get("nodepool/workers", "disk/db", "golden/base.demo", "host/node-a")
    again = nodesmith("apply", "-f", applied, "-o", "json")
    assert "8 unchanged" in again.stderr and json.loads(again.stdout)["ready"]
    assert get("nodepool/workers", "disk/db", "golden/base.demo", "host/node-a") == before

    (applied / "nodes/a/etc/motd").write_text("edited by hand")
    nodesmith("apply", "-f", applied)
    assert (applied / "nodes/a/etc/motd").read_text() == "Managed by nodesmith.\n"


def test_bad_input_is_exit_2_with_every_error_and_nothing_stored(site):
    write(site / "bad.yaml", extra_layer(searchDomain=["a.example"], nameservers=["x"]))
    done = nodesmith("apply", "-f", site, expect=2)
    assert "site/bad.yaml:" in done.stderr and "searchDomains" in done.stderr
    assert "not an IP address" in done.stderr
    assert not Path(".nodesmith").exists() and not (site / "nodes").exists()


@pytest.mark.parametrize("with_its_file", [False, True])
@pytest.mark.parametrize("applied_as", ["maps/sub/a.yaml", "maps/sub"])
def test_prune_knows_what_was_later_applied_from_inside_its_directory(
    site, with_its_file, applied_as
):
    Path("maps/sub").mkdir(parents=True)
    file = write(
        Path("maps/sub/a.yaml"), resource("ConfigMap", "stays"), resource("ConfigMap", "goes")
    )
    nodesmith("apply", "-Rf", "maps")
    nodesmith("apply", "-f", applied_as)
    assert "2 unchanged" in nodesmith("apply", "-f", applied_as).stderr
    file.unlink()
    write(file.with_stem("b") if with_its_file else file, resource("ConfigMap", "stays"))

    nodesmith("apply", "-Rf", "maps", "--prune")

    assert names("configmaps") == ["stays"]


@pytest.mark.parametrize(("place", "applied_as"), [("sub/a.yaml", "sub"), (".a.yaml", ".a.yaml")])
def test_prune_spares_what_moved_to_a_file_that_it_does_not_read(site, place, applied_as):
    (site / "sub").mkdir()
    file = write(site / "maps.yaml", resource("ConfigMap", "moved"))
    nodesmith("apply", "-f", site)
    file.rename(site / place)
    nodesmith("apply", "-f", site / applied_as)
    nodesmith("apply", "-f", once := write(site / "once.yaml", resource("ConfigMap", "once")))
    once.unlink()

    nodesmith("apply", "-f", site, "--prune")

    assert names("configmaps") == ["moved", "once"]


@pytest.mark.parametrize("other", ["../shared", "team"])
def test_prune_keeps_apart_two_paths_of_which_one_starts_like_the_other(site, monkeypatch, other):
    Path("prod").mkdir()
    monkeypatch.chdir("prod")
    Path(other).mkdir()
    write(Path("a.yaml"), resource("ConfigMap", "own"))
    file = write(Path(other, "a.yaml"), resource("ConfigMap", "goes"))
    nodesmith("apply", "-f", ".", "-f", other)

    assert "pruned" not in nodesmith("apply", "-f", ".", "--prune").stderr
    write(file, resource("ConfigMap", "new"))
    assert "goes pruned" in nodesmith("apply", "-f", other, "--prune").stderr


@pytest.mark.parametrize("then_applied", ["maps", "maps/team"])
def test_prune_reaches_into_subdirectories_only_with_recursive(site, then_applied):
    Path("maps/team/sub").mkdir(parents=True)
    write(Path("maps/a.yaml"), resource("ConfigMap", "top"))
    file = write(Path("maps/b.yaml"), resource("ConfigMap", "deep"))
    nodesmith("apply", "-f", "maps")
    file = file.rename("maps/team/sub/b.yaml")
    nodesmith("apply", "-Rf", then_applied)

    assert "pruned" not in nodesmith("apply", "-f", "maps", "--prune").stderr
    write(file, resource("ConfigMap", "new"))
    assert "deep pruned" in nodesmith("apply", "-Rf", "maps", "--prune").stderr


def test_a_recursive_apply_passes_over_the_roots_of_its_hosts(applied):
    assert "configured" not in nodesmith("apply", "-Rf", applied).stderr


def test_prune_deletes_what_left_the_same_path_but_no_disk_and_nobody_elses(site):
    layer = write(site / "extra.yaml", extra_layer(files=[{"path": "/extra", "content": "x"}]))
    other = write(Path("other.yaml"), resource("ConfigMap", "other"))
    nodesmith("apply", "-f", site, "-f", other)
    assert (site / "nodes/a/extra").exists()
    layer.unlink()
    (site / "images.yaml").unlink()
    done = nodesmith("apply", "-f", site, "--prune")
    assert "machineconfig/30-extra pruned" in done.stderr
    assert not (site / "nodes/a/extra").exists()
    assert (names("catalogs"), names("disks"), names("configmaps")) == ([], ["db"], ["other"])
    assert len(names("renderedconfigs")) == 1


def test_deleting_a_layer_reaches_the_hosts_before_it_returns(applied):
    done = nodesmith("delete", "machineconfig/20-workers")
    assert done.stdout == "machineconfig/20-workers deleted\n"
    assert not (applied / "nodes/b/etc/motd").exists()
    assert "does not exist" in nodesmith("delete", "layer", "20-workers", expect=1).stderr
    nodesmith("delete", "layer", "20-workers", "--ignore-not-found")


def test_wait_does_not_take_a_ready_from_before_a_new_layer(applied):
    layer = write(Path("extra.yaml"), extra_layer(searchDomains=["new.example"]))
    nodesmith("apply", "-f", layer, "--no-wait")
    resolver = applied / "nodes/a/etc/resolv.conf"
    assert "new.example" not in resolver.read_text()
    nodesmith("wait", "nodepool/workers")
    assert "new.example" in resolver.read_text()


def test_wait_under_another_runner_times_out_on_a_stale_ready(applied):
    (applied / "corp-ca.pem").write_text(make_ca("Rotated").pem)
    with runner_lock(Path(".nodesmith")) as held:
        assert held
        nodesmith("wait", "nodepool/workers")
        nodesmith("apply", "-f", applied, "--no-wait")
        done = nodesmith("wait", "nodepool/workers", "--timeout", "1s", expect=1)
    assert "has not yet read the latest trustbundle/corp" in done.stdout
    assert "not settled" in done.stderr


@pytest.mark.parametrize("earlier", [[], ["early"]])
async def test_a_layer_is_not_ready_before_it_has_seen_each_pool_that_read_it(local_store, earlier):
    layer = resource("MachineConfig", "first", {"pools": ["*"]})
    *others, pool = (
        resource("NodePool", name, {"hosts": {"selector": {}}}) for name in [*earlier, "late"]
    )
    await local_store.apply_all(others, manager="test")
    both = [LayerController(), NodePoolController()]
    for obj, controllers in (layer, both), (pool, [NodePoolController()]):
        await local_store.apply(obj, manager="test")
        async with running(local_store, controllers) as world:
            await world.until(Key.of(obj), State.READY)
    keys = [Key.of(obj) for obj in (layer, pool, *others)]
    reasons = [
        one.health.reason for one in await Settling(local_store, keys, INSTALL_NAMESPACE, {}).look()
    ]
    assert reasons[:2] == ["NotReconciled", "NoMachines"]


def test_applying_a_bundle_alone_answers_for_the_pools_that_use_it(applied):
    bundle = resource("TrustBundle", "corp", {"sources": [{"inline": make_ca("Rotated").pem}]})
    done = nodesmith("apply", "-f", "-", input=dump_all([bundle]))
    assert "nodepool/workers" in done.stdout


def test_a_stalled_pool_is_exit_1_and_leaves_its_hosts_as_they_were(applied):
    revision = get("host", "node-a")["status"]["revision"]
    write(applied / "extra.yaml", extra_layer(trust={"system": ["absent"]}))
    assert "trustbundle/absent" in nodesmith("apply", "-f", applied, expect=1).stdout
    assert get("host", "node-a")["status"]["revision"] == revision


def test_prune_removes_a_golden_that_no_catalog_lists_and_spares_the_disk(applied):
    golden = Path(get("golden", "base.demo")["status"]["path"])
    assert nodesmith("prune").stdout == "Nothing to prune.\n"
    nodesmith("delete", "imagecatalog/base")
    assert "would be pruned" in nodesmith("prune", "--dry-run").stdout
    assert golden.exists()
    nodesmith("prune")
    assert not golden.exists() and names("goldens") == []
    nodesmith("wait", "disk/db")


def test_get_prints_tables_masks_secrets_and_explains_mistakes(applied):
    heading, row = nodesmith("get", "goldens", "-A").stdout.splitlines()
    assert dict(zip(heading.split()[:5], row.split(), strict=False)) == {
        "NAMESPACE": "default",
        "NAME": "base.demo",
        "READY": "True",
        "REASON": "Imported",
        "AVAILABLE": "True",
    }
    secret = resource("Secret", "s", stringData={"password": "hunter2"})
    nodesmith("apply", "-f", "-", input=dump_all([secret]))
    assert get("secret", "s")["data"] == {"password": "REDACTED"}
    assert get("secret", "s", "--show-secrets")["data"] == {"password": "aHVudGVyMg=="}
    assert get("disks", "-n", "empty")["items"] == []
    assert "Did you mean nodepool" in nodesmith("get", "nodpool", expect=2).stderr
    assert "does not exist" in nodesmith("get", "disk/absent", expect=1).stderr
    assert (
        "Give only one of --state"
        in nodesmith("get", "disks", "--state", "x", "--cluster", expect=2).stderr
    )


def test_a_reading_command_makes_no_store(site):
    assert get("disks")["items"] == []
    assert not Path(".nodesmith").exists()


def test_shell_completion_offers_commands_flags_and_kinds():
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        environment = os.environ | words | {"_NODESMITH_COMPLETE": "bash_complete"}
        return [word.partition(",")[2] for word in nodesmith(env=environment).stdout.split()]

    assert "_NODESMITH_COMPLETE" in nodesmith("completion", "bash").stdout
    assert complete("nodesmith ap") == ["apply"]
    assert complete("nodesmith apply --pr") == ["--prune"]
    assert complete("nodesmith get gold") == ["goldenimage"]


def test_kubectl_runs_it_as_a_plugin_against_its_own_cluster(cluster, namespace):
    cluster.apply(resource("Disk", "db", {"storage": "1Gi"}, namespace=namespace))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "KUBECONFIG": str(cluster.kubeconfig)}
    command = [program("kubectl"), "nodesmith", "get", "disks", "-n", namespace]
    assert "\ndb " in subprocess.check_output(command, env=environment, text=True)


def test_wait_without_a_name_goes_on_with_everything(site):
    nodesmith("apply", "-f", site, "--no-wait")
    assert "9 ready" in nodesmith("wait").stdout
    assert "nothing to wait for" in nodesmith("wait", "-n", "other", expect=1).stderr


def test_deleting_a_disk_says_that_its_volume_stays(applied):
    path = get("disk", "db")["status"]["path"]
    assert f"{path} stays" in nodesmith("delete", "disk/db").stdout
    assert Path(path).exists()


def test_plan_warns_of_hosts_that_a_selector_would_drop(applied):
    pool = resource("NodePool", "workers", {"hosts": {"selector": {"matchLabels": {"a": "b"}}}})
    plan = json.loads(nodesmith("plan", "-f", write(Path("pool.yaml"), pool), "-o", "json").stdout)
    (warning,) = plan["warnings"]
    assert "2 hosts would leave it (node-a, node-b)" in warning["message"]
