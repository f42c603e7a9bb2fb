import errno
import gzip
import hashlib
import lzma
import random
import subprocess
import threading

import pytest

from nodesmith.api.reasons import Fault
from nodesmith.images.importer.importing import ImageFetch
from nodesmith.images.importer.job import Cancelled, Job
from tests.lab import disks
from tests.lab.disks import MIB


@pytest.mark.parametrize("compression", [None, *disks.COMPRESSIONS])
def test_a_real_disk_arrives_over_tls_byte_for_byte_and_sparse(
    compression, disk, packed, serve, golden, sha256
):
    file = packed.get(compression, disk)
    reports = []

    imported = ImageFetch(
        serve(file),
        checksum=f"sha256:{sha256(file)}",
        job=Job(lambda *report: reports.append(report)),
    ).import_to(golden)

    assert disks.same_bytes(golden, disk)
    assert disks.allocated(golden) < 4 * MIB
    assert list(golden.parent.iterdir()) == [golden]
    assert golden.stat().st_mode & 0o777 == 0o444
    assert imported.digests == {"sha256": sha256(file)}
    assert imported.virtual_size == 24 * MIB
    assert imported.compression == (compression and compression.removesuffix("-single"))
    assert reports[-1][0] == reports[-1][1] == imported.download_size == file.stat().st_size


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha512"])
def test_sha256_is_recorded_whichever_checksum_was_asked_for(algorithm, packed, golden, sha256):
    digest = hashlib.new(algorithm, packed["zstd"].read_bytes()).hexdigest()

    imported = ImageFetch(packed["zstd"], checksum=f"{algorithm}:{digest}".upper()).import_to(
        golden
    )

    assert imported.digests == {algorithm: digest, "sha256": sha256(packed["zstd"])}


def test_a_wrong_checksum_is_refused_with_both_values(packed, refusal, sha256):
    fault = refusal(packed["zstd"], checksum="sha256:" + "0" * 64)

    assert fault.reason == "ChecksumMismatch"
    assert sha256(packed["zstd"]) in fault.message and "0" * 64 in fault.message


def test_a_sum_from_b2sum_is_named_as_a_cause(packed, refusal):
    fault = refusal(packed["zstd"], checksum="sha512:" + "0" * 128)

    assert "b2sum" in fault.fix


def test_a_failed_import_leaves_the_golden_that_was_there(disk, packed, serve, golden):
    ImageFetch(packed["zstd"]).import_to(golden)

    with pytest.raises(Fault):
        ImageFetch(serve(b"<html>")).import_to(golden)

    assert disks.same_bytes(golden, disk)


@pytest.mark.parametrize("compression", disks.COMPRESSIONS)
@pytest.mark.parametrize("missing", [1, 200_000])
def test_a_cut_compressed_file_is_refused(compression, missing, packed, refusal):
    fault = refusal(packed[compression].read_bytes()[:-missing])

    assert fault.reason == "CorruptImage"
    assert "cut short" in fault.message


