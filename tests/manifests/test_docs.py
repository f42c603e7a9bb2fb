import re
from pathlib import Path

import pytest

from nodesmith.manifests.read import read_manifests
from tests.lab.pki import make_ca

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["private-ca.md", "ca-rotation.md"])
def test_the_manifests_in_the_manual_are_valid(page, tmp_path):
    blocks = re.findall(r"```yaml\n(apiVersion: nodesmith.*?)```", (DOCS / page).read_text(), re.S)
    assert blocks
    for block in blocks:
        for name in re.findall(r"file: ([-\w]+\.pem)", block):
            (tmp_path / name).write_text(make_ca().pem)
        (tmp_path / "example.yaml").write_text(block)
        objects = read_manifests([tmp_path / "example.yaml"], namespace=None).objects
        assert len(objects) == len(re.findall("^kind:", block, re.M))
