"""Compares a setting with what a machine shows, which may spell it in another way."""

import ipaddress
import re
from contextlib import suppress
from typing import Any

from nodesmith.formats import duration


def plain_host(name: object) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(str(name)))
    return str(name).lower().rstrip(".")


def holds(ours: Any, theirs: Any) -> bool:
    """Whether the kubelet's file has a setting. Talos fills in and respells what it writes."""
    if isinstance(ours, dict):
        shown = theirs if isinstance(theirs, dict) else {}
        return all(holds(value, shown.get(key)) for key, value in ours.items())
    if isinstance(ours, list):
        items = theirs if isinstance(theirs, list) else []
        return all(any(holds(item, other) for other in items) for item in ours)
    if all(isinstance(t, str) and re.fullmatch(duration.GO_PATTERN, t) for t in (ours, theirs)):
        ours, theirs = (round(duration.length_of(text), 9) for text in (ours, theirs))
    if ours is False:
        return not theirs
    return not ours or bool(ours == theirs)  # nothing means the default
