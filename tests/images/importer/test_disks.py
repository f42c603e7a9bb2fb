import errno
import os
import random
import threading
from itertools import pairwise

import pytest

from nodesmith.api.reasons import Fault
from nodesmith.images.importer.disks import blank_disk, clone_disk, grow_disk
from nodesmith.images.importer.job import Cancelled, Job
from nodesmith.images.importer.sparse import SparseWriter
from nodesmith.images.importer.staging import remove_leftovers, scratch_in
from tests.lab import disks
from tests.lab.disks import MIB


def test_a_clone_has_the_goldens_bytes_and_holes_and_then_its_own_size(disk, tmp_path):
    clone = tmp_path / "clone.raw"

    assert clone_disk(disk, clone, 30 * MIB, Job()) == 30 * MIB

    assert clone.read_bytes() == disk.read_bytes() + bytes(6 * MIB)
    assert disks.allocated(clone) <= disks.allocated(disk)
    assert list(tmp_path.iterdir()) == [clone]


def test_a_clone_cannot_be_smaller_than_its_golden(disk, tmp_path):
    with pytest.raises(Fault, match="set storage to 24Mi or more"):
        clone_disk(disk, tmp_path / "clone.raw", MIB, Job())


def test_a_lost_golden_is_not_blamed_on_the_destination(tmp_path):
    with pytest.raises(Fault) as caught:
        clone_disk(tmp_path / "gone.raw", tmp_path / "clone.raw", None, Job())

    assert caught.value.reason == "ImageMissing"


def test_an_existing_disk_is_never_replaced(disk, tmp_path):
    existing = tmp_path / "db.raw"
    existing.write_bytes(b"precious")

    with pytest.raises(FileExistsError):
        clone_disk(disk, existing, None, Job())
    with pytest.raises(FileExistsError):
        blank_disk(existing, MIB)

    assert existing.read_bytes() == b"precious"


def test_a_cancelled_clone_leaves_nothing(disk, tmp_path):
    cancel = threading.Event()
    cancel.set()

    with pytest.raises(Cancelled), scratch_in(tmp_path) as scratch:
        clone_disk(disk, scratch / "clone.raw", None, Job(cancel=cancel))

    assert list(tmp_path.iterdir()) == []


def test_a_blank_disk_takes_no_space_and_grows_but_never_shrinks(tmp_path):
    path = tmp_path / "blank.raw"
    blank_disk(path, 10 * MIB)
    assert disks.allocated(path) == 0
    with path.open("r+b") as file:
        file.write(b"data")

    grow_disk(path, 20 * MIB)
    with pytest.raises(Fault, match="20Mi cannot shrink to 10Mi"):
        grow_disk(path, 10 * MIB)

    assert path.read_bytes() == b"data".ljust(20 * MIB, b"\0")


def test_a_file_in_place_of_the_directory_is_a_storage_fault(tmp_path):
    (tmp_path / "disks").touch()

    with pytest.raises(Fault) as caught, scratch_in(tmp_path / "disks") as scratch:
        blank_disk(scratch / "db.raw", MIB)

    assert caught.value.reason == "StorageFailed"


def test_leftovers_go_but_not_the_scratch_of_a_live_run(tmp_path):
    (tmp_path / "db.raw").touch()
    with scratch_in(tmp_path) as live:
        dead = live.with_name(live.name + "-dead")
        dead.mkdir()
        (dead / "download").touch()

        remove_leftovers(tmp_path)

        assert set(tmp_path.iterdir()) == {live, tmp_path / "db.raw"}


@pytest.mark.timeout(30)
def test_a_disk_can_be_made_inside_a_scratch_directory(tmp_path):
    with scratch_in(tmp_path) as scratch:
        blank_disk(scratch / "disk.raw", MIB)

        assert (scratch / "disk.raw").stat().st_size == MIB


@pytest.mark.parametrize("seed", range(20))
def test_sparse_writes_at_any_alignment_keep_every_byte(seed, tmp_path):
    rng = random.Random(seed)
    lengths = [rng.choice([0, 1, 4095, 4096, 4097, 40_000, 70_000]) for _ in range(40)]
    content = b"".join(bytes(length) + rng.randbytes(rng.choice([0, 1, 99])) for length in lengths)
    cuts = sorted({0, len(content), *rng.sample(range(len(content)), 8)})

    with (tmp_path / "sparse").open("wb") as file, SparseWriter(file.fileno()) as writer:
        for start, end in rng.sample(list(pairwise(cuts)), len(cuts) - 1):
            writer.write(start, content[start:end])
        os.ftruncate(file.fileno(), len(content))

    assert (tmp_path / "sparse").read_bytes() == content


@pytest.mark.parametrize("size", [9 * MIB, 40 * MIB])
def test_a_lost_write_that_only_an_early_fsync_reports_fails_the_clone(size, tmp_path, monkeypatch):
    failures, real = [OSError(errno.EIO, "Input/output error")], os.fsync

    def failing_once(descriptor):
        if failures:
            raise failures.pop()
        real(descriptor)

    (tmp_path / "golden").write_bytes(b"\1" * size)
    monkeypatch.setattr("nodesmith.images.importer.disks._reflink", lambda *_: False)
    monkeypatch.setattr(os, "fsync", failing_once)

    with pytest.raises(Fault, match="Input/output error"), scratch_in(tmp_path) as scratch:
        clone_disk(tmp_path / "golden", scratch / "clone", size, Job())
