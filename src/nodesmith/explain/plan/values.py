"""Compares two configs value by value, showing only their masked forms."""

import base64
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from nodesmith.api.kinds import Json
from nodesmith.api.podspec import pod_id
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.config.layers import Path
from nodesmith.config.revision import printable_config
from nodesmith.config.talos.documents import DIRECTIVE, HEADER, Body, Identity
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.in_place import NEWEST_MINOR
from nodesmith.config.talos.masking import mask, sensitive_values
from nodesmith.config.talos.merge import Patch, apply_patches, deletions_of
from nodesmith.config.talos.render import parsed_patches
from nodesmith.explain.plan.result import ValueChange
from nodesmith.explain.scrubbing import hide_spec
from nodesmith.formats.digest import short_digest
from nodesmith.formats.redact import MASK
from nodesmith.formats.terminal import count
from nodesmith.formats.yaml import load_all
from nodesmith.trust.certificates import Certificate, parse_bundle

_PEM_STARTS = ("-----BEGIN CERTIFICATE-----", "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t")


@dataclass(frozen=True)
class ConfigValues:
    real: dict[Path, Any]
    shown: dict[Path, Any]

    @classmethod
    def of_settings(cls, config: NodeConfig | None) -> Self:
        """Flattens a host's config, with the paths that `Merged.origins` uses."""
        config = config or NodeConfig()
        real, shown = _keyed(config), _keyed(printable_config(config))
        deletions: list[tuple[Path, Any, Any]] = []
        if config.talos and config.talos_patches:
            with suppress(Fault):  # the patches are masked for a reader without Secrets
                patches, sensitive = parsed_patches(config), sensitive_values(config)
                real["patches"], shown["patches"] = _patched_values(patches, sensitive)
                deletions = _deletions(patches, sensitive)
                del real["talosPatches"]
        return cls._of(real, shown, deletions)

    @classmethod
    def of_talos(
        cls, text: str, public_files: Iterable[str], sensitive: Collection[str] = ()
    ) -> Self:
        documents, public = load_all(text, "config"), set(public_files)
        real = dict(zip(_document_names(documents), documents, strict=True))
        return cls._of(real, {name: mask(body, public, sensitive) for name, body in real.items()})

    @classmethod
    def of_spec(cls, spec: Json) -> Self:
        return cls._of({"spec": spec}, {"spec": hide_spec(spec)})

    @classmethod
    def _of(cls, real: Json, shown: Json, more: Iterable[tuple[Path, Any, Any]] = ()) -> Self:
        pairs = [*_flattened(real, shown, ()), *more]
        return cls({path: v for path, v, _ in pairs}, {path: v for path, _, v in pairs})

    def differing(self, other: "ConfigValues") -> list[Path]:
        paths = {**self.real, **other.real}
        return [path for path in paths if self.real.get(path) != other.real.get(path)]

    def changes_to(self, new: "ConfigValues") -> list[ValueChange]:
        return [ValueChange(p, self.shown.get(p), new.shown.get(p)) for p in self.differing(new)]


def certificate_name(certificate: Certificate) -> str:
    return certificate.sha256[:12]


def _keyed(config: NodeConfig) -> Json:
    def without(item: Json, name: str) -> Json:
        return {field: value for field, value in item.items() if field != name}

    values = config.canonical()
    return values | {
        "files": {item["path"]: without(item, "path") for item in values.get("files", ())},
        "units": {
            item["name"]: without(item, "name") or "enabled" for item in values.get("units", ())
        },
        "staticPods": {"/".join(pod_id(pod)): pod for pod in config.static_pods},
    }


def _patched_values(patches: list[Patch], sensitive: Collection[str]) -> tuple[Json, Json]:
    """Gives what the patches set, whatever a machine's base holds, and the same masked."""
    merged = apply_patches({}, patches, NEWEST_MINOR, partial=True)

    def named(bodies: Iterable[Body]) -> Json:
        values = ({k: v for k, v in body.items() if k not in HEADER} for body in bodies)
        return dict(zip(map(_name, merged), values, strict=True))

    return named(merged.values()), named(mask(body, (), sensitive) for body in merged.values())


def _deletions(patches: list[Patch], sensitive: Collection[str]) -> list[tuple[Path, Any, Any]]:
    """Gives what the patches delete, which is in a machine's base and so in no merge of them."""
    found: dict[Path, dict[str, str]] = {}
    for deletion in deletions_of(patches):
        place, real, shown = deletion.place, "delete", "delete"
        if deletion.item:
            (key, value), draft = deletion.item, Draft({})
            draft.write(place, [{key: value}])
            body = draft.config[place.document]
            real = f"delete {key}={value}"
            shown = real if mask(body, (), sensitive) == body else f"delete {key}={MASK}"
        path = filter(None, ("patches", _name(place.document), *place.path, DIRECTIVE))
        found.setdefault(tuple(path), {})[real] = shown
    return [(path, sorted(texts), ", ".join(texts.values())) for path, texts in found.items()]


def _name(identity: Identity) -> str:
    return "/".join(filter(None, identity))


def _document_names(documents: list[Json]) -> Iterator[str]:
    """Names each document but the legacy one, and numbers a name that patches repeat."""
    seen: Counter[str] = Counter()
    for body in documents:
        name = "/".join(str(body[field]) for field in ("kind", "name") if field in body)
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name or 'patch'} {seen[name]}"


def _flattened(real: Any, shown: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    if path[:1] == ("files",) and path[-1] == "contentBase64" and shown != MASK:
        yield path, real, f"{count(len(base64.b64decode(real)), 'byte')}, {short_digest(real)}"
    elif isinstance(real, dict):
        for key, value in real.items():
            if not (len(path) == 1 and "kind" in real and key in ("apiVersion", "kind", "name")):
                yield from _flattened(value, shown.get(key, MASK), (*path, key) if key else path)
    elif isinstance(real, list) and real and all(isinstance(item, dict) for item in real):
        names = [str(item.get("path") or item.get("name") or "") for item in shown]
        distinct = all(names) and len(set(names)) == len(names)
        for place, (item, shown_item) in enumerate(zip(real, shown, strict=True)):
            yield from _flattened(
                item, shown_item, (*path, names[place] if distinct else str(place))
            )
    elif real == shown and (certificates := _certificates(real, path)):
        for cert in certificates:
            yield (*path, certificate_name(cert)), cert.sha256, f"certificate {cert.subject}"
    else:
        yield path, real, shown


def _certificates(value: Any, path: Path) -> tuple[Certificate, ...]:
    """Reads a PEM value, but not a file's content, where more may have changed."""
    if isinstance(value, str) and value.startswith(_PEM_STARTS) and "content" not in path[-1]:
        return _parsed(value)
    return ()


@lru_cache(maxsize=256)
def _parsed(pem: str) -> tuple[Certificate, ...]:
    try:
        return parse_bundle(pem, "config").certificates
    except Fault:
        return ()
