"""`delete` on a terminal and in a script, and a project that is moved or copied with its store."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from nodesmith.agent.ledger import LEDGER
from tests.explain.commands import data, run, terminal
from tests.harness import resource
from tests.images.manifests import bundle, catalog, disk, image
from tests.lab.pki import make_ca
from tests.pools.taloshosts.site import SECRET_FIELD

LAYER = resource(
    "MachineConfig", "motd", {"pools": ["*"], "files": [{"path": "/etc/motd", "content": "hello"}]}
)
SITE = [
    catalog(image("os", file="os.raw"), deletionPolicy="Delete"),
    disk(image="base.os", deletionPolicy="Delete"),
    resource("Host", "a", {"root": "hosts/a"}),
    resource("NodePool", "workers", {"hosts": {"selector": {}}}),
]


@pytest.fixture
def applied(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("NODESMITH_STATE", raising=False)
    Path("os.raw").write_bytes(bytes(4096))
    Path("site.yaml").write_text(yaml.safe_dump_all([*SITE, LAYER]))
    return run("apply", "-f", "site.yaml")


def test_apply_warns_of_an_image_that_has_no_layout(applied):
    assert "warning: it has no partition table or file system" in applied.out


def test_delete_says_what_goes_and_asks_on_a_terminal(applied):
    (volume,) = Path().rglob("disk.raw")
    with terminal("delete", "disk/db", "nodepool/workers", "imagecatalog/base") as screen:
        screen.read_until("Delete this? [y/N]")
        screen.type("\n")
        assert screen.finish() == 1
    assert "disk.raw will be deleted, with all its data" in screen.text
    assert "1 machine will keep the present config" in screen.text
    assert "the volumes of 1 image will be deleted (base.os)" in screen.text
    run("get", "disk/db")

    with terminal("delete", "disk/db") as screen:
        screen.read_until("[y/N]")
        screen.type("y\n")
        assert screen.finish() == 0 and not volume.exists()
    with terminal("delete", "nodepool/workers", "--yes") as screen:
        assert screen.finish() == 0 and "[y/N]" not in screen.text


def test_deleting_a_layer_asks_nothing_if_no_machine_is_disrupted(applied):
    with terminal("delete", "machineconfig/motd") as screen:
        assert screen.finish() == 0 and "[y/N]" not in screen.text


def test_deleting_a_layer_asks_before_a_drain(applied):
    file = {"path": "/etc/app.conf", "content": "a", "onChange": {"drain": True}}
    layer = resource("MachineConfig", "app", {"pools": ["*"], "files": [file]})
    Path("app.yaml").write_text(yaml.safe_dump(layer))
    run("apply", "-f", "app.yaml")

    with terminal("delete", "machineconfig/app") as screen:
        screen.read_until("Delete this? [y/N]")
        screen.type("n\n")
        assert screen.finish() == 1 and "drain on a" in screen.text
    assert Path("hosts/a/etc/app.conf").exists()


def test_deleting_a_bundle_in_use_says_that_its_users_stall(applied):
    layer = resource("MachineConfig", "ca", {"pools": ["*"], "trust": {"system": ["corp"]}})
    Path("ca.yaml").write_text(yaml.safe_dump_all([bundle(make_ca("Corp")), layer]))
    run("apply", "-f", "ca.yaml")

    assert "it has 1 user among pools and images" in run("delete", "trustbundle/corp").err


def test_delete_in_a_script_tells_and_does_not_ask(applied):
    done = run("delete", "disk/db")

    assert done.out == "disk/db deleted\n" and "with all its data" in done.err


def test_a_moved_project_needs_no_source_file_and_still_prunes(applied, tmp_path, monkeypatch):
    Path("os.raw").unlink()
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "renamed"))
    Path("site.yaml").write_text(yaml.safe_dump_all(SITE))

    assert "machineconfig/motd pruned" in run("apply", "-f", "site.yaml", "--prune").err

    golden = json.loads(run("get", "goldenimage/base.os", "-ojson").out)
    assert Path(golden["status"]["path"]).is_relative_to(tmp_path / "renamed")
    assert not Path("hosts/a/etc/motd").exists()


def test_nothing_is_written_where_a_project_used_to_be(applied, tmp_path, monkeypatch):
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "renamed"))

    assert "the store has moved" in run("wait", "host/a", expect=1).out
    run("apply", "-f", "site.yaml")

    assert not (tmp_path / "project").exists()


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_plan_foresees_that_hosts_stall_in_a_relocated_project(
    applied, tmp_path, monkeypatch, relocate
):
    monkeypatch.chdir(relocate(tmp_path / "project", tmp_path / "new"))
    Path("layer.yaml").write_text(yaml.safe_dump(LAYER).replace("hello", "goodbye"))

    blocks = data("plan", "-f", "layer.yaml", expect=1)["blocks"]
    run("apply", "-f", "layer.yaml", expect=1)

    cause = data("get", "host/a")["status"]["cause"]
    assert "the store has moved" in cause["seen"]
    assert {block["kind"]: block["message"] for block in blocks} == dict.fromkeys(
        ("Host", "NodePool"), f"{cause['seen']}; {cause['fix']}"
    )
    assert data("plan", "-f", "site.yaml")["blocks"] == []


@pytest.mark.parametrize("mishap", ["moved", "renamed"])
def test_a_root_that_is_not_the_hosts_own_rolls_no_revision_back(
    applied, tmp_path, monkeypatch, mishap
):
    pool = {"hosts": {"selector": {}}, "rollout": {"onFailure": "RollBack"}}
    site = [resource("Host", "a", {"root": "hosts/a"}), resource("NodePool", "workers", pool)]
    Path("site.yaml").write_text(yaml.safe_dump_all(site))
    run("apply", "-f", "site.yaml")
    edit = yaml.safe_dump(LAYER).replace("hello", "goodbye")
    if mishap == "moved":
        monkeypatch.chdir(shutil.move(tmp_path / "project", tmp_path / "new"))
    else:
        edit += "---\n" + yaml.safe_dump(resource("Host", "b", {"root": "hosts/a"}))
    Path("edit.yaml").write_text(edit)
    run("apply", "-f", "edit.yaml", expect=1)

    if mishap == "renamed":
        run("delete", "host/b")
    run("apply", "-f", "site.yaml")
    assert Path("hosts/a/etc/motd").read_text() == "goodbye"


@pytest.mark.parametrize("place", ["copy", "project/inside", "."])
def test_a_copied_project_leaves_the_original_alone(applied, tmp_path, monkeypatch, place):
    original = tmp_path / "project"
    (volume,) = original.rglob("disk.raw")
    shutil.copytree(
        shutil.copytree(original, tmp_path / "way"), tmp_path / place, dirs_exist_ok=True
    )
    monkeypatch.chdir(tmp_path / place)

    assert "copied from there" in run("wait", "host/a", expect=1).out
    run("delete", "machineconfig/motd", "disk/db", expect=None)
    assert (original / "hosts/a/etc/motd").exists() and volume.exists()

    run("apply", "-f", "site.yaml")
    assert Path("hosts/a/etc/motd").exists() and (original / "hosts/a/etc/motd").exists()


def test_a_copied_project_still_prunes(applied, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tmp_path / "project", tmp_path / "copy"))
    Path("site.yaml").write_text(yaml.safe_dump_all(SITE))

    assert "machineconfig/motd pruned" in run("apply", "-f", "site.yaml", "--prune").err

    assert (tmp_path / "project/hosts/a/etc/motd").exists()


def test_a_store_that_moves_alone_keeps_its_hosts(applied, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    state = Path(".nodesmith").rename(tmp_path / "elsewhere/.nodesmith")

    run("delete", "machineconfig/motd", "--state", state)

    assert not Path("hosts/a/etc/motd").exists()


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_status_and_why_believe_no_ready_about_the_former_directory(
    applied, tmp_path, monkeypatch, relocate
):
    monkeypatch.chdir(relocate(tmp_path / "project", tmp_path / "new"))

    (pool,) = (one for one in data("status", expect=1)["items"] if one["kind"] == "NodePool")
    explained = [data("why", *about, expect=1) for about in ([], ["host/a"], ["nodepool/workers"])]

    run("wait", "host/a", expect=1)
    cause = data("get", "host/a")["status"]["cause"]
    for one in (pool, *pool["children"]):
        assert one["state"] == "Stalled" and one["cause"].items() <= cause.items()
    for answer in explained:
        owned = [one for one in answer["causes"] if one["reason"] == "OwnedElsewhere"]
        assert [one["cause"] for one in owned] == [cause["seen"]]
    run("apply", "-f", "site.yaml")
    run("status")


def test_a_copys_volumes_are_not_ready_while_status_names_the_originals(
    applied, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(tmp_path / "project", tmp_path / "copy"))

    states = {one["kind"]: one["state"] for one in data("status", expect=1)["items"]}
    assert states["Disk"] == states["ImageCatalog"] == "Stalled"
    for name in ("disk/db", "imagecatalog/base"):
        assert "run `nodesmith wait`" in run("why", name, expect=1).out
    assert "copied from there" in run("get", "disks", "-ojson").err

    run("wait", expect=1)  # the Host's root is still the original's

    assert run("get", "disk/db", "goldenimage/base.os").err == ""
    run("why", "imagecatalog/base")


@pytest.mark.parametrize(
    "fault", ["no root", "file", "no records", "damaged ledger", "newer ledger", "address"]
)
def test_a_fault_of_a_hosts_own_set_up_rolls_no_revision_back(applied, fault):
    def apply(text, host, expect):
        pool = {"hosts": {"selector": {}}, "rollout": {"onFailure": "RollBack"}}
        site = [resource("Host", "b", host), resource("NodePool", "workers", pool), LAYER]
        Path("edit.yaml").write_text(yaml.safe_dump_all(site).replace("hello", text))
        run("apply", "-f", "edit.yaml", expect=expect)

    apply("hello", {"root": "hosts/b"}, 0)
    in_the_way = {"file": "bad", "no records": "bad/var", "damaged ledger": f"bad{LEDGER}"}
    if path := in_the_way.get(fault.replace("newer", "damaged")):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text('{"version": 99}' if fault == "newer ledger" else "junk")

    apply(
        "goodbye",
        {"root": "bad"} if path else {"address": "127.0.0.1:1"} if fault == "address" else {},
        1,
    )

    status = data("get", "nodepool/workers")["status"]
    assert "rolledBack" not in status
    assert status["cause"]["reason"] == ("ApplyFailed" if path else "InvalidConfig")
    apply("goodbye", {"root": "hosts/b"}, 0)
    assert [Path(f"hosts/{one}/etc/motd").read_text() for one in "ab"] == ["goodbye"] * 2


def test_a_linux_host_in_a_pool_of_talos_machines_rolls_no_revision_back(applied):
    def apply(hosts, expect):
        pool = {"hosts": {"selector": {}, **hosts}, "rollout": {"onFailure": "RollBack"}}
        layer = {"pools": ["workers"], "sysctls": {"vm.swappiness": "1"}}
        site = [
            resource("NodePool", "workers", pool),
            resource("MachineConfig", LAYER["metadata"]["name"], layer),
        ]
        Path("edit.yaml").write_text(yaml.safe_dump_all(site))
        run("apply", "-f", "edit.yaml", expect=expect)

    apply({}, 0)
    apply({"talos": {"talosconfig": SECRET_FIELD}}, 1)

    status = data("get", "nodepool/workers")["status"]
    assert "rolledBack" not in status
    assert "this is a Linux host" in status["cause"]["seen"]
