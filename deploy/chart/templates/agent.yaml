{{- /* Made by `nodesmith manifests --chart`. Change src/nodesmith/install, not this file. */}}
{{- if .Values.agent.enabled }}
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: nodesmith-agent
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - nodesmith.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - hosts
      - hosts/status
    - apiGroups:
      - coordination.k8s.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - leases
  matchConditions:
  - name: is-an-agent
    expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:nodesmith-agent$') || 'nodesmith:agents' in request.userInfo.?groups.orValue([])
  variables:
  - name: node
    expression: "request.userInfo.username.startsWith('nodesmith:agent:') ? request.userInfo.username.substring(16) : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  - name: name
    expression: "(object == null ? oldObject : object).metadata.name"
  validations:
  - expression: variables.node != ''
    reason: Forbidden
    message: these credentials name no node; use a pod's token (Kubernetes 1.30 or later), or a certificate for nodesmith:agent:NODE
  - expression: "variables.name == (request.resource.resource == 'leases' ? 'agent.' : '') + variables.node"
    reason: Forbidden
    message: an agent may write only the status and heartbeat of its own Host
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: nodesmith-agent
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: nodesmith-agent
  validationActions:
  - Deny
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodesmith-agent
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesmith-agent
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
rules:
- apiGroups:
  - nodesmith.dev
  resources:
  - hosts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - nodesmith.dev
  resources:
  - hosts/status
  verbs:
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesmith-agent
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesmith-agent
subjects:
- kind: ServiceAccount
  name: nodesmith-agent
  namespace: {{ .Release.Namespace | toJson }}
- kind: Group
  name: nodesmith:agents
  apiGroup: rbac.authorization.k8s.io
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesmith-agent
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes/configz
  - nodes/pods
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodesmith-agent
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodesmith-agent
subjects:
- kind: ServiceAccount
  name: nodesmith-agent
  namespace: {{ .Release.Namespace | toJson }}
- kind: Group
  name: nodesmith:agents
  apiGroup: rbac.authorization.k8s.io
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodesmith-agent
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodesmith
      app.kubernetes.io/component: agent
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodesmith
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: nodesmith-agent
      enableServiceLinks: false
      imagePullSecrets: {{ .Values.imagePullSecrets | toJson }}
      hostNetwork: true
      hostPID: true
      priorityClassName: system-node-critical
      nodeSelector: {{ dig "nodeSelector" (mustFromJson "{\"kubernetes.io/os\": \"linux\"}") .Values.agent | toJson }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: nodesmith.dev/agent
                operator: NotIn
                values:
                - external
      tolerations: {{ dig "tolerations" (mustFromJson "[{\"operator\": \"Exists\"}]") .Values.agent | toJson }}
      containers:
      - name: agent
        image: {{ .Values.image | toJson }}
        imagePullPolicy: {{ .Values.imagePullPolicy | toJson }}
        args:
        - agent
        - --cluster
        - --node=$(NODE_NAME)
        - --host-root=/host
        - --install-namespace=$(NODESMITH_POD_NAMESPACE)
        - {{ printf "--log-level=%v" .Values.logLevel | toJson }}
        env:
        - name: NODESMITH_POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: NODESMITH_STATE
          value: /host/var/lib/nodesmith
        resources:
          requests:
            cpu: 10m
            memory: 80Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          privileged: true
          runAsUser: 0
          runAsGroup: 0
        volumeMounts:
        - name: host
          mountPath: /host
          mountPropagation: HostToContainer
      volumes:
      - name: host
        hostPath:
          path: /
          type: Directory
{{- end }}
