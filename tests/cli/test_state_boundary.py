"""Names become directories in the state directory, so none may be a way out of it."""

import json
from pathlib import Path

import pytest

from tests.harness import nodesmith, resource

IMAGE = str(Path(__file__).parents[2] / "examples/quickstart/demo.raw.xz")


def disk(name="db", namespace="default", **spec):
    return resource("Disk", name, {"storage": "16Mi", **spec}, namespace=namespace)


def catalog(name="base", image="demo", **entry):
    return resource("ImageCatalog", name, {"images": [{"name": image, "file": IMAGE, **entry}]})


PLACES = {
    "metadata.name of a Disk": disk,
    "metadata.namespace of a Disk": lambda text: disk(namespace=text),
    "spec.image of a Disk": lambda text: disk(image=text),
    "metadata.name of an ImageCatalog": catalog,
    "spec.images[0].name of an ImageCatalog": lambda text: catalog(image=text),
    "spec.images[0].dataVolumeName": lambda text: catalog(dataVolumeName=text),
}


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NODESMITH_STATE", str(tmp_path / "a/b/state"))
    return tmp_path / "a/b/state"


def made_beside(state):
    made = {path for path in Path.cwd().rglob("*") if not path.is_relative_to(state)}
    return made - {*state.parents, Path.cwd() / "site.json"}


@pytest.mark.parametrize("place", PLACES)
def test_a_name_that_is_a_path_is_refused_and_makes_nothing(place, state, tmp_path):
    ways_out = ["..", "../../../out", "x/../../../../out", str(tmp_path / "out")]
    items = [PLACES[place](text) for text in ways_out]
    Path("site.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    said = nodesmith("apply", "-f", "site.json", expect=2).stderr

    assert said.count(f"{place.split()[0]}:") == len(ways_out), said
    assert not made_beside(state)


def test_a_namespace_flag_that_is_a_path_is_refused(state):
    manifest = disk()
    del manifest["metadata"]["namespace"]
    Path("site.json").write_text(json.dumps(manifest))

    nodesmith("apply", "-f", "site.json", "-n", "../../out", expect=2)

    assert not made_beside(state)


def test_prune_takes_no_directory_outside_for_a_namespace(state):
    Path("site.json").write_text(json.dumps(catalog()))
    nodesmith("apply", "-f", "site.json")
    bystander = state.parent / "photos/holiday.raw"
    bystander.parent.mkdir()
    bystander.touch()

    nodesmith("prune", "-n", "../..", expect=2)

    assert bystander.exists()
