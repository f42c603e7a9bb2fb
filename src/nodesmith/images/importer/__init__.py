"""Turns a download or a file into a sparse raw disk, and clones disks. Synchronous, on threads."""
