"""Asks `why`, and prints the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nodesmith.api.clusterapi import MACHINE
from nodesmith.api.conditions import State
from nodesmith.api.kinds import Json, Key
from nodesmith.cli.causes import cause_lines, lapse_lines
from nodesmith.cli.main import NOT_READY
from nodesmith.cli.options import parse_keys
from nodesmith.cli.output import mark, paint, paragraphs, show, show_data, warn, warn_unseen
from nodesmith.cli.read_only import open_read_only
from nodesmith.cli.target import Target
from nodesmith.explain.archive import ArchiveStore
from nodesmith.explain.causes import RootCause, grouped
from nodesmith.explain.freshness import Freshness
from nodesmith.explain.limited_reader import ForgivingReader
from nodesmith.explain.why import EXPLAINED_KINDS, CauseFinder
from nodesmith.formats.terminal import some


@dataclass(frozen=True)
class Diagnosis:
    """All that `why` has to say, which is also the summary of an archive."""

    causes: list[RootCause]
    freshness: Freshness
    unseen: list[str]
    saw_anything: bool
    caveat: str | None

    @classmethod
    async def of(
        cls, reader: ForgivingReader, namespace: str | None, named: Sequence[Json] = ()
    ) -> Self:
        """Explains the named objects, or else all that are in the namespace."""
        freshness = await Freshness.of(reader.store, reader.install_namespace)
        finder = CauseFinder(reader, freshness)
        faults = [] if named else await finder.everything(namespace)
        for obj in named:
            key = Key.of(obj)
            faults += await (
                finder.about_machine(obj) if key.kind == MACHINE else finder.about(key)
            )
        faults += reader.failures
        freshness, caveat = await freshness.with_agents(reader.store, faults), freshness.caveat
        if not finder.saw_ours:  # CDI and Cluster API speak for their own objects
            freshness, caveat = replace(freshness, stopped=None), None
        return cls(grouped(faults), freshness, reader.unseen, finder.saw_anything, caveat)

    @property
    def faults(self) -> int:
        return sum(not cause.waiting for cause in self.causes) + bool(self.freshness.stopped)

    @property
    def all_hidden(self) -> bool:
        return bool(self.unseen) and not self.saw_anything

    @property
    def ok(self) -> bool:
        return not (self.all_hidden or self.freshness.lapsed or self.faults)

    def text(self, where: str, scope: str | None) -> str:
        """Objects outside `scope` are shown with their namespace."""
        if self.causes or self.freshness.lapsed:
            return paragraphs(lapse_lines(self.freshness), cause_lines(self.causes, scope))
        doubt, where = paint("?", "yellow"), paint(where)
        if self.all_hidden:
            return f"{doubt} found nothing that you may read in {where}"
        if self.unseen:
            return f"{doubt} no fault found in what you may read of {where}"
        if not self.saw_anything:
            return f"nothing to examine in {where}"
        return f"{mark(State.READY)} no fault found in {where}"


def place(namespace: str | None) -> str:
    return f"namespace {namespace}" if namespace else "any namespace"


async def answer_why(target: Target, names: Sequence[str], output: str | None) -> int:
    namespace = target.given_namespace
    # An archive has its own default namespace, so the keys get theirs once it is open.
    unplaced = None if target.all_namespaces else ""
    named = parse_keys(names, unplaced, (*EXPLAINED_KINDS, MACHINE)) if names else []
    async with open_read_only(target) as reader:
        if isinstance(reader.store, ArchiveStore):
            namespace = namespace or reader.store.gathered.namespace
        scope = namespace or reader.home
        keys = [key._replace(namespace=scope or "") for key in named]
        objects = [await reader.existing(key) for key in keys]
        found = await Diagnosis.of(reader, namespace, objects)
    if output:
        causes = [cause.to_json() for cause in found.causes]
        answer = {"ok": found.ok, "causes": causes, "unseen": found.unseen}
        show_data(answer | found.freshness.to_json(), output)
    else:
        show(found.text(some(list(map(str, keys))) or place(namespace), scope))
        if found.caveat and (target.is_cluster or not found.faults):
            warn(found.caveat)
        warn_unseen(found.unseen)
    return 0 if found.ok else NOT_READY
