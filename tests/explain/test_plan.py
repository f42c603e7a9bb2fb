"""plan, and the question that apply asks, on one machine."""

from pathlib import Path

import pytest

from nodesmith.api.rollout import ALLOW_REVISION
from tests.agent.hosts import lay_out
from tests.explain.commands import data, run, terminal, write
from tests.harness import resource
from tests.images.manifests import bundle, catalog, disk, image, secret
from tests.lab import disks
from tests.lab.imageserver import ImageServer
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import layer

SITE = Path("site")
WORKERS = [
    resource("NodePool", "workers", {"hosts": {"selector": {"matchLabels": {"role": "worker"}}}}),
    *(resource("Host", name, {"root": name}, labels={"role": "worker"}) for name in ("a", "b")),
]


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "disk.raw"
    disks.filesystem(path, size_mib=8, programs_mib=1)
    return path


@pytest.fixture
def server():
    with ImageServer() as server:
        yield server


def apply(*objects):
    run("apply", "-f", write(SITE, *objects))


def plan(*objects, flags=(), expect=0):
    """As data, with the text for people under `text`."""
    arguments = "plan", "-f", write(SITE, *objects), *flags
    return data(*arguments, expect=expect) | {"text": run(*arguments, expect=expect).out}


def diff(planned):
    (pool,) = planned["pools"]
    return {one["path"]: (one["before"], one["after"], one["layer"]) for one in pool["diff"]}


def actions(changes):
    return {one["name"]: one.get("action") or one["reason"] for one in changes}


def test_a_plan_writes_nothing_and_exit_code_tells_whether_anything_would_change():
    objects = *WORKERS, layer(searchDomains=["corp.example"])
    assert "file write on a, b" in plan(*objects, flags=["--exit-code"], expect=3)["text"]
    assert sorted(map(str, Path().rglob("*"))) == ["site", "site/manifest.yaml"]
    apply(*objects)
    assert plan(*objects, flags=["--exit-code"])["text"] == "No changes.\n"


def test_each_changed_value_names_its_layer_and_an_overridden_one_does_not_show():
    over = layer("20-over", sysctls={"vm.swappiness": "1"})
    apply(*WORKERS, layer(sysctls={"vm.swappiness": "9"}, nameservers=["192.0.2.1"]), over)
    base = layer(sysctls={"vm.swappiness": "8"}, searchDomains=["corp.example"])
    added = layer("30-new", timeServers=["ntp.corp.example"])
    assert diff(plan(*WORKERS, base, over, added)) == {
        "nameservers": (["192.0.2.1"], None, "10-corp"),
        "searchDomains": (None, ["corp.example"], "10-corp"),
        "timeServers": (None, ["ntp.corp.example"], "30-new"),
    }
    pruned = plan(*WORKERS, base, flags=["--prune"])
    assert actions(pruned["objects"]) == {"10-corp": "update", "20-over": "delete"}
    assert diff(pruned)["sysctls[vm.swappiness]"] == ("1", "8", "10-corp")


def test_a_talos_pool_shows_its_final_config_with_the_layer_behind_a_patch():
    objects = samples.pool(), layer(sysctls={"vm.swappiness": "9"})
    apply(*objects, samples.join_secret())
    patch = layer("20-patch", talosPatches=["machine: {sysctls: {vm.swappiness: '1'}}"])
    token = "newtok.0123456789abcdef"
    planned = plan(*objects, patch, samples.join_secret(samples.worker_config(token=token)))
    assert diff(planned) == {
        "machine.sysctls[vm.swappiness]": ("9", "1", "20-patch"),
        "machine.token": ("REDACTED", "REDACTED", None),
    }
    assert [one for one in (token, *samples.SECRETS) if one in str(planned)] == []


