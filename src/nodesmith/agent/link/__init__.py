"""Joins the node-local store to a cluster."""
