"""Certificates as one canonical bundle: re-encoded, sorted and free of duplicates."""

import hashlib
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import islice

from nodesmith.api.reasons import Fault
from nodesmith.formats.x509.algorithms import key_problem
from nodesmith.formats.x509.certificate import ParsedCertificate, parse_certificate
from nodesmith.formats.x509.roots import blocks_go_finds
from nodesmith.trust.spellings import find_certificates, unreadable

MAX_CERTIFICATES = 500
MAX_SOURCE_SIZE = 4 * 2**20
KEEP_FEWER = "keep only the CAs that you need"
EXPIRY_NOTICE = timedelta(days=30)


@dataclass(frozen=True)
class Certificate:
    der: bytes = field(repr=False)
    sha256: str
    subject: str
    issuer: str
    not_before: datetime
    not_after: datetime
    is_ca: bool
    names: tuple[str, ...]
    go_objection: str | None

    @cached_property
    def pem(self) -> str:
        return ssl.DER_cert_to_PEM_cert(self.der)

    @property
    def self_issued(self) -> bool:
        return self.subject == self.issuer

    def concern(self, now: datetime) -> str | None:
        """Why this may not serve as a trust anchor, if there is a reason."""
        if self.go_objection:
            return f"{self.go_objection}, so Go programs cannot use it; have it reissued"
        if self.not_after < now:
            return f"expired on {self.not_after:%Y-%m-%d}; replace or remove it"
        if self.not_before > now:
            return f"is not valid before {self.not_before:%Y-%m-%d %H:%M} UTC"
        if not self.is_ca:
            instead = "" if self.self_issued else f"; add its issuer {self.issuer} instead"
            return f"is a leaf, not a CA, and vouches only for itself{instead}"
        if self.not_after < now + EXPIRY_NOTICE:
            return f"expires on {self.not_after:%Y-%m-%d}; add its successor"
        return None


@dataclass(frozen=True)
class Bundle:
    certificates: tuple[Certificate, ...] = ()

    @classmethod
    def of(cls, certificates: Iterable[Certificate]) -> "Bundle":
        unique = {certificate.sha256: certificate for certificate in certificates}
        return cls(tuple(unique[sha256] for sha256 in sorted(unique)))

    @cached_property
    def pem(self) -> str:
        return "".join(certificate.pem for certificate in self.certificates)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The concerns as of now. The clock never drops a certificate, or hashes would change."""
        now = datetime.now(UTC)
        concerns = ((c, c.concern(now)) for c in self.certificates)
        return tuple(f"{c.subject} ({c.sha256[:12]}) {text}" for c, text in concerns if text)


def parse_bundle(data: bytes | str, source: str) -> Bundle:
    """Read certificates in any spelling. A Fault names `source` and never quotes the data."""
    raw = data.encode(errors="replace") if isinstance(data, str) else data
    try:
        if len(raw) > MAX_SOURCE_SIZE:
            raise unreadable(f"is over the limit of {MAX_SOURCE_SIZE >> 20} MiB", KEEP_FEWER)
        found = list(islice(find_certificates(raw), MAX_CERTIFICATES + 1))
        if not found:
            raise unreadable("holds no certificate", "give the CA's certificate")
        if len(found) > MAX_CERTIFICATES:
            seen = f"holds more than the limit of {MAX_CERTIFICATES} certificates"
            raise unreadable(seen, KEEP_FEWER)
        return Bundle.of(_load_entry(der, number) for number, der in enumerate(found, 1))
    except Fault as fault:
        raise fault.but(seen=f"{source} {fault.seen}") from None


def merge_bundles(bundles: Iterable[Bundle]) -> Bundle:
    return Bundle.of(certificate for bundle in bundles for certificate in bundle.certificates)


def fingerprints(pem: str) -> set[str]:
    return {hashlib.sha256(der).hexdigest() for der in blocks_go_finds(pem)}


def load_certificate(der: bytes) -> Certificate:
    """Parses one certificate, or raises ValueError."""
    parsed = parse_certificate(der)
    # Go takes a root from before version 3, which has no extensions, for a CA.
    is_ca = bool(parsed.extensions.is_ca) or parsed.version < 3
    return Certificate(
        der=der,
        sha256=hashlib.sha256(der).hexdigest(),
        subject=parsed.subject,
        issuer=parsed.issuer,
        not_before=parsed.not_before,
        not_after=parsed.not_after,
        is_ca=is_ca,
        names=tuple(parsed.extensions.names.hosts),
        go_objection=_go_objection(parsed, is_ca),
    )


def _go_objection(parsed: ParsedCertificate, is_ca: bool) -> str | None:
    if parsed.flaw:
        return parsed.flaw.seen
    if unhandled := parsed.extensions.unhandled:
        return f"has a critical extension that Go does not handle ({unhandled[0]})"
    if is_ca and not parsed.extensions.may_sign_certificates:
        return "has a key usage that forbids signing certificates"
    return parsed.extensions.usage_problem or key_problem(parsed.key)


def _load_entry(der: bytes, number: int) -> Certificate:
    try:
        # Programs built on OpenSSL read a node's bundle too, and stop at a damaged entry.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=der)
        return load_certificate(der)
    except (ValueError, ssl.SSLError):
        seen = f"has an entry (number {number}) that is not a readable X.509 certificate"
        raise unreadable(seen, "copy it again, or remove it") from None
