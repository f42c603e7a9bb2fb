"""The Host controller: applies the desired revision to a root, and reports the evidence."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nodesmith.agent.applier import Applied, Applier
from nodesmith.agent.changes import left_as_edited
from nodesmith.agent.docker import Drain
from nodesmith.agent.evidence import Findings, gather
from nodesmith.agent.handshakes import Handshakes
from nodesmith.agent.inventory import Inventory
from nodesmith.agent.machine import REBOOT_SENTINEL, LiveHost
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.host import DirectoryPods, HostPass
from nodesmith.agent.staticpods.nodename import by_root
from nodesmith.agent.transaction import file_fault
from nodesmith.api.hints import hint
from nodesmith.api.host import Host, HostStatus, HostTrust
from nodesmith.api.kinds import NODE_POOL, RENDERED_CONFIG, SECRET, Key
from nodesmith.api.reasons import Fault, Reason, setup_faults
from nodesmith.api.revision import NodeConfig
from nodesmith.api.rollout import (
    AWAITED_POOL,
    CHANGING_SINCE,
    DRAINED_FOR,
    EARLIER_REVISIONS,
    NEXT_REVISION,
)
from nodesmith.config.revision import load_revision
from nodesmith.formats.terminal import some
from nodesmith.runtime.controller import Controller, Pass
from nodesmith.runtime.outcome import Outcome, ready, waiting
from nodesmith.store.reader import Reader
from nodesmith.store.sqlite.locations import left_root

CHECK_INTERVAL = 10.0
_RETRY_SOON = 2.0
_TRIAL_INTERVAL = 60.0
_LEVELS = (Reason.VERIFIED, Reason.LOADED, Reason.DELIVERED)


class HostController(Controller[Host]):
    subject = Host
    unread_annotations = frozenset({NEXT_REVISION, CHANGING_SINCE, EARLIER_REVISIONS})

    def __init__(
        self,
        machine: LiveHost | None,
        pods: DirectoryPods,
        *,
        state: Path | None = None,
        interval: float = CHECK_INTERVAL,
        drain: Drain = Drain.IMPOSSIBLE,
    ) -> None:
        """`machine` is what the root `/` stands for; without it that root is refused."""
        self.inputs = [RENDERED_CONFIG, SECRET, *pods.inputs]
        self._own = Applier(machine.root, machine) if machine else None
        self._pods = pods
        self._state = state
        self._interval = interval
        self._drain = drain
        self._tried: tuple[object, dict[str, object]] = None, {}
        self._handshakes = Handshakes()
        # Each remembers what it last read, which makes a check of an unchanged root cheap.
        self._appliers: dict[Key, Applier] = {}
        self._inventories: dict[Key, Inventory] = {}

    async def reconcile(self, subject: Host, run: Pass) -> Outcome | None:
        if subject.spec.address:  # it is a Talos machine
            return None
        with setup_faults():
            applier = await self._applier(subject, run)
        outcome = await self._converge(subject, run, applier)
        if applier.machine is None or not isinstance(outcome.status, HostStatus):
            return outcome
        found = await self._facts_for_plan(subject, run, applier, outcome.status)
        return replace(outcome, status=outcome.status.model_copy(update=found))

    async def _facts_for_plan(
        self, host: Host, run: Pass, applier: Applier, status: HostStatus
    ) -> dict[str, object]:
        """Tries the fields again after a change, and otherwise only now and then."""
        from nodesmith.agent.forecast import facts_for_plan  # only a live host needs it

        occasion = host.spec, status.drifted, run.now // _TRIAL_INTERVAL
        if self._tried[0] != occasion:
            revision = host.spec.desired_revision if status.drifted else None
            config = await load_revision(run, host.namespace, revision) if revision else None
            found = await run.job(
                "trials", occasion[:2], lambda: facts_for_plan(applier, config, revision)
            )
            self._tried = occasion, found
        return self._tried[1]

    async def _converge(self, subject: Host, run: Pass, applier: Applier) -> Outcome:
        revision = subject.spec.desired_revision
        run.again_in(self._interval)
        if revision is None:
            status = HostStatus(trusted=await self._trusted(subject, run, applier, None))
            if awaited := subject.metadata.annotations.get(AWAITED_POOL):
                return Outcome.of(_awaiting(*awaited.partition("/")[::2]), status)
            return ready(Reason.UNASSIGNED, "no pool has given this host a revision", status)
        config = await load_revision(run, subject.namespace, revision)
        refuse_talos_revision(config)
        on = HostPass(run, subject, revision, config, applier.root, applier.machine is not None)
        config = await self._pods.extend(on)

        # Drift is reported first and repaired in the next pass, so that it is seen.
        repairs = subject.spec.on_drift == "Repair"
        drained = subject.metadata.annotations.get(DRAINED_FOR) == revision
        options: dict[str, Any] = {
            "drain": Drain.DONE if drained else self._drain,
            "repair": repairs and bool(subject.status.drifted),
            "may_edit_runtime": subject.spec.runtime_config == "Manage",
        }
        change = applier.root.directory, revision, config, options
        applied = await run.job("apply", change, lambda: applier.apply(config, revision, **options))
        trusted = await self._trusted(subject, run, applier, applied)
        if applied.drifted:
            return _drifted(on, applied.drifted, trusted, repairs=repairs)
        if applied.reboot_pending:
            fix = f"reboot the host, or run kured, which does so when it sees {REBOOT_SENTINEL}"
            fault = Fault(Reason.REBOOT_PENDING, f"{revision} needs a reboot", fix, waiting=True)
            return Outcome.of(fault, HostStatus(revision=subject.status.revision, trusted=trusted))
        evidence = partial(gather, applier, config, applied, self._handshakes)
        # A directory has no programs to ask.
        findings = await run.job("evidence", change, evidence) if applier.machine else evidence()
        findings.judge_distrust(config.trust.distrust, trusted)
        return await self._report(on, applied, findings, trusted)

    async def forget(self, key: Key, run: Pass) -> None:
        self._appliers.pop(key, None)
        self._inventories.pop(key, None)

    async def _trusted(
        self, host: Host, run: Pass, applier: Applier, applied: Applied | None
    ) -> HostTrust:
        inventory, machine = self._inventories.get(host.key), applier.machine
        if inventory is None or inventory.root.directory != applier.root.directory:
            inventory = self._inventories[host.key] = Inventory(applier.root, machine)

        def take() -> HostTrust:
            daemons = applied.daemons if applied else machine.daemons() if machine else {}
            return inventory.take(daemons, host.status.trusted)

        return await run.job("inventory", (inventory, applied), take)

    async def _report(
        self, on: HostPass, applied: Applied, findings: Findings, trusted: HostTrust
    ) -> Outcome:
        before = on.host.status
        repaired = applied.repaired or (before.repaired if before.revision == on.revision else [])
        if any(fault.waiting for fault in findings.faults):
            on.run.again_in(_RETRY_SOON)
        pods, pod_faults = await self._pods.observe(on)
        status = HostStatus(
            revision=on.revision,
            evidence=findings.claims,
            repaired=repaired,
            trusted=trusted,
            static_pods=pods,
            warnings=[warning.message for warning in applied.plan.warnings],
        )
        faults = [*findings.faults, *pod_faults]
        if faults:  # one whole fault is shown, and one that needs a person comes first
            return Outcome.of(min(faults, key=lambda fault: fault.waiting), status)
        levels = {claim.level for claim in findings.claims}
        reason = next((level for level in _LEVELS if level in levels), Reason.DELIVERED)
        message = f"{on.revision} was read back from the host{_handshakes_made(on, findings)}"
        return ready(reason, message, status)

    async def _applier(self, host: Host, run: Pass) -> Applier:
        directory = await own_directory(run, host, self._state)
        if directory == "/":
            if self._own is None:
                raise not_the_agent()
            return self._own
        if host.spec.desired_revision:
            try:
                Path(directory).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise file_fault(error) from None
        applier = self._appliers.get(host.key)
        if applier is None or applier.root.directory != Path(directory):
            applier = self._appliers[host.key] = Applier(Root(Path(directory)))
        return applier


def _handshakes_made(on: HostPass, findings: Findings) -> str:
    if not on.live and (on.config.trust.verify or on.config.trust.registries):
        return "; no handshake was tried, as its root is a directory"
    verified = {claim.target or "" for claim in findings.claims if claim.level == "Verified"}
    return f"; handshakes passed with {some(sorted(verified))}" if verified else ""


async def own_directory(reader: Reader, host: Host, state: Path | None) -> str:
    """Resolves a Host's root. It refuses another Host's, and one that the store has left behind."""
    if host.spec.root is None:
        raise Fault(
            Reason.INVALID_CONFIG,
            "the Host has no spec.root",
            "set spec.root to a directory, or to /",
        )
    directory = os.path.realpath(host.spec.root)
    sharing = await reader.find(Host, by_root, directory, spec_only=True)
    if other := next((one for one in sharing if one.key != host.key), None):
        place = "" if other.namespace == host.namespace else f" in namespace {other.namespace}"
        seen = f"Host {other.name}{place} has the root {directory} too"
        fix = "give each Host its own spec.root, or delete the old one after a change of name"
        raise Fault(Reason.OWNED_ELSEWHERE, seen, fix)
    if state and (fault := left_root(state, directory)):
        raise fault
    return directory


def refuse_talos_revision(config: NodeConfig) -> None:
    if config.talos:
        seen = "its pool is for Talos machines, and this is a Linux host"
        fix = "give it an address and no root, or another pool"
        raise Fault(Reason.INVALID_CONFIG, seen, fix, of_setup=True)


def not_the_agent() -> Fault:
    return Fault(
        Reason.OWNED_ELSEWHERE,
        "only this machine's agent may configure a Host whose spec.root is /",
        hint("run {}, and apply with --state /var/lib/nodesmith", "nodesmith", "agent"),
    )


def _awaiting(namespace: str, pool: str) -> Fault:
    fix = hint("if this lasts, run {}", "nodesmith", "why", Key(NODE_POOL, namespace, pool))
    seen = f"nodepool/{pool} has not given this host a revision yet"
    return Fault(Reason.UNASSIGNED, seen, fix, waiting=True)


def _drifted(on: HostPass, drifted: list[str], trusted: HostTrust, *, repairs: bool) -> Outcome:
    status = on.host.status.model_copy(
        update={"drifted": drifted, "evidence": [], "trusted": trusted}
    )
    fault = left_as_edited(drifted)
    if not repairs:
        return Outcome.of(fault, status)
    on.run.again_in(0)
    return waiting(Reason.DRIFTED, f"{fault.seen}, and is being repaired", status)
