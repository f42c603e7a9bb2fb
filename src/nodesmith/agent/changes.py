"""Compares a plan with a host: what to write and run, and what someone changed by hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from nodesmith.agent.ledger import Ledger, ManagedFile, ManagedSetting, Snapshot
from nodesmith.agent.machine import LiveHost
from nodesmith.agent.root import Root, as_read, parents
from nodesmith.agent.root_snapshot import RootSnapshot
from nodesmith.agent.sysctls import expanded, has_sysctl
from nodesmith.agent.system_store import trusted
from nodesmith.agent.trees import RootTree
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.plan import (
    DISRUPTIVE,
    Action,
    Entry,
    HostPlan,
    PlannedFile,
    PlannedPath,
    Verb,
)
from nodesmith.config.linux.render import refuse_reserved
from nodesmith.config.linux.syntax import same
from nodesmith.config.linux.sysctls import SYSCTL_FILE, proc_name
from nodesmith.config.linux.system_trust import FAMILIES
from nodesmith.formats.terminal import some


@dataclass
class SettingChanges:
    """The live settings of one kind, sysctls, units or modules."""

    wanted: dict[str, str] = field(default_factory=dict)  # those that must change
    found: dict[str, str] = field(default_factory=dict)  # what each of them is now
    managed: dict[str, ManagedSetting] = field(default_factory=dict)  # the ledger afterwards

    def read_back(self, read: Callable[[str], str]) -> dict[str, ManagedSetting]:
        """The ledger's entries, with each changed value as the host now spells it."""
        return {
            name: setting.model_copy(update={"observed": read(name)})
            if name in self.wanted
            else setting
            for name, setting in self.managed.items()
        }


@dataclass
class Changes:
    files: dict[str, Entry | None] = field(default_factory=dict)  # None: remove it
    found: dict[str, Entry | None] = field(default_factory=dict)  # what each holds now
    sysctls: SettingChanges = field(default_factory=SettingChanges)
    units: SettingChanges = field(default_factory=SettingChanges)
    modules: SettingChanges = field(default_factory=SettingChanges)
    arguments: list[str] = field(default_factory=list)  # the boot loader must then have them
    actions: set[Action] = field(default_factory=set)
    drifted: list[str] = field(default_factory=list)
    withdraws_trust: bool = False  # it takes a distrusted root away

    # The ledger afterwards, and the contents that it will refer to.
    managed_files: dict[str, ManagedFile] = field(default_factory=dict)
    keep: list[Entry | None] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, str]:
        return self.sysctls.wanted | self.units.wanted | self.modules.wanted

    @property
    def leaving(self) -> set[str]:
        """The settings that get their original value back."""
        kinds = self.sysctls, self.units, self.modules
        return {name for kind in kinds for name in kind.wanted if name not in kind.managed}

    @property
    def any(self) -> bool:
        return bool(self.files or self.settings or self.actions)


