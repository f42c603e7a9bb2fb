"""Runs static pods, the control plane among them, and reads back what the kubelet says."""
