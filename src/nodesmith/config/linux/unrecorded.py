"""Warns of files that an agent wrote and then lost its record of.

They stay unless the config contradicts them, since an OS image may carry one on purpose. Only their
names tell them from the host's.
"""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.linux.facts import Tree
from nodesmith.config.linux.plan import HostPlan
from nodesmith.config.linux.runtimes import CA_FILE
from nodesmith.config.linux.system_trust import known_family
from nodesmith.config.linux.trust_files import REGISTRY_ROOTS
from nodesmith.config.linux.units import UNITS
from nodesmith.formats.terminal import some

_REGISTRY_CAS = (
    *(f"{root}/*/{CA_FILE}" for root in REGISTRY_ROOTS),
    "/etc/rancher/*/nodesmith-ca/*.crt",
)
_DROP_INS = (
    f"{UNITS}/*.service.d/*-nodesmith-proxy.conf",
    "/etc/systemd/*.conf.d/*-nodesmith.conf",
    "/etc/sysctl.d/*-nodesmith.conf",
    "/etc/modules-load.d/*-nodesmith.conf",
    "/etc/modprobe.d/*-nodesmith.conf",
    "/etc/containers/registries.conf.d/*-nodesmith.conf",
    "/etc/default/grub.d/*-nodesmith.cfg",
)


def warn_of_unrecorded_files(plan: HostPlan) -> None:
    """Call it last, when the plan has every file."""
    if family := known_family(plan.facts):
        fix = (
            "add the CA to trust.distrust or trust.system, or delete the file on the host, "
            f"run {' '.join(family.command)} and restart the container runtime"
        )
        _warn(plan, Reason.STILL_TRUSTED, fix, family.anchor("?" * 64))
    fix = "add the CA to trust.registries, or delete the file on the host and each line naming it"
    _warn(plan, Reason.STILL_TRUSTED, fix, *_REGISTRY_CAS)
    fix = "put its settings in a layer, or delete the file on the host and reload what reads it"
    _warn(plan, Reason.OVERRIDDEN, fix, *_DROP_INS)


def _warn(plan: HostPlan, reason: Reason, fix: str, *patterns: str) -> None:
    tree = plan.facts.tree
    found = (path for pattern in patterns for path in _matching(tree, pattern))
    if left := [path for path in found if path not in plan.files]:
        planned = set(map(tree.canonical, plan.files))
        left = [path for path in left if tree.canonical(path) not in planned]
    if left:
        seen = (
            f"the host still has {some(left)}, which no layer gives and the agent has no record of"
        )
        plan.warnings.append(Fault(reason, seen, fix))


def _matching(tree: Tree, pattern: str) -> Iterator[str]:
    above, _, last = pattern.rpartition("/")
    for directory in _matching(tree, above) if "*" in above else [above]:
        with suppress(OSError):  # a place that the config does not use must not fail it
            names = tree.names(directory) or ()
            yield from (f"{directory}/{name}" for name in names if fnmatchcase(name, last))
