"""Finds certificates in whatever way people saved or pasted them.

Errors never quote the input, which may hold a key.
"""

import base64
import re
import warnings
from collections.abc import Iterator

from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from nodesmith.formats.text import TextError, decode_text

_SEQUENCE, _INTEGER, _OID, _FIRST_TAGGED = 0x30, 0x02, 0x06, 0xA0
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
_BINARY = re.compile("[\x00-\x08]")
_CERTIFICATE_LABELS = {"CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE", "PKCS7", "CMS"}
_OTHER_LABELS = {
    "REQUEST": "a certificate signing request",
    "PUBLIC KEY": "a public key",
    "CRL": "a revocation list",
}
_PRIVATE_KEY = "holds a private key; remove it and give only the CA's certificate"
_DAMAGED = "is damaged or cut short; copy the certificate again"


class SpellingError(ValueError):
    """Completes a sentence that starts with the source's name."""


def find_certificates(data: bytes, layers: int = 0) -> Iterator[bytes]:
    """The DER of each certificate. Whatever could be a lost certificate is an error."""
    if data.startswith(_JAVA_KEYSTORES):
        raise SpellingError("is a Java keystore; export the CA with `keytool -exportcert -rfc`")
    if _looks_like_der(data):
        yield from _from_der(data)
        return
    text = _as_text(data)
    if _KEY_MARKER.search(text):
        raise SpellingError(_PRIVATE_KEY)
    if not text.strip():
        raise SpellingError("is empty; give the CA's certificate")
    if _MARKER.search(text):
        yield from _from_pem(text)
    elif layers < _MAX_BASE64_LAYERS and (unwrapped := _from_base64(text)):
        yield from find_certificates(unwrapped, layers + 1)
    elif text.lstrip().startswith("<"):
        raise SpellingError("is a web page, not a certificate; download the file itself")
    else:
        raise SpellingError("holds no certificate; give PEM, DER or PKCS#7, or the base64 of one")


def _as_text(data: bytes) -> str:
    try:
        text = decode_text(data)
    except TextError:
        # Only comments can be outside ASCII, so their code page does not matter.
        text = data.decode("cp1252", "replace")
    return _ESCAPED_BLANK.sub(" ", text.translate(_TYPOGRAPHY))


def _from_base64(text: str) -> bytes | None:
    try:
        return base64.b64decode(_padded(_FILLER.sub("", text)), validate=True)
    except ValueError:
        return None


def _padded(text: str) -> str:
    text = text.rstrip("=")
    return text + "=" * (-len(text) % 4)


def _from_pem(text: str) -> Iterator[bytes]:
    markers = _MARKER.finditer(text)
    position = 0
    for number, begin in enumerate(markers, 1):
        _check_comment(text[position : begin.start()])
        end = next(markers, None)
        try:
            if end is None or (begin[1].upper(), end[1].upper()) != ("BEGIN", "END"):
                raise SpellingError("lacks its BEGIN or END line; copy the certificate again")
            yield from _from_block(begin[2], text[begin.end() : end.start()])
        except SpellingError as error:
            raise SpellingError(f"has a PEM block (number {number}) that {error}") from None
        position = end.end()
    _check_comment(text[position:])


def _check_comment(text: str) -> None:
    if _STRAY_BASE64.search(text) or _BINARY.search(text) or "-----BEGIN" in text:
        raise SpellingError(
            "has encoded data outside its PEM blocks; put each certificate between its own"
            " BEGIN CERTIFICATE and END CERTIFICATE lines"
        )


def _from_block(label: str, body: str) -> Iterator[bytes]:
    label = " ".join(label.upper().split())
    if label not in _CERTIFICATE_LABELS and not label.startswith("PKCS #7"):
        what = next((v for k, v in _OTHER_LABELS.items() if k in label), "something else")
        raise SpellingError(f"is not a certificate but {what}; remove it")
    if "#" in body:
        raise SpellingError("is commented out; remove it, or remove its # signs")
    der = _from_base64(body)
    if not der:
        raise SpellingError(_DAMAGED)
    if label == "TRUSTED CERTIFICATE":
        der = _without_trust_settings(der)
    yield from _from_der(der)


def _without_trust_settings(der: bytes) -> bytes:
    """OpenSSL appends them to the certificate. Dropping a rejection would turn it into trust."""
    end = _extent(der, 0)[1]
    position = _extent(der, end)[0] if end < len(der) else end
    while position < len(der):
        after = _extent(der, position)[1]
        usages = der[position:after]
        if der[position] == _FIRST_TAGGED and (_SERVER_AUTH in usages or _ANY_USAGE in usages):
            raise SpellingError("is marked as distrusted for TLS servers; remove it")
        position = after
    return der[:end]


def _looks_like_der(data: bytes) -> bool:
    """A SEQUENCE with a long length, or a short one that starts as a key does."""
    return len(data) > 3 and data[0] == _SEQUENCE and (0x80 <= data[1] <= 0x84 or data[2] == 2)


def _from_der(data: bytes) -> Iterator[bytes]:
    position, last = 0, len(data.rstrip(b"\r\n\0"))
    while position < last:
        start, end = _extent(data, position)
        content = data[start:end]
        if content.startswith(bytes([_INTEGER, 1, 3])):
            raise SpellingError(
                "is a PKCS#12 file, made to hold a private key;"
                " export the certificates with `openssl pkcs12 -nokeys`"
            )
        if content.startswith(bytes([_INTEGER])):
            raise SpellingError(_PRIVATE_KEY)
        if content.startswith(bytes([_OID])):
            yield from _from_pkcs7(data[position:end])
        else:
            yield data[position:end]
        position = end


def _extent(data: bytes, position: int) -> tuple[int, int]:
    """Where the content of the DER element at `position` starts and ends."""
    start = position + 2
    length = int.from_bytes(data[position + 1 : start])
    if length == 0x80:  # BER's indefinite length, which some PKCS#7 writers use
        return start, len(data)
    if length > 0x80:
        start += length - 0x80
        length = int.from_bytes(data[position + 2 : start])
    if start + length > len(data):
        raise SpellingError(_DAMAGED)
    return start, start + length


def _from_pkcs7(der: bytes) -> list[bytes]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return [c.public_bytes(Encoding.DER) for c in pkcs7.load_der_pkcs7_certificates(der)]
    except Exception:  # the library's error types for bad input share no base
        raise SpellingError("is PKCS#7 with no readable certificate; export it as PEM") from None
