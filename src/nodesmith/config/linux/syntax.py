"""Files that we share with other writers, read and edited key by key.

kubeadm rewrites the kubelet's config, GPU installers edit containerd's, and DHCP clients write
resolv.conf. Their edits to keys that we do not set are theirs to keep.
"""

import json
import re
import tomllib
from collections.abc import MutableMapping
from enum import StrEnum
from functools import lru_cache
from typing import Any

import tomlkit

from nodesmith.formats import yaml
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.formats.text import decode_text

Document = dict[str, Any]

_HEADER = ("apiVersion", "kind", "version")  # whoever wrote these, the rest needs them
_PEM_BLOCK = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Syntax(StrEnum):
    TOML = "toml"
    HOSTS = "hosts"  # containerd's hosts.toml, where the order of tables counts
    YAML = "yaml"
    JSON = "json"
    LINES = "lines"  # "keyword arguments", as in resolv.conf and chrony.conf
    PEM = "pem"  # each certificate's block is a key
    SELECTION = "selection"  # Debian's ca-certificates.conf: file names, and `!` to leave one out


def load(syntax: Syntax, content: bytes) -> Document:
    """Parses a file. Raises ValueError when it is not a mapping in this syntax."""
    document: Document = json.loads(_as_json(syntax, content))
    return document


@lru_cache(maxsize=32)  # an idle agent reads the same few files at every check
def _as_json(syntax: Syntax, content: bytes) -> str:
    text = _text(syntax, content)
    value: Any
    match syntax:
        case Syntax.PEM:
            value = dict.fromkeys(_PEM_BLOCK.findall(text), True)
        case Syntax.SELECTION:
            lines = [line for line in text.split("\n") if line and line[0] != "#"]
            value = {line[1:]: False for line in lines if line[0] == "!"}
            value |= {line: True for line in lines if line[0] != "!"}
        case Syntax.TOML | Syntax.HOSTS:
            value = tomllib.loads(text)
        case Syntax.YAML:
            found = list(yaml.read_documents(text, "the file"))
            value = _with_logins_as_typed(found[0], found[0].value, ()) if found else {}
        case Syntax.JSON:
            value = json.loads(text) if text.strip() else {}
        case Syntax.LINES:
            value = {}
            for line in text.splitlines():
                if keyword := _keyword(line):
                    value.setdefault(keyword, []).append(" ".join(line.split()[1:]))
    if not isinstance(value, dict):
        raise ValueError("its top level is not a mapping")
    return json.dumps(value, default=str)


def _with_logins_as_typed(document: yaml.Document, value: Any, path: tuple[str, ...]) -> Any:
    """To k3s, the password 012345 is no number."""
    if isinstance(value, dict):
        return {k: _with_logins_as_typed(document, v, (*path, k)) for k, v in value.items()}
    is_login = isinstance(value, int | float) and not {"auth", "auths"}.isdisjoint(path)
    return document.text_at(path) if is_login else value


def _text(syntax: Syntax, content: bytes) -> str:
    """Tools read certificate files as bytes, so whatever is in their comments must pass."""
    as_bytes = syntax in (Syntax.PEM, Syntax.SELECTION)
    return content.decode(errors="surrogateescape") if as_bytes else decode_text(content)


def edit(syntax: Syntax, content: bytes, wanted: Document) -> bytes:
    """Make `content` say `wanted`. TOML and line files keep their comments and layout."""
    return _edit(syntax, content, json.dumps(wanted))


@lru_cache(maxsize=32)
def _edit(syntax: Syntax, content: bytes, wanted_json: str) -> bytes:
    present, wanted = load(syntax, content), json.loads(wanted_json)
    if _equal(syntax, present, wanted):
        return content
    match syntax:
        case Syntax.TOML:
            document = tomlkit.parse(decode_text(content))
            _edit_table(document, present, wanted)
            text = tomlkit.dumps(document)
            if not _says(text, wanted):  # tomlkit misplaces keys among scattered tables
                text = tomlkit.dumps(wanted)
        case Syntax.HOSTS:
            text = tomlkit.dumps(wanted)
        case Syntax.YAML:
            text = yaml.dump(wanted)
        case Syntax.JSON:
            text = json.dumps(wanted, indent=2) + "\n"
        case Syntax.LINES:
            text = _edit_lines(decode_text(content), present, wanted)
        case Syntax.PEM:
            text = _edit_blocks(_text(syntax, content), present, wanted)
        case Syntax.SELECTION:
            text = _edit_selection(_text(syntax, content), present, wanted)
    return text.encode(errors="surrogateescape")


