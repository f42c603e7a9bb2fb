"""The lines of YAML that would close the gaps that a trace found."""

import re
from collections import defaultdict
from dataclasses import dataclass

from nodesmith.api.kinds import API_VERSION, IMAGE_CATALOG, Json
from nodesmith.explain.trace import Row, Trace

_ONLY_A_REGISTRY = "if only image pulls need it, trust.registries does that with no restart"


@dataclass(frozen=True)
class Advice:
    action: str
    lines: Json


def advise(trace: Trace) -> list[Advice]:
    gaps: dict[str, list[Row]] = defaultdict(list)
    for row in () if trace.probe.obstacle else trace.gaps:
        gaps[row.user.namespace].append(row)
    return [step for namespace, rows in gaps.items() for step in _advise_in(trace, namespace, rows)]


def _advise_in(trace: Trace, namespace: str, rows: list[Row]) -> list[Advice]:
    endpoint = str(trace.probe.endpoint).removesuffix(":443")
    slug = re.sub("[^a-z0-9]+", "-", endpoint)[:50].strip("-")
    bundle = next((key.name for key in trace.usable if key.namespace == namespace), None)
    if bundle is None and any(pool.namespace == namespace for pool in trace.distrusting):
        return []  # its root may have leaked, so only a new certificate closes the gap
    advice = []
    if bundle is None:
        # What the server sent is no proof of who its CA is, so it is not offered for pasting.
        bundle = f"ca-{slug}"
        issuer = trace.probe.issuer or "the endpoint's CA"
        action = f"Get the certificate of {issuer} from its owner, as ca.pem, and add"
        spec: Json = {"sources": [{"file": "ca.pem"}]}
        advice.append(Advice(action, _manifest("TrustBundle", namespace, bundle, spec)))
    advice += [_for_import(row, bundle) for row in rows if row.path == "import"]
    for path, trust, action in (
        ("registry", {"registries": {endpoint: bundle}}, "Add"),
        ("system", {"system": [bundle]}, f"Add this for every program ({_ONLY_A_REGISTRY})"),
    ):
        if pools := list(dict.fromkeys(row.user.name for row in rows if row.path == path)):
            spec = {"pools": pools, "trust": trust}
            layer = _manifest("MachineConfig", namespace, f"900-{path}-{slug}", spec)
            advice.append(Advice(action, layer))
    return advice


def _for_import(row: Row, bundle: str) -> Advice:
    spec: Json = {"trustBundle": bundle}
    if row.user.kind == IMAGE_CATALOG:
        spec = {"images": [{"name": image, **spec} for image in row.images]}
    for field in reversed(row.spec_path):
        spec = {field: spec}
    return Advice(f"Set, in {row.user} of namespace {row.user.namespace}", {"spec": spec})


def _manifest(kind: str, namespace: str, name: str, spec: Json) -> Json:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
