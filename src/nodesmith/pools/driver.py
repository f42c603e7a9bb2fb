"""What a driver does for its kind of pool, and the one place that picks a pool's driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from nodesmith.api.clusterapi import MACHINE_DEPLOYMENT
from nodesmith.api.history import KeptRevision
from nodesmith.api.kinds import HOST, Json, Key, Kind
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.config.dependencies import Dependency
from nodesmith.config.fields import System
from nodesmith.config.layers import Merged, merge_layers
from nodesmith.pools import answers
from nodesmith.pools.clusterapi.watches import cluster_api_watches
from nodesmith.pools.inplace.watches import in_place_watches
from nodesmith.pools.rollout.schedule import Step
from nodesmith.pools.rollout.status import PoolState
from nodesmith.runtime.cache import Source
from nodesmith.runtime.controller import Pass
from nodesmith.store.reader import Reader

OsFamily = Literal["debian", "rhel"]


class NoCloudInit(Exception):
    """The pool's machines take no cloud-init."""


class Deliverable(Protocol):
    @property
    def entry(self) -> KeptRevision:
        """Its name, and all else that the pool's history must hold to recall it."""


class Pending(NamedTuple):
    """What the members that are behind have yet to go through."""

    configs: Sequence[tuple[NodeConfig, NodeConfig]]  # what they run, and what they would get
    disruptive: bool  # one of them would restart, drain, reboot or be replaced
    trust_is_withdrawn: bool = False  # none of those that answer needs it to lose a root


R = TypeVar("R", bound=Deliverable)  # what the driver renders, and gets back in the later steps


class Driver(ABC, Generic[R]):
    """Reads and changes the machines of one kind of pool. The rollout decides when.

    A method that renders raises the Fault that the pool would stall with.
    """

    member_joins: ClassVar[bool] = False  # members come by themselves, and with no config

    def __init__(self, *, cluster: bool) -> None:
        self.cluster = cluster  # otherwise the store is a local one

    @abstractmethod
    def system(self, pool: NodePool) -> System:
        """Tells what the pool's machines run."""

    # The controller calls these, in this order.

    @abstractmethod
    async def running_revision(self, run: Pass, pool: NodePool) -> KeptRevision | None:
        """Finds the revision that all machines were last Ready on, in a pool with no history."""

    async def pause(self, run: Pass, pool: Key) -> None:
        """Stops whatever would go on changing a paused pool's machines if a later step failed."""

    @abstractmethod
    async def render(self, run: Pass, pool: NodePool) -> R:
        """Works out what should exist, and checks that it may go out."""

    @abstractmethod
    async def recall(self, run: Pass, pool: NodePool, entry: KeptRevision, latest: R | None) -> R:
        """Does the same for a kept revision, less what `latest` or a newer entry distrusts."""

    @abstractmethod
    async def members(self, run: Pass, pool: NodePool, rendered: R, good: R | None) -> PoolState:
        """Reads each member's revision, state and fault. `good` is the last good revision."""

    @abstractmethod
    async def pending(self, run: Pass, pool: NodePool, rendered: R) -> Pending | None:
        """Tells what is left to do to machines that run a revision. None if there are none."""

    @abstractmethod
    async def advance(self, run: Pass, pool: NodePool, rendered: R, step: Step) -> bool:
        """Stores the revision and carries out the step. Returns whether to read members again."""

    async def prune(self, run: Pass, rendered: R, kept: Sequence[KeptRevision]) -> None:
        """Deletes objects of its own that neither a machine nor a kept revision needs."""

    @abstractmethod
    async def revisions_in_use(self, run: Pass, pool: Key, kept: Sequence[str]) -> set[str] | None:
        """Names the revisions that machines or kept ones need, or None if that is not known."""

    async def delete_machines(self, run: Pass, pool: Key) -> bool:
        """Deletes the machines of a pool that asks for it. Returns True once they are gone."""
        return True

    @abstractmethod
    def forget(self, pool: Key) -> None:
        """Drops what it remembers of a pool that has gone, or has another driver now."""

    async def close(self) -> None:
        """Ends whatever it started in the background."""

    # Commands call these, and they write nothing.

    @abstractmethod
    async def preview(
        self, before: Reader, live: NodePool | None, after: Reader, pool: NodePool
    ) -> answers.Preview:
        """Tells what going from the live pool to this one would cost each machine."""

    @abstractmethod
    async def estimate(
        self, reader: Reader, live: NodePool | None, pool: NodePool, change: answers.SettingsChange
    ) -> answers.MachineChanges:
        """Does the same for someone who may not read Secrets, from the settings alone."""

    @abstractmethod
    async def rolled_out(self, reader: Reader, pool: NodePool) -> tuple[Json, list[Json]]:
        """Makes the status that a finished rollout would leave, and the objects that it needs.

        It leaves out what depends on a Secret that may not be read.
        """

    @abstractmethod
    async def member_keys(self, reader: Reader, pool: NodePool) -> list[Key]: ...

    @abstractmethod
    async def diagnose(self, reader: Reader, member: Json, now: float) -> list[Fault] | None:
        """Follows a member down to its causes. Returns None if its own status tells all."""

    @abstractmethod
    async def objects(
        self, reader: Reader, pool: NodePool, api_version: str | None
    ) -> tuple[list[Json], Iterable[Json]]:
        """Renders what a cluster gets, then the same with secrets masked outside of Secrets."""

    @abstractmethod
    async def printed_config(
        self,
        reader: Reader,
        pool: NodePool,
        *,
        show_secrets: bool,
        cloud_init: OsFamily | None,
        host: Json | None,
    ) -> answers.PrintedConfig:
        """Renders for `render --pool`, with the layers of `host`. It may raise NoCloudInit."""

    @abstractmethod
    async def evidence(self, reader: Reader, pool: NodePool) -> list[answers.MachineEvidence]:
        """Tells what each machine has shown of its config."""

    @abstractmethod
    async def dependencies(
        self, reader: Reader, pool: NodePool
    ) -> tuple[list[Dependency], list[str]]:
        """Lists what its machines dial, and what had to be assumed for that."""

    async def preview_deletion(self, reader: Reader, pool: NodePool) -> int:
        """Counts the machines that `delete_machines` would delete."""
        return 0

    async def preview_joiners(self, reader: Reader, pool: NodePool) -> answers.Preview | None:
        """Tells what new members get while the pool is paused, halted or stalled."""
        return None

    async def final_config(self, reader: Reader, pool: NodePool) -> answers.FinalConfig | None:
        return None

    def image_download(self, pool: NodePool) -> answers.ImageDownload | None:
        return None


