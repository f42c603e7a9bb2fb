"""Brings one root to a config: recover, render, compare, and change only what differs."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from nodesmith.agent.changes import Changes, compare
from nodesmith.agent.corrections import with_due_corrections
from nodesmith.agent.daemons import Daemon
from nodesmith.agent.docker import DOCKER_RESTART, Drain
from nodesmith.agent.endpoints import HandshakeGuard
from nodesmith.agent.ledger import (
    FailedAttempt,
    FirstBoot,
    Journal,
    Ledger,
    Records,
    Snapshot,
    adopt_first_boot,
)
from nodesmith.agent.machine import LiveHost
from nodesmith.agent.questions.answers import Answers
from nodesmith.agent.root import Root
from nodesmith.agent.transaction import RolledBack, Transaction, file_fault
from nodesmith.agent.trees import RootTree
from nodesmith.agent.watched_root import LastResult
from nodesmith.api.agents import HOST_STATE
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.plan import HostPlan, Verb
from nodesmith.config.linux.render import render
from nodesmith.config.revision import known_secrets
from nodesmith.formats.terminal import some

log = logging.getLogger(__name__)

# Seconds to the first, second and later retries on a live host. A directory root has no wait.
AFTER_RESTARTS = (120, 300, 900, 3600)
AFTER_WRITES = (15, 30, 60, 300)
AFTER_INTERRUPTION = (0, 0, *AFTER_RESTARTS)
# Their flags say which files to edit, and that must not change while one is restarting.
_REMEMBERED = ("containerd", "kubelet")
_INTERRUPTED = Fault(
    Reason.APPLY_FAILED,
    "the agent keeps stopping while it applies this revision",
    "check that no file's onChange restarts the agent, and that the host does not crash",
)


@dataclass(frozen=True)
class Applied:
    plan: HostPlan
    drifted: list[str] = field(default_factory=list)  # found, and left as it is
    repaired: list[str] = field(default_factory=list)
    reboot_pending: bool = False
    daemons: dict[str, Daemon] = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    """A root beside a config, before anything is changed."""

    ledger: Ledger
    plan: HostPlan
    changes: Changes


class Applier:
    """Applies configs to a root, or without `machine` to a directory. It blocks; raises Fault."""

    def __init__(
        self, root: Root, machine: LiveHost | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self.root = root
        self.machine = machine
        self.answers = Answers()
        self._clock = clock
        self._records = Records(root)
        self._transaction = Transaction(root, machine)
        self._unsaved: FailedAttempt | None = None
        self._last_plan = LastResult[HostPlan](root)

    def apply(
        self,
        config: NodeConfig,
        revision: str,
        *,
        repair: bool = True,
        may_edit_runtime: bool = True,
        drain: Drain = Drain.IMPOSSIBLE,
    ) -> Applied:
        if self.machine:
            self.machine.keep_secret(known_secrets(config))
        with self.ledger() as ledger:
            daemons = self.machine.daemons() if self.machine else {}
            seen = {name: daemons[name].argv for name in _REMEMBERED if name in daemons}
            ledger = self._records.update(ledger, command_lines=ledger.command_lines | seen)
            # With trust.distrust, rendering reads every public root, which is too much for a check.
            plan = self._last_plan.get(
                (config, revision, ledger, daemons, may_edit_runtime),
                lambda root: self._render(
                    root, config, revision, ledger, daemons, may_edit_runtime
                ),
            )
            changes = compare(plan, ledger, self.root, self.machine, revision)
            drifted = changes.drifted if ledger.revision == revision else []
            if drifted and not repair:
                return Applied(plan, drifted=drifted, daemons=daemons)
            if self.machine and (refusal := self.machine.docker_refusal(changes.actions, drain)):
                if ledger.revision != revision:
                    raise refusal
                changes.actions.discard(DOCKER_RESTART)  # nobody drains the node for a repair
            ledger = self._commit(changes, ledger, revision, config)
            if self.machine and changes.any:
                daemons = self.machine.daemons()
            pending = self._reboot_pending(ledger)
            return Applied(plan, repaired=drifted, reboot_pending=pending, daemons=daemons)

    def survey(
        self,
        config: NodeConfig,
        revision: str | None,
        *,
        may_edit_runtime: bool = True,
        alone: bool = False,
    ) -> Survey | None:
        """Does what `apply` does before its first write. `alone` leaves all other paths out.

        Returns None where `apply` would begin by undoing a change, or by adopting a first boot.
        """
        ledger = self._records.read(Ledger)
        if self._records.read(Journal) or (ledger is None and self._records.read(FirstBoot)):
            return None
        ledger, daemons = ledger or Ledger(), self.machine.daemons() if self.machine else {}
        plan = self._render(self.root, config, revision, ledger, daemons, may_edit_runtime)
        if alone:
            paths = ledger.files.keys() & map(self.root.canonical, plan.files)
            files = {path: ledger.files[path] for path in paths}
            ledger = Ledger(files=files, directories=ledger.directories)
        return Survey(ledger, plan, compare(plan, ledger, self.root, self.machine, revision))

    def uninstall(self) -> list[str]:
        """Restore every original, run what that calls for, and return the paths."""
        if self.root.names(HOST_STATE) is None:
            return []
        with self.ledger() as ledger:
            changes = compare(HostPlan(), ledger, self.root, self.machine)
            # A unit that was stopped, as by `kubeadm reset`, may be unable to start again.
            changes.actions = {
                replace(action, verb=Verb.TRY_RESTART) if action.verb is Verb.RESTART else action
                for action in changes.actions
            }
            self._reboot_pending(self._transaction.run(changes, ledger, None, "uninstall"))
            self._records.erase()
            return sorted(changes.files)

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """Holds the root's lock, with any interrupted change undone."""
        opened = False
        try:
            with self._records.locked():
                ledger = self._records.read(Ledger) or adopt_first_boot(self.root)
                journal = self._transaction.recover(ledger)
                if journal and journal.disturbs:
                    ledger = self._failed(ledger, journal.attempt, _INTERRUPTED, AFTER_INTERRUPTION)
                opened = True
                yield ledger
        except OSError as error:
            raise file_fault(error).but(of_setup=not opened) from None

    def _render(
        self,
        root: Root,
        config: NodeConfig,
        revision: str | None,
        ledger: Ledger,
        daemons: dict[str, Daemon],
        may_edit_runtime: bool,
    ) -> HostPlan:
        facts = self.machine.facts(daemons) if self.machine else HostFacts()
        command_lines = {**ledger.command_lines, **facts.command_lines}
        facts = replace(facts, tree=RootTree(root, ledger), command_lines=command_lines)
        return with_due_corrections(
            lambda held: render(config, facts, may_edit_runtime=may_edit_runtime, withheld=held),
            ledger,
            root,
            revision,
        )

    def _commit(
        self, changes: Changes, ledger: Ledger, revision: str, config: NodeConfig
    ) -> Ledger:
        recorded = ledger.revision, ledger.files, ledger.sysctls, ledger.units
        wanted = revision, changes.managed_files, changes.sysctls.managed, changes.units.managed
        if not changes.any and (*recorded, ledger.modules) == (*wanted, changes.modules.managed):
            return self._records.update(ledger, failure=None)
        attempt, failure = _attempt(revision, changes), self._unsaved or ledger.failure
        # A clock that was set back must not put the retry off.
        wait = failure.retry_at - self._clock() if failure and failure.attempt == attempt else 0
        if failure and 0 < wait <= max(AFTER_RESTARTS):
            # Release 0.1.0 stored only the message, which ends with its own advice.
            fix = failure.fix or "once that is done, the agent tries again by itself"
            raise Fault(failure.reason, failure.seen or failure.message, fix)
        # Undoing a repair would keep the drift, and undoing a distrust would keep the root.
        guarded = changes.any and revision != ledger.revision and not changes.withdraws_trust
        guard = HandshakeGuard(self.machine, config) if self.machine and guarded else None
        try:
            committed = self._transaction.run(changes, ledger, revision, attempt, guard)
        except RolledBack as fault:
            if self.machine:
                delays = AFTER_RESTARTS if fault.disturbed else AFTER_WRITES
                self._failed(ledger, attempt, fault, delays)
            raise
        self._unsaved = None
        if changes.any:
            changed = [*changes.files, *changes.settings]
            log.info("applied %s to %s: %s", revision, self.root.directory, some(changed, 20))
        return committed

    def _failed(self, ledger: Ledger, attempt: str, fault: Fault, delays: Sequence[int]) -> Ledger:
        earlier = self._unsaved or ledger.failure
        times = earlier.times + 1 if earlier and earlier.attempt == attempt else 1
        self._unsaved = FailedAttempt(
            attempt=attempt,
            times=times,
            retry_at=self._clock() + delays[min(times, len(delays)) - 1],
            reason=fault.reason,
            message=fault.message,
            seen=fault.seen,
            fix=fault.fix,
        )
        with suppress(OSError):  # a full disk must not bring a restart loop
            ledger, self._unsaved = self._records.update(ledger, failure=self._unsaved), None
        return ledger

    def _reboot_pending(self, ledger: Ledger) -> bool:
        if self.machine is None or ledger.reboot_from is None:
            return False
        if ledger.reboot_from == self.machine.boot_id():
            self.machine.request_reboot()
            return True
        self._records.update(ledger, reboot_from=None)
        return False


def _attempt(revision: str, changes: Changes) -> str:
    """Identifies a change, so that a failed one waits for its retry and any other does not."""
    files = {path: Snapshot.of(entry) for path, entry in changes.files.items()}
    return hashlib.sha256(repr((revision, files, changes.settings)).encode()).hexdigest()
