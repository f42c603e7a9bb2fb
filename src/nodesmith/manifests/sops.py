"""Has sops decrypt what it encrypted. Plain text goes only through pipes."""

import base64
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nodesmith.api.kinds import Json
from nodesmith.formats.field_paths import FieldPath
from nodesmith.manifests.files import CIPHERTEXT, SourceFile, read_documents
from nodesmith.manifests.programs import ProgramFailed, output_of

_METADATA = re.compile(rb'^sops:|"sops": *\{', re.MULTILINE)
_FORMATS = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".env": "dotenv", ".ini": "ini"}
_NO_KEY = "Failed to get the data key"
_EDITED = "it was edited without sops; restore it, and edit it with sops"
# These replace what sops says, which names no fix and may quote a value that is not encrypted.
_CAUSES = {
    "Input string": _EDITED,
    "MAC mismatch": f"{_EDITED}, or use -k if kustomize built it",
    "message authentication failed": (
        "a key was renamed without sops, or two encrypted files were joined; undo that"
    ),
    "sops metadata not found": "its file also holds a plain object; move it to a file of its own",
}


class CannotDecrypt(ProgramFailed):
    """The file may be sound, but what is needed to read it is not here."""


def is_ciphertext(value: object) -> bool:
    return isinstance(value, str) and value.startswith(CIPHERTEXT)


def decrypted(file: SourceFile, revealed: set[str]) -> SourceFile:
    """Adds to `revealed` what was encrypted outside a Secret. It may raise ProgramFailed."""
    data = file.as_utf8
    if not file.has_ciphertext or not _METADATA.search(data):
        return file
    form = "json" if data.lstrip().startswith(b"{") else "yaml"
    # kustomize edits an object, which spoils its checksum. Flux ignores that too.
    plain = replace(file, data=_decrypt(data, form, check=not file.built), decrypted=True)
    for before, after in zip(read_documents(file, []), read_documents(plain, []), strict=False):
        revealed.update(_revealed(before.value, after.value))
    return plain


def decrypt_generated(secret: Json) -> None:
    """Decrypts the SOPS files that a secretGenerator has put into a Secret, as Flux does."""
    for name, value in secret.get("data", {}).items():
        if (data := base64.b64decode(value)).startswith(CIPHERTEXT.encode()):
            raise CannotDecrypt(
                "kustomize has split its encrypted env file into keys, which sops cannot "
                "decrypt; encrypt a whole Secret instead"
            )
        if CIPHERTEXT.encode() in data:
            plain = _decrypt(data, _FORMATS.get(Path(name).suffix, "binary"), check=True)
            secret["data"][name] = base64.b64encode(plain).decode()


def left_encrypted(file: SourceFile, obj: Json) -> FieldPath | None:
    """Finds a value that is still ciphertext, and would reach a machine as that."""
    return next(_ciphertexts(obj, ()), None) if file.has_ciphertext else None


def _ciphertexts(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    if is_ciphertext(value):
        yield path
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _ciphertexts(item, (*path, step))


def _revealed(encrypted: Any, plain: Any) -> Iterator[str]:
    if is_ciphertext(encrypted):
        yield str(plain)
    elif isinstance(encrypted, dict) and isinstance(plain, dict) and plain.get("kind") != "Secret":
        for name in encrypted.keys() & plain.keys() - {"apiVersion", "kind", "metadata"}:
            yield from _revealed(encrypted[name], plain[name])
    elif isinstance(encrypted, list) and isinstance(plain, list):
        # sops keeps a list's comments as items.
        items = (item for item in encrypted if not str(item).endswith(",type:comment]"))
        for pair in zip(items, plain, strict=False):
            yield from _revealed(*pair)


@cache  # a plan reads most files twice, and a key service may be slow
def _decrypt(data: bytes, form: str, *, check: bool) -> bytes:
    if not shutil.which("sops"):
        raise CannotDecrypt("sops is not on the PATH; install it")
    flags = "--input-type", form, "--output-type", form, *(() if check else ("--ignore-mac",))
    try:
        return output_of("sops", "--decrypt", *flags, "/dev/stdin", stdin=data)
    except ProgramFailed as failure:
        if _NO_KEY in str(failure):  # the rest is a page on each key that it tried
            raise CannotDecrypt(
                "sops has no key for it; give it one, as in SOPS_AGE_KEY_FILE"
            ) from None
        for said, cause in _CAUSES.items():
            if said in str(failure):
                raise ProgramFailed(cause) from None
        raise
