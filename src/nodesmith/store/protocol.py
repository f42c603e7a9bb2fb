"""What controllers and commands need from a store. One contract suite holds both to it."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nodesmith.api.kinds import Json, Key, Kind

Trim = Callable[[Json], Json]


class StoreError(Exception):
    """`seen` says what was asked and what answered, and `fix` what to do about it."""

    def __init__(self, seen: str, fix: str = "", code: int = 0, body: Json | None = None) -> None:
        super().__init__(f"{seen}; {fix}" if fix else seen)
        self.seen = seen
        self.fix = fix
        self.code = code  # the HTTP status, if it was an API server that refused
        self.body = body or {}  # that server's Status, if it sent one


class BadTarget(StoreError):
    """The flags or the kubeconfig do not name a usable store."""


class NotFound(StoreError):
    """The object, or the namespace for a new one, does not exist."""


class Conflict(StoreError):
    """The object changed, or was replaced, since it was read. Read it again."""


class Rejected(StoreError):
    """The request is refused, and repeating it will not help."""


class Forbidden(Rejected):
    """The caller is not allowed to."""


class Denied(Forbidden):
    """No RBAC role grants it, so it is refused whatever the object holds."""


class NotServed(Rejected):
    """The kind's CRD is not installed."""


class Unavailable(StoreError):
    """The store cannot be reached or used just now."""


class StoreFull(Unavailable):
    """The filesystem of a local store has no room for a write."""


@dataclass(frozen=True)
class Selection:
    kind: Kind
    namespace: str | None = None  # None: every namespace
    labels: Mapping[str, str] = field(default_factory=dict)
    name: str | None = None
    metadata_only: bool = False  # the store may leave out all but apiVersion, kind and metadata
    # Cuts an object down to what is read. The store may use it, to hold less of a long list.
    trim: Trim | None = field(default=None, compare=False)
    # A cache keeps only the objects that a pass asks for by name, so they cannot be listed.
    on_demand: bool = field(default=False, compare=False)

    def matches(self, obj: Json) -> bool:
        metadata = obj["metadata"]
        return (
            self.namespace in (None, metadata.get("namespace", ""))
            and self.name in (None, metadata["name"])
            and self.labels.items() <= (metadata.get("labels") or {}).items()
        )


@dataclass(frozen=True)
class Listed:
    """Everything selected. It comes first, and again after any gap in the stream."""

    objects: list[Json]
    version: str | None  # the version served; None, with no objects, while the kind is absent


@dataclass(frozen=True)
class Changed:
    obj: Json


@dataclass(frozen=True)
class Removed:
    """Deleted, or no longer selected."""

    obj: Json


Event = Listed | Changed | Removed
Live = Mapping[Key, Json | None]

# From this many objects of a kind in a namespace, one list is cheaper than a get for each.
LIST_FROM = 10


class Store(Protocol):
    """Kubernetes-shaped objects as JSON, each with its apiVersion and kind.

    `metadata.resourceVersion` is a growing integer in a string. `metadata.generation` grows with
    each change outside metadata and status. A write that changes nothing keeps both.
    """

    @property
    def description(self) -> str:
        """Names the target to the user."""

    async def served_version(self, kind: Kind) -> str | None: ...

    async def get(self, key: Key) -> Json | None:
        """None also where the kind is not served."""

    async def list(self, selection: Selection) -> Sequence[Json]:
        """In order of namespace and name; empty where the kind is not served."""

    def watch(self, selection: Selection) -> AsyncGenerator[Event]:
        """Never ends: it waits out whatever goes wrong, then lists again if it must."""

    async def was_applied(self, live: Json, path: Sequence[str]) -> bool:
        """Whether an apply set this field. One that a patch set outlasts an apply without it."""

    async def apply(self, obj: Json, *, manager: str, is_new: bool = False) -> Json:
        """Forced server-side apply: fields that `manager` set before and now omits are removed.

        Status is ignored. A `metadata.resourceVersion` in `obj` is a precondition. `is_new` says
        that the caller knows of no such object, which saves looking for it.
        """

    async def apply_all(
        self, objects: Sequence[Json], *, manager: str, live: Live | None = None
    ) -> Sequence[Json]:
        """As nearly all or nothing as the store allows. Runs of one kind are stored in order.

        `live` is what the caller has just read of them, to save reading it twice.
        """

    async def patch(self, key: Key, patch: Json, *, manager: str) -> Json:
        """JSON merge patch. A `metadata.resourceVersion` in it is a precondition."""

    async def write_status(self, key: Key, status: Json, *, uid: str) -> Json:
        """Replaces the whole status. Conflict if the name now belongs to another object."""

    async def delete(self, key: Key, *, uid: str | None = None) -> Json | None:
        """Returns the object while finalizers hold it, and None once it is gone or if it was.

        What it owns goes after it.
        """
