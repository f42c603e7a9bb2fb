"""Scraping and alerts for Prometheus Operator, and a dashboard for Grafana's sidecar."""

import json

from nodesmith.api.kinds import OPERATOR, Json, component_labels
from nodesmith.install.dashboard import dashboard
from nodesmith.install.objects import metadata
from nodesmith.install.operator import PORT_NAME
from nodesmith.install.settings import InstallSettings

_API_VERSION = "monitoring.coreos.com/v1"
_EXPIRY_WARNING_DAYS = 30


def monitoring_objects(settings: InstallSettings) -> list[Json]:
    scraping = {
        "selector": {"matchLabels": component_labels("operator")},
        # The `namespace` label is the object's, not the operator's.
        "podMetricsEndpoints": [{"port": PORT_NAME, "honorLabels": True}],
    }
    head = {"apiVersion": _API_VERSION, "metadata": metadata(OPERATOR, settings)}
    found_by_grafana = metadata("nodesmith-dashboard", settings)
    found_by_grafana["labels"]["grafana_dashboard"] = "1"
    data = {"nodesmith.json": json.dumps(dashboard(), indent=2) + "\n"}
    return [
        {"kind": "PodMonitor", **head, "spec": scraping},
        {"kind": "PrometheusRule", **head, "spec": alert_rules()},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": found_by_grafana, "data": data},
    ]


def alert_rules() -> Json:
    """Lists the alerts. Each drops the pod's labels, so that a new leader restarts none."""
    expiry = "max by (namespace, name, subject) (nodesmith_certificate_expiry_timestamp_seconds)"
    rules = [
        _stalled("NodesmithImportStalled", "GoldenImage", "The import of"),
        _stalled("NodesmithRolloutStalled", "NodePool", "The rollout of pool"),
        _stalled("NodesmithStagesHalted", "RolloutPolicy", "The staged rollout of"),
        _overdue(),
        _alert(
            "NodesmithCertificateExpiring",
            f"{expiry} - time() < {_EXPIRY_WARNING_DAYS} * 86400",
            "1h",
            "{{ $labels.subject }} in bundle {{ $labels.namespace }}/{{ $labels.name }} "
            f"has less than {_EXPIRY_WARNING_DAYS} days left",
            "Add its successor to the bundle, reissue what it signed, then remove it.",
        ),
        _alert(
            "NodesmithNotRunning",
            "absent(nodesmith_leader == 1 unless nodesmith_hindered == 1)",
            "10m",
            "No nodesmith operator is leading and ready",
            f"Read the log of the Deployment {OPERATOR}.",
        ),
    ]
    return {"groups": [{"name": "nodesmith", "rules": rules}]}


def _stalled(name: str, kind: str, subject: str) -> Json:
    return _alert(
        name,
        f'max by (namespace, name, reason) (nodesmith_not_ready{{kind="{kind}",state="Stalled"}})',
        "5m",
        subject + " {{ $labels.namespace }}/{{ $labels.name }} is stalled: {{ $labels.reason }}",
        _ask_why(kind),
    )


def _overdue() -> Json:
    """Covers what no deadline does, such as a silent host that uses up the budget.

    A pool that waits for a stage is left out, since the pool that it waits for raises the alert.
    """
    working = 'nodesmith_not_ready{kind="NodePool",state="Reconciling",reason!="WaitingForStage"}'
    return _alert(
        "NodesmithRolloutOverdue",
        f"max by (namespace, name) ({working})"
        ' unless on (namespace, name) changes(nodesmith_pool_machines{state="ready"}[5m]) > 0'
        " unless on (namespace, name) nodesmith_pool_waiting_until_timestamp_seconds > time()",
        "1h",
        "Pool {{ $labels.namespace }}/{{ $labels.name }} has made no progress for an hour, "
        "and waits for no soak or window",
        _ask_why("NodePool"),
    )


def _ask_why(kind: str) -> str:
    named = "{{ $labels.name }} -n {{ $labels.namespace }}"
    return f"Run: nodesmith why {kind.lower()}/{named} --cluster"


def _alert(name: str, expression: str, lasting: str, summary: str, action: str) -> Json:
    return {
        "alert": name,
        "expr": expression,
        "for": lasting,
        "labels": {"severity": "warning"},
        "annotations": {"summary": summary, "description": action},
    }
