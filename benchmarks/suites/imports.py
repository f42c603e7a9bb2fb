"""Import a Talos-shaped disk over HTTPS with a checksum, beside the best shell pipeline.

Our side includes start-up and fsync. The pipelines do not sync. xz is also imported with the
liblzma that the tarball and the image carry, since the machine's own may be much slower.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Bench, Contender
from benchmarks.talosdisk import importer, packed_disk, sha256
from tests.lab.imageserver import ImageServer
from tests.lab.parts import program

# Compression and its flags, the end of the pipeline, times faster, seconds allowed.
CASES = [
    (["xz"], "xz -d -T0 >disk.raw", 4.5, 0.0),
    (["gzip"], "pigz -d | dd of=disk.raw conv=sparse bs=64K status=none", 3.0, 0.0),
    (["zstd", "-18"], "zstd -dq --sparse -o disk.raw", 1.0, 0.3),
    (["xz-single"], "xz -d -T0 >disk.raw", 1.0, 0.0),
]
_ASK_LIBLZMA = """
import ctypes, _lzma
version = ctypes.CDLL(_lzma.__file__).lzma_version_string
version.restype = ctypes.c_char_p
print("liblzma", version().decode())
"""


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
            ours, title = [importer(bench, server, [file])], packing[0]
            if decoder.startswith("xz"):
                shipped = {"LD_LIBRARY_PATH": str(program("liblzma.so.5").parent)}
                variants = (_with_liblzma(ours[0], env) for env in (shipped, {}))
                ours = list({one.name: one for one in variants}.values())
                title += f" (the peer's {_last_line(['xz', '--version'], {})})"
            title += f", {file.stat().st_size >> 20} MiB"
            *mine, theirs = bench.measure(title, *ours, pipeline)
            for timing in mine:
                bench.judge(timing, theirs, times_faster=times_faster, allowance=allowance)


def _with_liblzma(ours: Contender, env: Mapping[str, str]) -> Contender:
    version = _last_line([sys.executable, "-c", _ASK_LIBLZMA], env)
    return replace(ours, name=f"{ours.name}, {version}", env=env)


def _last_line(command: list[str | Path], env: Mapping[str, str]) -> str:
    return subprocess.check_output(command, env={**os.environ, **env}, text=True).splitlines()[-1]
