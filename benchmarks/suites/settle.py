"""`apply` of the quickstart's layers to 100 and to 1,000 directory hosts, beside that of 0.1.0."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import NODESMITH, REPOSITORY, Bench, BenchmarkError, Contender
from tests.harness import resource

_QUICKSTART = REPOSITORY / "examples" / "quickstart"
_RECORDS = "var/lib/nodesmith"


def run(bench: Bench) -> None:
    small, _ = bench.measure("100 hosts", *_contenders(bench, 100))
    large, _ = bench.compare("1,000 hosts", *_contenders(bench, 1000), times_faster=3)
    wall, cpu = large.wall / small.wall, large.cpu / small.cpu
    finding = f"ten times the hosts take {wall:.1f} times as long ({cpu:.1f} in CPU)"
    bench.check(f"{finding}; target 11 times", wall <= 11)


def _contenders(bench: Bench, size: int) -> list[Contender]:
    manifests, site = bench.work / f"manifests-{size}", bench.work / "site"
    manifests.mkdir()
    for name in ("config.yaml", "corp-ca.pem"):
        shutil.copy(_QUICKSTART / name, manifests)
    spec = {"hosts": {"selector": {}}, "rollout": {"maxUnavailable": "20%"}}
    roots = [site / f"node-{number:04}" for number in range(size)]
    hosts = [resource("Host", root.name, {"root": str(root)}) for root in roots]
    documents = map(json.dumps, [resource("NodePool", "workers", spec), *hosts])
    (manifests / "pool.yaml").write_text("\n---\n".join(documents))

    def start_afresh() -> None:
        shutil.rmtree(site, ignore_errors=True)
        os.sync()  # or the run would wait for the last one's deletions

    def delivered(stdout: bytes) -> dict[Path, bytes]:
        first = _files(roots[0])
        if not first or any(_files(root) != first for root in roots):
            raise BenchmarkError("the hosts did not all get the same files")
        if f"{size + 4} ready".encode() not in stdout:
            raise BenchmarkError("not every object is Ready")
        return first

    def contender(name: str, program: Sequence[str | Path]) -> Contender:
        command = [*program, "apply", "-f", manifests, "--state", site / "state", "--timeout", "1h"]
        return Contender(name, command, start_afresh, delivered)

    return [contender("nodesmith apply", [NODESMITH]), contender("that of 0.1.0", bench.earlier())]


def _files(root: Path) -> dict[Path, bytes]:
    found = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {path: (root / path).read_bytes() for path in found if not path.is_relative_to(_RECORDS)}
