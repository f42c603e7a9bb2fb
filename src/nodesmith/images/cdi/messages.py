"""What the text of a CDI error means. CDI gives nearly all of them the one reason `Error`."""

import re

from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.redact import redact
from nodesmith.images.importer.source import check_advice, server_of, signed_link_advice

# Each pattern's reason and fix. The first that matches applies.
_ERRORS = (
    (
        r"x509: certificate has expired|not yet valid",
        Reason.CERTIFICATE_EXPIRED,
        "renew the server's certificate, or correct the node's clock{check}",
    ),
    (
        r"x509: (certificate is (not )?valid for|cannot validate certificate for|.*Common Name)",
        Reason.NAME_MISMATCH,
        "use a host name that the certificate lists, or reissue it with this one{check}",
    ),
    (
        r"x509: certificate signed by unknown authority",
        Reason.UNKNOWN_AUTHORITY,
        "add the CA that issued the server's certificate to {trust} (if it is there, "
        "{checker} finds a missing intermediate)",
    ),
    (r"x509:", Reason.INVALID_CERTIFICATE, "see the chain with {checker}"),
    (
        r"checksum mismatch",
        Reason.CHECKSUM_MISMATCH,
        "if the file is the right one, correct the checksum, which covers the bytes as downloaded",
    ),
    (r"invalid checksum", Reason.INVALID_CONFIG, "write the checksum as sha256:HEX"),
    (
        r"too small to contain|larger PVC is required|smaller than the source|no space left"
        r"|disk quota exceeded|bigger than maxblock",
        Reason.VOLUME_TOO_SMALL,
        "raise the volume's storage",
    ),
    (
        r"\bgot 403\b",
        Reason.UNAUTHORIZED,
        "{signed}give the import a login that is accepted{check}",
    ),
    (r"\bgot 40[17]\b", Reason.UNAUTHORIZED, "give the import a login that is accepted{check}"),
    (r"\bgot (404|410)\b", Reason.NOT_FOUND, "correct the URL, or publish the file there"),
    (r"\bgot (5\d\d|408|429)\b", Reason.SERVER_ERROR, "check the server{check}"),
    (r"\bgot 4\d\d\b", Reason.IMPORT_FAILED, "correct the URL"),
    (
        r"no such host|server misbehaving|\blookup \S+( on \S+)?:",
        Reason.HOST_NOT_FOUND,
        "correct the host name, or make the cluster's DNS resolve it{check}",
    ),
    (
        r"unexpected EOF",
        Reason.CONNECTION_FAILED,
        "check the network, and that the published file is whole{check}",
    ),
    (
        r"HTTP request errored|connection (refused|reset)|timeout|unreachable|no route to host",
        Reason.CONNECTION_FAILED,
        "check that pods can reach the server, and CDI's proxy settings{check}",
    ),
    (
        r"\b(xz|lzma|gzip|zstd|flate|writeMatch):|corrupt|CRC check|checksum error",
        Reason.CORRUPT_IMAGE,
        "publish the file again, or check the mirror that serves it",
    ),
    (
        r"Invalid format|invalid backing file|has backing file",
        Reason.NOT_A_DISK_IMAGE,
        "point the URL at a raw or qcow2 image that needs no other file",
    ),
)
_TRANSIENT = (Reason.SERVER_ERROR, Reason.HOST_NOT_FOUND, Reason.CONNECTION_FAILED)
# These read the same for every file on a server, so that `why` shows them once.
_OF_A_SERVER = {reason for _, reason, fix in _ERRORS if "{check}" in fix or "{checker}" in fix}
_PREAMBLE = re.compile(r"^.*?Unable to (connect to \w+ data source|process data): ")
_QUOTED_URL = re.compile(r'"([a-z]+://[^"]*)"')


def classify(message: str, trust: str, url: str = "") -> Fault:
    """Reads an error as a Fault, which is waiting if a retry may get past it.

    `trust` names the place where a CA would go, and `url` is what was being imported.
    """
    seen = "CDI reports: " + quoted(_PREAMBLE.sub("", " ".join(message.split())))[:1000]
    words = _QUOTED_URL.sub("", seen)  # a URL may spell anything
    server = server_of(match[1] if (match := _QUOTED_URL.search(seen)) else url)
    checker = hint("{}", "nodesmith", "check", server) if server else "nodesmith's check command"
    for pattern, reason, advice in _ERRORS:
        if re.search(pattern, words):
            check, signed = check_advice(server), signed_link_advice(url)
            fix = advice.format(trust=trust, checker=checker, check=check, signed=signed)
            if reason not in _OF_A_SERVER:
                return Fault(reason, seen, fix)
            seen = _QUOTED_URL.sub(lambda found: f'"{server_of(found[1])}"', seen)
            return Fault(reason, seen, fix, waiting=reason in _TRANSIENT, server=server)
    return Fault(Reason.IMPORT_FAILED, seen, "see the log of CDI's pod", waiting=True)


def quoted(message: str) -> str:
    """CDI's words without secrets or a full stop, to go inside one of our sentences."""
    return redact(message).rstrip(". ")


def is_importer_error(message: str) -> bool:
    return bool(_PREAMBLE.match(message))


def is_unknown_checksum_field(refusal: str) -> bool:
    return "checksum: field not declared in schema" in refusal
