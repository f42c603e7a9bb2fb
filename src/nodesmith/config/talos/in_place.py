"""From a running machine's own config and its pool's settings to the config that it should run."""

from functools import partial

from nodesmith.api.revision import NodeConfig
from nodesmith.api.talos import minor_of
from nodesmith.api.taloshosts import TalosVersions
from nodesmith.config.disruption import Disruption, Effect
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos import checks, schema, spelling
from nodesmith.config.talos.changes import changed_places
from nodesmith.config.talos.corrections import find_corrections
from nodesmith.config.talos.documents import Config, legacy
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.effects import effects, of_deletion, of_talos_upgrade
from nodesmith.config.talos.merge import Patch, apply_patches, deletions_of
from nodesmith.config.talos.problems import refusal
from nodesmith.config.talos.render import parsed_patches

NEWEST_MINOR = max(schema.KUBERNETES_MINORS)
MAY_REBOOT = Effect(Disruption.REBOOT, "may need a reboot", "the config")
_WRITES_FILES_AT_BOOT = schema.FIRST_MINOR["EtcFileConfig"] - 1  # the newest minor that does
_TYPE = legacy("machine.type")


def render_in_place(
    base: Config, settings: NodeConfig, minor: int, *, spelt_for: int | None = None
) -> Config:
    """Lays the settings over the base, for a machine that runs Talos 1.`minor`.

    `spelt_for` is the minor that it was adopted on, so that an upgrade moves no setting. With an
    empty base, the result has only what the settings write.
    """
    spelt_for = spelt_for or minor
    draft = Draft(base)
    spelling.write_settings(draft, settings, spelt_for)
    patches = parsed_patches(settings)
    _start_replaced_lists(draft, patches, minor)
    patched = partial(apply_patches, draft.finished(), minor=minor, partial=not base)
    config, problems = patched(patches), partial(_new_problems, base, settings)
    if errors := problems(config):
        raise refusal(errors, patches, lambda some: problems(patched(some)), settings)
    corrections = find_corrections(config, settings, spelt_for, taints=False)
    return apply_patches(config, [correction.patch for correction in corrections], minor)


def _start_replaced_lists(draft: Draft, patches: list[Patch], minor: int) -> None:
    """A list is replaced by deleting it first, which must also work on a machine that lacks it."""
    places = (deletion.place for deletion in deletions_of(patches))
    if unset := [p for p in places if p.document in draft.config and p.read(draft.config) is None]:
        given = apply_patches({}, patches, minor, partial=True)
        for place in unset:
            if isinstance(place.read(given), list):
                draft.write(place, [])


def _new_problems(base: Config, settings: NodeConfig, config: Config) -> list[ConfigError]:
    """Finds only what the layers bring, since the machine already runs its base."""
    kubelet = settings.kubelet.config if settings.kubelet else {}

    def problems(of: Config) -> list[ConfigError]:
        return [
            *checks.problems_in_place(of, whole=bool(base)),
            *checks.kubelet_problems(of, kubelet),
        ]

    if found := problems(config):
        known = {problem.seen for problem in problems(base)}
        found = [problem for problem in found if problem.seen not in known]
    if base and _TYPE.read(config) != _TYPE.read(base):
        found.append(ConfigError(f"a patch changes {_TYPE}, which takes a reset", "remove it"))
    # Without a base the machine's version is a guess, and so is where these are written.
    return [*found, *(spelling.lost_items(config, settings) if base else ())]


def without_base(settings: NodeConfig, spelt_for: int | None = None) -> Config:
    """What the settings write, for the newest Talos that the pool's machines may run."""
    minor = max(_pinned_minor(settings) or NEWEST_MINOR, spelt_for or 0)
    return render_in_place({}, settings, minor, spelt_for=spelt_for)


def _pinned_minor(settings: NodeConfig) -> int | None:
    return minor_of(settings.talos.version) if settings.talos and settings.talos.version else None


def general_effects(old: NodeConfig | None, new: NodeConfig) -> list[Effect]:
    """Rates a change for a machine whose own config is not known, or raises what is wrong in it."""
    old = old or NodeConfig()
    spelt_for = _pinned_minor(new) or _WRITES_FILES_AT_BOOT
    after = without_base(new, spelt_for)
    try:
        before = without_base(old, spelt_for)
    except ConfigError:
        return [MAY_REBOOT]
    found = [*effects(changed_places(before, after), before, after).values()]
    # What a patch deletes is in the base, so neither config shows it.
    was, now = (set(deletions_of(parsed_patches(one))) for one in (old, new))
    found += (of_deletion(deletion.place) for deletion in was ^ now)
    had, wanted = old.talos or TalosVersions(), new.talos or TalosVersions()
    if wanted.version not in (None, had.version) or wanted.schematic_id not in (
        None,
        had.schematic_id,
    ):
        found.append(of_talos_upgrade("where a machine has another"))
    if wanted.kubernetes_version not in (None, had.kubernetes_version):
        why = "restarts the kubelet, and a control plane's pods"
        found.append(Effect(Disruption.RESTART, why, "talos.kubernetesVersion"))
    return found
