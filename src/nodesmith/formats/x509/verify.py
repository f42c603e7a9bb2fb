"""Go's verdict on the certificates that a TLS server sent."""

from collections.abc import Sequence
from datetime import UTC, datetime

from nodesmith.formats.x509 import algorithms
from nodesmith.formats.x509.certificate import (
    USUAL_KEYS,
    ParsedCertificate,
    Refusal,
    parse_certificate,
)
from nodesmith.formats.x509.names import printable
from nodesmith.formats.x509.paths import CertificatePath, PathSearch, check_usable
from nodesmith.formats.x509.policies import check_policies
from nodesmith.formats.x509.rules import Rule


def verify_server(chain: Sequence[bytes], host: str, roots: Sequence[bytes]) -> CertificatePath:
    """Returns the first path to one of `roots` that Go trusts, or raises a Refusal.

    The checks come in Go's order, so a chain with several faults gets Go's reason.
    """
    now = datetime.now(UTC)
    leaf, *intermediates = (_parse_sent(der, place) for place, der in enumerate(chain, 1))
    check_usable(leaf, now)
    if not leaf.extensions.names.match(host):
        fix = "use a name that it lists, or reissue it"
        raise leaf.refusal(Rule.HOST_NAME, f"is not valid for {host!r}", fix)
    if problem := algorithms.key_problem(leaf.key):
        raise leaf.refusal(Rule.ALGORITHM, problem, USUAL_KEYS)
    search, refusals = PathSearch(intermediates, roots, now), []
    for path in search.paths(leaf):
        try:
            check_policies(path)
            _check_usages(path)
            _check_constraints(path)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            return path
    raise refusals[0] if refusals else search.refusal(leaf)


def not_der(place: int) -> Refusal:
    seen = f"in place {place} of the chain is not valid DER"
    return Refusal(Rule.ENCODING, None, seen, "have it reissued")


def _parse_sent(der: bytes, place: int) -> ParsedCertificate:
    """Go gives up on any certificate that it cannot parse, even one that no path needs."""
    try:
        certificate = parse_certificate(der)
    except ValueError:
        raise not_der(place) from None
    if certificate.flaw:
        raise certificate.refusal(*certificate.flaw)
    if (bits := algorithms.rsa_bits(certificate.key)) > algorithms.MAX_RSA_BITS:
        seen = f"has an RSA key of {bits} bits, over {algorithms.MAX_RSA_BITS}"
        raise certificate.refusal(Rule.ALGORITHM, seen, USUAL_KEYS)
    return certificate


def _check_usages(path: CertificatePath) -> None:
    for certificate in path:
        if seen := certificate.extensions.usage_problem:
            raise certificate.refusal(Rule.USAGE, seen, "reissue it with the usage serverAuth")


def _check_constraints(path: CertificatePath) -> None:
    """Holds every name in a path, and not only the host's, against each CA above it."""
    for place, ca in enumerate(path):
        if not (constraints := ca.extensions.constraints):
            continue
        for certificate in path[:place]:
            for name, breach in constraints.breaches(certificate.extensions.names):
                seen = f"has the name {printable(name)}, which {breach} {ca.subject}"
                fix = "reissue it without that name, or from another CA"
                raise certificate.refusal(Rule.NAME_CONSTRAINT, seen, fix)
