"""Follows an object down to what keeps it from being Ready."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from nodesmith.api.cdi import DATA_VOLUME, DataVolume
from nodesmith.api.clusterapi import MACHINE_DEPLOYMENT, MachineDeployment
from nodesmith.api.conditions import Health, State, health, input_key, inputs
from nodesmith.api.findings import Finding, Link
from nodesmith.api.images import split_reference
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    DISK,
    GOLDEN_IMAGE,
    HELM_RELEASE,
    HOST,
    IMAGE_CATALOG,
    MACHINE_CONFIG,
    NODE_POOL,
    POOL_LABEL,
    READY_KINDS,
    Json,
    Key,
)
from nodesmith.api.machineconfig import LayerReach
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.layerstatus import pools_reached
from nodesmith.explain.archive import ArchiveStore
from nodesmith.explain.helmrelease import released_objects, with_release
from nodesmith.explain.onlooker import Onlooker
from nodesmith.images.cdi.diagnosis import diagnose
from nodesmith.images.cdi.objects import MADE_FOR
from nodesmith.pools.hosts.membership import pool_selectors, pools_of
from nodesmith.pools.hosts.standing import standing_of
from nodesmith.pools.hosts.tally import Health as HostHealth
from nodesmith.pools.talos.diagnosis import diagnose_deployment
from nodesmith.pools.talos.machines import Inquiry as MachineInquiry
from nodesmith.store.protocol import Forbidden

EXPLAINED_KINDS = (*READY_KINDS, DATA_VOLUME, MACHINE_DEPLOYMENT, HELM_RELEASE)

_ABOUT_A_GOLDEN = (Reason.IMAGE_IMPORTING, Reason.IMAGE_FAILING)
# A pool that says one of these has not got as far as its machines, or is kept from them.
_ABOUT_THE_POOL = (
    Reason.INVALID_CONFIG,
    Reason.INPUT_MISSING,
    Reason.OWNED_ELSEWHERE,
    Reason.POOL_CONFLICT,
    Reason.PAUSED,
    Reason.NOT_INSTALLED,
    Reason.REJECTED,
    Reason.IMMUTABLE_FIELD,
    Reason.IMAGE_MISSING,
    Reason.IMAGE_NOT_SHARED,
    Reason.INTERNAL_ERROR,
)


@dataclass(frozen=True)
class Cause:
    """One root cause, and each way down to it."""

    reason: Reason
    cause: str
    fix: str
    waiting: bool
    chains: tuple[tuple[Link, ...], ...]

    def to_json(self) -> Json:
        return {
            "reason": self.reason,
            "cause": self.cause,
            "fix": self.fix,
            "waiting": self.waiting,
            "chains": [
                [one.key.to_json() | {"seen": one.seen} for one in chain] for chain in self.chains
            ],
        }


def grouped(findings: Iterable[Finding]) -> list[Cause]:
    """Like causes as one: faults first, and among them those that hold up the most."""
    groups: dict[tuple[Reason, str, str, bool], dict[tuple[Link, ...], None]] = {}
    for finding in findings:
        cause, fix = finding.cause, finding.fix
        if finding.chain:
            cause = cause.removeprefix(f"{finding.chain[-1].key}: ")
        if not fix and "; " in cause:
            cause, _, fix = cause.rpartition("; ")
        groups.setdefault((finding.reason, cause, fix, finding.waiting), {})[finding.chain] = None
    causes = [Cause(*alike, _longest_first(chains)) for alike, chains in groups.items()]
    return sorted(causes, key=lambda one: (one.waiting, -len(one.chains)))


def _longest_first(chains: Iterable[tuple[Link, ...]]) -> tuple[tuple[Link, ...], ...]:
    """Without a chain that is only the end of another."""
    paths = {tuple(link.key for link in chain): chain for chain in chains}
    ends = {path[start:] for path in paths for start in range(1, len(path))}
    return tuple(sorted((paths[p] for p in paths if p not in ends), key=len, reverse=True))


class Inquiry:
    """It goes by what controllers wrote for our kinds, and by the objects themselves for others."""

    def __init__(self, reader: Onlooker) -> None:
        store = reader.store
        now = store.gathered.moment if isinstance(store, ArchiveStore) else time.time()
        self._asking = MachineInquiry(now)
        self._reader = reader
        self._answers: dict[Key, list[Finding]] = {}

    async def everything(self, namespace: str | None) -> list[Finding]:
        """Also volumes and deployments that are not ours."""
        findings: list[Finding] = []
        for kind in (*READY_KINDS, MACHINE_DEPLOYMENT, DATA_VOLUME):
            reached = {link.key for finding in findings for link in finding.chain}
            for obj in await self._reader.visible(kind, namespace):
                ours = {POOL_LABEL, CATALOG_LABEL} & (obj["metadata"].get("labels") or {}).keys()
                if kind in READY_KINDS or not (ours or Key.of(obj) in reached):
                    findings += await self._within_sight(Key.of(obj))
        return findings

    async def about(self, key: Key) -> list[Finding]:
        """Nothing for an object that is Ready, or that does not exist."""
        if key not in self._answers:
            self._answers[key] = []  # which also ends a loop among objects
            obj = await self._reader.get_raw(key)
            self._answers[key] = await self._findings(key, obj) if obj else []
        return self._answers[key]

    async def _within_sight(self, key: Key) -> list[Finding]:
        with suppress(Forbidden):
            return await self.about(key)
        return []

    async def _all_about(self, keys: Iterable[Key]) -> list[Finding]:
        return [finding for key in keys for finding in await self._within_sight(key)]

    async def _findings(self, key: Key, obj: Json) -> list[Finding]:
        if key.kind == DATA_VOLUME:
            found = await diagnose(self._reader, DataVolume.parse(obj))
            return await self._through_goldens([found] if found else [])
        if key.kind == MACHINE_DEPLOYMENT:
            machines = await diagnose_deployment(
                self._reader, MachineDeployment.parse(obj), self._asking
            )
            return await self._through_goldens(machines)
        if key.kind == HELM_RELEASE:
            return with_release(
                obj, await self._all_about(await released_objects(self._reader, obj))
            )
        verdict = _verdict(key, obj)
        if verdict.state is State.READY:
            return []
        deeper: list[Finding] = []
        with suppress(Forbidden, Fault):
            deeper = await self._all_about(await self._suspects(key, obj, verdict))
        # What stalls an object is never something that merely takes time.
        if not deeper or (verdict.state is State.STALLED and all(one.waiting for one in deeper)):
            deeper = [_as_finding(verdict)]
        return [finding.under(key, verdict.reason) for finding in deeper]

    async def _suspects(self, key: Key, obj: Json, verdict: Health) -> list[Key]:
        if verdict.reason == Reason.NOT_RECONCILED:
            return []
        if verdict.reason in (Reason.INVALID_CERTIFICATE, Reason.INPUT_MISSING):
            read = (input_key(name) for name in inputs(obj))
            return [one for one in read if one and one.kind in set(READY_KINDS) - {MACHINE_CONFIG}]
        if verdict.reason in _ABOUT_A_GOLDEN and key.kind in (DISK, NODE_POOL):
            return [Key(GOLDEN_IMAGE, *split_reference(_golden_of(obj), key.namespace))]
        if key.kind == IMAGE_CATALOG:
            listed = obj["status"].get("images", ())
            return [Key(GOLDEN_IMAGE, key.namespace, image["name"]) for image in listed]
        if key.kind == MACHINE_CONFIG and verdict.reason != Reason.INVALID_CONFIG:
            return list(map(Key.of, await pools_reached(self._reader, LayerReach.parse(obj))))
        if key.kind == NODE_POOL and verdict.reason not in _ABOUT_THE_POOL:
            return await self._machines(key, obj)
        return []

    async def _machines(self, pool: Key, obj: Json) -> list[Key]:
        if talos := obj["spec"].get("talos"):
            return [Key(MACHINE_DEPLOYMENT, pool.namespace, f"{talos['cluster']}-{pool.name}")]
        selectors = await pool_selectors(self._reader, pool.namespace)
        hosts = await self._reader.list_raw(HOST, pool.namespace)
        return [Key.of(host) for host in hosts if pool.name in pools_of(host, selectors)]

    async def _through_goldens(self, findings: list[Finding]) -> list[Finding]:
        """Where a failing volume is a golden's, the golden knows the fix in its catalog."""
        result = []
        for finding in findings:
            volumes = [link for link in finding.chain if link.key.kind == DATA_VOLUME]
            golden = await self._golden_behind(volumes[-1].key) if volumes else None
            told = [one for one in await self._all_about(filter(None, [golden])) if not one.waiting]
            for one in told:
                above = finding.chain[: finding.chain.index(volumes[-1]) + 1]
                result.append(replace(one, chain=(*above, *one.chain)))
            result += [] if told else [finding]
        return result

    async def _golden_behind(self, volume: Key) -> Key | None:
        with suppress(Forbidden):
            obj = await self._reader.get_raw(volume)
            notes = (obj["metadata"].get("annotations") or {}) if obj else {}
            golden = Key(GOLDEN_IMAGE, volume.namespace, notes.get(MADE_FOR, "").partition("/")[2])
            return golden if notes.get(MADE_FOR) == str(golden) else None
        return None


def _verdict(key: Key, obj: Json) -> Health:
    """A host may be healthy itself while the rollout is held at it."""
    if key.kind == HOST and (standing := standing_of(obj)).health is HostHealth.HELD:
        return Health(State.STALLED, standing.reason, standing.message)
    return health(obj)


def _as_finding(verdict: Health) -> Finding:
    known = verdict.reason in set(Reason)  # a newer operator may know more
    reason = Reason(verdict.reason) if known else Reason.INTERNAL_ERROR
    fix = ""
    if reason is Reason.NOT_RECONCILED:
        fix = "check that the operator or agent runs, or on one machine run `nodesmith wait`"
    return Finding(reason, verdict.message, fix, waiting=verdict.state is State.WAITING)


def _golden_of(obj: Json) -> str:
    spec = obj["spec"]
    return str((spec["talos"]["osImage"]["builtin"] if "talos" in spec else spec)["image"])
