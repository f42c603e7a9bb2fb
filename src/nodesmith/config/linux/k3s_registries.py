"""The registries.yaml from which k3s and RKE2 write containerd's config, at each start."""

from urllib.parse import urlsplit

from nodesmith.api.revision import NodeConfig
from nodesmith.api.settings import ANY_REGISTRY
from nodesmith.config.distrust import without_keys
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.containerd_hosts import endpoint_host, origin
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import table
from nodesmith.config.linux.k3s import K3s
from nodesmith.config.linux.plan import Action, HostPlan, PlannedFile, Verb
from nodesmith.config.linux.precedence import line_with, overridden
from nodesmith.config.linux.syntax import Document, Syntax
from nodesmith.formats.mergepatch import merge_patch
from nodesmith.trust.keys import keys_in


def render_k3s_registries(plan: HostPlan, config: NodeConfig, k3s: K3s) -> None:
    theirs = plan.facts.document(k3s.registries, Syntax.YAML)
    configs = _trust(plan, config, k3s, theirs)
    # A registry with any entry of its own does not use the mirrors for `*`, ours or the host's.
    named = [*table(theirs, "mirrors"), *table(theirs, "configs")]
    mirrors = (
        dict.fromkeys([*named, *configs], config.mirrors.get(ANY_REGISTRY, [])) | config.mirrors
    )
    entries = {}
    for registry, urls in mirrors.items():
        entry = table(theirs, "mirrors", registry)
        if registry not in named and (urls or registry in configs):
            entry = _inherited(plan, theirs, registry, urls)
        if urls and entry.get("rewrite"):  # it would rename the images on our mirrors too
            line = line_with(plan.facts.tree, k3s.registries, "rewrite")
            plan.unread[k3s.name] = overridden(f"mirrors[{registry}]", line)
        elif urls:
            listed = entry.get("endpoint") or []
            if not isinstance(listed, list) or not all(isinstance(url, str) for url in listed):
                seen = f"{k3s.registries} on the host has an endpoint that is not a list of URLs"
                raise ConfigError(f"{seen}, so it was left alone", "correct it")
            endpoints = [*map(_endpoint, urls), *listed]
            entries[registry] = {"endpoint": list(dict.fromkeys(endpoints))}
        elif entry and registry not in named:
            entries[registry] = entry
    change = {key: part for key, part in (("mirrors", entries), ("configs", configs)) if part}
    restart = Action(Verb.TRY_RESTART, k3s.unit)
    plan.edit(k3s.registries, Syntax.YAML, merge_patch(theirs, change), restart, mode=0o600)


def _inherited(plan: HostPlan, theirs: Document, registry: str, urls: list[str]) -> Document:
    """The host's entry for `*`. One that renames images cannot stand beside our mirrors."""
    entry = table(theirs, "mirrors", ANY_REGISTRY)
    what = f"the entry for {registry} hides the host's own mirrors for `*`"
    fits = entry.get("endpoint") and not (urls and entry.get("rewrite"))
    return entry if fits and plan.corrects(Correction.K3S_ENTRY_KEPT, what) else {}


def _trust(plan: HostPlan, config: NodeConfig, k3s: K3s, theirs: Document) -> Document:
    configs = {}
    mirrors = [url for urls in config.mirrors.values() for url in urls if url.startswith("https:")]
    for registry, pem in config.trust.registries.items():
        # TLS settings are found by the exact spelling, with or without :443.
        alike = (url for url in mirrors if endpoint_host(url) == endpoint_host(origin(registry)))
        for host in dict.fromkeys([registry, *(urlsplit(url).netloc for url in alike)]):
            # There is room for one file, so ours repeats the CAs of the one that it replaces.
            earlier = table(theirs, "configs", host, "tls").get("ca_file")
            kept = plan.facts.tree.content(str(earlier)) if earlier else None
            kept = kept and without_keys(kept, keys_in(config.trust.distrust))
            path = f"/etc/rancher/{k3s.name}/nodesmith-ca/{host}.crt"
            mode = plan.facts.mode_for_copy(str(earlier)) if kept else 0o644
            plan.add(path, PlannedFile(pem.encode() + (kept or b""), mode))
            configs[host] = {"tls": {"ca_file": path}}
    return configs


def _endpoint(url: str) -> str:
    """k3s takes a path for the API's root, where containerd would add /v2 to it."""
    path = urlsplit(url).path
    return f"{url}/v2" if path and "/v2/" not in f"{path}/" else url
