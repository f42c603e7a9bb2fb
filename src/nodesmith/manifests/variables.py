"""Flux's `${NAME}` placeholders, which it fills in after it has built a kustomization."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from nodesmith.api.kinds import SECRET, Json
from nodesmith.formats.yaml import MAX_SIZE
from nodesmith.manifests.files import SourceFile, split_documents

_NAME = rb"[_A-Za-z][_A-Za-z0-9]*+"
# Flux also has the shell's string functions. Those stay as they are, and are reported.
_FILLED = re.compile(rb"\$\$|\$\{(%b)(?:(?::=|:-|=)([^{}$\n]*))?\}" % _NAME)
_ESCAPED = re.compile(rb"\$\$\{(%b)" % _NAME)
_ANY = re.compile(rf"(?<!\$)\$\{{#?({_NAME.decode()})[^}}\n]{{0,200}}\}}")
_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
_SWITCHED_OFF = re.compile(re.escape(_SWITCH).encode() + rb"""["']?: *["']?disabled""")


def fill_in(file: SourceFile, values: Mapping[str, str]) -> SourceFile:
    """Replaces the placeholders that have a value or a default. Like Flux, it works on the text."""

    def value(match: re.Match[bytes]) -> bytes:
        if not match[1]:
            return b"$"
        given = values.get(match[1].decode())
        if given or match[2] is None:
            return match[0] if given is None else given.encode(errors="surrogateescape")
        return match[2]

    data = bytearray()
    for text in split_documents(file.as_utf8):
        position = 0
        for match in () if _SWITCHED_OFF.search(text) else _FILLED.finditer(text):
            data += text[position : match.start()] + value(match)
            position = match.end()
            if len(data) > MAX_SIZE:  # which the YAML reader refuses
                return replace(file, data=bytes(data))
        data += text[position:]
    escaped = frozenset(match[1].decode() for match in _ESCAPED.finditer(file.as_utf8))
    return replace(file, data=bytes(data), escaped=escaped)


def unfilled(obj: Json, file: SourceFile) -> list[str]:
    """Names the placeholders that an object still holds, unless it tells Flux to leave them."""
    if not file.has_placeholders:
        return []
    # The names in a Secret's values would be part of the secret.
    text = json.dumps(obj.get("metadata") if obj["kind"] == SECRET.name else obj)
    return (
        [] if _SWITCHED_OFF.search(text.encode()) else sorted({*_ANY.findall(text)} - file.escaped)
    )


def advice(names: list[str], given: Mapping[str, str]) -> str:
    if not (missing := [name for name in names if name not in given]):
        return f"string functions are not applied; write plain ${{{names[0]}}}, or the result"
    shown = ", ".join(f"${{{name}}}" for name in missing[:3])
    return f"if Flux fills in {shown}, give plan, render or apply --var {missing[0]}=VALUE"
