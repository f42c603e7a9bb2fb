"""Mutations that know a format. Each takes an input, libFuzzer's own mutation of it, and dice."""

import contextlib
import copy
import struct

from nodesmith.formats.yaml import YamlError, dump_all, load_all
from tests.images.importer.test_compression import checked_spans, mend_crc

ODD = [None, True, 0, -1, 1.5, 2**64, "", "-", "a", "é", "\0", "a\nb", "[", "@a", "${A}", "{{ a }}"]
ODD += [[], {}, [None], [1], ["a"], [[]], [{}], {"a": None}, {"$patch": "delete"}]


def unchanged(_, mutated, __):
    return mutated


def reshaped(data, mutated, dice):
    """Mostly gives one YAML value another type or name, as random bytes would break the syntax."""
    head = data[: data.find(b"\n") + 1] if data.startswith(b"#") else b""
    with contextlib.suppress(YamlError):
        if dice.random() < 0.7 and (places := list(_places(documents := load_all(data, "")))):
            (holder, key), (other, other_key) = dice.choices(places, k=2)
            value = copy.deepcopy(dice.choice([other[other_key], *dice.sample(ODD, 3)]))
            if isinstance(holder, dict) and dice.random() < 0.2:
                key, value = str(dice.choice([other_key, dice.choice(ODD)])), holder.pop(key)
            holder[key] = value
            return head + dump_all(documents).encode()
    return mutated


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


def with_xz_checks(data, mutated, dice):
    """Mostly mends the framing's CRCs afterwards, or few inputs would get past them."""
    mutated = bytearray(mutated)
    if len(mutated) == len(data) and dice.random() < 0.8:
        with contextlib.suppress(struct.error, IndexError):
            for span in checked_spans(data):
                mend_crc(mutated, *span)
    return bytes(mutated)


def with_tar_checks(data, mutated, _):
    """Mends the sum of each tar header."""
    mutated = bytearray(mutated)
    for start in range(0, len(mutated) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            mutated[start + 148 : start + 156] = b" " * 8
            mutated[start + 148 : start + 155] = b"%06o\0" % sum(mutated[start : start + 512])
    return bytes(mutated)


def same_length(data, mutated, dice):
    """Mostly changes one byte, since a DER element that grows spoils all those around it."""
    if not data or dice.random() < 0.3:
        return mutated
    place = dice.randrange(len(data))
    return data[:place] + dice.randbytes(1) + data[place + 1 :]
