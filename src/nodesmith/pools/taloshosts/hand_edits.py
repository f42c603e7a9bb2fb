"""Finds what someone else changed on a machine, and takes it in only when told to."""

from contextlib import suppress
from dataclasses import dataclass, replace

from nodesmith.api.hints import hint, joined
from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.taloshosts import TalosVersions
from nodesmith.config.disruption import Disruption
from nodesmith.config.talos.changes import changed_places, config_digest, with_values_from
from nodesmith.config.talos.documents import Place
from nodesmith.config.talos.effects import LIVE, effects
from nodesmith.formats.digest import short_digest
from nodesmith.formats.terminal import some
from nodesmith.pools.taloshosts.reading import MachineReading
from nodesmith.pools.taloshosts.record import MachineRecord, machine_config
from nodesmith.pools.taloshosts.upgrades import differs, lowers_minor, raises_minor
from nodesmith.pools.taloshosts.work import as_text, with_layers


@dataclass(frozen=True)
class HandEdit:
    question: str  # is new for each edit, so that a decision never covers a later one
    running: list[Place]
    staged: list[Place]
    os: str = ""  # how it was upgraded
    is_repairable: bool = False  # undoing it disrupts nothing, so it needs no budget and no window
    undo: str = ""  # how to undo it, where `--overwrite` cannot
    raises_kubernetes: bool = False  # by a minor version, which nodesmith never lowers
    reboot: str = ""  # how to finish it, if the revision asks for it and it waits for a boot

    @property
    def can_be_overwritten(self) -> bool:
        return not (self.raises_kubernetes or self.reboot)

    @property
    def names(self) -> list[str]:
        """Only places are told, as their values may be secret."""
        places = dict.fromkeys(map(str, [*self.running, *self.staged]))
        return [*places, *(["Talos"] if self.os else [])]

    def undoing(self, host: Key) -> str:
        return self.undo or hint("to undo it, run {}", "nodesmith", "resolve", host, "--overwrite")

    def fault(self, host: Key, *, repairs: bool = False) -> Fault:
        if self.reboot:
            seen = f"outside nodesmith, {some(self.names)} changed as the layers ask"
            return Fault(Reason.DRIFTED, f"{seen}, which takes effect only at a boot", self.reboot)
        if self.os:
            seen, keep = f"Talos was changed {self.os}", "set spec.hosts.talos to match"
        elif self.staged:
            seen = f"a change to {some([*map(str, self.staged)])} was staged or put on trial"
            keep = "finish that change"
        else:
            seen = f"{some([*map(str, self.running)])} changed"
            keep = hint("to keep that, run {}", "nodesmith", "resolve", host, "--keep")
        seen = f"outside nodesmith, {seen}"
        if repairs and self.is_repairable:
            return Fault(Reason.DRIFTED, f"{seen}, which is being undone", waiting=True)
        seen += ", and onDrift repairs only what can be undone live" if repairs else ""
        return Fault(Reason.DRIFTED, seen, joined(keep, self.undoing(host)))


def find_hand_edit(
    record: MachineRecord, reading: MachineReading, settings: NodeConfig | None
) -> HandEdit | None:
    """Finds an edit that the revision would undo. One that it asks for is none, once in effect."""
    progress, applied = record.progress, machine_config(record.applied)
    saved = reading.next_config
    if applied is reading.config is saved and reading.os == progress.os:
        return None
    ours = {config_digest(applied), progress.sent.digest if progress.sent else ""}
    digests = config_digest(reading.config), config_digest(saved)
    running = [] if digests[0] in ours else changed_places(applied, reading.config)
    staged = [] if digests[1] in {*ours, digests[0]} else changed_places(reading.config, saved)
    is_asked_for = False
    if running and digests[1] != digests[0]:
        staged = staged or running
    elif running and settings:
        with suppress(Fault):
            is_asked_for = not changed_places(with_layers(record, settings), reading.config)
    if is_asked_for:  # a machine shows no saved config if it has booted since
        found = effects(running if reading.saved else [], applied, reading.config)
        running = [place for place in found if found[place].disruption is Disruption.REBOOT]
    wanted = (settings and settings.talos) or TalosVersions()
    upgraded = (
        reading.stage == "running"
        and not (progress.reboot and progress.reboot.into)
        and reading.os != progress.os
        and differs(reading.os, wanted)
    )
    if not (running or staged or upgraded):
        return None
    os = f"from {progress.os} to {reading.os}" if upgraded else ""
    undoing = effects(running, reading.config, applied).values()
    is_live = not (staged or os or is_asked_for) and all(
        effect.why == LIVE.why for effect in undoing
    )
    undo = ""
    if upgraded and lowers_minor(reading.os, wanted):
        undo = hint("to undo it, run {}", "talosctl", "rollback", "--nodes", reading.host)
    if raised := bool(running and raises_minor(applied, reading.config)):
        undo = "nodesmith cannot undo it, as that would lower the minor version of Kubernetes"
    reboot = ""
    if is_asked_for and not os:
        reboot = hint("drain its Node, and run {}", "talosctl", "reboot", "--nodes", reading.host)
    question = short_digest([*digests, os, record.version])
    return HandEdit(question, running, staged, os, is_live, undo, raised, reboot)


def keeping(
    edit: HandEdit, record: MachineRecord, reading: MachineReading, settings: NodeConfig, host: Key
) -> MachineRecord:
    """Takes the edit into the base, unless the layers would then undo it."""
    if edit.os or edit.staged or edit.reboot:
        raise edit.fault(host)
    base = with_values_from(machine_config(record.base), reading.config, edit.running)
    kept = replace(record, base=as_text(base, record), applied=reading.running)
    undone = set(changed_places(with_layers(kept, settings), reading.config))
    if contested := [
        str(place)
        for place in edit.running
        if place in undone or (not place.path and place.document in {p.document for p in undone})
    ]:
        seen = f"the edit to {some(contested)} cannot be kept, as the layers set that"
        raise Fault(
            Reason.DRIFTED, seen, joined("make the layers say the same", edit.undoing(host))
        )
    return kept
