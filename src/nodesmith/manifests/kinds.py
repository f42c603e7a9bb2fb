"""Tells our kinds from other programs', and from mistyped ones."""

import re
from functools import cache
from typing import Any

from nodesmith.api import kinds
from nodesmith.api.base import Resource
from nodesmith.api.kinds import Json, Kind
from nodesmith.api.models import MODELS
from nodesmith.manifests.keyvalues import ConfigMapManifest, SecretManifest
from nodesmith.manifests.validation import closest

_CORE_MODELS: dict[Kind, type[Resource]] = {
    kinds.CONFIG_MAP: ConfigMapManifest,
    kinds.SECRET: SecretManifest,
}
KIND_NAMED = {kind.name: kind for kind in kinds.USER_KINDS}
DERIVED_KINDS = {kind.name for kind in kinds.NAMED_KINDS} - KIND_NAMED.keys()
OTHER_YAML = "other YAML"  # in the place of a kind
USE_ONE_OF = f"use one of {', '.join(KIND_NAMED)}"


@cache
def user_model(name: str) -> type[Resource]:
    return _CORE_MODELS.get(KIND_NAMED[name]) or MODELS[KIND_NAMED[name]]


def is_foreign(obj: Json) -> bool:
    """Whether it is another program's object. A near miss of one of ours is not."""
    name, version = obj.get("kind"), obj.get("apiVersion")
    if not (isinstance(name, str) and isinstance(version, str)):
        return False
    if version == "v1":
        return name not in (*KIND_NAMED, "List") and not closest(name, KIND_NAMED)
    return is_foreign_group(version) or _is_talos_document(name, version)


def _is_talos_document(name: str, version: Any) -> bool:
    """Talos's documents have no group, and a layer's patch files lie among the manifests."""
    if version != "v1alpha1":
        return False
    from nodesmith.config.talos.schema import FIRST_MINOR  # most runs need no Talos

    return name in FIRST_MINOR


def is_foreign_group(version: Any) -> bool:
    group = str(version).rpartition("/")[0]
    return bool(group) and group != kinds.GROUP and not closest(group, [kinds.GROUP])


def is_no_object(value: Any) -> bool:
    """Whether it is other YAML, such as Helm values, a Chart.yaml or a JSON patch."""
    return not (isinstance(value, dict) and value.keys() & {"kind", "metadata", "spec"})


def may_hold_ours(data: bytes) -> bool:
    """Judges a file that does not parse. Without its zero bytes, UTF-16 reads as ASCII."""
    return bool(re.search(rb"nodesmith|kind\W+(Secret|ConfigMap)\b", data.replace(b"\0", b"")))


def unknown_kind(name: str, version: Any) -> str:
    if _is_talos_document(name, version):
        return (
            f"a {name} belongs in a layer's talosPatches; if one names this file, move it to "
            "another directory or add --skip-foreign"
        )
    if not is_foreign_group(version) and (meant := closest(name, KIND_NAMED)):
        return f"unknown kind {name}; did you mean {meant}?"
    if version == kinds.API_VERSION:
        return f"unknown kind {name}; {USE_ONE_OF}"
    return (
        f"nodesmith does not manage a {name}; apply it with kubectl, and move it to another file "
        "or add --skip-foreign"
    )