def same(syntax: Syntax, first: bytes, second: bytes) -> bool:
    try:
        return _equal(syntax, load(syntax, first), load(syntax, second))
    except ValueError:
        return False


def replaced_keys(present: Document, wanted: Document) -> list[str]:
    """Finds the top-level keys under which `wanted` does more than add to `present`."""

    def is_kept(old: Any, new: Any) -> bool:
        if isinstance(old, dict) and isinstance(new, dict):
            return not replaced_keys(old, new)
        if isinstance(new, list):
            return all(item in new for item in (old if isinstance(old, list) else [old]))
        return bool(old == new)

    return [key for key, value in present.items() if not is_kept(value, wanted.get(key))]


def without_our_edits(syntax: Syntax, original: bytes, written: bytes, found: bytes) -> bytes:
    """What `found` would be had we never turned `original` into `written`."""
    try:
        before, ours, now = (load(syntax, content) for content in (original, written, found))
    except ValueError:
        return original
    theirs = _revert(before, ours, now)
    if theirs == before and _comments(syntax, found) <= _comments(syntax, written):
        return original
    if not before and merge_patch(now, ours) != now:
        return found  # we were first, and its real owner has now written it afresh
    return edit(syntax, found, {key: now[key] for key in _HEADER if key in now} | theirs)


def _comments(syntax: Syntax, content: bytes) -> set[bytes]:
    """Only those that `edit` would keep."""
    return set(re.findall(rb"#.*", content) if syntax in (Syntax.TOML, Syntax.LINES) else ())


def _revert(before: Document, ours: Document, now: Document) -> Document:
    theirs = dict(now)
    for key in {**before, **ours}:
        if key in before and key in ours and before[key] == ours[key]:  # a null is a value too
            continue
        tables = before.get(key, {}), ours.get(key), now.get(key)
        if all(isinstance(table, dict) for table in tables):
            theirs[key] = _revert(before.get(key, {}), ours[key], now[key])
            if not theirs[key] and key not in before:
                del theirs[key]
        elif key in before:
            theirs[key] = before[key]
        else:
            theirs.pop(key, None)
    return theirs


def _equal(syntax: Syntax, one: Document, other: Document) -> bool:
    hosts = one.get("host") if syntax is Syntax.HOSTS else None
    return one == other and (not isinstance(hosts, dict) or list(hosts) == list(other["host"]))


def _says(text: str, wanted: Document) -> bool:
    try:
        return load(Syntax.TOML, text.encode()) == wanted
    except ValueError:
        return False


def _edit_table(table: MutableMapping[str, Any], present: Document, wanted: Document) -> None:
    for key in present.keys() - wanted.keys():
        del table[key]
    for key, value in wanted.items():
        if present.get(key) == value:
            continue
        if isinstance(value, dict) and isinstance(present.get(key), dict):
            _edit_table(table[key], present[key], value)
        else:
            table[key] = value


def _edit_lines(text: str, present: Document, wanted: Document) -> str:
    changed = [key for key in {**wanted, **present} if present.get(key) != wanted.get(key)]
    # A crash can leave a file full of zero bytes, after which no resolver would read our lines.
    kept = [
        line for line in text.splitlines() if _keyword(line) not in changed and "\0" not in line
    ]
    added = [f"{key} {value}".strip() for key in changed for value in wanted.get(key, ())]
    return "".join(f"{line}\n" for line in kept + added)


def _edit_blocks(text: str, present: Document, wanted: Document) -> str:
    line = rf"({_PEM_BLOCK.pattern})(\r?\n)?"
    text = re.sub(line, lambda found: found[0] if found[1] in wanted else "", text)
    return _appended(text, [block for block in wanted if block not in present])


def _edit_selection(text: str, present: Document, wanted: Document) -> str:
    changed = {name: on for name, on in wanted.items() if present.get(name) != on}
    spelled = {name: name if on else f"!{name}" for name, on in changed.items()}
    lines = [spelled.get(line.removeprefix("!"), line) for line in text.split("\n")]
    return _appended("\n".join(lines), [spelled[name] for name in spelled if name not in present])


def _appended(text: str, lines: list[str]) -> str:
    unfinished = lines and text and not text.endswith("\n")
    return text + ("\n" if unfinished else "") + "".join(f"{line}\n" for line in lines)


def _keyword(line: str) -> str:
    words = line.split()
    return words[0] if words and words[0][0] not in "#;!%" and "\0" not in line else ""
