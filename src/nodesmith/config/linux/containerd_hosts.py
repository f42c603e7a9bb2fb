"""containerd's registry directories.

It uses the first directory that exists, without merging, and reads loose certificates only where
there is no hosts.toml. So each file that we write starts from what containerd used before.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from nodesmith.api.revision import NodeConfig
from nodesmith.api.settings import ANY_REGISTRY
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.facts import HostFacts, table
from nodesmith.config.linux.plan import HostPlan, PlannedFile
from nodesmith.config.linux.runtimes import CA_FILE
from nodesmith.config.linux.syntax import Document, Syntax

_DEFAULT = "_default"


def origin(registry: str) -> str:
    return "https://registry-1.docker.io" if registry == "docker.io" else f"https://{registry}"


def endpoint_host(url: str) -> str:
    """It takes any text, since a host's own files may hold what is no URL."""
    return re.split("[/?#]", url.split("://", 1)[-1])[0].lower().removesuffix(":443")


def render_hosts(plan: HostPlan, config: NodeConfig, roots: Sequence[str]) -> None:
    facts = plan.facts
    directories = {
        registry: _own_directory(facts, roots[0], registry)
        for registry in (*config.trust.registries, *config.mirrors)
    }
    if config.mirrors.get(ANY_REGISTRY):
        hiding = {r: path for r, path in _of_the_host(facts, roots).items() if r not in directories}
        what = f"{next(iter(hiding.values()), '')} hides the mirrors for `*`"
        if hiding and plan.corrects(Correction.MIRRORS_FOR_EVERY_IMAGE, what):
            directories |= {name: _own_directory(facts, roots[0], name) for name in hiding}
    authorities = {}
    for registry, pem in config.trust.registries.items():
        path = authorities[endpoint_host(origin(registry))] = f"{directories[registry]}/{CA_FILE}"
        plan.add(path, PlannedFile(pem.encode()))
    for name in (*_of_the_host(facts, roots), ANY_REGISTRY):
        if name not in directories and _lacks_ca(facts, roots, name, authorities):
            what = f"the host's own mirror for {name} does not get its CA"
            if plan.corrects(Correction.CA_FOR_THE_HOSTS_MIRRORS, what):
                directories[name] = _own_directory(facts, roots[0], name)
    written = set()
    for registry, directory in directories.items():
        # One of the host's own directories may be a link to another.
        file = facts.tree.canonical(f"{directory}/hosts.toml")
        if file in written and registry not in (*config.trust.registries, *config.mirrors):
            continue
        written.add(file)
        document = hosts_document(facts, roots, registry)
        if registry in config.trust.registries:
            # Without a server, containerd skips TLS or its checks for a loopback registry.
            document = {"server": origin(registry)} | document
        mirrors = config.mirrors.get(registry, config.mirrors.get(ANY_REGISTRY, []))
        theirs = table(document, "host")
        hosts = {url: _mirror(url) | table(theirs, url) for url in mirrors}
        hosts |= {url: table(theirs, url) for url in theirs if url not in hosts}
        server = document.get("server") or origin(registry)
        top = {key: value for key, value in document.items() if key != "host"}
        # Before 2.0 a file with no [host] table is passed over, so keep even an empty one.
        wanted = _trusting(top, server, authorities) | {
            "host": {url: _trusting(entry, url, authorities) for url, entry in hosts.items()}
        }
        source = _directory_in_use(facts, roots, registry)
        copied = [f"{source}/hosts.toml"] if source not in (None, directory) else []
        mode = facts.mode_for_copy(*copied)  # a header may hold a login
        plan.edit(f"{directory}/hosts.toml", Syntax.HOSTS, wanted, mode=mode)
        # Our CA is a loose certificate too, so only mirrors are lost with the file.
        if mirrors and (invalid := next(_invalid_keys(wanted, facts.containerd_version), None)):
            key, valid = invalid
            seen = f"containerd ignores {source}/hosts.toml for its invalid {key}"
            fix = f"set {key} to {valid} in that file on the host"
            plan.mark_unread(file, f"{seen}, so it uses no mirror for {registry}", fix)


