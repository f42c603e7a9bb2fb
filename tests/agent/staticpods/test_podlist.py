import json

import pytest

from nodesmith.agent.staticpods.podlist import static_pods, version_of


def listed(name, source, status=None, **metadata):
    annotations = {"kubernetes.io/config.source": source} if source else {}
    return {
        "metadata": {"name": name, "namespace": "default", "annotations": annotations, **metadata},
        "spec": {"containers": [{"name": "main", "image": "app:1", "imagePullPolicy": "Always"}]},
        "status": status or {"phase": "Pending"},
    }


def parse(*pods):
    return static_pods(json.dumps({"kind": "PodList", "items": list(pods) or None}).encode())


def test_only_the_source_makes_a_pod_static_never_the_lack_of_an_owner():
    owned = listed("mirror", "api", ownerReferences=[{"kind": "Node", "name": "n"}])
    pods = [
        listed("a", "file"),
        listed("bare", "api"),
        listed("odd", None),
        owned,
        listed("b", "http"),
    ]
    assert [report.name for report in parse(*pods)] == ["default/a", "default/b"]
    assert parse() == []


def test_another_tools_pod_has_the_version_of_its_manifest():
    (report,) = parse(listed("a", "file"))
    assert report.hash == version_of({}, [{"name": "main", "image": "app:1", "args": []}])
    assert report.hash != version_of({}, [{"name": "main", "image": "app:2"}])


def test_a_crashing_container_is_explained_by_its_state_and_last_error():
    container = {
        "name": "main",
        "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 40s"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "Error: bad \x1b[2Jflag\nUsage:\n"}},
    }
    (report,) = parse(listed("a", "http", {"phase": "Running", "containerStatuses": [container]}))
    assert (report.ready, report.restarts, report.failing) == ("False", 3, True)
    assert report.message == (
        "container main is waiting (CrashLoopBackOff), and last exited with code 1: "
        "Error: bad \\x1b[2Jflag"
    )


def test_a_container_that_is_being_created_is_not_failing():
    container = {"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}
    (report,) = parse(listed("a", "http", {"phase": "Pending", "containerStatuses": [container]}))
    assert not report.failing


@pytest.mark.parametrize(
    "state", [{"waiting": "a"}, {"waiting": {"message": 1}}, {"terminated": {"message": []}}]
)
def test_a_reply_of_another_shape_is_a_value_error(state):
    with pytest.raises(ValueError):
        parse(listed("a", "file", {"containerStatuses": [{"state": state}]}))