def test_a_secret_shows_as_changed_and_never_as_a_value():
    def objects(word):
        file = {"path": "/etc/token", "secret": {"name": "token", "key": "value"}}
        proxy = {"https": f"http://user:{word}@proxy.corp.example:3128"}
        return *WORKERS, secret("token", value=word), layer(files=[file], proxy=proxy)

    apply(*objects("firstWord0042"))
    planned = plan(*objects("otherWord0042"))
    assert planned["text"].count("changed; the value is secret") == len(diff(planned)) == 2
    for word in ("firstWord0042", "otherWord0042"):
        assert word not in str(planned) and samples.encoded(word) not in str(planned)


@pytest.mark.parametrize(
    ("on_change", "said", "disruptive"),
    [
        ({}, "file write", False),
        ({"restart": ["chronyd.service"]}, "restart", False),
        ({"drain": True}, "drain", True),
        ({"reboot": True}, "reboot", True),
    ],
)
def test_it_says_which_hosts_are_disrupted_and_how(on_change, said, disruptive):
    bystander = resource("Host", "c", {"root": "c"})
    apply(*WORKERS, bystander)
    planned = plan(layer(files=[{"path": "/etc/a", "content": "a", "onChange": on_change}]))
    assert f"» {said} on a, b, 1 at a time" in planned["text"]
    assert planned["text"].endswith(f"Plan: 1 object changed, {said} on 2 hosts.\n")
    assert planned["disruptive"] == disruptive


def test_it_says_what_is_imported_replaced_refused_and_retired(server, content):
    old, new = (server.add(f"/{name}.raw", content) for name in ("old", "new"))

    def images(url, *others):
        entries = image("fixed", url), image("moving", url, onChange="Replace")
        entries += tuple(image(name, old) for name in ("same", *others))
        return bundle(server.ca), catalog(*entries, trustBundle="corp")

    apply(*images(old, "leaving"), disk(image="base.same"))
    planned = plan(*images(new, "coming"), disk(image="base.same", storage="16Mi"), expect=1)
    assert actions(planned["volumes"]) == {
        "base.moving": "replace",
        "base.coming": "import",
        "base.leaving": "retire",
        "db": "grow",
    }
    assert actions(planned["blocks"]) == {"base.fixed": "ImmutableField"}
    assert "(raw, 8 MiB)" in planned["text"]


def test_it_peeks_at_each_new_url_unless_offline(server, content):
    entries = (
        image("good", server.add("/good.raw", content)),
        image("untrusted", f"{server.url}/good.raw", trustBundle=""),
        image("absent", f"{server.url}/absent.raw?sig=signedWord0042"),
        image("page", server.add("/page.raw", b"<html>Sign in</html>")),
        image("busy", server.add("/busy.raw", status=503)),
    )
    objects = bundle(server.ca), catalog(*entries, trustBundle="corp")
    assert plan(*objects, flags=["--offline"])["blocks"] == server.requests == []
    planned = plan(*objects, expect=1)
    assert actions(planned["blocks"]) == {
        "base.untrusted": "UnknownAuthority",
        "base.absent": "NotFound",
        "base.page": "NotADiskImage",
    }
    assert actions(planned["warnings"]) == {"base.busy": "ServerError"}
    assert "signedWord0042" not in str(planned)


def test_a_disk_is_not_blocked_by_a_failure_that_its_image_has_got_over(server, content):
    entry = image("a", f"{server.url}/a.raw")
    objects = bundle(server.ca), catalog(entry, trustBundle="corp"), disk(image="base.a")
    run("apply", "-f", write(SITE, *objects), expect=1)
    blocks = plan(*objects, expect=1)["blocks"]
    assert actions(blocks) == {"base.a": "NotFound", "db": "ImageFailing"}

    server.add("/a.raw", content)
    planned = plan(*objects)
    assert planned["blocks"] == planned["warnings"] == []
    assert [volume["name"] for volume in planned["volumes"]] == ["base.a", "db"]
    apply(*objects)


def test_it_warns_of_an_earlier_failure_that_the_first_bytes_cannot_show(server, content):
    def site(digit):
        entry = image("a", server.add("/a.raw", content), checksum="sha256:" + digit * 64)
        return bundle(server.ca), catalog(entry, trustBundle="corp")

    run("apply", "-f", write(SITE, *site("0")), expect=1)
    assert actions(plan(*site("0"))["warnings"]) == {"base.a": "ChecksumMismatch"}
    assert plan(*site("1"))["warnings"] == []


