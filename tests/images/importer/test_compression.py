import gzip
import lzma
import random
import struct
import subprocess
import zlib

import pytest

from nodesmith.images.importer import xz
from nodesmith.images.importer.compression import decode
from nodesmith.images.importer.importing import ImageFetch
from nodesmith.images.importer.job import Job
from nodesmith.images.importer.output import HEAD_SIZE, Output
from nodesmith.images.importer.stream import CutShort, Damaged, Stream
from tests.lab import disks
from tests.lab.disks import MIB

# Zero blocks that repeat, text, and noise that LZMA2 stores as it is.
CONTENT = bytes(4 * HEAD_SIZE) + b"nodesmith " * 9000 + bytes(3 * HEAD_SIZE)
CONTENT += random.Random(0).randbytes(100)
BLOCKS = f"--block-list={HEAD_SIZE}" + f",{HEAD_SIZE}" * 3 + ",90000" + f",{HEAD_SIZE}" * 4
LAYOUTS = {
    "sized blocks": ["-T2", BLOCKS],
    "unsized blocks": ["-T1", BLOCKS],
    "one block": ["-T1"],
    "crc32": ["-T2", BLOCKS, "--check=crc32"],
    "sha256": ["-T2", BLOCKS, "--check=sha256"],
    "no check": ["-T2", BLOCKS, "--check=none"],
    "filters": ["-T2", BLOCKS, "--x86", "--delta", "--lzma2=preset=0"],
}


def run_xz(data, *flags):
    return subprocess.run([disks.program("xz"), *flags], input=data, capture_output=True)


def decoded(data, compression="xz", step=1 << 16):
    """What the importer makes of `data` when it arrives in steps; None if it refuses it."""
    pieces = []
    output = Output(lambda *piece: pieces.append(piece), lambda head: 64 * MIB, Job())
    try:
        decode(
            compression, Stream(data[at : at + step] for at in range(0, len(data), step)), output
        )
    except (CutShort, Damaged):
        return None
    content = bytearray(output.size)
    for offset, piece in pieces:
        content[offset : offset + len(piece)] = piece
    return bytes(content)


def checked_spans(data):
    """Where each CRC32 of the framing lies, and what it covers."""
    index = len(data) - 12 - (struct.unpack("<I", data[-8:-4])[0] + 1) * 4
    end = len(data)
    spans = [(6, 8, 8), (index, end - 16, end - 16), (end - 8, end - 2, end - 12)]
    for start in range(12, index, 4):
        stop = start + data[start] * 4
        crc = struct.pack("<I", zlib.crc32(data[start:stop]))
        if stop > start and data[stop : stop + 4] == crc:
            spans.append((start, stop, stop))
    return spans


def mend_crc(data, start, stop, crc):
    data[crc : crc + 4] = struct.pack("<I", zlib.crc32(data[start:stop]))


