"""Searches for paths from a server's certificate to a trusted root, in Go's order and bounds."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime

from nodesmith.formats.x509 import algorithms
from nodesmith.formats.x509.certificate import (
    USUAL_KEYS,
    ParsedCertificate,
    Refusal,
    parse_certificate,
)
from nodesmith.formats.x509.rules import NO_TRUSTED_CA, Rule

MAX_CANDIDATES = 100
_RENEW_A_CA = "renew it, or trust a current certificate of that CA"
_MINUTE = "%Y-%m-%d %H:%M UTC"

CertificatePath = tuple[ParsedCertificate, ...]  # the server's own certificate comes first


class PathSearch:
    """Yields the paths in which each certificate is sound and signed by the next."""

    def __init__(
        self, intermediates: Sequence[ParsedCertificate], roots: Sequence[bytes], now: datetime
    ) -> None:
        self._intermediates = list({ca.der: ca for ca in intermediates}.values())
        self._roots = dict.fromkeys(roots)
        self._now = now
        self._candidates = 0
        self._dead_ends: list[tuple[int, Refusal]] = []

    def paths(self, leaf: ParsedCertificate) -> Iterator[CertificatePath]:
        return iter([(leaf,)]) if leaf.der in self._roots else self._extend((leaf,))

    def refusal(self, leaf: ParsedCertificate) -> Refusal:
        """Says why there was no path, by the dead end that tells the most."""
        if self._candidates > MAX_CANDIDATES:
            seen = f"has no path to a trusted CA among the first {MAX_CANDIDATES} issuers tried"
            fix = "have the server send only its own chain, and trust fewer CAs of one name"
            return leaf.refusal(Rule.SEARCH_LIMIT, seen, fix)

        def weight(dead_end: tuple[int, Refusal]) -> tuple[bool, int]:
            depth, refusal = dead_end
            return refusal.rule not in NO_TRUSTED_CA, depth

        return max(self._dead_ends, key=weight)[1]

    def _extend(self, path: CertificatePath) -> Iterator[CertificatePath]:
        child = path[-1]
        sound, unsound = set(), []
        for issuer, is_root in self._issuers(child):
            # Go never sees a root that it cannot parse. It is tried here only to be named.
            self._candidates += 0 if issuer.flaw else 1
            if self._candidates > MAX_CANDIDATES:
                return
            if any(_same_ca(issuer, earlier) for earlier in path):
                continue
            try:
                _check_signature(child, issuer, is_root=is_root)
                _check_issuer(issuer, len(path) - 1, is_root=is_root)
                check_usable(issuer, self._now, _RENEW_A_CA)
            except Refusal as refusal:
                if is_root or refusal.certificate is not issuer:
                    self._dead_ends.append((len(path), refusal))
                elif issuer.self_issued:  # the trusted copy of a root counts, not the one sent
                    self._dead_ends.append((len(path) + 1, _untrusted(issuer)))
                else:
                    unsound.append((_link(issuer), refusal))
                continue
            if is_root:
                yield (*path, issuer)
            else:
                sound.add(_link(issuer))
                yield from self._extend((*path, issuer))
        # A stale copy is not to blame if the server sends a sound one too.
        self._dead_ends += [(len(path), refusal) for link, refusal in unsound if link not in sound]
        self._dead_ends.append((len(path), _untrusted(child)))

    def _issuers(self, child: ParsedCertificate) -> Iterator[tuple[ParsedCertificate, bool]]:
        """Yields roots before intermediates. A key identifier only decides who is tried first."""
        wanted = child.extensions.authority_key_id

        def rank(ca: ParsedCertificate) -> tuple[bool, bool]:
            own = ca.extensions.subject_key_id
            return own != wanted, bool(own and wanted)

        roots = []
        for der in self._roots:
            if child.raw_issuer in der:  # which spares parsing all the system's roots
                with contextlib.suppress(ValueError):
                    roots.append(parse_certificate(der))
        for pool, is_root in ((roots, True), (self._intermediates, False)):
            named = [ca for ca in pool if ca.raw_subject == child.raw_issuer]
            yield from ((ca, is_root) for ca in sorted(named, key=rank))


def check_usable(certificate: ParsedCertificate, now: datetime, renew: str = "renew it") -> None:
    """Makes the checks that hold for every certificate of a path."""
    if unhandled := certificate.extensions.unhandled:
        seen = f"has a critical extension that Go does not handle: {unhandled[0]}"
        fix = "reissue it without that extension, or with it not marked as critical"
        raise certificate.refusal(Rule.CRITICAL_EXTENSION, seen, fix)
    if certificate.not_after < now:
        seen = f"expired on {certificate.not_after:{_MINUTE}}"
        raise certificate.refusal(Rule.VALIDITY, seen, renew)
    if certificate.not_before > now:
        seen = f"is not valid before {certificate.not_before:{_MINUTE}}"
        fix = f"check this machine's clock, which says {now:{_MINUTE}}"
        raise certificate.refusal(Rule.VALIDITY, seen, fix)


def _untrusted(top: ParsedCertificate) -> Refusal:
    seen = f"is signed by {top.issuer}, which is not trusted"
    return top.refusal(Rule.TRUSTED_ISSUER, seen, "trust that CA")


def _link(ca: ParsedCertificate) -> tuple[bytes, bytes]:
    return ca.raw_key, ca.raw_issuer


def _same_ca(first: ParsedCertificate, second: ParsedCertificate) -> bool:
    """Cross-signed copies of a CA count as one, so that a path cannot loop through them."""
    return (
        first.raw_subject == second.raw_subject
        and first.raw_key == second.raw_key
        and first.extensions.raw_names == second.extensions.raw_names
    )


def _check_signature(child: ParsedCertificate, issuer: ParsedCertificate, *, is_root: bool) -> None:
    if issuer.flaw:
        raise issuer.refusal(*issuer.flaw)
    if problem := algorithms.key_problem(issuer.key):
        raise issuer.refusal(Rule.ALGORITHM, problem, USUAL_KEYS)
    if problem := algorithms.signature_problem(child.algorithm):
        fix = "reissue it with a plain SHA-256, SHA-384 or SHA-512 signature"
        raise child.refusal(Rule.ALGORITHM, problem, fix)
    if not algorithms.has_signed(issuer.key, child.algorithm, child.signature, child.signed):
        other = "the trusted CA of that name" if is_root else "the one that the server sends"
        seen = f"is signed by {child.issuer}, but {other} has another key"
        if is_root or issuer.self_issued:
            raise child.refusal(Rule.SIGNATURE, seen, "trust the CA that signed it")
        raise child.refusal(Rule.SENT_ISSUER, seen, "have the server send the one that signed it")


def _check_issuer(issuer: ParsedCertificate, intermediates_below: int, *, is_root: bool) -> None:
    own = issuer.extensions
    # A root from before version 3 has no extensions in which to say that it is a CA.
    if not own.is_ca and not (is_root and issuer.version < 3):
        seen = "signs other certificates but is not marked as a CA"
        raise issuer.refusal(Rule.CA, seen, "reissue it with the basic constraint CA:TRUE")
    if not own.may_sign_certificates:
        seen = "has a key usage that forbids signing certificates"
        raise issuer.refusal(Rule.CA, seen, "reissue it with the key usage keyCertSign")
    if own.max_intermediates is not None and intermediates_below > own.max_intermediates:
        seen = f"allows {own.max_intermediates} CAs below it, and has {intermediates_below}"
        fix = "reissue it with a longer path length, or use a CA nearer to it"
        raise issuer.refusal(Rule.PATH_LENGTH, seen, fix)
