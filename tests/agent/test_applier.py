import json
import os
import tomllib

import pytest

from nodesmith.agent.ledger import LEDGER
from nodesmith.api.reasons import Fault, Reason
from tests.agent.hosts import config, file, lay_out, picture
from tests.lab.pki import make_ca

CA = make_ca("Corp Root")
EVERYTHING = config(
    trust={"system": CA.pem, "registries": {"registry.test:5000": CA.pem}},
    mirrors={"docker.io": ["https://registry.test:5000"]},
    nameservers=["192.0.2.53"],
    searchDomains=["corp.test"],
    timeServers=["ntp.test"],
    proxy={"https": "http://proxy.test:3128"},
    sysctls={"vm.max_map_count": "262144"},
    kubelet={"config": {"maxPods": 200}},
    units=[{"name": "backup.timer", "content": "[Install]\nWantedBy=timers.target\n"}],
    files=[file("/etc/motd"), file("/opt/deep/er/tool", mode="0755")],
)
KUBEADM = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nport: 1\n"
THEIRS = {
    "/etc/motd": "theirs\n",
    "/etc/resolv.conf": "# dhcp\nnameserver 10.0.0.1\noptions ndots:2\n",
    "/etc/containerd/config.toml": "# theirs\nversion = 2\n",
    "/etc/containerd/certs.d/_default/hosts.toml": '[host."https://cache.test"]\n',
    "/var/lib/kubelet/config.yaml": KUBEADM,
}
KUBELET = "var/lib/kubelet/config.yaml"


@pytest.mark.parametrize("theirs", [{}, THEIRS], ids=["empty", "in use"])
def test_what_leaves_the_config_leaves_the_root_and_originals_come_back(root, applier, theirs):
    lay_out(root, theirs)
    before = picture(root)
    applier.apply(EVERYTHING, "one")
    assert (root / "etc/motd").read_text() == "ours\n"
    assert (root / "opt/deep/er/tool").stat().st_mode & 0o7777 == 0o755
    applier.apply(config(files=[file("/etc/motd", "second\n")]), "two")
    applier.apply(config(), "three")
    assert picture(root) == before


@pytest.mark.parametrize("theirs", [{}, THEIRS], ids=["empty", "in use"])
def test_an_unchanged_second_pass_writes_nothing(root, applier, theirs):
    def stamps():
        return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in root.rglob("*")}

    lay_out(root, theirs)
    applier.apply(EVERYTHING, "one")
    before = stamps()
    assert applier.apply(EVERYTHING, "one").repaired == []
    assert stamps() == before


def test_uninstalling_restores_the_originals_and_forgets_the_host(root, applier):
    lay_out(root, THEIRS)
    before = picture(root)
    applier.apply(EVERYTHING, "one")
    assert "/etc/motd" in applier.uninstall()
    assert picture(root) == before
    assert not (root / "var/lib/nodesmith/host").exists()
    assert applier.uninstall() == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_original_comes_back_with_its_owner_and_mode(root, applier):
    lay_out(root, {"/etc/motd": "theirs"})
    os.chown(root / "etc/motd", 12, 34)
    (root / "etc/motd").chmod(0o4750)
    applier.apply(config(files=[file("/etc/motd")]), "one")
    assert (root / "etc/motd").stat().st_uid == 0
    applier.apply(config(), "two")
    found = (root / "etc/motd").stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o7777) == (12, 34, 0o4750)


def test_a_symlinked_resolv_conf_is_replaced_and_later_linked_again(root, applier):
    lay_out(root, {"/run/resolvconf/resolv.conf": "nameserver 10.0.0.1\n", "/etc/hostname": "a"})
    (root / "etc/resolv.conf").symlink_to("/run/resolvconf/resolv.conf")
    before = picture(root)
    applier.apply(config(searchDomains=["corp.test"]), "one")
    assert (root / "etc/resolv.conf").read_text() == "nameserver 10.0.0.1\nsearch corp.test\n"
    assert (root / "run/resolvconf/resolv.conf").read_text() == "nameserver 10.0.0.1\n"
    applier.apply(config(), "two")
    assert picture(root) == before


def test_a_path_can_turn_from_a_file_into_a_directory_and_back(root, applier):
    for number, path in enumerate(["/etc/app", "/etc/app/conf/x", "/etc/app"]):
        applier.apply(config(files=[file(path)]), str(number))
        assert (root / path[1:]).read_text() == "ours\n"


