"""Kernel settings, in a file that systemd-sysctl lets win at the next boot."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from nodesmith.api.kernel import is_pattern
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import Tree
from nodesmith.config.linux.plan import HostPlan
from nodesmith.config.linux.precedence import Line, drop_ins, lines, systemd_directories
from nodesmith.config.secrets import in_sysctls

SYSCTL_FILE = "/etc/sysctl.d/99-nodesmith.conf"


def render_sysctls(plan: HostPlan, sysctls: dict[str, str]) -> None:
    if not sysctls:
        return
    written, rivals = dict(sysctls), {}
    names = {proc_name(name): name for name in sysctls}
    patterns = sorted(filter(is_pattern, sysctls), reverse=True)
    for line, key, value in _assignments(plan.facts.tree):
        covering = (name for name in patterns if covers(name, key) or covers(key, name))
        name = names.get(proc_name(key)) or next(covering, None)
        if name is None or value.split() == sysctls[name].split():
            continue
        rivals[line] = f"sysctls[{name}] at boot"
        if is_pattern(name) and not is_pattern(key):
            written[key] = sysctls[name]  # a pattern passes over each key that any file names
    text = [f"{name} = {value}" for name, value in sorted(written.items())]
    plan.write(SYSCTL_FILE, text, mode=0o600 if in_sysctls(written) != written else 0o644)
    plan.outrank(SYSCTL_FILE, rivals, Correction.SYSCTLS_READ_LAST)
    plan.sysctls = sysctls


def proc_name(name: str) -> str:
    """The name under /proc/sys. If a dot comes first, a slash stands for a dot inside a part."""
    return swap_separators(name) if "." in name.partition("/")[0] else name.strip("/")


def swap_separators(name: str) -> str:
    return name.translate(str.maketrans("./", "/."))


def covers(pattern: str, name: str) -> bool:
    patterns, parts = proc_name(pattern).split("/"), proc_name(name).split("/")
    return len(patterns) == len(parts) and all(map(fnmatchcase, parts, patterns))


def _assignments(tree: Tree) -> Iterator[tuple[Line, str, str]]:
    """Yields keys and values. `-KEY` alone, which keeps patterns off that key, has no value."""
    for path in drop_ins(tree, systemd_directories("sysctl.d")):
        for line in lines(tree, path):
            key, _, value = line.text.removeprefix("-").partition("=")
            yield line, key.strip(), value
