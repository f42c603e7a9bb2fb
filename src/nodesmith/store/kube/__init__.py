"""The Kubernetes API as a store."""
