"""Wires stores and controllers into the local runner, the operator and the agent."""
