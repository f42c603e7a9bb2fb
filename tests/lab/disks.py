"""Real disk images: ext4 holding this machine's own programs, packed as their makers pack them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.lab.parts import missing

MIB = 1 << 20

# Talos packs with `xz -0 -T0`, `zstd -18` and `pigz -6`. The zstd level is lower here, for time.
_COMPRESSORS = {
    "xz": (".xz", ["xz", "-0", "-T2"]),  # on one processor, -T0 would write a single block
    "xz-single": (".single.xz", ["xz", "-0", "-T1"]),
    "zstd": (".zst", ["zstd", "-q", "-3"]),
    "gzip": (".gz", ["pigz", "-6"]),
}
COMPRESSIONS = tuple(_COMPRESSORS)
_PACKAGES = {"mke2fs": "e2fsprogs", "qemu-img": "qemu-utils", "xz": "xz-utils"}


def program(name):
    """Where a Debian program is; the test is skipped without it."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    return found or missing(f"{name} is not installed: apt install {_PACKAGES.get(name, name)}")


def filesystem(path, *, size_mib=32, programs_mib=4):
    """A sparse raw disk at `path`. Each one differs from the last, by its UUID."""
    with tempfile.TemporaryDirectory() as tree:
        _copy_programs(Path(tree), programs_mib * MIB)
        with path.open("wb") as disk:
            disk.truncate(size_mib * MIB)
        options = ["-q", "-F", "-t", "ext4", "-b", "4096", "-O", "^has_journal", "-d", tree]
        subprocess.run([program("mke2fs"), *options, path], check=True)
    return path


def compress(path, compression, *flags):
    """Writes a compressed copy beside `path`. `flags` override the usual ones."""
    suffix, (name, *usual) = _COMPRESSORS[compression]
    packed = path.with_name(path.name + "".join(flags) + suffix)
    with packed.open("wb") as output:
        subprocess.run([program(name), *usual, *flags, "-c", path], stdout=output, check=True)
    return packed


def qcow2(path, *flags):
    """Writes a qcow2 copy beside `path`. `flags` go to `qemu-img convert`."""
    converted = path.with_name(path.stem + "".join(flags) + ".qcow2")
    command = [program("qemu-img"), "convert", "-f", "raw", "-O", "qcow2", *flags, path, converted]
    subprocess.run(command, check=True)
    return converted


def same_bytes(one, other):
    with Path(one).open("rb") as left, Path(other).open("rb") as right:
        while (data := left.read(MIB)) == right.read(MIB):
            if not data:
                return True
    return False


def allocated(path):
    return Path(path).stat().st_blocks * 512


def _copy_programs(tree, size):
    for source in sorted(Path("/usr/bin").iterdir()):
        if source.is_symlink() or not source.is_file() or not os.access(source, os.R_OK):
            continue
        if (length := source.stat().st_size) <= size:
            shutil.copyfile(source, tree / source.name)
            size -= length
