"""From a base config and a pool's merged settings to the config that its machines boot with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from nodesmith.api.kinds import Json
from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig, SensitivePatch
from nodesmith.api.talos import minor_of
from nodesmith.config.errors import ConfigError
from nodesmith.config.secrets import public_contents
from nodesmith.config.talos import checks, masking, schema, spelling
from nodesmith.config.talos.conflicts import conflicting_places
from nodesmith.config.talos.corrections import find_corrections
from nodesmith.config.talos.documents import Body, Config, bodies, dump_documents
from nodesmith.config.talos.draft import Draft
from nodesmith.config.talos.generated import deciding_documents, with_other_documents
from nodesmith.config.talos.merge import Patch, apply_patches, check_documents, parse_patch
from nodesmith.config.talos.problems import refusal
from nodesmith.formats.digest import short_digest

# A revision keeps it beside its settings in one Secret, which holds 1 MiB.
MAX_CONFIG_SIZE = 400 * 2**10
# A revision does not say which layer a patch came from.
PATCH_NUMBER = "talosPatches[{}] of the merged layers".format


@dataclass(frozen=True)
class TalosMachines:
    """The machines that a config is for."""

    talos_version: str
    kubernetes_version: str
    installer: str | None = None
    config_version: str | None = None
    kubelet_defaults: Json = field(default_factory=dict)
    new_nodes: bool = False  # each registers its Node with this config
    generated: bool = True  # whether a base that is not given comes from the bootstrap provider

    @property
    def minor(self) -> int:
        return minor_of(self.config_version or self.talos_version)


@dataclass(frozen=True)
class TalosRendering:
    """A whole config, or the patches for one that the bootstrap provider will generate."""

    parts: tuple[Sequence[Body], ...] = field(repr=False)
    whole: bool
    minor: int
    digest: str  # of the config before its revision annotation, which holds this
    public_files: frozenset[str] = field(default=frozenset(), repr=False)
    sensitive: frozenset[str] = field(default=frozenset(), repr=False)  # of patches in Secrets
    merged: Config = field(default_factory=dict, repr=False)  # with all patches applied
    # Makes what release 0.1.0 rendered, where that differs. `corrections` is what it lacks.
    uncorrected: "Callable[[], TalosRendering] | None" = field(
        default=None, repr=False, compare=False
    )
    corrections: tuple[str, ...] = ()

    @property
    def documents(self) -> list[Body]:
        return [body for part in self.parts for body in part]

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return tuple(dump_documents(part) for part in self.parts)

    @property
    def text(self) -> str:
        return "---\n".join(self.texts)

    def masked(self) -> "TalosRendering":
        mask = partial(masking.mask, public=self.public_files, sensitive=self.sensitive)
        return replace(self, parts=tuple(list(map(mask, part)) for part in self.parts))


def render_config(
    base: Config | None,
    settings: NodeConfig,
    target: TalosMachines,
    patch_source: Callable[[int], str] = PATCH_NUMBER,
) -> TalosRendering:
    """The checked config, or with no `base` the patches for the one that the provider generates."""
    _check_versions(target)
    minor, whole = target.minor, base is not None
    ours = _before_patches(base, settings, target)
    patches = parsed_patches(settings, patch_source)
    sensitive = masking.sensitive_values(settings)
    generated = target.generated and not whole
    known = with_other_documents(ours, minor) if generated else ours
    patched = partial(apply_patches, known, minor=minor, partial=not whole)

    def problems(of: Config) -> list[ConfigError]:
        return [
            *checks.problems(of, whole=whole, generated=generated),
            *checks.resolver_problems(of, target.talos_version),
            *checks.kubelet_problems(of, settings.kubelet.config if settings.kubelet else {}),
        ]

    config = patched(patches)
    if errors := problems(config):
        raise refusal(errors, patches, lambda some: problems(patched(some)), settings)
    _check_kubelet(config, target)

    def packed(config: Config, patches: list[Patch]) -> TalosRendering:
        parts: list[Sequence[Body]]
        if whole:
            digest = short_digest(bodies(config))
            parts = [bodies(spelling.with_revision(config, digest, minor))]
        else:
            parts = [part for part in (bodies(ours), *(one.documents for one in patches)) if part]
            digest = short_digest(parts)
            # The last patch must not bring back a document that an earlier one deleted.
            kept = {
                name: body for name, body in deciding_documents(minor).items() if name in config
            }
            old = bool(conflicting_places(spelling.NODE.document, config, whole=False))
            parts.append(bodies(spelling.with_revision(kept, digest, minor, old_place=old)))
        public = public_contents(settings)
        return TalosRendering(tuple(parts), whole, minor, digest, public, sensitive, config)

    taints = target.new_nodes and minor_of(target.talos_version) < 14
    if found := find_corrections(config, settings, minor, taints=taints):
        mending = [correction.patch for correction in found]
        rendering = replace(
            packed(apply_patches(config, mending, minor), patches + mending),
            uncorrected=partial(packed, config, patches),
            corrections=tuple(correction.what for correction in found),
        )
    else:
        rendering = packed(config, patches)
    require_small(*rendering.texts)
    return rendering


def require_small(*texts: str) -> None:
    if (size := sum(len(text.encode()) for text in texts)) > MAX_CONFIG_SIZE:
        raise ConfigError(
            f"the machine config is {size >> 10} KiB, over the limit of {MAX_CONFIG_SIZE >> 10} "
            "KiB",
            "move large files into a system extension or an image",
        )


def parsed_patches(
    settings: NodeConfig, source: Callable[[int], str] = PATCH_NUMBER
) -> list[Patch]:
    return [
        parse_patch(each.content if isinstance(each, SensitivePatch) else each, source(index))
        for index, each in enumerate(settings.talos_patches)
    ]


def _before_patches(base: Config | None, settings: NodeConfig, target: TalosMachines) -> Config:
    minor = target.minor
    draft = Draft(deciding_documents(minor) if base is None else base)
    if base is not None:
        check_documents(base, minor)
        spelling.write_kubelet_version(draft, target.kubernetes_version, minor)
    if target.installer:
        spelling.write_installer(draft, target.installer)
    spelling.write_kubelet_config(draft, target.kubelet_defaults, minor)
    spelling.write_settings(draft, settings, minor)
    return draft.finished()


def _check_kubelet(config: Config, target: TalosMachines) -> None:
    image = spelling.kubelet_image(config, target.minor)
    tag = str(image).partition("@")[0].rpartition(":")[2]
    if image and not f"{tag}-".startswith(f"{target.kubernetes_version}-"):
        raise ConfigError(
            f"a patch sets a kubelet image that is not tagged {target.kubernetes_version}",
            "change the version with spec.talos.kubernetesVersion",
        )


def _check_versions(target: TalosMachines) -> None:
    talos, known = minor_of(target.talos_version), schema.KUBERNETES_MINORS
    if talos not in known or not target.talos_version.startswith("v1."):
        raise ConfigError(
            f"Talos {target.talos_version} is not supported",
            f"use an image of Talos 1.{min(known)} to 1.{max(known)}",
        )
    if not min(known) <= target.minor <= talos:
        raise ConfigError(
            f"spec.talos.configVersion must be from v1.{min(known)} to v1.{talos}",
            "change it, or remove it",
        )
    if minor_of(target.kubernetes_version) not in known[talos]:
        raise Fault(
            Reason.VERSION_SKEW,
            f"Talos {target.talos_version} runs Kubernetes 1.{known[talos][0]} to "
            f"1.{known[talos][-1]}, not {target.kubernetes_version}",
            "change spec.talos.kubernetesVersion or the OS image",
        )
