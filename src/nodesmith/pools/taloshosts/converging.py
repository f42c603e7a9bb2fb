"""Visits a machine once, takes at most one step towards its revision, and says where it stands."""

from dataclasses import dataclass, replace

from nodesmith.api.hints import hint, joined
from nodesmith.api.host import PartEvidence
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.taloshosts import TalosHostStatus, TalosRevision
from nodesmith.config.talos.changes import changed_places
from nodesmith.formats.digest import short_digest
from nodesmith.pools.taloshosts import changing, evidence
from nodesmith.pools.taloshosts.following import follow_config, follow_reboot, overdue, while_away
from nodesmith.pools.taloshosts.hand_edits import find_hand_edit, keeping
from nodesmith.pools.taloshosts.proving import despite, in_service_if_refused, return_to_service
from nodesmith.pools.taloshosts.reading import adoption, read_machine, require_own_machine
from nodesmith.pools.taloshosts.record import BaseEdit, machine_config
from nodesmith.pools.taloshosts.upgrades import next_programs, same_minor
from nodesmith.pools.taloshosts.visit import (
    MachineGoal,
    RecordKeeper,
    Visit,
    VisitContext,
    under_way,
)
from nodesmith.pools.taloshosts.work import remaining_work, with_layers
from nodesmith.talosapi.machine import ApplyMode, connect

_OF_A_CHANGE = (Reason.ROLLING_OUT, Reason.REBOOT_PENDING, Reason.TRIAL_FAILED)
_DECIDED = "the decision on its edit is being carried out"


@dataclass
class VisitResult:
    fault: Fault | None = None
    talos: TalosHostStatus | None = None  # None if it could not be read
    unknown: bool = False  # it could not be read, and no change of ours explains that
    evidence: list[PartEvidence] | None = None  # once it has all of the revision
    drifted: list[str] | None = None
    question: str | None = None
    rebooted: bool = False  # and it is not back in service yet

    @property
    def changing(self) -> bool:
        """Whether a change of ours goes on, and time alone will end it."""
        fault = self.fault
        return bool(fault and fault.waiting and (self.rebooted or fault.reason in _OF_A_CHANGE))


async def visit_machine(goal: MachineGoal, context: VisitContext) -> VisitResult:
    keeper, result = RecordKeeper(context.store, goal), VisitResult()
    record, now = await keeper.load(), context.clock()
    try:
        async with connect(goal.talosconfig, goal.address) as machine:
            reading = await read_machine(machine)
            require_own_machine(reading, record, goal.node)
            result.talos = reading.status()
            record = record or await keeper.save(await adoption(machine, reading))
            await _step(Visit(goal, context, machine, reading, record, keeper, now), result)
    except Fault as fault:
        result.fault, result.rebooted = fault, bool(record and record.progress.reboot)
        if result.talos is None:
            ours = None
            if record and fault.reason is not Reason.OWNED_ELSEWHERE:
                ours = await while_away(fault, record, keeper, goal, context)
                if record.progress.drained:
                    fault = fault.but(seen=f"{fault.seen}, and its Node may still be cordoned")
            result.fault, result.unknown = (
                ours or fault.but(waiting=fault.reason is Reason.MACHINE_NOT_READY),
                ours is None,
            )
        else:
            result.unknown = fault.reason is Reason.CONNECTION_FAILED
    return result


async def _follow_last_step(visit: Visit) -> None:
    if visit.progress.reboot:
        await follow_reboot(visit, visit.progress.reboot)
    if visit.reading.is_going_down:
        raise visit.reading.not_ready or under_way("it is going down")
    if visit.progress.sent:
        await follow_config(visit, visit.progress.sent)


