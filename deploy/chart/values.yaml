# The image that you built with scripts/build.
image: nodesmith:0.2.0

# When nodes pull it.
imagePullPolicy: IfNotPresent

# Secrets for pulling the image, such as [{name: registry}].
imagePullSecrets: []

# The number of operators. One leads, and the others stand by.
replicas: 1

# The lowest level of message that is logged.
logLevel: info

# More environment variables for the operator.
env: []

# The operator's requests and limits.
resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 768Mi

# Where the operator may run.
nodeSelector: {}

# More tolerations for the operator, which tolerates a cordon.
tolerations: []

crds:
  # Install and upgrade the CRDs.
  enabled: true

agent:
  # Run the privileged agent on each node, for host pools.
  enabled: false
  # The nodes that get an agent.
  nodeSelector:
    kubernetes.io/os: linux
  # The agent's tolerations.
  tolerations:
  - operator: Exists

monitoring:
  # Add a PodMonitor and alert rules, for Prometheus Operator.
  enabled: false
