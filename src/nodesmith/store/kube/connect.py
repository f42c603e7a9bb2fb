"""Opens a cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nodesmith.store.kube.client import KubeClient
from nodesmith.store.kube.kubeconfig import Connection, inline_connection
from nodesmith.store.kube.store import KubeStore

_MAX_UNTRUSTED_RESPONSE = 32 * 2**20


@asynccontextmanager
async def open_cluster(connection: Connection) -> AsyncIterator[KubeStore]:
    async with KubeClient(connection) as client:
        yield KubeStore(client)


def open_inline_client(kubeconfig: bytes, origin: str) -> KubeClient:
    """For a kubeconfig from a Secret: it may name no file, program or proxy."""
    return KubeClient(inline_connection(kubeconfig, origin), max_response=_MAX_UNTRUSTED_RESPONSE)
