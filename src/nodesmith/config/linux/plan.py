"""What should be true of one host: its files, its live settings, and what a change sets off."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.precedence import Line, is_read_after, overridden, read_last
from nodesmith.config.linux.syntax import Document, Syntax, edit, load, replaced_keys
from nodesmith.formats.terminal import some

HEADER = "# Written by nodesmith. Change the MachineConfig, not this file.\n"
OWN_ID = -1  # as half of an owner: the user or the group of this process


@dataclass(frozen=True)
class PlannedFile:
    content: bytes = field(repr=False)
    mode: int = 0o644
    owner: tuple[int, int] | None = None  # None: the user and group of this process


@dataclass(frozen=True)
class PlannedLink:
    target: str


Entry = PlannedFile | PlannedLink


class Verb(StrEnum):
    """In the order in which they run."""

    UPDATE_TRUST = "update-trust"
    UPDATE_BOOT = "update-boot"
    DAEMON_RELOAD = "daemon-reload"
    RELOAD = "reload"
    TRY_RESTART = "try-restart"  # only a unit that was running
    RESTART = "restart"
    DRAIN = "drain"  # the rollout's job; on the host it only marks a change as disruptive
    REBOOT = "reboot"


ON_UNITS = (Verb.RELOAD, Verb.TRY_RESTART, Verb.RESTART)  # each covers those before it
DISRUPTIVE = (*ON_UNITS, Verb.DRAIN, Verb.REBOOT)


@dataclass(frozen=True)
class Action:
    verb: Verb
    target: str = ""  # a unit, or the family or boot tool to update

    def __str__(self) -> str:
        return f"{self.verb} {self.target}".strip()


@dataclass(frozen=True)
class PlannedPath:
    """One path, and the actions that follow when it appears, changes or goes."""

    entry: Entry | None  # None: nothing may be there
    actions: tuple[Action, ...] = ()
    # Set when we edit some keys of a file that others write too.
    syntax: Syntax | None = None
    on_write: tuple[Action, ...] = ()  # further actions, which its removal does not need
    withdraws: bool = False  # it takes a distrusted root out of somebody else's file


@dataclass
class HostPlan:
    """What one host should have. The renderers add to it, going by `facts`."""

    facts: HostFacts = field(default_factory=HostFacts, compare=False, repr=False)
    files: dict[str, PlannedPath] = field(default_factory=dict)
    sysctls: dict[str, str] = field(default_factory=dict)
    units: dict[str, bool] = field(default_factory=dict)  # enabled and running, or neither
    modules: dict[str, list[str]] = field(default_factory=dict)  # with their parameters
    arguments: list[str] = field(default_factory=list)  # of the kernel
    anchors: dict[str, str] = field(default_factory=dict)  # each system CA's path, by SHA-256
    distrusted: set[str] = field(default_factory=set)  # the public keys, by SHA-256
    blocks: list[str] = field(default_factory=list)  # the paths that list those roots
    # Why a consumer, such as containerd, will not read what we deliver.
    unread: dict[str, Fault] = field(default_factory=dict)
    # For each copy that `outrank` made, our drop-in and the file that would win over it.
    copies: dict[str, tuple[str, str]] = field(default_factory=dict)
    withheld: Collection[Correction] = field(default=(), compare=False)
    # Those of them that would make a difference here, each with what is wrong until then.
    uncorrected: dict[Correction, str] = field(default_factory=dict)
    warnings: list[Fault] = field(default_factory=list)

    def corrects(self, correction: Correction, what: str) -> bool:
        """Whether to use the corrected rendering. Ask only where it differs on this host."""
        if correction in self.withheld:
            self.uncorrected.setdefault(correction, what)
        return correction not in self.withheld

    def lacks_correction(self, part: str) -> bool:
        return any(correction.part == part for correction in self.uncorrected)

    def outrank(
        self, path: str, rivals: Mapping[Line, str], correction: Correction | None = None
    ) -> None:
        """Makes our drop-in win, by a copy that is read later, or notes the line that it loses to.

        `rivals` is in the order of reading, and gives the setting that each line contests.
        """
        later = [line for line in rivals if is_read_after(line.path, path)]
        if not later:
            return
        fault, copy = overridden(rivals[later[-1]], later[-1]), read_last(path, later[-1].path)
        if copy is None:
            self.unread[path] = fault
        elif correction is None or self.corrects(correction, fault.seen):
            # Once the rival has gone the copy goes too, and that restarts nothing.
            ours = self.files[path]
            on_write = tuple(action for action in ours.actions if action.verb in DISRUPTIVE)
            self.add(copy, ours.entry, *(a for a in ours.actions if a not in on_write))
            self.files[copy] = replace(self.files[copy], on_write=on_write)
            self.copies[copy] = path, later[-1].path

    def add(self, path: str, entry: Entry | None, *actions: Action) -> None:
        """Own the whole of `path`."""
        if path in self.files:
            raise _set_twice(path)
        self.files[path] = PlannedPath(entry, actions)

    def mark_unread(self, consumer: str, seen: str, fix: str) -> None:
        self.unread[consumer] = Fault(Reason.RUNTIME_NOT_READING, seen, fix)

    def write(self, path: str, lines: list[str], *actions: Action, mode: int = 0o644) -> None:
        text = HEADER + "".join(f"{line}\n" for line in lines)
        self.add(path, PlannedFile(text.encode(), mode), *actions)

    def edit(
        self,
        path: str,
        syntax: Syntax,
        wanted: Document,
        *actions: Action,
        mode: int = 0o644,
        on_write: tuple[Action, ...] = (),
    ) -> None:
        """Make a file of the host's, or one from `files`, say `wanted`, if it does not yet."""
        base = self.facts.tree.content(path)
        content = edit(syntax, base or b"", wanted)
        if content == (base or b""):
            return
        if self.facts.tree.link_target(path):  # the file that replaces it copies its target
            mode &= self.facts.mode_for_copy(path)
        if (given := self.files.get(path)) and given.entry is None:
            raise _set_twice(path)
        if given and isinstance(given.entry, PlannedFile):
            is_the_users = given.entry.content == base  # and not what a renderer has planned
            if is_the_users and (lost := replaced_keys(load(syntax, given.entry.content), wanted)):
                seen = f"another field replaces what files[{path}] gives for {some(lost)}"
                self.warnings.append(Fault(Reason.OVERRIDDEN, seen, "set it in only one place"))
            entry = replace(given.entry, content=content, mode=given.entry.mode & (mode | 0o111))
            self.files[path] = PlannedPath(entry, given.actions + actions, on_write=on_write)
            return
        # kubeadm or an installer may come after us to a daemon's config, but to nothing else.
        ours_alone = base is None and syntax in (Syntax.LINES, Syntax.HOSTS)
        shared = None if ours_alone else syntax
        self.files[path] = PlannedPath(PlannedFile(content, mode), actions, shared, on_write)


def _set_twice(path: str) -> ConfigError:
    seen = f"{path} is set both under files and by another field"
    return ConfigError(seen, "remove it from files")


def least(actions: set[Action]) -> list[Action]:
    """Order actions, and drop each that a stronger one on the same unit covers."""

    def covered(action: Action) -> bool:
        stronger = ON_UNITS[ON_UNITS.index(action.verb) + 1 :] if action.verb in ON_UNITS else ()
        return any(Action(verb, action.target) in actions for verb in stronger)

    def order(action: Action) -> tuple[int, bool, str]:
        verb = Verb.RESTART if action.verb is Verb.TRY_RESTART else action.verb
        # The kubelet exits when its runtime is away, so it goes last.
        return list(Verb).index(verb), action.target == "kubelet.service", action.target

    return sorted((action for action in actions if not covered(action)), key=order)
