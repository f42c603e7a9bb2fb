"""Field types that several kinds share. Each check says what to write instead."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator
from pydantic_core import CoreSchema, core_schema

from nodesmith.formats import duration, quantity
from nodesmith.formats.nesting import require_shallow
from nodesmith.formats.redact import redact_url

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_LABEL_TEXT = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_HOSTNAME = re.compile(r"[a-z0-9_]([-a-z0-9_]{0,62})(\.[a-z0-9_][-a-z0-9_]{0,62})*")


@dataclass(frozen=True, eq=False)
class _Checked:
    """Checks a string here, with a readable error, and on a cluster through the CRD's schema."""

    check: Callable[[str], str]
    schema: dict[str, Any]

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        return core_schema.no_info_after_validator_function(
            self.check, core_schema.str_schema(strict=True)
        )

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return {"type": "string", **self.schema}


def matching(pattern: str, wanted: str, longest: int = 253, *, secret: bool = False) -> _Checked:
    """Annotates a string that must match `pattern`; errors say that it is not `wanted`."""
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if len(text) > longest:
            raise ValueError(f"has {len(text)} characters; use at most {longest}")
        if not compiled.fullmatch(text):
            raise ValueError(f"is not {wanted}" if secret else f"{text!r} is not {wanted}")
        return text

    return _Checked(check, {"pattern": f"^({pattern})$", "maxLength": longest})


def any_match(name: str, patterns: list[str]) -> bool:
    """Whether one of some `Glob` values matches the name."""
    if name in patterns or "*" in patterns:
        return True
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _parsed_by(parse: Callable[[str], object], pattern: str) -> _Checked:
    def check(text: str) -> str:
        parse(text)
        return text

    return _Checked(check, {"pattern": pattern})


@lru_cache(maxsize=4096)
def _ip_address(text: str) -> str:
    try:
        if "%" not in text:  # a zone may hold any character
            return str(ipaddress.ip_address(text))
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an IP address, such as 192.0.2.53")


@lru_cache(maxsize=4096)
def _hostname(text: str) -> str:
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not _HOSTNAME.fullmatch(name):
        raise ValueError(f"{text!r} is not a DNS name, such as corp.example")
    return name


def _host(text: str) -> str:
    return _ip_address(text) if ":" in text else _hostname(text)


@lru_cache(maxsize=4096)
def registry_host(text: str) -> str:
    """`HOST[:PORT]`, also from a URL or from OpenShift's `HOST..PORT`."""
    address = re.sub(r"^https?://|/(v2/?)?$", "", text.lower())
    address = re.sub(r"\.\.([0-9]+)$", r":\1", address)
    match = re.fullmatch(r"(\[[0-9a-f:.]+\]|[^:/@\[\]]+)(?::([1-9][0-9]{0,4}))?", address)
    if not match or int(match[2] or 1) > 65535:
        raise ValueError(
            f"{redact_url(text)!r} is not a registry; write HOST or HOST:PORT, with no path"
        )
    host = f"[{_ip_address(match[1][1:-1])}]" if match[1][0] == "[" else _hostname(match[1])
    return f"{host}:{match[2]}" if match[2] else host


@lru_cache(maxsize=256)
def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.port != 0
        _host(parts.hostname or "")
    except ValueError:
        valid = False
    if not valid:
        # Not echoed: in a URL that does not parse, the login cannot be found and masked.
        raise ValueError("is not a URL; write https://HOST[:PORT]/PATH, or http://HOST[:PORT]")
    if not re.fullmatch(r"[!#-\[\]-~]+", text):
        raise ValueError("holds a space, quote, backslash or non-ASCII letter; percent-encode it")
    return text


_NAME_RULE = "a name: use lower-case letters, digits"

Name = Annotated[str, matching(_SUBDOMAIN, f"{_NAME_RULE}, '-' and '.'")]
REFERENCE = rf"({_LABEL}/)?{_SUBDOMAIN}"
REFERENCE_RULE = f"{_NAME_RULE}, '-' and '.', as NAME or NAMESPACE/NAME"
BundleReference = Annotated[str, matching(REFERENCE, REFERENCE_RULE, 317)]
ShortName = Annotated[str, matching(_LABEL, f"{_NAME_RULE} and '-'", 63)]
Glob = Annotated[str, matching(r"[-a-z0-9.*?]+", "a name, or a pattern with * and ?")]
DataKey = Annotated[str, matching(r"[-._a-zA-Z0-9]+", "a key: use letters, digits and -_.")]
LabelKey = Annotated[
    str, matching(rf"({_SUBDOMAIN}/)?{_LABEL_TEXT}", "a label key, such as example.com/tier", 317)
]
LabelValue = Annotated[
    str, matching(rf"({_LABEL_TEXT})?", "a label value: use letters, digits and -_.", 63)
]
Labels = dict[LabelKey, LabelValue]

Quantity = Annotated[str, _parsed_by(quantity.parse_quantity, quantity.PATTERN)]
Duration = Annotated[str, _parsed_by(duration.to_seconds, duration.PATTERN)]
IpAddress = Annotated[str, AfterValidator(_ip_address)]
Hostname = Annotated[str, AfterValidator(_hostname)]
HostOrAddress = Annotated[str, AfterValidator(_host)]
Url = Annotated[str, AfterValidator(_url)]
KubernetesVersion = Annotated[
    str,
    matching(r"v?1\.[0-9]{1,3}\.[0-9]{1,3}(-[a-z0-9.]+)?", "a full version, such as v1.34.3"),
    AfterValidator(lambda text: "v" + text.removeprefix("v")),
]
Repository = Annotated[
    str,  # what is refused may hold a login
    matching(r"[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+", "a repository, as HOST/PATH", secret=True),
]
FreeForm = Annotated[dict[str, Any], AfterValidator(require_shallow)]

DeletionPolicy = Literal["Orphan", "Delete"]
Evidence = Literal["Delivered", "Loaded", "Verified"]
