"""Goldens and disks as DataVolumes of the Containerized Data Importer."""
