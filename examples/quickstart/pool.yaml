# Two hosts. Each root is a directory beside this file, so nothing else on this machine changes.
apiVersion: nodesmith.dev/v1alpha1
kind: NodePool
metadata: {name: workers}
spec:
  hosts: {selector: {matchLabels: {role: worker}}}
---
apiVersion: nodesmith.dev/v1alpha1
kind: Host
metadata: {name: node-a, labels: {role: worker}}
spec: {root: nodes/a}
---
apiVersion: nodesmith.dev/v1alpha1
kind: Host
metadata: {name: node-b, labels: {role: worker}}
spec: {root: nodes/b}
