import subprocess
import threading
from pathlib import Path

import pytest

from nodesmith.images.importer.importing import ImageFetch
from nodesmith.images.importer.job import Cancelled, Job
from tests.lab import disks
from tests.lab.disks import MIB

FLAVOURS = {
    "plain": [],
    "version 2": ["-ocompat=0.10"],
    "deflated": ["-c"],
    "zstd clusters": ["-c", "-ocompression_type=zstd"],
    "subclusters": ["-oextended_l2=on"],
    "small clusters": ["-ocluster_size=512"],
    "preallocated": ["-opreallocation=metadata"],
}


def qemu_img(*arguments):
    subprocess.run([disks.program("qemu-img"), *arguments], check=True, capture_output=True)


@pytest.fixture(scope="module")
def qcow2(disk):
    return disks.qcow2(disk)


@pytest.mark.parametrize("flags", FLAVOURS.values(), ids=FLAVOURS)
def test_qcow2_becomes_the_same_sparse_raw_disk_unless_it_is_cut(flags, disk, golden, refusal):
    whole = disks.qcow2(disk, *flags)
    for length in (50, 70_000, whole.stat().st_size // 2, whole.stat().st_size - 512):
        assert "cut short" in refusal(whole.read_bytes()[:length]).message

    imported = ImageFetch(whole, size_limit=24 * MIB).import_to(golden)

    assert (imported.format, imported.virtual_size) == ("qcow2", 24 * MIB)
    assert disks.same_bytes(golden, disk)
    assert disks.allocated(golden) < 4 * MIB


def test_qcow2_inside_xz_is_found_by_content(disk, qcow2, serve, golden):
    ImageFetch(serve(disks.compress(qcow2, "xz"))).import_to(golden)

    assert disks.same_bytes(golden, disk)


def test_an_empty_qcow2_is_a_disk_of_zeros(golden, tmp_path):
    qemu_img("create", "-f", "qcow2", tmp_path / "empty", "1M")

    ImageFetch(tmp_path / "empty").import_to(golden)

    assert golden.read_bytes() == bytes(MIB)


def test_a_qcow2_that_names_another_file_is_refused(disk, refusal, tmp_path):
    qemu_img("create", "-f", "qcow2", "-b", disk, "-F", "raw", tmp_path / "overlay")
    qemu_img("create", "-f", "qcow2", f"-odata_file={tmp_path / 'data'}", tmp_path / "header", "1M")

    assert "backing file" in refusal(tmp_path / "overlay").message
    assert "external data file" in refusal(tmp_path / "header").message


def test_what_qemu_img_rejects_is_corrupt_in_its_words(qcow2, refusal):
    damaged = bytearray(qcow2.read_bytes())
    damaged[72] = 0x80  # a feature that no version knows

    fault = refusal(bytes(damaged))

    assert fault.reason == "CorruptImage"
    assert "qemu-img" in fault.message and "feature" in fault.message


def test_the_virtual_size_is_what_must_fit_the_storage(qcow2, refusal):
    assert refusal(qcow2, size_limit=16 * MIB).reason == "VolumeTooSmall"


def test_without_qemu_img_an_import_says_what_to_install_and_pin_works(
    qcow2, refusal, monkeypatch, sha256
):
    monkeypatch.setenv("PATH", "")

    assert "install qemu-utils" in refusal(qcow2).message
    assert ImageFetch(qcow2).checksums() == [f"sha256:{sha256(qcow2)}"]


def test_a_relative_destination_with_a_colon_is_only_a_path(disk, qcow2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    ImageFetch(qcow2).import_to(Path("null-co:a,b/golden.raw"))

    assert disks.same_bytes(tmp_path / "null-co:a,b/golden.raw", disk)


def test_a_conversion_can_be_cancelled(qcow2, golden, tmp_path, monkeypatch):
    endless = tmp_path / "qemu-img"
    endless.write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    endless.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    cancel = threading.Event()
    threading.Timer(0.4, cancel.set).start()

    with pytest.raises(Cancelled):
        ImageFetch(qcow2, job=Job(cancel=cancel)).import_to(golden)

    assert list(golden.parent.iterdir()) == []
