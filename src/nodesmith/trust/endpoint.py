"""Would a Go client trust this endpoint? A real handshake answers."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats import tls
from nodesmith.formats.proxy import ProxySettingError, proxy_for
from nodesmith.trust.certificates import Certificate, load_certificate
from nodesmith.trust.dial import Resolver, authority, connection_fault, dial
from nodesmith.trust.handshake import handshake_fault, readable


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int = 443

    def __str__(self) -> str:
        return authority(self.host, self.port)

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Reads an https URL, `HOST[:PORT]`, or either with a path. Raises ValueError."""
        try:
            url = urlsplit(text.strip() if "://" in text else f"https://{text.strip()}")
            host, port = (url.hostname or "").encode("idna").decode(), url.port
        except ValueError:
            host = ""
        # The text is not repeated, since a URL may hold a login.
        if not host or not host.isprintable() or " " in host:
            raise ValueError("expected an https:// URL or HOST[:PORT]")
        if url.scheme != "https":
            raise ValueError(f"{url.scheme}:// has no certificate to check; give an https:// URL")
        return cls(host, port or 443)


@dataclass(frozen=True)
class Verdict:
    """`chain` is what the server sent, and `anchor` the trusted certificate that it led to."""

    fault: Fault | None
    chain: tuple[Certificate, ...] = ()
    anchor: Certificate | None = None
    issuer: str | None = None  # the CA at which the path ended, whatever the order of `chain`

    @property
    def ok(self) -> bool:
        return self.fault is None


def check_endpoint(
    target: str | Endpoint,
    pem: str | None = None,
    *,
    system_roots: bool = True,
    fix: str = "add that CA to a TrustBundle",
    timeout: float | None = 5.0,
    environ: Mapping[str, str] = os.environ,
    resolve: Resolver | None = None,
) -> Verdict:
    """Shake hands and hang up. It blocks.

    `pem` is read as Go reads a file: what it would pass over is passed over. `environ` holds the
    proxy settings to honour.
    """
    try:
        endpoint = Endpoint.parse(target) if isinstance(target, str) else target
        host, port = endpoint.host, endpoint.port
        proxy = proxy_for("https", host, port, environ)
    except ProxySettingError as error:
        return Verdict(Fault(Reason.INVALID_CONFIG, error.seen, error.fix))
    except ValueError as error:
        return Verdict(Fault(Reason.INVALID_CONFIG, str(error), "correct the address"))
    context = tls.client_context(pem, system_roots=system_roots)
    try:
        with (
            dial(host, port, proxy, timeout, resolve) as plain,
            context.wrap_socket(plain, server_hostname=host) as connection,
        ):
            session = connection.session
        anchor = load_certificate(session.anchor) if session.anchor else None
        return Verdict(
            None, tuple(readable(session.chain)), anchor, anchor.subject if anchor else None
        )
    except ssl.SSLError as error:
        fault = handshake_fault(error, host, port, fix=fix, pem=pem)
        if not isinstance(error, tls.CertificateRefused):
            return Verdict(fault)
        last = error.refusal.certificate
        return Verdict(fault, tuple(readable(error.chain)), issuer=last.issuer if last else None)
    except OSError as error:
        return Verdict(connection_fault(error, host, port, proxy))