def damage(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    match rng.choice(["flip", "forge", "forge", "forge", "cut", "drop", "insert", "append"]):
        case "flip":
            data[at] ^= 1 << rng.randrange(8)
        case "forge":  # wrong framing under a right CRC
            start, stop, crc = rng.choice(checked_spans(data))
            data[rng.randrange(start, stop)] ^= 1 << rng.randrange(8)
            mend_crc(data, start, stop, crc)
        case "cut":
            del data[at:]
        case "drop":
            del data[at : at + rng.choice([1, 4, 12])]
        case "insert":
            data[at:at] = bytes(rng.choice([1, 4]))
        case "append":
            data += bytes(rng.randrange(9)) + rng.choice([b"", b"x", data, data[:at]])
    return bytes(data)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_file_is_accepted_exactly_when_xz_accepts_it(layout):
    sound = run_xz(CONTENT, "-0", *LAYOUTS[layout]).stdout
    assert decoded(sound) == CONTENT
    rng, verdicts = random.Random(layout), set()

    for attempt in range(100):
        data = damage(sound, rng)
        sound_to_xz = run_xz(data, "--format=xz", "-t").returncode == 0
        expected = run_xz(data, "-d").stdout if sound_to_xz else None

        agrees = decoded(data, step=rng.choice([7, 100, 1 << 16])) == expected
        assert agrees, f"attempt {attempt}: {data.hex()}"
        verdicts.add(sound_to_xz)

    assert verdicts == {True, False}


def test_streams_of_any_layout_may_follow_each_other_with_padding():
    streams = [run_xz(CONTENT, "-0", *flags).stdout for flags in LAYOUTS.values()]

    data = bytes(8).join([*streams, lzma.compress(b""), b""])

    assert decoded(data, step=1) == CONTENT * len(LAYOUTS)


@pytest.mark.parametrize("step", [1, 3, 11, 4099])
@pytest.mark.parametrize(("compression", "name"), [("gzip", "pigz"), ("zstd", "zstd")])
def test_members_of_the_other_formats_may_end_anywhere_in_a_chunk(compression, name, step):
    noisy = CONTENT + random.Random(1).randbytes(9000)
    member = subprocess.run([disks.program(name)], input=noisy, capture_output=True).stdout

    assert decoded(member * 3, compression, step) == noisy * 3


def test_a_gzip_header_with_every_optional_field_may_arrive_in_parts():
    plain = gzip.compress(CONTENT)
    header = plain[:3] + b"\x1e" + plain[4:10] + b"\4\0AB\0\0disk.raw\0comment\0"
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)

    assert decoded(header + plain[10:], "gzip", step=5) == CONTENT


def test_a_repeated_zero_block_is_not_decoded_again(golden, tmp_path, monkeypatch):
    (tmp_path / "zeros.xz").write_bytes(run_xz(bytes(128 * MIB), "-0", "-T2").stdout)
    decoders, real = [], lzma.LZMADecompressor
    monkeypatch.setattr(lzma, "LZMADecompressor", lambda *a: decoders.append(a) or real(*a))

    assert ImageFetch(tmp_path / "zeros.xz").import_to(golden).virtual_size == 128 * MIB

    assert len(decoders) < 40  # of 128: those that were under way before the first was known


def test_a_run_of_equal_zero_blocks_keeps_its_length_and_each_block_is_checked():
    content = bytes(300 << 12) + CONTENT
    sound = run_xz(content, "-0", "-T2", "--block-size=4096").stdout
    size = sound.index(sound[12:24], 13) - 12  # of one block, since all start alike
    late = 12 + 250 * size
    before, block, after = sound[:late], sound[late : late + size], sound[late + size :]

    assert decoded(sound) == decoded(sound, step=1000) == content
    assert decoded(before + after) is None
    assert decoded(before + block + block + after) is None
    assert decoded(before + block[:-1] + bytes([block[-1] ^ 1]) + after) is None


def test_with_no_memory_to_spare_blocks_are_decoded_as_they_come(disk, packed, golden, monkeypatch):
    monkeypatch.setattr(xz, "_MEMORY", xz._MemoryBudget(0))

    ImageFetch(packed["xz"]).import_to(golden)

    assert disks.same_bytes(golden, disk)


def test_a_failed_import_gives_its_memory_back(packed, refusal, monkeypatch):
    monkeypatch.setattr(xz, "_MEMORY", xz._MemoryBudget(16 * MIB))
    data = packed["xz"].read_bytes()

    refusal(data[: len(data) // 2])

    assert xz._MEMORY.take(16 * MIB)


def test_a_dictionary_past_the_limit_is_refused_before_it_is_allocated(refusal):
    data = bytearray(lzma.compress(CONTENT, preset=0))
    data[16] = 40  # 4 GiB
    mend_crc(data, 12, 20, 20)

    assert "dictionary of more than 1024 MiB" in refusal(bytes(data)).message
