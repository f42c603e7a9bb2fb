"""RBAC follows from the controllers, so this pins what it must never come to include."""

from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.install.permissions import operator_rules
from nodesmith.processes.operator import declared_controllers
from tests.lab.operator import Operator, install

RBAC = "rbac.authorization.k8s.io"


def test_no_rule_has_a_wildcard_or_a_verb_that_escalates():
    controllers = declared_controllers(INSTALL_NAMESPACE)
    for local in (True, False):
        rules = operator_rules(controllers, local=local)
        assert "*" not in str(rules)
        verbs = {verb for rule in rules for verb in rule["verbs"]}
        assert verbs <= {"get", "list", "watch", "create", "patch", "delete"}


def test_the_operator_may_do_its_job_and_no_more(cluster):
    install(cluster)
    may = Operator(cluster).may
    lease = {"namespace": INSTALL_NAMESPACE, "name": "nodesmith-operator"}
    cluster.wait_for(lambda: may("patch", "leases", "coordination.k8s.io", **lease))
    assert may("patch", "nodes")
    assert not may("patch", "leases", "coordination.k8s.io", **lease | {"name": "agent.a"})
    assert not may("patch", "leases", "coordination.k8s.io", **lease | {"namespace": "default"})
    assert not may("create", "pods", subresource="exec")
    assert not may("create", "serviceaccounts", subresource="token")
    for verb, *resource in [
        ("delete", "nodes"),
        ("delete", "persistentvolumeclaims"),
        ("delete", "namespaces"),
        ("create", "pods"),
        ("delete", "pods"),
        ("create", "clusterrolebindings", RBAC),
        ("patch", "customresourcedefinitions", "apiextensions.k8s.io"),
        ("delete", "machines", "cluster.x-k8s.io"),
        ("delete", "disks", "nodesmith.dev"),
        ("create", "machineconfigs", "nodesmith.dev"),
    ]:
        assert not may(verb, *resource), (verb, resource)
