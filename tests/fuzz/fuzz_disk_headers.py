"""Fuzzes format detection and the qcow2 tables: a verdict, never a crash. Needs atheris.

python -m tests.fuzz.fuzz_disk_headers -max_total_time=60
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import atheris

from tests.lab import disks

with atheris.instrument_imports(include=["nodesmith"]):
    from nodesmith.images.importer import qcow2
    from nodesmith.images.importer.content import NotADisk, identify
    from nodesmith.images.importer.job import Job
    from nodesmith.images.importer.stream import CutShort, Damaged

FILE = os.memfd_create("image")


def reaches_a_verdict(data):
    with contextlib.suppress(NotADisk, CutShort, Damaged):
        if identify(data).format == "qcow2":
            os.ftruncate(FILE, os.pwrite(FILE, data, 0))
            qcow2.check_complete(FILE, Job())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        raw = Path(corpus, "disk.raw")
        raw.write_bytes(b"\1\2" * 1024 + bytes(2048))
        disks.qcow2(raw, "-ocluster_size=512")
        disks.qcow2(raw, "-ocluster_size=512", "-c")
        atheris.Setup([*sys.argv, corpus], reaches_a_verdict)
        atheris.Fuzz()
