"""ConfigMaps and Secrets as users write them. No error here quotes a value."""

import base64
import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from nodesmith.api.base import Resource
from nodesmith.api.hints import hint
from nodesmith.api.kinds import CONFIG_MAP, SECRET, Json, Key
from nodesmith.formats.redact import MASK

MAX_DATA_SIZE = 2**20  # the API server's limit


def _check_keys(entries: dict[str, str]) -> dict[str, str]:
    # Not quoted either: with a space missing after the colon, the value becomes part of the key.
    if not all(re.fullmatch(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}", key) for key in entries):
        raise ValueError("has an invalid key; use letters, digits and -_., and a space after ':'")
    return entries


def _canonical_base64(text: str) -> str:
    try:
        return base64.b64encode(base64.b64decode("".join(text.split()), validate=True)).decode()
    except ValueError:
        raise ValueError(
            "is not base64; encode it, or put text in a Secret's stringData or a ConfigMap's data"
        ) from None


def masked_values(key: Key) -> str:
    advice = "has masked values; export it with {}, or import it with --show-secrets"
    return hint(advice, "nodesmith", "get", key, "--show-secrets", "-o", "yaml")


def _check_size(texts: dict[str, str], encoded: dict[str, str]) -> None:
    size = sum(len(text.encode()) for text in texts.values())
    if size + sum(len(text.rstrip("=")) * 3 // 4 for text in encoded.values()) > MAX_DATA_SIZE:
        raise ValueError("holds more than the limit of 1 MiB; split it")


_Texts = Annotated[dict[str, str], AfterValidator(_check_keys)]
_Encoded = Annotated[
    dict[str, Annotated[str, AfterValidator(_canonical_base64)]], AfterValidator(_check_keys)
]


class ConfigMapManifest(Resource):
    KIND = CONFIG_MAP

    data: _Texts = {}
    binary_data: _Encoded = {}
    immutable: bool = False

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if both := sorted(self.data.keys() & self.binary_data.keys()):
            raise ValueError(f"has the key {both[0]} in both data and binaryData; keep one")
        _check_size(self.data, self.binary_data)
        return self


class SecretManifest(Resource):
    KIND = SECRET

    data: _Encoded = Field(default={}, repr=False)
    string_data: _Texts = Field(default={}, repr=False)
    type: str = "Opaque"
    immutable: bool = False

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if MASK in self.data.values():  # it happens to be valid base64
            raise ValueError(masked_values(self.key))
        _check_size(self.string_data, self.data)
        return self


def fold_string_data(secret: Json) -> None:
    """Moves stringData into data, as the API server does, so that all stores hold the same."""
    for key, text in secret.pop("stringData", {}).items():
        secret.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()


def blank_values(secret: Json) -> Iterator[tuple[str, str]]:
    """Finds keys with no value, which is how YAML reads a password that starts with # or &."""
    for field in ("data", "stringData"):
        if isinstance(entries := secret.get(field), dict):
            yield from ((field, key) for key, value in entries.items() if value is None)
