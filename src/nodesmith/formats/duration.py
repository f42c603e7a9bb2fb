"""Go durations, such as `1h30m`, and Kubernetes timestamps."""

import re
import time
from datetime import datetime
from functools import lru_cache

PATTERN = r"^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$"
# All that Go itself reads, which is what Kubernetes takes.
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)"
GO_PATTERN = rf"[-+]?(0|({_PART}){{1,8}})"

_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


@lru_cache(maxsize=256)
def to_seconds(text: str) -> float:
    if not re.fullmatch(PATTERN, text):
        fix = "write a number and s, m or h, such as 10m"
        if re.search("[0-9]{7}", text):
            fix = "use at most 6 digits before each unit"
        raise ValueError(f"{text!r} is not a duration; {fix}")
    return length_of(text)


def length_of(text: str) -> float:
    """The seconds in a duration that Go reads, without its sign."""
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))


def format_age(seconds: float) -> str:
    """A rounded span for people to read."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"


def format_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
