"""`nodesmith --help`, and `status` on the quickstart, beside a Python that does nothing."""

import shutil
import sys
from dataclasses import replace

from benchmarks.harness import NODESMITH, REPOSITORY, Bench, Contender


def run(bench: Bench) -> None:
    shutil.copytree(REPOSITORY / "examples" / "quickstart", bench.work / "quickstart")
    bench.run(Contender("apply", [NODESMITH, "apply", "-f", "quickstart", "--state", "state"]))
    python = Contender("python -c pass", [sys.executable, "-c", "pass"])
    often = replace(bench, rounds=4 * bench.rounds)  # such short runs are noisy
    for arguments, allowance in [(["--help"], 0.1), (["status", "--state", "state"], 0.35)]:
        ours = Contender(f"nodesmith {arguments[0]}", [NODESMITH, *arguments])
        often.compare(arguments[0], ours, python, allowance=allowance)
