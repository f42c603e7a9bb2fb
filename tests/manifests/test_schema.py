import json
from pathlib import Path

import jsonschema
import pytest

from nodesmith.formats.yaml import load_all
from tests.harness import nodesmith, resource

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(nodesmith("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_accepts_the_quickstart_and_numbers_for_text(validator):
    files = (EXAMPLES / "quickstart").glob("*.yaml")
    objects = [obj for file in files for obj in load_all(file.read_bytes(), file.name)]
    assert objects
    layer = resource("MachineConfig", "a", {"pools": ["*"], "sysctls": {"vm.swappiness": 1}})
    for obj in [*objects, layer, resource("Secret", "a", stringData={"k": "v"})]:
        validator.validate(obj)


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (resource("MachineConfig", "a", {"pools": ["*"], "searchDomain": []}), "searchDomain"),
        (resource("TrustBundle", "a", {}), "'sources' is a required"),
        (resource("Disk", "Upper", {}), "does not match"),
        (resource("Dsk", "a"), "is not one of"),
    ],
)
def test_the_schema_points_at_mistakes(validator, obj, message):
    [error] = validator.iter_errors(obj)
    assert message in error.message
