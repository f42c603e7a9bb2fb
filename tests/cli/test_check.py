import json

import pytest

from tests.harness import nodesmith
from tests.lab.imageserver import ImageServer
from tests.lab.pki import make_ca

ROOT = make_ca("Corp Root")
LEAF = ROOT.intermediate("Corp Issuing CA").leaf()


@pytest.fixture(scope="module")
def server():
    with ImageServer(LEAF.server_context()) as server:
        yield server


def test_without_the_ca_it_fails_and_shows_the_chain(server):
    shown = nodesmith("check", server.url, expect=1).stdout
    assert f"UnknownAuthority: localhost:{server.port} is signed by CN=Corp Root" in shown
    assert "2. CN=Corp Issuing CA" in shown
    assert LEAF.sha256 in shown


def test_the_wrong_ca_is_named_and_the_fix_is_not_to_pass_one(server):
    done = nodesmith("check", server.url, "--ca", "-", input=make_ca("Other").pem, expect=1)
    assert "--ca gave only CN=Other" in done.stdout


def test_with_the_ca_in_any_spelling_it_passes_and_sends_no_request(server, tmp_path):
    (tmp_path / "ca.cer").write_bytes(ROOT.der)
    done = nodesmith("check", f"{server.url}/x", "--ca", tmp_path / "ca.cer", "-o", "json")
    verdict = json.loads(done.stdout)
    assert (verdict["ok"], verdict["reason"]) == (True, "Verified")
    assert verdict["anchor"]["sha256"] == ROOT.sha256
    assert verdict["chain"][0]["names"] == ["localhost", "127.0.0.1"]
    assert server.requests == []


def test_a_missing_intermediate_is_not_blamed_on_the_ca():
    with ImageServer(LEAF.server_context(chain=LEAF.pem)) as server:
        done = nodesmith("check", server.url, "--ca", "-", "-ojson", input=ROOT.pem, expect=1)
    verdict = json.loads(done.stdout)
    assert (verdict["ok"], verdict["reason"]) == (False, "IncompleteChain")
    assert "or get that certificate and pass that CA too" in verdict["message"]


def test_a_login_is_not_repeated_when_the_address_looks_like_a_file():
    assert "hunter2" not in nodesmith("check", "me:hunter2@localhost/ca.pem", expect=2).stderr


def test_a_key_for_a_ca_is_bad_input(server):
    done = nodesmith("check", server.url, "--ca", "-", input=ROOT.key_pem, expect=2)
    assert "holds a private key" in done.stderr
    assert ROOT.key_pem.splitlines()[1] not in done.stderr
