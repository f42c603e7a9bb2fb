{{- /* Made by `nodesmith manifests --chart`. Change src/nodesmith/install, not this file. */}}
{{- if .Values.monitoring.enabled }}
kind: PodMonitor
apiVersion: monitoring.coreos.com/v1
metadata:
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodesmith
      app.kubernetes.io/component: operator
  podMetricsEndpoints:
  - port: http
    honorLabels: true
---
kind: PrometheusRule
apiVersion: monitoring.coreos.com/v1
metadata:
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
spec:
  groups:
  - name: nodesmith
    rules:
    - alert: NodesmithImportStalled
      expr: max by (namespace, name, reason) (nodesmith_not_ready{kind="GoldenImage",state="Stalled"})
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: {{ printf "The import of {{ $labels.namespace }}/{{ $labels.name }} is stalled: {{ $labels.reason }}" | toJson }}
        description: {{ printf "Run: nodesmith why goldenimage/{{ $labels.name }} -n {{ $labels.namespace }} --cluster" | toJson }}
    - alert: NodesmithRolloutStalled
      expr: max by (namespace, name, reason) (nodesmith_not_ready{kind="NodePool",state="Stalled"})
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: {{ printf "The rollout of pool {{ $labels.namespace }}/{{ $labels.name }} is stalled: {{ $labels.reason }}" | toJson }}
        description: {{ printf "Run: nodesmith why nodepool/{{ $labels.name }} -n {{ $labels.namespace }} --cluster" | toJson }}
    - alert: NodesmithStagesHalted
      expr: max by (namespace, name, reason) (nodesmith_not_ready{kind="RolloutPolicy",state="Stalled"})
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: {{ printf "The staged rollout of {{ $labels.namespace }}/{{ $labels.name }} is stalled: {{ $labels.reason }}" | toJson }}
        description: {{ printf "Run: nodesmith why rolloutpolicy/{{ $labels.name }} -n {{ $labels.namespace }} --cluster" | toJson }}
    - alert: NodesmithRolloutOverdue
      expr: max by (namespace, name) (nodesmith_not_ready{kind="NodePool",state="Reconciling",reason!="WaitingForStage"}) unless on (namespace, name) changes(nodesmith_pool_machines{state="ready"}[5m]) > 0 unless on (namespace, name) nodesmith_pool_waiting_until_timestamp_seconds > time()
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: {{ printf "Pool {{ $labels.namespace }}/{{ $labels.name }} has made no progress for an hour, and waits for no soak or window" | toJson }}
        description: {{ printf "Run: nodesmith why nodepool/{{ $labels.name }} -n {{ $labels.namespace }} --cluster" | toJson }}
    - alert: NodesmithCertificateExpiring
      expr: max by (namespace, name, subject) (nodesmith_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: {{ printf "{{ $labels.subject }} in bundle {{ $labels.namespace }}/{{ $labels.name }} has less than 30 days left" | toJson }}
        description: Add its successor to the bundle, reissue what it signed, then remove it.
    - alert: NodesmithNotRunning
      expr: absent(nodesmith_leader == 1 unless nodesmith_hindered == 1)
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: No nodesmith operator is leading and ready
        description: Read the log of the Deployment nodesmith-operator.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodesmith-dashboard
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
    grafana_dashboard: "1"
data:
  nodesmith.json: {{ printf "{\n  \"uid\": \"nodesmith\",\n  \"title\": \"nodesmith\",\n  \"schemaVersion\": 39,\n  \"refresh\": \"30s\",\n  \"time\": {\n    \"from\": \"now-6h\",\n    \"to\": \"now\"\n  },\n  \"templating\": {\n    \"list\": [\n      {\n        \"name\": \"source\",\n        \"label\": \"Data source\",\n        \"type\": \"datasource\",\n        \"query\": \"prometheus\"\n      },\n      {\n        \"name\": \"namespace\",\n        \"label\": \"Namespaces\",\n        \"type\": \"textbox\",\n        \"query\": \".+\"\n      }\n    ]\n  },\n  \"panels\": [\n    {\n      \"id\": 1,\n      \"title\": \"Stalled objects by cause\",\n      \"description\": \"None of these will recover until someone fixes the cause.\",\n      \"type\": \"timeseries\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 0,\n        \"y\": 0,\n        \"w\": 12,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"none\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"count by (kind, reason) (nodesmith_not_ready{namespace=~\\\"$namespace\\\",state=\\\"Stalled\\\"})\",\n          \"legendFormat\": \"{{kind}}: {{reason}}\"\n        }\n      ]\n    },\n    {\n      \"id\": 2,\n      \"title\": \"Stalled now\",\n      \"description\": \"For the fix, run: nodesmith why KIND/NAME -n NAMESPACE --cluster\",\n      \"type\": \"table\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 12,\n        \"y\": 0,\n        \"w\": 12,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"none\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max by (kind, namespace, name, reason) (nodesmith_not_ready{namespace=~\\\"$namespace\\\",state=\\\"Stalled\\\"})\",\n          \"legendFormat\": \"\",\n          \"instant\": true,\n          \"format\": \"table\"\n        }\n      ],\n      \"transformations\": [\n        {\n          \"id\": \"organize\",\n          \"options\": {\n            \"excludeByName\": {\n              \"Time\": true,\n              \"Value\": true\n            }\n          }\n        }\n      ]\n    },\n    {\n      \"id\": 3,\n      \"title\": \"Rollouts: machines to update\",\n      \"description\": \"A flat line is a rollout that waits or has halted.\",\n      \"type\": \"timeseries\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 0,\n        \"y\": 8,\n        \"w\": 8,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"none\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max by (namespace, name) (nodesmith_pool_machines{namespace=~\\\"$namespace\\\",state=\\\"wanted\\\"}) - max by (namespace, name) (nodesmith_pool_machines{namespace=~\\\"$namespace\\\",state=\\\"updated\\\"}) > 0\",\n          \"legendFormat\": \"{{namespace}}/{{name}}\"\n        }\n      ]\n    },\n    {\n      \"id\": 4,\n      \"title\": \"Rollouts: machines not ready\",\n      \"description\": \"This stays within a pool's maxUnavailable while all goes well.\",\n      \"type\": \"timeseries\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 8,\n        \"y\": 8,\n        \"w\": 8,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"none\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max by (namespace, name) (nodesmith_pool_machines{namespace=~\\\"$namespace\\\",state=\\\"wanted\\\"}) - max by (namespace, name) (nodesmith_pool_machines{namespace=~\\\"$namespace\\\",state=\\\"ready\\\"}) > 0\",\n          \"legendFormat\": \"{{namespace}}/{{name}}\"\n        }\n      ]\n    },\n    {\n      \"id\": 5,\n      \"title\": \"Rollouts: time left to wait\",\n      \"description\": \"Pools that wait out a soak time, or wait for a maintenance window or an earlier stage.\",\n      \"type\": \"table\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 16,\n        \"y\": 8,\n        \"w\": 8,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"s\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max by (namespace, name, reason) (nodesmith_pool_waiting_until_timestamp_seconds{namespace=~\\\"$namespace\\\"}) - time()\",\n          \"legendFormat\": \"\",\n          \"instant\": true,\n          \"format\": \"table\"\n        }\n      ],\n      \"transformations\": [\n        {\n          \"id\": \"organize\",\n          \"options\": {\n            \"excludeByName\": {\n              \"Time\": true,\n              \"Value\": false\n            }\n          }\n        }\n      ]\n    },\n    {\n      \"id\": 6,\n      \"title\": \"Silent hosts\",\n      \"description\": \"Their agents have stopped reporting, so nothing is known of them.\",\n      \"type\": \"timeseries\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 0,\n        \"y\": 16,\n        \"w\": 12,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"none\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max(nodesmith_hosts_silent)\",\n          \"legendFormat\": \"silent\"\n        }\n      ]\n    },\n    {\n      \"id\": 7,\n      \"title\": \"Hosts not ready, by cause\",\n      \"description\": \"To list them, run: nodesmith get hosts --cluster\",\n      \"type\": \"timeseries\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 12,\n        \"y\": 16,\n        \"w\": 12,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"none\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max by (reason) (nodesmith_hosts_not_ready)\",\n          \"legendFormat\": \"{{reason}}\"\n        }\n      ]\n    },\n    {\n      \"id\": 8,\n      \"title\": \"Imports\",\n      \"description\": \"A line that falls back is an import that started over.\",\n      \"type\": \"timeseries\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 0,\n        \"y\": 24,\n        \"w\": 12,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"percent\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"max by (namespace, name) (nodesmith_import_progress_percent{namespace=~\\\"$namespace\\\"})\",\n          \"legendFormat\": \"{{namespace}}/{{name}}\"\n        }\n      ]\n    },\n    {\n      \"id\": 9,\n      \"title\": \"Certificates: the first 20 to expire\",\n      \"description\": \"The time that each certificate of a TrustBundle has left.\",\n      \"type\": \"table\",\n      \"datasource\": {\n        \"type\": \"prometheus\",\n        \"uid\": \"${source}\"\n      },\n      \"gridPos\": {\n        \"x\": 12,\n        \"y\": 24,\n        \"w\": 12,\n        \"h\": 8\n      },\n      \"fieldConfig\": {\n        \"defaults\": {\n          \"unit\": \"s\"\n        }\n      },\n      \"targets\": [\n        {\n          \"refId\": \"A\",\n          \"expr\": \"sort(bottomk(20, max by (namespace, name, subject) (nodesmith_certificate_expiry_timestamp_seconds{namespace=~\\\"$namespace\\\"})) - time())\",\n          \"legendFormat\": \"\",\n          \"instant\": true,\n          \"format\": \"table\"\n        }\n      ],\n      \"transformations\": [\n        {\n          \"id\": \"organize\",\n          \"options\": {\n            \"excludeByName\": {\n              \"Time\": true,\n              \"Value\": false\n            }\n          }\n        }\n      ]\n    }\n  ]\n}\n" | toJson }}
{{- end }}
