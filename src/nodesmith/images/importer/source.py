"""Where an image comes from."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from nodesmith.api.golden import DEFAULT_ARCH
from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault
from nodesmith.formats.duration import format_age
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.redact import redact_url

LONGEST_WAIT = 900.0
SET_CREDENTIALS = "set the image's credentials to a Secret that holds a login"
_LONGEST_SHORT_WAIT = 60.0


@dataclass(frozen=True)
class ImageCredentials:
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True, repr=False)
class Remote:
    """An HTTP or HTTPS address, and what it takes to fetch it."""

    url: str
    ca_pem: str | None = None  # added to the system roots
    credentials: ImageCredentials | None = None
    trust_field: str = "spec.trustBundle"  # what a TLS failure tells the user to set
    fields: str = "url, or its Talos version and schematic"  # and what a 404 tells them to check
    image: ImageAddress | None = None  # set for a part of one, whose registry says how to log in
    login_fix: str = SET_CREDENTIALS  # what to do if it is refused and has no login

    def __repr__(self) -> str:
        return str(self.image or redact_url(self.url))


@dataclass(frozen=True, repr=False)
class RegistryImage:
    """An image in a registry, and what it takes to pull it."""

    address: ImageAddress
    arch: str | None = None
    ca_pem: str | None = None
    credentials: ImageCredentials | None = None
    trust_field: str = "spec.trustBundle"

    def __repr__(self) -> str:
        return str(self.address)

    @property
    def wanted_arch(self) -> str:
        return self.arch or DEFAULT_ARCH

    def remote(self, kind: str, name: str) -> Remote:
        """One of its `manifests` or `blobs`."""
        url, fields = self.address.url(kind, name), "name, and its tag or digest"
        return Remote(url, self.ca_pem, self.credentials, self.trust_field, fields, self.address)


Source = Remote | RegistryImage | Path


class ServerBusy(Fault):
    """The server has said how long to stay away. A long wait is reported as a stall."""

    def __init__(self, fault: Fault, seconds: float) -> None:
        self.seconds = min(seconds, LONGEST_WAIT)
        asked = format_age(self.seconds) + ("" if seconds <= LONGEST_WAIT else " or more")
        super().__init__(
            fault.reason,
            f"{fault.seen}, and asks for a wait of {asked}",
            fault.fix,
            waiting=seconds <= _LONGEST_SHORT_WAIT,
            server=fault.server,
        )


def server_of(url: str) -> str:
    """The URL without its login and path, which is the same for every file on that server."""
    return re.sub(r"://(?:[^/?#]*@)?([^/?#]*).*", r"://\1", url, count=1)


def check_advice(server: str) -> str:
    """What the fix for a server's fault ends with. Only an HTTPS server can be checked."""
    checkable = server.startswith("https://")
    return hint(" ({} tests it)", "nodesmith", "check", server) if checkable else ""


def signed_link_advice(url: str) -> str:
    """What the fix for a refused URL begins with. No login revives a link that has expired."""
    signed = "?" in url
    return "if the link is signed, it may have expired: use a new one; otherwise " if signed else ""
