"""Text as editors and shells save it."""

import codecs

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Without a mark, the zero bytes around two leading ASCII characters tell the encoding.
_ZERO_PATTERNS: dict[tuple[bool, ...], str] = {
    (True, True, True, False): "utf-32-be",
    (False, True, True, True): "utf-32-le",
    (True, False, True, False): "utf-16-be",
    (False, True, False, True): "utf-16-le",
}
_DOS_END_OF_FILE = "\x1a"


class TextError(ValueError):
    """Bytes that are not text. The message gives the place, and never the content."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line = line
        self.problem = problem


def decode_text(data: bytes) -> str:
    """Decode UTF-8, -16 or -32 to text with no byte order marks and only `\\n` line ends."""
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise TextError(line, f"not valid {encoding.upper()}; save the file as UTF-8") from None
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # `cat a b` leaves the second file's mark at the start of a line.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix(_DOS_END_OF_FILE)


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    return _ZERO_PATTERNS.get(tuple(byte == 0 for byte in data[:4]), "utf-8")


def encode_like(text: str, original: bytes) -> bytes:
    """An edited text, with the encoding, mark and line ends of the file that it came from."""
    encoding = _encoding_of(original)
    before = original.decode(encoding)
    mark = "\ufeff" if before.startswith("\ufeff") else ""
    line_end = "\r\n" if 2 * before.count("\r\n") > before.count("\n") else "\n"
    return (mark + text.replace("\n", line_end)).encode(encoding)
