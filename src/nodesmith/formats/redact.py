"""Takes secrets out of other programs' text: the values that are known, then what looks like one.

Structured values are masked by their place instead, in `secrets.py`.
"""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

MASK = "REDACTED"
Mask = Callable[[str], str]  # gives what to show in place of a secret

# A shorter value is as likely to be a word of the message.
_SHORTEST_KNOWN = 6
# A flag or variable that names a file is no secret, and the error about that file needs it.
# Nor are the lines around a key, by which another key is found.
_PUBLIC = re.compile(r"/(etc|opt|run|usr|var)/[-\w./]+|-----(BEGIN|END) [A-Z0-9 ]+-----")

_URL = re.compile(r"\b[a-zA-Z][a-zA-Z0-9+.-]{0,20}://[^\s\"]+")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?(-----END [A-Z0-9 ]*PRIVATE KEY-----|\Z)", re.DOTALL
)
# The shape of both Talos machine tokens and Kubernetes bootstrap tokens.
_JOIN_TOKEN = re.compile(r"(?<![\w./-])[a-z0-9]{6}\.(?=[a-z]*[0-9])[a-z0-9]{16}(?![\w/-]|\.\w)")
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*")
_LABELLED = (
    re.compile(r"(\b(?:Bearer|Basic) )[\w+/.~=-]{8,}"),
    re.compile(r"([\w/]\?)[\w.%-]+=[^\s\"]*[^\s\".,:;)]"),  # a query, with no scheme before it
    re.compile(
        r"((?:token|password|passwd|secret|api[-_]?key)\\?\"?(?:=|: ?)\[?\\?\"?)[^\s\"\\,;\]]{6,}",
        re.I,
    ),
)


def redact_url(url: str, mask: Mask = lambda _: MASK) -> str:
    """The URL without its login and query, which is where signed links keep their keys."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    path, question, query = rest[len(authority) :].partition("?")
    login, at, host = authority.rpartition("@")
    login, query = mask(login) if at else "", mask(query) if question else ""
    return f"{scheme}{separator}{login}{at}{host}{path}{question}{query}"


def _redact_url_in_prose(match: re.Match[str]) -> str:
    url = match[0].rstrip(".,:;)'>")
    return redact_url(url) + match[0][len(url) :]


def redact(text: str) -> str:
    """The text with URL logins and queries, private keys and tokens masked."""
    # Keys go first, since a URL just before one would take in the start of its first line.
    text = _URL.sub(_redact_url_in_prose, _PRIVATE_KEY.sub(MASK, text))
    for pattern in (_JOIN_TOKEN, _JWT):
        text = pattern.sub(MASK, text)
    return text


def redact_labelled(text: str) -> str:
    """Masks what follows a word such as `password:`. It takes some harmless words too."""
    for pattern in _LABELLED:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


class KnownSecrets:
    """Values that a program was given, and may repeat in any of the usual spellings."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        parts = {part for secret in secrets for part in _parts(secret)}
        telling = (p for p in parts if len(p) >= _SHORTEST_KNOWN and not _PUBLIC.fullmatch(p))
        self._spellings = {spelling for part in telling for spelling in _spellings(part)}
        # By their start, so that a text is read once however many secrets there are.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for spelling in self._spellings:
            self._lengths[spelling[:_SHORTEST_KNOWN]].add(len(spelling))

    def redact(self, text: str) -> str:
        """Masks these values, then all that `redact` does. Call it before cutting a text short."""
        kept, end = [], 0
        for start in range(len(text)) if self._spellings else ():
            for length in self._lengths.get(text[start : start + _SHORTEST_KNOWN], ()):
                if start + length > end and text[start : start + length] in self._spellings:
                    if start >= end:
                        kept += [text[end:start], MASK]
                    end = start + length
        return redact("".join(kept) + text[end:])


def _parts(secret: str) -> Iterator[str]:
    """A secret, a URL's password in it, its lines, and what follows a name, as in `NAME=value`."""
    for text in (secret, unquote(secret)):
        yield from (text, " ".join(text.split()))
        if login := re.match(r"(?s)(?:\w+://)?[^:]*:(.*)@", text):
            yield login[1]
        for line in (text, *text.splitlines()):
            yield line.strip()
            yield from (line.partition(sign)[2].strip() for sign in ":=")


def _spellings(text: str) -> Iterator[str]:
    data = text.encode(errors="replace")
    quoted = json.dumps(text, ensure_ascii=False)[1:-1]
    yield from (text, quoted, json.dumps(text)[1:-1], repr(text)[1:-1], text.replace("'", "''"))
    yield re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", quoted)  # Go's JSON
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    yield base64.b64encode(data).decode().rstrip("=")


NONE_KNOWN = KnownSecrets()
