"""Kernel arguments, given to the host's boot loader."""

import re
from dataclasses import dataclass

from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.plan import HEADER, Action, HostPlan, PlannedFile, Verb
from nodesmith.config.linux.precedence import drop_ins, lines
from nodesmith.config.linux.system_trust import DEBIAN, FLATCAR, RHEL, known_family

# The kernel takes 2,048 bytes on x86 and arm64, and the host needs some of them.
MOST_BYTES = 1024
_REBOOT = Action(Verb.REBOOT)
_GRUB_D = "/etc/default/grub.d"
# Recovery entries leave this variable out, so they still boot after a bad argument.
_GRUB_VARIABLE = "GRUB_CMDLINE_LINUX_DEFAULT"
_FOR_GRUBBY = "/etc/nodesmith/kernel-arguments"

# grubby edits the entries in place, and drops a host's argument that has the name of one of ours.
# So the script notes both, and starts by undoing its last run.
_GRUBBY = rf"""set -f
undo=/var/lib/nodesmith/kernel-arguments
if test -s $undo; then
  {{ read -r added; read -r replaced; }} <$undo
  grubby --update-kernel=ALL --remove-args="$added" ${{replaced:+"--args=$replaced"}}
fi
rm -f $undo
test -e {_FOR_GRUBBY} || exit 0
added=$(grep -v '^#' {_FOR_GRUBBY}) replaced=
entry=$(grubby --info=DEFAULT)
for old in $(printf '%s\n' "$entry" | sed -n 's/^args="\(.*\)"$/\1/p'); do
  case " $added " in *" ${{old%%=*}}"[\ =]*) replaced="$replaced $old";; esac
done
printf '%s\n' "$added" "$replaced" >$undo
sync $undo
grubby --update-kernel=ALL --args="$added"
"""


@dataclass(frozen=True)
class BootTool:
    name: str  # of its program
    command: tuple[str, ...]
    output: tuple[str, ...]  # the command that prints what will be booted


UPDATE_GRUB = BootTool("update-grub", ("update-grub",), ("cat", "/boot/grub/grub.cfg"))
GRUBBY = BootTool("grubby", ("sh", "-ec", _GRUBBY), ("grubby", "--info=DEFAULT"))
BOOT_TOOLS = {tool.name: tool for tool in (UPDATE_GRUB, GRUBBY)}
TOOL_OF_FAMILY = {DEBIAN.name: UPDATE_GRUB, RHEL.name: GRUBBY}


def render_arguments(plan: HostPlan, arguments: list[str]) -> None:
    if not arguments:
        return
    plan.arguments, text, facts = arguments, " ".join(arguments), plan.facts
    if len(text) > MOST_BYTES:
        seen = f"kernelArguments come to {len(text)} characters, over the limit of {MOST_BYTES}"
        raise ConfigError(seen, "remove some")
    if known_family(facts) is FLATCAR:
        _render_flatcar(plan, text)
    elif _tool(facts) is GRUBBY:
        plan.write(_FOR_GRUBBY, [text], Action(Verb.UPDATE_BOOT, GRUBBY.name), _REBOOT)
    else:
        _render_grub(plan, text)


def _tool(facts: HostFacts) -> BootTool:
    installed = [tool for tool in BOOT_TOOLS.values() if facts.has_program(tool.name)]
    family = None if facts.live else known_family(facts)
    tool = installed[0] if installed else TOOL_OF_FAMILY.get(family.name if family else "")
    if tool is None or facts.tree.exists("/run/ostree-booted"):
        raise ConfigError(
            "kernelArguments: the host does not boot by update-grub, grubby or Flatcar's GRUB",
            "leave the field out for this host, and put the arguments in its image",
        )
    return tool


def _render_grub(plan: HostPlan, text: str) -> None:
    # These are shell scripts, so one that is read later can drop all that went before.
    path, tree = f"{_GRUB_D}/zz-nodesmith.cfg", plan.facts.tree
    setting = f'{_GRUB_VARIABLE}="${_GRUB_VARIABLE} {text}"'
    plan.write(path, [setting], Action(Verb.UPDATE_BOOT, UPDATE_GRUB.name), _REBOOT)
    rivals = {
        line: "kernelArguments"
        for theirs in drop_ins(tree, [_GRUB_D], ".cfg")
        for line in lines(tree, theirs)
        if re.match(rf"(export\s+)?{_GRUB_VARIABLE}=(?!.*{_GRUB_VARIABLE})", line.text)
    }
    plan.outrank(path, rivals)


def _render_flatcar(plan: HostPlan, text: str) -> None:
    tree = plan.facts.tree
    older = tree.exists("/usr/share/oem") and not tree.exists("/oem")
    path = "/usr/share/oem/grub.cfg" if older else "/oem/grub.cfg"
    ours = f'{HEADER}set linux_append="$linux_append {text}"\n'.encode()
    theirs = tree.content(path) or b""
    # Our lines show among the host's once the agent has lost its record of them.
    rest = re.sub(rb"\n?%bset linux_append=.*\n" % re.escape(HEADER.encode()), b"", theirs)
    what = f"{path} keeps the kernel arguments of an earlier config"
    if rest != theirs and plan.corrects(Correction.ARGUMENTS_ONCE, what):
        theirs = rest
    plan.add(path, PlannedFile(b"\n".join(filter(None, [theirs, ours]))), _REBOOT)
