"""Import a Talos-shaped disk over HTTPS with a checksum, beside the best shell pipeline.

Our side includes start-up and fsync. The pipelines do not sync.
"""

from benchmarks.harness import Bench, Contender
from benchmarks.talosdisk import importer, packed_disk, sha256
from tests.lab.imageserver import ImageServer

START_UP = 0.4

# Compression and its flags, the end of the pipeline, times faster, seconds allowed.
CASES = [
    (["xz"], "xz -d -T0 >disk.raw", 4.5, 0.0),
    (["gzip"], "pigz -d | dd of=disk.raw conv=sparse bs=64K status=none", 3.0, 0.0),
    (["zstd", "-18"], "zstd -dq --sparse -o disk.raw", 1.0, START_UP),
    (["xz-single"], "xz -d -T0 >disk.raw", 1.0, START_UP),
]


def run(bench: Bench) -> None:
    result = bench.work / "disk.raw"
    with ImageServer() as server:
        (bench.work / "ca.pem").write_text(server.ca.pem)
        for packing, decoder, times_faster, allowance in CASES:
            file = packed_disk(bench, *packing)
            pipeline = Contender(
                f"curl, openssl dgst, {decoder.split()[0]}",
                f"curl -fsS --cacert ca.pem {server.url}/{file.name}"
                f" | tee >(openssl dgst -sha256 >digest) | {decoder}",
                before=lambda: result.unlink(missing_ok=True),
                output=lambda _: sha256(result),
            )
            bench.compare(
                f"{packing[0]}, {file.stat().st_size >> 20} MiB",
                importer(bench, server, [file]),
                pipeline,
                times_faster=times_faster,
                allowance=allowance,
            )
