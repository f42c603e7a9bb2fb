"""The store protocol and its two implementations, SQLite and the Kubernetes API."""
