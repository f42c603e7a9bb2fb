"""The real operator process, under the ServiceAccount and RBAC that we ship."""

import base64
import json
import signal
import socket
import subprocess

import pytest

from nodesmith.api.conditions import health
from nodesmith.api.crds import crds
from nodesmith.api.kinds import INSTALL_NAMESPACE, OPERATOR
from tests.harness import DEADLINE, NODESMITH, nodesmith, resource
from tests.images.manifests import catalog, image
from tests.lab.cdi import Cdi, install_cdi
from tests.lab.operator import SHORT_LEASE, Operator, install
from tests.lab.parts import program
from tests.lab.pki import make_ca

CA = make_ca("Corp Root")


def bundle(name, **source):
    return resource("TrustBundle", name, {"sources": [source or {"inline": CA.pem}]})


def wait_until(cluster, obj, state):
    place = obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"]
    cluster.wait_for(lambda: health(cluster.get(*place)).state == state, f"{place} {state}", 60)


def said(operator, *words, since=0):
    def found():
        entries = operator.log()[since:]
        return any(all(word in entry["message"] for word in words) for entry in entries)

    operator.cluster.wait_for(found, f"the log to say {words}", 60)


def test_a_change_of_state_is_told_in_status_events_log_and_metrics(cluster):
    corp = bundle("corp", secret={"name": "issuer"})
    with Operator(cluster) as operator:
        cluster.apply(corp)
        wait_until(cluster, corp, "Stalled")
        stalled = {"kind": "TrustBundle", "name": "corp", "reason": "InputMissing"}
        cluster.wait_for(lambda: operator.metric("nodesmith_not_ready", **stalled) == 1)

        data = {"ca.crt": base64.b64encode(CA.pem.encode()).decode()}
        cluster.apply(resource("Secret", "issuer", data=data), resource("Secret", "unrelated"))
        wait_until(cluster, corp, "Ready")

        def events():
            uid = cluster.get("TrustBundle", "corp")["metadata"]["uid"]
            found = [e for e in cluster.list("Event") if e["involvedObject"].get("uid") == uid]
            return [(event["type"], event["reason"]) for event in found]

        cluster.wait_for(lambda: events() == [("Warning", "InputMissing"), ("Normal", "Valid")])
        told = [
            (e["level"], e["state"]) for e in operator.log() if e.get("object") == "default/corp"
        ]
        assert told == [("warning", "Stalled"), ("info", "Ready")]
        assert operator.metric("nodesmith_not_ready") == 0
        assert operator.metric("nodesmith_objects", kind="TrustBundle", state="Ready") == 1
        expiry = operator.metric("nodesmith_certificate_expiry_timestamp_seconds", name="corp")
        assert expiry == CA.certificate.not_valid_after_utc.timestamp()
        assert operator.metric("nodesmith_reconcile_duration_seconds_count") > 0
        assert operator.get("/healthz") == (200, "ok\n")
        assert not [event for event in cluster.requests(operator.user) if "unrelated" in str(event)]


def test_an_object_nested_thousands_deep_stalls_itself_and_no_other(make_cluster):
    cluster = make_cluster(crds=crds())
    deep = resource("MachineConfig", "deep", {"pools": ["a"], "kubelet": {"config": {"a": "X"}}})
    plain = resource("MachineConfig", "plain", {"pools": ["b"], "nameservers": ["192.0.2.53"]})
    text = json.dumps(deep).replace('"X"', "[" * 3000 + "]" * 3000)
    kubectl = [program("kubectl"), f"--kubeconfig={cluster.kubeconfig}", "create", "-f", "-"]
    subprocess.run(kubectl, input=text, text=True, check=True)
    cluster.apply(plain)

    with Operator(cluster) as operator:
        wait_until(cluster, plain, "Ready")
        said(operator, "spec.kubelet.config", "nested deeper than the limit of 100")


