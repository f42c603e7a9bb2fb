"""Renders the control plane's static pods."""
