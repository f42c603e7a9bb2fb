"""Which store, and which of its namespaces, a command works on."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nodesmith.api.hints import StoreFlags
from nodesmith.api.kinds import DEFAULT_NAMESPACE, INSTALL_NAMESPACE
from nodesmith.store.protocol import BadTarget, Store

if TYPE_CHECKING:
    from nodesmith.store.kube.kubeconfig import Connection


@dataclass(frozen=True)
class Target:
    state: Path
    is_cluster: bool
    context: str | None
    kubeconfig: Path | None
    install_namespace: str
    archive: Path | None = None
    given_namespace: str | None = None  # -n, unless -A overrides it
    all_namespaces: bool = False

    @asynccontextmanager
    async def open(
        self, *, create: bool = False, may_be_empty: bool = False
    ) -> AsyncIterator[Store]:
        """Opens the store. A local one must exist, unless it is created or may be read as empty."""
        if self.archive:
            from nodesmith.explain.archive import ArchiveStore
            from nodesmith.explain.unpack import unpack

            yield ArchiveStore(unpack(self.archive))
        elif self.is_cluster:
            from nodesmith.store.kube.connect import open_cluster

            async with open_cluster(self.connection) as cluster:
                yield cluster
        else:
            from nodesmith.store.sqlite.locations import remember_location
            from nodesmith.store.sqlite.store import SqliteStore

            if not (create or may_be_empty) and self.absence:
                raise self.absence
            with SqliteStore(self.state, create=create) as store:
                if create:
                    remember_location(self.state)
                yield store

    @property
    def absence(self) -> BadTarget | None:
        """The error for a local store that does not exist."""
        from nodesmith.store.sqlite.database import FILE_NAME

        if self.archive or self.is_cluster or (self.state / FILE_NAME).exists():
            return None
        return BadTarget(
            f"there is no store in {self.state}",
            "apply manifests to it first, name one with --state, or add --cluster",
        )

    @property
    def flags(self) -> StoreFlags:
        """The flags that choose this store again, for a pasted command."""
        local = not (self.is_cluster or self.archive)
        kubectl = _given({"--context": self.context, "--kubeconfig": self.kubeconfig})
        elsewhere = self.install_namespace != INSTALL_NAMESPACE
        values = {
            "--state": local and self.state != Path(".nodesmith") and self.state,
            "--archive": self.archive,
            "--install-namespace": elsewhere and self.install_namespace,
        }
        cluster = kubectl or (("--cluster",) if self.is_cluster else ())
        is_cluster = None if self.archive else self.is_cluster
        return StoreFlags((*cluster, *_given(values)), kubectl, is_cluster)

    @property
    def namespace_flag(self) -> tuple[str, ...]:
        return _given({"-n": self.given_namespace})

    @property
    def namespace(self) -> str:
        """As in kubectl: the flag, or else the context's namespace."""
        return self.given_namespace or self.home

    @property
    def scope(self) -> str | None:
        """The namespace to list, or None for all of them."""
        return None if self.all_namespaces else self.namespace

    @property
    def home(self) -> str:
        """The context's namespace."""
        return self.connection.namespace if self.is_cluster else DEFAULT_NAMESPACE

    @cached_property
    def connection(self) -> "Connection":
        """The kubeconfig is read only once, as it may be a pipe."""
        from nodesmith.store.kube.kubeconfig import find_connection

        return find_connection(self.kubeconfig, self.context)


def _given(values: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(word for flag, value in values.items() if value for word in (flag, str(value)))
