"""Debian's builds of the node's programs: unpacked into the lab's cache, never installed."""

import fcntl
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.lab import parts

PACKAGES = ["busybox-static", "ca-certificates", "containerd", "docker-registry", "runc"]


def tree() -> Path:
    """The directory that holds the packages' files, laid out as they would be under `/`."""
    target = parts.cache_directory() / "debian"
    if failure := _ensure_unpacked(target):
        parts.missing(f"{', '.join(PACKAGES)} could not be fetched from Debian: {failure}")
    return target


def program(name: str) -> Path:
    for directory in ("usr/bin", "usr/sbin", "bin", "sbin"):
        if (path := tree() / directory / name).exists():
            return path
    raise LookupError(f"none of {PACKAGES} holds a program named {name}")


@cache
def _ensure_unpacked(target: Path) -> str | None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / ".debian.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return None
        if not shutil.which("apt-get"):
            return "this machine has no apt-get"
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            try:
                _unpack(Path(scratch)).rename(target)
            except subprocess.CalledProcessError as error:
                return error.stderr.strip()
    return None


def _unpack(scratch: Path) -> Path:
    def run(*argv):
        subprocess.run(argv, cwd=scratch, check=True, capture_output=True, text=True)

    # Package lists of our own: the machine's may be absent or stale, and are not ours to refresh.
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    run(*apt, "update")
    run(*apt, "download", *PACKAGES)
    for package in scratch.glob("*.deb"):
        run("dpkg", "-x", package, "tree")
    return scratch / "tree"
