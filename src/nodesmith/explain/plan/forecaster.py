"""What a revision does to one host: by the agent's dry run, or else by the Host's status."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nodesmith.agent.changes import left_as_edited, refuse_nested
from nodesmith.agent.controller import not_the_agent, own_directory, refuse_talos_revision
from nodesmith.agent.forecast import HostForecast, forecast
from nodesmith.agent.machine import LiveHost
from nodesmith.agent.transaction import file_fault
from nodesmith.api.conditions import State, cause_of, health
from nodesmith.api.host import Host, HostSpec
from nodesmith.api.kinds import Json, Key
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.config.disruption import Disruption, Effect
from nodesmith.config.impact import Impact, impact, unread_registries, with_host_facts
from nodesmith.config.revision import load_revision
from nodesmith.explain.plan.comparison import Comparison
from nodesmith.pools.answers import Assignment
from nodesmith.store.protocol import Forbidden
from nodesmith.store.sqlite.runner import has_runner
from nodesmith.store.sqlite.store import SqliteStore

# The dry run sees neither a drain, which is the rollout's work, nor what changes no file.
_NOT_THE_AGENTS = (Disruption.NOTHING, Disruption.DRAIN)
_MACHINES_AT_ONCE = 64


class HostForecaster:
    def __init__(
        self, comparison: Comparison, unseen: list[str], machine: LiveHost | None, *, offline: bool
    ) -> None:
        """`machine` is what the root `/` stands for, if this is the store of its agent."""
        self._comparison, self._unseen, self._machine = comparison, unseen, machine
        self._offline, self._dialling = offline, asyncio.Semaphore(_MACHINES_AT_ONCE)
        store = comparison.before.store
        self._state = store.directory if isinstance(store, SqliteStore) else None
        self._agent_runs = self._state is not None and has_runner(self._state)
        self._configs: dict[tuple[str, str], NodeConfig | None] = {}
        self._loading = asyncio.Lock()

    async def staying(self, host: Json) -> HostForecast:
        """Forecasts a host that keeps the revision that it has."""
        config = await self._config(host, revision_of(host))
        kept = Assignment(revision_of(host), config, {}) if config else None
        return await self.going(host, kept, None)

    async def going(
        self, host: Json, given: Assignment | None, general: Impact | None
    ) -> HostForecast:
        """Forecasts a host that gets a revision. `general` is what that disrupts on any host."""
        config, spec = given.config if given else None, host.get("spec", {})
        if spec.get("address") or (config and config.talos and not spec.get("root")):
            return await self._of_talos(host, config, general or Impact())
        try:
            if config:
                refuse_talos_revision(config)
            root = None if self._comparison.cluster else await self._root(host)
            if given is None:
                return HostForecast(Impact())
            if root and (found := self._dry_run(host, root, given)):
                causes = general.causes if general and found.impact.work else ()
                others = (cause for cause in causes if cause.disruption in _NOT_THE_AGENTS)
                work, edits = found.impact.work, found.impact.edits
                return replace(
                    found, impact=Impact.of([*found.impact.causes, *others], work, edits)
                )
            refuse_nested({file.path: file.path for file in given.config.files})
        except Fault as fault:
            return HostForecast(
                self._drain(general, "happens before the agent tries the change"), fault
            )
        return await self._by_status(host, given, general)

    async def _of_talos(
        self, host: Json, config: NodeConfig | None, general: Impact
    ) -> HostForecast:
        from nodesmith.pools.taloshosts.forecast import forecast_machine  # most plans need no Talos

        reader, cluster = self._comparison.after, self._comparison.cluster
        async with self._dialling:
            found = await forecast_machine(
                reader, host, config, general, cluster=cluster, offline=self._offline
            )
        return HostForecast(*found)

    async def _root(self, host: Json) -> Path | LiveHost | None:
        directory = await own_directory(self._comparison.after, Host.parse(host), self._state)
        if directory != "/":
            return Path(directory)
        if not (self._machine or self._agent_runs):
            raise not_the_agent()
        return self._machine

    def _dry_run(self, host: Json, root: Path | LiveHost, given: Assignment) -> HostForecast | None:
        try:
            return forecast(Host.parse(host), root, given.revision, given.config)
        except OSError as error:
            if isinstance(error, PermissionError) and self._agent_runs:  # it may be allowed more
                self._unseen.append(f"the files of {Key.of(host)}")
                return None
            raise file_fault(error) from None

    async def _by_status(
        self, host: Json, given: Assignment, general: Impact | None
    ) -> HostForecast:
        drifted = host.get("status", {}).get("drifted")
        # A status keeps only the text of a warning.
        texts = host.get("status", {}).get("warnings", ())
        warnings = tuple(Fault(Reason.CORRECTION_PENDING, text) for text in texts)
        same_revision = revision_of(host) == given.revision
        if drifted and same_revision and host["spec"].get("onDrift") == "Report":
            return HostForecast(Impact(), left_as_edited(drifted))
        live = await self._comparison.before.get_raw(Key.of(host)) if same_revision else None
        if live and _spec(live) == _spec(host):
            # Nothing here touches it, so a fault that needs a person stays.
            fault = cause_of(live) if _has_failed(live) else None
            if fault or general is None:
                return HostForecast(Impact(), fault and fault.but(subject=None), warnings)
        old = await self._config(host, revision_of(host))
        reported = host.get("status", {}).get("revision", "")
        # An agent undoes a revision that fails, and does not begin one that needs a drain.
        undone = _has_failed(host) or health(host).reason == Reason.DRAIN_NEEDED
        if general and reported != revision_of(host) and undone:
            old = await self._config(host, reported)
            drain = self._drain(
                general, "is needed to recover from the revision that failed"
            ).causes
            general = Impact.of([*drain, *impact(old, given.config).causes])
        found = with_host_facts(general or Impact(), old, given.config, host)
        return HostForecast(found, unread_registries(given.config, host), warnings)

    def _drain(self, general: Impact | None, why: str) -> Impact:
        """Gives the drain alone, which the operator does whatever the agent then finds."""
        drains = self._comparison.cluster and general and general.drain
        return Impact.of([Effect(Disruption.DRAIN, why, "the drain")] if drains else [])

    async def _config(self, host: Json, revision: str) -> NodeConfig | None:
        namespace = Key.of(host).namespace
        name = namespace, revision
        async with self._loading:  # another host must not see the None of a read under way
            if revision and name not in self._configs:
                self._configs[name] = None
                with suppress(Fault, Forbidden):
                    config = await load_revision(self._comparison.before, namespace, revision)
                    self._configs[name] = config
        return self._configs.get(name)


def _has_failed(host: Json) -> bool:
    state, reason, _ = health(host)
    return state is State.STALLED and reason != Reason.AGENT_SILENT


def _spec(host: Json) -> HostSpec:
    return HostSpec.model_validate(host.get("spec", {}), by_name=False)


def revision_of(host: Json) -> str:
    return host.get("spec", {}).get("desiredRevision") or ""
