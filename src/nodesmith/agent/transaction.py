"""Changes a host all or nothing.

The journal is durable before the first write, and saving the ledger is the commit. Whoever finds
a journal that the ledger has not passed undoes it, so a crash and a failure end the same way.
"""

import errno
import logging
from collections.abc import Mapping
from contextlib import suppress

from nodesmith.agent.changes import Changes
from nodesmith.agent.endpoints import HandshakeGuard
from nodesmith.agent.ledger import Journal, Ledger, Records
from nodesmith.agent.machine import LiveHost
from nodesmith.agent.root import Root, parents
from nodesmith.agent.root_snapshot import RootSnapshot
from nodesmith.agent.sysctls import set_again
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.plan import ON_UNITS, Action, Entry, Verb, least
from nodesmith.config.linux.system_trust import is_rebuilt

log = logging.getLogger(__name__)

_FIXES = {
    errno.ENOSPC: "free some space on that filesystem",
    errno.EDQUOT: "free some space on that filesystem",
    errno.EROFS: "mount it read-write, or choose another path",
    errno.EACCES: "give nodesmith write access there, or run it as root",
    errno.EPERM: "run nodesmith as root, and check that it does not have the immutable attribute",
    errno.EBUSY: "it is a mount point, so unmount it or choose another path",
}


def file_fault(error: OSError) -> Fault:
    if error.errno == errno.EISDIR:
        return Fault(
            Reason.APPLY_FAILED,
            f"{error.filename} is a directory, and nodesmith only writes and removes files",
            "name the files inside it instead, or remove the directory on the host yourself",
        )
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = _FIXES.get(error.errno or 0, "correct that on the host, or choose another path")
    reason = Reason.NO_SPACE if full else Reason.APPLY_FAILED
    return Fault(reason, f"{error.filename}: {error.strerror}", fix)


class RolledBack(Fault):
    def __init__(self, cause: Fault, outcome: str, *, disturbed: bool) -> None:
        super().__init__(cause.reason, f"{cause.seen}, {outcome}", cause.fix)
        self.disturbed = disturbed  # units were restarted, so a retry is not free


