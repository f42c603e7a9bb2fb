"""A merged config and facts about a host, to the plan for that host."""

from collections.abc import Collection
from dataclasses import replace

from nodesmith.api.agents import HOST_STATE
from nodesmith.api.revision import NodeConfig, NodeFile
from nodesmith.api.settings import OnChange
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.boot import render_arguments
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.distrust import render_distrust
from nodesmith.config.linux.dns import render_dns
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from nodesmith.config.linux.k3s import find_k3s
from nodesmith.config.linux.kubelet import render_kubelet
from nodesmith.config.linux.modules import render_modules
from nodesmith.config.linux.owners import owner_of
from nodesmith.config.linux.plan import Action, HostPlan, PlannedFile, Verb
from nodesmith.config.linux.proxy import render_proxy
from nodesmith.config.linux.registries import render_registries
from nodesmith.config.linux.sysctls import render_sysctls
from nodesmith.config.linux.system_trust import FLATCAR, is_under, known_family, render_system_trust
from nodesmith.config.linux.time_servers import render_time
from nodesmith.config.linux.units import UNITS, render_unit, unit_files
from nodesmith.config.linux.unrecorded import warn_of_unrecorded_files
from nodesmith.config.secrets import is_private

_NOT_FOR_FILES = {
    "/proc": "use sysctls for kernel settings",
    "/sys": "write it from a unit",
    "/dev": "choose another path",
    HOST_STATE: "choose another path",
}


def render(
    config: NodeConfig,
    facts: HostFacts,
    *,
    may_edit_runtime: bool = True,
    withheld: Collection[Correction] = (),
) -> HostPlan:
    """The plan for a host. Raises a Fault for a config that the host cannot honour."""
    # Where `files` replaces a file that another field edits, the edit starts from the user's.
    given = {file.path: None if file.absent else file.data for file in config.files}
    given |= {path: text for unit in config.units for path, text in unit_files(unit).items()}
    private = {file.path for file in config.files if is_private(file.to_json())}
    plan = HostPlan(replace(facts, tree=MemoryTree(given, facts.tree, private)), withheld=withheld)
    if (k3s := find_k3s(plan.facts)) and _reaches_k3s(config):
        what = f"{k3s.name} does not read the mirrors, registry CAs, proxy or kubelet settings"
        if not plan.corrects(Correction.K3S_AND_RKE2, what):
            plan.facts = replace(plan.facts, heeds_k3s=False)
    for file in config.files:
        refuse_reserved(file.path)
        entry = PlannedFile(file.data, int(file.mode, 8), owner_of(file, plan.facts.tree))
        plan.add(file.path, None if file.absent else entry, *_actions(file))
    for unit in config.units:
        render_unit(plan, unit)
    render_modules(plan, config.kernel_modules)
    render_arguments(plan, config.kernel_arguments)
    render_sysctls(plan, config.sysctls)
    render_system_trust(plan, config.trust.system)
    render_registries(plan, config, may_edit_runtime=may_edit_runtime)
    render_distrust(plan, config.trust.distrust)
    render_dns(plan, config)
    render_time(plan, config.time_servers)
    render_proxy(plan, config.proxy)
    render_kubelet(plan, config.kubelet.config if config.kubelet else {})
    warn_of_unrecorded_files(plan)
    plan.files = dict(sorted(plan.files.items()))
    _refuse_read_only(plan)
    return plan


def _reaches_k3s(config: NodeConfig) -> bool:
    return bool(config.mirrors or config.trust.registries or config.proxy or config.kubelet)


def refuse_reserved(path: str) -> None:
    for directory, instead in _NOT_FOR_FILES.items():
        if f"{path}/".startswith(f"{directory}/"):
            raise ConfigError(f"files[{path}]: nothing may be written under {directory}", instead)


def _refuse_read_only(plan: HostPlan) -> None:
    if known_family(plan.facts) is not FLATCAR:
        return
    for path in map(plan.facts.tree.canonical, plan.files):
        if is_under(path, "/usr") and not is_under(path, "/usr/share/oem"):
            raise ConfigError(
                f"{path} would change, but /usr is read-only on Flatcar",
                "keep that file under /etc or /opt, and have its program read it there",
            )


def _actions(file: NodeFile) -> list[Action]:
    asked = file.on_change or OnChange()
    return [
        *([Action(Verb.DAEMON_RELOAD)] if file.path.startswith(f"{UNITS}/") else []),
        *(Action(Verb.RELOAD, unit) for unit in asked.reload),
        *(Action(Verb.RESTART, unit) for unit in asked.restart),
        *([Action(Verb.DRAIN)] if asked.drain else []),
        *([Action(Verb.REBOOT)] if asked.reboot else []),
    ]
