"""Finds certificates in whatever way people saved or pasted them.

Errors never quote the input, which may hold a key.
"""

import base64
import re
import warnings
from collections.abc import Iterator

from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.text import TextError, decode_text

_INTEGER, _OID, _REJECTED_USAGES = b"\x02", b"\x06", b"\xa0"
_PKCS12_VERSION = _INTEGER + b"\x01\x03"
_SERVER_AUTH = bytes.fromhex("06082b06010505070301")
_ANY_USAGE = bytes.fromhex("0604551d2500")
_JAVA_KEYSTORES = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
_MAX_BASE64_LAYERS = 3

# Word processors turn hyphens into dashes, and spaces into no-break ones.
_TYPOGRAPHY = str.maketrans("\u2010\u2011\u2013\u2014\u2212\u00a0", "----- ", "\u200b\ufeff")
_KEY_MARKER = re.compile(r"(BEGIN|END)\s[\w\s]{0,30}PRIVATE\s+KEY|PuTTY-User-Key", re.IGNORECASE)
_MARKER = re.compile(r"-{2,5} ?(BEGIN|END)\s{1,80}([A-Z0-9#\s]{1,120}?) ?-{2,5}", re.IGNORECASE)
_ESCAPED_BLANK = re.compile(r"\\{1,2}[nrt]")
_FILLER = re.compile(r"""[\s>"'\\]+""")
# The base64 of a certificate's or a PEM marker's first bytes, and a line's worth more.
_STRAY_BASE64 = re.compile(r"(?<![\w+/])(MI|LS0tLS1)[A-Za-z0-9+/]{56}")
# A SEQUENCE with a long length, or a short one that starts as a key does.
_DER_START = re.compile(rb"\x30([\x80-\x84].|.\x02).", re.DOTALL)
_P11_KIT_DISTRUST = re.compile(r"^[ \t]*x-distrusted:[ \t]*true", re.MULTILINE)
_BINARY = re.compile("[\x00-\x08]")
_CERTIFICATE_LABELS = {"CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE", "PKCS7", "CMS"}
_OTHER_LABELS = {
    "REQUEST": "a certificate signing request",
    "PUBLIC KEY": "a public key",
    "CRL": "a revocation list",
}
_PRIVATE_KEY = "holds a private key", "remove it and give only the CA's certificate"
_DAMAGED = "is damaged or cut short", "copy the certificate again"


def unreadable(seen: str, fix: str) -> Fault:
    """Makes a fault whose `seen` completes a sentence that starts with the source's name."""
    return Fault(Reason.INVALID_CERTIFICATE, seen, fix)


def find_certificates(data: bytes, layers: int = 0) -> Iterator[bytes]:
    """Yields the DER of each certificate. Whatever could be a lost certificate is a Fault."""
    if data.startswith(_JAVA_KEYSTORES):
        raise unreadable("is a Java keystore", "export the CA as PEM, with keytool")
    if _DER_START.match(data):
        return _from_der(data)
    text = _as_text(data)
    if _KEY_MARKER.search(text):
        raise unreadable(*_PRIVATE_KEY)
    if not text.strip():
        raise unreadable("is empty", "give the CA's certificate")
    if _MARKER.search(text):
        return _from_pem(text)
    if layers < _MAX_BASE64_LAYERS and (unwrapped := _from_base64(text)):
        return find_certificates(unwrapped, layers + 1)
    if text.lstrip().startswith("<"):
        raise unreadable("is a web page, not a certificate", "download the file itself")
    raise unreadable("holds no certificate", "give PEM, DER or PKCS#7, or the base64 of one")


def _as_text(data: bytes) -> str:
    try:
        text = decode_text(data)
    except TextError:
        # Only comments can be outside ASCII, so their code page does not matter.
        text = data.decode("cp1252", "replace")
    return _ESCAPED_BLANK.sub(" ", text.translate(_TYPOGRAPHY))


