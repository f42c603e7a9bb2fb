"""The checkpoints of the kubelet's CPU and memory managers.

The kubelet does not start with one that disagrees with its config, and leaves its removal to
whoever changed the config.
"""

import logging
from contextlib import suppress
from functools import reduce

from nodesmith.agent.root import Root
from nodesmith.agent.staticpods.setup import survey
from nodesmith.config.linux.kubelet import KUBELET, kubelet_files, with_kubelet_flags
from nodesmith.config.linux.syntax import Document, Syntax, load
from nodesmith.formats.mergepatch import merge_patch

log = logging.getLogger(__name__)


def remove_stale_checkpoints(root: Root) -> None:
    """Call it just before a restart. It keeps one whose policy stays and has pinned containers."""
    facts = with_kubelet_flags(survey(root))
    if KUBELET not in facts.command_lines:  # without its flags, its policies are unknown
        return
    settings: Document = reduce(merge_patch, kubelet_files(facts).values(), {})
    directory = facts.flag(KUBELET, "--root-dir") or "/var/lib/kubelet"
    for manager in ("cpu", "memory"):
        flag = facts.flag(KUBELET, f"--{manager}-manager-policy")
        policy = str(flag or settings.get(f"{manager}ManagerPolicy") or "none").lower()
        path = f"{directory}/{manager}_manager_state"
        with suppress(ValueError):  # the kubelet's log names a damaged one
            if _is_stale(load(Syntax.JSON, root.content(path) or b""), policy):
                log.info("removing %s", path)
                root.remove(path)


def _is_stale(state: Document, policy: str) -> bool:
    """One without containers holds only what was reserved, which the kubelet works out again."""
    if "policyName" not in state:  # there is none, or it has a format that we do not know
        return False
    is_idle = policy != "none" and not state.get("entries")
    return is_idle or str(state["policyName"]).lower() != policy