def _invalid_keys(document: Document, version: tuple[int, ...] | None) -> Iterator[tuple[str, str]]:
    """Yields each key for which containerd passes over the whole file, with what it takes."""
    capabilities = {"pull", "resolve", "push"}
    if version is None or version >= (2, 2):
        capabilities.add("referrers")
    for entry in (document, *table(document, "host").values()):
        for key, value in entry.items():
            match key:
                case "skip_verify" | "override_path" if not isinstance(value, bool):
                    yield key, "true or false, without quotes,"
                case "capabilities" if not (
                    isinstance(value, list) and {str(v).lower() for v in value} <= capabilities
                ):
                    yield key, 'a list such as ["pull", "resolve"]'
                case "server" | "ca" | "client" if not isinstance(value, str | list):
                    yield key, "a value in quotes"
                case "header" if not (
                    isinstance(value, dict)
                    and all(isinstance(v, str | list) for v in value.values())
                ):
                    yield key, "a table of values in quotes"
                case "dial_timeout" if (version or ()) >= (2, 1) and not isinstance(value, str):
                    yield key, 'a duration such as "5s"'


def hosts_document(facts: HostFacts, roots: Sequence[str], registry: str) -> Document:
    """What containerd would use for `registry`, with every path made absolute."""
    directory = _directory_in_use(facts, roots, registry)
    if directory is None:
        return {}
    document = facts.document(f"{directory}/hosts.toml", Syntax.HOSTS)
    passed_over = "host" not in document and (facts.containerd_version or (2,)) < (2,)
    if not document or passed_over:
        return _loose_certificates(facts, directory)
    hosts = table(document, "host")
    return _absolute(document, directory) | {
        "host": {url: _absolute(table(hosts, url), directory) for url in hosts}
    }


def mirror_table(document: Document, url: str) -> Document | None:
    """The entry of a hosts.toml for a mirror. k3s spells each with its /v2."""
    hosts = table(document, "host")
    return next((table(hosts, name) for name in (url, f"{url}/v2") if name in hosts), None)


def ca_files(entry: Document) -> list[str]:
    given = entry.get("ca", [])
    return [str(path) for path in given] if isinstance(given, list) else [str(given)]


def _names(registry: str) -> list[str]:
    if registry == ANY_REGISTRY:
        return [_DEFAULT]
    host, colon, port = registry.rpartition(":")
    return [f"{host}_{port}_", registry] if colon else [registry]


def _of_the_host(facts: HostFacts, roots: Sequence[str]) -> dict[str, str]:
    """The registries for which the host has a directory, each with its path."""
    return {
        re.sub(r"_([0-9]+)_$", r":\1", name): f"{root}/{name}"
        for root in roots
        for name in facts.tree.names(root) or ()
        if name != _DEFAULT and facts.tree.names(f"{root}/{name}") is not None
    }


def _lacks_ca(
    facts: HostFacts, roots: Sequence[str], registry: str, authorities: Mapping[str, str]
) -> bool:
    """Whether the host sends pulls of this registry to a server for which we have a CA."""
    try:
        document = hosts_document(facts, roots, registry)
    except ConfigError:  # containerd cannot use it either, and no layer names it
        return False
    servers = {str(document.get("server", "")): document} | table(document, "host")
    return any(
        _trusting(table(servers, url), url, authorities) != table(servers, url) for url in servers
    )


def _directory_in_use(facts: HostFacts, roots: Sequence[str], registry: str) -> str | None:
    candidates = (f"{root}/{name}" for root in roots for name in (*_names(registry), _DEFAULT))
    return next(filter(facts.tree.exists, candidates), None)


def _own_directory(facts: HostFacts, root: str, registry: str) -> str:
    paths = [f"{root}/{name}" for name in _names(registry)]
    return next(filter(facts.tree.exists, paths), paths[-1])


def _loose_certificates(facts: HostFacts, directory: str) -> Document:
    paths = [f"{directory}/{name}" for name in facts.tree.names(directory) or ()]
    keys = {path: path.removesuffix(".cert") + ".key" for path in paths if path.endswith(".cert")}
    found = {
        "ca": [path for path in paths if path.endswith(".crt")],
        "client": [[path, key if key in paths else path] for path, key in keys.items()],
    }
    return {key: value for key, value in found.items() if value}


def _absolute(entry: Document, directory: str) -> Document:
    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        return posixpath.join(directory, value) if isinstance(value, str) and value else value

    return entry | {key: anchored(entry[key]) for key in ("ca", "client") if key in entry}


def _mirror(url: str) -> Document:
    entry: Document = {"capabilities": ["pull", "resolve"]}
    # containerd appends /v2 to a path, which is wrong for one like Harbor's /v2/PROJECT.
    return entry | {"override_path": True} if "/v2/" in urlsplit(url).path else entry


def _trusting(entry: Document, url: str, authorities: Mapping[str, str]) -> Document:
    ours = authorities.get(endpoint_host(str(url)))
    if ours is None or ours in ca_files(entry) or str(url).startswith("http://"):
        return entry
    return entry | {"ca": [*ca_files(entry), ours] if "ca" in entry else ours}
