"""Another tool's project, as its machines and what the tool gave each of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from nodesmith.api.kinds import Json
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos.documents import MAX_TEXT_SIZE, Config, Place
from nodesmith.config.talos.merge import Patch, apply_patches, deletions_of, parse_patch
from nodesmith.formats import yaml
from nodesmith.formats.files import read_limited
from nodesmith.formats.text import TextError, decode_text
from nodesmith.manifests.problems import ManifestError, ObjectLocation, Problem
from nodesmith.manifests.talosimport.withheld import Withheld

MAX_MACHINES = 1000
MAX_MERGED_SIZE = 16 * 2**20  # of all patches, counted once for each machine that gets them

_LEAST_SIZE = 64  # even an empty patch takes time to merge

STAYS = "so the machines keep what they have"
_ALREADY_DELETED = "needs no layer, since the machines' config already lacks it"


@dataclass(frozen=True)
class ProjectMachine:
    name: str
    address: str
    control_plane: bool
    config: Config  # only what the project sets; each list is whole
    minors: range  # the versions of Talos that it may run
    versions: Json  # as a pool's spec.hosts.talos spells them
    source: Problem  # where it is declared


@dataclass
class Project:
    source: str
    talosconfig: Path
    cluster: str = ""
    machines: list[ProjectMachine] = field(default_factory=list)
    withheld: Withheld = field(default_factory=Withheld)
    secrets: set[str] = field(default_factory=set)  # values that are secret wherever they are
    not_carried: list[Problem] = field(default_factory=list)
    _merged_size: int = 0

    def add(self, machine: ProjectMachine, addresses: list[str]) -> None:
        """Adds a machine for each address. Several that share a config are numbered."""
        self.check_machines(len(self.machines) + len(addresses))
        if len(addresses) > 1:
            self.count((len(addresses) - 1) * size_of(machine.config))
        for number, address in enumerate(addresses, 1):
            name = f"{machine.name}-{number}" if len(addresses) > 1 else machine.name
            self.machines.append(replace(machine, name=name, address=address))

    def check_machines(self, number: int) -> None:
        if number > MAX_MACHINES:
            limit = f"has more than the limit of {MAX_MACHINES:,} machines; import it in parts"
            refuse(Problem(self.source, None, limit))

    def count(self, size: int) -> None:
        """Notes that this much text is about to be merged."""
        self._merged_size += size
        self.check_size(self._merged_size)

    def check_size(self, size: int) -> None:
        if size > MAX_MERGED_SIZE:
            limit = f"the limit of {MAX_MERGED_SIZE >> 20} MiB; import fewer machines at once"
            refuse(Problem(self.source, None, f"its machines' configs add up to more than {limit}"))

    def parse(self, text: str, where: Problem) -> Patch:
        """Reads a patch. `where` names a file, or the field of one that holds the patch."""
        try:
            patch = parse_patch(text, "the patch" if where.field else where.source)
        except ConfigError as error:
            self._refuse(error, where)
        self.count(max(len(text), size_of(patch.documents), _LEAST_SIZE))
        return patch

    def merge(self, config: Config, patch: Patch, where: Problem, minor: int) -> Config:
        try:
            merged = apply_patches(config, [patch], minor, partial=True)
        except ConfigError as error:
            self._refuse(error, where)
        deleted = (deletion.place for deletion in deletions_of([patch]))
        self.leave((p for p in deleted if p.read(config) is None), where, _ALREADY_DELETED)
        return merged

    def leave(self, places: Iterable[Place], where: Problem, why: str) -> None:
        self.not_carried += (replace(where, field=str(place), message=why) for place in places)

    def _refuse(self, error: ConfigError, where: Problem) -> NoReturn:
        message = self.withheld.labelled(f"{error.seen}; {error.fix}")
        if not where.field:
            line, _, rest = message.removeprefix(f"{where.source}:").partition(" ")
            where = replace(where, line=int(line[:-1]) if line[:-1].isdigit() else None)
            message = rest if where.line or not line else message
        refuse(replace(where, message=message))


def size_of(value: object) -> int:
    """At most the length of a value as YAML, were its aliases written out."""
    return len(repr(value)) // 2


def refuse(*problems: Problem) -> NoReturn:
    raise ManifestError(problems) from None


def read_text(path: Path) -> str:
    try:
        return decode_text(read_limited(path, MAX_TEXT_SIZE))
    except TextError as error:
        refuse(Problem(str(path), error.line, f"{error.problem}; {error.fix}"))
    except ValueError as error:
        refuse(Problem(str(path), None, str(error)))


def read_yaml(text: str, source: str) -> list[yaml.Document]:
    try:
        return list(yaml.read_documents(text, source))
    except yaml.YamlError as error:
        refuse(Problem(source, error.line, error.problem))


def read_mapping(text: str, source: str) -> tuple[Json, ObjectLocation]:
    """A file's first document, which is all that either tool reads of its settings."""
    documents = read_yaml(text, source)
    if not documents or not isinstance(documents[0].value, dict):
        refuse(Problem(source, None, "holds no settings; expected `key: value` lines"))
    return documents[0].value, ObjectLocation(documents[0])