@pytest.mark.parametrize("user", ["catalog", "registry", "mirror"])
def test_it_warns_of_removing_a_ca_only_if_an_endpoint_depends_on_it(server, content, user):
    address, spare = f"localhost:{server.port}", make_ca("Spare")
    users = {
        "catalog": [catalog(image("a", server.add("/a.raw", content)), trustBundle="corp")],
        "registry": [*WORKERS, layer(trust={"registries": {address: "corp"}})],
        "mirror": [*WORKERS, layer(trust={"system": ["corp"]}, mirrors={"quay.io": [server.url]})],
    }
    apply(bundle(server.ca, spare), *users[user])
    assert plan(bundle(server.ca))["warnings"] == []
    remarks, code = ("warnings", 0) if user == "catalog" else ("blocks", 1)  # a pool is held
    (warning,) = plan(bundle(spare), expect=code)[remarks]
    assert f"{address} would no longer be trusted, without CN=Image Server" in warning["message"]
    (unsure,) = plan(bundle(server.ca), flags=["--offline"])["warnings"]
    assert "may depend on CN=Spare" in unsure["message"]


def test_a_held_change_stays_blocked_in_the_next_plan_until_it_has_begun(server):
    trust = {"registries": {f"localhost:{server.port}": "corp"}}
    lay_out(SITE / "b", {"/etc/theirs": ""})
    apply(*WORKERS, bundle(server.ca), layer(trust=trust))
    fails_on_b = layer(trust=trust, files=[{"path": "/etc/theirs/motd", "content": ""}])
    change = bundle(make_ca("New")), fails_on_b
    run("apply", "-f", write(SITE, *change), expect=1)

    def reasons():
        return {block["reason"] for block in plan(*WORKERS, *change, expect=1)["blocks"]}

    assert "WouldBreak" in reasons()

    allow = {ALLOW_REVISION: data("get", "nodepool/workers")["status"]["revision"]}
    allowed = WORKERS[0] | {"metadata": WORKERS[0]["metadata"] | {"annotations": allow}}
    run("apply", "-f", write(SITE, allowed), expect=1)
    run("apply", "-f", write(SITE, WORKERS[0]), expect=1)
    assert reasons() == {"ApplyFailed"}


def test_a_change_that_would_stall_a_pool_is_blocked_with_the_fix():
    apply(*WORKERS)
    planned = plan(layer(trust={"system": ["absent"]}), expect=1)
    assert actions(planned["blocks"]) == {"workers": "InputMissing"}
    assert "Fix: " in planned["text"]


def motd(text="ours", path="/etc/motd", **fields):
    return layer(files=[{"path": path, "content": text}], **fields)


def host_pool(name, **hosts):
    return resource(
        "NodePool", name, {"hosts": {"selector": {"matchLabels": {"role": name}}, **hosts}}
    )


def host(name, role, root=None):
    return resource("Host", name, {"root": root or name}, labels={"role": role})


def test_what_left_the_files_is_named_and_is_a_change_only_with_prune(content):
    images = catalog(image("a", file=str(content)))
    apply(*WORKERS, motd(), images, disk(image="base.a"))
    planned = plan(*WORKERS, images, flags=["--exit-code"])
    assert {one["name"] for one in planned["notInFiles"]} == {"10-corp", "db"}
    assert "? machineconfig/10-corp" in planned["text"] and "add --prune" in planned["text"]
    pruned = plan(*WORKERS, images, flags=["--exit-code", "--prune"], expect=3)
    assert [one["name"] for one in pruned["notInFiles"]] == ["db"]
    assert "removes /etc/motd" in pruned["text"] and "delete disk/db -n default" in pruned["text"]


