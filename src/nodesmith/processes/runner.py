"""Runs controllers over a local store, in whichever process holds its lock."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.runtime.controller import Controller
from nodesmith.runtime.loop import Observer
from nodesmith.runtime.runtime import Runtime
from nodesmith.store.protocol import Unavailable
from nodesmith.store.sqlite.runner import note_checked, runner_lock
from nodesmith.store.sqlite.store import SqliteStore

Controllers = Sequence[Controller[Any]]

_LOCK_POLL_SECONDS = 0.1


class LocalRunner:
    """Waits for the store's lock, then runs controllers until it is stopped."""

    def __init__(
        self,
        store: SqliteStore,
        controllers: Callable[[Path], Controllers],
        *,
        install_namespace: str = INSTALL_NAMESPACE,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.runtime: Runtime | None = None  # None while another process is the runner
        self._store = store
        self._controllers = controllers
        self._install_namespace = install_namespace
        self._observers = observers

    async def run(self) -> None:
        state = self._store.directory.absolute()
        while True:
            with runner_lock(state) as held:
                if held:
                    await self._run_controllers(state)
            await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _run_controllers(self, state: Path) -> None:
        self.runtime = Runtime(
            self._store,
            self._controllers(state),
            install_namespace=self._install_namespace,
            observers=self._observers,
        )
        try:
            await self.runtime.run()
        finally:
            if self.runtime.idle:
                with suppress(Unavailable):
                    note_checked(state)
