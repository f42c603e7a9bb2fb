"""Goldens and disks as files in the state directory."""
