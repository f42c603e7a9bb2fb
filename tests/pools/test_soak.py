"""Canaries, holds, late joiners and history, as pure functions."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodesmith.api.history import KeptRevision, RolloutStatus, Soak, TalosTemplates, undo_target
from nodesmith.api.kinds import HOST, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rollout import Rollout
from nodesmith.formats.duration import format_time
from nodesmith.pools.rollout.history import history_limit, name_in, record
from nodesmith.pools.rollout.members import IN_FLIGHT, Member, Members, MemberState
from nodesmith.pools.rollout.schedule import Goal, Hold, Step, next_step
from nodesmith.pools.rollout.soak import canary_count, watch_canaries
from nodesmith.pools.rollout.status import PoolState, failure, pool_outcome

AVAILABLE, CHANGING, HELD, FAILED, UNREADY, SILENT = MemberState
GOAL = Goal("new", budget=5, deadline=900, good="old")
HOLD = Hold(Fault(Reason.WAITING_FOR_WINDOW, "it opens at two", waiting=True), until=7200)
FRESH = Soak(revision="new")


def host(name, state=AVAILABLE, on="old", reason=Reason.APPLY_FAILED, **fields):
    fault = Fault(reason, "it is ill", "cure it", subject=Key(HOST, "default", name))
    fault = None if state is AVAILABLE else fault.but(waiting=state is not FAILED)
    return replace(Member(name, state, on, on, on, fault=fault), **fields)


def joiner(name, **fields):
    return replace(host(name, on="", joining=True), **fields)


def step(*hosts, now=0, **goal):
    return next_step(Members(*hosts), replace(GOAL, **goal), now)


def state(*hosts, **fields):
    members = Members(*hosts)
    return PoolState("so far", members.progress("new", len(hosts)), members, **fields)


def watch(*hosts, last=FRESH, now=0, canaries=1, seconds=600, **fields):
    goal = replace(GOAL, canaries=canaries)
    return watch_canaries(state(*hosts, **fields), goal, seconds, last, now)


@pytest.mark.parametrize(
    ("rollout", "count"),
    [
        ({}, 0),
        ({"soak": "1m"}, 1),
        ({"canary": 3}, 3),
        ({"canary": "1%"}, 1),
        ({"canary": "25%"}, 3),
    ],
)
def test_a_percentage_of_canaries_rounds_up_and_a_soak_alone_takes_one(rollout, count):
    assert canary_count(Rollout(**rollout), 10) == count


def test_only_the_canaries_go_and_they_keep_to_the_budget():
    hosts = [host(name) for name in "abcd"]
    assert step(*hosts, canaries=2).admit == ("a", "b")
    assert step(*hosts, canaries=2, budget=1).admit == ("a",)
    assert step(host("z", on="new"), *hosts, canaries=2).admit == ("a",)


def test_a_host_that_the_change_leaves_alone_is_no_canary():
    hosts = host("a", on="new", unchanged=True), host("b"), host("c")
    assert step(*hosts, canaries=1).admit == ("b",)
    assert watch(*hosts)[1].since is None


def test_a_soak_starts_once_every_canary_is_healthy_and_never_ends_early():
    assert watch(host("a", on="new"), host("b", CHANGING, "new"), canaries=2)[1] == FRESH
    hosts = host("a", on="new"), host("b")
    goal, soak = watch(*hosts, now=99.5)
    assert (goal.canaries, goal.soak_ends, soak.since) == (1, 700, format_time(100))
    assert watch(*hosts, last=soak, now=699.9) == (goal, soak)
    goal, soak = watch(*hosts, last=soak, now=700)
    assert (goal.canaries, soak.passed) == (0, True)


@pytest.mark.parametrize("ill", [UNREADY, SILENT])
def test_a_relapse_starts_the_soak_again_and_fails_at_the_deadline(ill):
    _, soak = watch(host("a", on="new"), host("b"))
    hosts = host("a", ill, "new"), host("b")
    goal, soak = watch(*hosts, last=soak, now=599)
    assert soak.since is None and watch(*hosts, last=soak, now=900)[1] == soak
    assert "once a canary is healthy, host/a" in pool_outcome(state(*hosts), goal, 600).message
    assert failure(Members(*hosts), goal, 1498) is None
    assert failure(Members(*hosts), goal, 1499).subject.name == "a"
    assert watch(host("a", on="new"), host("b"), last=soak, now=800)[0].soak_ends == 1400


def test_a_relapse_that_no_pass_saw_starts_it_again_too():
    _, soak = watch(host("a", on="new"), host("b"))
    goal, _ = watch(host("a", on="new", healthy_since=500), host("b"), last=soak, now=650)
    assert goal.soak_ends == 1100


def test_a_soak_does_not_end_on_evidence_from_before_a_restart():
    hosts = host("a", on="new"), host("b")
    _, soak = watch(*hosts)
    assert watch(*hosts, last=soak, now=5000, fresh_from=5080)[0].soak_ends == 5080


def test_a_pool_with_no_host_that_could_be_a_canary_says_so():
    hosts = host("a", SILENT, reason=Reason.AGENT_SILENT), host("b", SILENT)
    outcome = pool_outcome(state(*hosts), watch(*hosts)[0], 0)
    assert "no healthy host can be a canary: host/a" in outcome.message


def test_a_revision_that_an_old_agent_cannot_read_asks_for_an_upgrade():
    seen = "spec.config.trust.distrust: Extra inputs are not permitted"
    fault = Fault(Reason.INVALID_CONFIG, seen, subject=Key(HOST, "default", "a"))
    cause = pool_outcome(state(host("a", FAILED, "new", fault=fault)), GOAL, 0).cause
    assert cause.seen == seen and cause.fix.startswith("upgrade its agent")


def test_a_hold_admits_nobody_ends_no_drain_and_shows_once_nothing_changes():
    draining = host("a", HELD, "new", desired="old")
    assert step(draining, host("b"), host("c", FAILED), hold=HOLD) == Step()
    goal = replace(GOAL, hold=HOLD)
    assert pool_outcome(state(draining, host("b")), goal, 0).reason is Reason.APPLY_FAILED
    outcome = pool_outcome(state(host("a", on="new"), host("b")), goal, 0)
    assert (outcome.cause, outcome.status.waiting_until) == (HOLD.fault, format_time(7200))


def test_under_a_hold_only_what_is_broken_or_changing_goes_back():
    hosts = host("a"), host("b", FAILED), host("c", CHANGING)
    assert step(*hosts, hold=HOLD, returning=True).admit == ("c", "b")


@pytest.mark.parametrize(
    ("others", "goal"),
    [
        ([], {"paused": True}),
        ([], {"hold": HOLD}),
        ([host("a", FAILED, "new")], {}),
        ([host("a", CHANGING, "new", since=-900)], {}),
        ([host("a", on="new")], {"canaries": 1}),
        ([host("a", SILENT)], {"budget": 1}),
    ],
    ids=["paused", "held", "failed", "overdue", "soaking", "no budget"],
)
def test_a_late_joiner_gets_the_last_good_revision_whatever_the_pool_waits_for(others, goal):
    assert step(*others, joiner("z"), **goal) == Step(join=("z",))
    assert step(*others, joiner("z"), **goal, good="") == Step()


def test_late_joiners_keep_to_the_budget_and_a_pause_does_not_call_them_back():
    draining = joiner("a", state=CHANGING, target="old")
    assert step(draining, joiner("b"), joiner("c"), budget=2, paused=True) == Step(join=("b",))


@pytest.mark.parametrize(
    ("other", "goal"),
    [
        (host("a"), {"canaries": 1}),
        (host("a", CHANGING, "new"), {"canaries": 1}),
        (host("a", CHANGING, "new"), {"paused": True}),
        (host("a", CHANGING, "new"), {"hold": HOLD}),
    ],
    ids=["canary is admitted", "canary changes", "paused", "held"],
)
def test_a_late_joiner_shares_the_budget_with_a_change_that_moves(other, goal):
    assert step(other, joiner("z"), budget=1, **goal).join == ()
    assert step(other, joiner("z"), budget=2, **goal).join == ("z",)


def test_a_blocked_drain_holds_no_late_joiner_up():
    blocked = host("a", HELD, "new", Reason.DRAIN_BLOCKED)
    assert step(blocked, joiner("z"), budget=1, canaries=1).join == ("z",)


@pytest.mark.parametrize("reason", [Reason.NODE_NOT_READY, Reason.AGENT_SILENT])
@pytest.mark.parametrize("way", ["forward", "back"])
def test_a_host_that_may_be_rebooting_keeps_its_share_until_its_deadline(way, reason):
    good, new = "rendered-workers-1", "rendered-workers-2"
    had, gets = (good, new) if way == "forward" else (new, good)
    hosts = host("a", HELD, gets, reason, reported=had, since=0), joiner("z")
    goal = {"revision": gets, "good": good}
    assert step(*hosts, budget=1, now=899, **goal) == Step()
    assert step(*hosts, budget=1, now=900, **goal) == Step(join=("z",))
    assert "z" in (both := step(*hosts, budget=2, canaries=1, **goal)).admit + both.join


@pytest.mark.parametrize("had", ["", "rendered-other-1"])
def test_a_late_joiner_that_is_stuck_holds_the_next_one_up(had):
    good = "rendered-workers-1"
    stuck = host("a", HELD, good, Reason.NODE_NOT_READY, reported=had, since=-900)
    assert step(stuck, joiner("z"), budget=1, paused=True, good=good) == Step()


def test_hosts_that_missed_a_withdrawal_get_it_within_the_budget_unless_the_pool_has_stopped():
    missed = [host(name, on="older", trusting=True) for name in "yz"]
    assert step(host("a"), *missed, budget=1, hold=HOLD) == Step(join=("y",))
    assert step(host("a", SILENT), *missed, budget=1, hold=HOLD) == Step()
    assert step(host("a"), *missed, hold=HOLD, paused=True) == Step()
    assert step(host("a", FAILED, "new"), *missed, hold=HOLD) == Step()


def test_a_new_host_takes_its_turn_in_a_rollout_that_moves():
    assert step(host("a"), joiner("z"), budget=1) == Step(admit=("a",))


@pytest.mark.parametrize(
    "ill",
    [
        host("a", FAILED, "new", Reason.DRIFTED),
        host("a", HELD, "new", Reason.DRAIN_BLOCKED, since=-900),
        host("a", FAILED, "new", unchanged=True),
        host("a", FAILED, "old"),
    ],
)
def test_a_fault_that_the_revision_did_not_bring_is_no_reason_to_go_back(ill):
    assert failure(Members(ill), GOAL, 0) is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from("abcdefgh"),
        st.tuples(st.sampled_from(MemberState), st.sampled_from(["", "old", "new"])),
    ),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_no_step_exceeds_the_canaries_or_sends_a_host_two_ways(hosts, budget, canaries):
    members = Members(*(host(n, *how, joining=not how[1]) for n, how in hosts.items()))
    chosen = next_step(members, replace(GOAL, budget=budget, canaries=canaries), 0)
    before = members.count(on="new")
    assert before + len(chosen.admit) <= max(canaries, before)
    assert set(chosen.admit).isdisjoint(chosen.join)
    assert len(chosen.join) <= max(budget - members.count(*IN_FLIGHT, on="old"), 0)


def history(*events, **rollout):
    status = RolloutStatus()
    for now, (name, result) in enumerate(events):
        entry = name_in(status.history, KeptRevision(revision=name))
        status = record(status, entry, result, Rollout(**rollout), now)
    return status


def test_history_keeps_its_limit_and_always_the_last_good_and_the_pinned_revision():
    events = ("a", "Good"), ("b", "Good"), ("c", "Failed"), ("d", "RollingOut"), ("e", "RollingOut")
    kept = history(*events, history_limit=1, pin="a").history
    assert [(one.revision, one.result) for one in kept] == [
        ("e", "RollingOut"),
        ("d", "Superseded"),
        ("b", "Good"),
        ("a", "Good"),
    ]
    assert undo_target(history(*events, history_limit=9)).revision == "b"


def test_recording_the_same_news_again_changes_nothing():
    assert history(("a", "Good"), ("a", "Good"), ("a", "RollingOut")) == history(("a", "Good"))


def test_only_a_pool_that_steers_its_rollouts_keeps_history_unasked():
    limits = [{}, {"paused": True}, {"canary": 1}, {"canary": 1, "history_limit": 0}]
    assert [history_limit(Rollout(**fields)) for fields in limits] == [0, 0, 5, 0]


def test_other_templates_with_the_same_config_get_a_name_of_their_own():
    def entry(vm):
        names = {"config_template": "c", "kubernetes_version": "v1", "node_revision": "n"}
        return KeptRevision(revision="r", talos=TalosTemplates(machine_template=vm, **names))

    second = name_in([entry("small")], entry("large"))
    assert second.revision != "r" and second.config == "r"
    assert name_in([second], entry("large")) == second
