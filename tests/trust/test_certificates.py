import base64
import json
import re
import ssl
import subprocess
import textwrap
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.serialization import pkcs7, pkcs12
from cryptography.x509 import ExtendedKeyUsage, ExtendedKeyUsageOID

from nodesmith.api.reasons import Fault, Reason
from nodesmith.trust.certificates import MAX_CERTIFICATES, fingerprints, parse_bundle
from tests.lab.parts import missing
from tests.lab.pki import make_ca

A, B = make_ca("A Root"), make_ca("B Root", key_type="rsa")
PEM = A.pem + B.pem
CANONICAL = "".join(ca.pem for ca in sorted([A, B], key=lambda ca: ca.sha256))
PKCS7 = pkcs7.serialize_certificates([A.certificate, B.certificate], s.Encoding.DER)
KEY_DER = A.key.private_bytes(s.Encoding.DER, s.PrivateFormat.PKCS8, s.NoEncryption())


def block(label, der):
    return ssl.DER_cert_to_PEM_cert(der).replace("CERTIFICATE", label)


SPELLINGS = {
    "reversed and repeated": B.pem + A.pem + B.pem,
    "CRLF": PEM.replace("\n", "\r\n"),
    "a BOM on each file": A.pem.encode("utf-8-sig") + B.pem.encode("utf-8-sig"),
    "UTF-16": PEM.encode("utf-16"),
    "comments": f"# A\nsubject=CN = A Root\n{A.pem}\nBag Attributes\n  x: y\n{B.pem}# end",
    "Latin-1 comments": f"# Société\n{PEM}".encode("latin-1"),
    "glued": A.pem.strip() + B.pem.strip(),
    "indented": textwrap.indent(PEM, "\t  "),
    "quoted in a mail": textwrap.indent(PEM, "> "),
    "folded to one line": PEM.replace("\n", " "),
    "without line breaks": PEM.replace("\n", ""),
    "a JSON string": json.dumps(PEM),
    "through a word processor": PEM.replace("-----", "\u2014\u2013").replace(" ", "\u00a0"),
    "DER": A.der + B.der,
    "DER with a newline": A.der + B.der + b"\n",
    "base64 of PEM": base64.encodebytes(PEM.encode()),
    "base64 of DER": base64.b64encode(A.der + B.der),
    "base64 twice": base64.b64encode(base64.b64encode(PEM.encode())),
    "PKCS#7 DER": PKCS7,
    "PKCS#7 PEM": block("PKCS7", PKCS7),
    "PKCS#7 as Windows labels it": block("CERTIFICATE", PKCS7),
    "old label": block("X509 CERTIFICATE", A.der) + B.pem,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_canonical_pem(spelling):
    bundle = parse_bundle(SPELLINGS[spelling], "ca.pem")
    assert (bundle.pem, bundle.warnings) == (CANONICAL, ())


REFUSALS = {
    "key after the certificate": (A.pem + A.key_pem, "private key"),
    "key in lower case": (A.pem + A.key_pem.replace("PRIVATE KEY", "private key"), "private key"),
    "key in base64": (base64.b64encode((A.pem + A.key_pem).encode()), "private key"),
    "key in UTF-16": (A.key_pem.encode("utf-16"), "private key"),
    "key in DER": (KEY_DER, "private key"),
    "key labelled as a certificate": (block("CERTIFICATE", KEY_DER), "private key"),
    "PKCS#12": (
        pkcs12.serialize_key_and_certificates(b"a", A.key, A.certificate, None, s.NoEncryption()),
        "PKCS#12",
    ),
    "Java keystore": (b"\xfe\xed\xfe\xed\0\0\0\2", "keytool"),
    "empty": (" \n", "is empty"),
    "prose": ("ask the security team!", "holds no certificate"),
    "login page": ("<!DOCTYPE html><html>", "web page"),
    "request": (A.pem + block("CERTIFICATE REQUEST", B.der), "number 2.*signing request"),
    "cut at the end": (PEM[:-60], "number 2.*lacks its BEGIN or END"),
    "cut at the start": (PEM[10:], "outside its PEM blocks|lacks its BEGIN or END"),
    "a line lost": (A.pem + B.pem.replace(B.pem.splitlines()[3], ""), "number 2.*damaged"),
    "cut DER": (A.der[:-5], "damaged"),
    "bare base64 beside PEM": (A.pem + base64.b64encode(B.der).decode(), "outside its PEM"),
    "DER beside PEM": (A.pem.encode() + B.der, "outside its PEM"),
    "commented out": (A.pem + textwrap.indent(B.pem, "# "), "commented out"),
    "not X.509": (block("CERTIFICATE", b"\x30\x03\x30\x01\x00"), "not a readable X.509"),
    "a name that only OpenSSL finds damaged": (
        A.der.replace(b"\x0c\x06A Root", b"\x04\x06A Root"),
        "not a readable X.509",
    ),
    "too many": (A.pem * (MAX_CERTIFICATES + 1), "more than the limit"),
    "too large": (b"#" * (5 << 20), "limit of 4 MiB"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_read_whole_is_refused_naming_the_source_and_quoting_nothing(case):
    data, message = REFUSALS[case]
    with pytest.raises(Fault, match=rf"^ca\.pem .*({message})") as raised:
        parse_bundle(data, "ca.pem")
    assert raised.value.reason is Reason.INVALID_CERTIFICATE
    assert not any(line[:24] in raised.value.message for line in A.key_pem.splitlines())


@pytest.mark.parametrize(
    ("identity", "warning"),
    [
        (A.leaf("web.test"), "is a leaf, not a CA.*add its issuer CN=A Root"),
        (make_ca(expired=True), "expired on"),
        (make_ca(days=(-1, 5)), "expires on"),
        (make_ca(days=(2, 99)), "is not valid before"),
        (make_ca(negative_serial=True), "negative serial number, so Go programs cannot use it"),
        (make_ca(extensions=[ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])]), "TLS servers"),
    ],
)
def test_a_doubtful_certificate_is_kept_with_a_warning(identity, warning):
    bundle = parse_bundle(identity.pem, "ca.pem")
    assert bundle.pem == identity.pem
    assert re.search(warning, "".join(bundle.warnings))


def test_openssls_trust_settings_are_dropped_unless_they_reject_the_certificate():
    def marked(option):
        command = ["openssl", "x509", option, "serverAuth", "-setalias", "a"]
        try:
            return subprocess.run(command, input=A.pem.encode(), capture_output=True).stdout
        except FileNotFoundError:
            missing("openssl is not installed")

    assert parse_bundle(marked("-addtrust"), "ca.pem").pem == A.pem
    with pytest.raises(Fault, match="distrusted"):
        parse_bundle(marked("-addreject"), "ca.pem")


def test_a_certificate_that_p11_kit_distrusts_is_not_taken_for_a_root():
    def marked(value):
        return f"[p11-kit-object-v1]\nclass: certificate\nx-distrusted: {value}\n{A.pem}"

    assert parse_bundle(marked("false"), "ca.p11-kit").pem == A.pem
    with pytest.raises(Fault, match="distrusted"):
        parse_bundle(marked("true"), "ca.p11-kit")


def test_this_machines_system_bundle_loses_nothing():
    path = ssl.get_default_verify_paths().cafile or pytest.skip("no system bundle")
    text = Path(path).read_text()
    assert {c.sha256 for c in parse_bundle(text, path).certificates} == fingerprints(text)


def test_fingerprints_leave_out_what_go_would_not_find():
    assert fingerprints(PEM.replace("\n", "\r\n")) == {A.sha256, B.sha256}
    assert fingerprints("\ufeff" + PEM) == {B.sha256}
    assert fingerprints(SPELLINGS["glued"]) == set()


def test_a_subject_cannot_carry_control_characters():
    [certificate] = parse_bundle(make_ca("a\x1b[2J\nb").pem, "ca.pem").certificates
    assert certificate.subject.isprintable()
