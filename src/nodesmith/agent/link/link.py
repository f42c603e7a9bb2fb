"""Copies the node's Host down from the cluster and its status up, and keeps the heartbeat.

The controllers never see the cluster. While it is away this waits, and they work on.
"""

import asyncio
import logging
import random
import time
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime

from nodesmith.agent.link.replica import MANAGER, Replica
from nodesmith.api.agents import (
    HEARTBEAT_LABELS,
    HEARTBEAT_SECONDS,
    MISSED_HEARTBEATS,
    heartbeat_name,
)
from nodesmith.api.base import Foreign
from nodesmith.api.conditions import State, condition, full_name, health, named_key
from nodesmith.api.kinds import HOST, LEASE, Json, Key, envelope
from nodesmith.api.reasons import Fault, Reason
from nodesmith.runtime.outcome import Outcome
from nodesmith.runtime.status import next_status
from nodesmith.store.protocol import Changed, Forbidden, Listed, Selection, Store, StoreError

log = logging.getLogger(__name__)

_FIRST_RETRY = 0.1
_WITHDRAW_SECONDS = 2.0


class _Host(Foreign):
    KIND = HOST


class ClusterLink:
    def __init__(
        self, cluster: Store, host: Key, replica: Replica, interval: float = HEARTBEAT_SECONDS
    ) -> None:
        self._cluster = cluster
        self._key = host
        self._replica = replica
        self._interval = interval
        self._remote: Json | None = None
        self._changed = asyncio.Event()
        self._reporting = False
        self._next_renewal = 0.0
        self._written: tuple[Json, Json] | None = None  # the last status sent, and as it was kept

    def start_reporting(self) -> None:
        """Starts copying status up. Until the controllers have run, it is an earlier run's."""
        self._reporting = True
        self._changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_cluster())
            tasks.create_task(self._watch_local())
            tasks.create_task(self._sync_forever())

    async def withdraw(self) -> None:
        """Takes back a Ready as the agent stops, well before the operator would miss it.

        The Host is only waiting, as an upgrade or a reboot brings the agent back.
        """
        remote = self._remote
        if remote and health(remote).state is State.READY:
            fix = "start the agent on that node, unless it is only restarting"
            fault = Fault(Reason.AGENT_SILENT, "its agent has shut down", fix, waiting=True)
            outcome = replace(Outcome.of(fault), unknown=True)
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_WITHDRAW_SECONDS):
                    await self._report(remote, next_status(remote, outcome, {}, time.time()))

    async def _watch_cluster(self) -> None:
        selection = Selection(HOST, self._key.namespace, name=self._key.name)
        async with aclosing(self._cluster.watch(selection)) as events:
            async for event in events:
                match event:
                    case Listed([host]) | Changed(host):
                        self._remote = host
                    case _:
                        self._remote = None
                        log.warning(
                            "there is no %s in namespace %s yet; the operator makes one for each "
                            "Node, so check that it runs and that --node is the Node's name",
                            self._key,
                            self._key.namespace,
                        )
                self._changed.set()

    async def _watch_local(self) -> None:
        async with aclosing(self._replica.store.watch(Selection(HOST))) as events:
            async for _ in events:
                self._changed.set()

    async def _sync_forever(self) -> None:
        retry, logged = _FIRST_RETRY, ""
        while True:
            self._changed.clear()
            pause = self._interval
            try:
                if self._remote:
                    await self._sync(self._remote)
                    pause = self._next_renewal - time.monotonic()
                retry, logged = _FIRST_RETRY, ""
            except (StoreError, Fault) as error:
                if str(error) != logged:
                    logged = str(error)
                    log.warning("cannot sync with the cluster, and will retry: %s", error)
                pause = retry * random.uniform(0.5, 1)
                retry = min(2 * retry, self._interval)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def _sync(self, remote: Json) -> None:
        # The heartbeat goes first, or the operator would undo the report that ends a silence.
        silenced = condition(remote, "Ready").get("reason") == Reason.AGENT_SILENT
        if silenced or time.monotonic() >= self._next_renewal:
            await self._cluster.apply(heartbeat(_Host.parse(remote), time.time()), manager=MANAGER)
            self._next_renewal = time.monotonic() + self._interval * random.uniform(0.9, 1)
        try:
            local = await self._follow(remote)
        except Fault as fault:
            await self._report(remote, next_status(remote, Outcome.of(fault), {}, time.time()))
            raise
        if self._reporting and (status := _remote_status(local, remote)):
            await self._report(remote, status)
            await self._replica.prune(local)

    async def _follow(self, remote: Json) -> Json:
        try:
            return await self._replica.follow(remote, self._cluster)
        except Forbidden as refusal:  # a new grant takes a moment to reach each API server
            seen = f"the agent may not read its revision: {refusal.seen}"
            raise Fault(Reason.REJECTED, seen, "check the operator's log", waiting=True) from None

    async def _report(self, remote: Json, status: Json) -> None:
        shown = remote.get("status")
        if status != shown and self._written != (status, shown):
            uid = remote["metadata"]["uid"]
            written = await self._cluster.write_status(self._key, status, uid=uid)
            self._written = status, written["status"]
            if self._remote is remote:  # unless the watch has been quicker
                # The reply's spec may be ahead of the watch, which would then take the node back.
                self._remote = remote | {"status": written["status"]}


def heartbeat(host: Foreign, now: float) -> Json:
    """Builds a host's Lease. The operator looks only for a change, so `now` need not be right."""
    lease = envelope(LEASE, host.namespace, heartbeat_name(host.name), HEARTBEAT_LABELS)
    lease["metadata"]["ownerReferences"] = [host.as_owner()]
    lease["spec"] = {
        "holderIdentity": host.name,
        "leaseDurationSeconds": int(HEARTBEAT_SECONDS * MISSED_HEARTBEATS),
        "renewTime": datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    }
    return lease


def _remote_status(local: Json, remote: Json) -> Json | None:
    """Restates the local status for the remote Host. None while it describes an earlier spec."""
    status = local.get("status") or {}
    if status.get("observedGeneration") != local["metadata"]["generation"]:
        return None
    observed = {"observedGeneration": remote["metadata"]["generation"]}
    conditions = [condition | observed for condition in status.get("conditions", ())]
    # `inputs` names objects in the node's own store.
    fields = {name: value for name, value in status.items() if name != "inputs"}
    if cause := status.get("cause"):
        # The cluster has none of the node's objects, so one that is at fault is named in the text.
        subject, seen = named_key(cause["subject"]), cause["seen"]
        seen = seen if subject == Key.of(local) else f"{subject}: {seen}"
        fields["cause"] = cause | {"seen": seen, "subject": full_name(Key.of(remote))}
    return fields | observed | {"conditions": conditions}
