import os

import pytest

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.logs import last_error, latest_attempt
from nodesmith.agent.staticpods.mounts import COPIES, files_hash, remove_copies, with_copied_files
from nodesmith.api.controlplane import ControlPlane
from nodesmith.api.reasons import Fault
from nodesmith.config.controlplane.pods import control_plane_pods

VOLUMES = [
    {"path": "/etc/audit.yaml"},
    {"path": "/etc/authn"},
    {"path": "/var/log", "writable": True},
]
PLANE = {"kubernetesVersion": "v1.34.3", "apiServer": {"extraVolumes": VOLUMES}}
PODS = {
    p["metadata"]["name"]: p for p in control_plane_pods(ControlPlane.model_validate(PLANE), "n")
}


def put(root, path, text):
    file = root.directory / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    sources = [v.get("hostPath", {}) for pod in PODS.values() for v in pod["spec"]["volumes"]]
    files = [source["path"] for source in sources if source.get("type") == "File"]
    for path in [*files, "/etc/audit.yaml", "/etc/authn/oidc.yaml", "/var/lib/nodesmith/state"]:
        put(root, path, "first")
    return root


@pytest.mark.parametrize(
    ("path", "restarted"),
    [
        ("/etc/kubernetes/pki/apiserver.crt", ["kube-apiserver"]),
        ("/etc/kubernetes/pki/etcd/peer.key", ["etcd"]),
        ("/etc/kubernetes/pki/ca.crt", ["kube-apiserver", "kube-controller-manager"]),
        ("/etc/kubernetes/scheduler.conf", ["kube-scheduler"]),
        ("/etc/authn/oidc.yaml", ["kube-apiserver"]),
        ("/etc/kubernetes/pki/etcd/healthcheck-client.crt", []),
        ("/var/log/audit.log", []),
    ],
)
def test_a_changed_file_changes_exactly_the_pods_that_read_it(root, path, restarted):
    before = {name: files_hash(pod, root) for name, pod in PODS.items()}
    put(root, path, "second")
    assert [
        name for name, pod in PODS.items() if files_hash(pod, root) != before[name]
    ] == restarted


def test_a_missing_certificate_is_named_with_the_command_that_makes_it(root):
    (root.directory / "etc/kubernetes/pki/sa.key").unlink()
    with pytest.raises(Fault, match=r"sa\.key, which is missing.*kubeadm init phase certs"):
        files_hash(PODS["kube-apiserver"], root)


def test_a_directory_that_never_ends_is_refused(root):
    (root.directory / "etc/authn/a").symlink_to(".")
    with pytest.raises(Fault, match="/etc/authn"):
        files_hash(PODS["kube-apiserver"], root)


def test_the_last_good_pod_keeps_its_config_file_until_nothing_uses_it(root):
    good = with_copied_files(PODS["kube-apiserver"], root, "salt")
    digest = files_hash(good, root)
    put(root, "/etc/audit.yaml", "broken")
    bad = with_copied_files(PODS["kube-apiserver"], root, "salt")
    remove_copies(root, used_by=[good, bad])
    assert bad != good
    assert files_hash(good, root) == digest
    remove_copies(root, used_by=[bad])
    assert [root.content(f"{COPIES}/{name}") for name in root.names(COPIES)] == [b"broken"]


def test_the_log_that_was_written_last_tells_which_version_runs(root):
    old = put(root, "/logs/ns_api-n_old/api/7.log", "")
    os.utime(old, (1, 1))
    put(root, "/logs/ns_api-n_new/api/0.log", "T stderr F Error: unknown flag\nT stderr F usage\n")
    put(root, "/logs/ns_api-n2_other/api/0.log", "")
    attempt = latest_attempt(root, "/logs", "ns", "api-n")
    assert (attempt.uid, last_error(root, attempt)) == ("new", "Error: unknown flag")


@pytest.mark.parametrize(
    ("name", "missing", "fix"),
    [
        ("kube-controller-manager", "ca.key", "cluster-signing-key-file"),
        ("kube-apiserver", "etcd/ca.crt", "external etcd"),
        ("kube-apiserver", "apiserver-etcd-client.crt", "external etcd"),
    ],
)
def test_kubeadm_is_not_offered_for_the_files_of_an_external_ca(root, name, missing, fix):
    plane = ControlPlane.model_validate(PLANE | {"etcd": {"endpoints": ["https://a:2379"]}})
    pods = {pod["metadata"]["name"]: pod for pod in control_plane_pods(plane, "n")}
    (root.directory / "etc/kubernetes/pki" / missing).unlink()
    with pytest.raises(Fault, match=fix) as fault:
        files_hash(pods[name], root)
    assert "kubeadm" not in fault.value.message


def test_kubeadm_is_offered_for_the_files_of_a_local_etcd(root):
    (root.directory / "etc/kubernetes/pki/etcd/ca.crt").unlink()
    for name in ("etcd", "kube-apiserver"):
        with pytest.raises(Fault, match="phase certs all --cert-dir /etc/kubernetes/pki`"):
            files_hash(PODS[name], root)
