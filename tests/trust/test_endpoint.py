"""Our verdicts on real handshakes, each held against that of a real Go client."""

import asyncio
import os
import re
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from nodesmith.api.reasons import Reason
from nodesmith.formats.tls import CertificateRefused, client_context
from nodesmith.trust.endpoint import Endpoint, check_endpoint
from tests.lab.imageserver import ImageServer, Proxy
from tests.lab.parts import program
from tests.lab.pki import issue, make_ca

HOST = "images.corp.test"
ROOT = make_ca("Corp Root")
ISSUING = ROOT.intermediate("Corp Issuing CA")
LEAF = ISSUING.leaf(HOST)
EXPIRED_TWIN = make_ca("Corp Root", key=ROOT.key, expired=True)
STALE_ISSUING = ROOT.intermediate("Corp Issuing CA", key=ISSUING.key, expired=True)
SELF_SIGNED = issue(HOST, hosts=[HOST])


def under(ca):
    return ca.leaf(HOST), None, ca.pem


def constrained_to(domain):
    return make_ca(extensions=[x509.NameConstraints([x509.DNSName(domain)], None)])


def through(ca):
    return ca.leaf(HOST), None, ROOT.pem


CROSS_SIGNED = make_ca("Other").intermediate("Corp Issuing CA", key=ISSUING.key)
# The same name and key, with a key identifier that its leaves do not give.
RELABELLED = ROOT.intermediate("Corp Issuing CA", key=ISSUING.key, key_id=b"unrelated")
NO_KEY_IDS = make_ca("Corp Root", key_id=False)
ONLY_CRLS = x509.KeyUsage(False, False, False, False, False, False, True, False, False)
ONE_DIRECTORY = x509.NameConstraints([x509.DirectoryName(LEAF.name)], None)

UNKNOWN, INVALID = Reason.UNKNOWN_AUTHORITY, Reason.INVALID_CERTIFICATE
EXPIRED, WRONG_NAME = Reason.CERTIFICATE_EXPIRED, Reason.NAME_MISMATCH
# The server's identity, the chain it sends if not its own, what the client trusts, and the reason.
CASES = {
    "a full chain": (LEAF, None, ROOT.pem, None),
    "the intermediate as anchor": (LEAF, None, ISSUING.pem, None),
    "the leaf as anchor": (LEAF, LEAF.pem, LEAF.pem, None),
    "a self-signed leaf as anchor": (SELF_SIGNED, None, SELF_SIGNED.pem, None),
    "a shuffled chain": (LEAF, LEAF.pem + make_ca().pem + ROOT.pem + ISSUING.pem, ROOT.pem, None),
    "a CA without key usage": (*under(make_ca(key_usage=False)), None),
    "an Ed25519 CA": (*under(make_ca(key_type="ed25519")), None),
    "a 1024-bit CA": (*under(make_ca(key_type="rsa1024")), None),
    "a CA constrained to our domain": (*under(constrained_to("corp.test")), None),
    "a wildcard": (ROOT.leaf("*.CORP.test"), None, ROOT.pem, None),
    "an expired root beside its renewal": (LEAF, None, EXPIRED_TWIN.pem + ROOT.pem, None),
    "two roots of one name": (LEAF, None, make_ca("Corp Root").pem + ROOT.pem, None),
    "a damaged block beside the root": (
        LEAF,
        None,
        ROOT.pem.replace("MII", "AAA") + ROOT.pem,
        None,
    ),
    "a root behind a BOM": (LEAF, None, "\ufeff" + ROOT.pem + make_ca("Other").pem, UNKNOWN),
    "another CA": (LEAF, None, make_ca("Other").pem, UNKNOWN),
    "a lone leaf and another CA": (ROOT.leaf(HOST), None, make_ca("Other").pem, UNKNOWN),
    "a CA made again under its name": (LEAF, None, make_ca("Corp Root").pem, UNKNOWN),
    "a self-signed leaf": (SELF_SIGNED, None, ROOT.pem, UNKNOWN),
    "no intermediate": (LEAF, LEAF.pem, ROOT.pem, Reason.INCOMPLETE_CHAIN),
    "another name": (ROOT.leaf("other.test"), None, ROOT.pem, WRONG_NAME),
    "another name and CA": (ROOT.leaf("other.test"), None, make_ca().pem, WRONG_NAME),
    "only a common name": (issue(HOST, issuer=ROOT), None, ROOT.pem, WRONG_NAME),
    "a partial wildcard": (ROOT.leaf("im*.corp.test"), None, ROOT.pem, WRONG_NAME),
    "a wildcard two levels up": (ROOT.leaf("*.test"), None, ROOT.pem, WRONG_NAME),
    "an expired leaf": (ROOT.leaf(HOST, expired=True), None, ROOT.pem, EXPIRED),
    "a leaf from the future": (ROOT.leaf(HOST, days=(2, 9)), None, ROOT.pem, EXPIRED),
    "an expired intermediate": (
        ROOT.intermediate(expired=True).leaf(HOST),
        None,
        ROOT.pem,
        EXPIRED,
    ),
    "an expired root": (*under(make_ca(expired=True)), EXPIRED),
    "a negative serial on the root": (*under(make_ca(negative_serial=True)), INVALID),
    "a negative serial on the leaf": (
        ROOT.leaf(HOST, negative_serial=True),
        None,
        ROOT.pem,
        INVALID,
    ),
    "a CA without basic constraints": (*under(make_ca(basic_constraints=False)), INVALID),
    "a CA constrained to another domain": (*under(constrained_to("other.test")), INVALID),
    "a client certificate": (
        ROOT.leaf(HOST, usages=[ExtendedKeyUsageOID.CLIENT_AUTH]),
        None,
        ROOT.pem,
        INVALID,
    ),
    "a cross-signed copy first": (LEAF, LEAF.pem + CROSS_SIGNED.pem + ISSUING.pem, ROOT.pem, None),
    "last year's root first, without key identifiers": (
        NO_KEY_IDS.leaf(HOST, key_id=False),
        None,
        make_ca("Corp Root", key_id=False).pem + NO_KEY_IDS.pem,
        None,
    ),
    "a leaf whose key usage does not fit": (
        ROOT.leaf(HOST, key_type="rsa", key_usage=False, extensions=[ONLY_CRLS]),
        None,
        ROOT.pem,
        None,
    ),
    "a key identifier that matches nothing": (LEAF, LEAF.pem + RELABELLED.pem, ROOT.pem, None),
    "any usage": (
        ROOT.leaf(HOST, usages=[ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE]),
        None,
        ROOT.pem,
        None,
    ),
    "a constraint on directory names": (*under(make_ca(extensions=[ONE_DIRECTORY])), INVALID),
    "a required policy that is missing": (
        *through(ROOT.intermediate(extensions=[x509.PolicyConstraints(0, None)])),
        INVALID,
    ),
    "a root on an uncommon curve": (
        *under(make_ca(key=ec.generate_private_key(ec.SECP256K1()))),
        INVALID,
    ),
    "an uncommon digest": (*through(ROOT.intermediate(digest=hashes.SHA224())), INVALID),
}
GO_SAYS = {
    UNKNOWN: "unknown authority",
    Reason.INCOMPLETE_CHAIN: "unknown authority",
    WRONG_NAME: "is valid for|legacy Common Name",
    EXPIRED: "has expired or is not yet valid",
    INVALID: "x509: ",
}


