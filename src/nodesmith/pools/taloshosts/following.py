"""Finds out what became of a config that was sent, or of a reboot, and notes it."""

from dataclasses import replace

from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.talos.changes import change_digests, config_digest, with_values_from
from nodesmith.formats.duration import format_age, format_time
from nodesmith.pools.taloshosts.changing import HAS_LIFECYCLE, reboot_after_install
from nodesmith.pools.taloshosts.machine_log import install_never_began
from nodesmith.pools.taloshosts.record import (
    MachineReboot,
    MachineRecord,
    SentConfig,
    machine_config,
)
from nodesmith.pools.taloshosts.upgrades import edited, shortfall
from nodesmith.pools.taloshosts.visit import (
    MachineGoal,
    RecordKeeper,
    Visit,
    VisitContext,
    under_way,
)
from nodesmith.pools.taloshosts.work import as_text
from nodesmith.talosapi.machine import ApplyMode

_MOST_LOST_INSTALLS = 2
_SEE_CONSOLE = "look at its console"
# No boot passes through these, so waiting for its end would only hide them.
_OF_NO_REBOOT = (
    Reason.TALOSCONFIG_EXPIRED,
    Reason.ROLE_TOO_WEAK,
    Reason.UNAUTHORIZED,
    Reason.UNKNOWN_AUTHORITY,
    Reason.MAINTENANCE_MODE,
)


async def while_away(
    fault: Fault,
    record: MachineRecord,
    keeper: RecordKeeper,
    goal: MachineGoal,
    context: VisitContext,
) -> Fault | None:
    """Explains why a machine does not answer, if a change of ours is the reason."""
    sent, reboot, now = record.progress.sent, record.progress.reboot, context.clock()
    if sent and sent.how == "Trial":
        if not sent.cut_off:
            await keeper.save(record, sent=sent.model_copy(update={"cut_off": True}))
        ends = sent.at + context.waits.trial
        if now < ends + goal.deadline:
            seen = (
                f"it does not answer with its new config, which Talos drops at {format_time(ends)}"
            )
            return Fault(Reason.TRIAL_FAILED, seen, waiting=True)
        return Fault(
            Reason.TRIAL_FAILED, f"it has not come back from a trial: {fault.seen}", _SEE_CONSOLE
        )
    if reboot and (fault.waiting or fault.reason not in _OF_NO_REBOOT):
        return overdue(reboot, goal, now, fault.seen) or _rebooting(reboot)
    return None


def overdue(reboot: MachineReboot, goal: MachineGoal, now: float, why: str) -> Fault | None:
    if now < reboot.at + goal.deadline:
        return None
    cause = f"upgrade to {reboot.into}" if reboot.into else "reboot"
    seen = f"it is not back {format_age(goal.deadline)} after its {cause}: {why}"
    fix = f"{_SEE_CONSOLE}, or raise spec.rollout.progressDeadline"
    return Fault(Reason.UPGRADE_FAILED if reboot.into else Reason.APPLY_FAILED, seen, fix)


async def follow_reboot(visit: Visit, reboot: MachineReboot) -> None:
    reading = visit.reading
    if reading.boot_id != reboot.boot_id:
        await _verify_upgrade(visit, reboot)
        return
    if reboot.phase == "Asked" or reading.is_going_down:
        raise overdue(reboot, visit.goal, visit.now, "it has not gone down") or _rebooting(reboot)
    if reboot.phase == "Installed":
        await reboot_after_install(visit)
    waits, installs = visit.context.waits, reboot.into and reading.os.minor >= HAS_LIFECYCLE
    if reboot.log_mark and visit.now >= reboot.at + waits.lost_request:
        if await install_never_began(visit.machine, reboot.log_mark):
            await visit.note(reboot=None)
            return
        reboot = reboot.model_copy(update={"log_mark": None})
        await visit.note(reboot=reboot)
    if visit.now < reboot.at + (waits.lost_install if installs else waits.lost_request):
        raise under_way("it may still be installing") if installs else _rebooting(reboot)
    if installs:  # a second install would overwrite the version that Talos can go back to
        await visit.note(reboot=reboot.model_copy(update={"phase": "Installed", "unsure": True}))
        await reboot_after_install(visit)
    await visit.note(reboot=None)  # the request never arrived, so it is made again


