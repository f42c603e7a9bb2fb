"""The edits of Secrets and ConfigMaps that an API server refuses."""

from collections.abc import AsyncIterator

from nodesmith.api.kinds import CONFIG_MAP, SECRET
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.plan.comparison import (
    UNSET_VALUES,
    Comparison,
    apply_removes,
    values_by_path,
)
from nodesmith.explain.plan.result import Remark
from nodesmith.formats.field_paths import field_path
from nodesmith.formats.terminal import some

_FIX = "undo the change, give the object a new name, or delete it first"


async def frozen_edits(comparison: Comparison) -> AsyncIterator[Remark]:
    reader = comparison.before
    for key in (change.key for change in comparison.changes if change.action == "update"):
        if key.kind not in (SECRET, CONFIG_MAP) or not (live := await reader.get_raw(key)):
            continue
        given = comparison.given[key]
        old, new = values_by_path(live), values_by_path(given)
        edited = [
            field_path(path)
            for path in (old | new if live.get("immutable") else [("type",)])
            if old.get(path, UNSET_VALUES.get(path)) != new.get(path, UNSET_VALUES.get(path))
            and (path in new or await apply_removes(reader.store, given, live, path))
        ]
        if edited:
            what = f"{'an immutable' if live.get('immutable') else 'a'} {key.kind.name}"
            seen = f"{some(edited)} would change, which a cluster refuses for {what}"
            yield Remark(key, Fault(Reason.IMMUTABLE_FIELD, seen, _FIX))
