"""Layers to one revision, and a revision to Linux or Talos config."""
