"""The operator: every controller, over a cluster, for as long as it holds the Lease."""

import asyncio
import gc
import logging
import secrets
import socket
from contextlib import AsyncExitStack

from nodesmith import __version__
from nodesmith.api.hints import CURRENT_CONTEXT, hints_for, install_hint
from nodesmith.api.kinds import GROUP, LEASE, OPERATOR, Kind
from nodesmith.formats.terminal import some
from nodesmith.processes.controllers import Controllers, cluster_controllers
from nodesmith.processes.events import EventRecorder
from nodesmith.processes.metrics import Metrics
from nodesmith.processes.probes import serving
from nodesmith.runtime.leadership import Leadership
from nodesmith.runtime.leases import RESTORE_RIGHTS, Renewal
from nodesmith.runtime.runtime import Runtime, in_background
from nodesmith.store.kube.client import KubeClient
from nodesmith.store.kube.kubeconfig import Connection
from nodesmith.store.kube.store import KubeStore
from nodesmith.store.protocol import BadTarget, Denied, Selection, StoreError

log = logging.getLogger(__name__)


def declared_controllers(namespace: str) -> Controllers:
    """For reading their inputs and outputs. Their client is never opened."""
    return cluster_controllers(KubeClient(Connection("none", "")), namespace)


class Operator:
    def __init__(self, store: KubeStore, namespace: str, lease_seconds: int) -> None:
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._store = store
        self._namespace = namespace
        self._lease_seconds = lease_seconds
        # As it is installed, it has no right to other namespaces' Leases.
        self._sees_rivals = store.client.connection.namespace != namespace
        self._leadership = Leadership(
            store, namespace, OPERATOR, identity, lease_seconds, self._hindrance
        )
        self._runtime: Runtime | None = None
        self._metrics = Metrics(lambda: self._runtime, self._why_not_ready)

    async def run(self, listen: tuple[str, int] | None) -> None:
        """Runs until it is cancelled."""
        async with AsyncExitStack() as stack:
            stack.enter_context(hints_for(CURRENT_CONTEXT))  # our own kubeconfig is no reader's
            if listen:
                endpoints = serving(*listen, self._why_not_ready, self._metrics.registry)
                await stack.enter_async_context(endpoints)
            log.info("nodesmith %s is starting on %s", __version__, self._store.description)
            await self._refuse_a_rival()
            async with in_background(self._give_way_to_rivals()):
                await self._leadership.run(self._lead)

    async def _give_way_to_rivals(self) -> None:
        """One that is installed later cannot see this one, so this one has to keep looking."""
        while self._sees_rivals:
            await asyncio.sleep(self._lease_seconds / 5)
            await self._refuse_a_rival()

    async def _refuse_a_rival(self) -> None:
        """With a Lease each, two would both lead, and each would disown the other's layers."""
        if not self._sees_rivals:
            return
        try:
            leases = await self._store.list(Selection(LEASE, name=OPERATOR))
        except StoreError as error:
            # Repeated refusals would count as lost rights. Our own Lease tells of an outage.
            self._sees_rivals = not isinstance(error, Denied)
            return
        now = self._store.client.now()
        for renewal in map(Renewal.of, leases):
            if (home := renewal.key.namespace) != self._namespace and renewal.is_held(now):
                raise BadTarget(
                    f"an operator already runs in namespace {home}, and two would conflict",
                    f"stop it first, or pass --install-namespace {home} to stand by for it",
                )

    async def _lead(self) -> None:
        """Starts afresh after a restore of etcd, so that no pass acts on what that undid."""
        while True:
            restored = asyncio.Event()
            with self._store.client.history.on_restore(restored.set):
                async with in_background(self._run_controllers()):
                    await restored.wait()

    async def _run_controllers(self) -> None:
        gc.collect()  # the cache of an earlier term, which would otherwise double the memory
        events = EventRecorder(self._store.client)
        self._runtime = runtime = Runtime(
            self._store,
            cluster_controllers(self._store.client, self._namespace),
            install_namespace=self._namespace,
            observers=[events.observe, self._metrics.observe],
        )
        events.follow_hosts(runtime.cache)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(runtime.run())
                tasks.create_task(events.run())
                tasks.create_task(_tell_of_absent_kinds(runtime))
        finally:
            self._runtime = None

    def _hindrance(self) -> str:
        denied = self._store.client.denials.lasting
        return f"may not {some(denied)}" if denied else ""

    def _why_not_ready(self) -> str:
        """Says why it is not ready. A standby is ready, or a rolling update would never end."""
        if self._leadership.trouble or not self._runtime:
            return self._leadership.trouble
        if hindrance := self._hindrance():
            return f"the operator {hindrance}; {RESTORE_RIGHTS}"
        mirrors = self._runtime.cache.mirrors
        if unread := [kind.name for kind, mirror in mirrors.items() if not mirror.synced.is_set()]:
            return f"still listing {', '.join(unread)}; the log says why"
        return _missing_crds(_absent(self._runtime))


def _missing_crds(absent: set[Kind]) -> str:
    """Names those of our own kinds that are absent, as they are halfway through an upgrade."""
    ours = sorted(kind.name for kind in absent if kind.group == GROUP)
    return f"no CRD for {', '.join(ours)}; {install_hint(only_crds=True)}" if ours else ""


def _absent(runtime: Runtime) -> set[Kind]:
    mirrors = runtime.cache.mirrors.values()
    return {mirror.kind for mirror in mirrors if mirror.synced.is_set() and not mirror.version}


async def _tell_of_absent_kinds(runtime: Runtime) -> None:
    told: set[Kind] = set()
    while True:
        await asyncio.sleep(1)
        absent = _absent(runtime)
        if gone := absent - told:
            log.info("not installed, so what needs them will wait: %s", _names(gone))
        if advice := _missing_crds(gone):
            log.warning("%s", advice)
        if arrived := told - absent:
            log.info("now installed: %s", _names(arrived))
        told = absent


def _names(kinds: set[Kind]) -> str:
    return ", ".join(f"{kind.plural}.{kind.group}" for kind in sorted(kinds))
