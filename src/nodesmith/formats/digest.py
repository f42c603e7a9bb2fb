"""Content hashes. Machines roll when one changes, so this format is frozen."""

import hashlib
import json

_ENCODER = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False
)


def canonical_json(value: object) -> str:
    return _ENCODER.encode(value)


def short_digest(value: object) -> str:
    """Ten hex digits that depend on a JSON value and not on its key order."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:10]
