"""trust.distrust and the list of what a host trusts, in directories and on simulated hosts."""

import json
import re
import shutil
import time
import tomllib

import pytest

from nodesmith.agent.evidence import gather
from nodesmith.agent.handshakes import Handshakes
from nodesmith.agent.inventory import Inventory
from nodesmith.agent.root import Root
from nodesmith.api.reasons import Fault
from nodesmith.trust.keys import identify, unpack
from tests.agent.hosts import config, lay_out, picture
from tests.agent.simulated import SimulatedHost
from tests.lab.pki import issue, make_ca

OLD, OTHER, NEW = make_ca("Old Root"), make_ca("Other Root"), make_ca("New Root")
CROSS_SIGNED = issue("Old Root", ca=True, key=OLD.key, issuer=OTHER)
DISTRUST = config(trust={"distrust": OLD.pem})
ANCHOR = "/usr/local/share/ca-certificates/corp.crt"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
REGISTRY = "/etc/containerd/certs.d/r.example"
K3S_REGISTRIES = "/etc/rancher/k3s/registries.yaml"
INLINE = 'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry.configs.r.tls]\nca_file = "%s"'


def trusting(root, ca=OLD):
    trusted, key = Inventory(Root(root)).take({}, None), identify(ca.der).short.key
    assert trusted.unread == []
    return {f.path for f in trusted.files if key in {one.key for one in unpack(f.certificates)}}


def read(root, path):
    return (root / path[1:]).read_text()


def judged(host, earlier=None):
    applier = host.applier
    applied = applier.apply(DISTRUST, "one", repair=False)
    trusted = Inventory(applier.root, applier.machine).take(applied.daemons, earlier)
    findings = gather(applier, DISTRUST, applied, Handshakes())
    findings.judge_distrust(OLD.pem, trusted)
    (level,) = [claim.level for claim in findings.claims if claim.path == "distrust"]
    return level, [f"{fault.reason}: {fault.seen}" for fault in findings.faults], trusted


@pytest.mark.parametrize("removed", ["etc/docker/certs.d/r.example", "etc/docker"])
def test_a_root_stays_out_when_someone_removes_the_directory_that_it_left(root, applier, removed):
    lay_out(root, {"/etc/docker/certs.d/r.example/ca.crt": OLD.pem})
    applier.apply(DISTRUST, "one")
    shutil.rmtree(root / removed)

    applier.apply(DISTRUST, "one")

    assert trusting(root) == set() and not (root / removed).exists()


def test_a_root_leaves_every_runtimes_directories_and_comes_back_byte_for_byte(root, applier):
    holders = {
        BUNDLE: OTHER.pem + OLD.pem,
        ANCHOR: f"# ours\r\n{OTHER.pem}{OLD.pem}".replace("\n", "\r\n"),
        f"{REGISTRY}/ca.crt": OLD.pem,
        "/etc/containerd/certs.d/_default/both.crt": CROSS_SIGNED.pem + OTHER.pem,
        "/etc/containers/certs.d/r.example/ca.crt": OLD.pem,
        "/etc/docker/certs.d/r.example:5000/ca.crt": CROSS_SIGNED.pem,
        "/opt/secret.pem": OTHER.key_pem + OTHER.pem + OLD.pem,
    }
    lay_out(root, holders | {"/etc/ssl/certs/java/cacerts": ""})
    (root / "etc/docker/certs.d/r.example:5000/linked.crt").symlink_to("/opt/secret.pem")
    (root / "etc/ssl/certs/null.pem").symlink_to("null.pem")
    (root / ANCHOR[1:]).chmod(0o640)
    before, others = picture(root), trusting(root, OTHER)
    assert trusting(root) == set(holders)

    applier.apply(DISTRUST, "one")
    assert trusting(root) == set()
    copy = "/etc/docker/certs.d/r.example:5000/linked.crt"
    assert trusting(root, OTHER) == others - {"/opt/secret.pem"} | {copy}
    assert (read(root, copy), read(root, "/opt/secret.pem")) == (
        OTHER.pem,
        holders["/opt/secret.pem"],
    )
    assert not (root / REGISTRY[1:] / "ca.crt").exists(), "containerd fails on an empty CA file"
    assert picture(root)[ANCHOR][0] == 0o640
    assert applier.apply(DISTRUST, "one", repair=False).drifted == []

    applier.apply(config(), "two")
    assert picture(root) == before


def test_hosts_toml_names_no_file_that_has_gone_and_leaves_others_files_alone(root, applier):
    hosts = 'ca = "old.pem"\n[host."https://m"]\nca = ["/opt/two.pem", "/opt/other.pem"]\n'
    files = {"/opt/two.pem": OLD.pem + OTHER.pem, "/opt/other.pem": OTHER.pem}
    lay_out(root, files | {f"{REGISTRY}/hosts.toml": hosts, f"{REGISTRY}/old.pem": OLD.pem})
    before = picture(root)
    applier.apply(DISTRUST, "one")
    document = tomllib.loads(read(root, f"{REGISTRY}/hosts.toml"))
    assert "ca" not in document
    assert [read(root, path) for path in document["host"]["https://m"]["ca"]] == [OTHER.pem] * 2
    assert trusting(root) == set() and read(root, "/opt/two.pem") == files["/opt/two.pem"]
    assert applier.apply(DISTRUST, "one", repair=False).drifted == []
    applier.uninstall()
    assert picture(root) == before


