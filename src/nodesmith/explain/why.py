"""Follows an object down to what keeps it from being Ready."""

from collections.abc import Iterable
from contextlib import suppress

from nodesmith.api.cdi import DATA_VOLUME, DataVolume
from nodesmith.api.clusterapi import DEPLOYMENT_LABEL, MACHINE_DEPLOYMENT
from nodesmith.api.conditions import (
    Health,
    State,
    cause_of,
    health,
    held_in_deletion,
    input_key,
    inputs,
)
from nodesmith.api.hints import hint, joined
from nodesmith.api.kinds import (
    DISK,
    GOLDEN_IMAGE,
    HELM_RELEASE,
    HOST,
    IMAGE_CATALOG,
    MACHINE_CONFIG,
    NODE_POOL,
    READY_KINDS,
    ROLLOUT_POLICY,
    TRUST_BUNDLE,
    Json,
    Key,
)
from nodesmith.api.machineconfig import LayerReach
from nodesmith.api.nodepool import NodePool, golden_reference
from nodesmith.api.reasons import Fault, Link, Reason
from nodesmith.api.rolloutpolicy import RolloutPolicy
from nodesmith.api.sharing import split_reference
from nodesmith.config.layerstatus import pools_reached
from nodesmith.explain.freshness import Freshness
from nodesmith.explain.helmrelease import released_objects, with_release
from nodesmith.explain.limited_reader import LimitedReader
from nodesmith.explain.outdated import find_outdated
from nodesmith.formats.duration import parse_time
from nodesmith.images.cdi.diagnosis import BARE_TRUST, diagnose
from nodesmith.images.cdi.objects import MADE_FOR
from nodesmith.images.entries import trust_field
from nodesmith.pools.driver import Drivers
from nodesmith.pools.policy.answer import waits_for_repair
from nodesmith.pools.policy.controller import read_pools
from nodesmith.store.protocol import Forbidden, NotFound
from nodesmith.store.sqlite.store import SqliteStore

EXPLAINED_KINDS = (*READY_KINDS, DATA_VOLUME, MACHINE_DEPLOYMENT, HELM_RELEASE)

_SEEN_WITHIN = 60.0  # seconds after which a running controller would have seen a new object
_ABOUT_A_GOLDEN = (Reason.IMAGE_IMPORTING, Reason.IMAGE_FAILING)
# A pool that says one of these has not got as far as its machines, or is kept from them.
_ABOUT_THE_POOL = (
    Reason.INVALID_CONFIG,
    Reason.INPUT_MISSING,
    Reason.OWNED_ELSEWHERE,
    Reason.POOL_CONFLICT,
    Reason.PAUSED,
    Reason.SOAKING,
    Reason.WAITING_FOR_WINDOW,
    Reason.WAITING_FOR_STAGE,
    Reason.WOULD_BREAK,
    Reason.NOT_INSTALLED,
    Reason.REJECTED,
    Reason.IMMUTABLE_FIELD,
    Reason.IMAGE_MISSING,
    Reason.IMAGE_NOT_SHARED,
    Reason.BUNDLE_NOT_SHARED,
    Reason.STORAGE_CLASS_MISMATCH,
    Reason.INTERNAL_ERROR,
)
# What a controller says of a transfer when only the pod or its events could tell more.
_VAGUE = (Reason.IMPORTING, Reason.PROVISIONING, Reason.IMPORT_FAILED, Reason.NO_PROGRESS)
_NO_CAUSE = (Reason.ROLLING_OUT, Reason.DEADLINE_EXCEEDED)


