"""Plays many sequences, or replays one: python -m tests.simulation --mix --count 10000

CI plays a few of each scene, and some races show once in thousands. `--mix` draws each seed's
scene by the weights in mix.py. With `--progress FILE`, a run can be stopped at any moment, and the
same command goes on from there. To use several cores, give each its own `--first` and file.
"""

import argparse
import gc
import json
import logging
import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from tests.simulation.mix import WEIGHTS, scene_in_mix
from tests.simulation.sequences import SCENES, play

_NAMED = {scene.__name__: scene for scene in WEIGHTS}


class Progress:
    def __init__(self, path):
        saved = json.loads(path.read_text()) if path and path.exists() else {}
        self._path, self.broken = path, saved.get("broken", [])
        self.played, self.seconds, self.tally = (
            Counter(saved.get(name)) for name in ("played", "seconds", "tally")
        )

    def play(self, seed, scene, verbose):
        name, started = scene.__name__, time.process_time()
        try:
            world = play(seed, scene, verbose=verbose)
        except Exception as error:
            self.broken.append({"scene": name, "seed": seed, "error": str(error)[:300]})
            print(repr(error), *getattr(error, "__notes__", ()), sep="\n", end="\n\n", flush=True)
        else:
            self.tally += world.tally
            if verbose:
                print(*world.log, sep="\n")
        self.played[name] += 1
        self.seconds[name] += time.process_time() - started

    def save(self):
        if self._path:
            state = {name: getattr(self, name) for name in ("played", "seconds", "tally", "broken")}
            draft = self._path.with_name(f"{self._path.name}.new")
            draft.write_text(json.dumps(state, indent=1))
            draft.replace(self._path)

    def __str__(self):
        broken = Counter(one["scene"] for one in self.broken)
        lines = [", ".join(f"{name} {times}" for name, times in sorted(self.tally.items()))]
        lines += [
            f"{name:20}{count:7} played{broken[name]:5} broken{self.seconds[name]:7.0f} CPU s"
            for name, count in sorted(self.played.items())
        ]
        total = f"{len(self.broken)} of {self.played.total()} sequences broke a promise"
        return "\n".join([*lines, f"{total}, in {self.seconds.total():.0f} CPU s"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--stride", type=int, default=1, help=f"{len(SCENES)} keeps to one scene")
    parser.add_argument("--verbose", action="store_true", help="show each step and each write")
    parser.add_argument("--progress", type=Path, metavar="FILE", help="keep the results here")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--scene", choices=_NAMED, help="play only this scene")
    which.add_argument("--mix", action="store_true", help="play all, and not only the first five")
    options, stops = parser.parse_args(), []
    # A sequence is played to its end, since one that is cut short leaves its threads waiting.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stops.append(True))
    gc.freeze()
    gc.set_threshold(50_000)
    logging.disable(logging.WARNING)
    progress = Progress(options.progress)
    while (done := progress.played.total()) < options.count and not stops:
        seed = options.first + done * options.stride
        usual = scene_in_mix(seed) if options.mix else SCENES[seed % len(SCENES)]
        progress.play(seed, _NAMED.get(options.scene, usual), options.verbose)
        if done % 50 == 0:
            progress.save()
    progress.save()
    print(progress)
    return bool(progress.broken)


if __name__ == "__main__":
    if "PYTHONHASHSEED" not in os.environ:  # The order of a set may decide which pass runs first.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