class Transaction:
    """Applies changes to a root, or undoes them. Use it under the lock of `Records`."""

    def __init__(self, root: Root, machine: LiveHost | None) -> None:
        self._root = root
        self._machine = machine
        self._records = Records(root)

    def run(
        self,
        changes: Changes,
        ledger: Ledger,
        revision: str | None,
        attempt: str,
        guard: HandshakeGuard | None = None,
    ) -> Ledger:
        """Returns the committed ledger, or raises RolledBack with the host as it was."""
        try:
            journal = self._begin(changes, ledger, attempt)
        except OSError as error:
            self._records.remove_unused(ledger)
            raise RolledBack(file_fault(error), "so nothing was changed", disturbed=False) from None
        sysctls, units = changes.sysctls.wanted, changes.units.wanted
        unreached = {action for action in journal.actions if action.verb in ON_UNITS}
        try:
            if self._machine:
                self._machine.disable_first(units)
            self._put(changes.files, ledger.directories, journal.directories)
            if self._machine:
                journal = journal.model_copy(update={"acting": True})
                self._records.save(journal)
                removed = [path for path, entry in changes.files.items() if entry is None]
                steps = self._machine.steps(
                    journal.actions,
                    sysctls,
                    units,
                    removed,
                    modules=changes.modules.wanted,
                    arguments=changes.arguments,
                    leaving=changes.leaving,
                )
                for action, step in steps:
                    unreached -= {action}
                    step()
                unreached.clear()
                changes.sysctls.managed = set_again(self._root, changes.sysctls.managed)
            self._read_back(changes.files)
            if guard:
                guard.check()
            committed = self._committed(changes, ledger, journal, revision)
            self._records.save(committed)
        except (OSError, Fault) as error:
            fault = file_fault(error) if isinstance(error, OSError) else error
            # Units that the change never reached need no undoing.
            begun = tuple(action for action in journal.actions if action not in unreached)
            journal = journal.model_copy(update={"actions": begun})
            outcome = self._roll_back_after_failure(journal, ledger)
            raise RolledBack(fault, outcome, disturbed=journal.disturbs) from None
        self._records.drop_journal(committed)
        return committed

    def recover(self, ledger: Ledger) -> Journal | None:
        """Undo a transaction that was cut short, and return its journal."""
        journal = self._records.read(Journal)
        if journal is None:
            return None
        if journal.serial != ledger.serial:
            self._records.drop_journal(ledger)
            return None
        log.warning("undoing an interrupted change to %s", self._root.directory)
        self._roll_back(journal, ledger)
        return journal

    def _begin(self, changes: Changes, ledger: Ledger, attempt: str) -> Journal:
        for entry in changes.keep:
            self._records.keep(entry)
        journal = Journal(
            serial=ledger.serial,
            attempt=attempt,
            files={path: self._records.keep(entry) for path, entry in changes.found.items()},
            directories=self._missing_directories(changes.files),
            sysctls=changes.sysctls.found,
            units=changes.units.found,
            modules=changes.modules.found,
            actions=tuple(self._machine.needed(least(changes.actions)) if self._machine else ()),
        )
        self._records.save(journal)
        return journal

    def _missing_directories(self, files: Mapping[str, Entry | None]) -> list[str]:
        root = RootSnapshot(self._root.directory)
        return sorted(path for path in _directories(files) if not root.locate(path).is_directory)

    def _put(self, files: Mapping[str, Entry | None], prune: list[str], make: list[str]) -> None:
        """Writes and removes files. It creates `make`, and removes those of `prune` left empty."""
        writes = {path: entry for path, entry in files.items() if entry}
        for path in files.keys() - writes.keys():
            self._root.remove(path)
        # An empty registry directory would still hide containerd's _default.
        for directory in sorted(set(prune) - _directories(files), reverse=True):
            self._root.remove_directory(directory)
        for directory in make:
            self._root.make_directory(directory, sync=False)
        # Whatever can run out of space happens before any file is replaced.
        for path, entry in writes.items():
            self._root.stage(path, entry)
        # hosts.toml comes after the CA file that it names, since a pull may read it at once.
        for path in sorted(writes, key=lambda path: path.endswith(".toml")):
            self._root.publish(path, sync=False)
        self._root.sync_entries([*make, *writes])

    def _read_back(self, files: Mapping[str, Entry | None]) -> None:
        for path, entry in files.items():
            rebuilt = self._machine and is_rebuilt(path)  # the bundle's own check covers these
            if not rebuilt and not self._holds(path, entry):
                raise Fault(
                    Reason.APPLY_FAILED,
                    f"{path} did not read back as written",
                    "check that its mode lets nodesmith read it, and that nothing else writes it",
                )

    def _holds(self, path: str, entry: Entry | None) -> bool:
        try:
            return self._root.read(path) == entry
        except IsADirectoryError:
            return entry is None
        except PermissionError:  # a mode that shuts us out must not block its own rollback
            return False

    def _committed(
        self, changes: Changes, ledger: Ledger, journal: Journal, revision: str | None
    ) -> Ledger:
        made = {*ledger.directories, *journal.directories}
        update: dict[str, object] = {
            "serial": ledger.serial + 1,
            "revision": revision,
            "files": changes.managed_files,
            "directories": sorted(path for path in made if self._root.locate(path).is_directory),
            "failure": None,
            "corrections": changes.corrections,
        }
        if machine := self._machine:
            update["sysctls"] = changes.sysctls.managed
            update["units"] = changes.units.read_back(machine.enablement)
            update["modules"] = changes.modules.read_back(machine.modules.read)
            if Action(Verb.REBOOT) in journal.actions:
                update["reboot_from"] = machine.boot_id()
        return ledger.model_copy(update=update)

    def _roll_back_after_failure(self, journal: Journal, ledger: Ledger) -> str:
        try:
            problems = self._roll_back(journal, ledger)
        except OSError as error:
            return f"and the rollback must be tried again ({error.filename}: {error.strerror})"
        if problems:
            return f"so the files were rolled back (but then {problems[0].seen})"
        return "so the host was rolled back"

    def _roll_back(self, journal: Journal, ledger: Ledger) -> list[Fault]:
        if self._machine:
            with suppress(Fault):  # `_undo_actions` tries again, and reports it
                self._machine.disable_first(journal.units)
        files = {}
        for path, snapshot in journal.files.items():
            with suppress(OSError):
                self._root.unstage(path)
            if not self._holds(path, entry := self._records.entry(snapshot)):
                files[path] = entry
        self._put(files, journal.directories, self._missing_directories(files))
        problems = _undo_actions(self._machine, journal) if self._machine else []
        self._records.drop_journal(ledger)
        return problems


def _directories(files: Mapping[str, Entry | None]) -> set[str]:
    return {directory for path, entry in files.items() if entry for directory in parents(path)}


def _undo_actions(machine: LiveHost, journal: Journal) -> list[Fault]:
    """Makes restored files take effect. Every step runs, and their faults are returned."""
    actions = [action for action in journal.actions if journal.acting and machine.has(action)]
    problems = []
    for _, step in machine.steps(
        actions, journal.sysctls, journal.units, [], modules=journal.modules
    ):
        try:
            step()
        except Fault as fault:
            log.warning("the rollback met another fault: %s", fault)
            problems.append(fault)
    return problems
