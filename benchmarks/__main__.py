"""Measures nodesmith beside its peers. Exits 1 if a target is missed or outputs differ."""

import argparse
import compileall
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import pytest

import nodesmith
from benchmarks import suites
from benchmarks.harness import Bench, BenchmarkError, describe_machine


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5, help="measured runs of each contender")
    parser.add_argument("--inputs", type=Path, help="keep generated inputs here, for the next run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    # As an installer does. Under PYTHONDONTWRITEBYTECODE a checkout is compiled on every start.
    compileall.compile_dir(nodesmith.__path__[0], quiet=1)
    print(describe_machine())
    passed = True
    with tempfile.TemporaryDirectory(prefix="nodesmith-inputs-") as temporary:
        inputs = (options.inputs or Path(temporary)).absolute()
        inputs.mkdir(parents=True, exist_ok=True)
        for name in options.names or known:
            passed &= run_suite(name, inputs, options.rounds)
    return 0 if passed else 1


def run_suite(name: str, inputs: Path, rounds: int) -> bool:
    suite = importlib.import_module(f"{suites.__name__}.{name}")
    print(f"\n== {name}: {(suite.__doc__ or '').splitlines()[0]}", flush=True)
    with tempfile.TemporaryDirectory(prefix=f"nodesmith-{name}-") as work:
        bench = Bench(Path(work), inputs, rounds)
        try:
            suite.run(bench)
        except (BenchmarkError, pytest.skip.Exception) as error:
            print(f"NOT MEASURED: {error}")
            return False
    return not bench.missed


if __name__ == "__main__":
    sys.exit(main())
