"""Imports a GoldenImage, and reports what its volume shows."""

from dataclasses import replace

from nodesmith.api.base import Condition
from nodesmith.api.cdi import DATA_VOLUME
from nodesmith.api.deletion import Deleted
from nodesmith.api.golden import GoldenImage, GoldenImageStatus
from nodesmith.api.hints import hint
from nodesmith.api.kinds import (
    CATALOG_LABEL,
    CONFIG_MAP,
    DISK,
    IMAGE_CATALOG,
    KUBEVIRT_MACHINE_TEMPLATE,
    NODE_POOL,
    SECRET,
    TRUST_BUNDLE,
    Key,
)
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.quantity import format_quantity
from nodesmith.images.access import resolve_access
from nodesmith.images.backend import GoldenVolumes
from nodesmith.images.drift import Decision, VolumeAction, decide_golden, differences
from nodesmith.images.entries import is_listed
from nodesmith.images.resolving import Resolver, pin_advice
from nodesmith.images.sources import IDENTITY_FIELDS, image_source
from nodesmith.images.tracking import (
    TransferReport,
    follow,
    forget_failures,
    starting_over,
    taken_over,
)
from nodesmith.images.volumes import Volume
from nodesmith.runtime.controller import FinalizingController, Pass
from nodesmith.runtime.outcome import Outcome, ready, stalled
from nodesmith.store.protocol import Rejected

_USERS = (DISK, NODE_POOL, DATA_VOLUME, KUBEVIRT_MACHINE_TEMPLATE)


