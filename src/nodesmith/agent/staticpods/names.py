"""Works out the node's name, and the drop-in that gives it to the kubelet."""

import re

from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeFile
from nodesmith.api.staticpods import NodenameSettings, NodenameSource
from nodesmith.config.linux.facts import UNIT_DIRECTORIES, HostFacts, Tree
from nodesmith.config.linux.kubelet import KUBELET, KUBELET_UNIT
from nodesmith.config.linux.plan import HEADER

_OUR_DROP_IN = "zz-nodesmith-nodename.conf"
DROP_IN_PATH = f"/etc/systemd/system/{KUBELET_UNIT}.d/{_OUR_DROP_IN}"
_VALID = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def nodename(
    settings: NodenameSettings | None, hostname: str, facts: HostFacts
) -> tuple[str, NodenameSource]:
    if settings is None:
        given = facts.flag(KUBELET, "--hostname-override") or hostname
        return normalised(given), "Kubelet"
    if settings.override is not None:
        return normalised(settings.override), "Override"
    if settings.source == "FQDN":
        return normalised(_fqdn(hostname, facts.tree)), "FQDN"
    return normalised(hostname.partition(".")[0]), "Short"


def normalised(text: str) -> str:
    name = re.sub(r"[^-.a-z0-9]", "", text.lower().replace("_", "-")).strip("-.")
    if len(name) > 253 or not _VALID.fullmatch(name):
        raise Fault(
            Reason.INVALID_CONFIG,
            f"a valid node name cannot be made from {text!r}",
            "rename the host, or set nodename.override to letters, digits, '-' and '.'",
        )
    return name


def _fqdn(hostname: str, tree: Tree) -> str:
    """Finds the full name without DNS, whose outage must not rename the node."""
    if "." in hostname.strip("."):
        return hostname
    for line in (tree.content("/etc/hosts") or b"").decode(errors="replace").splitlines():
        for name in line.partition("#")[0].lower().split()[1:]:
            if name.startswith(f"{hostname.lower()}."):
                return name
    raise Fault(
        Reason.INVALID_CONFIG,
        f"nodename.source is FQDN, but {hostname!r} has no domain",
        "give the host its full name, or list that name in /etc/hosts",
    )


def _unit_files(tree: Tree) -> list[str]:
    units = [f"{directory}/{KUBELET_UNIT}" for directory in UNIT_DIRECTORIES]
    drop_ins = {
        file: f"{unit}.d/{file}"
        for unit in units
        for file in tree.names(f"{unit}.d") or ()
        if file.endswith(".conf") and file != _OUR_DROP_IN
    }
    return [*filter(tree.exists, units)][-1:] + [drop_ins[file] for file in sorted(drop_ins)]


def drop_in_file(name: str, tree: Tree) -> NodeFile:
    mode = HostFacts(tree).mode_for_copy(*_unit_files(tree))
    return NodeFile(path=DROP_IN_PATH, content=drop_in(name, tree), mode=f"{mode:04o}")


def drop_in(name: str, tree: Tree) -> str:
    """Repeats the kubelet's command with the name's flag, as a variable could be overridden."""
    paths = _unit_files(tree)
    text = "\n".join((tree.content(path) or b"").decode(errors="replace") for path in paths)
    text = re.sub(r"\\\n", " ", re.sub(r"(?m)^[^\S\n]*[#;].*\n", "", text))
    commands = re.findall(r"(?m)^[ \t]*ExecStart[ \t]*=(.*)$", text)
    if not commands or not commands[-1].strip():
        raise Fault(
            Reason.INPUT_MISSING,
            f"nodename cannot be set, as the host has no {KUBELET_UNIT} with an ExecStart",
            "install the kubelet, or remove nodename",
        )
    command = f"{commands[-1].strip()} --hostname-override={name}"
    return f"{HEADER}[Service]\nExecStart=\nExecStart={command}\n"