def compare(
    plan: HostPlan,
    ledger: Ledger,
    root: Root,
    machine: LiveHost | None,
    revision: str | None = None,
) -> Changes:
    """Lists what differs, and writes nothing. Without `machine`, no action will be run."""
    root = RootSnapshot(root.directory)
    changes, tree = Changes(), RootTree(root, ledger)
    changes.corrections = sorted(set(Correction) - plan.uncorrected.keys())
    wanted_files = _by_canonical_path(plan, root)
    withdrawn = all(root.canonical(path) in ledger.files for path in plan.blocks)
    is_applied = revision is not None and revision == ledger.revision
    for path in sorted({*wanted_files, *ledger.files}):
        found = None if path in ledger.directories else root.read(path)
        managed, original = ledger.files.get(path), tree.original(path)
        if wanted := wanted_files.get(path):
            _compare_file(changes, path, wanted, found, original, managed)
            if wanted.withdraws and withdrawn and not managed:  # the root has come back
                changes.drifted.append(path)
            elif is_applied and found and wanted.syntax and not (managed or wanted.on_write):
                # It needed no edit until now. A config_path is for `runtimeConfig` to allow.
                changes.drifted.append(path)
        elif managed and found != original:
            changes.files[path], changes.found[path] = original, found
            changes.actions.update(a for a in managed.actions if not machine or machine.has(a))
        elif managed and machine and not is_applied and _was_undone(managed, found):
            # The bundle and the daemons may still have what the file gave them.
            changes.files[path], changes.found[path] = original, found
            changes.actions.update(filter(machine.has, _without_a_drain(set(managed.actions))))
    for copy, (drop_in, rival) in plan.copies.items():
        written = [root.canonical(path) in ledger.files for path in (drop_in, copy)]
        if written == [True, False] and ledger.corrections and rival not in changes.drifted:
            changes.drifted.append(rival)  # it has come since, and `onDrift` decides
    withdrawing = {path for path, wanted in wanted_files.items() if wanted.withdraws}
    withdrawing.update(map(root.canonical, plan.blocks))
    changes.withdraws_trust = not withdrawing.isdisjoint(changes.files)
    _refuse_blocked_directories(changes, root)
    if machine is None:
        return changes

    enablement = {name: "enabled" if on else "disabled" for name, on in plan.units.items()}
    afresh = root.canonical(SYSCTL_FILE) in changes.files
    values = expanded(root, plan.sysctls, ledger.sysctls, afresh=afresh)
    sysctls = {name: " ".join(value.split()) for name, value in values.items()}
    # A setting leaves the kernel with its interface or module, and may come in another spelling.
    spelling = {proc_name(name): name for name in sysctls}
    known = {
        name if name in sysctls else spelling.get(proc_name(name), name): setting
        for name, setting in ledger.sysctls.items()
        if name in sysctls or has_sysctl(root, name)
    }
    changes.sysctls = _compare_settings(changes, "sysctl", sysctls, known, machine.sysctl)
    modules = machine.modules.wanted(plan.modules)
    changes.modules = _compare_settings(
        changes, "module", modules, ledger.modules, machine.modules.read
    )
    changes.arguments = plan.arguments
    changes.units = _compare_settings(changes, "unit", enablement, ledger.units, machine.enablement)
    _compare_bundle(changes, plan, ledger, root)
    return changes


def _compare_bundle(changes: Changes, plan: HostPlan, ledger: Ledger, root: Root) -> None:
    """Has the bundle rebuilt where it disagrees with files that are in place already."""
    paths = [*plan.anchors.values(), *plan.blocks]
    if not paths:
        return
    family = next(
        FAMILIES[action.target]
        for action in plan.files[paths[0]].actions
        if action.verb is Verb.UPDATE_TRUST
    )
    present = trusted(family, root)
    digests = {certificate.sha256 for certificate in present}
    unheeded = [path for sha256, path in plan.anchors.items() if sha256 not in digests]
    if any(certificate.key in plan.distrusted for certificate in present):
        unheeded += plan.blocks
    for path in unheeded:
        if root.canonical(path) not in changes.files:
            changes.actions.update(plan.files[path].actions)
            if ledger.revision and family.bundle not in changes.drifted:
                changes.drifted.append(family.bundle)


def _by_canonical_path(plan: HostPlan, root: Root) -> dict[str, PlannedPath]:
    spellings: dict[str, str] = {}
    for path in plan.files:
        canonical = root.canonical(path)
        refuse_reserved(canonical)
        _refuse_broken_link(path, root)
        if spellings.setdefault(canonical, path) != path:
            seen = f"{spellings[canonical]} and {path} are one file on this host"
            raise Fault(Reason.INVALID_CONFIG, seen, "keep only one of the two paths in the layers")
    refuse_nested(spellings)
    return {canonical: plan.files[path] for canonical, path in spellings.items()}