def test_a_host_that_leaves_keeps_its_config_and_one_that_moves_has_it_undone():
    shared = host_pool("red"), host_pool("blue"), motd(pools=["red"])
    apply(*shared, host("a", "red"), host("b", "red"))
    objects = *shared, host("a", "none"), host("b", "blue")
    planned = plan(*objects)
    assert "host/a: from red to no pool, keeping its revision" in planned["text"]
    assert "host/b: from red to blue; what only red sets is undone" in planned["text"]
    assert "- files[/etc/motd].content: ours" in planned["text"]
    assert "removes /etc/motd" in planned["text"]
    apply(*objects)
    assert [path.parts[1] for path in SITE.glob("*/etc/motd")] == ["a"]


def test_the_first_registry_ca_restarts_only_a_containerd_without_a_config_path():
    config = 'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/certs"\n'
    lay_out(SITE / "b", {"/etc/containerd/config.toml": config})

    ca = make_ca("Corp")

    def objects(*registries):
        trust = {"registries": dict.fromkeys(registries, "corp")}
        return *WORKERS, bundle(ca), layer(trust=trust)

    text = plan(*objects("one.example"))["text"]
    assert "» restart on a\n      /etc/containerd/config.toml: restarts containerd.service" in text
    assert "» file write on b\n      writes /certs/one.example/" in text
    apply(*objects("one.example"))
    assert "restart" not in plan(*objects("one.example", "two.example"))["text"]


def test_a_hand_edit_is_repaired_or_blocks_as_the_pool_asks():
    def objects(policy, text="ours"):
        return host_pool("red", onDrift=policy), host("a", "red"), motd(text)

    apply(*objects("Report"))
    (SITE / "a/etc/motd").write_text("hunter2")
    reported = plan(*objects("Report"), flags=["--exit-code"], expect=1)
    assert actions(reported["blocks"]) == {"a": "Drifted", "red": "Drifted"}
    for overwriting in (objects("Report", "new"), objects("Repair")):
        planned = plan(*overwriting, flags=["--exit-code"], expect=3)
        assert "overwrites what was changed by hand: /etc/motd" in planned["text"]
        assert "hunter2" not in str(planned)
    apply(*objects("Repair"))
    (SITE / "a/etc/motd").unlink()
    repair = plan(*objects("Repair"), flags=["--exit-code"], expect=3)
    assert repair["text"].endswith("Plan: file write on 1 host.\n")


@pytest.mark.parametrize(
    ("others", "reason", "said"),
    [
        ([motd(), host("b", "none", "./a")], "OwnedElsewhere", "Host b has the root"),
        ([motd(path="/etc/theirs/motd")], "ApplyFailed", "/etc/theirs is not a directory"),
        ([motd(), motd(path="/etc/motd/a", name="20")], "InvalidConfig", "both a file and the dir"),
    ],
)
def test_a_host_that_would_fail_is_blocked_with_the_message_that_apply_gives(others, reason, said):
    lay_out(SITE / "a", {"/etc/theirs": ""})
    planned = plan(host_pool("red"), host("a", "red"), *others, expect=1)
    (block,) = (one for one in planned["blocks"] if one["name"] == "a")
    assert block["reason"] == reason and said in block["message"]
    assert "file write" not in planned["text"]
    run("apply", "-f", SITE, expect=1)
    assert data("get", "host/a")["status"]["conditions"][0]["message"] == block["message"]


def test_a_root_that_a_host_of_another_namespace_has_is_blocked_with_that_namespace():
    ours = host_pool("red"), host("a", "red"), motd()
    apply(*ours)
    theirs = [obj | {"metadata": obj["metadata"] | {"namespace": "other"}} for obj in ours]
    assert "Host a in namespace default has the root" in plan(*theirs, expect=1)["text"]


def test_a_layer_for_one_host_shows_its_values_under_that_host():
    apply(*WORKERS, motd())
    planned = plan(*WORKERS, motd(), layer("20-b", hosts=["b"], sysctls={"vm.swappiness": "1"}))
    assert (
        "  on b:\n    + sysctls[vm.swappiness]: 1  (20-b)\n  » file write on b\n" in planned["text"]
    )


