"""Warns of a deadline that leaves no time, since other tools read 0s as no limit.

It is not refused, as work that is quick still succeeds.
"""

from collections.abc import Iterator

from nodesmith.api.kinds import DISK, IMAGE_CATALOG, MACHINE_CONFIG, NODE_POOL, Json, Kind
from nodesmith.formats.duration import to_seconds
from nodesmith.manifests.problems import ObjectLocation, Problem
from nodesmith.manifests.references import EACH, mappings_at

_TRANSFER = "stallTimeout", "a transfer stalls unless it ends at once"
_POD = "readyDeadline", "a changed pod is undone unless it is healthy at once"
_ROLLOUT = "progressDeadline", "each change stalls the pool, or is rolled back"
_DEADLINES: dict[Kind, list[tuple[tuple[str, ...], tuple[str, str]]]] = {
    IMAGE_CATALOG: [(("spec", "images", EACH), _TRANSFER), (("spec",), _TRANSFER)],
    DISK: [(("spec",), _TRANSFER)],
    MACHINE_CONFIG: [(("spec", "controlPlane"), _POD)],
    NODE_POOL: [(("spec", "rollout"), _ROLLOUT)],
}


def short_deadlines(kind: Kind, valid: Json, origin: ObjectLocation) -> Iterator[Problem]:
    for pattern, (field, effect) in _DEADLINES.get(kind, ()):
        for path, holder in mappings_at(valid, pattern):
            if field in holder and to_seconds(holder[field]) < 1:
                seen = f"{holder[field]} leaves no time, so {effect}"
                fix = "for no limit, write a long time such as 24h"
                yield origin.problem((*path, field), f"{seen}; {fix}")
