"""Holds an object against its model, and words each fault for the person who typed it."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodesmith.api.kinds import Json
from nodesmith.formats.field_paths import field_path
from nodesmith.manifests.problems import MAX_PROBLEMS, ObjectLocation, Problem

M = TypeVar("M", bound=BaseModel)
_Path = tuple[str | int, ...]

_WANTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}
_FOUND = {
    str: "text",
    int: "a number",
    float: "a decimal number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
    type(None): "nothing",
}


def validate(
    model: type[M], obj: Json, origin: ObjectLocation, problems: list[Problem]
) -> M | None:
    """Validates `obj`, and repairs it in place where YAML mistook what was typed."""
    while True:
        try:
            return model.model_validate(obj, by_name=False)
        except ValidationError as error:
            faults = _one_for_each_field(obj, error.errors(include_url=False))
        if not sum(_repair(model, obj, path, fault, origin) for path, fault in faults.items()):
            problems += _explain(model, faults, origin)
            return None


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower()[:100], by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def _one_for_each_field(obj: Json, errors: list[ErrorDetails]) -> dict[_Path, ErrorDetails]:
    """Keeps one error for each field: of a union's, the one that got past the value's type."""
    faults: dict[_Path, ErrorDetails] = {}
    for error in errors:
        path = _path_in(obj, error)
        known = faults.get(path)
        telling = error["type"] not in _WANTED or error["type"] == "string_type"
        if not known or (known["type"] in _WANTED and telling):
            faults[path] = error
    return faults


def _path_in(value: Any, error: ErrorDetails) -> _Path:
    """The error's location, without the steps that pydantic adds for unions and keys."""
    path = []
    for step in error["loc"]:
        steps = range(len(value)) if isinstance(value, list) else value
        if isinstance(value, dict | list) and step in steps:
            path.append(step)
            value = value[step]  # type: ignore[index]
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _repair(
    model: Any, obj: Json, path: _Path, fault: ErrorDetails, origin: ObjectLocation
) -> bool:
    if not path or fault["type"] in ("missing", "extra_forbidden"):
        return False
    parent: Any = obj
    for step in path[:-1]:
        parent = parent[step]
    value = parent[path[-1]]
    if value is None and path[-1] in _fields_at(model, path[:-1]):
        del parent[path[-1]]  # as the API server does
        return True
    text = origin.text_at(path)
    if text is None or isinstance(value, str) or (value is None and isinstance(parent, list)):
        return False
    if fault["type"] in ("string_type", "literal_error"):
        parent[path[-1]] = "" if value is None else text
        return True
    return False


def _explain(
    model: Any, faults: dict[_Path, ErrorDetails], origin: ObjectLocation
) -> Iterator[Problem]:
    reported = list(faults.items())[: MAX_PROBLEMS + 1]
    unknown = [path for path, fault in reported if fault["type"] == "extra_forbidden"]
    meant = {path: _meant(model, path) for path in unknown}
    for path, fault in reported:
        if path in meant:
            yield origin.problem(path, _unknown_field(model, path, meant[path]))
        elif fault["type"] != "missing" or path not in meant.values():
            yield origin.problem(path, _message(fault))


def _meant(model: Any, path: _Path) -> _Path | None:
    """The field of a like name here, or of this very name one level of indentation away."""
    parent, name = path[:-1], str(path[-1])
    siblings = _fields_at(model, parent)
    if match := closest(name, siblings):
        return (*parent, match)
    nearby = [*((*parent, field) for field in siblings if field != "status"), parent[:-1]]
    return next(((*place, name) for place in nearby if name in _fields_at(model, place)), None)


def _unknown_field(model: Any, path: _Path, meant: _Path | None) -> str:
    if not str(path[-1]).isascii():
        return "unknown field; retype it, as it holds a no-break space or a look-alike letter"
    if meant is None:
        return f"unknown field; remove it, or use one of {', '.join(_fields_at(model, path[:-1]))}"
    if meant[:-1] == path[:-1]:
        return f"unknown field; did you mean {meant[-1]}?"
    return f"unknown field; did you mean {field_path(meant)}? Check the indentation"


def _message(fault: ErrorDetails) -> str:
    if wanted := _WANTED.get(fault["type"]):
        found = _FOUND.get(type(fault["input"]), "something else")
        quoted = found == "text" and fault["type"] in ("int_type", "float_type", "bool_type")
        return f"expected {wanted}, but found {found}" + ("; use no quotes" if quoted else "")
    if fault["type"] == "missing":
        return "is required; add it"
    if fault["type"] == "too_short" and not fault["input"]:
        return "is empty; add an entry"
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def _fields_at(annotation: Any, path: _Path) -> dict[str, Any]:
    """The fields of the model at `path`, as they are written. Empty for anything but a model."""
    container, arguments = get_origin(annotation), get_args(annotation)
    if container in (list, dict):
        return _fields_at(arguments[-1], path[1:]) if path else {}
    if container is not None:
        members = arguments[:1] if container is Annotated else arguments
        return {k: v for member in members for k, v in _fields_at(member, path).items()}
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return {}
    annotation.model_rebuild()  # aliases are generated when a model is built
    fields = {f.alias or name: f.annotation for name, f in annotation.model_fields.items()}
    return _fields_at(fields.get(str(path[0])), path[1:]) if path else fields
