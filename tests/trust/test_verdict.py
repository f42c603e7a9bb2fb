"""Our verdict against Go's own crypto/tls, on random chains and on ones at the edges."""

import ssl

import pytest

from nodesmith.api.reasons import Reason
from nodesmith.formats.x509.rules import Rule
from nodesmith.trust.certificates import parse_bundle
from nodesmith.trust.endpoint import check_endpoint
from nodesmith.trust.keys import identify
from tests.lab.gotls import go_tls
from tests.trust.differential import der
from tests.trust.differential.compare import TRUSTED, compare

REASONS = {
    Rule.VALIDITY: {Reason.CERTIFICATE_EXPIRED},
    Rule.HOST_NAME: {Reason.NAME_MISMATCH},
    Rule.SIGNATURE: {Reason.UNKNOWN_AUTHORITY},
    Rule.SENT_ISSUER: {Reason.INCOMPLETE_CHAIN},
    Rule.TRUSTED_ISSUER: {Reason.UNKNOWN_AUTHORITY, Reason.INCOMPLETE_CHAIN},
}
ROOT_KEY, SERVER_KEY = der.Key("p256", 0), der.Key("p256", 1)
ROOT_NAME = der.name("Root")
IS_CA = der.extension("2.5.29.19", der.sequence(der.TRUE))
LOOPBACK = der.extension("2.5.29.17", der.sequence(der.element(0x87, b"\x7f\0\0\1")))


@pytest.fixture(scope="module")
def go():
    with go_tls() as running:
        yield running


@pytest.fixture(scope="module")
def results(go):
    return [compare(go, seed) for seed in range(500)]


def test_random_chains_get_gos_verdict(results):
    assert [str(result) for result in results if not result.agrees] == []


def test_the_random_chains_meet_every_rule_and_many_are_trusted(results):
    verdicts = [result.ours for result in results]
    assert set(verdicts) == {TRUSTED, *Rule}
    assert verdicts.count(TRUSTED) > len(verdicts) / 4


def test_each_refusal_has_its_rules_reason_and_a_fix(results):
    for result in (result for result in results if result.fault):
        fault = result.fault
        assert fault.reason in REASONS.get(result.ours, {Reason.INVALID_CERTIFICATE}), result
        assert fault.fix and fault.message.isprintable(), result
        if fault.reason is Reason.INVALID_CERTIFICATE and not result.past_openssl:
            assert f"rule on {result.ours}" in fault.seen and "the certificate " in fault.seen


def test_a_damaged_chain_is_never_trusted_unless_go_trusts_it(go):
    results = [compare(go, seed, damage=True) for seed in range(200)]
    assert [str(result) for result in results if result.trusts_too_much] == []
    assert Reason.CONNECTION_FAILED not in {r.fault.reason for r in results if r.fault}


def signed(subject, key, *extensions, issuer=ROOT_NAME, by=ROOT_KEY):
    algorithm, sign = by.signer()
    dates = der.sequence(der.element(0x17, "200101000000Z"), der.element(0x18, "21000101000000Z"))
    version, added = der.element(0xA0, der.integer(2)), der.element(0xA3, der.sequence(*extensions))
    body = der.sequence(version, der.integer(1), algorithm, issuer, dates, subject, key.info, added)
    return der.sequence(body, algorithm, der.element(3, b"\0", sign(body)))


def verdicts(go, chain, *roots):
    pem = "".join(map(ssl.DER_cert_to_PEM_cert, roots))
    error = go.serve_and_judge(chain, SERVER_KEY.pkcs8, pem, "127.0.0.1")
    return error, check_endpoint(f"127.0.0.1:{go.port}", pem, system_roots=False)


@pytest.mark.parametrize(("namesakes", "trusted"), [(99, True), (100, False)])
def test_the_search_ends_at_gos_hundredth_issuer(go, namesakes, trusted):
    others = [signed(ROOT_NAME, SERVER_KEY, IS_CA) for _ in range(namesakes)]
    leaf = signed(der.name("server"), SERVER_KEY, LOOPBACK)
    error, verdict = verdicts(go, [leaf], *others, signed(ROOT_NAME, ROOT_KEY, IS_CA))
    assert (not error, verdict.ok) == (trusted, trusted)


def test_cas_that_all_sign_each_other_are_refused_at_the_limit(go):
    cas = [(der.name(f"CA {number}"), der.Key("p256", number)) for number in range(12)]
    mesh = [signed(*ca, IS_CA, issuer=name, by=key) for ca in cas for name, key in cas]
    leaf = signed(der.name("server"), SERVER_KEY, LOOPBACK, issuer=cas[0][0], by=cas[0][1])
    error, verdict = verdicts(go, [leaf, *mesh], signed(ROOT_NAME, ROOT_KEY, IS_CA))
    assert "limit reached" in error
    assert "first 100 issuers" in verdict.fault.seen


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("place", [0, 1])
def test_a_length_that_openssl_would_repair_is_refused(go, place, version):
    root = signed(ROOT_NAME, ROOT_KEY, IS_CA)
    chain = [signed(der.name("server"), SERVER_KEY, LOOPBACK), root]
    sound = chain[place]
    chain[place] = bytes([0x30, sound[1] + 1, 0]) + sound[2:]  # a needless zero byte
    pem = ssl.DER_cert_to_PEM_cert(root)
    assert "malformed" in go.serve_and_judge(chain, SERVER_KEY.pkcs8, pem, "127.0.0.1", version)
    verdict = check_endpoint(f"127.0.0.1:{go.port}", pem, system_roots=False)
    assert not verdict.ok and verdict.fault.reason == Reason.INVALID_CERTIFICATE
    assert f"in place {place + 1} of the chain is not valid DER" in verdict.fault.seen


def test_a_ca_that_writes_out_a_default_value_can_be_bundled_and_trusted(go):
    not_critical = der.extension("2.5.29.19", der.sequence(der.TRUE), der.FALSE)
    name = der.name("R&D", string_type=0x13)
    root = signed(name, ROOT_KEY, not_critical, issuer=name)
    leaf = signed(der.name("server"), SERVER_KEY, LOOPBACK, issuer=name)
    bundle = parse_bundle(root, "ca.der")
    error, verdict = verdicts(go, [leaf], root)
    assert (error, verdict.anchor, bundle.warnings) == ("", bundle.certificates[0], ())
    assert "R&D" in verdict.anchor.subject
    assert identify(root).key == identify(signed(ROOT_NAME, ROOT_KEY, IS_CA)).key


def test_a_key_usage_that_openssl_needs_in_tls_1_2_is_named(go):
    only_encryption = der.extension("2.5.29.15", der.element(3, b"\x05\x20"))
    leaf = signed(der.name("server"), SERVER_KEY, LOOPBACK, only_encryption)
    pem = ssl.DER_cert_to_PEM_cert(leaf)
    assert not go.serve_and_judge(
        [leaf], SERVER_KEY.pkcs8, pem, "127.0.0.1", ssl.TLSVersion.TLSv1_2
    )
    assert "digitalSignature" in check_endpoint(f"127.0.0.1:{go.port}", pem).fault.seen


def test_a_bundle_warns_of_a_root_that_go_passes_over():
    [warning] = parse_bundle(signed(ROOT_NAME, der.Key("secp256k1"), IS_CA), "ca.der").warnings
    assert "P-256" in warning and "Go programs cannot use it" in warning