class DriverEntry(NamedTuple):
    """What must be known of a driver before it is imported."""

    path: str
    member: Kind
    # Its inputs and its outputs, given the install namespace, or None for a local store.
    watches: Callable[[str | None], tuple[Sequence[Source], Sequence[Source]]]


# By the field of a NodePool's spec that selects each.
DRIVERS = {
    "hosts": DriverEntry("nodesmith.pools.inplace.driver:InPlaceDriver", HOST, in_place_watches),
    "talos": DriverEntry(
        "nodesmith.pools.clusterapi.driver:ClusterApiDriver",
        MACHINE_DEPLOYMENT,
        cluster_api_watches,
    ),
}


class Drivers:
    """Picks drivers, and imports each on first use."""

    def __init__(self, *, cluster: bool = False) -> None:
        self.cluster = cluster
        self.loaded: dict[str, Driver[Any]] = {}

    def of(self, pool: NodePool) -> Driver[Any]:
        return self._load(next(name for name in DRIVERS if getattr(pool.spec, name)))

    def of_member(self, kind: Kind) -> Driver[Any] | None:
        return next((self._load(name) for name in DRIVERS if DRIVERS[name].member == kind), None)

    def all(self) -> list[Driver[Any]]:
        return list(map(self._load, DRIVERS))

    def _load(self, name: str) -> Driver[Any]:
        if name not in self.loaded:
            self.loaded[name] = resolve_name(DRIVERS[name].path)(cluster=self.cluster)
        return self.loaded[name]


async def pool_layers(reader: Reader, pool: NodePool) -> Merged:
    """Merges a pool's layers for the system that its machines run."""
    return await merge_layers(reader, pool, Drivers().of(pool).system(pool))
