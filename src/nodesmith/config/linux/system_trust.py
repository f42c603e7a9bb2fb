"""System trust anchors, as each family of distributions wants them."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.plan import Action, HostPlan, PlannedFile, Verb
from nodesmith.config.linux.runtimes import runtimes
from nodesmith.trust.certificates import Bundle, parse_bundle
from nodesmith.trust.keys import keys_in


@dataclass(frozen=True)
class Family:
    name: str
    ids: tuple[str, ...]  # as ID or ID_LIKE in os-release
    anchors: str
    command: tuple[str, ...]
    bundle: str
    other_sources: tuple[str, ...]
    suffix: str = ".crt"
    outputs: tuple[str, ...] = ()  # directories that the tool fills, beside the bundle
    # Where distrusted roots are listed. p11-kit obeys the list, under its second name before 0.24.
    # For a family that has no such list it is only our record.
    blocked: tuple[str, ...] = ("/etc/nodesmith/distrusted",)

    def anchor(self, sha256: str) -> str:
        # One certificate a file: Debian makes no hash links for a file that holds several.
        return f"{self.anchors}/nodesmith-{sha256}{self.suffix}"

    def anchored_by(self, path: str) -> str | None:
        found = re.search(rf"/nodesmith-([0-9a-f]{{64}}){re.escape(self.suffix)}$", path)
        return found[1] if found else None

    def block(self, directory: str, sha256: str) -> str:
        return f"{directory}/{BLOCK_PREFIX}{sha256}.crt"

    def generates(self, path: str) -> bool:
        return path == self.bundle or is_under(path, *self.outputs)


BLOCK_PREFIX = "nodesmith-distrusted-"

DEBIAN = Family(
    name="debian",
    ids=("debian", "ubuntu", "alpine"),
    anchors="/usr/local/share/ca-certificates",
    command=("update-ca-certificates",),
    bundle="/etc/ssl/certs/ca-certificates.crt",
    other_sources=("/usr/share/ca-certificates",),
)
RHEL = Family(
    name="rhel",
    ids=("rhel", "fedora", "centos", "amzn"),
    anchors="/etc/pki/ca-trust/source/anchors",
    command=("update-ca-trust", "extract"),
    bundle="/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    other_sources=("/etc/pki/ca-trust/source", "/usr/share/pki/ca-trust-source"),
    outputs=("/etc/pki/ca-trust/extracted",),
    blocked=("/etc/pki/ca-trust/source/blocklist", "/etc/pki/ca-trust/source/blacklist"),
)
SUSE = Family(
    name="suse",
    ids=("suse", "opensuse", "sles"),
    anchors="/etc/pki/trust/anchors",
    command=("update-ca-certificates", "--fresh"),  # or it may judge the bundle new enough
    bundle="/var/lib/ca-certificates/ca-bundle.pem",
    other_sources=("/etc/pki/trust", "/usr/share/pki/trust"),
    outputs=("/var/lib/ca-certificates",),
    blocked=("/etc/pki/trust/blocklist", "/etc/pki/trust/blacklist"),
)
FLATCAR = Family(
    name="flatcar",
    ids=("flatcar",),
    anchors="/etc/ssl/certs",
    command=("update-ca-certificates",),
    bundle="/etc/ssl/certs/ca-certificates.crt",
    other_sources=("/usr/share/ca-certificates",),
    suffix=".pem",
)
FAMILIES = {family.name: family for family in (DEBIAN, RHEL, SUSE, FLATCAR)}


def is_under(path: str, *directories: str) -> bool:
    return any(path.startswith(f"{directory}/") for directory in directories)


def is_hash_link(path: str) -> bool:
    """Whether it is named as OpenSSL names its links, which a family's tool makes afresh."""
    return re.fullmatch(r"[0-9a-f]{8}\.[0-9]+", posixpath.basename(path)) is not None


def is_rebuilt(path: str) -> bool:
    """Whether a family's tool may write this path again, after we have."""
    hashed = is_under(path, "/etc/ssl/certs") and is_hash_link(path)
    return hashed or any(family.generates(path) for family in FAMILIES.values())


def known_family(facts: HostFacts) -> Family | None:
    ids = _release_ids(facts)
    for family in FAMILIES.values():
        if any(name in family.ids for name in ids):
            return family
    if facts.tree.exists(RHEL.anchors):
        return RHEL
    return None if ids else DEBIAN


def _release_ids(facts: HostFacts) -> list[str]:
    release = facts.tree.content("/etc/os-release") or facts.tree.content("/usr/lib/os-release")
    values = re.findall(r"^ID(?:_LIKE)?=(.*)", (release or b"").decode(errors="replace"), re.M)
    return re.findall(r"[-a-z0-9._]+", " ".join(values))


def family_of(facts: HostFacts, field: str = "trust.system") -> Family:
    if family := known_family(facts):
        return family
    ids = _release_ids(facts)
    raise ConfigError(
        f"{field}: the host runs {ids[0]}, and only the system stores of the Debian, RHEL, SUSE "
        "and Flatcar families are known",
        "leave the field out for this host, and set its CAs with files or trust.registries",
    )


def reloading(family: Family, facts: HostFacts) -> list[Action]:
    """What makes a change to the store count. Go reads it once, so each runtime must restart."""
    restarts = [Action(Verb.TRY_RESTART, runtime.unit) for runtime in runtimes(facts)]
    return [Action(Verb.UPDATE_TRUST, family.name), *restarts]


@lru_cache(maxsize=2)  # each host of a pool has the same
def _system_bundle(pem: str) -> Bundle:
    return parse_bundle(pem, "trust.system")


def render_system_trust(plan: HostPlan, pem: str) -> None:
    """Adds a file for each CA."""
    if not pem:
        return
    family = family_of(plan.facts)
    actions = reloading(family, plan.facts)
    for certificate in _system_bundle(pem).certificates:
        path = plan.anchors[certificate.sha256] = family.anchor(certificate.sha256)
        plan.add(path, PlannedFile(certificate.pem.encode()), *actions)
    remove_opposites(plan, family.blocked, pem, actions)


def remove_opposites(
    plan: HostPlan, directories: Iterable[str], pem: str, actions: list[Action]
) -> None:
    """Removes each unrecorded file of ours that says the opposite of the config about these CAs.

    The check of the bundle heeds both files, so the change could never pass.
    """
    tree = plan.facts.tree
    for path in (f"{d}/{name}" for d in directories for name in tree.names(d) or ()):
        if path in plan.files or not re.search(r"/nodesmith-[-a-z]*[0-9a-f]{64}\.crt$", path):
            continue
        opposes = not keys_in(pem).isdisjoint(keys_in(tree.content(path) or b""))
        what = f"{path} is left from an earlier config, and contradicts this one"
        if opposes and plan.corrects(Correction.UNRECORDED_OPPOSITES, what):
            plan.add(path, None, *actions)
