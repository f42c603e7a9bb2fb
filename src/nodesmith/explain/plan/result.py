"""What a plan says. None of it holds a secret."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nodesmith.api.kinds import NODE_POOL, Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.rolloutpolicy import Stage
from nodesmith.config.disruption import Disruption
from nodesmith.config.impact import Impact
from nodesmith.pools.answers import MachineChanges


@dataclass(frozen=True)
class VolumeChange:
    key: Key
    action: str
    detail: str


@dataclass(frozen=True)
class ValueChange:
    path: tuple[str, ...]
    before: Any  # None: it is new. Where it equals `after`, both are masked.
    after: Any  # None: it goes
    layer: str | None = None  # None: it comes from the pool's own spec or its join config

    @property
    def name(self) -> str:
        plain = (
            f".{part}" if part.replace("_", "").isalnum() else f"[{part}]" for part in self.path
        )
        return "".join(plain).removeprefix(".")

    def to_json(self) -> Json:
        return {"path": self.name, "before": self.before, "after": self.after, "layer": self.layer}


@dataclass(frozen=True)
class ObjectChange:
    key: Key
    action: Literal["create", "update", "delete"]
    fields: tuple[ValueChange, ...] = ()  # none for a layer or its inputs, which show in the pools

    def to_json(self) -> Json:
        fields = {"diff": [item.to_json() for item in self.fields]} if self.fields else {}
        return self.key.to_json() | {"action": self.action} | fields


@dataclass(frozen=True)
class HostMove:
    key: Key
    before: str  # pools
    after: str | None = None  # None: it joins no other, and keeps its revision
    values: tuple[ValueChange, ...] = ()  # from the config that it has to the next pool's

    def to_json(self) -> Json:
        pools = {"before": self.before, "after": self.after}
        return self.key.to_json() | {"pool": pools, "diff": [one.to_json() for one in self.values]}


def _impact_json(impact: Impact) -> Json:
    return {
        "disruption": impact.disruption.name.lower(),
        "causes": [str(cause) for cause in impact.causes],
        "overwrites": list(impact.edits),
        "doubts": list(impact.doubts),
        "work": impact.work and asdict(impact.work),
    }


@dataclass(frozen=True)
class Order:
    """Who gets a change first in a pool, and what the pool waits for."""

    canaries: tuple[str, ...] = ()
    soak: str | None = None
    window_opens: str | None = None  # None: one is open now, or the change needs none
    policy: Key | None = None
    stage: Stage | None = None
    after: tuple[Stage, ...] = ()  # earlier stages that share the change

    def to_json(self) -> Json:
        return {
            "canaries": list(self.canaries),
            "soak": self.soak,
            "windowOpens": self.window_opens,
            "policy": self.policy and self.policy.to_json(),
            "stage": self.stage and self.stage.name,
            "maxConcurrent": self.stage and self.stage.max_concurrent,
            "after": [{"stage": stage.name, "soak": stage.soak} for stage in self.after],
        }


@dataclass
class PoolPlan(MachineChanges):
    key: Key
    before: str | None  # revisions
    after: str | None  # None: it cannot be told without a Secret that may not be read
    values: list[ValueChange] = field(default_factory=list)
    host_values: dict[str, list[ValueChange]] = field(default_factory=dict)  # beyond `values`
    estimated: bool = False  # worked out without inputs that may not be read
    halts: bool = False  # at a host that fails, so that those after it wait
    order: Order = field(default_factory=Order)
    hosts_listed: bool = True  # otherwise each entry in `hosts` describes any number of them

    @property
    def drained(self) -> list[str]:
        return [host for host, impact in self.hosts.items() if impact.drain]

    def keeps_waiting(self, host: str) -> bool:
        """Whether a pause, a stage, a window or a soak comes before the host's turn."""
        order = self.order
        soaks = order.soak and order.canaries and host not in order.canaries
        return bool(self.held or order.after or order.window_opens or soaks)

    def going_through(self, disruption: Disruption) -> list[str]:
        return [host for host, impact in self.hosts.items() if impact.disruption is disruption]

    @property
    def changes(self) -> bool:
        machines = self.hosts or self.templates or self.replicas or self.replaced
        return bool(self.values or machines or self.after not in (None, self.before))

    def to_json(self) -> Json:
        return self.key.to_json() | {
            "revision": {"before": self.before, "after": self.after},
            "diff": [item.to_json() for item in self.values],
            "paused": self.held,
            "estimated": self.estimated,
            "halts": self.halts,
            "order": self.order.to_json(),
            "hostsListed": self.hosts_listed,
            "hosts": [
                {"name": host, "diff": [one.to_json() for one in self.host_values.get(host, ())]}
                | _impact_json(impact)
                for host, impact in self.hosts.items()
            ],
            "templates": {k: {"before": v[0], "after": v[1]} for k, v in self.templates.items()},
            "replicas": self.replicas and {"before": self.replicas[0], "after": self.replicas[1]},
            "machinesReplaced": self.replaced,
        }


