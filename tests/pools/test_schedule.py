from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from nodesmith.api.reasons import Fault, Reason
from nodesmith.pools.rollout.members import IN_FLIGHT, Member, Members, MemberState
from nodesmith.pools.rollout.schedule import Goal, Step, next_step


def host(name, state=MemberState.AVAILABLE, on="old", desired=None, since=1e9):
    return Member(name, state, reported="old", desired=desired or on, target=on, since=since)


def step(*hosts, budget=1, paused=False, now=0.0, revision="new"):
    members = Members()
    for member in hosts:
        members.put(member)
    return next_step(members, Goal(revision, budget, deadline=900, paused=paused), now)


def test_hosts_go_in_name_order_up_to_the_budget():
    assert step(host("c"), host("a"), host("b"), budget=2).admit == ("a", "b")


def test_every_kind_of_unavailable_host_spends_the_budget():
    for state in set(MemberState) - {MemberState.AVAILABLE, MemberState.FAILED}:
        assert step(host("a", state, on="new"), host("b"), host("c"), budget=2).admit == ("b",)


def test_the_first_failure_halts_a_rollout_that_has_budget_left():
    assert step(host("a", MemberState.FAILED, on="new"), host("b"), budget=5) == Step()


def test_a_failure_calls_back_the_hosts_that_are_still_being_drained():
    draining = host("b", MemberState.CHANGING, on="new", desired="old")
    assert step(host("a", MemberState.FAILED, on="new"), draining, budget=2) == Step(
        withdraw=("b",)
    )


def test_a_fix_goes_to_the_failed_host_before_any_healthy_one():
    assert step(host("a"), host("z", MemberState.FAILED, on="bad")).admit == ("z",)


def test_a_fix_goes_to_the_host_that_a_rollout_broke_before_one_that_broke_by_itself():
    hosts = Member("a", MemberState.FAILED), host("z", MemberState.FAILED, on="bad", since=100)
    assert step(*hosts).admit == ("z",)


def test_a_control_plane_that_waits_for_etcd_makes_room_for_no_worker():
    unsafe = Fault(Reason.ETCD_UNSAFE, "a member lags", waiting=True)
    waiting = replace(host("cp-1", MemberState.HELD, on="new"), fault=unsafe, in_etcd=True)
    worker = host("a-worker", MemberState.FAILED)
    sick = replace(host("cp-2", MemberState.UNREADY), in_etcd=True)
    assert step(waiting, worker).admit == ()
    assert step(waiting, worker, sick).admit == ("cp-2",)
    assert step(waiting, worker, sick, budget=2).admit == ("a-worker", "cp-2")
    assert step(waiting, host("w", MemberState.CHANGING, on="new"), sick).admit == ()


def test_a_revert_touches_only_the_failed_host():
    hosts = host("a", MemberState.FAILED, on="bad"), host("b")
    assert step(*hosts, budget=2, revision="old").admit == ("a",)


def test_broken_hosts_try_a_new_revision_no_faster_than_the_budget():
    assert step(*(host(name, MemberState.UNREADY) for name in "abc")).admit == ("a",)


def test_a_silent_host_is_given_nothing():
    assert step(host("a", MemberState.SILENT), host("b"), budget=2).admit == ("b",)


def test_a_host_on_its_way_to_an_older_goal_turns_to_the_new_one():
    assert step(host("a"), host("b", MemberState.HELD, on="mid")).admit == ("b",)


def test_a_pause_admits_nobody_and_ends_drains():
    draining = host("a", MemberState.HELD, on="new", desired="old")
    assert step(draining, host("b"), budget=2, paused=True) == Step(withdraw=("a",))


def test_a_host_past_its_deadline_halts_the_rollout():
    hosts = host("a", MemberState.CHANGING, on="new", since=100), host("b")
    assert step(*hosts, budget=2, now=999).admit == ("b",)
    assert step(*hosts, budget=2, now=1000) == Step()


members = st.builds(
    host,
    name=st.sampled_from("abcdefgh"),
    state=st.sampled_from(MemberState),
    on=st.sampled_from(["old", "mid", "new"]),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(members, max_size=20), st.integers(1, 4))
def test_no_step_takes_a_pool_over_its_budget(reports, budget):
    hosts = {member.name: member for member in reports}
    admitted = set(step(*reports, budget=budget).admit)

    unavailable = {name for name, h in hosts.items() if h.state is not MemberState.AVAILABLE}
    changing = {name for name, h in hosts.items() if h.state in IN_FLIGHT}
    assert len(unavailable | admitted) <= max(budget, len(unavailable))
    assert len(changing | admitted) <= max(budget, len(changing))
