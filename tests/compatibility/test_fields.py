"""Each field that is stored has an example in some release's recording, and is still read.

To add a stored field:

1. If the current version is released, set the next one in `src/nodesmith/__init__.py`. Otherwise,
   delete its directory in `releases/`.
2. Give the field a value in `examples.yaml`, or in a run of `record.py` if a controller acts on it.
3. Run `python -m tests.compatibility.record`, and commit the directory.
"""

import json

import pytest

from tests.compatibility.fields import fields_in, recorded, spec_hashes, stored_fields
from tests.compatibility.stored import RELEASES, recorded_objects
from tests.compatibility.superset import lost

# The API server writes these, and nodesmith only lets them pass.
KUBERNETES = {"generate_name", "deletion_grace_period_seconds", "managed_fields", "self_link"}


def test_each_stored_field_has_a_recorded_example():
    models = [model for release in RELEASES.iterdir() for _, model in recorded(release)]
    lacking = stored_fields() - set(fields_in(models))
    assert lacking == {f"Metadata.{name}" for name in KUBERNETES}, "see this file's docstring"


@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def test_no_recorded_field_is_passed_over_or_read_as_another_value(release):
    for stored, model in recorded(release):
        differences = lost(stored, model.model_dump(mode="json", by_alias=True))
        # A unit's name gets its suffix when it is read.
        assert [path for path, was, now in differences if now != f"{was}.service"] == []


@pytest.mark.parametrize(
    "examples", sorted(RELEASES.glob("*/examples")), ids=lambda path: path.parent.name
)
def test_each_example_keeps_its_hash(examples):
    hashes = json.loads((examples / "hashes.json").read_text())
    assert spec_hashes(recorded_objects(examples)) == hashes