class CauseFinder:
    """Finds causes: in the status of our kinds, and in the objects themselves for others."""

    def __init__(self, reader: LimitedReader, freshness: Freshness) -> None:
        self._reader, self._freshness = reader, freshness
        self._drivers = Drivers()
        self._answers: dict[Key, list[Fault]] = {}
        self._outdated: dict[Key, Fault] | None = None

    @property
    def saw_anything(self) -> bool:
        return bool(self._answers)

    @property
    def saw_ours(self) -> bool:
        """Whether it read any status that an operator or agent has to keep true."""
        return any(key.kind in READY_KINDS for key in self._answers)

    async def everything(self, namespace: str | None) -> list[Fault]:
        """Explains every object, with the volumes and deployments that are not ours."""
        faults: list[Fault] = []
        kinds = (NODE_POOL, DISK, IMAGE_CATALOG, GOLDEN_IMAGE, HOST, TRUST_BUNDLE)
        for kind in (*kinds, MACHINE_DEPLOYMENT, DATA_VOLUME, MACHINE_CONFIG, ROLLOUT_POLICY):
            reached = {link.key for fault in faults for link in fault.chain}
            keys = map(Key.of, await self._reader.visible(kind, namespace))
            found = await self._all_about(key for key in keys if key not in reached)
            if kind == MACHINE_CONFIG:  # each layer of a stalled pool would tell of it again
                found = [f for f in found if len(f.chain) < 2 or f.chain[1].key not in reached]
            if kind == ROLLOUT_POLICY:  # its pools have told of the rest
                found = [f for f in found if not (f.subject or f.waiting or f.chain[1:])]
            faults += found
        return faults

    async def about(self, key: Key) -> list[Fault]:
        """Explains one object. One that is Ready, or that does not exist, has no faults."""
        if key not in self._answers:
            obj = await self._reader.get_raw(key)
            self._answers[key] = []  # which ends a loop among objects
            try:
                self._answers[key] = await self._faults(key, obj) if obj else []
            except Fault as fault:
                link = Link(key, "cannot be read")
                self._answers[key] = [fault.but(chain=(link,))]
            except Forbidden:
                del self._answers[key]
                raise
        return self._answers[key]

    async def about_machine(self, machine: Json) -> list[Fault]:
        """Finds a Machine's part of what is wrong with its deployment."""
        key, labels = Key.of(machine), machine["metadata"].get("labels") or {}
        name = labels.get(DEPLOYMENT_LABEL)
        deployment = Key(MACHINE_DEPLOYMENT, key.namespace, name or "")
        if not (name and await self._reader.get_raw(deployment)):
            machine_name = f"machines.{key.kind.group}/{key.name}"  # other groups have Machines too
            fix = hint("use {}", "kubectl", "describe", machine_name, "-n", key.namespace)
            raise NotFound(f"{key} has no MachineDeployment to follow", fix)
        faults = await self.about(deployment)
        return [fault for fault in faults if any(link.key == key for link in fault.chain)]

    async def _all_about(self, keys: Iterable[Key]) -> list[Fault]:
        faults = []
        for key in keys:
            with suppress(Forbidden):
                faults += await self.about(key)
        return faults

    async def _faults(self, key: Key, obj: Json) -> list[Fault]:
        if key.kind == DATA_VOLUME:
            return await self._through_goldens(await self._in_volume(obj))
        if driver := self._drivers.of_member(key.kind):
            found = await driver.diagnose(self._reader, obj, self._freshness.now)
            if found is not None:
                return await self._through_goldens(found)
        if key.kind == HELM_RELEASE:
            parts = await released_objects(self._reader, obj)
            return with_release(obj, await self._all_about(parts))
        if finding := held_in_deletion(obj) or await self._if_outdated(key):
            if finding.subject:
                finding = finding.but(subject=None).under(finding.subject, finding.reason)
            return [finding.under(key, finding.reason)]
        status, own, deeper = health(obj), self._own_fault(obj), []
        if own is None:
            return []
        with suppress(Forbidden, Fault):
            deeper = await self._all_about(await self._possible_causes(key, obj, status))
            deeper = deeper or await self._in_transfer(key, obj, own)
        # What stalls an object is never something that merely takes time. And a clone may only
        # seem to, where its source is out of our sight but not out of the operator's.
        source_hidden = key.kind == NODE_POOL and any(
            k == DATA_VOLUME for k, _ in self._reader.refused
        )
        patient = own.waiting and not source_hidden
        deeper = await self._with_failing_source(deeper, obj) if source_hidden else deeper
        causes = [fault for fault in deeper if patient or not fault.waiting] or [own]
        return [fault.under(key, status.reason) for fault in causes]

    async def _if_outdated(self, key: Key) -> Fault | None:
        if self._outdated is None:
            self._outdated = await find_outdated(self._reader)
        fault = self._outdated.get(key)
        return fault and fault.but(waiting=False)  # nothing is running that would correct it

    async def _with_failing_source(self, faults: list[Fault], pool: Json) -> list[Fault]:
        """Gives waiting clones their source's error, which a tenant sees only in the pool."""
        cause = cause_of(pool)
        if not cause or not cause.subject or cause.reason in (*_VAGUE, *_NO_CAUSE):
            return faults
        source, result = (cause.subject.namespace, cause.subject.name), []
        for fault in faults:
            last, clone = fault.chain[-1].key, None
            if fault.waiting and last.kind == DATA_VOLUME:
                clone = await self._reader.get(DataVolume, last.namespace, last.name)
            failing = clone and clone.cloned_claim == source
            result.append(cause.but(chain=fault.chain, waiting=False) if failing else fault)
        return result

    async def _possible_causes(self, key: Key, obj: Json, status: Health) -> list[Key]:
        if status.reason == Reason.NOT_RECONCILED:
            return []
        if status.reason in _ABOUT_A_GOLDEN and key.kind in (DISK, NODE_POOL):
            reference = golden_reference(obj["spec"]) or obj["spec"]["image"]
            golden = Key(GOLDEN_IMAGE, *split_reference(reference, key.namespace))
            return [golden, *(await self._members(obj) if key.kind == NODE_POOL else ())]
        if key.kind == IMAGE_CATALOG:
            listed = obj["status"].get("images", ())
            return [Key(GOLDEN_IMAGE, key.namespace, image["name"]) for image in listed]
        if key.kind == MACHINE_CONFIG and status.reason != Reason.INVALID_CONFIG:
            return list(map(Key.of, await pools_reached(self._reader, LayerReach.parse(obj))))
        if waits_for_repair(obj):
            policy = obj["status"]["stage"]["policy"]
            return [Key(ROLLOUT_POLICY, *split_reference(policy, key.namespace))]
        if key.kind == ROLLOUT_POLICY and status.reason == Reason.POOL_STALLED:
            return await self._stalled_in_stage(obj)
        if bundles := await self._bundles_behind(obj, status):
            return bundles
        if key.kind == NODE_POOL and status.reason not in _ABOUT_THE_POOL:
            return await self._members(obj)
        return []

    async def _stalled_in_stage(self, policy: Json) -> list[Key]:
        pools = await read_pools(self._reader, RolloutPolicy.parse(policy))
        return [
            pool.key
            for stage, members in pools.stages
            for pool in members
            if stage.name == policy["status"].get("stage") and pool.health.state is State.STALLED
        ]

    async def _bundles_behind(self, obj: Json, status: Health) -> list[Key]:
        """Finds the bundles that it read, and that are stalled in the same way."""
        read = filter(None, map(input_key, inputs(obj)))
        bundles = [await self._reader.get_raw(key) for key in read if key.kind == TRUST_BUNDLE]
        return [Key.of(found) for found in bundles if found and health(found)[:2] == status[:2]]

    async def _members(self, obj: Json) -> list[Key]:
        pool = NodePool.parse(obj)
        return await self._drivers.of(pool).member_keys(self._reader, pool)

    async def _in_volume(self, obj: Json, trust: str = BARE_TRUST) -> list[Fault]:
        found = await diagnose(self._reader, DataVolume.parse(obj), trust=trust)
        return [found] if found else []

    async def _in_transfer(self, key: Key, obj: Json, own: Fault) -> list[Fault]:
        """Looks into a golden's or disk's DataVolume. Its owner's words stand, unless vague."""
        uid = ((obj.get("status") or {}).get("transfer") or {}).get("id")
        if not uid or own.reason is Reason.NOT_RECONCILED:
            return []
        for volume in await self._reader.list_raw(DATA_VOLUME, key.namespace):
            if volume["metadata"]["uid"] == uid:
                found = await self._in_volume(volume, trust_field(key.name))
                if key.kind == DISK:
                    found = await self._through_goldens(found)
                return [
                    fault
                    if own.reason in _VAGUE and not fault.waiting
                    else own.but(chain=fault.chain[:1])
                    for fault in found
                ]
        return []

    async def _through_goldens(self, faults: list[Fault]) -> list[Fault]:
        """Replaces the fault of a golden's volume with the golden's, which knows the fix."""
        result = []
        for fault in faults:
            places = [n for n, link in enumerate(fault.chain) if link.key.kind == DATA_VOLUME]
            goldens = await self._golden_behind(fault.chain[places[-1]].key) if places else []
            told = [fault for fault in await self._all_about(goldens) if not fault.waiting]
            for own in told:
                above = fault.chain[: places[-1] or 1]  # what was asked about stays on top
                below = (link for link in own.chain if link.key != above[-1].key)
                result.append(own.but(chain=(*above, *below)))
            result += [] if told else [fault]
        return result

    async def _golden_behind(self, volume: Key) -> list[Key]:
        with suppress(Forbidden):
            obj = await self._reader.get_raw(volume)
            owner = (obj["metadata"].get("annotations") or {}).get(MADE_FOR, "") if obj else ""
            golden = Key(GOLDEN_IMAGE, volume.namespace, owner.partition("/")[2])
            found = await self._reader.get_raw(golden) if owner == str(golden) else None
            # With no operator, the volume is all there is to go by.
            return [golden] if found and health(found).reason != Reason.NOT_RECONCILED else []
        return []

    def _own_fault(self, obj: Json) -> Fault | None:
        """Reads what an object's status says is wrong, and adds how far an import has got."""
        fault, status = cause_of(obj), obj.get("status") or {}
        if fault and fault.reason is Reason.NOT_RECONCILED:
            age = self._freshness.now - parse_time(obj["metadata"]["creationTimestamp"])
            overlooked = not status.get("conditions") and age > _SEEN_WITHIN
            unattended = overlooked or self._freshness.last_renewed is not None
            return fault.but(fix=self._how_to_go_on(obj), waiting=not unattended)
        if fault and fault.waiting and status.get("transfer") and self._freshness.is_dormant:
            # A local store's transfers end with the command that runs them.
            seen = f"it was cut short, and nothing is running now; last seen: {fault.seen}"
            fix = joined(*filter(None, (fault.fix, self._how_to_go_on(obj))))
            return fault.but(seen=seen, fix=fix, waiting=False)
        if fault and fault.waiting and fault.reason in _VAGUE and status.get("progress"):
            return fault.but(seen=f"{fault.seen}, {status['progress']:.0f}% done")
        return fault

    def _how_to_go_on(self, obj: Json) -> str:
        if isinstance(self._reader.store, SqliteStore):
            return hint("start the agent, or run {}", "nodesmith", "wait", Key.of(obj))
        return "check that the operator or agent runs"
