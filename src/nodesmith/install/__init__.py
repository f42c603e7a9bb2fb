"""What a cluster needs to run nodesmith: one source for the manifests and the Helm chart."""
