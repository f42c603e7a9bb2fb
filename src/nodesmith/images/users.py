"""Who still needs a golden. Neither `prune` nor a deletion takes a volume from under them."""

from collections.abc import Iterable, Sequence

from nodesmith.api.cdi import DataVolume
from nodesmith.api.clusterapi import KubevirtMachineTemplate
from nodesmith.api.kinds import DISK, NODE_POOL, Json, Key
from nodesmith.api.nodepool import golden_reference
from nodesmith.api.sharing import is_shared, split_reference
from nodesmith.store.reader import Reader

# The patterns of a golden's `sharedWith`, or None once it is gone and they are not known. Every
# namespace then counts, since a volume that is kept too long costs less than one that is lost.
Sharing = Sequence[str] | None


async def users_of(
    reader: Reader, golden: Key, sharing: Sharing, volumes: Sequence[str]
) -> list[str]:
    """Unfinished disks and pools that name the golden, and whatever names one of its volumes."""
    name = f"{golden.namespace}/{golden.name}"
    naming = [
        obj
        for kind in (DISK, NODE_POOL)
        for obj in await reader.find_raw(kind, _by_needed_golden, name)
    ]
    users = _entitled(naming, golden, sharing)
    for volume in volumes:
        users += await users_of_volume(reader, golden, sharing, volume)
    return list(dict.fromkeys(users))


async def users_of_volume(reader: Reader, golden: Key, sharing: Sharing, volume: str) -> list[str]:
    """Machine templates that clone it, and clones of it that are not finished."""
    claim = f"{golden.namespace}/{volume}"
    templates = await reader.find_raw(KubevirtMachineTemplate.KIND, _by_template_claim, claim)
    # CDI admits a clone only from someone who may make it, so each one counts.
    clones = await reader.find(DataVolume, _by_cloned_claim, claim)
    unfinished = [_named(clone.key) for clone in clones if not clone.finished]
    # A clone of the golden's DataSource does not say which volume it began with.
    name = f"{golden.namespace}/{golden.name}"
    indirect = await reader.find(DataVolume, _by_data_source, name)
    naming = [*templates, *(clone.to_json() for clone in indirect if not clone.finished)]
    return [*_entitled(naming, golden, sharing), *unfinished]


def _entitled(naming: Iterable[Json], golden: Key, sharing: Sharing) -> list[str]:
    """Names those that count. A namespace that may not clone a golden cannot keep it either."""
    patterns = ("*",) if sharing is None else (golden.namespace, *sharing)
    return [_named(key) for key in map(Key.of, naming) if is_shared(patterns, key.namespace)]


def _named(key: Key) -> str:
    return f"{key} in {key.namespace}"


def _by_needed_golden(obj: Json) -> Iterable[str]:
    """The golden that a disk or pool needs. It is read raw, as an invalid one needs it too."""
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    if obj["kind"] == DISK.name and (status.get("path") or status.get("claimName")):
        return ()
    reference = spec.get("image") or golden_reference(spec)
    namespace = obj["metadata"]["namespace"]
    return ("/".join(split_reference(reference, namespace)),) if reference else ()


def _by_template_claim(obj: Json) -> Iterable[str]:
    return map("/".join, KubevirtMachineTemplate.parse(obj).cloned_claims)


def _by_cloned_claim(obj: Json) -> Iterable[str]:
    return _referenced(obj, ((obj.get("spec") or {}).get("source") or {}).get("pvc"))


def _by_data_source(obj: Json) -> Iterable[str]:
    return _referenced(obj, (obj.get("spec") or {}).get("sourceRef"))


def _referenced(obj: Json, source: Json | None) -> Iterable[str]:
    if not source:
        return ()
    return (f"{source.get('namespace') or obj['metadata']['namespace']}/{source.get('name')}",)