def test_two_spellings_of_one_file_are_one_file(root, applier):
    lay_out(root, {"/usr/lib/x": "theirs"})
    (root / "lib").symlink_to("usr/lib")
    with pytest.raises(Fault, match="one file"):
        applier.apply(config(files=[file("/lib/x"), file("/usr/lib/x")]), "both")
    applier.apply(config(files=[file("/lib/x")]), "one")
    applier.apply(config(files=[file("/usr/lib/x")]), "two")
    applier.apply(config(), "three")
    assert (root / "usr/lib/x").read_text() == "theirs"


@pytest.mark.parametrize("obstacle", ["directory", "pipe", "file above"])
def test_one_file_that_cannot_be_written_leaves_the_whole_root_as_it_was(root, applier, obstacle):
    applier.apply(config(files=[file("/a", "old"), file("/gone/x")]), "one")
    {"directory": os.mkdir, "pipe": os.mkfifo, "file above": lambda p: p.touch()}[obstacle](
        root / "z"
    )
    before = picture(root)
    bad = "/z/x" if obstacle == "file above" else "/z"
    with pytest.raises(Fault, match="/z") as failure:
        applier.apply(config(files=[file("/a", "new"), file("/new/y"), file(bad)]), "two")
    assert failure.value.reason is Reason.APPLY_FAILED
    assert picture(root) == before


@pytest.mark.parametrize(
    "tamper",
    [lambda p: p.write_text("edited"), lambda p: p.chmod(0o666), lambda p: p.unlink()],
    ids=["content", "mode", "removal"],
)
def test_a_hand_edit_is_reported_and_then_repaired(root, applier, tamper):
    applier.apply(EVERYTHING, "one")
    good = picture(root)
    tamper(root / "etc/motd")
    tampered = picture(root)
    assert applier.apply(EVERYTHING, "one", repair=False).drifted == ["/etc/motd"]
    assert picture(root) == tampered
    assert applier.apply(EVERYTHING, "one").repaired == ["/etc/motd"]
    assert picture(root) == good


def test_others_edits_to_other_keys_of_a_shared_file_are_not_drift_and_outlive_us(root, applier):
    lay_out(root, THEIRS)
    applier.apply(EVERYTHING, "one")
    path = root / "etc/containerd/config.toml"
    edited = path.read_text() + '\n[plugins."io.containerd.grpc.v1.cri".cni]\nbin_dir = "/x"\n'
    path.write_text(edited)
    assert applier.apply(EVERYTHING, "one", repair=False).drifted == []
    assert path.read_text() == edited
    applier.apply(config(), "two")
    assert tomllib.loads(path.read_text()) == {
        "version": 2,
        "plugins": {"io.containerd.grpc.v1.cri": {"cni": {"bin_dir": "/x"}}},
    }


@pytest.mark.parametrize("path", ["/etc/containerd/config.toml", "/etc/resolv.conf"])
def test_others_comments_and_modes_on_a_shared_file_are_not_drift_and_outlive_us(
    root, applier, path
):
    lay_out(root, THEIRS)
    applier.apply(EVERYTHING, "one")
    shared = root / path[1:]
    shared.write_text("# ask the network team first\n" + shared.read_text())
    for mode, drifted in ((0o600, []), (0o644, []), (0o666, [path]), (0o640, [])):
        shared.chmod(mode)
        assert applier.apply(EVERYTHING, "one").repaired == drifted
        assert picture(root)[path][0] == mode & 0o644
    applier.apply(config(), "two")
    mode, content = picture(root)[path]
    assert mode == 0o640 and content.startswith(b"# ask the network team first\n")
    assert b"certs.d" not in content and b"192.0.2.53" not in content


@pytest.mark.parametrize("theirs", [{}, THEIRS], ids=["before kubeadm join", "kubeadm upgrade"])
def test_when_kubeadm_rewrites_the_kubelets_config_only_our_keys_are_put_back(
    root, applier, theirs
):
    lay_out(root, theirs)
    applier.apply(EVERYTHING, "one")
    rewritten = KUBEADM.replace("port: 1", "port: 2")
    (root / KUBELET).write_text(rewritten)
    assert applier.apply(EVERYTHING, "one").repaired == [f"/{KUBELET}"]
    assert (root / KUBELET).read_text() == rewritten + "maxPods: 200\n"
    applier.apply(config(), "two")
    assert (root / KUBELET).read_text() == rewritten


