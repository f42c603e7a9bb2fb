"""One JSON Schema for all that users write, for completion and checks in editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from nodesmith.api.kinds import Json
from nodesmith.manifests.kinds import KIND_NAMED, user_model

_DEFINITIONS = "#/definitions/"


def editor_schema() -> Json:
    """Builds the schema in draft 7, which every YAML language server reads."""
    models = list(map(user_model, KIND_NAMED))
    _, generated = models_json_schema(
        [(model, "validation") for model in models], ref_template=_DEFINITIONS + "{model}"
    )
    definitions = {name: _as_typed(schema) for name, schema in generated["$defs"].items()}
    for model in models:
        properties = definitions[model.__name__]["properties"]
        properties["apiVersion"] = {"const": model.KIND.api_version()}
        properties["kind"] = {"const": model.KIND.name}
        if "status" in properties:
            properties["status"] = {"description": "Written by nodesmith, and ignored in a file."}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "nodesmith manifest",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "properties": {"kind": {"enum": list(KIND_NAMED)}},
        "allOf": [
            {
                "if": {"required": ["kind"], "properties": {"kind": {"const": model.KIND.name}}},
                "then": {"$ref": _DEFINITIONS + model.__name__},
            }
            for model in models
        ],
        "definitions": definitions,
    }


def _as_typed(schema: Any) -> Any:
    """Allows a number where text is wanted, since the reader takes it as it was typed."""
    if not isinstance(schema, dict):
        return schema
    result = {k: v for k, v in schema.items() if k != "title" and (k, v) != ("default", None)}
    for keyword in result.keys() & {"items", "additionalProperties"}:
        result[keyword] = _as_typed(result[keyword])
    for keyword in result.keys() & {"properties", "patternProperties"}:
        result[keyword] = {name: _as_typed(inner) for name, inner in result[keyword].items()}
    if "anyOf" in result:
        result["anyOf"] = [_as_typed(member) for member in result["anyOf"]]
    if result.get("type") == "string" and "enum" not in result:
        result["type"] = ["string", "number"]
    return result