@pytest.fixture(scope="module")
def proxied():
    """An environment in which any name leads to loopback."""
    with Proxy() as proxy:
        yield {"HTTPS_PROXY": proxy.url}


def serve(identity, chain=None):
    return ImageServer(identity.server_context(chain=chain))


@pytest.mark.parametrize("case", CASES)
def test_each_fault_is_told_apart(case, proxied):
    identity, chain, trusted, reason = CASES[case]
    with serve(identity, chain) as server:
        verdict = check_endpoint(
            f"{HOST}:{server.port}", trusted, system_roots=False, environ=proxied
        )
    assert (verdict.fault and verdict.fault.reason) == reason
    assert verdict.chain[0].sha256 == identity.sha256


@pytest.mark.parametrize("case", CASES)
def test_go_reaches_the_same_verdict(case, tmp_path):
    identity, chain, trusted, reason = CASES[case]
    (tmp_path / "ca.pem").write_text(trusted)
    with serve(identity, chain) as server:
        server.add("/ping", b"pong")
        options = [f"--server=https://127.0.0.1:{server.port}", f"--tls-server-name={HOST}"]
        options += ["--certificate-authority=ca.pem", "--token=x", f"--kubeconfig={os.devnull}"]
        go = subprocess.run(
            [program("kubectl"), "get", "--raw=/ping", *options],
            cwd=tmp_path,
            env={"HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    if reason is None:
        assert go.stdout == "pong", go.stderr
    else:
        assert re.search(GO_SAYS[reason], go.stderr), go.stderr


def test_an_unknown_authority_is_named_with_the_callers_fix():
    with serve(ISSUING.leaf()) as server:
        fault = check_endpoint(f"https://localhost:{server.port}/a", fix="set spec.x").fault
    assert fault.message == (
        f"localhost:{server.port} is signed by CN=Corp Root, which is not trusted; set spec.x"
    )
    assert not fault.waiting


@pytest.mark.parametrize(
    "sent",
    [(STALE_ISSUING, ISSUING), (ISSUING, STALE_ISSUING), (ISSUING, EXPIRED_TWIN)],
    ids=["an expired copy first", "an expired copy last", "an expired copy of the root"],
)
def test_a_sent_certificate_that_the_path_can_do_without_is_not_blamed(sent):
    leaf = ISSUING.leaf()
    with serve(leaf, "".join(one.pem for one in (leaf, *sent))) as server:
        fault = check_endpoint(server.url).fault
        assert check_endpoint(server.url, ROOT.pem).ok
    assert fault.reason is UNKNOWN
    assert fault.seen.endswith("is signed by CN=Corp Root, which is not trusted")


def test_an_expired_cross_signature_is_cured_by_trusting_the_root_itself():
    leaf, crossed = (
        ROOT.leaf(),
        make_ca("Old").intermediate("Corp Root", key=ROOT.key, expired=True),
    )
    with serve(leaf, leaf.pem + crossed.pem) as server:
        assert "or trust a current certificate of that CA" in check_endpoint(server.url).fault.fix
        assert check_endpoint(server.url, ROOT.pem).ok


def test_an_intermediate_with_its_former_key_is_not_blamed_on_the_root():
    leaf = ISSUING.leaf()
    with serve(leaf, leaf.pem + ROOT.intermediate("Corp Issuing CA").pem) as server:
        fault = check_endpoint(server.url, ROOT.pem).fault
    assert fault.reason is Reason.INCOMPLETE_CHAIN
    assert fault.fix.startswith("have the server send")


def test_system_roots_count_unless_left_out(tmp_path, monkeypatch):
    (tmp_path / "system.pem").write_text(ROOT.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    with serve(ROOT.leaf()) as server:
        target, other = f"127.0.0.1:{server.port}", make_ca().pem
        assert check_endpoint(target, other).anchor.sha256 == ROOT.sha256
        assert not check_endpoint(target, other, system_roots=False).ok


async def test_asyncio_connections_match_names_too():
    context = client_context(ROOT.pem, system_roots=False)
    with serve(LEAF) as server:
        _, writer = await asyncio.open_connection(
            "127.0.0.1", server.port, ssl=context, server_hostname=HOST
        )
        writer.transport.abort()
        with pytest.raises(CertificateRefused, match=r"not valid for '127\.0\.0\.1'"):
            await asyncio.open_connection("127.0.0.1", server.port, ssl=context)


def test_a_connection_that_names_no_server_is_refused():
    with (
        serve(LEAF) as server,
        socket.create_connection(("127.0.0.1", server.port)) as plain,
        pytest.raises(ssl.SSLCertVerificationError),
    ):
        client_context(ROOT.pem, system_roots=False).wrap_socket(plain)


def test_a_closed_port_and_a_silent_server_are_worth_waiting_for():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{listener.getsockname()[1]}"
        refused = check_endpoint(target).fault
        listener.listen()
        silent = check_endpoint(target, timeout=0.1).fault
    assert "connection refused" in refused.message
    assert "timed out" in silent.message
    assert refused.waiting and silent.waiting


def test_a_plain_http_port_is_named_as_such():
    with ImageServer(tls=False) as server:
        assert "does not speak TLS" in check_endpoint(f"127.0.0.1:{server.port}").fault.message


def test_a_tls_1_2_server_that_wants_a_client_certificate_is_not_only_blamed_on_its_ciphers():
    context = ROOT.leaf().server_context()
    context.maximum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        checked = pool.submit(
            check_endpoint, f"127.0.0.1:{listener.getsockname()[1]}", ROOT.pem, timeout=None
        )
        accepted, _ = listener.accept()
        # The copy holds the connection open, or a reset could overtake the alert.
        with accepted:
            with pytest.raises(ssl.SSLError):
                context.wrap_socket(accepted.dup(), server_side=True)
            fault = checked.result().fault
    assert "client certificate" in fault.fix


def test_a_proxy_gets_its_login_and_no_message_shows_it():
    with serve(LEAF) as server, Proxy(login=("me", "p@ss")) as proxy:

        def verdict(login):
            environ = {"https_proxy": proxy.url.replace("//", f"//{login}@")}
            return check_endpoint(f"{HOST}:{server.port}", ROOT.pem, environ=environ)

        assert verdict("me:p%40ss").ok
        fault = verdict("me:hunter2").fault
    assert fault.reason is Reason.UNAUTHORIZED
    assert "hunter2" not in fault.message


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("Registry.test", "registry.test:443"),
        ("registry.test:5000/v2/", "registry.test:5000"),
        ("https://u:p@[::1]:8443/x?y", "[::1]:8443"),
        ("bücher.test", "xn--bcher-kva.test:443"),
    ],
)
def test_an_endpoint_is_a_url_or_a_host(text, endpoint):
    assert str(Endpoint.parse(text)) == endpoint


@pytest.mark.parametrize("text", ["", "http://a.test", "a.test:port", "a b", "a..test", "[::1"])
def test_anything_else_is_no_endpoint(text):
    with pytest.raises(ValueError, match="https://"):
        Endpoint.parse(text)
