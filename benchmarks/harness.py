"""Runs contenders in turn, checks that their outputs are equal, and prints how they compare."""

import compileall
import os
import platform
import ssl
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab.releases import FIRST_RELEASE, NotInHistory, unpack_release

REPOSITORY = Path(__file__).parent.parent
NODESMITH = Path(sys.executable).with_name("nodesmith")

_STOPWATCH = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]


class BenchmarkError(Exception):
    """A command failed or outputs differ, so the figures would mean nothing."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: str | Sequence[str | Path]  # a string is a bash pipeline
    before: Callable[[], object] = lambda: None  # before each run, off the clock
    output: Callable[[bytes], object] = lambda stdout: None  # must be equal for all contenders
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    peak_mib: float  # of the largest single process


@dataclass
class Bench:
    work: Path  # empty at the start; commands run in it
    inputs: Path  # shared by all benchmarks, and kept between runs with --inputs
    rounds: int
    missed: list[str] = field(default_factory=list)

    def compare(
        self,
        title: str,
        ours: Contender,
        peer: Contender,
        *,
        times_faster: float = 1.0,
        allowance: float = 0.0,
    ) -> tuple[Timing, Timing]:
        mine, theirs = self.measure(title, ours, peer)
        self.judge(mine, theirs, times_faster=times_faster, allowance=allowance)
        return mine, theirs

    def judge(
        self, mine: Timing, theirs: Timing, *, times_faster: float = 1.0, allowance: float = 0.0
    ) -> None:
        """The target: `mine`, less `allowance` seconds, is `times_faster` than `theirs` or more."""
        if allowance:
            seen = f"{mine.wall - theirs.wall:+.2f} s"
            wanted = f"within {allowance:.2f} s"
        else:
            seen = (
                f"{theirs.wall / mine.wall:.1f} times as fast ({theirs.cpu / mine.cpu:.1f} in CPU)"
            )
            wanted = f"{times_faster:g} times"
        self.check(
            f"{seen}; target {wanted}", (mine.wall - allowance) * times_faster <= theirs.wall
        )

    def measure(self, title: str, *contenders: Contender) -> list[Timing]:
        """Median times and highest memory, over interleaved rounds after one to warm up."""
        print(f"\n{title}", flush=True)
        outputs = [contender.output(self.run(contender)[1]) for contender in contenders]
        if any(output != outputs[0] for output in outputs):
            raise BenchmarkError(f"the outputs of {[each.name for each in contenders]} differ")
        rounds = [[self.run(each)[0] for each in contenders] for _ in range(self.rounds)]
        timings = []
        for contender, runs in zip(contenders, zip(*rounds, strict=True), strict=True):
            walls = [run.wall for run in runs]
            cpu = statistics.median(run.cpu for run in runs)
            timing = Timing(statistics.median(walls), cpu, max(run.peak_mib for run in runs))
            timings.append(timing)
            spread = f"{min(walls):.2f} to {max(walls):.2f}"
            print(
                f"  {contender.name:<36} {timing.wall:6.2f} s ({spread})"
                f"  {timing.cpu:6.2f} s CPU  {timing.peak_mib:4.0f} MiB"
            )
        return timings

    def earlier(self, commit: str = FIRST_RELEASE) -> list[str | Path]:
        """The command that runs nodesmith as it was at a commit, on today's libraries."""
        folder = self.inputs / f"release-{commit}"
        if not folder.exists():
            try:
                unpack_release(commit, folder)
            except NotInHistory as lack:
                raise BenchmarkError(str(lack)) from None
        compileall.compile_dir(folder / "src", quiet=1)  # another Python may have unpacked it
        return ["env", f"PYTHONPATH={folder / 'src'}", NODESMITH]

    def check(self, finding: str, met: bool) -> None:
        print(f"  {'met' if met else 'MISSED'}: {finding}", flush=True)
        if not met:
            self.missed.append(finding)

    def run(self, contender: Contender) -> tuple[Timing, bytes]:
        """One run: its figures and its standard output."""
        command, report = contender.command, self.work / ".stopwatch"
        if isinstance(command, str):
            command = ["bash", "-eo", "pipefail", "-c", command]
        contender.before()
        result = subprocess.run(
            [*_STOPWATCH, report, *command],
            cwd=self.work,
            env={**os.environ, **contender.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if result.returncode != 0:
            said = (result.stdout + result.stderr)[-2000:].decode(errors="replace")
            raise BenchmarkError(f"{contender.name} exited with {result.returncode}:\n{said}")
        return Timing(*map(float, report.read_text().split())), result.stdout


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}, "
        f"{ssl.OPENSSL_VERSION}, load {os.getloadavg()[0]:.1f}"
    )