def test_neither_idling_nor_a_restart_writes_anything_but_the_lease(cluster):
    home = {"namespace": INSTALL_NAMESPACE}
    objects = [
        resource("TrustBundle", "corp", {"sources": [{"inline": CA.pem}]}, **home),
        resource(
            "NodePool", "workers", {"hosts": {"selector": {"matchLabels": {"a": "b"}}}}, **home
        ),
        resource("MachineConfig", "corp", {"pools": ["*"], "trust": {"system": ["corp"]}}, **home),
    ]
    with Operator(cluster, flags=[SHORT_LEASE]) as operator:
        cluster.apply(*objects, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
        for obj in objects:
            wait_until(cluster, obj, "Ready")
        said(operator, "no agent has reported yet")
        # A bundle counts its users only after a rest, which is longer on a busy machine.
        cluster.wait_for(lambda: cluster.get("TrustBundle", "corp", **home)["status"]["current"])
        operator.wait_for_renewals(2)
        settled = operator.writes()
        operator.wait_for_renewals(2)
        operator.kill()
        operator.start()
        operator.wait_for_renewals(3)
        assert operator.metric("nodesmith_reconcile_duration_seconds_count") >= len(objects)
        assert operator.writes() == settled


def test_a_standby_takes_over_from_a_leader_that_froze_and_hands_back_on_sigterm(cluster):
    with Operator(cluster, flags=[SHORT_LEASE]) as first:
        second = Operator(cluster, flags=[SHORT_LEASE])
        try:
            second.start(leading=False)
            assert second.metric("nodesmith_leader") == 0
            first.child.process.send_signal(signal.SIGSTOP)
            cluster.apply(bundle("while-frozen"))
            wait_until(cluster, bundle("while-frozen"), "Ready")
            first.child.process.send_signal(signal.SIGCONT)
            said(first, "standing by while")
            said(first, "lost the Lease")
            assert (first.metric("nodesmith_leader"), second.metric("nodesmith_leader")) == (0, 1)
            assert second.terminate() == 0
        finally:
            second.kill(free_lease=False)
        cluster.apply(bundle("afterwards"))
        wait_until(cluster, bundle("afterwards"), "Ready")


@pytest.mark.parametrize(
    ("restart", "action"), [(False, "write the status of trustbundles"), (True, "list ")]
)
def test_an_operator_that_has_only_its_lease_left_vouches_for_nothing(cluster, restart, action):
    corp = bundle("corp", configMap={"name": "ca"})
    source = resource("ConfigMap", "ca", data={"ca": CA.pem})

    def status():
        return nodesmith("status", "--kubeconfig", cluster.kubeconfig, expect=None)

    with Operator(cluster, flags=[SHORT_LEASE]) as operator:
        cluster.apply(source, corp)
        wait_until(cluster, corp, "Ready")
        cluster.delete("ClusterRoleBinding", OPERATOR)
        cluster.wait_for(lambda: not operator.may("list", "configmaps"))
        if restart:
            operator.kill()
            operator.launch()
        cluster.delete("ConfigMap", "ca")
        cluster.wait_for(lambda: f"may not {action}" in operator.get("/readyz")[1], timeout=40)
        operator.wait_for_renewals(2)
        told = status()
        assert told.returncode == 1 and f"may not {action}" in told.stdout
        assert "restores its permissions" in told.stdout
        assert operator.metric("nodesmith_hindered") == 1

        install(cluster)
        wait_until(cluster, corp, "Stalled")
        cluster.wait_for(lambda: operator.get("/readyz")[0] == 200)
        operator.wait_for_renewals(2)
        assert "OperatorSilent" not in status().stdout
        assert operator.metric("nodesmith_hindered") == 0


def test_late_crds_and_kills_during_an_import_lose_and_repeat_nothing(make_cluster):
    cluster = make_cluster(crds=[])
    install(cluster)
    operator = Operator(cluster, flags=[SHORT_LEASE])
    base = catalog(image("a", "https://images.test/a.raw"), storage="64Mi")

    def reason():
        golden = cluster.get("GoldenImage", "base.a")
        return golden and health(golden).reason

    try:
        operator.launch()
        said(operator, "not installed", "datavolumes.cdi.kubevirt.io")
        said(operator, "no CRD for", "RolloutPolicy", "nodesmith manifests --crds")
        cluster.wait_for(lambda: "nodesmith manifests --crds" in operator.get("/readyz")[1])
        cluster.install_crds(*crds())
        cluster.apply(base)
        cluster.wait_for(lambda: reason() == "NotInstalled")
        cluster.wait_for(lambda: operator.get("/readyz")[0] == 200)

        install_cdi(cluster)
        with Cdi(cluster) as cdi:
            cdi.hold("a.raw")
            said(operator, "now installed", "datavolumes.cdi.kubevirt.io")
            [volume] = cluster.wait_for(lambda: cluster.list("DataVolume", "default"))
            cluster.wait_for(lambda: reason() == "Importing")

            operator.kill(free_lease=False)
            operator.start()
            earlier = len(operator.log())
            cluster.kill_apiserver()
            said(operator, "lost the Lease", since=earlier)
            assert operator.get("/healthz")[0] == 200
            assert "cannot use lease/nodesmith-operator" in operator.get("/readyz")[1]
            cluster.start_apiserver()
            cdi.heal("a.raw")
            wait_until(cluster, base, "Ready")

        [finished] = cluster.list("DataVolume", "default")
        assert finished["metadata"]["uid"] == volume["metadata"]["uid"]
        assert [write[0] for write in operator.writes() if write[1] == "datavolumes"] == ["patch"]
        assert not operator.refusals()
        assert "Traceback" not in operator.child.output()
    finally:
        operator.kill(free_lease=False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--listen", "8080"], "write HOST:PORT"), ([], "absent: No such file")],
)
def test_bad_usage_is_refused_before_anything_starts(tmp_path, arguments, cause):
    done = nodesmith("operator", "--kubeconfig", tmp_path / "absent", *arguments, expect=2)
    assert cause in done.stderr


def test_an_operator_started_by_hand_does_not_lead_beside_one_in_another_namespace(cluster):
    with Operator(cluster):
        elsewhere = f"--install-namespace={cluster.create_namespace('elsewhere')}"
        done = nodesmith("operator", "--kubeconfig", cluster.kubeconfig, elsewhere, expect=2)
    assert f"pass --install-namespace {INSTALL_NAMESPACE} to stand by" in done.stderr
    assert not cluster.get("Lease", OPERATOR, "elsewhere")


def test_an_operator_started_by_hand_gives_way_to_one_that_comes_later(cluster, namespace):
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--install-namespace={namespace}", SHORT_LEASE]
    with subprocess.Popen([*NODESMITH, "operator", *flags], stderr=subprocess.PIPE) as by_hand:
        try:
            assert any(b"leading" in line for line in by_hand.stderr)
            with Operator(cluster):
                said = by_hand.communicate(timeout=DEADLINE)[1].decode()
        finally:
            by_hand.kill()
    assert by_hand.returncode == 2 and f"already runs in namespace {INSTALL_NAMESPACE}" in said
    assert not cluster.get("Lease", OPERATOR, namespace)["spec"].get("holderIdentity")


def test_a_port_that_is_taken_is_named(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"--listen=127.0.0.1:{taken.getsockname()[1]}"
        done = nodesmith("operator", "--kubeconfig", cluster.kubeconfig, listen, expect=1)
    assert "address already in use; pass another --listen" in done.stderr
