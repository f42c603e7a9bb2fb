"""Where a value is in a document, and how a message spells that."""

from collections.abc import Sequence

FieldPath = Sequence[str | int]


def field_path(location: FieldPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return "".join(parts).removeprefix(".").removesuffix(".[key]")
