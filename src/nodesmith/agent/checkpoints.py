"""The checkpoints of the kubelet's CPU and memory managers.

The kubelet does not start with one that disagrees with its config, and leaves its removal to
whoever changed the config.
"""

import logging
from contextlib import suppress

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.setup import survey
from nodesmith.config.linux.kubelet_options import KubeletOptions
from nodesmith.config.linux.syntax import Document, Syntax, load

log = logging.getLogger(__name__)


def remove_stale_checkpoints(root: Root) -> None:
    """Call it just before a restart. It keeps one whose policy stays and has pinned containers."""
    options = KubeletOptions(survey(root))
    if not options.has_command_line:  # its policies are then unknown
        return
    directory = options.flag("--root-dir") or "/var/lib/kubelet"
    for manager in ("cpu", "memory"):
        policy = options.value(f"--{manager}-manager-policy", f"{manager}ManagerPolicy") or "none"
        path = f"{directory}/{manager}_manager_state"
        with suppress(ValueError):  # the kubelet's log names a damaged one
            if _is_stale(load(Syntax.JSON, root.content(path) or b""), policy.lower()):
                log.info("removing %s", path)
                root.remove(path)


def _is_stale(state: Document, policy: str) -> bool:
    """One without containers holds only what was reserved, which the kubelet works out again."""
    if "policyName" not in state:  # there is none, or it has a format that we do not know
        return False
    is_idle = policy != "none" and not state.get("entries")
    return is_idle or str(state["policyName"]).lower() != policy
