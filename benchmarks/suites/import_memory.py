"""Peak memory of `nodesmith apply`, for the images that tempt an importer to hold the most."""

from benchmarks.harness import Bench, BenchmarkError
from benchmarks.talosdisk import importer, packed_disk, raw_disk, sha256
from tests.lab.imageserver import ImageServer

LIMIT_MIB = 150

# What is imported, how many at once, and the dictionary that each file demands, in MiB.
CASES = [
    (["xz"], 3, 0.25),
    (["xz", "--block-size=64KiB"], 1, 0.25),
    (["xz", "--block-size=24MiB"], 3, 0.25),
    (["xz", "--block-size=1GiB"], 3, 0.25),
    (["zstd", "-18"], 3, 8),
    (["gzip"], 3, 0),
]


def run(bench: Bench) -> None:
    expected = sha256(raw_disk(bench))
    with ImageServer() as server:
        for packing, at_once, dictionary in CASES:
            ours = importer(bench, server, [packed_disk(bench, *packing)] * at_once)
            timing, stdout = bench.run(ours)
            if ours.output(stdout) != expected:
                raise BenchmarkError(f"the golden from {packing} is not the disk")
            limit = LIMIT_MIB + at_once * dictionary
            bench.check(
                f"{at_once} of {' '.join(packing)}: {timing.peak_mib:.0f} MiB; limit {limit:.0f}",
                timing.peak_mib < limit,
            )
