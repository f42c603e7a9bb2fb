"""The closed set of reasons on conditions, and the error that carries one."""

from enum import StrEnum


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
    POOL_CONFLICT = "PoolConflict"
    DELETING = "Deleting"

    # Rollout
    ROLLING_OUT = "RollingOut"
    POOL_STALLED = "PoolStalled"
    PAUSED = "Paused"
    DRAIN_BLOCKED = "DrainBlocked"
    APPLY_FAILED = "ApplyFailed"
    DRIFTED = "Drifted"
    RUNTIME_NOT_READING = "RuntimeNotReading"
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

    # Static pods
    POD_NOT_READY = "PodNotReady"
    POD_CONFLICT = "PodConflict"
    KUBELET_UNREACHABLE = "KubeletUnreachable"

    # nodesmith and its surroundings
    NOT_INSTALLED = "NotInstalled"
    REJECTED = "Rejected"
    NOT_RECONCILED = "NotReconciled"
    INTERNAL_ERROR = "InternalError"


class Fault(Exception):
    """Why something is not Ready: what was seen, and the fix. It never holds a secret.

    With `waiting`, time may cure it; without, a person is needed.
    """

    def __init__(self, reason: Reason, message: str, *, waiting: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.waiting = waiting