async def _verify_upgrade(visit: Visit, reboot: MachineReboot) -> None:
    """Talos may go back to the old version until it is first ready, so this runs until then."""
    reading, into = visit.reading, reboot.into
    # While it boots, it may not have listed its extensions yet.
    if into is None or (reading.stage != "running" and reading.os.version == into.version):
        return
    if not (seen := shortfall(into, reading.os)):
        await visit.note(lost_installs=0)
        return
    ordinary = reboot.model_copy(update={"into": None, "installer": None})
    if reboot.unsure and (lost := visit.progress.lost_installs) < _MOST_LOST_INSTALLS:
        await visit.note(reboot=ordinary, lost_installs=lost + 1)
        return
    fix = (
        f"Talos goes back if the new version fails to install or boot, so {_SEE_CONSOLE}"
        if reading.os.version != into.version
        else "correct the installer in spec.hosts.talos"
    )
    fault = Fault(Reason.UPGRADE_FAILED, seen, fix)
    await visit.fail(fault, reboot=ordinary, os=reading.os, lost_installs=0)


async def follow_config(visit: Visit, sent: SentConfig) -> None:
    reading, machine = visit.reading, visit.machine
    on_first_trial = sent.how == "Trial" and reading.boot_id == sent.boot_id and not reading.saved
    is_saved = config_digest(reading.next_config) == sent.digest and not on_first_trial
    if config_digest(reading.config) == sent.digest:
        if not is_saved:
            if visit.now < sent.at + visit.context.waits.effect:
                raise under_way("its new config is on trial")
            await machine.apply(reading.running, ApplyMode.NO_REBOOT)
            raise under_way("its new config has passed its trial")
        await _accept(visit, sent, reading.running)
    elif is_saved:  # the reboot never came, and the revision may have changed since
        await machine.apply(reading.running, ApplyMode.NO_REBOOT)
        raise under_way("it is taking its new config")
    elif not on_first_trial and (arrived := _under_a_hand_edit(visit, sent)):
        await _accept(visit, sent, arrived)
    # A trial may also cut off the store, and then nothing could be noted while it lasted.
    elif sent.how == "Trial" and (sent.cut_off or visit.now > sent.at + visit.context.waits.trial):
        seen = (
            "its new config could not be confirmed over a new connection, so Talos took that back"
        )
        fix = "correct the layers' network settings, which must keep the Host's address"
        await visit.fail(Fault(Reason.TRIAL_FAILED, seen, fix), sent=None)
    elif sent.how == "Staged" and reading.boot_id != sent.boot_id:
        seen = "it booted with its old config, and not the one that was staged"
        await visit.fail(Fault(Reason.APPLY_FAILED, seen, _SEE_CONSOLE), sent=None)
    else:
        await visit.note(sent=None)


def _under_a_hand_edit(visit: Visit, sent: SentConfig) -> str | None:
    """The config that was sent, if it arrived and someone has saved an edit on top of it."""
    reading, applied = visit.reading, machine_config(visit.record.applied)
    if not sent.changes or reading.next_config != reading.config:
        return None
    found = change_digests(applied, reading.config)
    if set(sent.changes) - found.keys():
        return None
    ours = (found[digest] for digest in sent.changes)
    return as_text(with_values_from(applied, reading.config, ours), visit.record)


async def _accept(visit: Visit, sent: SentConfig, applied: str) -> None:
    record = visit.record
    base = as_text(edited(machine_config(record.base), sent.edit), record)
    await visit.note(
        replace(record, base=base, applied=applied),
        sent=None,
        installer=None if sent.edit.installer else record.progress.installer,
        restarted_at=visit.now if sent.restarts else record.progress.restarted_at,
        old_containers=record.progress.old_containers | sent.old_containers,
        old_pods=record.progress.old_pods | sent.old_pods,
        upgraded=sorted({*record.progress.upgraded, *sent.edit.programs}),
    )


def _rebooting(reboot: MachineReboot) -> Fault:
    seen = f"it is rebooting into Talos {reboot.into}" if reboot.into else "it is rebooting"
    return Fault(Reason.REBOOT_PENDING, seen, waiting=True)
