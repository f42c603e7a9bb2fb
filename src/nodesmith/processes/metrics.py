"""Prometheus metrics. Those about objects are read from the cache at each scrape."""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from nodesmith.api.conditions import State, health
from nodesmith.api.kinds import (
    GOLDEN_IMAGE,
    HOST,
    NODE_POOL,
    READY_KINDS,
    ROLLOUT_POLICY,
    TRUST_BUNDLE,
    Json,
    Kind,
)
from nodesmith.api.reasons import Reason
from nodesmith.formats.duration import parse_time
from nodesmith.runtime.loop import Report
from nodesmith.runtime.runtime import Runtime
from nodesmith.store.protocol import Conflict
from nodesmith.store.table import Entry

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics(Collector):
    def __init__(
        self, running: Callable[[], Runtime | None], why_not_ready: Callable[[], str]
    ) -> None:
        """`running` gives the runtime while this process leads."""
        self._running = running
        self._why_not_ready = why_not_ready
        self.registry = CollectorRegistry()
        self._seconds = Histogram(
            "nodesmith_reconcile_duration_seconds",
            "How long each reconcile of an object took.",
            ["controller"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self._errors = Counter(
            "nodesmith_reconcile_errors",
            "Reconciles that the API server refused or that failed inside nodesmith.",
            ["controller"],
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def observe(self, report: Report) -> None:
        self._seconds.labels(report.controller).observe(report.seconds)
        failed = report.error is not None and not isinstance(report.error, Conflict)
        self._errors.labels(report.controller).inc(failed)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        runtime = self._running()
        yield GaugeMetricFamily("nodesmith_leader", "1 while this process leads.", bool(runtime))
        if runtime:
            meaning = "1 while the leader fails /readyz, so that its other metrics may be false."
            yield GaugeMetricFamily("nodesmith_hindered", meaning, bool(self._why_not_ready()))
            yield from _queues_and_kinds(runtime)
            yield from _states(runtime)
            yield from _hosts(runtime)
            yield _imports(runtime)
            yield _machines(runtime)
            yield _waits(runtime)
            yield _stages(runtime)
            yield _expiry(runtime)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"nodesmith_{name}", meaning, labels=labels)


def _entries(runtime: Runtime, kind: Kind) -> dict[tuple[str, str], Entry]:
    mirror = runtime.cache.mirrors.get(kind)
    return mirror.table.entries if mirror else {}


def _objects(runtime: Runtime, kind: Kind) -> Iterator[tuple[tuple[str, str], Json]]:
    return ((name, entry.obj) for name, entry in _entries(runtime, kind).items())


class _Gauged(NamedTuple):
    """What a scrape reads of an object. It is kept, as a fleet is too large to read again."""

    state: State
    reason: str
    machines: tuple[tuple[str, int], ...]
    waiting_until: str | None


def _gauged(entry: Entry) -> _Gauged:
    (state, reason, _), status = health(entry.obj), entry.obj.get("status", {})
    counts = ((name, status.get(name)) for name in ("wanted", "updated", "ready"))
    machines = tuple((name, number) for name, number in counts if number is not None)
    return _Gauged(state, reason, machines, status.get("waitingUntil"))


def _all_gauged(runtime: Runtime, kind: Kind) -> Iterator[tuple[tuple[str, str], _Gauged]]:
    return ((name, entry.derive(_gauged)) for name, entry in _entries(runtime, kind).items())


def _queues_and_kinds(runtime: Runtime) -> Iterator[GaugeMetricFamily]:
    depth = _gauge(
        "queue_depth",
        "Objects that are waiting to be reconciled, or being reconciled.",
        "controller",
    )
    for loop in runtime.loops:
        depth.add_metric([loop.controller.name], len(loop.queue))
    served = _gauge("kind_served", "0 for a watched kind that is not installed.", "group", "kind")
    for kind, mirror in runtime.cache.mirrors.items():
        served.add_metric([kind.group, kind.name], mirror.version is not None)
    yield from (depth, served)


def _states(runtime: Runtime) -> Iterator[GaugeMetricFamily]:
    totals = _gauge("objects", "Objects in each state.", "kind", "state")
    labels = ("kind", "namespace", "name", "state", "reason")
    unready = _gauge("not_ready", "1 for each object that is not Ready, except Hosts.", *labels)
    for kind in READY_KINDS:
        counts = dict.fromkeys(State, 0)
        for name, (state, reason, _, _) in _all_gauged(runtime, kind):
            counts[state] += 1
            if state is not State.READY and kind != HOST:  # There may be thousands.
                unready.add_metric([kind.name, *name, state, reason], 1)
        for state in State:
            totals.add_metric([kind.name, state], counts[state])
    yield from (totals, unready)


def _hosts(runtime: Runtime) -> Iterator[GaugeMetricFamily]:
    hosts = (host for _, host in _all_gauged(runtime, HOST))
    reasons = collections.Counter(host.reason for host in hosts if host.state is not State.READY)
    unready = _gauge("hosts_not_ready", "Hosts that are not Ready, by reason.", "reason")
    for reason, number in reasons.items():
        unready.add_metric([reason], number)
    yield unready
    meaning = "Hosts whose agent does not report."
    yield GaugeMetricFamily("nodesmith_hosts_silent", meaning, reasons[Reason.AGENT_SILENT])


def _imports(runtime: Runtime) -> GaugeMetricFamily:
    meaning = "How far each unfinished import has got."
    gauge = _gauge("import_progress_percent", meaning, "namespace", "name")
    for name, golden in _objects(runtime, GOLDEN_IMAGE):
        if health(golden).state is not State.READY:
            gauge.add_metric(name, golden.get("status", {}).get("progress") or 0)
    return gauge


def _machines(runtime: Runtime) -> GaugeMetricFamily:
    meaning = "A pool's machines that are wanted, updated and ready."
    gauge = _gauge("pool_machines", meaning, "namespace", "name", "state")
    for name, pool in _all_gauged(runtime, NODE_POOL):
        for state, number in pool.machines:
            gauge.add_metric([*name, state], number)
    return gauge


def _waits(runtime: Runtime) -> GaugeMetricFamily:
    meaning = "When a pool's soak, or its wait for a window or a stage, ends."
    gauge = _gauge("pool_waiting_until_timestamp_seconds", meaning, "namespace", "name", "reason")
    for name, pool in _all_gauged(runtime, NODE_POOL):
        if pool.state is State.WAITING and pool.waiting_until:
            gauge.add_metric([*name, pool.reason], parse_time(pool.waiting_until))
    return gauge


def _stages(runtime: Runtime) -> GaugeMetricFamily:
    meaning = "A stage's pools: all of them, those that are ready, and those that are held back."
    gauge = _gauge("stage_pools", meaning, "namespace", "name", "stage", "state")
    for name, policy in _objects(runtime, ROLLOUT_POLICY):
        for stage in policy.get("status", {}).get("stages", ()):
            for state, field in (("wanted", "pools"), ("ready", "ready"), ("waiting", "waiting")):
                gauge.add_metric([*name, stage["name"], state], stage[field])
    return gauge


def _expiry(runtime: Runtime) -> GaugeMetricFamily:
    labels = ("namespace", "name", "subject", "sha256")
    meaning = "When each certificate of a TrustBundle expires."
    gauge = _gauge("certificate_expiry_timestamp_seconds", meaning, *labels)
    for name, bundle in _objects(runtime, TRUST_BUNDLE):
        for certificate in bundle.get("status", {}).get("certificates", ()):
            expires = parse_time(certificate["notAfter"])
            gauge.add_metric([*name, certificate["subject"], certificate["sha256"]], expires)
    return gauge
