{{- /* Made by `nodesmith manifests --chart`. Change src/nodesmith/install, not this file. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesmith-operator
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - events
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - namespaces
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - nodes
  - persistentvolumeclaims
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - bootstrap.cluster.x-k8s.io
  resources:
  - talosconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - bootstrap.cluster.x-k8s.io
  resources:
  - talosconfigtemplates
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - cdi.kubevirt.io
  resources:
  - datasources
  - datavolumes
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - cdi.kubevirt.io
  resources:
  - datavolumes/source
  verbs:
  - create
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - clusters
  - machines
  - machinesets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - machinedeployments
  - machinehealthchecks
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - controlplane.cluster.x-k8s.io
  resources:
  - kamajicontrolplanes
  - kubeadmcontrolplanes
  - taloscontrolplanes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - kubevirtmachines
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - infrastructure.cluster.x-k8s.io
  resources:
  - kubevirtmachinetemplates
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - instancetype.kubevirt.io
  resources:
  - virtualmachineclusterinstancetypes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubevirt.io
  resources:
  - kubevirts
  - virtualmachines
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - nodesmith.dev
  resources:
  - disks
  - imagecatalogs
  - machineconfigs
  - rolloutpolicies
  - trustbundles
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - nodesmith.dev
  resources:
  - disks/status
  - goldenimages/status
  - hosts/status
  - imagecatalogs/status
  - machineconfigs/status
  - nodepools/status
  - rolloutpolicies/status
  - trustbundles/status
  verbs:
  - patch
- apiGroups:
  - nodesmith.dev
  resources:
  - goldenimages
  - hosts
  - nodepools
  - renderedconfigs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  - roles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodesmith-operator
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodesmith-operator
subjects:
- kind: ServiceAccount
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - nodesmith-operator
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  - roles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesmith-operator
subjects:
- kind: ServiceAccount
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesmith-view
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups:
  - nodesmith.dev
  resources:
  - disks
  - goldenimages
  - hosts
  - imagecatalogs
  - machineconfigs
  - nodepools
  - renderedconfigs
  - rolloutpolicies
  - trustbundles
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesmith-edit
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
rules:
- apiGroups:
  - nodesmith.dev
  resources:
  - disks
  - goldenimages
  - hosts
  - imagecatalogs
  - machineconfigs
  - nodepools
  - renderedconfigs
  - rolloutpolicies
  - trustbundles
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - nodesmith.dev
  resources:
  - disks
  - imagecatalogs
  - machineconfigs
  - nodepools
  - rolloutpolicies
  - trustbundles
  verbs:
  - update
  - create
  - patch
  - delete
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodesmith-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: nodesmith
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.replicas | toJson }}
  selector:
    matchLabels:
      app.kubernetes.io/name: nodesmith
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodesmith
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: nodesmith-operator
      enableServiceLinks: false
      imagePullSecrets: {{ .Values.imagePullSecrets | toJson }}
      nodeSelector: {{ .Values.nodeSelector | toJson }}
      tolerations: {{ concat (mustFromJson "[{\"key\": \"node.kubernetes.io/unschedulable\", \"effect\": \"NoSchedule\"}]") (.Values.tolerations) | toJson }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: nodesmith
            app.kubernetes.io/component: operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: {{ .Values.image | toJson }}
        imagePullPolicy: {{ .Values.imagePullPolicy | toJson }}
        args:
        - operator
        - --cluster
        - --install-namespace=$(NODESMITH_POD_NAMESPACE)
        - --listen=:8080
        - {{ printf "--log-level=%v" .Values.logLevel | toJson }}
        env: {{ concat (mustFromJson "[{\"name\": \"NODESMITH_POD_NAMESPACE\", \"valueFrom\": {\"fieldRef\": {\"fieldPath\": \"metadata.namespace\"}}}]") (.Values.env) | toJson }}
        ports:
        - name: http
          containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 3
        resources: {{ .Values.resources | toJson }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
