"""What is wrong with users' files, each fault with its place."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodesmith.formats.field_paths import FieldPath, field_path
from nodesmith.formats.redact import NONE_KNOWN, KnownSecrets, redact
from nodesmith.formats.terminal import one_line
from nodesmith.formats.yaml import Document

MAX_PROBLEMS = 1000
_MAX_LINE = 600


@dataclass(frozen=True)
class Problem:
    source: str
    line: int | None
    message: str
    field: str = ""
    subject: str = ""  # the object, as KIND/NAME

    def has_place_of(self, other: "Problem") -> bool:
        return replace(self, message="") == replace(other, message="")

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.line else self.source
        parts = (place, self.subject, self.field, self.message)
        return ": ".join(_clipped(one_line(redact(part))) for part in parts if part)


def _clipped(text: str) -> str:
    """Cuts out the middle, since a message that quotes a long value ends with the fix."""
    half = _MAX_LINE // 2
    return text if len(text) <= _MAX_LINE else f"{text[:half]}...{text[-half:]}"


class ManifestError(ValueError):
    """Every problem that was found. Nothing has been stored."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


@dataclass(frozen=True)
class ObjectLocation:
    """Where an object is written: a document, or an item of a List in one."""

    document: Document
    prefix: tuple[str | int, ...] = ()
    subject: str = ""
    has_lines: bool = True  # False for a document that no user wrote
    secrets: KnownSecrets = NONE_KNOWN  # what a message about it must not quote

    def __str__(self) -> str:
        line = f":{self.document.line_at(self.prefix)}" if self.has_lines else ""
        return self.document.source + line

    def text_at(self, path: FieldPath) -> str | None:
        return self.document.text_at((*self.prefix, *path))

    def problem(self, path: FieldPath, message: str) -> Problem:
        line = self.document.line_at((*self.prefix, *path)) if self.has_lines else None
        return Problem(
            self.document.source,
            line,
            self.secrets.redact(message),
            field_path(path),
            self.subject,
        )
