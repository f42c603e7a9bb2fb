import pytest

from nodesmith.agent.applier import Applier
from nodesmith.agent.root import Root


@pytest.fixture
def root(tmp_path):
    directory = tmp_path / "root"
    directory.mkdir()
    return directory


@pytest.fixture
def applier(root):
    return Applier(Root(root))
