"""What the agent would do to a root, by its own rendering and comparing. It writes nothing."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nodesmith.agent.applier import Applier, Survey
from nodesmith.agent.changes import left_as_edited
from nodesmith.agent.docker import DOCKER_RESTART, FIELDS_THAT_RESTART_DOCKER, Drain
from nodesmith.agent.machine import LiveHost
from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.host import with_manifests
from nodesmith.api.host import Host
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig, NodeTrust
from nodesmith.config.disruption import Disruption, Effect, of_action
from nodesmith.config.impact import REPAIR, HostWork, Impact
from nodesmith.config.linux.plan import Action, HostPlan, Verb, least
from nodesmith.config.linux.runtimes import CONTAINERD
from nodesmith.config.linux.units import masked_units

# A value for each field whose actions depend on the host, chosen to differ from any in use.
_TRIALS = {
    "trust.registries": NodeConfig(trust=NodeTrust(registries={"nodesmith.invalid": "a CA"})),
    "mirrors": NodeConfig(mirrors={"docker.io": ["https://nodesmith.invalid"]}),
    "nameservers": NodeConfig(nameservers=["192.0.2.254"]),
    "searchDomains": NodeConfig(search_domains=["nodesmith.invalid"]),
}


@dataclass(frozen=True)
class HostForecast:
    impact: Impact
    fault: Fault | None = None  # the Host stalls with it, after any work in `impact`
    warnings: tuple[Fault, ...] = ()  # as its status will have them


def forecast(
    host: Host, root: Path | LiveHost, revision: str, config: NodeConfig
) -> HostForecast | None:
    """Returns None where only the running agent can tell. It may raise Fault or OSError."""
    if isinstance(root, LiveHost):
        if config.uses_static_pods or config.nodename:  # they add what the kubelet has told it
            return None
        applier = Applier(root.root, root)
    else:
        applier = Applier(Root(root))
        config = with_manifests(config, applier.root, host.name)
    survey = applier.survey(config, revision, may_edit_runtime=host.spec.runtime_config == "Manage")
    if survey is None:
        return None
    changes = survey.changes
    if changes.drifted and survey.ledger.revision == revision and host.spec.on_drift == "Report":
        return HostForecast(Impact(), left_as_edited(changes.drifted))
    if applier.machine and (
        refusal := applier.machine.docker_refusal(changes.actions, Drain.IMPOSSIBLE)
    ):
        if survey.ledger.revision != revision:
            return HostForecast(Impact(), refusal)
        changes.actions.discard(DOCKER_RESTART)
    actions = _actions(survey, applier.machine)
    units = {f"units[{unit}]": f"leaves it {state}" for unit, state in changes.units.wanted.items()}
    work = HostWork(
        writes=tuple(path for path, entry in changes.files.items() if entry),
        removes=tuple(path for path, entry in changes.files.items() if not entry),
        actions=tuple(map(str, actions)) if applier.machine else (),
        live=applier.machine is not None,
        masks=tuple(masked_units(changes.files)),
    )
    causes = [
        *(of_action(str(action), _origin(survey, action)) for action in actions),
        *(Effect(Disruption.RESTART, why, field) for field, why in units.items()),
        *(
            Effect(Disruption.WRITE, "is set", f"sysctls[{name}]")
            for name in changes.sysctls.wanted
        ),
        *(
            Effect(Disruption.WRITE, f"leaves it {value}", f"kernelModules[{name}]")
            for name, value in changes.modules.wanted.items()
        ),
        *(Effect(Disruption.WRITE, "is written", path) for path in work.writes),
        *(Effect(Disruption.WRITE, "is removed", path) for path in work.removes),
    ]
    impact = Impact.of(causes, work=work, edits=tuple(changes.drifted))
    warnings = tuple(survey.plan.warnings)
    return HostForecast(impact, next(iter(survey.plan.unread.values()), None), warnings)


def facts_for_plan(
    applier: Applier, drifted: NodeConfig | None, revision: str | None
) -> dict[str, object]:
    """Finds the status fields for a `plan` that cannot read this host, by trying changes out.

    Given the config that the host has drifted from, it also tells what a repair would run.
    """
    effects, config_path_by = {}, None
    for name, config in (*_TRIALS.items(), *([(REPAIR, drifted)] if drifted else [])):
        with suppress(Fault, OSError):  # what cannot be told is left out
            repair = name == REPAIR
            if survey := applier.survey(config, revision if repair else None, alone=not repair):
                effects[name] = list(map(str, _actions(survey, applier.machine)))
                if name == "trust.registries":
                    config_path_by = _config_path_by(survey.plan)
    with suppress(Fault):
        machine = applier.machine
        refusal = machine and machine.docker_refusal([DOCKER_RESTART], Drain.ON_REQUEST)
        if refusal and refusal.waiting:
            effects |= {name: [str(Verb.DRAIN)] for name in FIELDS_THAT_RESTART_DOCKER}
    return {"side_effects": effects, "config_path_by": config_path_by}


def _config_path_by(plan: HostPlan) -> str:
    if CONTAINERD.name in plan.unread:
        return "Nobody"
    return "Agent" if any(planned.on_write for planned in plan.files.values()) else "Host"


def _actions(survey: Survey, machine: LiveHost | None) -> list[Action]:
    """Lists what would run. For a directory, that is what a machine with its files would run."""
    actions = [action for action in least(survey.changes.actions) if action.verb is not Verb.DRAIN]
    if machine:
        steps = machine.steps(machine.needed(actions), {}, survey.changes.units.wanted, [])
        actions = [
            action
            for action, _ in steps
            if action
            and (action.verb is not Verb.RELOAD or machine.systemd.state(action.target).running)
        ]
    return [replace(a, verb=Verb.RESTART) if a.verb is Verb.TRY_RESTART else a for a in actions]


def _origin(survey: Survey, action: Action) -> str:
    """Finds the first changed path that sets an action off."""
    spellings = {action, replace(action, verb=Verb.TRY_RESTART)}
    for path in survey.changes.files:
        planned = survey.plan.files.get(path)
        managed = survey.changes.managed_files.get(path) or survey.ledger.files[path]
        if spellings & {*managed.actions, *(planned.on_write if planned else ())}:
            return path
    return "trust"  # the system bundle is rebuilt though no file changes