def test_an_edit_to_a_key_that_the_host_had_right_already_is_drift(root, applier):
    lay_out(root, THEIRS)
    wanted = config(nameservers=["10.0.0.1"], kubelet={"config": {"port": 1}})
    applier.apply(wanted, "one")
    edits = {"/etc/resolv.conf": "nameserver 10.9.9.9\n", f"/{KUBELET}": KUBEADM[:-2] + "2\n"}
    lay_out(root, edits)
    edited = picture(root)
    assert applier.apply(wanted, "one", repair=False).drifted == list(edits)
    assert picture(root) == edited
    assert applier.apply(wanted, "one").repaired == list(edits)


def test_a_shared_file_that_was_mangled_is_rebuilt_from_its_original(root, applier):
    lay_out(root, THEIRS)
    applier.apply(EVERYTHING, "one")
    good = picture(root)
    (root / "etc/containerd/config.toml").write_text("[[[")
    applier.apply(EVERYTHING, "one")
    assert picture(root) == good


def test_a_replaced_secret_does_not_linger_in_the_state(root, applier):
    applier.apply(config(files=[file("/etc/token", "hunter2", mode="0600")]), "one")
    applier.apply(config(files=[file("/etc/token", "rotated", mode="0600")]), "two")
    assert not [
        path for path in root.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]
    assert (root / "var/lib/nodesmith/host").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"version": 2}', "newer nodesmith"),
        ("{", "damaged"),
        ("[]", "damaged"),
        ("{", "spec.root"),
    ],
)
def test_state_that_cannot_be_read_is_refused_and_nothing_changes(root, applier, text, said):
    lay_out(root, {LEDGER: text})
    with pytest.raises(Fault, match=said):
        applier.apply(EVERYTHING, "one")
    assert picture(root) == {}
    assert (root / LEDGER[1:]).read_text() == text


@pytest.mark.parametrize("still_given", [True, False])
def test_a_ca_that_an_older_ledger_lacks_is_named_once_no_layer_gives_it(
    root, applier, still_given
):
    trusting, ledger = config(trust={"system": CA.pem}), root / LEDGER[1:]
    applier.apply(config(), "one")
    older = ledger.read_bytes()
    assert applier.apply(trusting, "two").plan.warnings == []
    assert applier.apply(config(), "one").plan.warnings == []
    [anchor] = applier.apply(trusting, "two").plan.anchors.values()

    ledger.write_bytes(older)
    if still_given:
        assert applier.apply(trusting, "two").plan.warnings == []

    [warning] = applier.apply(config(), "one").plan.warnings
    assert anchor in warning.seen and "update-ca-certificates" in warning.fix
    (root / anchor[1:]).unlink()
    assert applier.apply(config(), "one").plan.warnings == []
    assert not (root / anchor[1:]).exists()


def test_state_in_the_first_format_still_opens(root, applier):
    theirs = "0682c5f2076f099c34cfdd15a9e063849ed437a49677e6fcc5b4198c76575be5"
    ours = "ae0bec9e9d33c56354bd612c8a6010840324fc5b9786ce0a18b696b304b09397"
    ledger = {
        "version": 1,
        "serial": 3,
        "revision": "rendered-workers-0123456789",
        "directories": ["/opt"],
        "files": {
            "/etc/motd": {
                "written": {"sha256": ours, "mode": 420},
                "original": {"sha256": theirs, "mode": 384},
                "actions": [{"verb": "restart", "target": "motd.service"}],
            },
            "/opt/x": {"written": {"mode": 0, "target": "y"}, "actions": []},
        },
        "sysctls": {"vm.swappiness": {"wanted": "1", "observed": "1", "original": "60"}},
    }
    contents = {f"/var/lib/nodesmith/host/contents/{theirs}": "original"}
    lay_out(root, {LEDGER: json.dumps(ledger), "/etc/motd": "ours", "/opt/x": "", **contents})
    applier.uninstall()
    assert picture(root) == {"/etc": (0o755, None), "/etc/motd": (0o600, b"original")}


def test_a_directory_root_enables_and_disables_its_own_units_and_undoes_that(applier, root):
    vendor = "/usr/lib/systemd/system"
    install = "[Install]\nWantedBy=a.target\nRequiredBy=b.target\n"
    lay_out(root, {f"{vendor}/on.service": install, f"{vendor}/off.service": install})
    (link := root / "etc/systemd/system/a.target.wants/off.service").parent.mkdir(parents=True)
    link.symlink_to(f"{vendor}/off.service")
    before = picture(root)

    applier.apply(config(units=[{"name": "on"}, {"name": "off", "enabled": False}]), "one")
    links = {
        f"{one.parent.name}/{one.name}": str(one.readlink()) for one in root.glob("etc/*/*/*/*")
    }
    assert links == dict.fromkeys(
        ("a.target.wants/on.service", "b.target.requires/on.service"), f"{vendor}/on.service"
    )
    applier.apply(config(), "two")
    assert picture(root) == before


