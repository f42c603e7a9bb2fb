"""Explains a failed TLS handshake: the reason, the certificate at fault, and the fix."""

import contextlib
import re
import ssl
from collections.abc import Iterable

from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats import tls
from nodesmith.formats.terminal import some
from nodesmith.formats.x509.certificate import ParsedCertificate
from nodesmith.formats.x509.roots import blocks_go_finds
from nodesmith.formats.x509.rules import Rule
from nodesmith.trust.certificates import Certificate, load_certificate
from nodesmith.trust.dial import authority

_INTERMEDIATE_NAME = re.compile(r"\binter(?!n)|issuing|subordinate|\bsub.?ca\b|\bica\b", re.I)
_ORGANIZATION = re.compile(r"(?:^|,)O=((?:\\.|[^,])+)")
_NOT_TLS = "does not speak TLS", "check the port, or use http://"
# What was seen and the fix, by OpenSSL's words for the failure.
_PROTOCOL_FAULTS = {
    "wrong version number": _NOT_TLS,
    "record layer failure": _NOT_TLS,
    "packet length too long": _NOT_TLS,
    "certificate required": ("wants a client certificate", "use an endpoint that needs none"),
    "excessive message size": ("sends a chain of over 100 KiB", "have it send only its own chain"),
    "bad ecc cert": (
        "has an ECDSA certificate whose key usage lacks digitalSignature, which Go allows but"
        " nodesmith cannot use in TLS 1.2",
        "reissue it with that usage, or turn on TLS 1.3",
    ),
}


def handshake_fault(
    error: ssl.SSLError, host: str, port: int, *, fix: str, pem: str | None = None
) -> Fault:
    """Explains `error`. `fix` says how the user adds a CA, and `pem` is what they have added."""
    endpoint = authority(host, port)
    if not isinstance(error, tls.CertificateRefused):
        return _protocol_fault(error, endpoint)
    refusal, certificate = error.refusal, error.refusal.certificate
    if certificate is None:
        return Fault(Reason.INVALID_CERTIFICATE, f"{endpoint}: {refusal}", refusal.fix)
    if refusal.rule is Rule.HOST_NAME:
        return _name_fault(certificate, host, endpoint)
    if refusal.rule is Rule.SENT_ISSUER:
        either = f"{refusal.fix}, or get that certificate and {fix}"
        return Fault(Reason.INCOMPLETE_CHAIN, f"{endpoint} {refusal.seen}", either)
    if refusal.rule is Rule.SIGNATURE:
        return Fault(Reason.UNKNOWN_AUTHORITY, f"{endpoint} {refusal.seen}", fix)
    if refusal.rule is Rule.TRUSTED_ISSUER:
        return _issuer_fault(certificate, error.chain[0], pem or "", endpoint, fix)
    seen = (
        f"{endpoint} relies on the certificate {certificate.subject},"
        f" issued by {certificate.issuer}, which {refusal.seen}"
    )
    if refusal.rule is Rule.VALIDITY:
        return Fault(Reason.CERTIFICATE_EXPIRED, seen, refusal.fix)
    seen += f" (Go's rule on {refusal.rule})"
    return Fault(Reason.INVALID_CERTIFICATE, seen, refusal.fix)


def readable(chain: Iterable[bytes]) -> list[Certificate]:
    """Parses certificates for a description, and passes over those that do not parse."""
    certificates = []
    for der in chain:
        with contextlib.suppress(ValueError):
            certificates.append(load_certificate(der))
    return certificates


def _name_fault(leaf: ParsedCertificate, host: str, endpoint: str) -> Fault:
    if hosts := leaf.extensions.names.hosts:
        seen = f"is for {some(hosts, 5)}, not {host}"
        fix = "use a name that it lists, or reissue it"
    else:
        seen = f"has no subject alternative name for {host}, and Go programs ignore the common name"
        fix = "reissue it with one"
    return Fault(Reason.NAME_MISMATCH, f"the certificate of {endpoint} {seen}", fix)


def _issuer_fault(top: ParsedCertificate, leaf: bytes, pem: str, endpoint: str, fix: str) -> Fault:
    """Explains a chain that ends at `top`, whose issuer is neither sent nor trusted."""
    if top.self_issued and not top.extensions.is_ca and top.version == 3:
        seen = f"has the self-signed certificate {top.subject}, which is not trusted"
    elif top.der == leaf and not top.self_issued and _issuer_is_intermediate(top, pem):
        return Fault(
            Reason.INCOMPLETE_CHAIN,
            f"{endpoint} does not send the intermediate {top.issuer} that signed its certificate",
            f"have the server send its full chain, or get that certificate and {fix}",
        )
    else:
        seen = f"is signed by {top.issuer}, which is not trusted"
    return Fault(Reason.UNKNOWN_AUTHORITY, f"{endpoint} {seen}", fix)


def _issuer_is_intermediate(leaf: ParsedCertificate, pem: str) -> bool:
    """Guesses from its name whether the issuer is an intermediate. A lone leaf cannot prove it."""
    anchors = readable(blocks_go_finds(pem))
    if _INTERMEDIATE_NAME.search(leaf.issuer):
        return bool(anchors) or leaf.extensions.has_issuer_url
    if "root" in leaf.issuer.lower():
        return False
    organizations = {name for anchor in anchors for name in _ORGANIZATION.findall(anchor.subject)}
    same_owner = not organizations.isdisjoint(_ORGANIZATION.findall(leaf.issuer))
    return same_owner or leaf.extensions.has_issuer_url


def _protocol_fault(error: ssl.SSLError, endpoint: str) -> Fault:
    if isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError):
        seen = f"{endpoint} closed the connection during the TLS handshake"
        return Fault(Reason.CONNECTION_FAILED, seen, "check the server", waiting=True)
    if "asn1 lib" in str(error).lower().replace("_", " "):
        seen = f"{endpoint} sends a certificate that is not valid DER (Go's rule on encoding)"
        return Fault(Reason.INVALID_CERTIFICATE, seen, "have it reissued")
    cause = (getattr(error, "reason", None) or "unknown error").lower().replace("_", " ")
    # TLS 1.2 has one alert for a missing cipher and for a missing client certificate.
    needs = "it must offer TLS 1.2 with ECDHE, or 1.3, and need no client certificate"
    other = f"failed the TLS handshake ({cause})", needs
    seen, fix = next((parts for key, parts in _PROTOCOL_FAULTS.items() if key in cause), other)
    return Fault(Reason.CONNECTION_FAILED, f"{endpoint} {seen}", fix)
