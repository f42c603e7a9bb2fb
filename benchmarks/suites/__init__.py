"""One benchmark a file: a docstring that says what it measures, and `run(bench)`."""
