"""ConfigMaps and Secrets, as far as nodesmith reads them."""

import base64

from pydantic import Field

from nodesmith.api.base import Foreign
from nodesmith.api.hints import hint
from nodesmith.api.kinds import CONFIG_MAP, SECRET
from nodesmith.api.reasons import Fault, Reason


class KeyValues(Foreign):
    def values(self) -> dict[str, bytes]:
        raise NotImplementedError

    def value(self, key: str) -> bytes:
        values = self.values()
        if key not in values:
            # This reaches the status of objects whose readers may not see the other keys.
            fix = f"add it in namespace {self.key.namespace}, or name a key that {{}} shows"
            raise Fault(
                Reason.INPUT_MISSING,
                f"{self.key} has no key {key!r}",
                hint(fix, "nodesmith", "get", self.key, "-o", "yaml"),
            )
        return values[key]


class ConfigMap(KeyValues):
    KIND = CONFIG_MAP

    data: dict[str, str] = Field(default_factory=dict)
    binary_data: dict[str, str] = Field(default_factory=dict)

    def values(self) -> dict[str, bytes]:
        return {key: text.encode() for key, text in self.data.items()} | _decoded(self.binary_data)


class Secret(KeyValues):
    KIND = SECRET

    data: dict[str, str] = Field(default_factory=dict, repr=False)

    def values(self) -> dict[str, bytes]:
        return _decoded(self.data)


def _decoded(data: dict[str, str]) -> dict[str, bytes]:
    return {key: base64.b64decode(text) for key, text in data.items()}
