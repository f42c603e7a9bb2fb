import json
import random
import subprocess
import textwrap

import pytest
from pydantic import ValidationError

from nodesmith.api.factory import TalosImage
from nodesmith.api.schematic import Schematic
from tests.lab.parts import program

PLAIN = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, PLAIN),
        ({"customization": {"systemExtensions": {}, "extraKernelArgs": []}}, PLAIN),
        (
            {"customization": {"extraKernelArgs": ["noapic", "nolapic"]}},
            "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
        ),
        (
            {"customization": {"meta": [{"value": "foo", "key": 10}]}},
            "d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f",
        ),
        (
            {"overlay": {"name": "rpi_generic", "image": "siderolabs/sbc-raspberrypi"}},
            "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9",
        ),
    ],
)
def test_ids_are_those_that_the_factory_gives(fields, expected):
    assert Schematic.model_validate(fields).id == expected


def test_values_are_quoted_as_the_yaml_library_in_talosctl_quotes_them(tmp_path):
    pieces = [*"ab1-:#'\"{}[]*!&%@?=,./ _0", "yes", "null", "true", "1e3", "0x1f", "12:30", "---"]
    chance = random.Random(1)
    values = ["".join(chance.choices(pieces, k=chance.randint(0, 3))) for _ in range(1500)]
    values += ["2026-01-02", "~", "one\n\n  two\n", "one\ntwo", "word " * 40 + "end", ".inf", "<<"]
    options = {"list": values, "maps": [{"key": 10, "value": "one\ntwo\n"}], "on": True}
    config = {"version": "v1alpha1", "machine": {"kubelet": {"extraConfig": options}}}
    (tmp_path / "config").write_text(json.dumps(config))
    patch = json.dumps({"machine": {"type": "worker"}})
    command = [program("talosctl"), "machineconfig", "patch", tmp_path / "config", "-p", patch]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def between(text, start, end):
        return textwrap.dedent(text.split(start)[1].split(end)[0]).splitlines()

    ours = Schematic.model_validate({"overlay": {"image": "i", "name": "n", "options": options}})
    theirs = between(printed, "extraConfig:\n", "\ncluster:")
    assert between(ours.text(), "options:\n", "\ncustomization:") == theirs


def test_a_value_whose_spelling_is_uncertain_is_refused_rather_than_guessed():
    with pytest.raises(ValidationError, match="set schematicID"):
        Schematic.model_validate({"customization": {"extraKernelArgs": ["a\tb"]}})


def test_the_disk_and_the_installer_name_one_version_and_schematic():
    talos = TalosImage(version="1.13.6", arch="arm64").at("https://factory.invalid:8443/")
    assert talos.installer == f"factory.invalid:8443/openstack-installer/{PLAIN}:v1.13.6"
    file = "openstack-arm64.raw.xz"
    assert talos.disk_url == f"https://factory.invalid:8443/image/{PLAIN}/v1.13.6/{file}"
