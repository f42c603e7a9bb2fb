import bz2
import gzip
import io
import lzma
import struct
import subprocess
import tarfile
import zipfile

import pytest

from nodesmith.images.importer.importing import ImageFetch
from tests.lab import disks
from tests.lab.disks import MIB

PAGE = "<!DOCTYPE html>\n<html><body>Veuillez vous identifier, s'il vous plaît</body></html>\n"


def tar_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("disk.raw"))
    return buffer.getvalue()


def zip_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("disk.raw", bytes(4096))
    return buffer.getvalue()


EFI_PROGRAM = b"MZ".ljust(60, b"\0") + struct.pack("<I", 64) + b"PE" + bytes(4096)
NOT_DISKS = [
    ("empty", b""),
    ("empty", lzma.compress(b"")),
    ("an HTML page", PAGE.encode()),
    ("an HTML page", PAGE.encode("utf-8-sig") * 5000),
    ("an HTML page", PAGE.encode("utf-16") * 50),
    ("an HTML page", PAGE.encode("latin-1") * 50),
    ("an HTML page", gzip.compress(PAGE.encode())),
    ("an HTML page", f"\r\n<HTML>{'访问被拒绝' * 200}".encode("gbk")),
    ("an HTML page", PAGE.encode() * 50 + b"\0"),
    ("an XML document", b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>'),
    ("a JSON document", b' {"errors": [{"status": 404}]}'),
    ("text", b"9f2a  debian-13.qcow2\n" * 100),
    ("a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:9f2a\n"),
    ("a tar archive", gzip.compress(tar_archive())),
    ("a zip archive", zip_archive()),
    ("compressed with bzip2", bz2.compress(bytes(MIB))),
    ("compressed with lzma", lzma.compress(bytes(MIB), lzma.FORMAT_ALONE)),
    ("compressed twice", gzip.compress(lzma.compress(bytes(MIB)))),
    ("a program", b"\x7fELF" + bytes(4096)),
    ("a Debian package", b"!<arch>\ndebian-binary   " + bytes(4096)),
    ("an RPM package", b"\xed\xab\xee\xdb\3" + bytes(4096)),
    ("a Linux kernel", bytes(510) + b"\x55\xaa\xeb\x6aHdrS" + bytes(4096)),
    ("a Linux kernel", gzip.compress(b"MZ".ljust(56, b"\0") + b"ARM\x64" + bytes(4096))),
    ("a Linux kernel or another EFI", EFI_PROGRAM),
    ("a kernel or other file for U-Boot", b"\x27\x05\x19\x56" + bytes(4096)),
    ("only 100 bytes long", bytes(100)),
]


@pytest.mark.parametrize(("what", "content"), NOT_DISKS, ids=[what for what, _ in NOT_DISKS])
def test_what_is_no_disk_is_refused_by_name(what, content, refusal):
    fault = refusal(content)

    assert (fault.reason, fault.waiting) == ("NotADiskImage", False)
    assert f" is {what}" in fault.message


@pytest.mark.parametrize(
    ("what", "flags"),
    [
        ("VMDK", ["vmdk"]),
        ("VDI", ["vdi"]),
        ("VHD", ["vpc"]),
        ("VHD", ["vpc", "-o", "subformat=fixed"]),
        ("VHDX", ["vhdx"]),
        ("QED", ["qed"]),
        ("version 1", ["qcow"]),
        ("Parallels", ["parallels"]),
    ],
)
def test_another_disk_format_is_named_with_the_way_to_convert_it(what, flags, refusal, tmp_path):
    other = tmp_path / "other"
    subprocess.run([disks.program("qemu-img"), "create", "-qf", *flags, other, "1M"], check=True)

    fault = refusal(other)

    assert what in fault.message and "qemu-img convert" in fault.message


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b"\xaa\xe5"])
def test_a_wiped_disk_is_not_mistaken_for_text(filler, golden, tmp_path):
    (tmp_path / "wiped").write_bytes(filler * MIB)

    assert ImageFetch(tmp_path / "wiped").import_to(golden).format == "raw"


def head_with(*fields):
    head = bytearray(64 << 10)
    for offset, value in fields:
        head[offset : offset + len(value)] = value
    return bytes(head)


HEADS_OF_2_MIB = {
    "GPT": head_with((512, b"EFI PART"), (544, struct.pack("<Q", 4095))),
    "GPT, 4Kn": head_with((4096, b"EFI PART"), (4128, struct.pack("<Q", 511))),
    "MBR": head_with((450, b"\x83"), (454, struct.pack("<II", 2048, 2048)), (510, b"\x55\xaa")),
    "ISO": head_with((32768, b"\1CD001"), (32848, struct.pack("<I", 1024)), (32896, b"\0\x08")),
    "XFS": head_with((0, b"XFSB" + struct.pack(">IQ", 4096, 512))),
}


@pytest.mark.parametrize("head", HEADS_OF_2_MIB.values(), ids=HEADS_OF_2_MIB)
def test_a_raw_disk_must_be_as_long_as_it_says(head, refusal, golden, tmp_path):
    assert "cut short" in refusal(head.ljust(2 * MIB - 512, b"\0")).message

    (tmp_path / "whole").write_bytes(head.ljust(2 * MIB, b"\0"))
    assert ImageFetch(tmp_path / "whole").import_to(golden).virtual_size == 2 * MIB


def test_a_cut_filesystem_is_refused_though_the_server_sent_all_it_has(disk, serve, refusal):
    fault = refusal(serve(disk.read_bytes()[: 12 * MIB]))

    assert fault.reason == "CorruptImage"
    assert f"{12 * MIB} bytes of a disk that says it has {24 * MIB}" in fault.message


def test_a_disk_that_begins_like_a_program_is_a_disk(tmp_path, golden):
    hybrid = bytearray(EFI_PROGRAM)
    hybrid[446:462], hybrid[510:512] = struct.pack("<B3xB3xII", 0x80, 0xEF, 1, 4), b"\x55\xaa"
    (tmp_path / "hybrid").write_bytes(hybrid)

    ImageFetch(tmp_path / "hybrid").import_to(golden)

    assert golden.read_bytes() == hybrid
