"""The form of a revision's name."""

import re

_PREFIX = "rendered-"
_VARIANT_LENGTH = 5


def revision_name(pool: str, digest: str) -> str:
    return f"{_PREFIX}{pool}-{digest}"


def variant_name(revision: str, digest: str) -> str:
    """Names a revision that differs from this one only in its VM or disk."""
    return f"{revision}-{digest[:_VARIANT_LENGTH]}"


def is_revision_of(pool: str, name: str) -> bool:
    pattern = revision_name(re.escape(pool), rf"[^-]+(-\w{{{_VARIANT_LENGTH}}})?")
    return re.fullmatch(pattern, name) is not None


def pool_of(name: str) -> str:
    """Reads a pool's name from that of its RenderedConfig. It is empty for any other name."""
    return name.removeprefix(_PREFIX).rpartition("-")[0] if name.startswith(_PREFIX) else ""