def _from_base64(text: str) -> bytes | None:
    digits = _FILLER.sub("", text).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None


def _from_pem(text: str) -> Iterator[bytes]:
    """Reads each block. The libraries' PEM readers pass over a damaged one without a word."""
    markers = _MARKER.finditer(text)
    position = 0
    for number, begin in enumerate(markers, 1):
        _check_comment(text[position : begin.start()])
        end = next(markers, None)
        try:
            if end is None or (begin[1].upper(), end[1].upper()) != ("BEGIN", "END"):
                raise unreadable("lacks its BEGIN or END line", "copy the certificate again")
            yield from _from_block(begin[2], text[begin.end() : end.start()])
        except Fault as fault:
            raise fault.but(seen=f"has a PEM block (number {number}) that {fault.seen}") from None
        position = end.end()
    _check_comment(text[position:])


def _check_comment(text: str) -> None:
    if _STRAY_BASE64.search(text) or _BINARY.search(text) or "-----BEGIN" in text:
        raise unreadable(
            "has encoded data outside its PEM blocks",
            "put each certificate between its own BEGIN CERTIFICATE and END CERTIFICATE lines",
        )
    if _P11_KIT_DISTRUST.search(text):
        raise unreadable("has a certificate that p11-kit marks as distrusted", "remove it")


def _from_block(label: str, body: str) -> Iterator[bytes]:
    label = " ".join(label.upper().split())
    if label not in _CERTIFICATE_LABELS and not label.startswith("PKCS #7"):
        what = next((v for k, v in _OTHER_LABELS.items() if k in label), "something else")
        raise unreadable(f"is not a certificate but {what}", "remove it")
    if "#" in body:
        raise unreadable("is commented out", "remove it, or remove its # signs")
    der = _from_base64(body)
    if not der:
        raise unreadable(*_DAMAGED)
    return _from_der(_without_trust_settings(der) if label == "TRUSTED CERTIFICATE" else der)


def _without_trust_settings(der: bytes) -> bytes:
    """Drops what OpenSSL appends to a certificate, unless that would turn distrust into trust."""
    elements = _elements(der)
    certificate, _ = next(elements, (der, b""))
    for _, settings in elements:
        for setting, usages in _elements(settings):
            rejects = setting.startswith(_REJECTED_USAGES)
            if rejects and (_SERVER_AUTH in usages or _ANY_USAGE in usages):
                raise unreadable("is marked as distrusted for TLS servers", "remove it")
    return certificate


def _from_der(data: bytes) -> Iterator[bytes]:
    for element, content in _elements(data):
        if content.startswith(_PKCS12_VERSION):
            fix = "export only the certificates, as PEM, with OpenSSL"
            raise unreadable("is a PKCS#12 file, made to hold a private key", fix)
        if content.startswith(_INTEGER):
            raise unreadable(*_PRIVATE_KEY)
        yield from _from_pkcs7(element) if content.startswith(_OID) else [element]


def _elements(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields each DER element, whole and without its header. Blanks after the last are ignored."""
    position, last = 0, len(data.rstrip(b"\r\n\0"))
    while position < last:
        start = position + 2
        length = int.from_bytes(data[position + 1 : start])
        if length == 0x80:  # BER's indefinite length, which some PKCS#7 writers use
            length = len(data) - start
        elif length > 0x80:
            start += length - 0x80
            length = int.from_bytes(data[position + 2 : start])
        if start + length > len(data):
            raise unreadable(*_DAMAGED)
        yield data[position : start + length], data[start : start + length]
        position = start + length


def _from_pkcs7(der: bytes) -> list[bytes]:
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs7  # slow, and rare

    try:
        with warnings.catch_warnings(action="ignore"):
            return [c.public_bytes(Encoding.DER) for c in pkcs7.load_der_pkcs7_certificates(der)]
    except Exception:  # the library's error types for bad input share no base
        raise unreadable("is PKCS#7 with no readable certificate", "export it as PEM") from None
