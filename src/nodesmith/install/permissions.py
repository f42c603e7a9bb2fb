"""The operator's RBAC rules: what its controllers declare, and the few calls that they cannot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nodesmith.api.kinds import CLAIM, GROUP, NODE, OPERATOR, Json
from nodesmith.install.objects import rule
from nodesmith.runtime.cache import as_watch
from nodesmith.runtime.controller import Controller

READ = ("get", "list", "watch")
WRITE = ("create", "patch", "delete")
_VERBS = (*READ, "create", "update", "patch", "delete")
# Cordoned and grown, but never made or removed.
_ONLY_PATCHED = (NODE, CLAIM)


class Need(NamedTuple):
    group: str
    resource: str
    verbs: Sequence[str]
    local: bool = False  # only in the install namespace
    name: str = ""


_UNDECLARED = (
    Need("", "events", ["create"]),
    Need("coordination.k8s.io", "leases", ["get", "create", "patch"], local=True, name=OPERATOR),
    # Agents' heartbeats, and drains.
    Need("coordination.k8s.io", "leases", ["get", "list"], local=True),
    Need("", "pods", ["list"]),
    Need("", "pods/eviction", ["create"]),
    # CDI checks this on a clone across namespaces, and one can grant only what one holds.
    Need("cdi.kubevirt.io", "datavolumes/source", ["create"]),
)


def operator_rules(controllers: Sequence[Controller[Any]], *, local: bool) -> list[Json]:
    """The rules for the install namespace alone, or those for the whole cluster."""
    needs = [*_UNDECLARED, *(need for controller in controllers for need in _needs(controller))]
    verbs: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for need in needs:
        if need.local == local:
            verbs[need.group, need.name, need.resource].update(need.verbs)
    resources: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, name, resource), allowed in sorted(verbs.items()):
        resources[group, name, tuple(verb for verb in _VERBS if verb in allowed)].append(resource)
    return [
        rule(group, plurals, allowed, [name] if name else [])
        for (group, name, allowed), plurals in resources.items()
    ]


def _needs(controller: Controller[Any]) -> Iterator[Need]:
    for source in controller.sources:
        selection = as_watch(source)
        # No other single namespace is known before the operator runs.
        kind, local = selection.kind, bool(selection.namespace)
        yield Need(kind.group, kind.plural, READ, local)
        if source in controller.outputs:
            yield Need(
                kind.group, kind.plural, ["patch"] if kind in _ONLY_PATCHED else WRITE, local
            )
        if kind == controller.subject.KIND and kind.group == GROUP:
            yield Need(GROUP, kind.plural, ["patch"], local)  # its finalizer
            if controller.writes_status:
                yield Need(GROUP, f"{kind.plural}/status", ["patch"], local)
