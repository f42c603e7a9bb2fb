import pytest

from nodesmith.api.host import HostStatus
from nodesmith.api.reasons import Reason
from nodesmith.pools.inplace.member import member_of
from nodesmith.pools.rollout.members import MemberState
from nodesmith.runtime.outcome import ready
from nodesmith.runtime.status import next_status
from tests.harness import resource


@pytest.mark.parametrize(
    ("revision", "reason", "state"),
    [
        ("rendered-a", Reason.DELIVERED, MemberState.AVAILABLE),
        ("rendered-a", Reason.UNASSIGNED, MemberState.SILENT),
        (None, Reason.UNASSIGNED, MemberState.AVAILABLE),
    ],
)
def test_a_host_that_a_pool_takes_back_counts_only_once_it_is_read_again(revision, reason, state):
    host = resource("Host", "a", {"desiredRevision": revision})
    host["metadata"]["generation"] = 1
    host["status"] = next_status(host, ready(reason, "", HostStatus(revision=revision)), {}, 0)

    assert member_of(host).state is state
