"""First-boot config: what a node needs before it can pull the agent's own image.

The machine's image is unknown here, so the two files that must be edited in place are edited by
a script on the machine. Everything replaced is kept where the agent will find it.
"""

import base64
import json
import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import asdict

from nodesmith.api.agents import HOST_STATE
from nodesmith.api.kinds import Json
from nodesmith.api.revision import NodeConfig
from nodesmith.config.errors import ConfigError
from nodesmith.config.fields import FIELDS, nested
from nodesmith.config.linux.boot import BOOT_TOOLS, TOOL_OF_FAMILY
from nodesmith.config.linux.cloud_init_containerd import FOLLOW_CONFIG_PATH, SET_CONFIG_PATH
from nodesmith.config.linux.containerd_config import CERTS_D
from nodesmith.config.linux.dns import RESOLV_CONF, render_resolved
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from nodesmith.config.linux.plan import (
    ON_UNITS,
    Action,
    HostPlan,
    PlannedFile,
    PlannedLink,
    PlannedPath,
    Verb,
    least,
)
from nodesmith.config.linux.render import render
from nodesmith.config.linux.runtimes import CONTAINERD
from nodesmith.config.linux.syntax import Syntax
from nodesmith.config.linux.sysctls import SYSCTL_FILE
from nodesmith.config.linux.system_trust import FAMILIES, is_under
from nodesmith.config.linux.units import unit_path
from nodesmith.formats import yaml

FIRST_BOOT = f"{HOST_STATE}/first-boot"
MANIFEST = f"{FIRST_BOOT}/manifest.json"
ORIGINALS = f"{FIRST_BOOT}/originals"
# try-restart fails for a unit that the image lacks, and cloud-init would report an error.
_IF_RUNNING = 'if systemctl is-active --quiet "$2"; then systemctl "$1" "$2"; fi'
_ONCE = ("cloud-init-per", "instance", "nodesmith-keep-originals")


def cloud_init(config: NodeConfig, family: str = "debian") -> str:
    """A #cloud-config document for a containerd host. It holds the config's secrets."""
    values = config.canonical()
    at_first_boot = {field: field.read(values) for field in FIELDS if field.cloud_init}
    config = NodeConfig.model_validate(nested(at_first_boot), by_name=False)
    facts = HostFacts(MemoryTree(_image(config, family)), live=True)
    # A script edits resolv.conf, and only the machine can tell the number of an owner.
    later: dict[str, object] = dict.fromkeys(["nameservers", "search_domains"])
    later["files"] = [
        file.model_copy(update={"owner": None, "group": None}) for file in config.files
    ]
    if family == "rhel":
        later["time_servers"] = None  # chrony's file is the agent's to edit
    # A config from `files` gets the agent's own edit, so that adopting it restarts nothing.
    is_known = any(file.path == CONTAINERD.config and not file.absent for file in config.files)
    plan = render(config.model_copy(update=later), facts, may_edit_runtime=is_known)
    edits = _edits(config, plan)
    planned = plan.files | {path: edit for path, (edit, _) in edits.items()}
    manifest = {
        path: {"syntax": wanted.syntax, "actions": [asdict(action) for action in wanted.actions]}
        for path, wanted in planned.items()
    }
    files = {path: w.entry for path, w in plan.files.items() if isinstance(w.entry, PlannedFile)}
    files[MANIFEST] = PlannedFile(_one_file_a_line(manifest).encode(), 0o600)
    paths = [*plan.files.values(), *(edit for edit, _ in edits.values())]
    actions = {action for path in paths for action in path.actions + path.on_write}
    document = {
        "bootcmd": [[*_ONCE, "sh", "-ec", _keep_originals(list(manifest), list(files))]],
        "write_files": [_write_file(path, file) for path, file in files.items()],
        "runcmd": [
            *_file_commands(config, plan),
            *(["sh", "-ec", script] for _, script in edits.values()),
            *_commands(plan, actions),
            # cloud-init reports only the last command's failure.
            *_follow_config_path(plan),
        ],
        "power_state": plan.arguments and {"mode": "reboot", "message": "for the kernel arguments"},
    }
    return "#cloud-config\n" + yaml.dump({key: value for key, value in document.items() if value})


def _one_file_a_line(manifest: Json) -> str:
    """Spells the manifest so that a script can repeat a file's line for another path."""
    lines = (f"{json.dumps(path)}: {json.dumps(entry)}" for path, entry in manifest.items())
    return '{"version": 1, "files": {\n' + ",\n".join(lines) + "\n}}\n"


def _follow_config_path(plan: HostPlan) -> Iterator[list[str]]:
    ours = (path.removeprefix(f"{CERTS_D}/") for path in plan.files if is_under(path, CERTS_D))
    given = plan.files.get(CONTAINERD.config)
    if CONTAINERD.name in plan.unread or (given and given.on_write):
        names = sorted({name.partition("/")[0] for name in ours})
        yield ["sh", "-ec", FOLLOW_CONFIG_PATH, "nodesmith", MANIFEST, ORIGINALS, *names]


