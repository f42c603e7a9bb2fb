"""Registry CAs and mirrors for each runtime, and the trust that a pull would then use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from nodesmith.api.revision import NodeConfig
from nodesmith.config.errors import ConfigError
from nodesmith.config.linux.containerd_config import registry_settings, render_config_path
from nodesmith.config.linux.containerd_hosts import (
    ca_files,
    endpoint_host,
    hosts_document,
    mirror_table,
    origin,
    render_hosts,
)
from nodesmith.config.linux.corrections import Correction
from nodesmith.config.linux.crio_mirrors import refuse_path, render_crio_mirrors
from nodesmith.config.linux.facts import HostFacts, listed
from nodesmith.config.linux.k3s import find_k3s
from nodesmith.config.linux.k3s_registries import render_k3s_registries
from nodesmith.config.linux.plan import Action, HostPlan, PlannedFile, Verb
from nodesmith.config.linux.runtimes import (
    CA_FILE,
    CONTAINERD,
    CONTAINERS_CERTS_D,
    CRIO,
    DOCKER,
    DOCKER_CERTS_D,
    ContainerRuntime,
    docker_config,
    runtimes,
)
from nodesmith.config.linux.syntax import Syntax

# Searched in order; the first directory that exists is the only one read.
_CERTS_D = {CRIO: (CONTAINERS_CERTS_D, DOCKER_CERTS_D), DOCKER: (DOCKER_CERTS_D,)}


@dataclass(frozen=True)
class PullEndpoint:
    """Where a pull connects, and the CA files that the runtime adds to the system roots."""

    url: str
    ca_files: tuple[str, ...]


def render_registries(plan: HostPlan, config: NodeConfig, *, may_edit_runtime: bool) -> None:
    if not config.trust.registries and not config.mirrors:
        return
    found = runtimes(plan.facts)
    if CONTAINERD in found:
        settings, withheld = registry_settings(plan.facts), list[Correction]()
        for each in (Correction.CONTAINERD_TABLE_IN_USE, Correction.CONTAINERD_CONFIG_AS_READ):
            earlier = registry_settings(plan.facts, [*withheld, each])
            what = f"containerd may ignore the config_path in {earlier.file}"
            if settings != earlier and not plan.corrects(each, what):
                settings, withheld = earlier, [*withheld, each]
        render_config_path(plan, settings, may_edit=may_edit_runtime)
        render_hosts(plan, config, settings.directories)
    if (k3s := find_k3s(plan.facts)) and k3s.has_containerd:
        render_k3s_registries(plan, config, k3s)
    for runtime in _CERTS_D.keys() & found:
        for registry, pem in config.trust.registries.items():
            path = f"{_certs_directory(plan.facts, runtime, registry)}/{CA_FILE}"
            if path not in plan.files:  # two runtimes may share a directory
                plan.add(path, PlannedFile(pem.encode()))
    if config.mirrors and CRIO in found:
        render_crio_mirrors(plan, config.mirrors)
    if config.mirrors and DOCKER in found:
        _docker_mirrors(plan, config.mirrors, only_runtime=found == [DOCKER])


def endpoints(
    facts: HostFacts, runtime: ContainerRuntime, config: NodeConfig
) -> Iterator[PullEndpoint]:
    """The config's HTTPS registries and mirrors. `facts` shows the host as it now is."""
    pulls = [(registry, origin(registry)) for registry in config.trust.registries]
    pulls += [
        (registry, url)
        for registry, urls in config.mirrors.items()
        for url in urls
        if url.startswith("https://") and (runtime != DOCKER or registry == "docker.io")
    ]
    for registry, url in pulls:
        if runtime not in _CERTS_D:
            document = hosts_document(facts, hosts_directories(facts, runtime), registry)
            mirror = mirror_table(document, url)
            files = ca_files(document if mirror is None else mirror)
            server = document.get("server", url)
            if mirror is None and endpoint_host(server) != endpoint_host(url):
                url = server  # the host's own file sends this registry elsewhere
        else:
            name = registry if url == origin(registry) else urlsplit(url).netloc
            directory = _certs_directory(facts, runtime, name)
            names = facts.tree.names(directory) or ()
            files = [f"{directory}/{name}" for name in names if name.endswith(".crt")]
        if not url.startswith("http://"):
            yield PullEndpoint(f"https://{endpoint_host(url)}", tuple(files))


def hosts_directories(facts: HostFacts, runtime: ContainerRuntime) -> Sequence[str]:
    """Where containerd looks for registries, be it the host's own or that of k3s."""
    k3s = find_k3s(facts)
    return [k3s.certs_d] if k3s and runtime.is_k3s else registry_settings(facts).directories


def _certs_directory(facts: HostFacts, runtime: ContainerRuntime, registry: str) -> str:
    paths = [f"{root}/{registry}" for root in _CERTS_D[runtime]]
    return next(filter(facts.tree.exists, paths), paths[0])


def _docker_mirrors(plan: HostPlan, mirrors: dict[str, list[str]], *, only_runtime: bool) -> None:
    if only_runtime and (others := sorted(mirrors.keys() - {"docker.io"})):
        raise ConfigError(
            f"mirrors[{others[0]}]: Docker mirrors only docker.io", "remove the entry for this pool"
        )
    # An empty list is written too: on a reload, Docker keeps a setting whose key is gone.
    if (ours := mirrors.get("docker.io")) is None:
        return
    for url in ours:
        if urlsplit(url).path:
            seen = f"mirrors[docker.io]: Docker cannot use {url}, which has a path"
            refuse_path(plan, seen, "serve the mirror at the root of a host or port of its own")
    if plan.facts.flag(DOCKER.program, "--registry-mirror"):
        raise ConfigError(
            "mirrors[docker.io]: dockerd has --registry-mirror, and would not start with both",
            "remove that flag from its unit",
        )
    path = docker_config(plan.facts)
    document = plan.facts.document(path, Syntax.JSON)
    urls = list(dict.fromkeys([*ours, *map(str, listed(document, "registry-mirrors"))]))
    reload = Action(Verb.RELOAD, DOCKER.unit)
    plan.edit(path, Syntax.JSON, document | {"registry-mirrors": urls}, reload)
