"""Decides which corrections a host gets now, so that an upgrade alone disturbs nothing."""

from collections.abc import Callable, Collection

from nodesmith.agent.changes import compare
from nodesmith.agent.ledger import Ledger
from nodesmith.agent.root import Root
from nodesmith.api.corrections import awaiting
from nodesmith.api.reasons import Reason
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.k3s import K3S_UNITS
from nodesmith.config.linux.kubelet import KUBELET_UNIT
from nodesmith.config.linux.plan import DISRUPTIVE, Action, HostPlan, Verb, least
from nodesmith.config.linux.runtimes import CONTAINERD


def with_due_corrections(
    render: Callable[[Collection[Correction]], HostPlan],
    ledger: Ledger,
    root: Root,
    revision: str | None,
) -> HostPlan:
    """Gives the plan for `revision`. `render` takes the corrections to withhold."""
    withheld = {c for c in Correction if ledger.revision and c not in ledger.corrections}
    plan = render(withheld)
    if not plan.uncorrected:
        return plan
    anyway = compare(plan, ledger, root, None)
    is_a_change = revision != ledger.revision and bool(anyway.files)
    warnings = []
    for correction, what in list(plan.uncorrected.items()):
        try:
            corrected = render(withheld - {correction})
        except ConfigError as refusal:
            if is_a_change:
                raise
            seen = f"{refusal.seen}, so the next change will be refused"
            warnings.append(refusal.but(reason=Reason.CORRECTION_PENDING, seen=seen))
            continue
        further = _further(compare(corrected, ledger, root, None).actions, anyway.actions)
        # A change to a file that the correction gives up would be made in vain.
        given_up = map(root.canonical, plan.files.keys() - corrected.files.keys())
        if is_a_change and (not further or not anyway.files.keys().isdisjoint(given_up)):
            plan, withheld = corrected, withheld - {correction}
        else:
            warnings.append(
                awaiting(what, " and ".join(map(_in_words, further)) or "writes a file")
            )
    plan.warnings += warnings
    return plan


def _further(needed: set[Action], anyway: set[Action]) -> list[Action]:
    """Lists the disruptive actions that those which run anyway do not cover."""
    if any(action.verb is Verb.REBOOT for action in anyway):
        return []
    running = {(_strength(action), action.target) for action in anyway}
    if running & {(Verb.RESTART, CONTAINERD.unit), (Verb.RESTART, KUBELET_UNIT)}:
        running |= {(Verb.RESTART, unit) for unit in K3S_UNITS}  # each runs both programs
    return [
        action
        for action in least(needed)
        if action.verb in DISRUPTIVE and (_strength(action), action.target) not in running
    ]


def _strength(action: Action) -> Verb:
    return Verb.RESTART if action.verb is Verb.TRY_RESTART else action.verb


def _in_words(action: Action) -> str:
    return f"{_strength(action)}s {action.target or 'the host'}"