def _image(config: NodeConfig, family: str) -> dict[str, bytes]:
    """The files that any image of a family is taken to have."""
    files = {"/etc/os-release": f"ID={family}".encode()}
    if tool := TOOL_OF_FAMILY.get(family):
        files[f"/usr/sbin/{tool.name}"] = b""
    elif config.kernel_arguments:
        seen = f"kernelArguments cannot be given to {family} through cloud-init"
        raise ConfigError(seen, "put them in the image, or in a layer for named hosts")
    return files


def _file_commands(config: NodeConfig, plan: HostPlan) -> Iterator[list[str]]:
    """Does what write_files cannot: it runs before users are made, and only writes."""
    for unit in config.units:
        if unit.mask and unit.runs is not None:
            yield ["sh", "-c", _IF_RUNNING, "sh", "stop", unit.name]
    for path, wanted in plan.files.items():
        if wanted.entry is None:
            yield ["rm", "-f", path]
        elif isinstance(wanted.entry, PlannedLink):
            yield ["ln", "-sfn", wanted.entry.target, path]
    for file in config.files:
        if (file.owner, file.group) != (None, None):
            yield ["chown", f"{file.owner or 0}:{file.group or 0}", file.path]
            if not file.mode.startswith("0"):  # chown clears the set-ID bits
                yield ["chmod", file.mode, file.path]


def _edits(config: NodeConfig, plan: HostPlan) -> dict[str, tuple[PlannedPath, str]]:
    """The files that are edited on the machine, each with its script."""
    edits = {}
    if CONTAINERD.name in plan.unread:
        path, restart = CONTAINERD.config, Action(Verb.TRY_RESTART, CONTAINERD.unit)
        edits[path] = PlannedPath(PlannedFile(b""), (), Syntax.TOML, (restart,)), SET_CONFIG_PATH
    if config.nameservers is not None or config.search_domains is not None:
        render_resolved(plan, config)
        edits[RESOLV_CONF] = (
            PlannedPath(PlannedFile(b""), (), Syntax.LINES),
            _edit_resolv_conf(config),
        )
    return edits


def _edit_resolv_conf(config: NodeConfig) -> str:
    lines = [f"nameserver {address}" for address in config.nameservers or ()]
    lines += [f"search {' '.join(config.search_domains)}"] if config.search_domains else []
    keywords = ["nameserver"] if config.nameservers is not None else []
    keywords += ["search", "domain"] if config.search_domains is not None else []
    return (
        f'case "$(readlink {RESOLV_CONF})" in */systemd/resolv*) exit 0;; esac\n'
        f"grep -Ev '^({'|'.join(keywords)})[[:space:]]' {RESOLV_CONF} >{RESOLV_CONF}.new || true\n"
        f"printf '%s\\n' {shlex.join(lines)} >>{RESOLV_CONF}.new\n"
        f"mv {RESOLV_CONF}.new {RESOLV_CONF}"
    )


def _keep_originals(paths: list[str], replaced: list[str]) -> str:
    """A script that copies these paths aside. It is for bootcmd, which runs before write_files."""
    lines = [
        f"test -e {HOST_STATE} && exit 0",
        f"mkdir -p {ORIGINALS}",
        f"chmod 700 {posixpath.dirname(HOST_STATE)} {HOST_STATE}",
        f"for path in {shlex.join(paths)}; do",
        '  directory="$(dirname "$path")"',
        '  while ! test -d "$directory"; do directory="$(dirname "$directory")"; done',
        f'  mkdir -p "{ORIGINALS}$directory"',
        f'  if test -e "$path" || test -L "$path"; then cp -a "$path" "{ORIGINALS}$path"; fi',
        "done",
        # write_files would write through a link, into a file that was not kept.
        f'for path in {shlex.join(replaced)}; do if test -L "$path"; then rm "$path"; fi; done',
    ]
    return "\n".join(lines)


def _write_file(path: str, file: PlannedFile) -> Json:
    entry = {"path": path, "permissions": f"{file.mode:04o}"}
    if file.content.isascii() and file.content.decode().replace("\n", "").isprintable():
        return entry | {"content": file.content.decode()}
    return entry | {"encoding": "b64", "content": base64.b64encode(file.content).decode()}


def _commands(plan: HostPlan, actions: set[Action]) -> list[list[str]]:
    commands = [["modprobe", "--all", *plan.modules]] if plan.modules else []
    commands += [["sysctl", "-p", SYSCTL_FILE]] if plan.sysctls else []
    for action in least(actions):
        if action.verb is Verb.UPDATE_TRUST:
            commands.append([*FAMILIES[action.target].command])
        elif action.verb is Verb.UPDATE_BOOT:
            commands.append([*BOOT_TOOLS[action.target].command])
        elif action.verb is Verb.DAEMON_RELOAD:
            commands.append(["systemctl", "daemon-reload"])
        elif action.verb in ON_UNITS:
            verb = "reload" if action.verb is Verb.RELOAD else "restart"
            commands.append(["sh", "-c", _IF_RUNNING, "sh", verb, action.target])
    for unit, enabled in plan.units.items():
        if (own := plan.files.get(unit_path(unit))) and isinstance(own.entry, PlannedLink):
            continue  # it is masked
        # --no-block: a unit that is ordered after cloud-init would wait for it forever.
        verb = "enable" if enabled else "disable"
        commands.append(["systemctl", verb, "--now", "--no-block", unit])
    return commands
