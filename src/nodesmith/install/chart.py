"""Makes the Helm chart, by building the manifests from placeholders for the settings."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from nodesmith import __version__
from nodesmith.api.base import Model
from nodesmith.api.kinds import Json
from nodesmith.formats.yaml import dump, dump_all
from nodesmith.install.parts import ALWAYS_ON, Wiring, parts
from nodesmith.install.settings import ChartValues, InstallSettings

NOTICE = "Made by `nodesmith manifests --chart`. Change src/nodesmith/install, not this file."
_PLACEHOLDER = re.compile(r"<<(\.[\w.]+)>>")
_SLOT = re.compile(r"[\"']?helm-slot-(\d+)-[\"']?")


class _Items(str):
    """The placeholder for all of a list's items. Fixed items may be put before it."""


def chart_files(wiring: Wiring) -> dict[str, str]:
    """The text of each file, by its path in the chart."""
    description = {
        "apiVersion": "v2",
        "name": "nodesmith",
        "description": "Make disk images, machine config and CA trust really reach nodes.",
        "version": __version__,
        "appVersion": __version__,
        "kubeVersion": ">=1.30.0-0",
    }
    files = {
        "Chart.yaml": f"# {NOTICE}\n{dump(description)}",
        "values.yaml": "".join(_commented(ChartValues())).lstrip(),
        "values.schema.json": json.dumps(_values_schema(), indent=2) + "\n",
    }
    placeholders = _placeholders(ChartValues(), ".Values")
    placeholders["namespace"] = "<<.Release.Namespace>>"
    for name, objects in parts(InstallSettings.model_construct(**placeholders), wiring).items():
        text = _template(objects)
        if name != ALWAYS_ON:
            text = f"{{{{- if .Values.{name}.enabled }}}}\n{text}{{{{- end }}}}\n"
        files[f"templates/{name}.yaml"] = f"{{{{- /* {NOTICE} */}}}}\n{text}"
    return files


def _placeholders(values: Model, path: str) -> Json:
    return {name: _placeholder(value, f"{path}.{to_camel(name)}") for name, value in values}


def _placeholder(value: Any, path: str) -> Any:
    if isinstance(value, Model):
        return type(value).model_construct(**_placeholders(value, path))
    return [_Items(f"<<{path}>>")] if isinstance(value, list) else f"<<{path}>>"


def _template(objects: list[Json]) -> str:
    """Writes a Helm template. Values go in as JSON, so none can change the YAML around it."""
    expressions: list[str] = []

    def slot(expression: str) -> str:
        expressions.append(expression)
        return f"helm-slot-{len(expressions) - 1}-"

    def slotted(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: slotted(child) for name, child in value.items()}
        match value:
            case [_Items() as items]:
                return slot(_expression(items))
            case [*fixed, _Items() as items]:
                return slot(f"concat {_literal(fixed)} ({_expression(items)})")
            case list():
                return [slotted(child) for child in value]
            case str() if _PLACEHOLDER.search(value) or "{{" in value:
                return slot(_expression(value))
        return value

    text = dump_all(slotted(objects))
    return _SLOT.sub(lambda found: f"{{{{ {expressions[int(found[1])]} | toJson }}}}", text)


def _expression(text: str) -> str:
    if whole := _PLACEHOLDER.fullmatch(text):
        return _value(whole[1])
    pattern = json.dumps(_PLACEHOLDER.sub("%v", text.replace("%", "%%")), ensure_ascii=False)
    return " ".join(["printf", pattern, *_PLACEHOLDER.findall(text)])


def _value(path: str) -> str:
    """A section's value brings its default, as `helm upgrade --reuse-values` takes no new ones."""
    match path.split(".")[2:]:
        case [section, name]:
            default = _literal(ChartValues().to_json()[section][name])
            return f'dig "{name}" {default} .Values.{section}'
    return path


def _literal(value: Any) -> str:
    return f"(mustFromJson {json.dumps(json.dumps(value))})"


def _commented(values: Model, indent: str = "") -> Iterator[str]:
    for name, value in values:
        yield "" if indent else "\n"
        if isinstance(value, Model):
            yield f"{indent}{to_camel(name)}:\n"
            yield from _commented(value, f"{indent}  ")
        else:
            text = (
                f"# {type(values).model_fields[name].description}\n{dump({to_camel(name): value})}"
            )
            yield from (indent + line for line in text.splitlines(keepends=True))


def _values_schema() -> Json:
    schema = ChartValues.model_json_schema()
    schema["required"] = list(schema["properties"])
    schema["properties"]["global"] = {"type": "object"}  # Helm adds it to a subchart's values.
    return schema
