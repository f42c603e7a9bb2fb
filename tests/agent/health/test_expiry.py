import base64
from datetime import UTC, datetime

import pytest

from nodesmith.agent.health.expiry import certificates_in_use, judge_expiry
from nodesmith.agent.health.node import ExpectedPod, LocalNode
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.setup import KubeletSetup
from nodesmith.api.reasons import Fault
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from tests.agent.hosts import lay_out
from tests.lab.pki import make_ca

CA = make_ca()


def verdict(tmp_path, **files):
    for name, text in files.items():
        (tmp_path / name.replace("_", ".")).write_text(text)
    command = [f"--file=/{name.replace('_', '.')}" for name in files]
    wanted = ExpectedPod({"spec": {"containers": [{"command": command}]}})
    node = LocalNode(Root(tmp_path), "n", KubeletSetup(), {"kube-scheduler": wanted})
    return judge_expiry(certificates_in_use(node), datetime.now(UTC))


def test_a_certificate_inside_a_kubeconfig_counts(tmp_path):
    data = base64.b64encode(CA.leaf(expired=True).pem.encode()).decode()
    with pytest.raises(Fault, match=r"/scheduler\.conf expired on"):
        verdict(tmp_path, ca_crt=CA.pem, scheduler_conf=f"    client-certificate-data: {data}\n")


def test_one_that_expires_within_a_month_passes_with_a_warning(tmp_path):
    leaf = CA.leaf(days=(-1, 10))
    assert (
        "/tls.pem expires in 9 days" in verdict(tmp_path, tls_pem=leaf.chain_pem + leaf.key_pem)[1]
    )


def test_an_old_root_that_lingers_in_a_bundle_is_no_failure(tmp_path):
    assert verdict(tmp_path, ca_crt=make_ca("Old", expired=True).pem + CA.pem)[1] is None


def test_finding_no_certificate_is_no_pass(tmp_path):
    with pytest.raises(Fault, match="no certificate"):
        verdict(tmp_path)


def test_an_expired_intermediate_fails_although_its_root_and_its_leaf_last(tmp_path):
    issuing = CA.intermediate(expired=True)
    leaf = issuing.leaf()
    with pytest.raises(Fault, match=r"/tls\.crt expired on"):
        verdict(tmp_path, ca_crt=CA.pem, tls_crt=leaf.chain_pem)
    with pytest.raises(Fault, match=r"/ca\.crt expired on"):
        verdict(tmp_path, ca_crt=issuing.pem + CA.pem, tls_crt=leaf.chain_pem)


def test_an_intermediate_that_was_renewed_or_issued_nothing_in_use_is_no_failure(tmp_path):
    old = CA.intermediate(expired=True)
    renewed = old.pem + CA.intermediate(key=old.key).pem + CA.pem
    assert verdict(tmp_path, ca_crt=renewed, tls_crt=old.leaf().chain_pem)[1] is None
    assert verdict(tmp_path, ca_crt=old.pem + CA.pem, tls_crt=CA.leaf().pem)[1] is None


def kubelet_verdict(tmp_path, files):
    lay_out(tmp_path, {"/var/lib/kubelet/pki/kubelet.crt": CA.leaf().pem, **files})
    flags = ["--kubeconfig=/etc/kubelet.conf", "--client-ca-file=/etc/ca.crt"]
    setup = KubeletSetup.of(HostFacts(MemoryTree({}), command_lines={"kubelet": flags}))
    node = LocalNode(Root(tmp_path), "n", setup, {})
    return judge_expiry(certificates_in_use(node), datetime.now(UTC))


EXPIRED = CA.leaf(expired=True).pem
EMBEDDED = f"client-certificate-data: {base64.b64encode(EXPIRED.encode()).decode()}"


@pytest.mark.parametrize(
    ("path", "text"),
    [("/etc/kubelet.conf", EMBEDDED), ("/etc/ca.crt", make_ca(expired=True).pem)],
    ids=["kubeconfig", "ca"],
)
def test_the_kubelets_own_kubeconfig_and_ca_count(tmp_path, path, text):
    with pytest.raises(Fault, match=f"{path} expired on"):
        kubelet_verdict(tmp_path, {path: text})


@pytest.mark.parametrize(
    ("path", "text", "fix"),
    [
        ("/var/lib/kubelet/pki/kubelet.crt", EXPIRED, "restart the kubelet"),
        ("/var/lib/kubelet/pki/kubelet-client-current.pem", EXPIRED, "journalctl -u kubelet"),
        ("/etc/kubelet.conf", EMBEDDED, "kubelet-finalize"),
        ("/etc/ca.crt", make_ca(expired=True).pem, "have that CA reissued"),
    ],
    ids=["serving", "rotated", "kubeconfig", "ca"],
)
def test_kubeadm_is_not_offered_for_what_it_does_not_renew(tmp_path, path, text, fix):
    with pytest.raises(Fault, match=fix):
        kubelet_verdict(tmp_path, {path: text})


def test_the_rotated_certificate_is_found_when_the_serving_one_is_kept_elsewhere(tmp_path):
    lay_out(tmp_path, {"/k.crt": CA.leaf().pem, "/pki/kubelet-client-current.pem": EXPIRED})
    flags = ["--tls-cert-file=/k.crt", "--cert-dir=/pki"]
    setup = KubeletSetup.of(HostFacts(MemoryTree({}), command_lines={"kubelet": flags}))
    found = certificates_in_use(LocalNode(Root(tmp_path), "n", setup, {}))
    assert "/pki/kubelet-client-current.pem" in found
