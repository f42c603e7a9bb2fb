"""Time servers, for chrony or else for systemd-timesyncd."""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase

from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts, Tree
from nodesmith.config.linux.plan import Action, HostPlan, Verb
from nodesmith.config.linux.precedence import (
    Line,
    drop_ins,
    lines,
    list_setting,
    overridden,
    rivals_in,
)
from nodesmith.config.linux.syntax import Syntax

TIMESYNCD = "systemd-timesyncd.service"
_TIMESYNCD_DROP_IN = "/etc/systemd/timesyncd.conf.d/90-nodesmith.conf"
_CHRONY = {"/etc/chrony/chrony.conf": "chrony.service", "/etc/chrony.conf": "chronyd.service"}
_SOURCES = ("server", "pool", "peer", "sourcedir")
_MAX_DEPTH = 10  # chrony's own


def chrony_of(facts: HostFacts) -> tuple[str, str] | None:
    """Its config and its unit. Debian leaves the config behind when the package goes."""
    found = [(path, unit) for path, unit in _CHRONY.items() if facts.tree.exists(path)]
    return found[0] if found and (facts.has_program("chronyd") or not facts.live) else None


def render_time(plan: HostPlan, servers: list[str] | None) -> None:
    if servers is None:
        return
    if chrony := chrony_of(plan.facts):
        _render_chrony(plan, servers, *chrony)
        return
    text = ["[Time]", *list_setting("NTP", servers)]
    plan.write(_TIMESYNCD_DROP_IN, text, Action(Verb.RESTART, TIMESYNCD))
    rivals = rivals_in(plan.facts.tree, "systemd/timesyncd.conf.d", {"NTP": "timeServers"})
    plan.outrank(_TIMESYNCD_DROP_IN, rivals, Correction.TIME_READ_LAST)


def _render_chrony(plan: HostPlan, servers: list[str], path: str, unit: str) -> None:
    document = plan.facts.document(path, Syntax.LINES)
    document |= {"pool": [], "server": [f"{server} iburst" for server in servers]}
    # chrony takes a keyword in any case, and adds up the sources of all its files.
    others = [k for k in document if k.lower() in _SOURCES and k not in ("pool", "server")]
    if others:
        what = f"chrony also takes time from `{others[0]} {document[others[0]][0]}` in {path}"
        if plan.corrects(Correction.TIME_ONLY_OUR_SOURCES, what):
            document |= dict.fromkeys(others)
    wanted = {key: values for key, values in document.items() if values}
    plan.edit(path, Syntax.LINES, wanted, Action(Verb.RESTART, unit))
    for line in _included_lines(plan.facts.tree, path, _MAX_DEPTH, set()):
        keyword, source, *_ = [*line.text.split(), ""]
        if line.path != path and keyword.lower() in _SOURCES and source not in servers:
            plan.unread.setdefault("chrony", overridden("timeServers", line))


def _included_lines(tree: Tree, path: str, depth: int, seen: set[str]) -> Iterator[Line]:
    """Reads each file once, since files may include each other."""
    seen.add(path)
    for line in lines(tree, path, "#;!%") if depth else ():
        yield line
        keyword, *arguments = line.text.split()
        paths = drop_ins(tree, arguments[::-1]) if keyword.lower() == "confdir" else []
        if keyword.lower() == "include" and arguments:
            directory, pattern = posixpath.split(arguments[0])
            names = (name for name in tree.names(directory) or () if fnmatchcase(name, pattern))
            paths = [f"{directory}/{name}" for name in names]
        for included in paths:
            if included not in seen:
                yield from _included_lines(tree, included, depth - 1, seen)
