"""Clone a Talos-shaped golden, beside `cp --sparse=always`.

Start-up is the same command when the disk is already there. Our side syncs and cp does not; the
last contender shows what that costs.
"""

import shlex
from dataclasses import replace

from benchmarks.harness import NODESMITH, Bench, Contender
from benchmarks.talosdisk import apply, importer, packed_disk, sha256, status_path, write_manifest
from tests.lab.imageserver import ImageServer


def run(bench: Bench) -> None:
    with ImageServer() as server:
        bench.run(importer(bench, server, [packed_disk(bench, "xz")]))
    golden, copy = status_path(bench, "goldenimage", "base.disk0"), bench.work / "copy.raw"
    spec = {"image": "base.disk0", "deletionPolicy": "Delete"}
    write_manifest(bench.work / "disk.json", "Disk", "db", spec)
    start_up = Contender(
        "nodesmith apply, nothing to do",
        apply("disk.json"),
        output=lambda _: sha256(status_path(bench, "disk", "db")),
    )
    bench.run(start_up)
    delete = Contender("nodesmith delete", [NODESMITH, "delete", "disk/db", "--state", "state"])
    ours = replace(start_up, name="nodesmith apply", before=lambda: bench.run(delete))
    cp = Contender(
        "cp --sparse=always",
        f"cp --sparse=always {shlex.quote(str(golden))} copy.raw",
        before=lambda: copy.unlink(missing_ok=True),
        output=lambda _: sha256(copy),
    )
    synced = replace(cp, name="cp --sparse=always, sync", command=f"{cp.command}; sync copy.raw")
    mine, idle, theirs, _ = bench.measure("clone", ours, start_up, cp, synced)
    cloning = mine.wall - idle.wall
    bench.check(
        f"{cloning:.2f} s after start-up; target {theirs.wall:.2f} s", cloning <= theirs.wall
    )
