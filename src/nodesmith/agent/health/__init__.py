"""The checks of `nodesmith health`. They only read, and need no agent."""
