"""Finds and masks the secrets in Talos documents, wherever they came from."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from nodesmith.config.talos.documents import Body
from nodesmith.formats.redact import MASK, redact

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential(?!provider)|authorization$|(^|[-_.])pass$"
    r"|^(key|auth|id|clusterid)$|(private|preshared|api|access|[-_.])key$",
    re.IGNORECASE,
)
_SECRET_SETTING = re.compile(r"([-\w.]+)=\S")
# Whole files and manifests, and what a service is started with: any of it may be a secret.
_OPAQUE = frozenset({"content", "contents", "environment", "extraManifestHeaders", "headers"})


def mask(body: Body, public: Collection[str] = ()) -> Body:
    """The document with its secrets masked. A file's content stays only if it is in `public`."""
    masked: Body = _masked(body, "", False, public)
    return masked


def _masked(value: Any, name: str, hidden: bool, public: Collection[str]) -> Any:
    hidden = hidden or name in _OPAQUE
    if isinstance(value, list):
        return [_masked(item, name, hidden, public) for item in value]
    if isinstance(value, dict):
        # In a container's `env`, the name is beside the value.
        label = value.get("name") if isinstance(value.get("name"), str) else None
        return {
            key: item
            if key == "$patch"
            else _masked(item, label if label and key == "value" else key, hidden, public)
            for key, item in value.items()
        }
    if isinstance(value, bool) or value in (None, ""):
        return value
    if (hidden and value not in public) or _is_secret_name(name):
        return MASK
    return _masked_text(value) if isinstance(value, str) else value


@lru_cache(maxsize=1024)
def _masked_text(text: str) -> str:
    setting = _SECRET_SETTING.match(text)
    if setting and _is_secret_name(setting[1]):
        return f"{setting[1]}={MASK}"
    return redact(text)


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def secrets_in(body: Body) -> Iterator[str]:
    """Each text that masking would change."""
    return _differing(body, mask(body))


def _differing(value: Any, masked: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _differing(item, masked[key])
    elif isinstance(value, list):
        for item, masked_item in zip(value, masked, strict=True):
            yield from _differing(item, masked_item)
    elif value != masked:
        yield str(value)


def scrub(message: str) -> str:
    """An error from Talos's decoder, without the pieces of the config that it quotes."""
    head, found, excerpt = message.partition("unknown keys found during decoding:")
    if found:
        keys = re.findall(r"^[ -]*([A-Za-z$][\w$.-]{0,40}):(?: |$)", excerpt, re.MULTILINE)
        message = f"{head}unknown field {'.'.join(keys[:6])}"
    return " ".join(redact(re.sub(r"`[^`]*`", MASK, message)).split())
