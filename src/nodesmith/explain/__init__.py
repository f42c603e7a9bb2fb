"""Read-only answers: status, why, plan, trace and gather."""
