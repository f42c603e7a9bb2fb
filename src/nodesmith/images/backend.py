"""What a place for volumes must do. Backends deliver and observe; the rules are above them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from nodesmith.api.disk import Disk
from nodesmith.api.golden import GoldenImage
from nodesmith.api.kinds import Key
from nodesmith.images.access import Access
from nodesmith.images.use import CloneSource
from nodesmith.images.volumes import Volume
from nodesmith.runtime.cache import Source
from nodesmith.runtime.controller import Pass
from nodesmith.store.protocol import Store
from nodesmith.store.reader import Reader

# A controller gives its pass, so that late news of a deleted volume cannot make anything Ready.
Deleter = Store | Pass


class Volumes(ABC):
    inputs: Sequence[Source] = ()
    outputs: Sequence[Source] = ()
    look_again_in: float | None = None  # seconds; None where a watch tells of every change

    @abstractmethod
    async def remove(self, deleter: Deleter, volume: Volume) -> None:
        """Deletes a volume of ours, with its contents."""

    async def release(self, owner: Key | None = None) -> None:  # noqa: B027
        """Stops what this process is doing for one owner, or for all. It deletes no volume."""


class GoldenVolumes(Volumes):
    @abstractmethod
    async def observe(self, reader: Reader, golden: GoldenImage) -> list[Volume]:
        """Its own, newest first, and any other under a name that it has or would take."""

    @abstractmethod
    async def owners(self, reader: Reader, namespace: str | None) -> set[Key]:
        """Each GoldenImage that nodesmith has made a volume for, even one that is gone."""

    @abstractmethod
    async def owned(self, reader: Reader, golden: Key) -> list[Volume]:
        """All that it made for this one, whole or not."""

    @abstractmethod
    def check(self, golden: GoldenImage) -> None:
        """Raises a Fault if this spec cannot be imported here."""

    @abstractmethod
    async def fill(self, run: Pass, golden: GoldenImage, name: str, access: Access) -> Volume:
        """Starts the import, or keeps it going. It never waits for it."""

    async def confirm(self, run: Pass, golden: Key, volume: Volume) -> None:
        """Raises Conflict if `prune` has removed the volume since it was seen, or may yet."""

    def pruning(self, namespace: str) -> AbstractAsyncContextManager[None]:
        """Keeps goldens from switching volumes, where no watch would tell them of a removal."""
        return nullcontext()

    async def refresh(self, run: Pass, golden: GoldenImage, access: Access) -> None:
        """Keeps the CA and login current for whatever imports, now or later."""

    async def publish(
        self, run: Pass, golden: GoldenImage, serving: Volume | None, clonable: Sequence[Volume]
    ) -> None:
        """Lets others find and clone these volumes, and no others."""


class DiskVolumes(Volumes):
    @abstractmethod
    async def observe(self, reader: Reader, disk: Key) -> Volume | None: ...

    @abstractmethod
    async def fill(self, run: Pass, disk: Disk, source: CloneSource | None) -> Volume:
        """Starts the clone or the blank disk, or keeps it going. It never waits for it."""

    @abstractmethod
    async def grow(self, run: Pass, volume: Volume, size: int) -> None: ...

    async def has_lost_source(self, reader: Reader, clone: Volume, source: CloneSource) -> bool:
        """Whether an unfinished clone waits for a volume that is gone, in place of `source`."""
        return False

    async def record(self, volume: Volume) -> None:
        """Stores its origin and recorded size, where a record can be lost apart from its volume."""


@dataclass(frozen=True)
class Backend:
    goldens: GoldenVolumes
    disks: DiskVolumes
