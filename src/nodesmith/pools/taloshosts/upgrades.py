"""Which upgrades a machine needs for a revision, and whether it may take them."""

import re
from urllib.parse import urlsplit

from nodesmith.api.factory import PUBLIC_FACTORY
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.schematic import Schematic
from nodesmith.api.talos import minor_of
from nodesmith.api.taloshosts import TalosRevision, TalosVersions
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import spelling
from nodesmith.config.talos.documents import Config
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.schema import KUBERNETES_MINORS
from nodesmith.config.talos.versions import API_SERVER, KUBELET, PROGRAMS, is_enabled
from nodesmith.formats.terminal import some
from nodesmith.pools.taloshosts.record import BaseEdit, TalosOs

_FIELD = "spec.hosts.talos"
_OF_A_FACTORY = re.compile(r"(.+)/([^/]*installer(?:-secureboot)?)/[0-9a-f]{64}[:@].*")


def require_consistent(wanted: TalosVersions) -> None:
    """Refuses what no machine could run."""
    known = KUBERNETES_MINORS
    if wanted.version and not (
        wanted.version.startswith("v1.") and minor_of(wanted.version) in known
    ):
        fix = f"set {_FIELD}.version to one of Talos 1.{min(known)} to 1.{max(known)}"
        raise ConfigError(f"Talos {wanted.version} is not supported", fix)
    if wanted.version and wanted.kubernetes_version:
        require_runs(wanted.version, wanted.kubernetes_version, "change one of the two versions")


def require_runs(talos: str, kubernetes: str, fix: str) -> None:
    if minor_of(kubernetes) not in (minors := KUBERNETES_MINORS[minor_of(talos)]):
        seen = f"Talos {talos} runs Kubernetes 1.{minors[0]} to 1.{minors[-1]}, not {kubernetes}"
        raise Fault(Reason.VERSION_SKEW, seen, fix)


def differs(os: TalosOs, wanted: TalosVersions) -> bool:
    return wanted.version not in (None, os.version) or wanted.schematic_id not in (
        None,
        os.schematic,
    )


def lowers_minor(os: TalosOs, wanted: TalosVersions) -> bool:
    return minor_of(wanted.version or os.version) < os.minor


def talos_upgrade(os: TalosOs, config: Config, wanted: TalosVersions) -> TalosOs | None:
    """Tells what the machine should run after an upgrade, if it needs one."""
    named = spelling.schematic_in(wanted.installer_image or "")
    if named and (schematic := wanted.schematic_id or os.schematic) not in (None, named):
        seen = f"{_FIELD}.installerImage is of another schematic than {schematic}"
        raise ConfigError(seen, "to change the machine's extensions, set schematicID to match")
    if not differs(os, wanted):
        return None
    version = wanted.version or os.version
    if minor_of(version) > os.minor + 1:
        seen = f"it runs Talos {os.version}, and an upgrade to {version} would skip a minor version"
        raise Fault(Reason.VERSION_SKEW, seen, f"go through the latest v1.{os.minor + 1} first")
    if lowers_minor(os, wanted):
        seen = f"it runs Talos {os.version}, whose config {version} may not be able to read"
        fix = f"raise {_FIELD}.version, or roll the machine back with talosctl"
        raise Fault(Reason.VERSION_SKEW, seen, fix)
    for program in filter(lambda one: is_enabled(one, config), (KUBELET, API_SERVER)):
        if not program.image(config):
            seen = f"its config names no {program.name} image, so Talos would upgrade that too"
            raise ConfigError(seen, f"first set only {_FIELD}.kubernetesVersion, to what it runs")
        if running := program.version(config):
            require_runs(version, running, "upgrade Kubernetes first")
    return _after_upgrade(os, version, wanted)


def _after_upgrade(os: TalosOs, version: str, wanted: TalosVersions) -> TalosOs:
    schematic = wanted.schematic_id or os.schematic
    kept = os.extensions if wanted.schematic_id in (None, os.schematic) else []
    if kept and not (schematic or wanted.installer_image):
        seen = f"its image has no schematic, so an upgrade would drop {some(kept)}"
        raise ConfigError(seen, f"set {_FIELD}.schematicID, or installerImage")
    return TalosOs(version=version, schematic=schematic, extensions=kept)


def installer_image(into: TalosOs, config: Config, wanted: TalosVersions, flavour: str) -> str:
    """Names the installer. `flavour`, such as metal-installer, is what suits the machine."""
    if wanted.installer_image:
        return f"{wanted.installer_image}:{into.version}"
    factory = urlsplit(wanted.image_factory_url or PUBLIC_FACTORY).netloc.rpartition("@")[2]
    own = _OF_A_FACTORY.fullmatch(str(spelling.installer_image(config)))
    if own and not wanted.image_factory_url:
        factory = own[1]
        # A mirror may hold only the flavour in use. But the wrong one for Secure Boot never boots.
        if own[2].endswith("-secureboot") == flavour.endswith("-secureboot"):
            flavour = own[2]
    return f"{factory}/{flavour}/{into.schematic or Schematic().id}:{into.version}"


def shortfall(into: TalosOs, now: TalosOs) -> str | None:
    """Says how what a machine runs after an upgrade is not what was installed."""
    if now.version != into.version or into.schematic not in (None, now.schematic):
        return f"it came back with Talos {now}, and not {into}"
    if not into.schematic and (lost := sorted(set(into.extensions) - set(now.extensions))):
        return f"it came back without its extensions {some(lost)}"
    return None


def kubernetes_upgrade(os: TalosOs, config: Config, wanted: TalosVersions) -> dict[str, str]:
    """Gives the version for each of the machine's programs that lacks it."""
    if not (version := wanted.kubernetes_version):
        return {}
    programs = [program for program in PROGRAMS.values() if is_enabled(program, config)]
    behind = {one.name: had for one in programs if (had := one.version(config)) != version}
    for name, had in behind.items():
        if had and minor_of(version) - minor_of(had) not in (0, 1):
            seen = f"its {name} is {had}, and {version} is not the same minor version or the next"
            fix = (
                f"set {_FIELD}.kubernetesVersion to a v1.{minor_of(had)} or v1.{minor_of(had) + 1}"
            )
            raise Fault(Reason.VERSION_SKEW, seen, fix)
    if behind:
        require_runs(os.version, version, "upgrade Talos first, and then set kubernetesVersion")
    return dict.fromkeys(behind, version)


def raises_minor(old: Config, new: Config) -> bool:
    """Whether one of Kubernetes's programs has a later minor version in the new config."""
    pairs = ((program.version(old), program.version(new)) for program in PROGRAMS.values())
    return any(had and has and minor_of(has) > minor_of(had) for had, has in pairs)


def next_programs(behind: dict[str, str], wanted: TalosRevision) -> dict[str, str]:
    """No program may be newer than any API server, so those go first and alone."""
    if API_SERVER.name in behind:
        return {API_SERVER.name: behind[API_SERVER.name]}
    return {} if wanted.api_servers_only else behind


def same_minor(behind: dict[str, str], among: list[str], config: Config) -> dict[str, str]:
    """Picks those that keep their minor version, and so need not wait for the API servers."""
    had = {name: PROGRAMS[name].version(config) for name in among if name in behind}
    return {
        name: behind[name]
        for name, version in had.items()
        if version and minor_of(version) == minor_of(behind[name])
    }


def edited(base: Config, edit: BaseEdit) -> Config:
    draft = Draft(base)
    if edit.installer and spelling.installer_image(base):
        spelling.write_installer(draft, edit.installer)
    for name, version in edit.programs.items():
        PROGRAMS[name].set_version(draft, version)
    return draft.finished()
