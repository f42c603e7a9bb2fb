"""Units: their files, drop-ins and masks, and the lines that systemd would read for one."""

import re
from collections.abc import Iterable, Iterator, Mapping

from nodesmith.api.units import UNIT_NAME, Unit
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import Tree
from nodesmith.config.linux.plan import Action, Entry, HostPlan, PlannedFile, PlannedLink, Verb
from nodesmith.config.linux.precedence import (
    KeyValue,
    assignments,
    drop_ins,
    is_read_after,
    overridden,
    systemd_directories,
)

UNITS = "/etc/systemd/system"
_MASK = "/dev/null"
# Common settings that hold one value. Most others add up, and are lost only by an empty one.
_ONE_VALUE = re.compile(
    r"Limit\w+|(Start|Stop)?Timeout\w+|Restart(Sec)?|StartLimit\w+|Memory(Min|Low|High|Max|SwapMax)"
    r"|(CPU|IO)Weight|CPUQuota|TasksMax|OOM\w+|Nice|User|Group|UMask|Type|KillMode|Slice"
    r"|WorkingDirectory|Standard(Output|Error)|Private\w+|Protect\w+|NoNewPrivileges"
)
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|[^\s"'])+""")


def unit_path(unit: str) -> str:
    return f"{UNITS}/{unit}"


def masked_units(files: Mapping[str, Entry | None]) -> list[str]:
    """The units that writing these files would mask."""
    links = (path for path, entry in files.items() if entry == PlannedLink(_MASK))
    return [path.rpartition("/")[2] for path in links]


def drop_in_paths(unit: Unit) -> dict[str, str]:
    return {f"{UNITS}/{unit.name}.d/{drop_in.name}": drop_in.content for drop_in in unit.dropins}


def unit_files(unit: Unit) -> dict[str, bytes]:
    own = {} if unit.content is None else {unit_path(unit.name): unit.content}
    return {path: text.encode() for path, text in (own | drop_in_paths(unit)).items()}


def render_unit(plan: HostPlan, unit: Unit) -> None:
    actions = [Action(Verb.DAEMON_RELOAD)]
    if unit.mask:
        plan.add(unit_path(unit.name), PlannedLink(_MASK), *actions)
    elif "@." not in unit.name:
        actions.append(Action(Verb.TRY_RESTART, unit.name))
    for path, content in unit_files(unit).items():
        plan.add(path, PlannedFile(content), *actions)
    if unit.runs is not None:
        plan.units[unit.name] = unit.runs
    if unit.runs and plan.facts.tree.link_target(unit_path(unit.name)) == _MASK:
        fix = "unmask it on the host, or give the unit content"
        raise overridden(f"units[{unit.name}]", f"the mask {unit_path(unit.name)}", fix)
    if unit.runs is not None and not plan.facts.live:
        _render_links(plan, unit)
    _judge_drop_ins(plan, unit)


def _render_links(plan: HostPlan, unit: Unit) -> None:
    """Follows WantedBy and RequiredBy, where no systemctl will run."""
    tree = plan.facts.tree
    links = _enabling_links(tree, unit) if unit.runs else _disabled_links(tree, unit)
    for path, entry in links.items():
        # Earlier releases made only these links.
        is_as_before = entry and unit.content and path.endswith(f".wants/{unit.name}")
        what = f"units[{unit.name}].enabled has no effect on {path}"
        if is_as_before or plan.corrects(Correction.UNIT_LINKS, what):
            plan.add(path, entry)


def _enabling_links(tree: Tree, unit: Unit) -> dict[str, Entry | None]:
    if unit.content is not None:
        return dict.fromkeys(_link_paths(unit.name, unit.content), PlannedLink(f"../{unit.name}"))
    if (file := _unit_file(tree, unit.name)) is None:
        return {}
    instance = unit.name.partition("@")[2].rpartition(".")[0]
    text = (tree.content(file) or b"").decode(errors="replace").replace("%i", instance)
    missing = (path for path in _link_paths(unit.name, text) if not tree.link_target(path))
    return dict.fromkeys(_each_once(tree, missing), PlannedLink(file))


