"""Builds each command that a message tells its reader to run, so that it can be pasted.

A command inherits the flags that choose a store from the code that is running: a controller's are
those that work for anyone, and the command line's are its user's own. Status keeps each command as
data beside the text, so the command line can spell it again for its user.
"""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, Self

from nodesmith.api.kinds import INSTALL_NAMESPACE, Json, Key

_CLUSTER_TOOLS = ("kubectl", "virtctl", "flux")  # they share --context and --kubeconfig
_WITHOUT_A_STORE = ("agent", "check", "manifests")


class StoreFlags(NamedTuple):
    """The flags that choose one store."""

    nodesmith: tuple[str, ...] = ()
    kubectl: tuple[str, ...] = ()
    is_cluster: bool | None = None  # None for an archive, which few commands can read

    @classmethod
    def local(cls, state: Path) -> Self:
        return cls(("--state", str(state.absolute())), is_cluster=False)

    def taken_by(self, words: tuple[str, ...]) -> tuple[str, ...]:
        if words[0] == "nodesmith" and words[1] not in _WITHOUT_A_STORE:
            return self.nodesmith
        return self.kubectl if words[0] in _CLUSTER_TOOLS else ()


CURRENT_CONTEXT = StoreFlags(("--cluster",), is_cluster=True)
_NO_STORE = StoreFlags()
_FLAGS = ContextVar("store flags", default=_NO_STORE)


@contextmanager
def hints_for(flags: StoreFlags) -> Iterator[None]:
    """Gives these flags to the hints that the block, and its tasks and threads, build or read."""
    token = _FLAGS.set(flags)
    try:
        yield
    finally:
        _FLAGS.reset(token)


class ShellCommand(NamedTuple):
    words: tuple[str, ...]
    target: tuple[str, ...]

    @classmethod
    def of(cls, *words: str | Key) -> Self:
        """Spells an object as KIND/NAME with its -n, and adds the flags of the present store."""
        spelled: list[str] = []
        for word in words:
            spelled.append(str(word))
            if isinstance(word, Key) and word.namespace:
                spelled += ["-n", word.namespace]
        return cls(tuple(spelled), _FLAGS.get().taken_by(tuple(spelled)))

    def __str__(self) -> str:
        return shlex.join((*self.words, *self.target))

    def to_json(self) -> Json:
        return {"words": list(self.words), "target": list(self.target)}


class Hint(str):
    """Text that knows the commands in it. Any text that is made from it is plain again."""

    commands: tuple[ShellCommand, ...] = ()


def hint(sentence: str, *words: str | Key) -> str:
    """Puts a command where the sentence has `{}`."""
    command = ShellCommand.of(*words)
    return holding(sentence.replace("{}", f"`{command}`"), [command])


def see_why(key: Key) -> str:
    return hint("see {}", "nodesmith", "why", key)


def install_hint(namespace: str = INSTALL_NAMESPACE, *, only_crds: bool = False) -> str:
    placed = () if namespace == INSTALL_NAMESPACE else ("-n", namespace)
    source = ShellCommand.of("nodesmith", "manifests", *(("--crds",) if only_crds else placed))
    sink = ShellCommand.of("kubectl", "apply", "--server-side", "-f", "-")
    # No registry has the default image, so without one of the user's no pod would start.
    image = "" if only_crds else ", giving manifests your --image"
    return f"install it with `{source} | {sink}`{image}"


def commands_in(text: str) -> tuple[ShellCommand, ...]:
    return text.commands if isinstance(text, Hint) else ()


def holding(text: str, commands: Iterable[ShellCommand]) -> str:
    """Marks text with those of the commands that it holds."""
    held = tuple(command for command in commands if f"`{command}`" in text)
    if not held:
        return text
    marked = Hint(text)
    marked.commands = held
    return marked


def joined(*parts: str) -> str:
    """Joins the parts of a fix, and keeps their commands."""
    return holding("; ".join(parts), [one for part in parts for one in commands_in(part)])


def without_commands(text: str) -> str:
    """What a hint says for any object."""
    for command in commands_in(text):
        text = text.replace(f"`{command}`", "")
    return text


def read_hint(text: str, stored: Iterable[Json]) -> str:
    """Spells the commands of stored text with the present flags, if they are for such a store."""
    commands = []
    for entry in stored:
        before = command = ShellCommand(tuple(entry["words"]), tuple(entry.get("target", ())))
        # A node's own store also holds what its agent says to the users of the cluster.
        if _FLAGS.get().is_cluster is ("--state" not in before.target):
            command = ShellCommand.of(*before.words)
            text = text.replace(f"`{before}`", f"`{command}`")
        commands.append(command)
    return holding(text, commands)
