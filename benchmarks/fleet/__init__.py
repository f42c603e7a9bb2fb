"""The parts of the fleet that `suites/fleet.py` gives to the operator."""
