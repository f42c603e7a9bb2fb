"""Lets one of several processes work at a time, by a Lease.

No clock is compared with another machine's. A rival takes over after it has seen the Lease
unchanged for its whole duration, and the holder stops work after two thirds of that.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

from nodesmith.api.kinds import LEASE, Json, Key, envelope
from nodesmith.runtime.leases import HINDRANCE
from nodesmith.store.protocol import Conflict, NotFound, Store, StoreError

log = logging.getLogger(__name__)

_MANAGER = "nodesmith-leader"


class Leadership:
    def __init__(
        self,
        store: Store,
        namespace: str,
        name: str,
        identity: str,
        seconds: int,
        hindrance: Callable[[], str] = str,
    ) -> None:
        """`hindrance` says what keeps the holder from its work, for the Lease to tell readers."""
        # Why it can neither lead nor stand by; empty while it can.
        self.trouble = "the Lease has not been read yet"
        self._store = store
        self._key = Key(LEASE, namespace, name)
        self._identity = identity
        self._seconds = seconds
        self._hindrance = hindrance
        self._lease: Json | None = None
        self._unchanged_since = 0.0

    async def run(self, work: Callable[[], Coroutine[None, None, None]]) -> NoReturn:
        """Runs `work` while it holds the Lease, cancels it on losing that, and stands again."""
        try:
            while True:
                deadline = await self._wait_for_lease()
                log.info("leading, as %s", self._identity)
                async with asyncio.TaskGroup() as tasks:
                    working = tasks.create_task(work())
                    await self._keep_lease(deadline)
                    working.cancel()
                log.warning("lost the Lease, so the controllers have stopped")
        finally:
            await self._release()

    async def _wait_for_lease(self) -> float:
        while True:
            deadline = self._next_deadline()
            if await self._attempt(deadline):
                return deadline
            await asyncio.sleep(self._seconds / 7)

    async def _keep_lease(self, deadline: float) -> None:
        pause = self._seconds / 5
        while time.monotonic() + pause < deadline:
            await asyncio.sleep(pause)
            extended = self._next_deadline()
            if await self._attempt(deadline):
                deadline, pause = extended, self._seconds / 5
            elif self._holder() not in (self._identity, ""):
                return
            else:
                pause = self._seconds / 30

    def _next_deadline(self) -> float:
        return time.monotonic() + self._seconds * 2 / 3

    async def _attempt(self, deadline: float) -> bool:
        trouble, held = "", False
        try:
            async with asyncio.timeout_at(deadline):
                held = await self._claim()
        except Conflict:
            pass
        except NotFound:
            trouble = f"there is no namespace {self._key.namespace}; install nodesmith there first"
        except (StoreError, TimeoutError) as error:
            trouble = f"cannot use {self._key}: {str(error) or 'no answer in time'}"
        if trouble and trouble != self.trouble:
            log.warning("%s", trouble)
        self.trouble = trouble
        return held

    async def _claim(self) -> bool:
        # It is made without a holder, so that of two who make it at once only one can claim it.
        lease = await self._store.get(self._key)
        lease = lease or await self._store.apply(envelope(*self._key), manager=_MANAGER)
        spec = lease.get("spec") or {}
        previous_holder = self._holder()
        if self._lease is None or spec != self._lease.get("spec"):
            self._unchanged_since = time.monotonic()
        self._lease = lease
        holder = self._holder()
        duration = spec.get("leaseDurationSeconds", self._seconds)
        if holder not in (self._identity, ""):
            if holder != previous_holder:
                log.info("standing by while %s leads", holder)
            if time.monotonic() - self._unchanged_since < duration:
                return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim: Json = {"renewTime": now, "leaseDurationSeconds": self._seconds}
        if holder != self._identity:
            claim["acquireTime"] = now
            claim["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        await self._write(lease, {**claim, "holderIdentity": self._identity})
        return True

    async def _release(self) -> None:
        """Gives up the Lease, to spare the next leader the wait."""
        if self._holder() == self._identity:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(2):
                    self._lease = await self._store.get(self._key)
                    if self._lease and self._holder() == self._identity:
                        await self._write(self._lease, {"holderIdentity": None})

    async def _write(self, lease: Json, spec: Json) -> None:
        hindrance = self._hindrance()
        patch = {
            "metadata": {
                "resourceVersion": lease["metadata"]["resourceVersion"],
                "annotations": {HINDRANCE: f"{self._identity} {hindrance}" if hindrance else None},
            },
            "spec": spec,
        }
        self._lease = await self._store.patch(self._key, patch, manager=_MANAGER)

    def _holder(self) -> str:
        return ((self._lease or {}).get("spec") or {}).get("holderIdentity") or ""