def _link_paths(unit: str, text: str) -> list[str]:
    return sorted(
        f"{UNITS}/{name}.{directory}/{unit}"
        for key, directory in (("WantedBy", "wants"), ("RequiredBy", "requires"))
        for names in re.findall(rf"^[^\S\n]*{key}\s*=(.*)", text, re.M)
        for name in re.findall(UNIT_NAME, names)
    )


def _disabled_links(tree: Tree, unit: Unit) -> dict[str, Entry | None]:
    directories = (
        name for name in tree.names(UNITS) or () if name.endswith((".wants", ".requires"))
    )
    links = filter(tree.link_target, (f"{UNITS}/{name}/{unit.name}" for name in directories))
    return dict.fromkeys(_each_once(tree, links))


def _each_once(tree: Tree, paths: Iterable[str]) -> Iterable[str]:
    """One target's directory may be a link to another's."""
    return {tree.canonical(path): path for path in paths}.values()


def _unit_file(tree: Tree, unit: str) -> str | None:
    files = (f"{d}/{name}" for name in (*_template(unit), unit) for d in _unit_directories())
    return next(reversed([path for path in files if tree.exists(path)]), None)


def _template(unit: str) -> list[str]:
    stem, _, kind = unit.rpartition(".")
    return [f"{stem.partition('@')[0]}@.{kind}"] if "@" in stem else []


def unit_assignments(tree: Tree, unit: str) -> Iterator[KeyValue]:
    """Yields the settings of a unit's file and then of its drop-ins, as systemd reads them."""
    stem, _, kind = unit.rpartition(".")
    template, main = _template(unit), filter(None, [_unit_file(tree, unit)])
    # A drop-in may be for every unit of a type, or for all whose names start alike.
    prefixes = [f"{stem[: dash.end()]}.{kind}" for dash in re.finditer("-", stem.partition("@")[0])]
    own = [f"{d}/{name}.d" for d in _unit_directories() for name in (*prefixes, *template, unit)]
    of_type = [f"{directory}/{kind}.d" for directory in _unit_directories()]
    return assignments(tree, [*main, *drop_ins(tree, [*of_type, *own])])


def variables(value: str) -> dict[str, str]:
    """Reads the value of `Environment=`."""
    return dict(word.partition("=")[::2] for word in _words(value))


def command_of(tree: Tree, unit: str) -> list[str]:
    commands = [a.value for a in unit_assignments(tree, unit) if a.key == "ExecStart"]
    return _words(commands[-1]) if commands else []


def _words(value: str) -> list[str]:
    return [re.sub(r"""["']""", "", word).replace("%%", "%") for word in _WORD.findall(value)]


def _unit_directories() -> list[str]:
    # `systemctl set-property` writes to the last two.
    control = ["/run/systemd/system.control", "/etc/systemd/system.control"]
    return [*systemd_directories("systemd/system"), *control]


def _judge_drop_ins(plan: HostPlan, unit: Unit) -> None:
    """Notes a line of the host's that undoes a drop-in, whose name is the user's to choose."""
    ours = drop_in_paths(unit)
    theirs = [
        a for a in unit_assignments(plan.facts.tree, unit.name) if ours and _is_rival(a, ours)
    ]
    for mine in assignments(plan.facts.tree, ours):
        for other in theirs:
            if is_read_after(other.line.path, mine.line.path) and _undoes(other, mine):
                setting = f"{mine.key} of units[{unit.name}]"
                fix = "remove that line on the host, or give the drop-in a name that sorts later"
                plan.unread[mine.line.path] = overridden(setting, other.line, fix)


def _is_rival(assignment: KeyValue, ours: Iterable[str]) -> bool:
    return assignment.line.path.endswith(".conf") and assignment.line.path not in ours


def _undoes(later: KeyValue, earlier: KeyValue) -> bool:
    if (later.section, later.key) != (earlier.section, earlier.key) or not earlier.value:
        return False
    if later.key == "Environment" and later.value:
        theirs = variables(later.value)
        return any(theirs.get(k, v) != v for k, v in variables(earlier.value).items())
    return not later.value or (
        later.value != earlier.value and bool(_ONE_VALUE.fullmatch(later.key))
    )
