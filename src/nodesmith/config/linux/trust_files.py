"""The files from which Go programs and the container runtimes take their roots."""

import errno
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from nodesmith.config.linux.containerd_config import CERTS_D, naming_a_ca, registry_settings
from nodesmith.config.linux.containerd_hosts import ca_files
from nodesmith.config.linux.facts import HostFacts, Tree, table
from nodesmith.config.linux.k3s import find_k3s
from nodesmith.config.linux.runtimes import CONTAINERS_CERTS_D, DOCKER_CERTS_D
from nodesmith.config.linux.syntax import Document, Syntax, load
from nodesmith.config.linux.system_trust import FAMILIES, is_under
from nodesmith.formats.x509.roots import SYSTEM_BUNDLES, SYSTEM_DIRECTORIES

T = TypeVar("T")

REGISTRY_ROOTS = (CERTS_D, CONTAINERS_CERTS_D, DOCKER_CERTS_D)
_NOT_A_FILE = (errno.EISDIR, errno.EINVAL, errno.ELOOP)
_MAX_DEPTH = 8
_MAX_LINKS = 40


def is_trust_path(path: str) -> bool:
    """Whether a certificate that is written there is trusted, on any family."""
    anchors = (family.anchors for family in FAMILIES.values())
    return path in SYSTEM_BUNDLES or is_under(path, *SYSTEM_DIRECTORIES, *REGISTRY_ROOTS, *anchors)


def content_of(tree: Tree, path: str) -> bytes:
    return _if_a_file(tree.content, path) or b""


def _if_a_file(read: Callable[[str], T], path: str) -> T | None:
    """Like Go, this passes over a directory, a device or a loop of links."""
    try:
        return read(path)
    except OSError as error:
        if error.errno not in _NOT_A_FILE:
            raise
        return None


def link_chain(tree: Tree, path: str) -> list[str]:
    """The path and each one that its links lead to, in their canonical spellings."""
    chain = [tree.canonical(path)]
    while len(chain) < _MAX_LINKS and (target := _if_a_file(tree.link_target, chain[-1])):
        chain.append(tree.canonical(posixpath.join(posixpath.dirname(chain[-1]), target)))
    return chain


def system_files(tree: Tree, environment: Mapping[str, str] | None = None) -> list[str]:
    """What a Go program with that environment may take system roots from."""
    file, listed = ((environment or {}).get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    paths = [file] if file else list(SYSTEM_BUNDLES)
    for directory in listed.split(":") if listed else SYSTEM_DIRECTORIES:
        for name in tree.names(directory) or ():
            target = _if_a_file(tree.link_target, f"{directory}/{name}")
            if target is None or "/" in target:  # a link to a neighbour adds nothing
                paths.append(f"{directory}/{name}")
    return paths


def files_under(tree: Tree, directory: str, depth: int = _MAX_DEPTH) -> Iterator[str]:
    for name in tree.names(directory) or ():
        path = f"{directory}/{name}"
        if _if_a_file(tree.names, path) is None:
            yield path
        elif depth:
            yield from files_under(tree, path, depth - 1)


def registry_directories(facts: HostFacts) -> list[str]:
    """Each registry's directory, for every runtime: one that is installed later reads its own."""
    tree, roots = facts.tree, (*registry_settings(facts).directories, *REGISTRY_ROOTS)
    paths = (f"{root}/{name}" for root in dict.fromkeys(roots) for name in tree.names(root) or ())
    return [path for path in paths if _if_a_file(tree.names, path) is not None]


def loose_files(tree: Tree, directory: str) -> list[str]:
    return [f"{directory}/{name}" for name in tree.names(directory) or () if name.endswith(".crt")]


def hosts_file(tree: Tree, directory: str) -> Document:
    """A directory's hosts.toml. containerd passes over one that it cannot parse."""
    try:
        return load(Syntax.HOSTS, content_of(tree, f"{directory}/hosts.toml"))
    except ValueError:
        return {}


def server_tables(hosts: Document) -> list[Document]:
    """The tables of a hosts.toml that may have a `ca`."""
    return [hosts, *(table(hosts, "host", url) for url in table(hosts, "host"))]


def registry_files(facts: HostFacts) -> Iterator[str]:
    """Each file that a runtime adds to the system roots for some registry."""
    for directory in registry_directories(facts):
        yield from loose_files(facts.tree, directory)
        for server in server_tables(hosts_file(facts.tree, directory)):
            yield from (posixpath.join(directory, name) for name in ca_files(server))
    yield from registry_settings(facts).inline_ca_files
    if k3s := find_k3s(facts):
        for tls in naming_a_ca(facts.document(k3s.registries, Syntax.YAML)):
            yield str(tls["ca_file"])
