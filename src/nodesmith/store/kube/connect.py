"""Opens a cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from nodesmith.store.kube.client import KubeClient
from nodesmith.store.kube.kubeconfig import find_connection, inline_connection
from nodesmith.store.kube.store import KubeStore

_MAX_UNTRUSTED_RESPONSE = 32 * 2**20


@asynccontextmanager
async def open_cluster(kubeconfig: Path | None, context: str | None) -> AsyncIterator[KubeStore]:
    """With neither argument: the current context, or in a pod its ServiceAccount."""
    async with KubeClient(find_connection(kubeconfig, context)) as client:
        yield KubeStore(client)


def open_inline_client(kubeconfig: bytes, origin: str) -> KubeClient:
    """For a kubeconfig from a Secret: it may name no file, program or proxy."""
    return KubeClient(inline_connection(kubeconfig, origin), max_response=_MAX_UNTRUSTED_RESPONSE)
