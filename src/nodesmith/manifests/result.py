"""What users' files come to. It loads no model, so that a fork can read them meanwhile."""

from collections import Counter
from dataclasses import dataclass, field

from nodesmith.api.kinds import Json, Key
from nodesmith.formats.field_paths import FieldPath
from nodesmith.manifests.files import SourceFile


@dataclass(frozen=True)
class Manifests:
    """`objects` are in the order to store them, with values normalised and no defaults added."""

    objects: list[Json] = field(default_factory=list)
    sources: dict[Key, str] = field(default_factory=dict)
    through: dict[str, str] = field(default_factory=dict)  # each file's path in -f or -k
    warnings: list[str] = field(default_factory=list)
    # For `pin`, which edits them: each catalog's file, its document's number and its path in that.
    catalogs: dict[Key, tuple[SourceFile, int, FieldPath]] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # other programs' objects, by kind
    # What sops could not decrypt, with a digest. It is in `sources`, and not in `objects`.
    encrypted: dict[Key, str] = field(default_factory=dict)
    decrypted: set[str] = field(default_factory=set)  # values from sops, outside of Secrets
