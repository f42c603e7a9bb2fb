"""Which store a command works on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from nodesmith.api.kinds import DEFAULT_NAMESPACE
from nodesmith.store.protocol import BadTarget, Store


@dataclass(frozen=True)
class Target:
    state: Path
    is_cluster: bool
    context: str | None
    kubeconfig: Path | None
    install_namespace: str
    archive: Path | None = None

    @asynccontextmanager
    async def open(
        self, *, create: bool = False, may_be_empty: bool = False
    ) -> AsyncIterator[Store]:
        """A local store must exist, unless it is to be created or may be read as empty."""
        if self.archive:
            from nodesmith.explain.archive import ArchiveStore, unpack

            yield ArchiveStore(unpack(self.archive))
        elif self.is_cluster:
            from nodesmith.store.kube.connect import open_cluster

            async with open_cluster(self.kubeconfig, self.context) as cluster:
                yield cluster
        else:
            from nodesmith.store.sqlite.database import FILE_NAME
            from nodesmith.store.sqlite.store import SqliteStore

            if not (create or may_be_empty or (self.state / FILE_NAME).exists()):
                raise BadTarget(
                    f"there is no store in {self.state}; run `nodesmith apply` first, name one "
                    "with --state, or add --cluster"
                )
            with SqliteStore(self.state, create=create) as store:
                yield store

    def namespace(self, given: str | None) -> str:
        """As in kubectl: the flag, or else the context's namespace."""
        if given or not self.is_cluster:
            return given or DEFAULT_NAMESPACE
        from nodesmith.store.kube.kubeconfig import find_connection

        return find_connection(self.kubeconfig, self.context).namespace