@pytest.mark.parametrize("compression", disks.COMPRESSIONS)
def test_a_flipped_bit_is_refused(compression, packed, refusal):
    damaged = bytearray(packed[compression].read_bytes())
    damaged[len(damaged) // 2] ^= 1

    assert refusal(bytes(damaged)).reason == "CorruptImage"


@pytest.mark.parametrize("compression", ["xz", "zstd"])  # gzip passes over it
def test_other_data_after_the_compressed_stream_is_refused(compression, packed, refusal):
    assert refusal(packed[compression].read_bytes() + b"<!-- ad -->").reason == "CorruptImage"


@pytest.mark.parametrize("compression", disks.COMPRESSIONS)
def test_concatenated_files_are_one_disk(compression, disk, packed, golden, tmp_path):
    twice = tmp_path / "twice"
    twice.write_bytes(packed[compression].read_bytes() * 2)

    ImageFetch(twice).import_to(golden)

    assert golden.read_bytes() == disk.read_bytes() * 2


def test_zstd_that_starts_with_a_skippable_frame_is_recognised(disk, golden, tmp_path):
    subprocess.run([disks.program("pzstd"), "-q", disk, "-o", tmp_path / "disk"], check=True)

    ImageFetch(tmp_path / "disk").import_to(golden)

    assert disks.same_bytes(golden, disk)


def test_a_disk_larger_than_its_storage_is_refused_from_its_first_bytes(packed, serve, refusal):
    fault = refusal(serve(packed["gzip"], hang_at=300_000), size_limit=16 * MIB)

    assert fault.reason == "VolumeTooSmall"
    assert "set storage to 24Mi or more" in fault.message


def test_a_disk_that_exactly_fits_its_storage_is_imported(packed, golden):
    assert ImageFetch(packed["xz"], size_limit=24 * MIB).import_to(golden).virtual_size == 24 * MIB


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: lzma.compress(data, preset=0)])
def test_decompression_stops_at_the_declared_storage(compress, serve, refusal):
    bomb = compress(bytes(8 * MIB)) * 1000

    fault = refusal(serve(bomb, hang_at=len(bomb) - 1), size_limit=20 * MIB)

    assert fault.reason == "VolumeTooSmall"


def test_a_disk_of_an_odd_size_keeps_it(golden, tmp_path):
    content = random.Random(1).randbytes(100_001) + bytes(9000)
    (tmp_path / "odd").write_bytes(gzip.compress(content))

    ImageFetch(tmp_path / "odd").import_to(golden)

    assert golden.read_bytes() == content


def test_a_missing_file_and_a_directory_are_named(refusal, tmp_path):
    assert refusal(tmp_path / "absent.raw").reason == "NotFound"
    assert f"{tmp_path} is not a regular file" in refusal(tmp_path).message


@pytest.mark.parametrize("habit", [{"hang_at": 500_000}, {"gate": threading.Event()}])
def test_cancelling_ends_an_import_that_the_server_is_holding(habit, packed, serve, golden):
    cancel = threading.Event()
    threading.Timer(0.2, cancel.set).start()

    with pytest.raises(Cancelled):
        ImageFetch(serve(packed["xz"], **habit), job=Job(cancel=cancel)).import_to(golden)

    assert list(golden.parent.iterdir()) == []
    for thread in threading.enumerate():
        if thread.name == "download":
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.parametrize("compression", disks.COMPRESSIONS)
def test_peek_needs_only_the_first_bytes(compression, packed, serve):
    preview = ImageFetch(serve(packed[compression], hang_at=200_000)).peek()

    assert (preview.format, preview.virtual_size) == ("raw", 24 * MIB)
    assert preview.download_size == packed[compression].stat().st_size


@pytest.mark.parametrize("look", [ImageFetch.peek, ImageFetch.checksums])
def test_peek_and_pin_refuse_a_page(look, serve):
    with pytest.raises(Fault, match="is an HTML page"):
        look(ImageFetch(serve(b"<!DOCTYPE html><title>Sign in</title>")))


def test_the_digest_to_pin_is_of_the_bytes_as_downloaded(packed, serve, sha256):
    assert ImageFetch(serve(packed["xz"])).checksums() == [f"sha256:{sha256(packed['xz'])}"]


def test_a_cut_file_is_not_pinned(disk, serve):
    with pytest.raises(Fault, match="cut short"):
        ImageFetch(serve(disk.read_bytes()[: 8 * MIB])).checksums()


def test_pinning_leaves_no_file_to_a_kill_and_names_tmpdir(disk, tmp_path, monkeypatch):
    def full(fd, size):
        assert list(tmp_path.iterdir()) == []
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("nodesmith.images.importer.sparse.require_space", full)
    with pytest.raises(Fault, match=r"not enough free space in .*; set TMPDIR"):
        ImageFetch(disk).checksums()