def test_the_hosts_toml_that_we_write_does_not_inherit_a_withdrawn_file(root, applier):
    lay_out(root, {f"{REGISTRY}/ca.crt": OLD.pem})
    applier.apply(config(trust={"distrust": OLD.pem, "registries": {"r.example": NEW.pem}}), "one")
    named = tomllib.loads(read(root, f"{REGISTRY}/hosts.toml"))["ca"]
    assert named == [f"{REGISTRY}/nodesmith-ca.crt"]


def test_a_root_in_a_new_file_is_drift_but_another_root_at_an_emptied_path_is_not(root, applier):
    lay_out(root, {ANCHOR: OLD.pem})
    applier.apply(DISTRUST, "one")
    lay_out(root, {ANCHOR: NEW.pem, "/etc/ssl/certs/back.pem": OLD.pem})
    assert applier.apply(DISTRUST, "one", repair=False).drifted == ["/etc/ssl/certs/back.pem"]
    applier.apply(DISTRUST, "one")
    assert (trusting(root), trusting(root, NEW)) == (set(), {ANCHOR})
    applier.uninstall()
    assert read(root, ANCHOR) == NEW.pem


def test_what_its_owner_does_to_a_file_of_several_roots_is_kept(root, applier):
    lay_out(root, {ANCHOR: OLD.pem + OTHER.pem})
    applier.apply(DISTRUST, "one")
    lay_out(root, {ANCHOR: OLD.pem + OTHER.pem + NEW.pem})
    assert applier.apply(DISTRUST, "one").repaired == [ANCHOR]
    assert read(root, ANCHOR) == OTHER.pem + NEW.pem
    (root / ANCHOR[1:]).unlink()
    applier.apply(DISTRUST, "one")
    assert trusting(root, OTHER) == set()


def test_an_older_p11_kit_gets_the_list_under_the_name_that_it_reads(root, applier):
    lay_out(root, {"/etc/os-release": "ID=rhel", "/etc/pki/ca-trust/source/blacklist/README": ""})
    (path,) = applier.apply(DISTRUST, "one").plan.files
    assert path.startswith("/etc/pki/ca-trust/source/blacklist/")


def test_an_unknown_family_is_refused_by_name(root, applier):
    lay_out(root, {"/etc/os-release": "ID=nixos"})
    with pytest.raises(Fault, match=r"trust\.distrust: the host runs nixos"):
        applier.apply(DISTRUST, "one")


def test_a_tool_that_keeps_the_root_fails_the_change_before_any_restart(root):
    host = SimulatedHost(root, "containerd.service")
    host.bundles = lambda pem: pem + CROSS_SIGNED.pem
    for _ in range(2):
        with pytest.raises(Fault, match="left the distrusted CA") as caught:
            host.applier.apply(DISTRUST, "one")
    assert caught.value.reason == "StillTrusted"
    assert set(host.ran) == {"update-ca-certificates"} and len(host.ran) == 2


def test_a_root_that_is_appended_to_the_bundle_is_drift(root):
    host = SimulatedHost(root, "containerd.service")
    host.applier.apply(DISTRUST, "one")
    lay_out(root, {BUNDLE: OLD.pem})
    host.take()
    assert host.applier.apply(DISTRUST, "one").repaired == [BUNDLE]
    assert host.take() == ["update-ca-certificates", "restart containerd.service"]


def test_a_withdrawal_is_loaded_only_once_the_runtime_has_started_again(root):
    host = SimulatedHost(root)
    lay_out(root, {ANCHOR: OLD.pem, BUNDLE: OLD.pem})
    host.spawn("containerd", age=60)
    level, (fault,), _ = judged(host)
    assert level == "Delivered" and fault.startswith("RuntimeNotReading: containerd started before")
    host.spawn("containerd", age=-1)
    level, faults, clean = judged(host)
    assert (level, faults) == ("Loaded", [])

    lay_out(root, {BUNDLE: OLD.pem})
    machine = host.applier.machine
    back = Inventory(machine.root, machine).take(machine.daemons(), clean)
    lay_out(root, {BUNDLE: ""})
    level, (fault,), held = judged(host, back)
    assert level == "Delivered" and "containerd has run since before the distrusted CA" in fault
    assert judged(host, held)[1] == [fault]
    host.spawn("containerd", age=-2)
    assert judged(host, held)[:2] == ("Loaded", [])


