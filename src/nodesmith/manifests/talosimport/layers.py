"""Writes parts of a config as a layer that changes nothing on a machine which already has them."""

import re
from pathlib import PurePosixPath

from nodesmith.api.kinds import Json
from nodesmith.config.talos.documents import DIRECTIVE, LEGACY, Identity, Place
from nodesmith.formats import yaml
from nodesmith.manifests.talosimport.parts import Parts, Values, is_appended, is_secret
from nodesmith.manifests.talosimport.project import Project
from nodesmith.manifests.talosimport.typed import FILES, put

_WHY_DELETE = "# Talos appends to lists. These are deleted so that a later patch replaces them.\n"
_DELETE = {DIRECTIVE: "delete"}


def write_layer(name: str, parts: Parts, project: Project) -> tuple[Json, dict[str, str]]:
    """A layer's settings, and the data of the Secret of that name to which they refer."""
    spec: Json = {}
    data: dict[str, str] = {}
    public: Values = {}
    private: Values = {}

    def referred(key: str, text: str) -> Json:
        data[key] = text
        return {"secret": {"name": name, "key": key}}

    for key, part in parts.items():
        if isinstance(key, Place):
            for place, value in (part or {key: None}).items():
                (private if is_secret(place, value, project) else public)[place] = value
        elif key == FILES:
            spec["files"] = [
                {"path": file["path"], "mode": file["mode"]}
                | referred(_key_of(file["path"], number), project.withheld.text(file["content"]))
                for number, file in enumerate(part, 1)
            ]
        else:
            put(spec, key, part)
    lists = [place for place, value in (public | private).items() if is_appended(place, value)]
    # A place's own name may be a secret, as when a variable names a document.
    unnamed = {place: _DELETE for place in lists if project.withheld.is_in(place)}
    patches: list[str | Json] = []
    if named := {place: _DELETE for place in lists if place not in unnamed}:
        patches.append(_WHY_DELETE + yaml.dump_all(_bodies(named)))
    if public:
        patches.append(yaml.dump_all(_bodies(public)))
    for purpose, values in (("delete-lists", unnamed), ("patch", private)):
        if values:
            text = yaml.dump_all(project.withheld.revealed(_bodies(values)))
            patches.append(referred(purpose, text))
    return spec | ({"talosPatches": patches} if patches else {}), data


def _key_of(path: str, number: int) -> str:
    return f"file-{number}-" + re.sub(r"[^-.\w]", "-", PurePosixPath(path).name, flags=re.ASCII)


def _bodies(values: Values) -> list[Json]:
    bodies: dict[Identity, Json] = {LEGACY: {}}
    for place, value in sorted(values.items(), key=lambda item: item[0].path[:1] != ("machine",)):
        body = bodies.setdefault(place.document, place.document.header)
        if place.path:
            put(body, place.path, value)
    return [body for body in bodies.values() if body]
