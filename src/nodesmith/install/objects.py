"""The pieces that install manifests are made of."""

from collections.abc import Iterable

from nodesmith.api.kinds import Json, component_labels
from nodesmith.install.settings import InstallSettings

RBAC = "rbac.authorization.k8s.io"
# A pod asks where it is, since kustomize and Flux move objects without rewriting their arguments.
OWN_NAMESPACE = {
    "name": "NODESMITH_POD_NAMESPACE",
    "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}},
}
IN_OWN_NAMESPACE = f"--install-namespace=$({OWN_NAMESPACE['name']})"


def metadata(name: str, settings: InstallSettings | None, *, component: str = "operator") -> Json:
    """Makes an object's metadata, which without `settings` is cluster-scoped."""
    scope = {"namespace": settings.namespace} if settings else {}
    return {"name": name, **scope, "labels": component_labels(component)}


def rule(
    group: str, resources: Iterable[str], verbs: Iterable[str], names: Iterable[str] = ()
) -> Json:
    named = {"resourceNames": [*names]} if names else {}
    return {"apiGroups": [group], "resources": [*resources], **named, "verbs": [*verbs]}


def service_account(name: str, settings: InstallSettings, *, component: str = "operator") -> Json:
    head = metadata(name, settings, component=component)
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": head}


def role(head: Json, rules: list[Json]) -> Json:
    """A Role if `head`, its metadata, has a namespace, and else a ClusterRole."""
    kind = "Role" if "namespace" in head else "ClusterRole"
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": head, "rules": rules}


def binding(granted: Json, *subjects: Json) -> Json:
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": f"{granted['kind']}Binding",
        "metadata": granted["metadata"],
        "roleRef": {"apiGroup": RBAC, "kind": granted["kind"], "name": granted["metadata"]["name"]},
        "subjects": [*subjects],
    }
