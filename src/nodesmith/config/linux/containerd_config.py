"""Where containerd looks for registry directories, and how to make it look."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts, listed, table
from nodesmith.config.linux.plan import Action, HostPlan, Verb
from nodesmith.config.linux.runtimes import CONTAINERD, containerd_config, cri_disabled
from nodesmith.config.linux.syntax import Document, Syntax
from nodesmith.formats.mergepatch import merge_patch

CERTS_D = "/etc/containerd/certs.d"
_DEFAULT_SINCE_2_2 = f"{CERTS_D}:/etc/docker/certs.d"
_PLUGINS = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.images"}


@dataclass(frozen=True)
class RegistrySettings:
    """The `registry` table as containerd would load it."""

    file: str  # the last file with the plugin's table: before 2.0 it hides all earlier ones
    plugin: str
    directories: tuple[str, ...]  # in search order
    reading: bool  # whether pulls search them now
    obstacle: str = ""  # what a person must do before config_path can be set
    inline_ca_files: tuple[str, ...] = ()  # named in the config itself, in the older way
    also: str = ""  # a second plugin's table that needs config_path, as the version is unknown


def registry_settings(facts: HostFacts, withheld: Collection[Correction] = ()) -> RegistrySettings:
    corrected = Correction.CONTAINERD_CONFIG_AS_READ not in withheld
    documents, known = _with_imports(facts), facts.containerd_version
    file, main = next(iter(documents.items()))
    plugin = _plugin(main, default=2 if not main else 1)
    # From 2.0 to 2.2, containerd does not migrate the registry table of a version 1 config.
    unmigrated = corrected and plugin == _PLUGINS[1] and (known is None or (2,) <= known < (2, 3))
    if unmigrated and known:
        plugin = _PLUGINS[3]
    merges = (known or (1,)) >= ((2, 0) if corrected else (2, 1))
    settings: Document = {}
    inherited = plugin
    for path, document in documents.items():
        name = _plugin(document) if "version" in document and document is not main else inherited
        if (known or ()) >= (2, 3) and Correction.CONTAINERD_TABLE_IN_USE not in withheld:
            name = _table_in_use(document) or name
        if name in table(document, "plugins"):
            section = table(document, "plugins", name)
            file, plugin, settings = path, name, merge_patch(settings if merges else {}, section)
    registry = table(settings, "registry")
    configured = str(registry.get("config_path", ""))
    version = facts.containerd_version or ((2, 1) if plugin == _PLUGINS[3] else (1, 7))
    if not configured and version >= (2, 2) and not registry.get("mirrors"):
        configured = _DEFAULT_SINCE_2_2
    directories = tuple(posixpath.normpath(f"/{d.lstrip('/')}") for d in configured.split(":") if d)
    # From 2.1 the transfer service pulls, and it takes a whole list for one directory's name.
    splits = version < (2, 1) or _pulls_locally(settings)
    obstacle = _obstacle(facts, registry, file, version)
    reading = bool(directories) and (":" not in configured or splits) and not obstacle
    searched = directories if reading else directories[:1] or (CERTS_D,)
    inline = tuple(str(tls["ca_file"]) for tls in naming_a_ca(registry))
    also = _PLUGINS[3] if unmigrated and not known and not reading else ""
    return RegistrySettings(file, plugin, searched, reading, obstacle, inline, also)


def naming_a_ca(registry: Document) -> list[Document]:
    """The `tls` tables with a `ca_file`. The registries.yaml of k3s has the same layout."""
    tables = (table(registry, "configs", host, "tls") for host in table(registry, "configs"))
    return [tls for tls in tables if tls.get("ca_file")]


def render_config_path(plan: HostPlan, settings: RegistrySettings, *, may_edit: bool) -> None:
    if settings.reading:
        return
    directory = settings.directories[0]
    if settings.obstacle or not may_edit:
        fix = settings.obstacle or (
            f'set config_path = "{directory}" under [plugins."{settings.plugin}".registry] '
            f"in {settings.file}, and restart containerd"
        )
        plan.mark_unread(CONTAINERD.name, f"containerd does not read {directory}", fix)
        return
    document = plan.facts.document(settings.file, Syntax.TOML) or {"version": 2}
    plugins = filter(None, [settings.plugin, settings.also])
    change = {"plugins": {name: {"registry": {"config_path": directory}} for name in plugins}}
    # Once our directories are gone, it does no harm that containerd still looks for them.
    restart = Action(Verb.TRY_RESTART, CONTAINERD.unit)
    plan.edit(settings.file, Syntax.TOML, merge_patch(document, change), on_write=(restart,))


def dumped_path(dump: Document, *, is_filled_in: bool = False) -> str:
    """The config_path in the output of `containerd config dump`, or the one that it stands for."""
    registry = table(dump, "plugins", _plugin(dump), "registry")
    default = _DEFAULT_SINCE_2_2 if is_filled_in and not registry.get("mirrors") else ""
    return str(registry.get("config_path") or default)


def _plugin(document: Document, default: int = 1) -> str:
    version = document.get("version", default)
    return _PLUGINS[max(1, min(version, 3)) if isinstance(version, int) else default]


def _table_in_use(document: Document) -> str | None:
    """From 2.3 each file is migrated alone, and may name the plugin as another version does.

    A second table of ours would lose to the host's, always or at some starts.
    """
    plugins, own = table(document, "plugins"), _plugin(document)
    oldest = 1 if own == _PLUGINS[1] else 2 if document.get("version") in (2, 3) else 3
    found = [name for version, name in _PLUGINS.items() if version >= oldest and name in plugins]
    in_use = [name for name in found if "registry" in table(plugins, name)]
    return next(iter(in_use or (found if oldest == 1 else ())), None)


def _with_imports(facts: HostFacts) -> dict[str, Document]:
    documents: dict[str, Document] = {}
    pending = [containerd_config(facts)]
    while pending:
        path = pending.pop(0)
        if path in documents:
            continue
        documents[path] = facts.document(path, Syntax.TOML)
        for pattern in listed(documents[path], "imports"):
            absolute = posixpath.normpath(posixpath.join(posixpath.dirname(path), str(pattern)))
            directory, glob = posixpath.split(absolute)
            names = facts.tree.names(directory) or ()
            pending += [f"{directory}/{name}" for name in names if fnmatchcase(name, glob)]
    return documents


def _pulls_locally(settings: Document) -> bool:
    options = {**table(settings, "containerd"), **settings}
    switches = ("use_local_image_pull", "discard_unpacked_layers", "image_pull_with_sync_fs")
    return (
        any(options.get(name) for name in switches)
        or any(table(settings, "registry", name) for name in ("mirrors", "configs", "auths"))
        or options.get("disable_snapshot_annotations") is False
        or options.get("max_concurrent_downloads", 3) != 3
    )


def _obstacle(facts: HostFacts, registry: Document, file: str, version: tuple[int, ...]) -> str:
    if cri_disabled(facts):
        return f"take cri out of disabled_plugins in {containerd_config(facts)}, and restart it"
    configs = table(registry, "configs")
    if registry.get("mirrors"):
        inline = "registry.mirrors"
    elif version < (2,) and any("tls" in table(configs, host) for host in configs):
        inline = "registry.configs.*.tls"
    else:
        return ""
    return (
        f"move {inline}, which excludes config_path, from {file} "
        "into the MachineConfig's mirrors and trust.registries"
    )
