"""Reads from a Lease whether its holder still works, by the API server's clock alone."""

from dataclasses import dataclass
from typing import Self

from nodesmith.api.hints import hint
from nodesmith.api.kinds import GROUP, OPERATOR, Json, Key, component_labels, label_selector
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_age, parse_time
from nodesmith.formats.terminal import one_line

HINDRANCE = f"{GROUP}/hindrance"  # the holder's name, and then what it may not do
RESTORE_RIGHTS = "install it again with the same options, which restores its permissions"
_LABELS = label_selector(component_labels("operator"))
_ROUNDING = 2.0  # the server gives both of its times in whole seconds


@dataclass(frozen=True)
class Renewal:
    key: Key
    holder: str  # empty once the Lease was given up
    moment: float
    duration: float
    hindrance: str

    @classmethod
    def of(cls, lease: Json) -> Self:
        """Prefers the time that the server noted, as `renewTime` is by the holder's clock."""
        metadata, spec = lease["metadata"], lease.get("spec") or {}
        noted = [
            entry["time"]
            for entry in metadata.get("managedFields", ())
            if "time" in entry and "f:renewTime" in entry.get("fieldsV1", {}).get("f:spec", ())
        ]
        moment = parse_time(
            max(noted, default=spec.get("renewTime") or metadata["creationTimestamp"])
        )
        holder, duration = spec.get("holderIdentity") or "", spec.get("leaseDurationSeconds", 0)
        # An older release that takes the Lease over leaves its predecessor's note in place.
        note = metadata.get("annotations", {}).get(HINDRANCE, "")
        hindrance = note if note.startswith(f"{holder} ") else ""
        return cls(Key.of(lease), holder, moment, duration, hindrance)

    def is_held(self, now: float) -> bool:
        """A leader that could not renew for two thirds of the duration has stopped its work."""
        is_recent = now - self.moment <= self.duration * 2 / 3 + _ROUNDING
        return bool(self.holder) and is_recent and not self.hindrance

    @property
    def handed_over_by(self) -> float:
        """The time by which a standby, if there is one, has taken the Lease."""
        if self.hindrance:  # a standby has the same rights, so there is nothing to wait for
            return 0.0
        return self.moment + self.duration * (9 / 7 if self.holder else 3 / 7) + _ROUNDING


def silent_operator(namespace: str, renewal: Renewal | None, now: float) -> Fault:
    if renewal and renewal.hindrance and now - renewal.moment < renewal.duration:
        seen = f"the operator cannot keep status true: {one_line(renewal.hindrance)}"
        return Fault(Reason.OPERATOR_SILENT, seen, RESTORE_RIGHTS)
    if renewal is None:
        seen = f"there is no lease/{OPERATOR}, so any status may be out of date"
    else:
        who = renewal.holder or "the last one shut down, and"
        seen = f"{who} last reported {format_age(now - renewal.moment)} ago"
    namespace = renewal.key.namespace if renewal else namespace
    # The Deployment tells of neither a failed pull nor why a pod was refused.
    parts = "replicasets,pods"
    fix = hint("start it, or see {}", "kubectl", "describe", parts, "-l", _LABELS, "-n", namespace)
    return Fault(Reason.OPERATOR_SILENT, f"no operator is running: {seen}", fix)