def test_a_directory_of_the_hosts_that_links_to_another_is_written_once(applier, root):
    certs, units = root / "etc/containerd/certs.d", root / "etc/systemd/system"
    lay_out(root, {"/etc/containerd/certs.d/docker.io/hosts.toml": '[host."https://r.test"]\n'})
    (certs / "registry-1.docker.io").symlink_to("docker.io")
    (units / "a.target.wants").mkdir(parents=True)
    (units / "a.target.wants/off.service").symlink_to("/lib/off.service")
    (units / "default.target.wants").symlink_to("a.target.wants")

    off = [{"name": "off", "enabled": False}]
    applier.apply(config(trust={"registries": {"r.test": "A"}}, units=off), "one")

    assert "nodesmith-ca.crt" in (certs / "docker.io/hosts.toml").read_text()
    assert not any((units / "a.target.wants").iterdir())


def test_an_instance_of_the_hosts_template_is_linked_under_its_own_name(applier, root):
    lay_out(root, {"/usr/lib/systemd/system/t@.service": "[Install]\nWantedBy=a@%i.target\n"})
    applier.apply(config(units=[{"name": "t@x.service"}]), "one")
    links = [f"{one.parent.name}/{one.name}" for one in root.glob("etc/systemd/system/*/*")]
    assert links == ["a@x.target.wants/t@x.service"]


def linked(root, path, target):
    """Moves one of the host's files, and leaves a link to it."""
    (root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
    (shared := root / path[1:]).rename(root / target[1:])
    shared.symlink_to(os.path.relpath(root / target[1:], shared.parent))
    return shared


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("/etc/containerd/config.toml", "oom_score = -999\n"),
        ("/etc/resolv.conf", "sortlist 10.0.0.0\n"),
        (f"/{KUBELET}", "readOnlyPort: 2\n"),
    ],
)
def test_others_edits_to_a_shared_file_that_replaced_a_link_outlive_us(root, applier, path, line):
    lay_out(root, THEIRS)
    shared = linked(root, path, "/srv/private/file")
    (root / "srv/private").chmod(0o700)
    applier.apply(EVERYTHING, "one")
    shared.write_text(edited := line + shared.read_text())
    assert applier.apply(EVERYTHING, "one").repaired == []
    assert shared.read_text() == edited
    applier.uninstall()
    assert sorted(shared.read_text().split()) == sorted((line + THEIRS[path]).split())
    assert picture(root)[path][0] == 0o600
    assert (root / "srv/private/file").read_text() == THEIRS[path]


def test_an_edit_to_our_own_keys_does_not_cost_the_link(root, applier):
    lay_out(root, THEIRS)
    shared = linked(root, "/etc/resolv.conf", "/run/resolv.conf")
    before = picture(root)
    applier.apply(EVERYTHING, "one")
    shared.write_text(shared.read_text().replace("192.0.2.53", "192.0.2.54"))
    assert applier.apply(EVERYTHING, "one").repaired == ["/etc/resolv.conf"]
    applier.uninstall()
    assert picture(root) == before


def test_our_own_edits_do_not_become_the_hosts_by_moving_behind_a_link(root, applier):
    lay_out(root, THEIRS)
    applier.apply(EVERYTHING, "one")
    shared = linked(root, "/etc/resolv.conf", "/srv/resolv.conf")
    applier.apply(EVERYTHING, "one")
    applier.uninstall()
    assert shared.read_text() == THEIRS["/etc/resolv.conf"]


@pytest.mark.parametrize("was_linked", [True, False])
def test_a_shared_file_that_is_linked_elsewhere_starts_from_there(root, applier, was_linked):
    lay_out(root, THEIRS | {"/srv/new.toml": "version = 2\noom_score = -999\n"})
    shared = root / "etc/containerd/config.toml"
    if was_linked:
        linked(root, "/etc/containerd/config.toml", "/srv/old.toml")
    applier.apply(EVERYTHING, "one")
    for target, kept in (("/srv/absent.toml", "# theirs"), ("/srv/new.toml", "oom_score")):
        shared.unlink()
        shared.symlink_to(target)
        assert applier.apply(EVERYTHING, "one").repaired == ["/etc/containerd/config.toml"]
        assert kept in shared.read_text() and "certs.d" in shared.read_text()
    applier.uninstall()
    assert str(shared.readlink()) == "/srv/new.toml"
