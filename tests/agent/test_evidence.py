import os
import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest

from nodesmith.agent.daemons import find_daemons
from nodesmith.agent.evidence import gather
from nodesmith.agent.handshakes import PASS_LASTS, Handshakes
from nodesmith.api.reasons import Fault, Reason
from tests.agent.hosts import config, lay_out
from tests.agent.simulated import SimulatedHost, exited
from tests.lab.pki import make_ca

CA, OTHER = make_ca("Corp Root"), make_ca("Other Root")
TOML = "/etc/containerd/config.toml"
READING = (
    'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry]\n'
    'config_path = "/etc/containerd/certs.d"\n'
)


class Server:
    def __init__(self):
        self.listener, self.connections = socket.create_server(("127.0.0.1", 0)), 0
        self.host = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self._context = CA.leaf().server_context()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                connection = self.listener.accept()[0]
                self.connections += 1
                with suppress(ssl.SSLError, ConnectionError), connection:
                    self._context.wrap_socket(connection, server_side=True).close()


@pytest.fixture
def server():
    server = Server()
    yield server
    server.listener.shutdown(socket.SHUT_RDWR)
    server.listener.close()


@pytest.fixture
def host(root):
    return SimulatedHost(root)


def survey(host, wanted, handshakes=None):
    applied = host.applier.apply(wanted, "revision")
    findings = gather(host.applier, wanted, applied, handshakes or Handshakes())
    levels = {(c.path, c.consumer): c.level for c in findings.claims if c.path != "files"}
    return levels, findings.faults


@pytest.mark.parametrize(
    ("program", "name"), [("containerd", "containerd"), ("crio", "crio"), ("dockerd", "docker")]
)
def test_only_a_handshake_with_the_runtimes_own_trust_is_verified(host, server, program, name):
    lay_out(host.root, {TOML: READING} if program == "containerd" else {})
    host.spawn(program)
    right = config(trust={"registries": {server.host: CA.pem}})
    assert survey(host, right) == ({("registry", name): "Verified"}, [])
    levels, (fault,) = survey(host, config(trust={"registries": {server.host: OTHER.pem}}))
    assert (levels, fault.reason) == ({("registry", name): "Loaded"}, Reason.UNKNOWN_AUTHORITY)
    assert "Corp Root" in fault.message and f"trust.registries[{server.host}]" in fault.message


def test_system_trust_is_judged_by_the_hosts_bundle_and_not_the_agents(host, server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(CA.write(host.root.parent)[0]))
    verify = [f"https://{server.host}/path"]
    with pytest.raises(Fault, match="the host was rolled back") as refusal:
        survey(host, config(trust={"system": OTHER.pem, "verify": verify}))
    assert refusal.value.reason is Reason.UNKNOWN_AUTHORITY
    wanted = config(trust={"system": CA.pem, "verify": verify})
    assert survey(host, wanted) == ({("system", None): "Verified"}, [])


def test_a_runtime_that_is_older_than_the_roots_has_not_loaded_them(host, server):
    host.spawn("containerd", age=5)  # under no unit, so nothing restarts it
    wanted = config(trust={"system": CA.pem, "verify": [f"https://{server.host}"]})
    levels, (fault,) = survey(host, wanted)
    assert (levels, fault.reason) == ({("system", None): "Delivered"}, Reason.RUNTIME_NOT_READING)
    assert "restart containerd" in fault.message
    host.spawn("containerd")
    assert survey(host, wanted) == ({("system", None): "Verified"}, [])


def test_a_later_edit_elsewhere_in_containerds_config_casts_no_doubt(host, server):
    lay_out(host.root, {TOML: READING})
    host.spawn("containerd")
    wanted = config(trust={"registries": {server.host: CA.pem}})
    survey(host, wanted)
    os.utime(host.root / TOML[1:], (time.time() + 60,) * 2)
    assert survey(host, wanted)[1] == []


def test_a_broken_certificate_of_someone_elses_is_named_since_it_fails_every_pull(host, server):
    broken = f"/etc/containerd/certs.d/{server.host}/old.crt"
    lay_out(host.root, {TOML: READING, broken: "junk"})
    host.spawn("containerd")
    levels, (fault,) = survey(host, config(trust={"registries": {server.host: CA.pem}}))
    assert levels == {("registry", "containerd"): "Delivered"}
    assert broken in fault.message


def test_a_pass_is_trusted_for_a_while_and_then_tried_again(host, server):
    wanted = config(trust={"system": CA.pem, "verify": [f"https://{server.host}"]})
    handshakes = Handshakes(lambda: host.now)
    host.applier.apply(wanted, "revision")
    server.connections = 0
    for wait, connections in ((0, 1), (PASS_LASTS - 1, 1), (1, 2)):
        host.now += wait
        survey(host, wanted, handshakes)
        assert server.connections == connections


def test_a_runtimes_proxy_is_used_and_a_network_error_stalls_at_the_third(host):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"127.0.0.1:{deaf.getsockname()[1]}"
        host.spawn("crio", environment=f"HTTPS_PROXY=http://{proxy}\0")
        wanted, handshakes = config(trust={"registries": {"r.invalid": CA.pem}}), Handshakes()
        faults = [survey(host, wanted, handshakes)[1][0] for _ in range(3)]
    assert [fault.waiting for fault in faults] == [True, True, False]
    assert proxy in faults[0].message


def test_a_namesake_of_another_user_or_in_a_container_is_not_the_hosts_daemon(host):
    host.spawn("kubelet", pid=1, uid=os.getuid() + 1, age=2)
    host.spawn("kubelet", pid=2, namespace="pid:[2]", age=2)
    assert find_daemons(host.root / "proc") == {}
    host.spawn("kubelet", pid=3)
    assert find_daemons(host.root / "proc")["kubelet"].pid == 3


@pytest.mark.parametrize(("default", "faults"), [("", 0), ("/etc/containerd/certs.d:/x", 1)])
def test_an_empty_config_path_counts_where_containerd_fills_it_in(host, default, faults):
    images = 'version = 3\n[plugins."io.containerd.cri.v1.images"]\n'
    said = {
        "--version": "containerd example.test/containerd v2.2.0",
        "dump": images + 'registry.config_path = ""',
        "default": images + f'registry.config_path = "{default}"',
    }
    lay_out(host.root, {TOML: images + "discard_unpacked_layers = true"})
    host.spawn("containerd", age=-9)
    run = host.run
    host.run = lambda *argv: exited(0, said[argv[-1]]) if argv[-1] in said else run(*argv)
    assert len(survey(host, config(mirrors={"r.test": ["http://m.test"]}))[1]) == faults
