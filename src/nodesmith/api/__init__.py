"""The kinds as frozen models, with their conditions and reasons."""
