"""Sets a revision's node labels, and puts back what they replaced once they leave it."""

import json
from collections.abc import Mapping

from nodesmith.api.kinds import Json
from nodesmith.api.rollout import ORIGINAL_LABELS
from nodesmith.formats.digest import canonical_json
from nodesmith.pools.hosts.nodes import Node


def label_patch(node: Node, wanted: Mapping[str, str]) -> Json:
    """A merge patch, which changes nothing where the labels are already as wanted."""
    originals = _originals(node)
    if not (originals or wanted or ORIGINAL_LABELS in node.metadata.annotations):
        return {}
    kept = {key: originals.get(key, node.metadata.labels.get(key)) for key in wanted}
    return {
        "metadata": {
            "resourceVersion": node.metadata.resource_version,
            "labels": {**originals, **wanted},
            "annotations": {ORIGINAL_LABELS: canonical_json(kept) if kept else None},
        }
    }


def _originals(node: Node) -> dict[str, str | None]:
    """Each label that a revision has set, with the value it had before; None where it had none."""
    try:
        recorded = json.loads(node.metadata.annotations.get(ORIGINAL_LABELS, "{}"))
    except (ValueError, RecursionError):
        return {}
    if not isinstance(recorded, dict):
        return {}
    # A kubelet may edit its Node's annotations. It must not get a reserved label set that way.
    return {
        key: value if isinstance(value, str) and not _is_reserved(key) else None
        for key, value in recorded.items()
        if key in node.metadata.labels
    }


def _is_reserved(label: str) -> bool:
    domain = "." + label.partition("/")[0]
    return "/" in label and domain.endswith((".kubernetes.io", ".k8s.io"))
