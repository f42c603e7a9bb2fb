import pytest

from nodesmith.api.clusterapi import MACHINE
from nodesmith.api.kinds import NODE_POOL
from nodesmith.explain.limited_reader import ForgivingReader
from nodesmith.store.protocol import Forbidden, Unavailable


@pytest.mark.parametrize(
    ("kind", "code", "forgiven"),
    [(MACHINE, 500, True), (MACHINE, 429, False), (MACHINE, 0, False), (NODE_POOL, 500, False)],
)
def test_only_a_server_error_on_another_projects_kind_is_blamed_on_that_kind(kind, code, forgiven):
    reader = ForgivingReader(None, "nodesmith-system", home="default")
    with pytest.raises(Forbidden if forgiven else Unavailable), reader.noting(kind, None):
        raise Unavailable("it failed", code=code)
    assert bool(reader.failures) == forgiven
