"""Finds the files that `-f` names, and the objects in them."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nodesmith.api.agents import HOST_STATE
from nodesmith.formats import yaml
from nodesmith.formats.files import read_limited
from nodesmith.formats.text import TextError, decode_text
from nodesmith.manifests.problems import MAX_PROBLEMS, ManifestError, ObjectLocation, Problem

STDIN = "-"
CIPHERTEXT = "ENC[AES256_GCM,"  # how each value that sops encrypted starts
_MANIFEST_NAME = re.compile(
    r"(?![.#~]|kustomization\.ya?ml$|.*\.schema\.json$).*\.(ya?ml|json)", re.IGNORECASE | re.DOTALL
)
_DOCUMENT_START = re.compile(r"---(\s|$)")
_MAX_SYNTAX_ERRORS = 10


@dataclass(frozen=True)
class SourceFile:
    name: str  # as the user would write it
    path: Path | None  # None for standard input or a pipe
    data: bytes
    named: bool = True  # otherwise it was found in a directory
    through: str = STDIN  # the path that was given to -f or -k
    built: bool = False  # by kustomize, so its lines are not the user's
    decrypted: bool = False  # by sops, which writes each number anew
    escaped: frozenset[str] = frozenset()  # placeholders that are meant as text

    @cached_property
    def directory(self) -> Path:
        """What the paths inside are relative to."""
        return self.path.parent.resolve() if self.path else Path.cwd()

    @cached_property
    def as_utf8(self) -> bytes:
        """Its text, for searching. What is not text is left for the YAML reader to report."""
        try:
            text = decode_text(self.data).encode()
        except TextError:
            return self.data
        return self.data if text == self.data else text  # so that most files are held only once

    @cached_property
    def has_placeholders(self) -> bool:
        """Each of its objects asks, so the file is searched only once."""
        return b"${" in self.as_utf8

    @cached_property
    def has_ciphertext(self) -> bool:
        return CIPHERTEXT.encode() in self.as_utf8


def read_files(
    paths: Iterable[str | Path],
    problems: list[Problem],
    *,
    recursive: bool = False,
    warn: Callable[[str], None] = lambda _: None,
) -> Iterator[SourceFile]:
    """Reads each file once, however often it is named."""
    seen, named = set(), dict.fromkeys(map(str, paths))
    links: list[str] = []
    found = ((path, name) for path in named for name in _expand(path, recursive, problems, links))
    for path, name in found:
        try:
            identity = name if name == STDIN else os.path.realpath(name)
            if identity not in seen:
                seen.add(identity)
                yield replace(_read(name), named=name in named, through=path)
        except ValueError as error:
            problems.append(Problem(name, None, str(error)))
    for link in links:
        if not any(Path(link).resolve().is_relative_to(os.path.realpath(path)) for path in named):
            warn(str(Problem(link, None, "is a link, and is not followed; give it its own -f")))


def _read(name: str) -> SourceFile:
    if name == STDIN:
        return SourceFile("<stdin>", None, sys.stdin.buffer.read(yaml.MAX_SIZE + 1))
    if "://" in name:
        raise ValueError("is a URL; download the file, or pipe it to `-f -`")
    path = Path(name)
    data = read_limited(path, yaml.MAX_SIZE)
    return SourceFile(name, path if path.is_file() else None, data)


def _expand(name: str, recursive: bool, problems: list[Problem], links: list[str]) -> list[str]:
    """Lists a path's manifests. It adds the links to directories that it passes to `links`."""

    def unreadable(error: OSError) -> None:
        problems.append(Problem(error.filename, None, f"cannot be listed: {error.strerror}"))

    if name == STDIN or not os.path.isdir(name):  # noqa: PTH112 (Path("") would mean ".")
        return [name]
    found = []
    for directory, subdirectories, files in os.walk(name, onerror=unreadable):
        subdirectories[:] = sorted(
            d for d in subdirectories if recursive and _is_read(directory, d)
        )
        links += (str(sub) for d in subdirectories if (sub := Path(directory, d)).is_symlink())
        found += [str(Path(directory, f)) for f in sorted(files) if _MANIFEST_NAME.fullmatch(f)]
    if not found:
        hint = "" if recursive else "; subdirectories are read only with --recursive"
        problems.append(Problem(name, None, f"holds no .yaml, .yml or .json file{hint}"))
    return found


def holds_no_manifest(name: str) -> bool:
    """Whether it is a directory with none at any depth, or missing, as Git drops an empty one."""
    problems: list[Problem] = []
    is_empty = not _expand(name, True, problems, []) and len(problems) == 1  # and could be listed
    return is_empty or not os.path.lexists(name)


def _is_read(parent: str, name: str) -> bool:
    """A directory host's root holds what nodesmith wrote, and no manifests of the user's."""
    return name[0] != "." and not os.path.isdir(f"{parent}/{name}{HOST_STATE}")  # noqa: PTH112 (never raises)


def split_documents(data: bytes) -> list[bytes]:
    """Cuts YAML before each `---`, so that the parts add up to the whole."""
    return re.split(rb"(?m)^(?=---(?:\s|$))", data, maxsplit=yaml.MAX_DOCUMENTS)


def read_documents(
    file: SourceFile, problems: list[Problem], on_large: yaml.OnLarge = lambda _head, _line: None
) -> Iterator[yaml.Document]:
    """Parses a file. After a syntax error it goes on at the next `---`, to report them all."""

    def report(error: yaml.YamlError) -> None:
        problems.append(Problem(file.name, error.line, error.problem))
        stop_if_too_many(problems)

    rest: bytes | str | None = file.data
    for _ in range(_MAX_SYNTAX_ERRORS):
        if rest is None:
            return
        try:
            yield from yaml.read_documents(rest, file.name, on_duplicate=report, on_large=on_large)
        except yaml.YamlError as error:
            report(error)
            rest = (
                _after(file.data, error.line) if isinstance(error, yaml.YamlSyntaxError) else None
            )
        else:
            return


def _after(data: bytes, line: int) -> str | None:
    try:
        lines = decode_text(data).split("\n")
    except TextError:
        return None
    later = (index for index in range(line, len(lines)) if _DOCUMENT_START.match(lines[index]))
    start = next(later, None)
    return None if start is None else "\n" * start + "\n".join(lines[start:])


def objects_in(value: Any, origin: ObjectLocation) -> Iterator[tuple[Any, ObjectLocation]]:
    """A document's one object, or the items of a List or of a JSON array."""
    if isinstance(value, list) and not origin.prefix:
        items, prefix = value, origin.prefix
    elif isinstance(value, dict) and _is_list(value):
        items, prefix = value["items"] or [], (*origin.prefix, "items")
        # In its lists of built-in kinds, the API server leaves the kind out of each item.
        if kind := str(value.get("kind", "")).removesuffix("List"):
            for item in items:
                if isinstance(item, dict) and "kind" not in item:
                    item.update(apiVersion=value.get("apiVersion"), kind=kind)
    else:
        yield value, origin
        return
    for index, item in enumerate(items):
        yield from objects_in(item, replace(origin, prefix=(*prefix, index)))


def _is_list(value: dict[str, Any]) -> bool:
    has_items = "items" in value and isinstance(value["items"], list | None)
    return has_items and str(value.get("kind", "List")).endswith("List")


def stop_if_too_many(problems: list[Problem]) -> None:
    if len(problems) > MAX_PROBLEMS:
        last = Problem(problems[-1].source, None, f"stopped after {MAX_PROBLEMS} problems")
        raise ManifestError([*problems[:MAX_PROBLEMS], last])
