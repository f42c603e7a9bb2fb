"""Takes secrets out of whole objects: those that are printed, and those that leave the site."""

import hmac
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from nodesmith.api.kinds import (
    GROUP,
    MACHINE_CONFIG,
    MASKED_ANNOTATION,
    RENDERED_CONFIG,
    SECRET,
    Json,
    Kind,
)
from nodesmith.config.fields import hide_secrets
from nodesmith.config.secrets import PROGRAM
from nodesmith.config.talos import masking
from nodesmith.formats.redact import MASK, KnownSecrets, Mask, redact, redact_labelled, redact_url
from nodesmith.formats.secrets import Hide, Places, redacted, secrets_in, whole

# In every kind but layers and revisions: catalogs, pools, volumes, pods and virtual machines.
_PLACES: dict[str, Hide | None] = {
    **PROGRAM,
    **dict.fromkeys(("userData", "userDataBase64", "networkData", "networkDataBase64"), whole),
    **dict.fromkeys(("embeddedMachineConfiguration", "meta.[].value", "extraHeaders"), whole),
    "extraKernelArgs": masking.in_kernel_argument,
    **dict.fromkeys(("url", "checksumURL", "imageFactoryURL"), redact_url),
}
# An archive goes to strangers, so it loses every file and config, secret or not.
_OPAQUE = (
    *("data", "binaryData", "stringData", "inline", "content", "contents", "contentBase64"),
    *("strategicPatches", "configPatches", "talosConfig", "postRenderers", "extraKernelArgs"),
)
_SECRET_NAME = re.compile(
    r"token$|passw|passphrase|secret$|(api|private|secret|access)_?key$", re.I
)
# Annotations may hold anything. Only those of the projects that we explain are kept.
_KEPT_ANNOTATION = re.compile(
    rf"([-a-z0-9.]+\.)?({re.escape(GROUP)}|cluster\.x-k8s\.io|clusters\.x-k8s\.io|kubevirt\.io"
    r"|helm\.sh|(pv|volume|volume\.beta|storageclass|cluster-autoscaler)\.kubernetes\.io)/"
)
_SECRET_ANNOTATION = re.compile(r"token|headers|passw|/applied$", re.I)
_QUOTES_CONFIG = re.compile(r"unknown keys found during decoding|cannot unmarshal !!")
_NAME = re.compile(r"[-\w./:@*]*")

_in_objects = Places(_PLACES, re.compile(r"^password$"), other_text=str)


def hide_object(obj: Json, mask: Mask = redacted) -> Json:
    """An object of any kind, with its secrets masked."""
    kind, spec = Kind.of(obj), obj.get("spec") or {}
    own: Json = {}
    if kind == SECRET:
        own = {"data": {key: mask(value) for key, value in obj.get("data", {}).items()}}
    elif kind == MACHINE_CONFIG:
        own = {"spec": hide_secrets(spec, mask)}
    elif kind == RENDERED_CONFIG:
        own = {"spec": spec | {"config": hide_secrets(spec.get("config", {}), mask)}}
    return {key: own[key] if key in own else _in_objects(obj[key], mask) for key in obj}


def hide_manifest(obj: Json) -> Json:
    """Masks an object that may be saved to a file, and marks it so that `apply` refuses it."""
    shown = hide_object(obj)
    if shown.get("spec") != obj.get("spec"):
        warning = {MASKED_ANNOTATION: "do not apply this; get it again with --show-secrets"}
        shown["metadata"]["annotations"] = shown["metadata"].get("annotations", {}) | warning
    return shown


def hide_spec(spec: Json) -> Json:
    """The spec of a catalog, Disk, pool or Host, with its secrets masked."""
    hidden: Json = Places(_PLACES, _SECRET_NAME)(spec)
    return hidden


def scrub_text(text: str) -> str:
    return redact_labelled(redact(text))


class Scrubber:
    """Masks an archive. Equal secrets get equal masks, so `why` can still tell what has changed."""

    def __init__(self, objects: Iterable[Json]) -> None:
        """It learns the secrets in these objects, which errors and logs quote."""
        self._salt = secrets.token_bytes(32)  # thrown away, so that no guess can be tested
        ours = [obj for obj in objects if obj["kind"] not in ("Pod", "Event")]
        configs = {text for obj in ours for text in _talos_configs(obj.get("spec"))}
        found = {secret for obj in ours for secret in secrets_in(obj, hide_object)} - configs
        self._known = KnownSecrets(found.union(*map(masking.secrets_of_text, configs)) - {MASK})
        self._places = Places(_PLACES | dict.fromkeys(_OPAQUE, whole), _SECRET_NAME, self._field)

    def text(self, text: str) -> str:
        return redact_labelled(self._known.redact(text))

    def scrub(self, obj: Json) -> Json:
        if obj["kind"] == "HelmRelease" and "values" in obj.get("spec", {}):
            obj = {**obj, "spec": {**obj["spec"], "values": {}}}
        scrubbed: Json = self._places(self._annotated(hide_object(obj, self._mask)), self._mask)
        return scrubbed

    def _field(self, text: str) -> str:
        if _NAME.fullmatch(text):  # an argument may equal an object's name, which `why` follows
            return redact(text)
        return self.text(masking.scrub(text) if _QUOTES_CONFIG.search(text) else text)

    def _annotated(self, value: Any, name: str = "") -> Any:
        """Masks other tools' annotations and drops managedFields, also in templates."""
        if isinstance(value, dict) and name == "annotations":
            return {k: v if _is_kept(k) else self._mask(str(v)) for k, v in value.items()}
        if isinstance(value, dict):
            return {k: self._annotated(v, k) for k, v in value.items() if k != "managedFields"}
        return list(map(self._annotated, value)) if isinstance(value, list) else value

    def _mask(self, text: str) -> str:
        # Sixteen letters and digits, so that it passes where base64 is expected.
        return MASK + hmac.new(self._salt, text.encode(errors="replace"), "sha256").hexdigest()[:8]


def _is_kept(annotation: str) -> bool:
    return bool(_KEPT_ANNOTATION.match(annotation)) and not _SECRET_ANNOTATION.search(annotation)


def _talos_configs(spec: Any) -> Iterator[str]:
    """Finds the configs and patches in a layer, a TalosConfig or a TalosConfigTemplate."""
    if isinstance(spec, dict):
        yield from _talos_configs(spec.get("template") or spec.get("spec"))
        patches = (*(spec.get("talosPatches") or ()), *(spec.get("strategicPatches") or ()))
        yield from (text for text in (spec.get("data"), *patches) if isinstance(text, str))