@pytest.mark.parametrize(
    ("ca_file", "others"),
    [(ANCHOR, ""), ("/opt/ca.pem", ""), ("/opt/ca.pem", OTHER.pem)],
    ids=["removed", "alone", "with another"],
)
@pytest.mark.parametrize(
    ("unit", "path", "text"),
    [
        ("containerd.service", "/etc/containerd/config.toml", INLINE),
        ("k3s.service", K3S_REGISTRIES, 'configs:\n  r:\n    tls:\n      ca_file: "%s"\n'),
    ],
    ids=["containerd", "k3s"],
)
def test_a_runtimes_config_names_no_ca_file_that_has_gone_or_holds_the_root(
    root, unit, path, text, ca_file, others
):
    host = SimulatedHost(root, unit)
    kubelet = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00.conf"
    lay_out(root, {f"/etc/systemd/system/{unit}": "", kubelet: "healthzPort: 0"})
    lay_out(root, {path: text % ca_file, ca_file: OLD.pem + others})
    host.applier.apply(DISTRUST, "one")
    assert f"restart {unit}" in host.take() and trusting(root) == set()
    named = re.findall(r'ca_file[ :="]+([^"\n]+)', read(root, path))
    assert "".join(read(root, name) for name in named) == others
    assert not host.applier.apply(DISTRUST, "one").repaired and host.take() == []
    host.applier.apply(config(), "two")
    assert read(root, path) == text % ca_file


def test_our_copy_of_a_ca_file_of_k3s_leaves_the_root_out(root, applier):
    theirs = "configs: {r.example: {tls: {ca_file: /opt/ca.pem}}}"
    lay_out(root, {K3S_REGISTRIES: theirs, "/opt/ca.pem": OLD.pem + OTHER.pem})
    applier.apply(config(trust={"distrust": OLD.pem, "registries": {"r.example": NEW.pem}}), "one")
    assert read(root, "/etc/rancher/k3s/nodesmith-ca/r.example.crt") == NEW.pem + OTHER.pem


def test_a_file_that_we_do_not_edit_is_named_and_the_host_is_not_ready(root):
    host = SimulatedHost(root)
    lay_out(root, {"/opt/ca.pem": OLD.pem})
    host.spawn("containerd", age=-9, environment="SSL_CERT_FILE=/opt/ca.pem\0")
    level, (fault,), _ = judged(host)
    assert level == "Delivered" and fault.startswith("StillTrusted") and "/opt/ca.pem" in fault


def test_a_whole_system_store_is_reported_in_a_few_kilobytes_and_read_once(root, monkeypatch):
    public = [make_ca(f"Public {number}") for number in range(150)]
    lay_out(root, {f"/etc/ssl/certs/{ca.sha256}.pem": ca.pem for ca in public})
    lay_out(root, {BUNDLE: "".join(ca.pem for ca in public), ANCHOR: OTHER.pem})
    assert trusting(root, public[77]) == {BUNDLE}
    later = time.time_ns() + 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    inventory = Inventory(Root(root))
    first = inventory.take({}, None)
    assert len(json.dumps(first.to_json())) < 2048

    with monkeypatch.context() as patch:
        patch.delattr(Root, "read")
        assert inventory.take({}, first) == first
    lay_out(root, {f"/etc/ssl/certs/{public[0].sha256}.pem": "# replaced\n" + OLD.pem})
    (added,) = [file for file in inventory.take({}, first).files if file not in first.files]
    assert (added.path, unpack(added.certificates)) == (
        "/etc/ssl/certs/",
        {identify(OLD.der).short},
    )


@pytest.fixture
def files_are_old(monkeypatch):
    """Otherwise each file counts as changed, for having been written only just now."""
    later = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)


def test_an_idle_check_reads_no_public_root_and_still_sees_the_root_come_back(
    root, applier, files_are_old, monkeypatch
):
    public = "/etc/ssl/certs/public.pem"
    lay_out(root, {public: OTHER.pem, ANCHOR: OLD.pem})
    for _ in ("written", "settled"):
        applier.apply(DISTRUST, "one")
    paths, read_path = [], Root.read
    monkeypatch.setattr(Root, "read", lambda *args: paths.append(args[1]) or read_path(*args))
    assert applier.apply(DISTRUST, "one", repair=False).drifted == []
    assert ANCHOR in paths and public not in paths
    lay_out(root, {public: OTHER.pem + OLD.pem})
    assert applier.apply(DISTRUST, "one", repair=False).drifted == [public]


def test_a_root_that_comes_by_turning_a_directorys_link_is_seen(root, files_are_old):
    hosts = {f"{REGISTRY}/hosts.toml": 'ca = "/opt/current/ca.pem"'}
    lay_out(root, hosts | {"/opt/1/ca.pem": NEW.pem, "/opt/2/ca.pem": OLD.pem})
    link, inventory = root / "opt/current", Inventory(Root(root))
    for version in "12":
        link.unlink(missing_ok=True)
        link.symlink_to(f"/opt/{version}")
        assert [file.path for file in inventory.take({}, None).files] == [f"/opt/{version}/ca.pem"]
