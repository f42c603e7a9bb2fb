"""nodesmith beside its peers. Run `python -m benchmarks --help` in the repository."""
