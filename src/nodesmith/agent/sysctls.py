"""The running kernel's settings."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from nodesmith.agent.ledger import ManagedSetting
from nodesmith.agent.root import Root
from nodesmith.api.kernel import is_pattern
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.sysctls import covers, proc_name, swap_separators
from nodesmith.formats.kernel_values import is_kept


def read_sysctl(root: Root, name: str) -> str:
    """The live value, which is empty where the kernel has no such setting."""
    with suppress(OSError):  # a write-only one, or a directory of settings
        return " ".join((root.content(_path(name)) or b"").decode(errors="replace").split())
    return ""


def matches(root: Root, pattern: str) -> list[str]:
    """The settings that this kernel has now, of those that a pattern names."""
    paths = ["/proc/sys"]
    for part in proc_name(pattern).split("/"):
        paths = [
            f"{path}/{n}" for path in paths for n in root.names(path) or () if fnmatchcase(n, part)
        ]
    return [swap_separators(path.removeprefix("/proc/sys/")) for path in paths]


def expanded(
    root: Root, sysctls: Mapping[str, str], known: Collection[str], *, afresh: bool
) -> dict[str, str]:
    """Puts the keys that each pattern matches in its place.

    Unless `afresh`, those are the ones that it matched before. Interfaces come with every pod,
    and what a network plugin sets on them is no drift.
    """
    values: dict[str, str] = {}
    for pattern in sorted(filter(is_pattern, sysctls)):
        names = [] if afresh else [n for n in known if covers(pattern, n) and has_sysctl(root, n)]
        values |= dict.fromkeys(names or matches(root, pattern), sysctls[pattern])
    named = {name: value for name, value in sysctls.items() if not is_pattern(name)}
    paths = set(map(proc_name, named))
    return {name: value for name, value in values.items() if proc_name(name) not in paths} | named


def has_sysctl(root: Root, name: str) -> bool:
    return root.stat(_path(name)) is not None


def set_sysctl(root: Root, name: str, value: str) -> None:
    if read_sysctl(root, name) == value:
        return
    try:
        root.overwrite(_path(name), f"{value}\n".encode())
    except FileNotFoundError:
        seen, fix = "this kernel has no such setting", "correct the name, or load its module"
    except OSError as error:
        seen, fix = f"the kernel refused {value!r} ({error.strerror})", "correct or remove it"
    else:
        found = read_sysctl(root, name)
        if not found or is_kept(name, value, found):
            return
        seen, fix = (
            f"it reads back as {found!r}, not {value!r}",
            "use a value that the kernel keeps",
        )
    if value:  # the original is empty for a setting that came with a module
        raise Fault(Reason.APPLY_FAILED, f"sysctls[{name}]: {seen}", fix)


def is_overridden(root: Root, name: str, value: str) -> bool:
    found = read_sysctl(root, name)
    return bool(found) and not is_kept(name, value, found)


def set_again(root: Root, managed: Mapping[str, ManagedSetting]) -> dict[str, ManagedSetting]:
    """Puts back what a restarted program has changed, and gives the entries for the ledger.

    All are read afterwards, or two that the kernel ties together would be repaired in turn.
    """
    for name, setting in managed.items():
        if is_overridden(root, name, setting.wanted):
            with suppress(Fault):  # the evidence tells of it
                set_sysctl(root, name, setting.wanted)
    return {n: s.model_copy(update={"observed": read_sysctl(root, n)}) for n, s in managed.items()}


def _path(name: str) -> str:
    return f"/proc/sys/{proc_name(name)}"
