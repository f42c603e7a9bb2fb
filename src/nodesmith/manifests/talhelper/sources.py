"""A talhelper project's files, with its variables, templates and ciphertext withheld."""

import re
from bisect import bisect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodesmith.config.talos.documents import DIRECTIVE, HEADER
from nodesmith.formats import yaml
from nodesmith.manifests.problems import Problem
from nodesmith.manifests.sops import is_ciphertext
from nodesmith.manifests.talosimport.project import STAYS, Project, read_text, refuse

# In the order that talhelper loads them. A later value wins.
_ENV_FILES = ("talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml")
_ENTRY = re.compile(
    r"""^ *(?:export +)?([A-Za-z_][\w.]*) *[:=][ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))""", re.M
)
_VARIABLE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{(\w+)(?:(:?[-=+])([^{}\n]*))?\}", re.ASCII)
_ACTION = re.compile(r"\{\{(?:[^{}]|\{(?!\{)|\}(?!\}))*+\}\}")
_LOGIC = re.compile(r"\{\{-?\s*(?:(?:if|else|end|range|with|define|block)\b|/\*|\$\w+\s*:?=)")
_CIPHERTEXT = re.compile(r"ENC\[AES256_GCM,[^\]\[\n]*\]")
_SOPS_SECTION = re.compile(r"^sops:\n(?:[ \t].*\n?)*", re.MULTILINE)
_ENCRYPTED_KIND = re.compile(r"^(?:kind|apiVersion): ENC\[", re.MULTILINE)
_BARE_PATH = re.compile(r"[^@\[{ \n][^ \n]*")
_PLAIN_LINE = re.compile(r"\w[^\s#]*(?: [^\s#]+)*(?<!:)\n")

_TO_MANAGE = "to manage it, put it in a patch that comes from a Secret"
_ENCRYPTED = f"is encrypted, {STAYS}; {_TO_MANAGE}"
_TEMPLATE = f"depends on a Go template, {STAYS}; to manage it, write its result in a layer"


