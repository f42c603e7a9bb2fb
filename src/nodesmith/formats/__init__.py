"""Text formats that know nothing of nodesmith: YAML, quantities, durations, digests."""
