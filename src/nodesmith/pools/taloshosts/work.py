"""What is left to do to a machine for a revision. The controller does it, and `plan` shows it."""

from dataclasses import dataclass

from nodesmith.api.revision import NodeConfig
from nodesmith.api.taloshosts import TalosRevision
from nodesmith.config.disruption import Effect
from nodesmith.config.errors import ConfigError
from nodesmith.config.impact import Impact
from nodesmith.config.talos.changes import changed_places
from nodesmith.config.talos.documents import Config, Identity, Place, bodies, dump_documents, legacy
from nodesmith.config.talos.effects import effects, of_talos_upgrade
from nodesmith.config.talos.in_place import render_in_place
from nodesmith.config.talos.versions import PROGRAMS
from nodesmith.pools.taloshosts.record import BaseEdit, MachineRecord, TalosOs, machine_config
from nodesmith.pools.taloshosts.removals import refuse_removed
from nodesmith.pools.taloshosts.upgrades import edited, kubernetes_upgrade, talos_upgrade

_NAMING = (
    legacy("machine.network.hostname"),
    legacy("machine.kubelet.registerWithFQDN"),
    Place(Identity("HostnameConfig")),
    Place(Identity("KubeNodeConfig"), ("registerWithFQDN",)),
)


@dataclass(frozen=True, repr=False)
class MachineWork:
    """Its parts are done in this order, as an installer's registry may need the layers' CA."""

    config: Config  # the base with the layers
    talos: TalosOs | None
    programs: dict[str, str]
    impact: Impact


def remaining_work(
    record: MachineRecord, settings: NodeConfig, *, keeps_name: bool = False
) -> MachineWork:
    """Raises a Fault for whatever can be refused before anything is changed.

    `keeps_name` is for a Host that stands for a Node, and would lose its machine with that name.
    """
    os, wanted = record.progress.os, settings.talos or TalosRevision()
    config = with_layers(record, settings)
    talos, programs = talos_upgrade(os, config, wanted), kubernetes_upgrade(os, config, wanted)
    refuse_removed(config, programs)
    final = with_layers(record, settings, BaseEdit(programs=programs)) if programs else config
    for name, version in programs.items():
        if PROGRAMS[name].version(final) != version:
            seen = f"a patch sets a {name} image that is not tagged {version}"
            raise ConfigError(seen, "remove it, or remove spec.hosts.talos.kubernetesVersion")
    applied = machine_config(record.applied)
    for place in _NAMING if keeps_name else ():
        if place.read(applied) != place.read(final):
            seen = f"a change to {place} may rename its Node, which this Host stands for"
            raise ConfigError(seen, "remove that, or give the machine a Host with an address")
    causes: list[Effect] = [*effects(changed_places(applied, final), applied, final).values()]
    if talos:
        to = talos.version if talos.schematic == os.schematic else talos
        causes.append(of_talos_upgrade(f"from {os.version} to {to}"))
    return MachineWork(config, talos, programs, Impact.of(causes))


def with_layers(
    record: MachineRecord, settings: NodeConfig, edit: BaseEdit | None = None
) -> Config:
    base, progress = machine_config(record.base), record.progress
    base = edited(base, edit) if edit else base
    return render_in_place(base, settings, progress.os.minor, spelt_for=progress.adopted_on)


def as_text(config: Config, record: MachineRecord) -> str:
    """Spells a config. One that is the base comes back as it was, with its comments."""
    is_base = not changed_places(config, machine_config(record.base))
    return record.base if is_base else dump_documents(bodies(config))
