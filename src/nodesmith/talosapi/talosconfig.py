"""Reads a talosconfig: the CA that machines are known by, and the client's certificate and key."""

import base64
import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from nodesmith.api.hints import hint
from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats import yaml
from nodesmith.formats.terminal import one_line, some
from nodesmith.formats.tls import ClientContext
from nodesmith.formats.x509.certificate import parse_certificate
from nodesmith.formats.x509.der import SET, Fields
from nodesmith.formats.x509.roots import blocks_go_finds
from nodesmith.store.kube.credentials import private_file

MAX_SIZE = 2**20
ADMIN = "os:admin"
RENEW = hint(
    "make a new one with {}, or from the cluster's secrets bundle if no talosconfig works",
    "talosctl",
    "config",
    "new",
    "talosconfig.new",
    "--roles",
    ADMIN,
)

_ORGANIZATION = "2.5.4.10"
_AS_WRITTEN = "use the file unedited, as it came from talosctl"


class GrpcContext(ClientContext):
    """Trusts only the talosconfig's CA, and offers HTTP/2, without which Talos hangs up."""

    def prepare(self, ca: str, certificate_and_key: str) -> None:
        self.pem, self.system_roots = ca, False
        self.inner.set_alpn_protocols(["h2"])
        with private_file(certificate_and_key) as path:
            self.load_cert_chain(path, password="")


@dataclass(frozen=True)
class Talosconfig:
    """One context of the file. The key is kept only inside `tls`."""

    source: str
    endpoints: tuple[str, ...]
    names_proxy: bool = field(repr=False)
    ca: str = field(repr=False)
    certificate: bytes = field(repr=False)
    roles: list[str] = field(repr=False, compare=False)
    expires: datetime = field(repr=False, compare=False)
    tls: GrpcContext = field(repr=False, compare=False)

    @staticmethod
    def parse(text: str, source: str, context: str | None = None) -> "Talosconfig":
        """Takes the file's current context, unless one is named."""
        if len(text) > MAX_SIZE:
            raise _invalid(source, f"larger than the limit of {MAX_SIZE >> 20} MiB", _AS_WRITTEN)
        return _parse(text, source, context)

    def check_expiry(self) -> None:
        if self.expires < datetime.now(UTC):
            seen = f"the client certificate in {self.source} expired on {self.expires:%Y-%m-%d}"
            raise Fault(Reason.TALOSCONFIG_EXPIRED, seen, RENEW)


@lru_cache(maxsize=64)
def _parse(text: str, source: str, context: str | None) -> Talosconfig:
    name, entry = _choose(_contexts_file(text, source), source, context)
    place = f"{source}: context {one_line(name)}"
    if isinstance(auth := entry.get("auth"), dict) and "siderov1" in auth:
        seen = "it signs in to Omni, which owns the config and upgrades of its machines"
        raise _invalid(place, seen, "use a talosconfig with a client certificate")
    ca, crt, key = (_pem(entry, part, place) for part in ("ca", "crt", "key"))
    if not blocks_go_finds(ca):
        raise _invalid(place, "ca holds no certificate", _AS_WRITTEN)
    tls = GrpcContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        certificate = parse_certificate(blocks_go_finds(crt)[0])
        roles = _organizations(certificate.raw_subject)
        # Talos gives a PKCS #8 key a label of its own, which OpenSSL does not know.
        tls.prepare(ca, f"{crt}\n{key.replace('ED25519 PRIVATE KEY', 'PRIVATE KEY')}\n")
    except (IndexError, ValueError, ssl.SSLError):
        raise _invalid(place, "crt and key are not a matching pair", _AS_WRITTEN) from None
    endpoints = _endpoints(entry, place)
    names_proxy = entry.get("proxy-url") not in (None, "", "direct")
    return Talosconfig(
        source, endpoints, names_proxy, ca, certificate.der, roles, certificate.not_after, tls
    )


def _organizations(name: bytes) -> list[str]:
    parts = (part for group in Fields(name).inside().each(SET) for part in group.each())
    values = (part.any()[1] for part in parts if part.oid() == _ORGANIZATION)
    return [role for value in values if (role := value.decode(errors="replace").strip())]


def _contexts_file(text: str, source: str) -> Json:
    try:
        documents = yaml.load_all(text, source, plain=_text_or_null)
    except yaml.YamlError as error:
        raise Fault(Reason.INVALID_CONFIG, error.seen, error.fix or _AS_WRITTEN) from None
    match documents:
        case [{"sops": _}, *_]:
            raise _invalid(source, "it is encrypted with SOPS", "decrypt it first")
        case [{"contexts": dict(contexts)} as file, *_] if contexts:
            return dict(file)
    raise _invalid(source, "not a talosconfig, as it has no contexts", _AS_WRITTEN)


def _text_or_null(scalar: str) -> str | None:
    """Every field is text, so a context may be called `1.10` or `no`."""
    return None if scalar in ("", "~", "null") else scalar


def _choose(file: Json, source: str, context: str | None) -> tuple[str, Json]:
    contexts, name = file["contexts"], context or file.get("context")
    if not isinstance(name, str) or not isinstance(contexts.get(name), dict):
        seen = f"it has no context {one_line(str(name))}" if name else "no context is current"
        raise _invalid(source, seen, f"set context to one of {one_line(some(list(contexts), 10))}")
    return name, contexts[name]


def _pem(entry: Json, part: str, place: str) -> str:
    if not (value := entry.get(part)):
        raise _invalid(place, f"{part} is missing", _AS_WRITTEN)
    try:
        return base64.b64decode("".join(str(value).split()), validate=True).decode("ascii")
    except ValueError:
        raise _invalid(place, f"{part} is not PEM in base64", _AS_WRITTEN) from None


def _endpoints(entry: Json, place: str) -> tuple[str, ...]:
    listed: Any = entry.get("endpoints") or []
    if not isinstance(listed, list) or not all(isinstance(one, str) for one in listed):
        raise _invalid(place, "endpoints is not a list of addresses", _AS_WRITTEN)
    return tuple(listed)


def _invalid(place: str, seen: str, fix: str) -> Fault:
    return Fault(Reason.INVALID_CONFIG, f"{place}: {seen}", fix)
