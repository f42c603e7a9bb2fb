"""Compares what was written to the kernel with what it shows, which it may spell in another way."""

import re
from contextlib import suppress

_FLAGS = {"Y": "1", "y": "1", "on": "1", "N": "0", "n": "0", "off": "0"}
# The kernel keeps these sysctls as sets, and shows them in an order of its own.
_SETS_OF_NUMBERS = ("reserved_ports", "icmp.ratemask", "icmp/ratemask", "watchdog_cpumask")
_SETS_OF_WORDS = ("tcp_allowed_congestion_control", "actions_logged")


def is_kept(name: str, written: str, shown: str) -> bool:
    """Numbers may be in any base, and a list may be set only in part."""
    if name.endswith(_SETS_OF_NUMBERS):
        return _numbers(written) == _numbers(shown)
    if name.endswith(_SETS_OF_WORDS):
        return set(written.split()) == set(shown.split())
    ours = list(map(as_number, written.split()))
    return ours == list(map(as_number, shown.split()[: len(ours)]))


def as_number(word: str) -> int | str:
    with suppress(ValueError):
        return int(word, 8 if re.fullmatch(r"0\d+", word) else 0)
    return word


def flag_as_digit(parameter: str) -> str:
    return _FLAGS.get(parameter, parameter)


def _numbers(text: str) -> set[int]:
    ranges = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    return {each for first, last in ranges for each in range(int(first), int(last or first) + 1)}
