"""Finds the new objects that an API server would refuse for want of their namespace."""

from nodesmith.api.hints import hint
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.limited_reader import lacks_namespace
from nodesmith.explain.plan.result import Plan, Remark
from nodesmith.store.protocol import Store


async def check_namespaces(cluster: Store, plan: Plan, install_namespace: str) -> None:
    new = [change.key for change in plan.objects if change.action == "create"]
    # Installing nodesmith makes its own namespace.
    to_come = set() if plan.installed else {install_namespace}
    for name in sorted({key.namespace for key in new} - to_come):
        if await lacks_namespace(cluster, name):
            fix = hint("check -n, or make it with {}", "kubectl", "create", "namespace", name)
            fault = Fault(Reason.NOT_FOUND, f"the cluster has no namespace {name}", fix)
            plan.blocks += (Remark(key, fault) for key in new if key.namespace == name)
