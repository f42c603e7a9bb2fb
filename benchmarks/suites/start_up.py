"""`--help` and `status` beside a Python that does nothing, and an idle `apply` beside 0.1.0's."""

import shutil
import sys
from dataclasses import replace

from benchmarks.harness import NODESMITH, REPOSITORY, Bench, Contender
from benchmarks.talosdisk import importer
from tests.lab import disks
from tests.lab.imageserver import ImageServer

# What any `apply` of a bundle and a catalog must load, whatever nodesmith's own code does.
_LIBRARIES = """
import asyncio, click, cryptography.x509, hashlib, json, os, sqlite3, yaml
from pydantic import BaseModel, Field
class Empty(BaseModel): pass
os._exit(0)
"""


def run(bench: Bench) -> None:
    shutil.copytree(REPOSITORY / "examples" / "quickstart", bench.work / "quickstart")
    bench.run(Contender("apply", [NODESMITH, "apply", "-f", "quickstart", "--state", "state"]))
    python = Contender("python -c pass", [sys.executable, "-c", "pass"])
    often = replace(bench, rounds=4 * bench.rounds)  # such short runs are noisy
    for arguments, allowance in [(["--help"], 0.1), (["status", "--state", "state"], 0.35)]:
        ours = Contender(f"nodesmith {arguments[0]}", [NODESMITH, *arguments])
        often.compare(arguments[0], ours, python, allowance=allowance)
    _apply_nothing(often)


def _apply_nothing(bench: Bench) -> None:
    """The manifests are those of an import, of which this time is the fixed part."""
    disk = disks.filesystem(bench.work / "disk.raw", size_mib=16, programs_mib=1)
    with ImageServer() as server:
        importer(bench, server, [disk])
        contenders = [
            Contender(
                name,
                [*program, "apply", "--state", state, "-f", "trust.json", "-f", "catalog.json"],
                output=lambda stdout: stdout.count(b"Imported"),
            )
            for name, program, state in [
                ("nodesmith apply", [NODESMITH], "now"),
                ("that of 0.1.0", bench.earlier(), "then"),
            ]
        ]
        bench.compare("apply with nothing to do", *contenders, times_faster=2)
    bench.measure(
        "of which to load libraries", Contender("python", [sys.executable, "-c", _LIBRARIES])
    )
