"""CRI-O's mirrors. Of all its entries, an image gets only the one with the longest prefix."""

from urllib.parse import urlsplit

import tomlkit

from nodesmith.api.settings import ANY_REGISTRY
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import listed, table
from nodesmith.config.linux.plan import Action, HostPlan, Verb
from nodesmith.config.linux.precedence import drop_ins, line_with
from nodesmith.config.linux.runtimes import CRIO
from nodesmith.config.linux.syntax import Document, Syntax

_MAIN = "/etc/containers/registries.conf"
_OURS = f"{_MAIN}.d/zz-nodesmith.conf"
_DIGESTS_ONLY = "mirror-by-digest-only"


def render_crio_mirrors(plan: HostPlan, mirrors: dict[str, list[str]]) -> None:
    if ANY_REGISTRY in mirrors:
        raise ConfigError("mirrors: CRI-O has no mirror for `*`", "name each registry")
    # A drop-in replaces an earlier entry with the same prefix, so carry that entry along.
    paths = [_MAIN, *drop_ins(plan.facts.tree, [f"{_MAIN}.d"])]
    theirs = {
        str(entry.get("prefix") or entry.get("location")): (path, entry)
        for path in paths
        for entry in listed(plan.facts.document(path, Syntax.TOML), "registry")
        if isinstance(entry, dict)
    }
    for registry in mirrors:
        what = f"mirrors[{registry}] hides what the host tells CRI-O of that registry"
        covering = {} if registry in theirs else _covering(plan, theirs, registry)
        if covering and plan.corrects(Correction.CRIO_ENTRY_KEPT, what):
            theirs[registry] = _MAIN, {"location": registry} | covering | {"prefix": registry}
    entries, rivals = [], {}
    for registry, urls in mirrors.items():
        _refuse_paths(plan, registry, urls)
        longer = [prefix for prefix in theirs if urls and prefix.startswith(f"{registry}/")]
        what = f"CRI-O's entry for {next(iter(longer), '')} hides mirrors[{registry}]"
        if longer and not plan.corrects(Correction.MIRRORS_FOR_EVERY_IMAGE, what):
            longer = []
        for prefix in (registry, *longer):
            path, entry = theirs.get(prefix, ("", {"prefix": prefix, "location": prefix}))
            ours = [_mirror(url, prefix.removeprefix(registry)) for url in urls]
            entries.append(_with_mirrors(plan, entry, ours))
            if path.startswith(f"{_MAIN}.d/"):
                rivals[line_with(plan.facts.tree, path, prefix)] = f"mirrors[{registry}]"
    lines = tomlkit.dumps({"registry": entries}).splitlines()
    copies = any(prefix.partition("/")[0] in mirrors for prefix in theirs)
    mode = plan.facts.mode_for_copy(*(paths if copies else ()))
    plan.write(_OURS, lines, Action(Verb.RELOAD, CRIO.unit), mode=mode)
    in_order = dict(sorted(rivals.items(), key=lambda rival: rival[0].path))
    plan.outrank(_OURS, in_order, Correction.MIRRORS_FOR_EVERY_IMAGE)


def _covering(plan: HostPlan, theirs: dict[str, tuple[str, Document]], registry: str) -> Document:
    """What holds for a registry with no entry of its own, by a list of version 1 or a wildcard."""
    lists = table(plan.facts.document(_MAIN, Syntax.TOML), "registries")
    flags = {
        flag: True
        for name, flag in (("block", "blocked"), ("insecure", "insecure"))
        if registry in listed(table(lists, name), "registries")
    }
    host = registry.partition(":")[0]
    wildcards = [name for name in theirs if name.startswith("*.") and host.endswith(name[1:])]
    entry = theirs[max(wildcards, key=len)][1] if wildcards else {}
    return flags or {key: value for key, value in entry.items() if value != ""}


def refuse_path(plan: HostPlan, seen: str, fix: str) -> None:
    """Refuses a mirror's path, except on a host that has had it since before that was checked."""
    if plan.corrects(Correction.MIRRORS_WITHOUT_PATHS, seen):
        raise ConfigError(seen, fix)


def _refuse_paths(plan: HostPlan, registry: str, urls: list[str]) -> None:
    for url in urls:
        if (path := urlsplit(url).path) and not f"{path}/".startswith("/v2/"):
            seen = f"mirrors[{registry}]: CRI-O finds a registry's API only at /v2, not under {url}"
            refuse_path(plan, seen, "for a project of that registry, write https://HOST/v2/PROJECT")


def _with_mirrors(plan: HostPlan, entry: Document, ours: list[Document]) -> Document:
    others = [mirror for mirror in listed(entry, "mirror") if mirror not in ours]
    what = f"{_DIGESTS_ONLY} keeps CRI-O from using mirrors for tags"
    if (
        ours
        and entry.get(_DIGESTS_ONLY)
        and plan.corrects(Correction.MIRRORS_FOR_EVERY_IMAGE, what)
    ):
        # The host's own mirrors stay as limited as they were.
        others = [mirror | {"pull-from-mirror": "digest-only"} for mirror in others]
        entry = {key: value for key, value in entry.items() if key != _DIGESTS_ONLY}
    return entry | {"mirror": ours + others}


def _mirror(url: str, rest: str) -> Document:
    """`rest` is what an entry's prefix has after the registry, which the location replaces too."""
    parts = urlsplit(url)
    namespace = f"{parts.path}/".removeprefix("/v2/").strip("/")
    mirror: Document = {"location": f"{parts.netloc}/{namespace}".rstrip("/") + rest}
    return mirror | {"insecure": True} if parts.scheme == "http" else mirror
