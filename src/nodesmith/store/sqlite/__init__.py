"""The local store: one SQLite file in the state directory."""
