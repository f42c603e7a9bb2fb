"""Reads from a Lease whether its holder still works, by the API server's clock alone."""

from dataclasses import dataclass
from typing import Self

from nodesmith.api.hints import hint
from nodesmith.api.kinds import OPERATOR, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.duration import format_age, parse_time

_ROUNDING = 2.0  # the server gives both of its times in whole seconds


@dataclass(frozen=True)
class Renewal:
    key: Key
    holder: str  # empty once the Lease was given up
    moment: float
    duration: float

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
        return cls(Key.of(lease), holder, moment, duration)

    def is_held(self, now: float) -> bool:
        """A leader that could not renew for two thirds of the duration has stopped its work."""
        return bool(self.holder) and now - self.moment <= self.duration * 2 / 3 + _ROUNDING

    @property
    def handed_over_by(self) -> float:
        """The time by which a standby, if there is one, has taken the Lease."""
        return self.moment + self.duration * (9 / 7 if self.holder else 3 / 7) + _ROUNDING


def silent_operator(namespace: str, renewal: Renewal | None, now: float) -> Fault:
    if renewal is None:
        seen = f"there is no lease/{OPERATOR}, so any status may be out of date"
    else:
        who = renewal.holder or "the last one shut down, and"
        seen = f"{who} last reported {format_age(now - renewal.moment)} ago"
    namespace = renewal.key.namespace if renewal else namespace
    deployment = f"deployment/{OPERATOR}"
    fix = hint("start it, or see {}", "kubectl", "describe", deployment, "-n", namespace)
    return Fault(Reason.OPERATOR_SILENT, f"no operator is running: {seen}", fix)