async def _step(visit: Visit, result: VisitResult) -> None:
    """Raises what the Host waits for or stalls on."""
    await _follow_last_step(visit)
    if visit.goal.pool:
        await _take_in_hand_edits(visit, result)
        await _stop_at_failure(visit, result)
    if (settings := visit.goal.settings) is None:
        await _require_healthy(visit)
        return

    if visit.progress.reboot and visit.progress.reboot.into and not visit.reading.not_ready:
        await _require_healthy(visit)  # the rest is worked out for the Talos that it has now
    async with in_service_if_refused(visit):
        work = remaining_work(visit.record, settings, keeps_name=visit.goal.node is not None)
    # A new config goes to an unhealthy machine too, since it may be the cure.
    if changed_places(visit.reading.config, work.config):
        await changing.change_config(visit, work.config)
    # So does another patch release of a program whose upgrade has yet to turn Ready.
    if again := same_minor(work.programs, visit.progress.upgraded, work.config):
        await changing.change_programs(visit, settings, again)
    if not (work.talos and visit.progress.drained) or visit.progress.reboot:
        await _require_healthy(visit)
        await _name_new_installer(visit, settings)
    elif fault := visit.reading.not_ready:  # the drain for its upgrade is under way, and stays so
        raise fault
    wanted = settings.talos or TalosRevision()
    if work.talos:
        await changing.upgrade_talos(visit, work.talos, wanted)
    if programs := next_programs(work.programs, wanted):
        await changing.upgrade_kubernetes(visit, settings, programs)
    result.evidence, faults = await evidence.gather(
        visit.machine, settings, machine_config(visit.record.base), visit.reading.config
    )
    if faults:
        raise min(faults, key=lambda fault: fault.waiting)


async def _require_healthy(visit: Visit) -> None:
    if fault := visit.reading.not_ready:
        reboot = visit.progress.reboot
        raise (reboot and overdue(reboot, visit.goal, visit.now, fault.seen)) or fault
    await return_to_service(visit)


async def _name_new_installer(visit: Visit, settings: NodeConfig) -> None:
    """Talos leaves the old installer in the config, where a reinstall would find it."""
    if installer := visit.progress.installer:
        edit = BaseEdit(installer=installer)
        if changed_places(visit.reading.config, new := with_layers(visit.record, settings, edit)):
            await changing.change_config(visit, new, edit)
        await visit.note(installer=None)


async def _take_in_hand_edits(visit: Visit, result: VisitResult) -> None:
    goal, reading, record = visit.goal, visit.reading, visit.record
    if edit := find_hand_edit(record, reading, goal.settings):
        result.drifted, result.question = edit.names, edit.question
        # An edit is shown in the status first and repaired in the next visit, so that it is seen.
        repairs = goal.repairs and edit.is_repairable and goal.shown == edit.question
        overwrites = goal.decision == f"overwrite:{edit.question}" and edit.can_be_overwritten
        if goal.decision == f"keep:{edit.question}":
            record = keeping(edit, record, reading, goal.settings or NodeConfig(), goal.host)
        elif not (overwrites or repairs):
            fault = edit.fault(goal.host, repairs=goal.repairs)
            if not fault.waiting:  # nobody may decide for days
                fault = await despite(fault, visit, _require_healthy(visit))
                # The question changes with the record.
                asked = find_hand_edit(visit.record, reading, goal.settings) or edit
                result.question = asked.question
            raise fault
        elif edit.staged:
            await visit.machine.apply(reading.running, ApplyMode.NO_REBOOT)
        result.drifted = result.question = None
        await visit.note(replace(record, applied=reading.running), os=reading.os)
        raise under_way("its edit is being undone" if repairs else _DECIDED)
    if changed_places(machine_config(record.applied), reading.config):
        await visit.note(replace(record, applied=reading.running))
    if reading.stage == "running" and not (visit.progress.reboot and visit.progress.reboot.into):
        await visit.note(os=reading.os, identity=reading.identity or visit.progress.identity)


async def _stop_at_failure(visit: Visit, result: VisitResult) -> None:
    if (failure := visit.progress.failure) is None:
        return
    goal, question = visit.goal, short_digest(failure.to_json())
    if failure.revision != goal.revision or goal.decision == f"retry:{question}":
        await visit.note(failure=None)
        raise under_way("it is about to be tried again")
    result.question = question
    retry = hint("to try again, run {}", "nodesmith", "resolve", goal.host, "--retry")
    fault = Fault(Reason.read(failure.reason), failure.seen, joined(failure.fix, retry))
    # A machine that went back to what it had can take pods again.
    raise await despite(fault, visit, _require_healthy(visit))
