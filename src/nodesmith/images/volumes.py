"""What a backend reports of its volumes, in terms that files and DataVolumes share."""

from dataclasses import dataclass

from nodesmith.api.golden import RECORD_VERSION, Origin
from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Fault, Reason


def require_known_version(version: object, where: object) -> None:
    if version != RECORD_VERSION:
        raise Fault(
            Reason.INVALID_CONFIG,
            f"{where} has format {version}, and this nodesmith reads only {RECORD_VERSION}, so it "
            "was left as it is",
            "upgrade nodesmith",
        )


@dataclass(frozen=True)
class Transfer:
    """An unfinished import or clone, as it looks now."""

    id: str
    stage: str
    done: float = 0  # in any unit
    percent: float | None = None
    running: bool = False
    failures: int = 0
    failure: Fault | None = None  # the last one, while it can still be seen
    obstacle: Fault | None = None  # what holds it up now, apart from a failed try
    # This process runs it, so it times itself out, and starts over when its CA or login changes.
    in_process: bool = False


@dataclass(frozen=True)
class Volume:
    owner: Key | None  # the GoldenImage or Disk that it was made for; None: we only observe it
    namespace: str
    name: str
    origin: Origin
    filled: bool  # it holds, or has held, what it was made for
    transfer: Transfer | None = None  # None once it can be used
    size: int | None = None
    recorded_size: int = 0  # of a disk's file, when nodesmith last made or grew it
    record_lost: bool = False
    warnings: tuple[str, ...] = ()
    storage_class: str | None = None
    volume_mode: str | None = None
    access_modes: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()  # of the bytes as downloaded, each as ALGORITHM:hex
    path: str | None = None  # None on a cluster, where `name` is the claim's
    uid: str = ""
    held_by: str | None = None  # what it belongs to, if that is not the object which asked
    release_fix: str | None = None  # how its holder can let that object have it

    @property
    def usable(self) -> bool:
        return self.filled and self.transfer is None

    @property
    def location(self) -> str:
        return self.path or f"the claim {self.name}"