def refuse_nested(spellings: Mapping[str, str]) -> None:
    """Refuses a file under another. It takes each path as given, by its canonical form."""
    for canonical, path in spellings.items():
        if above := next((spellings[p] for p in parents(canonical) if p in spellings), None):
            seen = f"{above} cannot be both a file and the directory of {path}"
            raise Fault(Reason.INVALID_CONFIG, seen, "give one of the two files another path")


def left_as_edited(drifted: list[str]) -> Fault:
    fix = "undo the edit on the host, or set hosts.onDrift to Repair on the pool"
    return Fault(Reason.DRIFTED, f"{some(drifted)} changed on the host", fix)


def _refuse_blocked_directories(changes: Changes, root: Root) -> None:
    for path in (path for path, entry in changes.files.items() if entry):
        for directory in parents(path):
            if root.names(directory) is not None:
                break
            if changes.files[directory] if directory in changes.files else root.stat(directory):
                seen = f"cannot write {path}: {directory} is not a directory"
                raise Fault(Reason.APPLY_FAILED, seen, "remove that file, or choose another path")


def _refuse_broken_link(path: str, root: Root) -> None:
    for directory in parents(path):
        if root.stat(directory):
            return
        if root.read(directory):
            raise Fault(
                Reason.APPLY_FAILED,
                f"cannot write {path}: {directory} is a symlink to no directory inside the root",
                "make it a directory",
            )


def _compare_file(
    changes: Changes,
    path: str,
    wanted: PlannedPath,
    found: Entry | None,
    original: Entry | None,
    managed: ManagedFile | None,
) -> None:
    entry, actions = wanted.entry, {*wanted.actions, *wanted.on_write}
    if isinstance(entry, PlannedFile) and entry.owner:
        entry = replace(entry, owner=as_read(entry.owner))
    if wanted.syntax and isinstance(entry, PlannedFile):
        if isinstance(original, PlannedFile):
            entry = replace(entry, mode=entry.mode & original.mode, owner=original.owner)
        if isinstance(found, PlannedFile) and same(wanted.syntax, found.content, entry.content):
            entry, actions = replace(entry, content=found.content), set()
        changes.keep.append(entry)
    changes.keep.append(original)
    changes.managed_files[path] = ManagedFile(
        written=Snapshot.of(entry),
        original=Snapshot.of(original),
        syntax=wanted.syntax,
        actions=wanted.actions,
    )
    if found == entry:
        return
    if managed and Snapshot.of(found) != managed.written:
        changes.drifted.append(path)
        if Snapshot.of(entry) == managed.written:
            actions = _without_a_drain(actions)
    changes.files[path], changes.found[path] = entry, found
    changes.actions |= actions


def _was_undone(managed: ManagedFile, found: Entry | None) -> bool:
    """Whether someone took back a whole file of ours that has actions."""
    return bool(managed.actions) and not managed.syntax and Snapshot.of(found) != managed.written


def _without_a_drain(actions: set[Action]) -> set[Action]:
    """What may run after a change by someone else, for which nobody has drained the node."""
    if actions.isdisjoint({Action(Verb.DRAIN), Action(Verb.REBOOT)}):
        return actions
    return {action for action in actions if action.verb not in DISRUPTIVE}


def _compare_settings(
    changes: Changes,
    noun: str,
    wanted: Mapping[str, str],
    managed: Mapping[str, ManagedSetting],
    read: Callable[[str], str],
) -> SettingChanges:
    settings = SettingChanges()
    for name in sorted({*wanted, *managed}):
        found, before = read(name), managed.get(name)
        original = before.original if before else found
        value = wanted.get(name, original)
        unchanged = before if before and before.wanted == wanted.get(name) else None
        if name in wanted:
            fresh = ManagedSetting(wanted=value, observed=found, original=original)
            settings.managed[name] = unchanged or fresh
        if found == value or (unchanged and found == unchanged.observed):
            continue
        settings.found[name], settings.wanted[name] = found, value
        if unchanged:
            changes.drifted.append(f"{noun} {name}")
    return settings
