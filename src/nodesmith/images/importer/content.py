"""Tells from its first bytes whether content is a disk image, and how large it says it is."""

import codecs
import struct
from dataclasses import dataclass
from typing import Literal

from nodesmith.images.importer import qcow2
from nodesmith.images.importer.compression import detect_compression

Format = Literal["raw", "qcow2"]

SIGNATURES_END = 128 << 10  # every signature of a disk lies before this

_SECTOR = 512
_CONVERT = "make a plain qcow2 file of it first, with qemu-img convert"
_UNPACK = "unpack it, and use the disk image inside"
_RECOMPRESS = "compress the disk with xz, zstd or gzip instead"
_NOT_THE_DISK = "point at the disk image itself, raw or qcow2"
_NOT_THE_PAGE = f"{_NOT_THE_DISK}, and check that no login page or proxy is answering in its place"

_OTHER_FORMATS = (
    (0, b"KDMV", "a VMDK disk", _CONVERT),
    (0, b"COWD", "a VMDK disk", _CONVERT),
    (0, b"# Disk DescriptorFile", "a VMDK descriptor", _CONVERT),
    (0, b"conectix", "a VHD disk", _CONVERT),
    (0, b"vhdxfile", "a VHDX disk", _CONVERT),
    (64, b"\x7f\x10\xda\xbe", "a VDI disk", _CONVERT),
    (0, b"QED\0", "a QED disk", _CONVERT),
    (0, b"QFI\xfb\0\0\0\1", "a qcow disk of version 1", _CONVERT),
    (0, b"WithoutFreeSpace", "a Parallels disk", _CONVERT),
    (0, b"WithouFreSpacExt", "a Parallels disk", _CONVERT),
    (257, b"ustar", "a tar archive or an OVA", _UNPACK),
    (0, b"PK\x03\x04", "a zip archive", _UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK),
    (0, b"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (0, b"070701", "a cpio archive or an initramfs", _NOT_THE_DISK),
    (4, b"1AY&SY", "compressed with bzip2", _RECOMPRESS),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4", _RECOMPRESS),
    (0, b"LZIP\1", "compressed with lzip", _RECOMPRESS),
    (0, b"\x5d\0\0\x80\0", "compressed with lzma", _RECOMPRESS),
    (0, b"\x7fELF", "a program", _NOT_THE_DISK),
    (514, b"HdrS", "a Linux kernel", _NOT_THE_DISK),
    (0, b"%PDF-", "a PDF document", _NOT_THE_DISK),
    (0, b"\x89PNG\r\n", "a PNG picture", _NOT_THE_DISK),
    (0, b"version https://git-lfs", "a Git LFS pointer", "fetch the file itself with Git LFS"),
)
# These count only where no disk is seen, since a hybrid boot image may begin like one of them.
_OTHER_FILES = (
    (0, b"!<arch>\ndebian-binary", "a Debian package"),
    (0, b"!<arch>\n", "an ar archive"),
    (0, b"\xed\xab\xee\xdb", "an RPM package"),
    (0, b"xar!", "a xar archive"),
    (0, b"MSCF\0\0\0\0", "a cabinet archive"),
    (0, b"MSWIM\0", "a Windows image archive"),
    (0, b"070702", "a cpio archive or an initramfs"),
    (0, b"070707", "a cpio archive or an initramfs"),
    (56, b"ARM\x64", "a Linux kernel"),
    (56, b"RSC\x05", "a Linux kernel"),
    (56, b"\xcd\x23\x82\x81", "a Linux kernel"),
    (36, b"\x18\x28\x6f\x01", "a Linux kernel"),
    (0, b"\x27\x05\x19\x56", "a kernel or other file for U-Boot"),
    (0, b"\xd0\x0d\xfe\xed", "a device tree or a FIT image"),
    (0, b"ANDROID!", "an Android boot image"),
    (0, b"\x3a\xff\x26\xed", "an Android sparse image"),
    (0, b"\xcf\xfa\xed\xfe", "a program"),
    (0, b"\xca\xfe\xba\xbe", "a program"),
    (0, b"\0asm\1", "a program"),
    (0, b"SQLite format 3\0", "a SQLite database"),
    (0, b"\xff\xd8\xff", "a JPEG picture"),
    (0, b"GIF8", "a GIF picture"),
    (0, b"\x89LZO\0", "compressed with lzop"),
)
_DISK_SIGNATURES = {
    "GPT": (512, b"EFI PART"),
    "GPT with large sectors": (4096, b"EFI PART"),
    "Apple's partition map": (512, b"PM\0\0"),
    "LVM": (512, b"LABELONE"),
    "LUKS": (0, b"LUKS\xba\xbe"),
    "software RAID": (4096, b"\xfc\x4e\x2b\xa9"),
    "swap": (4086, b"SWAPSPACE2"),
    "ext": (1080, b"\x53\xef"),
    "XFS": (0, b"XFSB"),
    "Btrfs": (65600, b"_BHRfS_M"),
    "F2FS": (1024, b"\x10\x20\xf5\xf2"),
    "EROFS": (1024, b"\xe2\xe1\xf5\xe0"),
    "SquashFS": (0, b"hsqs"),
    "UFS": (66908, b"\x19\x01\x54\x19"),
    "FAT": (54, b"FAT"),
    "FAT32": (82, b"FAT32"),
    "exFAT": (3, b"EXFAT   "),
    "NTFS": (3, b"NTFS    "),
    "ISO 9660": (32769, b"CD001"),
    "UDF": (32769, b"BEA01"),
}
_CDI_CONVERTS = ("a VMDK disk", "a VHD disk", "a VHDX disk", "a VDI disk")
_MARKUP = (b"<!doctype", b"<!--", b"<?xml", b"<html", b"<head", b"<body", b"<meta", b"<script")
_CONTROL_BYTES = bytes(set(range(0x20)) - set(b"\t\n\f\r\x1b"))


class NotADisk(Exception):
    def __init__(self, what: str, fix: str = _NOT_THE_DISK) -> None:
        super().__init__(f"is {what}, not a raw or qcow2 disk image")
        self.fix = fix
        self.needs_conversion = what in _CDI_CONVERTS


@dataclass(frozen=True)
class Content:
    format: Format
    stated_size: int | None  # of the disk; for a raw one, the least that its structures need


def identify(head: bytes) -> Content:
    """Names the format, or raises NotADisk. Raw has no signature, so it is whatever is left."""
    if not head:
        raise NotADisk("empty")
    for offset, magic, what, fix in _OTHER_FORMATS:
        if head.startswith(magic, offset):
            raise NotADisk(what, fix)
    if head.startswith(qcow2.MAGIC):
        return Content("qcow2", _standalone_qcow2(head).virtual_size)
    if inner := detect_compression(head):
        raise NotADisk(f"compressed twice (with {inner} inside)", "compress the disk once")
    if (other := _other_file(head)) and not has_disk_layout(head):
        raise NotADisk(other)
    if page := _kind_of_text(head):
        raise NotADisk(page, _NOT_THE_PAGE)
    if len(head) < _SECTOR:
        raise NotADisk(f"only {len(head)} bytes long")
    return Content("raw", _stated_raw_size(head))


def has_disk_layout(head: bytes) -> bool:
    """Whether raw content begins with a partition table or a file system that is known here."""
    signed = any(head.startswith(magic, offset) for offset, magic in _DISK_SIGNATURES.values())
    return signed or _end_of_mbr_partitions(head.ljust(_SECTOR, b"\0")) is not None


def _other_file(head: bytes) -> str | None:
    for offset, magic, what in _OTHER_FILES:
        if head.startswith(magic, offset):
            return what
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", _little(head, 60, 4)):
        return "a Linux kernel or another EFI or Windows program"
    return None


def check_tail(last_sector: bytes) -> None:
    """Refuses a fixed VHD, which looks raw until its last sector."""
    if last_sector.startswith(b"conectix"):
        raise NotADisk("a VHD disk", f"{_CONVERT}, which calls this format vpc")


def _standalone_qcow2(head: bytes) -> qcow2.Header:
    """Reads the header, and refuses one that would copy another local file into the disk."""
    header = qcow2.parse_header(head)
    if header.backing_file_offset:
        raise NotADisk("a qcow2 overlay that needs a backing file", _CONVERT)
    if header.features & qcow2.DATA_FILE:
        raise NotADisk("a qcow2 header that needs an external data file", _CONVERT)
    if header.cipher:
        raise NotADisk("an encrypted qcow2 file", "decrypt it first, with qemu-img convert")
    return header


def _kind_of_text(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head.decode("utf-16", "replace").encode()
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()[:1024].lower()
    # A page in an older encoding, such as GBK, is known only by its markup.
    if not (_is_text(head) or (start.startswith(_MARKUP) and not has_disk_layout(head))):
        return None
    if start.startswith(b"<"):
        return "an XML document" if start.startswith(b"<?xml") else "an HTML page"
    return "a JSON document" if start.startswith((b"{", b"[")) else "text"


def _is_text(head: bytes) -> bool:
    if len(head.translate(None, _CONTROL_BYTES)) < len(head):
        return False
    return 2 * len(head.decode(errors="ignore").encode()) >= len(head)  # as most Latin-1 is


def _stated_raw_size(head: bytes) -> int | None:
    head = head.ljust(64 << 10, b"\0")
    for sector in (512, 4096):
        if head.startswith(b"EFI PART", sector):
            return (_little(head, sector + 32, 8) + 1) * sector  # the backup header ends the disk
    if head.startswith(b"\1CD001", 32768):
        return _little(head, 32768 + 80, 4) * _little(head, 32768 + 128, 2)
    if head.startswith(b"XFSB"):
        block_size, blocks = struct.unpack_from(">IQ", head, 4)
        return int(block_size * blocks)
    return _end_of_mbr_partitions(head) or _size_of_ext_filesystem(head)


def _end_of_mbr_partitions(head: bytes) -> int | None:
    entries = list(struct.iter_unpack("<B3xB3xII", head[446:510]))
    if head[510:512] != b"\x55\xaa" or any(status not in (0, 0x80) for status, *_ in entries):
        return None
    ends = [first + count for _, kind, first, count in entries if kind not in (0, 0xEE)]
    return max(ends) * _SECTOR if ends else None


def _size_of_ext_filesystem(head: bytes) -> int | None:
    superblock = head[1024:2048]
    block_shift = _little(superblock, 24, 4)
    if superblock[56:58] != b"\x53\xef" or block_shift > 6:
        return None
    return _little(superblock, 4, 4) * (1024 << block_shift)


def _little(data: bytes, offset: int, size: int) -> int:
    return int.from_bytes(data[offset : offset + size], "little")
