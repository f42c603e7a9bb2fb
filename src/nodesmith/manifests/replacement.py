"""Tells whether what `apply` stored has since been overwritten by someone else."""

from nodesmith.api.kinds import HOST, PRUNE_LABELS, Json, Key, Kind
from nodesmith.api.reasons import Fault, Reason


def as_declared(declared: Json, stored: Json) -> Json:
    """Cuts the stored object down to the parts that the manifest is responsible for."""
    labels = declared["metadata"].get("labels") or {}
    # The same manifest may be applied from another path.
    parts = {"labels": {name: labels[name] for name in labels if name not in PRUNE_LABELS}}
    for name in ("spec", "data", "binaryData"):
        parts[name] = stored.get(name) or {}
    if Kind.of(stored) == HOST:  # the rollout writes the rest of its spec
        ours = declared.get("spec", {})
        parts["spec"] = {name: value for name, value in parts["spec"].items() if name in ours}
    return parts


def replacement(parts: Json, live: Json) -> Fault | None:
    """Gives a fault if the live object no longer has the parts from `as_declared`."""
    now = {**live, "labels": live["metadata"].get("labels")}
    kept = all(values.items() <= (now.get(name) or {}).items() for name, values in parts.items())
    grew = Key.of(live).kind != HOST and (live.get("spec") or {}).keys() - parts["spec"].keys()
    if kept and not grew:
        return None
    return Fault(
        Reason.SPEC_REPLACED,
        "its spec was replaced by another writer after this apply stored it",
        "find out who else applies it, then apply again",
    )
