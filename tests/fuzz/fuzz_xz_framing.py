"""Fuzzes the xz framing against liblzma reading the whole file. Needs atheris.

python -m tests.fuzz.fuzz_xz_framing -max_total_time=60
"""

import contextlib
import lzma
import random
import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nodesmith"]):
    from nodesmith.images.importer.output import TooLarge
    from tests.images.importer import test_compression as cases


def decoded_by_liblzma(data):
    content = b""
    while True:
        decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=1025 << 20)
        try:
            content += decoder.decompress(data)
        except lzma.LZMAError:
            return None
        data = decoder.unused_data.lstrip(b"\0")
        if not decoder.eof or (len(decoder.unused_data) - len(data)) % 4:
            return None
        if not data:
            return content


def mutate(data, max_size, seed):
    """Mostly mends the framing's CRCs afterwards, or few inputs would get past them."""
    mutated = bytearray(atheris.Mutate(data, max_size))
    if len(mutated) == len(data) and random.Random(seed).random() < 0.8:
        with contextlib.suppress(struct.error, IndexError):
            for span in cases.checked_spans(data):
                cases.mend_crc(mutated, *span)
    return bytes(mutated[:max_size])


def agrees_with_liblzma(data):
    with contextlib.suppress(TooLarge):
        ours = cases.decoded(data, step=61)
        unknown_check = ours is None and len(data) > 7 and data[7] not in (0, 1, 4, 10)
        assert unknown_check or ours == decoded_by_liblzma(data)  # xz -t fails such a file too


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for name, flags in cases.LAYOUTS.items():
            Path(corpus, name).write_bytes(cases.run_xz(cases.CONTENT, "-0", *flags).stdout)
        atheris.Setup([*sys.argv, corpus], agrees_with_liblzma, custom_mutator=mutate)
        atheris.Fuzz()
