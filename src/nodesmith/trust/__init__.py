"""Certificates to one canonical bundle, and the endpoint check."""
