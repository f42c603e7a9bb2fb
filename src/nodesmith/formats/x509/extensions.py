"""The extensions that Go reads, each as strictly as Go does."""

from dataclasses import dataclass, field

from nodesmith.formats.x509.constraints import NameConstraints
from nodesmith.formats.x509.der import (
    INTEGER,
    OCTET_STRING,
    OID,
    TAGGED,
    TAGGED_GROUP,
    Fields,
    Unsupported,
)
from nodesmith.formats.x509.names import URI, AlternativeNames

_SERVER_AUTH, _ANY_USAGE = "1.3.6.1.5.5.7.3.1", "2.5.29.37.0"
_CA_ISSUERS = "1.3.6.1.5.5.7.48.2"
_CERTIFICATE_SIGNING = 0x0400  # among the first 16 bits of the key usage
_KNOWN_KEY_USAGES = 0xFF80


@dataclass
class Extensions:
    is_ca: bool | None = None  # None without basic constraints
    max_intermediates: int | None = None
    may_sign_certificates: bool = True
    usages: list[str] = field(default_factory=list)
    names: AlternativeNames = field(default_factory=AlternativeNames)
    raw_names: bytes | None = None
    constraints: NameConstraints | None = None
    subject_key_id: bytes = b""
    authority_key_id: bytes = b""
    has_issuer_url: bool = False
    policies: list[bytes] = field(default_factory=list)
    policy_mappings: list[tuple[bytes, bytes]] = field(default_factory=list)
    # After how many more certificates each of these takes effect. Below zero, it never does.
    require_policy: int = -1
    inhibit_mapping: int = -1
    inhibit_any_policy: int = -1
    unhandled: list[str] = field(default_factory=list)  # critical, and not understood by Go

    @property
    def usage_problem(self) -> str | None:
        if self.usages and {_SERVER_AUTH, _ANY_USAGE}.isdisjoint(self.usages):
            return "has an extended key usage that leaves out TLS servers"
        return None


def read_extensions(entries: Fields) -> Extensions:
    extensions, seen = Extensions(), set()
    for entry in entries.each():
        oid, critical, value = entry.oid(), entry.flag(), entry.content(OCTET_STRING)
        if oid in seen:
            raise Unsupported(f"repeats an extension, {oid[:80]}")
        seen.add(oid)
        if oid in _READERS:
            _read(extensions, oid, critical, value)
        if critical and (name := _unhandled(extensions, oid)):
            extensions.unhandled.append(name)
    return extensions


def _read(extensions: Extensions, oid: str, critical: bool, value: bytes) -> None:
    name, reader = _READERS[oid]
    if critical and reader in (_subject_key_id, _authority_key_id, _authority_information):
        raise Unsupported(f"marks its {name} as critical")
    try:
        reader(extensions, Fields(value))
    except Unsupported:
        raise
    except ValueError:
        raise Unsupported(f"has a damaged extension, its {name}") from None


def _unhandled(extensions: Extensions, oid: str) -> str | None:
    if oid not in _READERS:
        return oid[:80]
    reader = _READERS[oid][1]
    if reader is _alternative_names and not extensions.names:
        return "alternative names with no DNS name, address, email or URI"
    if reader is _constraints and extensions.constraints and extensions.constraints.has_other_kinds:
        return "name constraints on directory names or other kinds of name"
    return None


def _subject_key_id(extensions: Extensions, value: Fields) -> None:
    extensions.subject_key_id = value.content(OCTET_STRING)


def _authority_key_id(extensions: Extensions, value: Fields) -> None:
    extensions.authority_key_id = value.inside().optional(TAGGED) or b""


def _key_usage(extensions: Extensions, value: Fields) -> None:
    usages = int.from_bytes(value.bits().as_bytes()[:2].ljust(2, b"\0")) & _KNOWN_KEY_USAGES
    extensions.may_sign_certificates = not usages or bool(usages & _CERTIFICATE_SIGNING)


def _extended_key_usage(extensions: Extensions, value: Fields) -> None:
    usages = value.inside()
    while usages:
        extensions.usages.append(usages.oid())


def _basic_constraints(extensions: Extensions, value: Fields) -> None:
    fields = value.inside()
    extensions.is_ca = fields.flag()
    if fields.has(INTEGER):
        extensions.max_intermediates = fields.count()
        if extensions.max_intermediates < 0:
            raise Unsupported("has a negative path length")


def _alternative_names(extensions: Extensions, value: Fields) -> None:
    extensions.raw_names = value.whole()
    extensions.names = AlternativeNames.read(Fields(extensions.raw_names).inside())


def _constraints(extensions: Extensions, value: Fields) -> None:
    extensions.constraints = NameConstraints(value)


def _distribution_points(_: Extensions, value: Fields) -> None:
    """Go checks no revocation, but it refuses a point that is named relative to its issuer."""
    for point in value.inside().each():
        if point.has(TAGGED_GROUP):
            point.inside(TAGGED_GROUP).inside(TAGGED_GROUP)


def _authority_information(extensions: Extensions, value: Fields) -> None:
    for access in value.inside().each():
        if access.oid() == _CA_ISSUERS and access.has(URI):
            extensions.has_issuer_url = True


def _policies(extensions: Extensions, value: Fields) -> None:
    extensions.policies = [policy.raw_oid() for policy in value.inside().each()]
    if len(set(extensions.policies)) < len(extensions.policies):
        raise Unsupported("repeats a policy")


def _policy_mappings(extensions: Extensions, value: Fields) -> None:
    extensions.policy_mappings = [
        (pair.content(OID), pair.content(OID)) for pair in value.inside().each()
    ]


def _policy_constraints(extensions: Extensions, value: Fields) -> None:
    fields = value.inside()
    if fields.has(TAGGED):
        extensions.require_policy = fields.count(TAGGED)
    if fields.has(TAGGED + 1):
        extensions.inhibit_mapping = fields.count(TAGGED + 1)


def _inhibit_any_policy(extensions: Extensions, value: Fields) -> None:
    extensions.inhibit_any_policy = value.count()


_READERS = {
    "2.5.29.14": ("subject key identifier", _subject_key_id),
    "2.5.29.15": ("key usage", _key_usage),
    "2.5.29.17": ("subject alternative names", _alternative_names),
    "2.5.29.19": ("basic constraints", _basic_constraints),
    "2.5.29.30": ("name constraints", _constraints),
    "2.5.29.31": ("CRL distribution points", _distribution_points),
    "2.5.29.32": ("certificate policies", _policies),
    "2.5.29.33": ("policy mappings", _policy_mappings),
    "2.5.29.35": ("authority key identifier", _authority_key_id),
    "2.5.29.36": ("policy constraints", _policy_constraints),
    "2.5.29.37": ("extended key usage", _extended_key_usage),
    "2.5.29.54": ("inhibit anyPolicy", _inhibit_any_policy),
    "1.3.6.1.5.5.7.1.1": ("authority information access", _authority_information),
}