class GoldenController(FinalizingController[GoldenImage]):
    subject = GoldenImage

    def __init__(self, volumes: GoldenVolumes) -> None:
        self._volumes = volumes
        self._resolver = Resolver()
        self.inputs = (
            IMAGE_CATALOG,
            TRUST_BUNDLE,
            CONFIG_MAP,
            SECRET,
            *_USERS,
            *volumes.inputs,
        )
        self.outputs = volumes.outputs

    async def reconcile(self, subject: GoldenImage, run: Pass) -> Outcome | None:
        await run.set_finalizer(subject, present=subject.spec.deletion_policy == "Delete")
        if self._volumes.look_again_in:
            run.again_in(self._volumes.look_again_in)

        serving: Volume | None = None
        stored, fits = subject, False
        try:
            found = await self._volumes.observe(run, subject)
            try:
                subject = await self._resolver.resolve(run, subject, found)
            except Fault:  # what is imported stays usable while a server fails
                served = subject.status.volume_name
                serving = next((v for v in found if v.filled and v.name == served), None)
                await self._publish(subject, serving, found, run)
                raise
            decision = decide_golden(subject, found)
            serving = decision.serving
            if serving and serving.usable and serving.name != subject.status.volume_name:
                await self._volumes.confirm(run, subject.key, serving)
            fits = serving is not None and not differences(subject, serving)
            await self._publish(subject, serving, found, run)
            outcome = await self._carry_out(subject, decision, run)
        except Fault as fault:
            outcome = Outcome.of(fault, _status(subject, serving))
        except Rejected as refusal:  # caught here so that Available stays truthful
            fix = refusal.fix or "correct the spec, or the cluster's policy that refuses it"
            outcome = stalled(Reason.REJECTED, refusal.seen, fix, _status(subject, serving))
        outcome = _with_served(outcome, subject if fits else stored, bool(serving and not fits))
        if outcome.cause and not outcome.cause.waiting and await _is_retired(run, subject):
            outcome = Outcome.of(outcome.cause.but(fix=_retired_fix(subject)), outcome.status)
        if outcome.cause:
            outcome = replace(outcome, message=f"image {subject.name}: {outcome.message}")
        return replace(outcome, conditions=(_availability(serving, outcome),))

    async def finalize(self, subject: Deleted, run: Pass) -> Outcome | None:
        if subject.spec.deletes and not await _has_lost_its_owner(run, subject):
            from nodesmith.images.users import users_of  # it loads the models of pools

            await self._volumes.release(subject.key)
            ours = await self._volumes.owned(run, subject.key)
            filled = [volume.name for volume in ours if volume.filled]
            shared_with = subject.spec.shared_with or []
            if filled and (users := await users_of(run, subject.key, shared_with, filled)):
                return stalled(
                    Reason.DELETING,
                    f"the image is still used by {', '.join(users)}",
                    "remove or change those, or set deletionPolicy: Orphan on the catalog to "
                    "keep its volumes",
                )
            for volume in ours:
                await self._volumes.remove(run, volume)
        await run.set_finalizer(subject, present=False)
        return None

    async def forget(self, key: Key, run: Pass) -> None:
        self._resolver.forget(key)
        await self._volumes.release(key)

    async def close(self) -> None:
        await self._volumes.release()

    async def _publish(
        self, golden: GoldenImage, serving: Volume | None, found: list[Volume], run: Pass
    ) -> None:
        # Machines of an older template still clone the volume that was replaced.
        clonable = [
            volume for volume in found if volume.filled and (volume is serving or volume.owner)
        ]
        usable = serving if serving and serving.usable else None
        await self._volumes.publish(run, golden, usable, clonable)

    async def _carry_out(self, golden: GoldenImage, decision: Decision, run: Pass) -> Outcome:
        for volume in decision.discard:
            await self._volumes.remove(run, volume)
        serving, busy = decision.serving, decision.pending
        if decision.fault:
            raise decision.fault
        if decision.discard and decision.target:
            raise starting_over()
        if decision.target and decision.action is not VolumeAction.ADOPT:
            self._volumes.check(golden)
            access = await resolve_access(run, golden)
            await self._volumes.refresh(run, golden, access)
            busy = await self._volumes.fill(run, golden, decision.target, access)
        elif serving and serving.owner:
            await self._volumes.refresh(run, golden, await resolve_access(run, golden))

        busy = busy or serving
        assert busy is not None
        if busy.transfer is None:
            if busy is not serving:  # it finished during this pass, and the next publishes it
                raise Fault(Reason.IMPORTING, "importing (Finishing)", waiting=True)
            return _imported(golden, busy)
        before = taken_over(golden, busy.transfer, run.input_hashes)
        if before and not busy.transfer.in_process and golden.status.inputs != run.input_hashes:
            before = forget_failures(before, run.now)
        report = follow(golden.key, before, busy.transfer, golden.spec.stall_timeout, run.now)
        if report.look_again_in:
            run.again_in(report.look_again_in)
        return _importing(golden, serving, busy, report)


async def _has_lost_its_owner(run: Pass, golden: Deleted) -> bool:
    """Whether nobody asked for the deletion, as when a backup names its catalog by an old uid.

    A catalog that takes its volumes with it stays until they are gone.
    """
    owners = golden.metadata.owner_references
    uids = {owner.uid for owner in owners if owner.kind == IMAGE_CATALOG.name}
    catalogs = await run.list_raw(IMAGE_CATALOG, golden.namespace) if uids else ()
    return bool(uids) and uids.isdisjoint(catalog["metadata"]["uid"] for catalog in catalogs)


async def _is_retired(run: Pass, golden: GoldenImage) -> bool:
    return CATALOG_LABEL in golden.metadata.labels and not await is_listed(run, golden.key)


def _retired_fix(golden: GoldenImage) -> str:
    """Replaces the fault's own fix, which may be to edit an entry that is gone."""
    sentence = "its catalog no longer lists it, so list it again, or run {} once nothing uses it"
    return hint(sentence, "nodesmith", "prune", "-n", golden.namespace)


