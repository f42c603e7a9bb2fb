"""The closed set of reasons on conditions, and the error that carries one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, NamedTuple

from nodesmith.api.hints import commands_in, holding
from nodesmith.api.kinds import Key


class Reason(StrEnum):
    # Ready
    VALID = "Valid"
    IMPORTED = "Imported"
    ADOPTED = "Adopted"
    PROVISIONED = "Provisioned"
    RENDERED = "Rendered"
    ROLLED_OUT = "RolledOut"
    DELIVERED = "Delivered"
    LOADED = "Loaded"
    VERIFIED = "Verified"
    NO_MACHINES = "NoMachines"
    NO_POOLS = "NoPools"
    UNASSIGNED = "Unassigned"

    # Trust
    UNKNOWN_AUTHORITY = "UnknownAuthority"
    INCOMPLETE_CHAIN = "IncompleteChain"
    NAME_MISMATCH = "NameMismatch"
    CERTIFICATE_EXPIRED = "CertificateExpired"
    INVALID_CERTIFICATE = "InvalidCertificate"
    STILL_TRUSTED = "StillTrusted"
    BUNDLE_NOT_SHARED = "BundleNotShared"

    # Import
    IMPORTING = "Importing"
    HOST_NOT_FOUND = "HostNotFound"
    CONNECTION_FAILED = "ConnectionFailed"
    SERVER_ERROR = "ServerError"
    NOT_FOUND = "NotFound"
    UNAUTHORIZED = "Unauthorized"
    CHECKSUM_MISMATCH = "ChecksumMismatch"
    NOT_A_DISK_IMAGE = "NotADiskImage"
    CORRUPT_IMAGE = "CorruptImage"
    VOLUME_TOO_SMALL = "VolumeTooSmall"
    NO_SPACE = "NoSpace"
    NO_PROGRESS = "NoProgress"
    IMPORT_FAILED = "ImportFailed"

    # Volumes, and the use of a golden
    PROVISIONING = "Provisioning"
    STORAGE_FAILED = "StorageFailed"
    STORAGE_CLASS_MISMATCH = "StorageClassMismatch"
    VOLUME_LOST = "VolumeLost"
    IMAGE_IMPORTING = "ImageImporting"
    IMAGE_FAILING = "ImageFailing"
    IMAGE_MISSING = "ImageMissing"
    IMAGE_NOT_SHARED = "ImageNotShared"

    # Change
    IMMUTABLE_FIELD = "ImmutableField"
    OWNED_ELSEWHERE = "OwnedElsewhere"
    INVALID_CONFIG = "InvalidConfig"
    INPUT_MISSING = "InputMissing"
    SOURCE_MOVED = "SourceMoved"
    POOL_CONFLICT = "PoolConflict"
    DELETING = "Deleting"
    CORRECTION_PENDING = "CorrectionPending"
    NOT_PREDICTABLE = "NotPredictable"

    # Rollout
    ROLLING_OUT = "RollingOut"
    POOL_STALLED = "PoolStalled"
    SOAKING = "Soaking"
    WAITING_FOR_WINDOW = "WaitingForWindow"
    WAITING_FOR_STAGE = "WaitingForStage"
    PAUSED = "Paused"
    PINNED = "Pinned"
    ROLLED_BACK = "RolledBack"
    WOULD_BREAK = "WouldBreak"
    DRAIN_NEEDED = "DrainNeeded"
    DRAIN_BLOCKED = "DrainBlocked"
    APPLY_FAILED = "ApplyFailed"
    DRIFTED = "Drifted"
    RUNTIME_NOT_READING = "RuntimeNotReading"
    OVERRIDDEN = "Overridden"
    REBOOT_PENDING = "RebootPending"
    AGENT_SILENT = "AgentSilent"
    NODE_NOT_READY = "NodeNotReady"
    DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"

    # Cluster API machines
    TEMPLATE_MISSING = "TemplateMissing"
    MACHINES_OUTDATED = "MachinesOutdated"
    BOOTSTRAP_FAILED = "BootstrapFailed"
    UNSCHEDULABLE = "Unschedulable"
    VERSION_SKEW = "VersionSkew"

    # Talos machines that are changed in place
    TALOSCONFIG_EXPIRED = "TalosconfigExpired"
    ROLE_TOO_WEAK = "RoleTooWeak"
    MAINTENANCE_MODE = "MaintenanceMode"
    MACHINE_NOT_READY = "MachineNotReady"
    NOT_IN_EFFECT = "NotInEffect"
    TRIAL_FAILED = "TrialFailed"
    UPGRADE_FAILED = "UpgradeFailed"
    ETCD_UNSAFE = "EtcdUnsafe"

    # Static pods
    POD_NOT_READY = "PodNotReady"
    POD_CONFLICT = "PodConflict"
    KUBELET_UNREACHABLE = "KubeletUnreachable"

    # nodesmith and its surroundings
    NOT_INSTALLED = "NotInstalled"
    REJECTED = "Rejected"
    NOT_RECONCILED = "NotReconciled"
    OPERATOR_SILENT = "OperatorSilent"
    SPEC_REPLACED = "SpecReplaced"
    INTERNAL_ERROR = "InternalError"

    @classmethod
    def read(cls, text: str) -> "Reason":
        """Reads a stored reason. One that only a newer release knows counts as ApplyFailed."""
        return cls(text) if text in cls.__members__.values() else cls.APPLY_FAILED


# These always come from around a machine, whichever release reports them.
_OF_SURROUNDINGS = (
    Reason.PAUSED,
    Reason.DRAIN_BLOCKED,
    Reason.ETCD_UNSAFE,
    Reason.DRIFTED,
    Reason.TEMPLATE_MISSING,
    Reason.OWNED_ELSEWHERE,
    Reason.TALOSCONFIG_EXPIRED,
    Reason.ROLE_TOO_WEAK,
)


class Link(NamedTuple):
    """One object on the way to a cause, and what it shows in a few words."""

    key: Key
    seen: str


@dataclass(unsafe_hash=True)
class Fault(Exception):
    """Why something is not Ready. It is raised or passed as a value, and never holds a secret.

    `why` groups faults by reason, fix, and server or else seen. So the name of the object at fault
    goes into `subject`, and not into the text.
    """

    reason: Reason
    seen: str
    fix: str = ""  # empty only for work in progress
    chain: tuple[Link, ...] = ()  # the objects that lead to it, outermost first
    waiting: bool = False  # time may cure it; otherwise a person is needed
    subject: Key | None = None  # the object at fault, unless it is the one that reports this
    server: str = ""  # as https://HOST[:PORT], if it is at fault whichever file is asked for
    of_setup: bool = False  # it lies in how a Host is set up, although its reason may not say so

    def __str__(self) -> str:
        return self.message

    @property
    def message(self) -> str:
        """The parts as one line for people. Nothing reads it back."""
        subject = f"{self.subject}: " if self.subject else ""
        text = f"{subject}{self.seen}; {self.fix}" if self.fix else subject + self.seen
        return holding(text, commands_in(self.fix))

    @property
    def strikes_any_revision(self) -> bool:
        return self.of_setup or self.reason in _OF_SURROUNDINGS

    def but(self, **changes: Any) -> "Fault":
        """A plain copy with some parts changed, and with no traceback to keep frames alive."""
        return Fault(**{part.name: getattr(self, part.name) for part in fields(Fault)} | changes)

    def about(self, subject: Key) -> "Fault":
        """Names the object at fault, unless a deeper one is named already."""
        return self.but(subject=self.subject or subject)

    def under(self, key: Key, seen: str) -> "Fault":
        """Puts one more object at the top of the chain."""
        return self.but(chain=(Link(key, seen), *self.chain))


@contextmanager
def setup_faults() -> Iterator[None]:
    """For work on a Host that no revision has a part in."""
    try:
        yield
    except Fault as fault:
        raise fault.but(of_setup=True) from None


def internal_error(bug: Exception) -> Fault:
    """Reports a bug by its type alone, as its text may hold a secret."""
    seen = f"nodesmith failed with {type(bug).__name__}"
    return Fault(Reason.INTERNAL_ERROR, seen, "please report it with the log")
