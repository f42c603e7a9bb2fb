"""The alert rules, run by promtool over what the operator's own metrics code exposes."""

import json
import subprocess
from datetime import UTC, datetime

from prometheus_client import generate_latest

from nodesmith.api.kinds import Key
from nodesmith.api.reasons import Reason
from nodesmith.install.monitoring import alert_rules
from nodesmith.processes.metrics import Metrics
from nodesmith.processes.operator import declared_controllers
from nodesmith.runtime.outcome import ready, stalled, waiting
from nodesmith.runtime.runtime import Runtime
from nodesmith.runtime.status import next_status
from tests.harness import resource
from tests.lab.parts import program

STAGE = {"name": "prod", "pools": 5, "ready": 1, "waiting": 4}


def until(time):
    return {"waitingUntil": f"1970-01-01T{time}:00Z"}


def certificate(subject, days):
    """promtool's clock starts at the epoch."""
    expiry = datetime.fromtimestamp(days * 86400, UTC).isoformat()
    return {"subject": subject, "sha256": subject, "notAfter": expiry}


def exposed(store, why_not_ready=""):
    runtime = Runtime(store, declared_controllers("default"))
    certificates = [certificate("Old", 29), certificate("New", 31)]
    for kind, name, outcome, fields in [
        ("GoldenImage", "stuck", stalled(Reason.UNKNOWN_AUTHORITY, "."), {}),
        ("GoldenImage", "busy", waiting(Reason.IMPORTING, "."), {}),
        ("NodePool", "stuck", stalled(Reason.DRAIN_BLOCKED, "."), {"wanted": 3, "ready": 1}),
        ("NodePool", "done", ready(Reason.ROLLED_OUT, "."), {}),
        ("NodePool", "silent", waiting(Reason.AGENT_SILENT, "."), {"ready": 2}),
        ("NodePool", "moving", waiting(Reason.ROLLING_OUT, "."), {"ready": 7}),
        ("NodePool", "held", waiting(Reason.WAITING_FOR_STAGE, "."), {}),
        ("NodePool", "night", waiting(Reason.WAITING_FOR_WINDOW, "."), until("09:00")),
        ("NodePool", "late", waiting(Reason.SOAKING, "."), until("00:02")),
        ("RolloutPolicy", "stuck", stalled(Reason.POOL_STALLED, "."), {"stages": [STAGE]}),
        ("TrustBundle", "corp", ready(Reason.VALID, "."), {"certificates": certificates}),
    ]:
        obj = resource(kind, name, {})
        obj["metadata"]["generation"] = 1
        obj["status"] = next_status(obj, outcome, {}, 0) | fields
        runtime.cache.mirrors[Key.of(obj).kind].table.put(("default", name), obj)
    return generate_latest(Metrics(lambda: runtime, lambda: why_not_ready).registry).decode()


def series(text):
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("nodesmith"))
    return [
        {"series": name, "values": f"{value}+{int('machines' in name and 'moving' in name)}x70"}
        for name, value in samples
    ]


def firing(alert, at, *alerts):
    expected = [
        {
            "exp_labels": {"severity": "warning", **labels},
            "exp_annotations": {"summary": summary, "description": description},
        }
        for labels, summary, description in alerts
    ]
    return {"alertname": f"Nodesmith{alert}", "eval_time": at, "exp_alerts": expected}


def promtool(*arguments, **options):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_each_alert_fires_for_its_cause_and_only_for_that(local_store, tmp_path):
    metrics = exposed(local_store)
    assert 'nodesmith_pool_machines{name="stuck",namespace="default",state="wanted"} 3' in metrics
    stuck = {"namespace": "default", "name": "stuck"}
    assert 'name="stuck",namespace="default",stage="prod",state="waiting"} 4' in metrics
    overdue = [
        (
            {"namespace": "default", "name": name},
            f"Pool default/{name} has made no progress for an hour, "
            "and waits for no soak or window",
            f"Run: nodesmith why nodepool/{name} -n default --cluster",
        )
        for name in ("silent", "late")
    ]
    leading = [
        firing("RolloutOverdue", "59m"),
        firing("RolloutOverdue", "65m", *overdue),
        firing(
            "StagesHalted",
            "6m",
            (
                stuck | {"reason": "PoolStalled"},
                "The staged rollout of default/stuck is stalled: PoolStalled",
                "Run: nodesmith why rolloutpolicy/stuck -n default --cluster",
            ),
        ),
        firing("ImportStalled", "4m"),
        firing("NotRunning", "15m"),
        firing(
            "ImportStalled",
            "6m",
            (
                stuck | {"reason": "UnknownAuthority"},
                "The import of default/stuck is stalled: UnknownAuthority",
                "Run: nodesmith why goldenimage/stuck -n default --cluster",
            ),
        ),
        firing(
            "RolloutStalled",
            "6m",
            (
                stuck | {"reason": "DrainBlocked"},
                "The rollout of pool default/stuck is stalled: DrainBlocked",
                "Run: nodesmith why nodepool/stuck -n default --cluster",
            ),
        ),
        firing(
            "CertificateExpiring",
            "65m",
            (
                {"namespace": "default", "name": "corp", "subject": "Old"},
                "Old in bundle default/corp has less than 30 days left",
                "Add its successor to the bundle, reissue what it signed, then remove it.",
            ),
        ),
    ]
    nobody = (
        "No nodesmith operator is leading and ready",
        "Read the log of the Deployment nodesmith-operator.",
    )
    standby = generate_latest(Metrics(lambda: None, lambda: "").registry).decode()
    tests = [
        {"interval": "1m", "input_series": series(text), "alert_rule_test": alerts}
        for text, alerts in [
            (metrics, leading),
            (standby, [firing("NotRunning", "15m", ({}, *nobody))]),
            (exposed(local_store, "no rights"), [firing("NotRunning", "15m", ({}, *nobody))]),
        ]
    ]
    (tmp_path / "rules.json").write_text(json.dumps(alert_rules()))
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))
    promtool("check", "metrics", input=metrics)
    promtool("test", "rules", "test.json", cwd=tmp_path)