class Sources:
    def __init__(self, project: Project, directory: Path, public: Mapping[str, str]) -> None:
        self._project, self._withheld = project, project.withheld
        self._directory = directory
        self._public = public
        self._env = {
            found[1]: _value_of(found)
            for name in _ENV_FILES
            if (directory / name).exists()
            for found in _ENTRY.finditer(_SOPS_SECTION.sub("", read_text(directory / name)))
        }
        self._patches: dict[tuple[str, bool], tuple[str, Problem]] = {}

    def with_variables(self, text: str, source: str) -> str:
        """Does what talhelper's envsubst does, but prints only the values that the user gave."""
        where = _places(text, Problem(source, None, ""))

        def filled(found: re.Match[str]) -> str:
            name, operator, other = found[1] or found[2], found[3] or "", found[4]
            if not name:
                return "$"
            value = self._public.get(name, self._env.get(name))
            is_set = bool(value) or (value is not None and ":" not in operator)
            if operator and is_set == operator.endswith("+"):
                return other
            if operator.endswith("+"):
                return ""
            self._project.count(len(value or ""))
            if name in self._public:
                return self._public[name]
            # These are no secrets, and decide whether a field or a whole document is there.
            if value in ("", "true", "false"):
                return value
            quoted = found.string[found.start() - 1 : found.start()] in ("'", '"')
            if why := _why_unknown(value, quoted):
                message = f"${{{name}}} {why}, {STAYS}; if it is no secret, give --var {name}=VALUE"
                return self._withheld.unknown(f"${{{name}}}", where(found, message))
            return self._withheld.secret(f"${{{name}}}", value or "", quoted=quoted)

        return _VARIABLE.sub(filled, text)

    def label(self, value: str, origin: Problem) -> str:
        """The value of a node's label or annotation, which may be a template."""
        why = replace(origin, message=_TEMPLATE)
        return self._withheld.unknown("{{...}}", why) if "{{" in value else value

    def _without_templates(self, text: str, origin: Problem) -> str:
        """Withholds what each action gives. With logic in a patch, that is every value."""
        where = _places(text, origin)
        if not (logic := _LOGIC.search(text)):
            return _ACTION.sub(
                lambda found: self._withheld.unknown("{{...}}", where(found, _TEMPLATE)), text
            )
        token = self._withheld.unknown("{{...}}", where(logic, _TEMPLATE))
        text = _ACTION.sub(lambda found: "" if _LOGIC.match(found[0]) else token, text)
        try:
            bodies = [body for body in yaml.load_all(text, "") if isinstance(body, dict)]
        except yaml.YamlError:
            bodies = []
        if not bodies:
            refuse(where(logic, "this Go template cannot be imported; write its result instead"))
        return yaml.dump_all(
            _filled_with(token, body) | {key: body[key] for key in HEADER if key in body}
            for body in bodies
            if body.keys() - HEADER
        )

    def patch(self, entry: str, origin: Problem, *, variables: bool) -> tuple[str, Problem]:
        """The text of a patch that is inline or in a file, and where that is."""
        if _BARE_PATH.fullmatch(entry):  # Talos reads this one itself, and fills nothing in
            path, text = self._read(f"@{entry}", origin)
            return text, Problem(str(path), None, "")
        if not entry.startswith("@"):
            return self._without_templates(entry, origin), origin
        if (key := (entry, variables)) not in self._patches:
            path, text = self._read(entry, origin)
            file = Problem(str(path), None, "")
            text = self._without_templates(self._without_ciphertext(text, file), file)
            self._patches[key] = self.with_variables(text, file.source) if variables else text, file
        return self._patches[key]

    def content(self, entry: str, origin: Problem, *, variables: bool) -> str:
        """The content of a file or manifest that is inline or `@FILE`."""
        if not entry.startswith("@"):
            return entry
        path, text = self._read(entry, origin)
        self._project.count(len(text))
        if _CIPHERTEXT.search(text):
            why = _ENCRYPTED
        elif not variables:
            return text
        elif _PLAIN_LINE.fullmatch(text) and ": " not in text:
            return self.with_variables(text, str(path))
        else:
            why = f"was reformatted by talhelper, {STAYS}; to manage it, put it in a layer"
        return self._withheld.unknown(entry, Problem(str(path), None, why))

    def _read(self, entry: str, origin: Problem) -> tuple[Path, str]:
        path = self._directory / entry[1:].strip()
        if self._withheld.is_in(entry):
            fix = "give its value with --var NAME=VALUE"
            refuse(replace(origin, message=f"this path holds a variable; {fix}"))
        if not path.is_file():
            refuse(replace(origin, message=f"{path} is not a file; correct the path"))
        return path, read_text(path)

    def _without_ciphertext(self, text: str, file: Problem) -> str:
        if not _CIPHERTEXT.search(text):
            return text
        documents = []
        for document in re.split(r"(?m)^(?=---\s)", text):
            if _ENCRYPTED_KIND.search(document):
                self._project.not_carried.append(replace(file, message=_ENCRYPTED))
                document = "\n" * document.count("\n")
            documents.append(_SOPS_SECTION.sub(lambda found: "\n" * found[0].count("\n"), document))
        text = "".join(documents)
        where = _places(text, file)
        return _CIPHERTEXT.sub(
            lambda found: (
                "delete"
                if text.endswith("$patch: ", 0, found.start())
                else self._withheld.unknown("ENC[...]", where(found, _ENCRYPTED))
            ),
            text,
        )


def _filled_with(token: str, value: Any) -> Any:
    if isinstance(value, dict):
        is_deletion = any(key.endswith(DIRECTIVE) for key in value)
        return value if is_deletion else {k: _filled_with(token, v) for k, v in value.items()}
    return value if value is None else [token] if isinstance(value, list) else token


def _value_of(entry: re.Match[str]) -> str:
    """talhelper reads its env files as dotenv, and not as YAML."""
    if entry[2] is not None:
        return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], entry[2])
    return entry[3] if entry[3] is not None else re.split(r"\s#", entry[4])[0].strip()


def _why_unknown(value: str | None, quoted: bool) -> str:
    if value is None:
        return "is in no talenv file"
    if is_ciphertext(value):
        return "is encrypted"
    if re.search(r"[\n$\\]", value) or (not quoted and re.search(r"^[\[{|>&*!]|: | #", value)):
        return "holds more than one plain value"
    return ""


def _places(text: str, origin: Problem) -> Callable[[re.Match[str], str], Problem]:
    """Makes problems at the line of a match, or at the origin's own if the text is a field."""
    ends = [found.start() for found in re.finditer("\n", text)]
    return lambda found, message: replace(
        origin, line=origin.line or bisect(ends, found.start()) + 1, message=message
    )
