"""Fuzzes quantities and durations: a ValueError, or a value that survives. Needs atheris.

python -m tests.fuzz.fuzz_quantities -max_total_time=60
"""

import contextlib
import sys

import atheris

with atheris.instrument_imports(include=["nodesmith"]):
    from nodesmith.formats.duration import to_seconds
    from nodesmith.formats.quantity import format_quantity, format_size, parse_quantity, to_bytes

# Coverage cannot see into a regular expression, so bytes are mapped onto what it looks for.
ALPHABET = "0123456789..+-eEKMGTPikmhsnu \n٣"


def is_refused_or_exact(data):
    text = "".join(ALPHABET[byte % len(ALPHABET)] for byte in data)
    with contextlib.suppress(ValueError):
        assert to_seconds(text) >= 0
    try:
        amount = parse_quantity(text)
    except ValueError:
        return
    assert text.isascii()
    assert format_size(to_bytes(text))
    assert 0 <= parse_quantity(format_quantity(amount)) - amount < 0.001, text


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=24"], is_refused_or_exact)
    atheris.Fuzz()
