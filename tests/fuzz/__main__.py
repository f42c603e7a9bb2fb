"""Fuzzes the parsers with atheris, each in a process of its own. Other flags go to libFuzzer.

python -m tests.fuzz [TARGET...] -max_total_time=60
"""

import multiprocessing
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nodesmith"]):
    from tests.fuzz.targets import TARGETS


def fuzz(name, flags, corpus):
    target = TARGETS[name]

    def mutate(data, max_size, seed):
        mutated = atheris.Mutate(data, max_size)
        return target.mutate(data, mutated, random.Random(seed))[:max_size]

    def check(data):
        try:
            target.check(data)
        except Exception:
            # libFuzzer saves it in an exit handler, which a forked process does not run.
            Path(f"{name}-crash").write_bytes(data)
            raise

    for number, seed in enumerate(target.seeds()):
        Path(corpus, str(number)).write_bytes(seed)
    limits = ["-timeout=5", "-rss_limit_mb=1024", f"-max_len={target.longest}", "-len_control=0"]
    atheris.Setup([sys.argv[0], *limits, *flags, corpus], check, custom_mutator=mutate)
    atheris.Fuzz()


def passes(name, flags):
    with tempfile.TemporaryDirectory() as corpus:
        arguments = name, [f"-artifact_prefix={name}-", *flags], corpus
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
        process.start()
        process.join()
        return process.exitcode == 0


flags = [word for word in sys.argv[1:] if word.startswith("-")]
names = [word for word in sys.argv[1:] if word not in flags] or TARGETS
if failed := [name for name in names if not passes(name, flags)]:
    sys.exit(f"failed: {', '.join(failed)}")
