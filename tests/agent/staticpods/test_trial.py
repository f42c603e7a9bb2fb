from nodesmith.agent.staticpods import trial
from nodesmith.agent.staticpods.delivery import is_loaded
from nodesmith.agent.staticpods.trial import Seen
from nodesmith.api.conditions import State
from nodesmith.api.staticpods import StaticPod, StaticPodReport
from tests.harness import resource

OLD, NEW = {"version": "old"}, {"version": "new"}
READY = StaticPodReport(name="x", phase="Running", ready="True")
REFUSED = Seen(started=True, problem="connection refused")


def pod(name="kube-apiserver", *, manifest=NEW, component=True, batch="b", size=1, **status):
    spec = {"manifest": manifest, "nodename": "n", "delivery": "URL", "revision": "r"}
    spec |= {"batch": batch, "batchSize": size, "deadline": 60.0, "component": component}
    return StaticPod.parse(
        resource("StaticPod", name, spec, status={"since": 1000, "started": 1000, **status})
    )


def judge(subject, seen, after):
    return trial.judge(subject, subject.status, seen, 1000 + after)


def test_a_component_becomes_the_last_good_one_by_its_probe_alone():
    outcome = judge(pod(lastGood=OLD), Seen(steady_for=10), 20)
    assert outcome.status.last_good == NEW
    assert outcome.state is State.WAITING, "Ready also takes the kubelet's word"
    assert judge(pod(lastGood=OLD), Seen(READY, steady_for=10), 20).state is State.READY


def test_a_moment_of_health_proves_nothing():
    outcome = judge(pod(lastGood=OLD), Seen(READY, steady_for=2), 20)
    assert (outcome.state, outcome.status.last_good) == (State.WAITING, OLD)


def test_a_component_is_rolled_back_at_the_deadline_and_not_before():
    assert judge(pod(lastGood=OLD), REFUSED, 59).status.rejection is None
    outcome = judge(pod(lastGood=OLD), REFUSED, 60)
    assert outcome.state is State.STALLED
    assert "connection refused" in outcome.status.rejection.message


def test_the_time_that_the_old_version_takes_to_end_is_not_counted():
    unstarted, absent = pod(lastGood=OLD, started=None), Seen(problem="not started")
    assert judge(unstarted, REFUSED, 70).status.started == 1070
    assert judge(unstarted, REFUSED, 70).status.rejection is None
    assert judge(unstarted, absent, 119).status.rejection is None
    assert judge(unstarted, absent, 120).status.rejection


def test_with_nothing_to_go_back_to_a_component_stays():
    for subject in (pod(), pod(lastGood=NEW)):
        outcome = judge(subject, REFUSED, 600)
        assert (outcome.state, outcome.status.rejection) == (State.STALLED, None)


def test_a_later_outage_is_reported_but_undoes_nothing():
    outcome = judge(pod(lastGood=NEW, proven=True), Seen(READY, problem="refused"), 9000)
    assert (outcome.state, outcome.status.rejection) == (State.WAITING, None)


def test_a_crashing_pod_stalls_at_once_but_a_component_only_after_its_deadline():
    crashing = Seen(StaticPodReport(name="x", ready="False", failing=True, message="it crashes"))
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": "1970-01-01T01:00:00Z"}
    component = pod(proven=True, conditions=[unready])
    assert judge(pod("web", component=False), crashing, 1).state is State.STALLED
    assert judge(component, crashing, 2659).state is State.WAITING
    assert judge(component, crashing, 2660).state is State.STALLED


def test_a_rollback_lasts_until_some_pod_is_edited():
    rejection = {"batch": "b", "message": "no"}
    assert trial.rejection(pod(rejection=rejection))
    assert trial.rejection(pod(batch="c", rejection=rejection)) is None


def test_a_pod_that_the_kubelet_does_not_take_is_withdrawn_only_if_the_kubelet_answers():
    subject = pod("web", component=False)
    assert judge(subject, Seen(listing_for=5), 600).state is State.WAITING
    assert judge(subject, Seen(listing_for=60), 600).message.startswith("withdrawn")


def test_components_change_in_order_except_on_a_first_boot():
    server = pod(lastGood=OLD)
    unchanged = pod("kube-controller-manager", lastGood=NEW)
    scheduler = pod("kube-scheduler", lastGood=OLD)
    everyone = [server, unchanged, scheduler]
    assert [trial.blocker(one, everyone) for one in everyone] == [None, None, "kube-apiserver"]
    assert trial.blocker(scheduler, [pod(lastGood=NEW), unchanged]) is None
    assert trial.blocker(scheduler, [pod(lastGood=NEW, batch="earlier")]) == "kube-apiserver"
    assert trial.blocker(pod("kube-scheduler"), everyone) is None


def test_part_of_a_first_batch_is_never_served():
    decided, fresh = pod(size=2, observedGeneration=1), pod("etcd", size=2)
    assert not is_loaded([decided])
    assert not is_loaded([decided, fresh])
    assert is_loaded([decided, decided])