def test_plan_and_status_warn_of_a_layer_whose_pools_have_no_machines():
    objects = host_pool("red"), motd()
    assert actions(plan(*objects)["warnings"]) == {"10-corp": "NoMachines"}
    apply(*objects)
    shown = run("status").out
    assert "warning: there is no machine in pool red" in shown and "RolledOut" not in shown
    assert plan(*objects, host("a", "red"))["warnings"] == []
    apply(*objects, host("a", "red"))
    assert "warning" not in run("status").out


@pytest.mark.parametrize("others", [[], ["red"]])
def test_plan_and_status_name_a_listed_pool_that_does_not_exist(others):
    red, typo = [host_pool("red"), host("a", "red")], layer("20-typo", pools=[*others, "bleu"])
    said = "there is no pool bleu in namespace default; create it, or correct spec.pools"
    assert [one["message"] for one in plan(*red, typo)["warnings"]] == [said]
    apply(*red, typo)
    assert f"warning: {said}" in " ".join(run("status").out.split())
    assert plan(*red, typo)["warnings"] == []
    apply(*red, typo, host_pool("bleu"), host("b", "bleu"))
    assert "warning" not in run("status").out


def test_plan_takes_the_pools_to_be_elsewhere_when_it_sees_none():
    assert plan(layer("20-alone", pools=["red"]))["warnings"] == []


@pytest.mark.parametrize(
    ("content", "warns"),
    [("nameserver 192.0.2.99\n", True), ("options ndots:2\nnameserver 192.0.2.53\n", False)],
)
def test_plan_and_status_say_when_a_field_replaces_part_of_a_given_file(content, warns):
    files = [{"path": "/etc/resolv.conf", "content": content}]
    objects = *WORKERS, layer("10-dns", nameservers=["192.0.2.53", "192.0.2.54"], files=files)
    said = "another field replaces what files[/etc/resolv.conf] gives for nameserver"
    assert any(said in one["message"] for one in plan(*objects)["warnings"]) == warns
    apply(*objects)
    assert (said in " ".join(run("status").out.split())) == warns


def test_the_marks_for_prune_are_no_change_to_a_pool():
    file = write(SITE, *WORKERS, motd())
    run("apply", "-f", file.parent)
    run("apply", "-f", file)
    assert "nodesmith.dev/source-directory" in data("get", "nodepool/workers")["metadata"]["labels"]
    assert data("plan", "-f", SITE, "--exit-code")["objects"] == []


def draining(text):
    file = {"path": "/etc/a", "content": text, "onChange": {"drain": True}}
    return write(SITE, *WORKERS, layer(files=[file]))


@pytest.mark.parametrize(
    ("keys", "code", "left"), [("y\n", 0, "new"), ("\n", 1, "old"), ("\x03", 130, "old")]
)
def test_apply_on_a_terminal_shows_the_plan_and_asks_before_a_drain(keys, code, left):
    run("apply", "-f", draining("old"))
    with terminal("apply", "-f", draining("new")) as screen:
        screen.read_until("Apply this? [y/N]")
        assert "» drain on a, b" in screen.text
        screen.type(keys)
        assert screen.finish() == code
    assert (SITE / "a/etc/a").read_text() == left
    assert data("plan", "-f", draining(left))["changes"] is False


def test_apply_does_not_ask_with_yes_or_about_a_harmless_change():
    with terminal("apply", "-f", draining("new"), "--yes") as told:
        assert told.finish() == 0
    with terminal("apply", "-f", write(SITE, layer("20", nameservers=["192.0.2.1"]))) as harmless:
        assert harmless.finish() == 0
    assert "Apply this?" not in told.text + harmless.text


def test_a_hosts_warning_keeps_its_own_reason():
    lay_out(SITE / "a", {f"/usr/local/share/ca-certificates/nodesmith-{'0' * 64}.crt": ""})
    assert actions(plan(*WORKERS, motd())["warnings"]) == {"a": "StillTrusted"}
