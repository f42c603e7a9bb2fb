"""The fields of all that nodesmith stores, and those of which a recording holds an example."""

import base64
import json
import re
import typing

from pydantic import BaseModel

from nodesmith.agent.ledger import Ledger
from nodesmith.api.kinds import Key, Kind
from nodesmith.api.models import MODELS, NODE_MODELS
from nodesmith.formats.digest import short_digest
from nodesmith.images.files.records import Record
from nodesmith.pools.taloshosts.record import MachineProgress, MachineRecord
from tests.compatibility.stored import recorded_objects

_KINDS = {**MODELS, **NODE_MODELS}


def stored_fields():
    """Each as MODEL.field, so that a model which is used in several places counts once."""
    models, waiting = set(), [*_KINDS.values(), Ledger, Record, MachineProgress]
    while waiting:
        annotation = waiting.pop()
        waiting += typing.get_args(annotation)
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        if is_model and annotation not in models:
            models.add(annotation)
            waiting += [field.annotation for field in annotation.model_fields.values()]
    return {_name(model, field) for model in models for field in model.model_fields}


def recorded(release):
    """Each object, ledger and record of a release, as it was stored and as it is read today."""
    for obj in recorded_objects(release):
        if model := _KINDS.get(Kind.of(obj)):
            yield obj, model.parse(obj)
        elif obj["metadata"]["name"].startswith("talos-machine."):
            progress = base64.b64decode(obj["data"]["progress"])
            yield json.loads(progress), MachineRecord.of(obj).progress
    for listing in release.rglob("files.json"):
        for name, file in json.loads(listing.read_text()).items():
            if re.search(r"host/ledger\.json$|^state/(goldens|disks)/.*\.json$", name):
                stored = json.loads(file["text"])
                yield stored, (Record if "origin" in stored else Ledger).model_validate(stored)


def spec_hashes(objects):
    """A changed default, or a field that is spelt another way, would show here."""
    ours = (obj for obj in objects if Kind.of(obj) in _KINDS)
    return {
        str(Key.of(obj)): short_digest(_KINDS[Kind.of(obj)].parse(obj).spec.canonical())
        for obj in ours
    }


def fields_in(value):
    """The fields that were given, at any depth."""
    if isinstance(value, BaseModel):
        for field in value.model_fields_set:
            yield _name(type(value), field)
            yield from fields_in(getattr(value, field))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from fields_in(item)


def _name(model, field):
    owner = next(
        one for one in reversed(model.__mro__) if field in getattr(one, "model_fields", ())
    )
    return f"{owner.__name__}.{field}"