@dataclass(frozen=True)
class Remark:
    key: Key
    fault: Fault

    def to_json(self) -> Json:
        return self.key.to_json() | {"reason": self.fault.reason, "message": self.fault.message}


@dataclass
class Plan:
    objects: list[ObjectChange] = field(default_factory=list)
    volumes: list[VolumeChange] = field(default_factory=list)
    pools: list[PoolPlan] = field(default_factory=list)
    moves: list[HostMove] = field(default_factory=list)
    # What no rollout does: a repair, a new root, or the last good revision for a new member.
    other_hosts: dict[Key, Impact] = field(default_factory=dict)
    kept: list[Key] = field(default_factory=list)  # stored, and no longer in the files
    blocks: list[Remark] = field(default_factory=list)  # what would be refused, or stall
    warnings: list[Remark] = field(default_factory=list)  # seen from here; nodes may see otherwise
    unseen: list[str] = field(default_factory=list)
    unplanned: list[Key] = field(default_factory=list)  # too much about them may not be read
    installed: bool = True  # otherwise, this is what would happen once nodesmith is
    base: str | None = None  # the Git ref that the files were compared with, in a store's place
    unknown: list[Key] = field(default_factory=list)  # encrypted, or not in the files
    skipped: dict[str, int] = field(default_factory=dict)  # other programs' objects, by kind

    @property
    def uncertain(self) -> list[Remark]:
        """What may change machines in a way that cannot be told."""
        return [one for one in self.warnings if one.fault.reason is Reason.NOT_PREDICTABLE]

    @property
    def released(self) -> list[Remark]:
        """The pools that would go ahead with a change which a stage holds back now."""
        return [one for one in self.warnings if one.fault.reason is Reason.WAITING_FOR_STAGE]

    @property
    def changes(self) -> bool:
        return bool(
            self.objects or self.volumes or self.pools or self.other_hosts or self.uncertain
        )

    @property
    def replaced(self) -> int:
        return sum(pool.replaced for pool in self.pools if not pool.held)

    @property
    def removed(self) -> int:
        counts = (pool.replicas for pool in self.pools if pool.replicas)  # even a paused one
        return sum(max(before - after, 0) for before, after in counts)

    def hosts(self, disruption: Disruption) -> int:
        pools = (pool for pool in self.pools if pool.hosts_listed and not pool.held)
        impacts = (item for pool in pools for item in pool.hosts.values())
        return sum(
            impact.disruption is disruption for impact in (*impacts, *self.other_hosts.values())
        )

    def unlisted(self, disruption: Disruption) -> int:
        """Counts the pools that would go through this on hosts which the files do not list."""
        pools = (pool for pool in self.pools if not (pool.hosts_listed or pool.held))
        return sum(bool(pool.going_through(disruption)) for pool in pools)

    @property
    def disruptive(self) -> bool:
        levels = Disruption.DRAIN, Disruption.REBOOT
        drained = any(self.hosts(level) or self.unlisted(level) for level in levels)
        erased = any(volume.action == "delete" for volume in self.volumes)
        unknown = self.uncertain or any(key.kind == NODE_POOL for key in self.unplanned)
        return bool(self.replaced or self.removed or self.released or drained or erased or unknown)

    def to_json(self) -> Json:
        return {
            "changes": self.changes,
            "disruptive": self.disruptive,
            "installed": self.installed,
            "objects": [item.to_json() for item in self.objects],
            "volumes": [
                item.key.to_json() | {"action": item.action, "detail": item.detail}
                for item in self.volumes
            ],
            "pools": [pool.to_json() for pool in self.pools],
            "moves": [move.to_json() for move in self.moves],
            "otherHosts": [
                key.to_json() | _impact_json(one) for key, one in self.other_hosts.items()
            ],
            "notInFiles": [key.to_json() for key in self.kept],
            "blocks": [block.to_json() for block in self.blocks],
            "warnings": [warning.to_json() for warning in self.warnings],
            "unseen": self.unseen,
            "unplanned": [key.to_json() for key in self.unplanned],
            "from": self.base,
            "unknown": [key.to_json() for key in self.unknown],
            "skipped": self.skipped,
        }
