"""Talos machine config: read, merge, render and check it."""
