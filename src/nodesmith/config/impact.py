"""What going from one config to another disrupts on a host, and why."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.config.disruption import Disruption, Effect, of_action
from nodesmith.config.errors import ConfigError
from nodesmith.config.fields import FIELDS

REPAIR = "drifted"  # the key in a Host's `status.sideEffects` for a repair of its drift
_SETS_CONFIG_PATH = "restart containerd.service"
_DNS_FIELDS = ("nameservers", "searchDomains")


@dataclass(frozen=True)
class HostWork:
    """Exactly what the agent would do, which is known where its root can be read."""

    writes: tuple[str, ...]
    removes: tuple[str, ...]
    actions: tuple[str, ...]
    live: bool  # False for a directory root, where nothing is run
    masks: tuple[str, ...]  # the units whose links to /dev/null are among the writes


@dataclass(frozen=True)
class Impact:
    causes: tuple[Effect, ...] = ()  # worst first
    work: HostWork | None = None
    edits: tuple[str, ...] = ()  # what was changed by hand, and would be overwritten
    doubts: tuple[str, ...] = ()  # what cannot be known beforehand
    likely_refusal: Fault | None = None  # of a Talos machine whose own config is not known

    @classmethod
    def of(
        cls, causes: Iterable[Effect], work: HostWork | None = None, edits: tuple[str, ...] = ()
    ) -> Self:
        ordered = sorted(set(causes), key=lambda cause: (-cause.disruption, cause.field, cause.why))
        return cls(tuple(ordered), work, edits)

    @property
    def disruption(self) -> Disruption:
        return max((cause.disruption for cause in self.causes), default=Disruption.NOTHING)

    @property
    def drain(self) -> bool:
        return self.disruption >= Disruption.DRAIN

    def __str__(self) -> str:
        return f"{self.disruption!s} ({self.causes[0]})" if self.causes else str(self.disruption)


def impact(old: NodeConfig | None, new: NodeConfig) -> Impact:
    """What each changed field disrupts on any host. `old` is None for one with no revision yet."""
    if new.talos:
        from nodesmith.config.talos import in_place  # most runs need no Talos

        try:
            return Impact.of(in_place.general_effects(old, new))
        except ConfigError as error:  # a machine takes it only if its base has the same problem
            seen = f"its machines are likely to refuse the config: {error.seen}"
            return Impact((in_place.MAY_REBOOT,), likely_refusal=error.but(seen=seen))
    before, after = old.canonical() if old else {}, new.canonical()
    return Impact.of(
        effect._replace(field=field.name + item)
        for field in FIELDS
        for item, effect in field.effects(before, after).items()
    )


def with_host_facts(general: Impact, old: NodeConfig | None, new: NodeConfig, host: Json) -> Impact:
    """Adds what a Host's status says would follow. Its spec has the policy that it would get."""
    if new.talos:
        return general
    status = host.get("status") or {}
    facts: Mapping[str, Sequence[str]] = status.get("sideEffects", {})
    changed = {cause.field.partition("[")[0] for cause in general.causes}
    causes, doubts = list(general.causes), []
    for field in changed & facts.keys():
        causes += [
            of_action(action, field) for action in facts[field] if action != _SETS_CONFIG_PATH
        ]
    if changed.intersection(_DNS_FIELDS) - facts.keys():
        doubts.append("systemd-resolved may restart, if it serves the host's DNS")
    if (name := _registry_field(new)) and host["spec"].get("runtimeConfig") != "Report":
        if _SETS_CONFIG_PATH in facts.get(name, ()):
            causes.append(
                Effect(Disruption.RESTART, "restarts containerd to set config_path", name)
            )
        elif name not in facts and not _registry_field(old):
            doubts.append("containerd may restart, if it has no config_path")
    elif (
        name
        and status.get("configPathBy") == "Agent"
        and _SETS_CONFIG_PATH not in facts.get(name, ())
        and _registry_field(old)
    ):
        causes.append(
            Effect(
                Disruption.WRITE,
                "removes the config_path that the agent added to containerd's config",
                "runtimeConfig",
            )
        )
    if edits := tuple(status.get("drifted", ())):
        causes += [Effect(Disruption.WRITE, "was changed by hand", edit) for edit in edits]
        causes += [of_action(action, "the repair") for action in facts.get(REPAIR, ())]
        if REPAIR not in facts:
            doubts.append("the repair may restart or reload what reads those files")
    return replace(
        Impact.of(causes, edits=edits),
        doubts=tuple(f"{doubt}; the host's agent has not reported on that" for doubt in doubts),
    )


def unread_registries(config: NodeConfig, host: Json) -> Fault | None:
    """Tells from a Host's status that containerd would not read the config's CAs and mirrors."""
    by = (host.get("status") or {}).get("configPathBy")
    if by == "Nobody":
        fix = (
            "move the registry settings in containerd's config.toml into a layer, and enable its "
            "CRI plugin"
        )
    elif by == "Agent" and host["spec"].get("runtimeConfig") == "Report":
        fix = "set config_path on the host, or set hosts.runtimeConfig to Manage on the pool"
    else:
        return None
    seen = "containerd would not read the registry CAs and mirrors"
    return Fault(Reason.RUNTIME_NOT_READING, seen, fix) if _registry_field(config) else None


def _registry_field(config: NodeConfig | None) -> str | None:
    if config and config.trust.registries:
        return "trust.registries"
    return "mirrors" if config and config.mirrors else None
