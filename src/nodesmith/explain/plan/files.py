"""Plans what files say: against a store, or against the same files at a Git ref."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from nodesmith.api.kinds import CONFIG_MAP, NODE_POOL, SECRET, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.explain.plan.declared import DeclaredStore
from nodesmith.explain.plan.planner import make_plan
from nodesmith.explain.plan.result import ObjectChange, Plan, Remark, ValueChange
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.formats.redact import MASK, KnownSecrets, redact
from nodesmith.formats.terminal import some
from nodesmith.manifests.result import Manifests
from nodesmith.manifests.uses import users_by_input

_ASK_THE_CLUSTER = "plan against the cluster to see it"
_GIVE_THE_KEY = "give sops the key to see it"


async def compare_files(
    old: Manifests, new: Manifests, *, install_namespace: str, offline: bool
) -> Plan:
    """Takes it that the old files are rolled out, and that what leaves them is deleted."""
    before, after = ({Key.of(obj): obj for obj in side.objects} for side in (old, new))
    had, has = before.keys() | old.encrypted.keys(), set(new.sources)
    released = list(_without_pins(before, after))
    store = await DeclaredStore.of(list(before.values()), has - had, install_namespace)
    plan = await make_plan(
        store,
        list(after.values()),
        sorted(had - has),
        install_namespace=install_namespace,
        offline=offline,
        encrypted=new.encrypted,
    )
    # A value that is encrypted anew may be the same, but one that is not cannot differ.
    edited = [key for key in has if old.encrypted.get(key) != new.encrypted.get(key)]
    plan.objects = [change for change in plan.objects if change.key not in edited]
    plan.objects += [ObjectChange(k, "update" if k in had else "create") for k in sorted(edited)]
    plan.warnings += released
    plan.warnings += [
        _unpredictable(key, "its change depends on values that are unknown", _ASK_THE_CLUSTER)
        for key in plan.unplanned
    ]
    plan.unplanned, plan.unseen = [], []
    plan.unknown = sorted(store.unknown)
    # A fault that the change did not bring must not stop every pull request.
    plan.warnings += [one for one in plan.blocks if store.faults.get(one.key) is one.fault.reason]
    plan.blocks = [one for one in plan.blocks if store.faults.get(one.key) is not one.fault.reason]
    add_reading(plan, new, edited, old.decrypted)
    return plan


def add_reading(
    plan: Plan, manifests: Manifests, edited: Collection[Key], decrypted: Collection[str] = ()
) -> None:
    """Adds what was skipped or stayed encrypted, of which `edited` may have changed."""
    plan.skipped = dict(sorted(manifests.skipped.items()))
    by_input = users_by_input(manifests.objects if edited else ())
    for key in sorted(edited):
        if key.kind not in (SECRET, CONFIG_MAP):
            seen = "it is encrypted, so it is left out of this plan"
            plan.warnings.append(_unpredictable(key, seen, _GIVE_THE_KEY))
        elif users := by_input.get(key):
            seen = f"it is encrypted and may have changed, which would reach {some(users)}"
            plan.warnings.append(_unpredictable(key, seen, _GIVE_THE_KEY))
    plan.unknown = sorted({*plan.unknown, *manifests.encrypted})
    if values := {*decrypted, *manifests.decrypted}:
        _hide(plan, KnownSecrets(values), values)


def _unpredictable(key: Key, seen: str, fix: str) -> Remark:
    return Remark(key, Fault(Reason.NOT_PREDICTABLE, seen, fix))


def _without_pins(before: dict[Key, Json], after: dict[Key, Json]) -> Iterator[Remark]:
    """Pauses each pinned pool instead, since the files do not say what a kept revision holds."""
    for key in sorted(key for key in before.keys() | after.keys() if key.kind == NODE_POOL):
        old, new = (
            side.get(key, {}).get("spec", {}).get("rollout", {}) for side in (before, after)
        )
        if key in before and key in after:
            if new.get("pin") not in (None, old.get("pin")):
                seen = f"its machines go to {new['pin']}, which the files do not describe"
                yield _unpredictable(key, seen, _ASK_THE_CLUSTER)
            elif _is_held(old) and not _is_held(new):
                seen = "it resumes, and its machines get every change that was held back"
                yield _unpredictable(key, seen, _ASK_THE_CLUSTER)
        for side, rollout in ((before, old), (after, new)):
            if rollout.get("pin"):
                paused = {"spec": {"rollout": {"pin": None, "paused": True}}}
                side[key] = merge_patch(side[key], paused)


def _is_held(rollout: Json) -> bool:
    return bool(rollout.get("pin") or rollout.get("paused"))


def _hide(plan: Plan, known: KnownSecrets, values: Collection[str]) -> None:
    """Masks what sops decrypted, even in a field that holds no secret otherwise."""

    def is_secret(value: Any) -> bool:
        if isinstance(value, list):
            return any(map(is_secret, value))
        return str(value) in values or known.redact(str(value)) != redact(str(value))

    def hidden(change: ValueChange) -> ValueChange:
        if not is_secret([change.before, change.after]):
            return change
        before, after = (None if one is None else MASK for one in (change.before, change.after))
        return replace(change, before=before, after=after)

    def remark(one: Remark) -> Remark:
        seen, fix = map(known.redact, (one.fault.seen, one.fault.fix))
        return Remark(one.key, one.fault.but(seen=seen, fix=fix))

    for pool in plan.pools:
        for changes in (pool.values, *pool.host_values.values()):
            changes[:] = map(hidden, changes)
    plan.objects = [replace(one, fields=tuple(map(hidden, one.fields))) for one in plan.objects]
    plan.moves = [replace(one, values=tuple(map(hidden, one.values))) for one in plan.moves]
    plan.volumes = [replace(one, detail=known.redact(one.detail)) for one in plan.volumes]
    plan.blocks, plan.warnings = list(map(remark, plan.blocks)), list(map(remark, plan.warnings))
