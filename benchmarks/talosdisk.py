"""A disk of the shape of Talos's, and the `nodesmith apply` that imports it."""

import hashlib
import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import NODESMITH, Bench, Contender
from tests.lab import disks
from tests.lab.imageserver import ImageServer

SIZE_MIB = 4247
PROGRAMS_MIB = 100


def raw_disk(bench: Bench) -> Path:
    path = bench.inputs / "talos.raw"
    if not path.exists():
        partial = path.with_suffix(".partial")
        disks.filesystem(partial, size_mib=SIZE_MIB, programs_mib=PROGRAMS_MIB).rename(path)
    return path


def packed_disk(bench: Bench, compression: str, *flags: str) -> Path:
    path = bench.inputs / "".join(["talos-", compression, *flags])
    if not path.exists():
        disks.compress(raw_disk(bench), compression, *flags).rename(path)
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(path: Path, kind: str, name: str, spec: object) -> None:
    header = {"apiVersion": "nodesmith.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
    path.write_text(json.dumps({**header, "spec": spec}))


def apply(*manifests: str) -> list[str | Path]:
    return [NODESMITH, "apply", "--state", "state", *(f"--filename={each}" for each in manifests)]


def status_path(bench: Bench, kind: str, name: str) -> Path:
    command: list[str | Path] = [NODESMITH, "get", kind, name, "--state", "state", "-o", "json"]
    found = json.loads(subprocess.check_output(command, cwd=bench.work))
    return bench.work / str(found["status"]["path"])


def importer(bench: Bench, server: ImageServer, files: Sequence[Path]) -> Contender:
    """The whole command, from an empty state directory. Its output is the first golden's hash."""
    images = [
        {
            "name": f"disk{number}",
            "url": server.add(f"/{file.name}", file),
            "checksum": f"sha256:{sha256(file)}",
        }
        for number, file in enumerate(files)
    ]
    bundle = {"sources": [{"inline": server.ca.pem}]}
    catalog = {"trustBundle": "lab", "images": images}
    write_manifest(bench.work / "trust.json", "TrustBundle", "lab", bundle)
    write_manifest(bench.work / "catalog.json", "ImageCatalog", "base", catalog)
    return Contender(
        "nodesmith apply",
        apply("trust.json", "catalog.json"),
        before=lambda: shutil.rmtree(bench.work / "state", ignore_errors=True),
        output=lambda _: sha256(status_path(bench, "goldenimage", "base.disk0")),
    )