def _status(golden: GoldenImage, serving: Volume | None) -> GoldenImageStatus:
    if serving is None:
        return GoldenImageStatus(volume_name=golden.status.volume_name)
    as_declared = all(
        getattr(serving.origin, field) in (None, getattr(golden.spec, field))
        for field in IDENTITY_FIELDS
    )
    talos = golden.spec.talos if as_declared else serving.origin.talos or golden.status.talos
    checksums = (serving.origin.checksum, golden.checksum)
    # Our own importer checks each layer against its manifest, and CDI does not.
    pulled_here = bool(serving.origin.registry and serving.path)
    return GoldenImageStatus(
        volume_name=serving.name,
        path=serving.path,
        claim_name=None if serving.path else serving.name,
        size=format_quantity(serving.size) if serving.size else None,
        storage_class=serving.storage_class,
        talos=talos,
        digest=next(iter(serving.digests), None),
        verified=pulled_here or any(checksum in serving.digests for checksum in checksums),
        progress=100,
        warnings=list(serving.warnings),
    )


def _with_served(outcome: Outcome, golden: GoldenImage, outdated: bool) -> Outcome:
    """Status keeps the answer that was last served, so that a lost volume returns as it was."""
    assert outcome.status is not None
    served = {"resolved": golden.status.resolved, "outdated": outdated or None}
    return replace(outcome, status=outcome.status.model_copy(update=served))


def _imported(golden: GoldenImage, volume: Volume) -> Outcome:
    status = _status(golden, volume)
    listed = golden.resolved and not golden.spec.registry
    if status.verified and listed:
        evidence = "its checksum is verified against checksumURL, whose signature is not checked"
    elif status.verified:
        evidence = f"its {'digest' if golden.spec.registry else 'checksum'} is verified"
    elif golden.spec.registry and not golden.checksum and volume.owner:
        evidence = "its contents are unverified, as CDI checks only the manifest's digest"
    elif golden.checksum is None:
        evidence = "its contents are unverified, as no checksum is set"
    elif volume.origin.checksum:
        evidence = "its contents are unverified, as CDI checks checksums only from v1.65"
    else:
        known = f"give its {status.digest.partition(':')[0]}, or " if status.digest else ""
        evidence = (
            "its contents are unverified, as it was imported without this checksum; to check "
            f"them, {known}list it under a new name"
        )
    if volume.owner:
        return ready(Reason.IMPORTED, f"imported to {volume.location}, and {evidence}", status)
    return ready(Reason.ADOPTED, f"using {volume.location} as it is, and {evidence}", status)


def _importing(
    golden: GoldenImage, serving: Volume | None, busy: Volume, report: TransferReport
) -> Outcome:
    progress: dict[str, object] = {"progress": report.percent, "transfer": report.status}
    if serving is None and busy.size:
        progress["size"] = format_quantity(busy.size)
    status = _status(golden, serving).model_copy(update=progress)
    fault = report.fault
    if fault is None:
        beside = f", beside {serving.location}" if serving and serving is not busy else ""
        fault = Fault(Reason.IMPORTING, f"importing ({report.status.stage}){beside}", waiting=True)
    elif not busy.owner:
        note = f" (nodesmith only observes datavolume/{busy.name}: delete it to start over)"
        fault = fault.but(fix=fault.fix + note)
    elif fault.reason is Reason.NOT_FOUND and golden.spec.registry:  # its name did lead to a digest
        fix = "push that image again, as the registry no longer has all of it"
        fault = fault.but(fix=f"{fix}; {pin_advice('or, to take what its tag names now')}")
    elif fault.reason is Reason.NOT_FOUND:
        fault = fault.but(fix=fault.fix + image_source(golden.spec).not_found_note)
    elif fault.reason is Reason.CHECKSUM_MISMATCH and golden.resolved and not golden.spec.registry:
        fix = "check that the file and the list in checksumURL are of the same release"
        fault = fault.but(
            fix=f"{fix}; {pin_advice('if both have moved on since the first import')}"
        )
    return Outcome.of(fault, status)


def _availability(serving: Volume | None, outcome: Outcome) -> Condition:
    if serving and serving.usable:
        reason = Reason.IMPORTED if serving.owner else Reason.ADOPTED
        message = f"{serving.location} can be cloned"
        return Condition(type="Available", status="True", reason=reason, message=message)
    message = "there is no volume to clone"
    return Condition(type="Available", status="False", reason=outcome.reason, message=message)
