import random
import subprocess

import pytest

from nodesmith.images.importer import zstd
from tests.images.importer.test_compression import decoded
from tests.lab import disks
from tests.lab.disks import MIB

# Runs of zeros that are longer and shorter than the window, with text that refers across them.
TEXT = b"nodesmith " * 900 + random.Random(0).randbytes(300)
CONTENT = b"".join(TEXT + bytes(kib << 10) for kib in (1500, 200, 700, 3, 900))
SIZED = f"--stream-size={len(CONTENT)}"
LAYOUTS = {
    "sized": ["--zstd=wlog=18", SIZED],
    "unsized": ["--zstd=wlog=18"],
    "no check": ["--zstd=wlog=18", SIZED, "--no-check"],
    "a window of one block": ["--zstd=wlog=17"],
    "a window under one block": ["--zstd=wlog=16"],
    "one segment": ["--zstd=wlog=23", SIZED],
    "threads": ["--zstd=wlog=18", "-T2", "-B1M"],
}
ZERO_BLOCK = b"\x02\x00\x10\x00"


def run_zstd(data, *flags):
    return subprocess.run([disks.program("zstd"), *flags], input=data, capture_output=True)


def decoded_whole(data):
    """The same library is the judge, since older ones let some damage through."""
    library = zstd.zstd
    try:
        return library.decompress(data, options={library.DecompressionParameter.window_log_max: 30})
    except library.ZstdError:
        return None


def damage(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    zeros = data.rfind(ZERO_BLOCK, 0, max(at, data.find(ZERO_BLOCK) + 4))
    match rng.choice(
        ["flip", "header", "cut", "fewer zeros", "more zeros", "other byte", "append"]
    ):
        case "flip":
            data[at] ^= 1 << rng.randrange(8)
        case "header":
            data[rng.randrange(4, 13)] ^= 1 << rng.randrange(8)
        case "cut":
            del data[at + 1 :]
        case "fewer zeros":
            del data[zeros : zeros + 4]
        case "more zeros":
            data[zeros:zeros] = ZERO_BLOCK * rng.choice([1, 9])
        case "other byte":
            data[zeros + 3] = 1
        case "append":
            data += rng.choice([b"x", data[:], data[:at], b"\x50\x2a\x4d\x18\1\0\0\0x"])
    return bytes(data)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_file_is_accepted_exactly_when_libzstd_accepts_all_of_it(layout):
    sound = run_zstd(CONTENT, *LAYOUTS[layout]).stdout
    assert decoded(sound, "zstd") == CONTENT
    rng, verdicts = random.Random(layout), set()

    for attempt in range(30):
        data = damage(sound, rng)
        expected = decoded_whole(data)

        agrees = decoded(data, "zstd", step=rng.choice([7, 100, 1 << 16])) == expected
        assert agrees, f"attempt {attempt}: {data.hex()}"
        verdicts.add(expected is None)

    assert verdicts == {True, False}


@pytest.mark.parametrize("size", [0, 255, 256, 65791, 65792])
def test_each_spelling_of_a_frames_size_is_read(size):
    content = CONTENT[:size]

    assert decoded(run_zstd(content, f"--stream-size={size}").stdout, "zstd") == content


def test_zeros_past_the_window_are_not_decoded(monkeypatch):
    content = TEXT + bytes(32 * MIB) + TEXT
    data, pieces = run_zstd(content, "--zstd=wlog=20", "--single-thread").stdout, []
    monkeypatch.setattr(zstd, "is_zero", lambda piece: pieces.append(piece) or not any(piece))

    assert decoded(data, "zstd") == content

    assert sum(map(len, pieces)) < 2 * MIB


def test_a_window_past_the_limit_is_named_with_the_flag_that_made_it(refusal):
    fault = refusal(run_zstd(CONTENT, "--long=31").stdout)

    assert "window of more than 1024 MiB" in fault.seen and "--long=30" in fault.fix
